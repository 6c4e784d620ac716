//! A position follows what is read, not the name of the source that reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use weir_checkpoint::{
    commit::{Ends, Progress, Sources, States, StepState},
    store::absolute,
};
use weir_crds::{Positions, Source, Topics};
use weir_protocol::{Result, Subject, partition::parse_partition, refused};

use crate::{state::panes::rename_streams, steps::WaitingName};

/// Each new name by the old one.
pub type Renames = BTreeMap<String, String>;

/// A checkpoint's positions, under the names that a job's sources have now.
#[derive(Debug)]
pub struct Followed {
    /// Every source has an entry. So have those that the job no longer has, in case they come back.
    pub sources: Sources,
    pub renames: Renames,
}

/// A partition whose position passes from a stored name to a source.
struct Move<'a> {
    partition: &'a str,
    from: &'a str,
    to: &'a str,
}

/// The error names a source whose position cannot be told.
pub fn follow(sources: &[Source], stored: &Sources) -> Result<Followed> {
    let readers: Vec<Reader<'_>> = sources.iter().map(Reader::new).collect();
    let mut moves = Vec::new();
    for reader in &readers {
        moves.extend(
            reader.claims(&readers, stored).map_err(|error| error.about(Subject::Source(reader.name().to_owned())))?,
        );
    }
    let renames = renames(&readers, stored, &moves);

    let mut followed = stored.clone();
    for Move { partition, from, .. } in &moves {
        copy_partition(partition, &Progress::default(), followed.entry((*from).to_owned()).or_default());
    }
    for Move { partition, from, to } in &moves {
        let from = &stored[*from];
        let to = followed.entry((*to).to_owned()).or_default();
        copy_partition(partition, from, to);
        to.schedule = from.schedule;
        to.topic_pattern = to.topic_pattern.take().or_else(|| from.topic_pattern.clone());
        if let Some((ends, end)) = from.ends.as_ref().and_then(|ends| Some((ends, ends.offsets.get(*partition)?))) {
            let own = to.ends.get_or_insert_with(|| Ends { setting: ends.setting.clone(), ..Ends::default() });
            own.offsets.insert((*partition).to_owned(), *end);
        }
        if let Some((topic, id)) = topic_of(partition).and_then(|topic| from.topic_ids.get_key_value(topic)) {
            to.topic_ids.insert(topic.clone(), id.clone());
        }
    }
    for reader in &readers {
        reader.set_aside_earlier_files(&mut followed);
    }
    followed.retain(|name, progress| {
        let awaits_topics = progress.topic_pattern.is_some() && readers.iter().any(|reader| reader.name() == name);
        !progress.offsets.is_empty() || !progress.blocks.is_empty() || awaits_topics
    });
    for progress in followed.values_mut() {
        progress.is_retired = true;
    }
    for reader in &readers {
        let progress = followed.entry(reader.name().to_owned()).or_default();
        progress.connector = reader.source.connector.kind().to_owned();
        progress.place = reader.place.clone();
        progress.is_retired = false;
    }
    Ok(Followed { sources: followed, renames })
}

/// Has the rows and marks that steps hold of a source follow it to its new name.
pub fn rename_in_states(states: &mut States, renames: &Renames) {
    let rename = |name: &str| renames.get(name).map_or(name, String::as_str).to_owned();
    for (step, mut state) in std::mem::take(states) {
        if let Some(stores) = state.stores_mut() {
            rename_streams(stores, rename);
        }
        if let StepState::Event(files) = &mut state {
            let marks = std::mem::take(&mut files.marks.partitions);
            files.marks.partitions = marks.into_iter().map(|(source, marks)| (rename(&source), marks)).collect();
        }
        let step = match WaitingName::parse(&step) {
            Some(waiting) => WaitingName { stream: &rename(waiting.stream), ..waiting }.to_string(),
            None if matches!(state, StepState::Changes(_)) => rename(&step),
            None => step,
        };
        states.insert(step, state);
    }
}

pub(super) fn check_kind(source: &Source, stored: &str) -> Result<()> {
    if stored == source.connector.kind() {
        return Ok(());
    }
    Err(refused!("the checkpoint holds the position of a {stored} source of this name; rename the source"))
}

