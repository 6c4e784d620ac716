//! Commits that are kept. [`Snapshot`] is part of the stored format.
//!
//! A commit lists its snapshots, so they come and go with commits, under the same fence. A snapshot's file is written
//! before the first commit that lists it. Every file that a commit needs or pins was then needed or pinned by the one
//! before, or is newer than that, so the clean-up of no earlier commit can delete it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use weir_crds::{JobSpec, Snapshots};
use weir_protocol::{Millis, Timestamp};

use super::{Commit, StepState};
use crate::layout;

const KEPT_OF_EDITS: usize = 3;
const KEPT_OF_NAMED: usize = 100;
const BEFORE: &str = "before-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub kind: SnapshotKind,
    #[serde(rename = "taken_ms")]
    pub taken_at: Timestamp,
    /// The number of the commit that it keeps, and the file that holds that. They are blank until it is proposed.
    pub commit: u64,
    pub file: String,
    /// That commit's epoch and batch.
    pub made_by: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotKind {
    Edit,
    Named,
    Periodic,
}

/// What a job's spec asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SnapshotPolicy {
    named: Option<String>,
    settings: Snapshots,
}

/// The files of state that a commit's snapshots keep from being deleted.
#[derive(Debug, Default)]
pub struct Pins {
    pub files: HashSet<String>,
    /// All that was made up to this epoch and batch, for a snapshot that cannot be read.
    pub all_until: Option<(u64, u64)>,
}

impl Snapshot {
    fn new(name: String, kind: SnapshotKind, taken_at: Timestamp) -> Self {
        Self { name, kind, taken_at, commit: 0, file: String::new(), made_by: (0, 0) }
    }

    /// Has it keep `kept`, and be listed first by the commit `listed_by`.
    fn fix(&mut self, kept: (u64, (u64, u64)), listed_by: u64, writer: &str) {
        (self.commit, self.made_by) = kept;
        self.file = layout::snapshot(listed_by, writer, &self.name);
    }
}

impl SnapshotPolicy {
    pub fn of(spec: &JobSpec) -> Self {
        Self { named: spec.snapshot.clone(), settings: spec.snapshots.clone() }
    }

    /// Adds those that are due, and removes those that are not kept.
    pub(super) fn apply(&self, snapshots: &mut Vec<Snapshot>, now: Timestamp) {
        snapshots.retain(|snapshot| !self.settings.delete.contains(&snapshot.name));
        let last = snapshots.iter().rfind(|snapshot| snapshot.kind == SnapshotKind::Periodic);
        let is_due =
            |every| last.is_none_or(|last| !(last.taken_at..last.taken_at + Millis::from(every)).contains(&now));
        let periodic = self.settings.every.is_some_and(is_due).then(|| {
            let digits: String = now.to_string().chars().filter(char::is_ascii_digit).take(14).collect();
            format!("at-{}-{}", &digits[..8], &digits[8..])
        });
        for (name, kind) in [(periodic, SnapshotKind::Periodic), (self.named.clone(), SnapshotKind::Named)] {
            let name = name.filter(|name| snapshots.iter().all(|snapshot| snapshot.name != *name));
            snapshots.extend(name.map(|name| Snapshot::new(name, kind, now)));
        }
        // An edit that turns the clock's off, or its revert, must not cost those that there are.
        if self.settings.every.is_some() {
            keep_last(snapshots, SnapshotKind::Periodic, self.settings.keep as usize);
        }
        keep_last(snapshots, SnapshotKind::Named, KEPT_OF_NAMED);
    }
}

fn keep_last(snapshots: &mut Vec<Snapshot>, kind: SnapshotKind, most: usize) {
    let mut surplus = snapshots.iter().filter(|snapshot| snapshot.kind == kind).count().saturating_sub(most);
    snapshots.retain(|snapshot| {
        let goes = snapshot.kind == kind && surplus > 0;
        surplus -= usize::from(goes);
        !goes
    });
}

