//! Keeps a commit small when its sources have read many files. These types are part of the stored format, since its
//! version 3.
//!
//! A baseline is a file with the positions as they were at some commit. Later commits name it, and hold only the
//! positions that differ from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Commit, PartitionMap, Progress, Sources};
use crate::layout;

/// A commit holds the positions of no more files than this.
const MOST_FILES: usize = 1_000;
const FILE_CONNECTOR: &str = "file";

#[derive(Clone, Debug)]
pub struct Baseline {
    pub file: String,
    /// Only those that read files.
    pub sources: Sources,
}

/// A commit as it is written.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredCommit {
    #[serde(flatten)]
    pub commit: Commit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineUse>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BaselineUse {
    pub file: String,
    /// By source: the files whose position in the baseline no longer counts.
    pub outdated: BTreeMap<String, BTreeSet<String>>,
}

fn file_sources(sources: &Sources) -> impl Iterator<Item = (&String, &Progress)> {
    sources.iter().filter(|(_, progress)| progress.connector == FILE_CONNECTOR)
}

impl StoredCommit {
    /// Goes on with the `last` baseline while that is close enough. Returns the one that it names, which must be in the
    /// store before it is.
    pub fn of(commit: &Commit, last: Option<Baseline>) -> (Self, Option<Baseline>) {
        let whole = Self { commit: commit.clone(), baseline: None };
        if whole.files() <= MOST_FILES {
            return (whole, None);
        }
        if let Some(last) = last
            && let stored = Self::against(commit, &last)
            && stored.files() <= MOST_FILES
        {
            return (stored, Some(last));
        }
        let sources = file_sources(&commit.sources).map(|(name, progress)| (name.clone(), progress.clone()));
        let new = Baseline { file: layout::baseline(commit.number), sources: sources.collect() };
        (Self::against(commit, &new), Some(new))
    }

    pub fn version(&self) -> u32 {
        self.commit.version().max(if self.baseline.is_some() { 3 } else { 1 })
    }

    fn files(&self) -> usize {
        let outdated = self.baseline.iter().flat_map(|baseline| baseline.outdated.values()).map(BTreeSet::len);
        let files =
            |progress: &Progress| progress.offsets.len().max(progress.within.len()).max(progress.file_ids.len());
        file_sources(&self.commit.sources).map(|(_, progress)| files(progress)).chain(outdated).sum()
    }

    fn against(commit: &Commit, baseline: &Baseline) -> Self {
        let mut commit = commit.clone();
        let mut outdated = BTreeMap::new();
        for (name, old) in &baseline.sources {
            let Some(new) = commit.sources.get_mut(name) else { continue };
            let mut lost = BTreeSet::new();
            note_lost(&old.offsets, &new.offsets, &mut lost);
            note_lost(&old.within, &new.within, &mut lost);
            note_lost(&old.file_ids, &new.file_ids, &mut lost);
            new.offsets = changes(&old.offsets, &new.offsets, &lost);
            new.within = changes(&old.within, &new.within, &lost);
            new.file_ids = changes(&old.file_ids, &new.file_ids, &lost);
            outdated.insert(name.clone(), lost);
        }
        Self { commit, baseline: Some(BaselineUse { file: baseline.file.clone(), outdated }) }
    }

    /// `baseline` has the contents of the file that it names, if any.
    pub fn whole(self, mut baseline: Sources) -> Commit {
        let mut commit = self.commit;
        for (name, outdated) in self.baseline.into_iter().flat_map(|baseline| baseline.outdated) {
            let (Some(old), Some(new)) = (baseline.remove(&name), commit.sources.get_mut(&name)) else { continue };
            new.offsets = merged(old.offsets, &new.offsets, &outdated);
            new.within = merged(old.within, &new.within, &outdated);
            new.file_ids = merged(old.file_ids, &new.file_ids, &outdated);
        }
        commit
    }
}

fn note_lost<V: Clone + Eq>(old: &PartitionMap<V>, new: &PartitionMap<V>, lost: &mut BTreeSet<String>) {
    if old != new {
        let mut in_new = new.in_order();
        lost.extend(old.keys().filter(|file| in_new(file).is_none()).cloned());
    }
}

fn changes<V: Clone + Eq>(old: &PartitionMap<V>, new: &PartitionMap<V>, lost: &BTreeSet<String>) -> PartitionMap<V> {
    if lost.is_empty() && old == new {
        return PartitionMap::from([]);
    }
    let mut in_old = old.in_order();
    let changed = new.iter().filter(|(file, value)| in_old(file) != Some(value) || lost.contains(*file));
    changed.map(|(file, value)| (file.clone(), value.clone())).collect()
}

fn merged<V: Clone + Eq>(mut old: PartitionMap<V>, new: &PartitionMap<V>, lost: &BTreeSet<String>) -> PartitionMap<V> {
    old.retain(|file, _| !lost.contains(file));
    old.extend(new.iter().map(|(file, value)| (file.clone(), value.clone())));
    old
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::Identity;

    #[test]
    fn any_series_of_commits_comes_back_whole_from_small_files_and_few_baselines() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut commit = Commit::origin(Identity { id: "id".into(), namespace: "ns".into(), name: "job".into() });
        let mut last = None;
        let mut baselines = BTreeMap::new();
        for number in 1..=120 {
            commit.number = number;
            if number % 50 == 0 {
                commit.sources.remove("b");
            }
            let blank = Progress { connector: FILE_CONNECTOR.into(), ..Progress::default() };
            let progress = commit.sources.entry(["a", "b"][random.usize(..2)].into()).or_insert(blank);
            for _ in 0..random.usize(..200) {
                let file = random.u16(..3_000).to_string();
                match random.u8(..10) {
                    0 => _ = (progress.offsets.remove(&file), progress.file_ids.remove(&file)),
                    1 => _ = progress.within.remove(&file),
                    2 => progress.within.set(file, random.u64(..3)),
                    _ => {
                        progress.file_ids.set(file.clone(), random.u8(..2).to_string());
                        progress.offsets.set(file, random.i64(0..2));
                    }
                }
            }
            let (stored, baseline) = StoredCommit::of(&commit, last);
            baselines.extend(baseline.clone().map(|baseline| (baseline.file, baseline.sources)));
            last = baseline;
            let read: StoredCommit = serde_json::from_slice(&serde_json::to_vec(&stored).unwrap()).unwrap();
            assert!(read.commit.sources.values().map(|progress| progress.file_ids.len()).sum::<usize>() <= MOST_FILES);
            let named = read.baseline.as_ref().map(|named| baselines[&named.file].clone());
            assert_eq!(read.whole(named.unwrap_or_default()), commit);
        }
        assert!((2..12).contains(&baselines.len()), "{}", baselines.len());
    }
}