/// Keeps the pairs of an old and a new name that have no other partner, and whose new name is free.
pub(super) fn unambiguous(pairs: &BTreeSet<(&str, &str)>, was_in_use: impl Fn(&str) -> bool) -> Renames {
    let is_alone = |(old, new): (&str, &str)| pairs.iter().filter(|pair| pair.0 == old || pair.1 == new).count() == 1;
    let mut renames: BTreeMap<&str, &str> = pairs.iter().copied().filter(|pair| is_alone(*pair)).collect();
    while let Some((&old, _)) = renames.iter().find(|(_, new)| was_in_use(new) && !renames.contains_key(**new)) {
        renames.remove(old);
    }
    renames.into_iter().map(|(old, new)| (old.to_owned(), new.to_owned())).collect()
}

fn renames(readers: &[Reader<'_>], stored: &Sources, moves: &[Move<'_>]) -> Renames {
    let was_in_use = |name: &str| stored.get(name).is_some_and(|progress| !progress.is_retired);
    let mut pairs: BTreeSet<(&str, &str)> = moves.iter().map(|moved| (moved.from, moved.to)).collect();
    // A folder in which nothing has been read has no position to pass on.
    for (old, progress) in stored.iter().filter(|(_, progress)| progress.offsets.is_empty()) {
        let heirs = readers.iter().filter(|reader| !reader.place.is_empty() && reader.place == progress.place);
        pairs.extend(heirs.filter(|reader| !was_in_use(reader.name())).map(|reader| (old.as_str(), reader.name())));
    }
    // A source that stays, and only gives up a part of what it read, is not renamed.
    let stays =
        |name: &str| readers.iter().any(|reader| reader.name() == name) && moves.iter().all(|moved| moved.to != name);
    pairs.retain(|(old, _)| was_in_use(old) && !stays(old));
    unambiguous(&pairs, was_in_use)
}

fn copy_partition(partition: &str, from: &Progress, to: &mut Progress) {
    fn copy<T: Clone>(key: &str, from: &BTreeMap<String, T>, to: &mut BTreeMap<String, T>) {
        match from.get(key) {
            Some(value) => to.insert(key.to_owned(), value.clone()),
            None => to.remove(key),
        };
    }
    copy(partition, &from.offsets, &mut to.offsets);
    copy(partition, &from.within, &mut to.within);
    copy(partition, &from.leader_epochs, &mut to.leader_epochs);
    copy(partition, &from.file_ids, &mut to.file_ids);
}

fn topic_of(partition: &str) -> Option<&str> {
    parse_partition(partition).map(|(topic, _)| topic)
}

/// The first release kept the positions of sources that were gone just like the others.
fn is_from_first_release(progress: &Progress) -> bool {
    progress.place.is_empty() && !progress.is_retired
}

/// What one of the job's sources reads.
struct Reader<'a> {
    source: &'a Source,
    positions: Positions<'a>,
    place: Vec<String>,
    files: Option<FileSet>,
    has_topic: Box<dyn Fn(&str) -> bool + 'a>,
}

impl<'a> Reader<'a> {
    fn new(source: &'a Source) -> Self {
        let positions = source.connector.settings().positions();
        let place = match positions {
            Positions::Topics { brokers, .. } => brokers.to_vec(),
            Positions::Files { path } => vec![absolute(path)],
            Positions::Sequence { rate, count } => vec![serde_json::json!([rate, count]).to_string()],
            Positions::None => Vec::new(),
        };
        let files = matches!(positions, Positions::Files { .. }).then(|| FileSet::new(&place[0]));
        let topics = if let Positions::Topics { topics, .. } = positions { topics } else { Topics::Listed(&[]) };
        Self { source, positions, place, files, has_topic: Box::new(topics.matcher()) }
    }