impl Commit {
    /// Has the new snapshots keep this commit.
    pub(super) fn fix_snapshots(&mut self) {
        for snapshot in self.snapshots.iter_mut().filter(|snapshot| snapshot.commit == 0) {
            snapshot.fix((self.number, (self.epoch, self.batch)), self.number, &self.writer);
        }
    }

    /// Those whose files must be written before this commit is.
    pub fn new_snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(|snapshot| snapshot.commit == self.number)
    }

    /// Lists a snapshot of the stored commit of this number, for the next commit. The caller writes its file.
    ///
    /// Without a `generation`, edits are counted here.
    pub fn snapshot_before_edit(&mut self, generation: Option<u64>, writer: &str, now: Timestamp) -> Snapshot {
        let numbers = self.snapshots.iter().filter_map(|snapshot| snapshot.name.strip_prefix(BEFORE)?.parse().ok());
        let generation = generation.unwrap_or_else(|| numbers.max().unwrap_or(1_u64).saturating_add(1));
        let mut snapshot = Snapshot::new(format!("{BEFORE}{generation}"), SnapshotKind::Edit, now);
        snapshot.fix((self.number, (self.epoch, self.batch)), self.number + 1, writer);
        self.snapshots.retain(|earlier| earlier.name != snapshot.name);
        self.snapshots.push(snapshot.clone());
        keep_last(&mut self.snapshots, SnapshotKind::Edit, KEPT_OF_EDITS);
        snapshot
    }

    /// What a snapshot's file holds of it. Its output is for later commits to publish.
    pub fn as_snapshot(&self) -> Self {
        Self { outputs: Default::default(), snapshots: Vec::new(), ..self.clone() }
    }

    pub fn state_files(&self) -> impl Iterator<Item = &str> {
        self.states.values().flat_map(StepState::files)
    }

    /// Takes the state and the positions of `kept`. What has been taken from a log stays taken.
    pub fn restore(&mut self, kept: Self) {
        let mut sources = kept.sources;
        sources.values_mut().for_each(|progress| progress.blocks.clear());
        for (name, present) in self.sources.iter().filter(|(_, present)| !present.blocks.is_empty()) {
            sources.insert(name.clone(), present.clone());
        }
        (self.sources, self.states) = (sources, kept.states);
        (self.batch_time, self.begun_midway) = (kept.batch_time, kept.begun_midway);
        let new: Vec<String> = kept.resets.into_iter().filter(|id| !self.resets.contains(id)).collect();
        self.resets.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use weir_crds::Span;

    use super::*;
    use crate::commit::Identity;

    fn names(snapshots: &[Snapshot]) -> Vec<&str> {
        snapshots.iter().map(|snapshot| snapshot.name.as_str()).collect()
    }

    #[test]
    fn each_kind_is_kept_by_its_own_count() {
        let mut commit = Commit::origin(Identity { id: "id".into(), namespace: "ns".into(), name: "job".into() });
        let settings = Snapshots { every: Some(Span::seconds(60)), keep: 2, delete: Vec::new() };
        let mut policy = SnapshotPolicy { named: Some("mine".into()), settings };
        for second in 0..200 {
            policy.apply(&mut commit.snapshots, Timestamp(second * 1_000));
        }
        for generation in [None, None, Some(7), Some(7), None] {
            commit.snapshot_before_edit(generation, "w", Timestamp::UNIX_EPOCH);
        }
        let expected = ["mine", "at-19700101-000200", "at-19700101-000300", "before-3", "before-7", "before-8"];
        assert_eq!(names(&commit.snapshots), expected);

        policy = SnapshotPolicy::default();
        policy.settings.delete = vec!["mine".into(), "before-7".into()];
        policy.apply(&mut commit.snapshots, Timestamp(1_000_000));
        assert_eq!(names(&commit.snapshots), ["at-19700101-000200", "at-19700101-000300", "before-3", "before-8"]);
    }
}