    fn name(&self) -> &'a str {
        &self.source.name
    }

    fn reads(&self, partition: &str) -> bool {
        match self.positions {
            Positions::Topics { .. } => topic_of(partition).is_some_and(&self.has_topic),
            Positions::Sequence { .. } => true,
            Positions::Files { .. } => self.files.as_ref().is_some_and(|files| files.contains(partition)),
            Positions::None => false,
        }
    }

    /// Whether a stored position of another name is in what this source reads, if its partitions are.
    fn may_inherit(&self, other: &Progress, readers: &[Self], stored: &Sources) -> bool {
        let is_new = |reader: &Self| stored.get(reader.name()).is_none_or(|own| own.is_retired);
        match self.positions {
            _ if self.source.connector.kind() != other.connector => false,
            // A topic of the same name on other brokers has other offsets.
            Positions::Topics { .. } => {
                other.place.is_empty() || other.place.iter().any(|broker| self.place.contains(broker))
            }
            // Generators differ only in their settings, and those may change along with the name.
            Positions::Sequence { .. } => {
                let has_closer_heir = readers.iter().any(|reader| is_new(reader) && reader.place == other.place);
                is_new(self) && !other.is_retired && (other.place == self.place || !has_closer_heir)
            }
            Positions::Files { .. } | Positions::None => true,
        }
    }

    /// Whether the source read the partition before the edit too, or would have, had it been there.
    fn has_read(&self, own: &Progress, partition: &str) -> bool {
        match (self.positions, own.place.first()) {
            _ if own.is_retired => false,
            _ if own.offsets.contains_key(partition) => true,
            (Positions::Topics { .. }, _) => own.offsets.keys().any(|known| topic_of(known) == topic_of(partition)),
            (Positions::Files { .. }, Some(path)) => FileSet::new(path).contains(partition),
            (Positions::Sequence { .. } | Positions::None, Some(_)) => false,
            (_, None) => own.offsets.is_empty() || own.offsets.keys().any(|known| self.reads(known)),
        }
    }

    /// A source forgets the files that it no longer lists. Those of an earlier path are kept, in case that comes back.
    fn set_aside_earlier_files(&self, sources: &mut Sources) {
        let has_moved = |own: &&Progress| self.files.is_some() && !own.place.is_empty() && own.place != self.place;
        let Some(own) = sources.get(self.name()).filter(has_moved).cloned() else { return };
        let aside = sources.entry(format!("{}/earlier", self.name())).or_default();
        aside.connector = own.connector.clone();
        for file in own.offsets.keys().filter(|file| !self.reads(file)) {
            copy_partition(file, &own, aside);
        }
    }

    /// The positions that this source takes from names that no longer read them.
    fn claims(&self, readers: &[Self], stored: &'a Sources) -> Result<Vec<Move<'a>>> {
        let own = stored.get(self.name());
        if let Some(own) = own {
            check_kind(self.source, &own.connector)?;
        }
        let mut best: BTreeMap<&str, (&str, &Progress)> = BTreeMap::new();
        for (name, other) in stored.iter().filter(|(_, other)| self.may_inherit(other, readers, stored)) {
            let namesake = readers.iter().find(|reader| reader.name() == name);
            for (partition, &offset) in &other.offsets {
                if !self.reads(partition) || namesake.is_some_and(|namesake| namesake.reads(partition)) {
                    continue;
                }
                if let Some(own) = own.filter(|own| self.has_read(own, partition)) {
                    let is_behind = own.offsets.get(partition).is_none_or(|own| *own < offset);
                    if is_behind && is_from_first_release(own) && is_from_first_release(other) {
                        return Err(refused!(
                            "the checkpoint has read {partition} further under the name `{name}`, and does not say which \
                             name the job had last; run the job once with that name in place of this one, or beside it \
                             if it had both"
                        ));
                    }
                    continue;
                }
                let rival = best.get(partition.as_str()).copied().or(own.map(|own| (self.name(), own)));
                if let Some((rival_name, rival)) = rival
                    && let Some(&rival_offset) = rival.offsets.get(partition)
                {
                    let were_both_read = !other.is_retired && !rival.is_retired && !is_from_first_release(other);
                    if were_both_read && offset != rival_offset {
                        return Err(refused!(
                            "it could go on from `{rival_name}` or from `{name}`, which have read {partition} to different \
                             points; rename or remove one source at a time"
                        ));
                    }
                    // A name that was in use knows better than one that was not.
                    if (!other.is_retired, offset) <= (!rival.is_retired, rival_offset) {
                        continue;
                    }
                }
                best.insert(partition, (name, other));
            }
        }
        Ok(best.into_iter().map(|(partition, (from, _))| Move { partition, from, to: self.name() }).collect())
    }
}

/// The files that an absolute path names, as a file, a folder or a glob.
struct FileSet {
    path: String,
    glob: Option<glob::Pattern>,
}

impl FileSet {
    fn new(path: &str) -> Self {
        Self { path: path.to_owned(), glob: glob::Pattern::new(path).ok() }
    }

    fn contains(&self, file: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let is_matched = |path: &Path| self.glob.as_ref().is_some_and(|glob| glob.matches_path_with(path, options));
        Path::new(file).starts_with(&self.path) || Path::new(file).ancestors().any(is_matched)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn kafka(name: &str, topics: &[&str]) -> Value {
        json!({"name": name, "kafka": {"brokers": ["b:1"], "topics": topics}})
    }

    fn files(name: &str, path: &str) -> Value {
        json!({"name": name, "file": {"path": path}})
    }

    fn edit(stored: &Sources, sources: &[Value]) -> Result<Followed> {
        follow(&serde_json::from_value::<Vec<Source>>(json!(sources)).unwrap(), stored)
    }

    /// Runs a job with these sources, which get to these offsets.
    fn run(stored: &Sources, sources: &[Value], reached: &[(&str, &str, i64)]) -> Sources {
        let mut sources = edit(stored, sources).unwrap().sources;
        for (source, partition, offset) in reached {
            sources.get_mut(*source).unwrap().offsets.insert((*partition).to_owned(), *offset);
        }
        sources
    }

    fn offsets(sources: &Sources) -> Value {
        sources.iter().map(|(name, progress)| (name.clone(), json!(progress.offsets))).collect()
    }

    #[test]
    fn a_position_follows_a_rename_and_comes_back_with_it() {
        let generator = |name: &str| json!({"name": name, "generator": {}});
        for (old, new, partition) in [
            (kafka("a", &["t"]), kafka("b", &["t"]), "t/0"),
            (files("a", "/in/"), files("b", "/in/*.json"), "/in/1.json"),
            (files("a", "s3://b/in"), files("b", "s3://b/i*"), "s3://b/in/x/1"),
            (generator("a"), generator("b"), "0"),
        ] {
            let old = [old];
            let new = [new];
            let first = run(&Sources::new(), &old, &[("a", partition, 5)]);
            assert_eq!(offsets(&run(&first, &new, &[])), json!({"b": {partition: 5}}));
            let back = edit(&run(&first, &new, &[("b", partition, 9)]), &old).unwrap();
            assert_eq!(offsets(&back.sources), json!({"a": {partition: 9}}));
            assert_eq!(json!(back.renames), json!({"b": "a"}));
        }
    }

    #[test]
    fn sources_may_swap_names_or_split_their_topics() {
        let first =
            run(&Sources::new(), &[kafka("a", &["t"]), kafka("b", &["u"])], &[("a", "t/0", 5), ("b", "u/0", 7)]);
        let swapped = edit(&first, &[kafka("a", &["u"]), kafka("b", &["t"])]).unwrap();
        assert_eq!(offsets(&swapped.sources), json!({"a": {"u/0": 7}, "b": {"t/0": 5}}));
        assert_eq!(json!(swapped.renames), json!({"a": "b", "b": "a"}));

        let merged = edit(&first, &[kafka("a", &["t", "u"])]).unwrap();
        assert_eq!(offsets(&merged.sources), json!({"a": {"t/0": 5, "u/0": 7}}));
        let split = edit(&merged.sources, &[kafka("a", &["t"]), kafka("b", &["u"])]).unwrap();
        assert_eq!(split.sources, first);
        assert!(merged.renames.is_empty() && split.renames.is_empty());
    }

    #[test]
    fn a_source_takes_nothing_from_a_neighbour_or_from_another_cluster() {
        let both = [files("a", "/in"), files("b", "/in")];
        let first = run(&Sources::new(), &both, &[("a", "/in/1", 5), ("b", "/in/1", 8), ("b", "/in/2", 3)]);
        assert_eq!(offsets(&run(&first, &both[..1], &[])), offsets(&first));
        assert_eq!(run(&run(&first, &both[..1], &[]), &both, &[]), first);
        let refusal = edit(&first, &[files("c", "/in"), files("d", "/in")]).unwrap_err();
        assert!(refusal.to_string().contains("one source at a time"), "{refusal}");

        let first = run(&Sources::new(), &[kafka("a", &["t"])], &[("a", "t/0", 5)]);
        let elsewhere = json!({"name": "b", "kafka": {"brokers": ["other:1"], "topics": ["t"]}});
        assert_eq!(offsets(&run(&first, &[elsewhere], &[])), json!({"a": {"t/0": 5}, "b": {}}));
    }

    #[test]
    fn a_stale_name_of_the_first_release_is_not_gone_back_to() {
        let at = |offset| json!({"connector": "kafka", "offsets": {"t/0": offset}});
        let stored: Sources = serde_json::from_value(json!({"old": at(5), "new": at(9)})).unwrap();
        assert!(
            edit(&stored, &[kafka("old", &["t"])]).unwrap_err().to_string().contains("further under the name `new`")
        );
        assert_eq!(run(&stored, &[kafka("third", &["t"])], &[])["third"].offsets["t/0"], 9);
        let upgraded = run(&stored, &[kafka("new", &["t"])], &[]);
        assert_eq!(offsets(&run(&upgraded, &[kafka("old", &["t"])], &[])), json!({"old": {"t/0": 9}}));
    }
}
