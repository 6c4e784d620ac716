//! Where a Kafka source begins and ends, and what it holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use weir_checkpoint::commit::{Ends, PartitionMap, Progress};
use weir_crds::{Job, KafkaSource, StartFrom, Topics};
use weir_kafka::{Endpoint, positions};
use weir_protocol::{Error, Result, Timestamp, now_ms, partition::parse_partition, unavailable};

use super::{
    brokers::{Brokers, Offsets},
    group::Committer,
    resets::Resets,
    times::TimeFinder,
};
use crate::tracker::{Bounds, SourceBounds};

/// How often to look for new partitions and topics. The client's own refresh would take five minutes.
const METADATA_AGE: Duration = Duration::from_secs(5);

pub(super) struct Client {
    brokers: Brokers,
    /// While the source begins, if it has a time to look for.
    times: Mutex<Option<TimeFinder>>,
    /// Likewise, a start at `Latest`, which must not move on while the source waits for its end.
    first_latest: Mutex<Offsets>,
    pub settings: KafkaSource,
    source: String,
    committer: Committer,
    /// Without a checkpoint the group's offsets are all that a restart has.
    relies_on_group: bool,
    is_preview: bool,
    resets: Mutex<Resets>,
    /// The last survey, and when its partitions and their first offsets were asked for.
    starts: Mutex<Option<(SourceBounds, Instant)>>,
    /// The topics that there were at the last look.
    present: Mutex<Option<BTreeSet<String>>>,
}

fn topic_of(partition: &str) -> &str {
    parse_partition(partition).map_or("", |(topic, _)| topic)
}

impl Client {
    pub fn new(job: &Job, source: &str, settings: &KafkaSource) -> Result<Self> {
        Ok(Self {
            brokers: Brokers::new(Endpoint::of_source(settings), job.kafka_group(settings))?,
            times: Mutex::default(),
            first_latest: Mutex::default(),
            settings: settings.clone(),
            source: source.to_owned(),
            committer: Committer::of(job),
            relies_on_group: job.spec.checkpoint.is_none(),
            is_preview: job.is_preview,
            resets: Mutex::default(),
            starts: Mutex::default(),
            present: Mutex::default(),
        })
    }

    pub fn begin(&self, mut progress: Progress, rewind: Option<(String, StartFrom)>) -> Result<Progress> {
        // `Latest` has to be fixed before the wait for `endAt`, and a time is best looked for after it.
        if rewind.as_ref().map_or_else(|| self.settings.start(), |(_, to)| Ok(*to)) != Ok(StartFrom::Latest) {
            self.end()?;
        }
        let mut resets = if self.relies_on_group { self.noted_resets()? } else { Resets::default() };
        let rewind = rewind.filter(|(id, _)| !self.relies_on_group || resets.insert(id)).map(|(_, to)| to);
        *self.resets.lock() = resets;
        if rewind.is_some() {
            progress.offsets.clear();
        }
        progress.ends.take_if(|ends| rewind.is_some() || Some(&ends.setting) != self.settings.end_at.as_ref());
        let is_read = self.settings.subscription().matcher();
        progress.offsets.retain(|name, _| is_read(topic_of(name)));
        progress.leader_epochs.retain(|name, _| progress.offsets.contains_key(name));
        progress
            .seen_ends
            .retain(|name, _| self.settings.topic_pattern.is_some() && progress.offsets.contains_key(name));
        let known: BTreeSet<String> = progress.offsets.keys().map(|name| topic_of(name).to_owned()).collect();
        progress.topic_ids.retain(|topic, _| known.contains(topic));

        let earlier_pattern = std::mem::replace(&mut progress.topic_pattern, self.settings.topic_pattern.clone());
        let new = self.new_topics(&known)?;
        // Without a checkpoint, only the group shows that the job has run before.
        let has_run =
            self.relies_on_group && !positions::from_list(&self.brokers.committed(&flatten(&new))?).is_empty();
        let earlier_pattern = earlier_pattern.or(self.settings.topic_pattern.clone().filter(|_| has_run));
        let has_appeared = earlier_pattern.as_deref().map_or(Topics::Listed(&[]), Topics::Matching).matcher();
        let (mut found, mut notes) = (Offsets::new(), Vec::new());
        for (topic, partitions) in &new {
            found.extend(match rewind {
                Some(to) => self.starts(partitions, to)?,
                None if self.is_preview => self.start_from(partitions)?,
                None if has_appeared(topic) && progress.ends.is_some() => continue,
                None => {
                    let epochs = &mut progress.leader_epochs;
                    let (offsets, note) = self.starting_offsets(topic, partitions, has_appeared(topic), epochs)?;
                    notes.push(note);
                    offsets
                }
            });
        }
        // Otherwise a restart before the first commit would take `Latest` afresh, and skip what came in between.
        if self.relies_on_group {
            self.commit(&found, &progress.leader_epochs)?;
        }
        let is_end_new = progress.ends.is_none();
        progress.ends = self.end()?.map(|end| self.ends(end, progress.ends.take(), &found)).transpose()?;
        progress.offsets.extend(found);
        weir_kafka::close(self.times.lock().take());
        self.first_latest.lock().clear();
        // Only now, since all of the above may be tried many times.
        notes.iter().for_each(|note| tracing::info!("source {}: {note}", self.source));
        if is_end_new {
            self.warn_of_passed_end(&progress);
        }
        let topics: BTreeSet<&str> = progress.offsets.keys().map(|name| topic_of(name)).collect();
        let without_id = topics.into_iter().filter(|topic| !progress.topic_ids.contains_key(*topic)).map(str::to_owned);
        let ids = self.brokers.topic_ids(&without_id.collect::<Vec<_>>());
        progress.topic_ids.extend(ids);
        Ok(progress)
    }

    /// With their partitions. A source that knows all of its listed topics starts though the brokers are away.
    fn new_topics(&self, known: &BTreeSet<String>) -> Result<BTreeMap<String, Vec<String>>> {
        if let Topics::Listed(listed) = self.settings.subscription() {
            let new: Vec<String> = listed.iter().filter(|topic| !known.contains(*topic)).cloned().collect();
            return self.brokers.partitions(Topics::Listed(&new));
        }
        let mut topics = self.topics()?;
        let gone: Vec<&str> = known.iter().filter(|topic| !topics.contains_key(*topic)).map(String::as_str).collect();
        if !gone.is_empty() {
            let (source, gone) = (&self.source, gone.join(", "));
            tracing::warn!(
                "source {source}: these topics are gone, with any record that came after the last commit: {gone}"
            );
        }
        topics.retain(|topic, _| !known.contains(topic));
        Ok(topics)
    }

    /// Those that there are now, with their partitions.
    fn topics(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let topics = self.brokers.partitions(self.settings.subscription())?;
        let before = self.present.lock().replace(topics.keys().cloned().collect());
        let source = &self.source;
        match before {
            None if topics.is_empty() => {
                tracing::warn!("source {source}: no topic that it may describe matches topicPattern so far")
            }
            None => {}
            Some(before) => {
                for topic in topics.keys().filter(|topic| !before.contains(*topic)) {
                    tracing::info!("source {source}: the topic {topic} has appeared");
                }
                for topic in before.iter().filter(|topic| !topics.contains_key(*topic)) {
                    tracing::warn!("source {source}: the topic {topic} is gone");
                }
            }
        }
        Ok(topics)
    }

    fn start_from(&self, partitions: &[String]) -> Result<Offsets> {
        self.starts(partitions, self.settings.start().map_err(Error::refused)?)
    }

    fn starts(&self, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        let mut offsets = self.offsets(partitions, at)?;
        if at == StartFrom::Latest {
            let mut first = self.first_latest.lock();
            offsets.iter_mut().for_each(|(name, offset)| *offset = *first.entry(name.clone()).or_insert(*offset));
        }
        Ok(offsets)
    }

    fn offsets(&self, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        let (StartFrom::UnixMillis(time), [_, ..]) = (at, partitions) else {
            return self.brokers.offsets(partitions, at);
        };
        let mut times = self.times.lock();
        let finder = times.take().map_or_else(|| TimeFinder::new(&self.settings, self.brokers.group.clone()), Ok)?;
        let found = times.insert(finder).find(&self.brokers, partitions, time)?;
        if time > now_ms() {
            let (source, time) = (&self.source, Timestamp(time));
            tracing::warn!("source {source}: {time} is in the future, so it begins with the records that come now");
        }
        Ok(found)
    }

    /// `endAt`, as it is written and as it is meant.
    fn end(&self) -> Result<Option<(&str, StartFrom)>> {
        let end = self.settings.end_at.as_deref().zip(self.settings.end().map_err(Error::refused)?);
        match end {
            Some((_, StartFrom::UnixMillis(time))) if time > now_ms() && self.is_preview => Ok(None),
            Some((setting, StartFrom::UnixMillis(time))) if time > now_ms() => {
                Err(unavailable!("endAt is {setting}, and the backfill waits until that has passed"))
            }
            end => Ok(end),
        }
    }

    /// `stored` ones gain those of the partitions that have only just `begun`.
    fn ends(&self, (setting, end): (&str, StartFrom), stored: Option<Ends>, begun: &Offsets) -> Result<Ends> {
        let partitions = if stored.is_some() { begun.keys().cloned().collect() } else { flatten(&self.topics()?) };
        let mut ends = stored.unwrap_or_else(|| Ends { setting: setting.to_owned(), offsets: Offsets::new() });
        for (partition, offset) in self.offsets(&partitions, end)? {
            ends.offsets.entry(partition).or_insert(offset);
        }
        Ok(ends)
    }

    fn warn_of_passed_end(&self, progress: &Progress) {
        let Some(Ends { setting, offsets }) = &progress.ends else { return };
        let is_passed = |(name, end): &(&String, &i64)| progress.offsets.get(*name) > Some(*end);
        if let Some((partition, _)) = offsets.iter().find(is_passed) {
            tracing::warn!(
                "source {}: the job is already past endAt, {setting}, in {partition}, so its output has later records \
                 too; a reset replays it",
                self.source
            );
        }
    }

    fn noted_resets(&self) -> Result<Resets> {
        let committed = self.brokers.committed(&flatten(&self.topics()?))?;
        Ok(committed.elements().iter().find_map(|element| Resets::parse(element.metadata())).unwrap_or_default())
    }

    /// With a note for the log. A topic that `has_appeared` since the job last ran is all new.
    fn starting_offsets(
        &self,
        topic: &str,
        partitions: &[String],
        has_appeared: bool,
        leader_epochs: &mut BTreeMap<String, i32>,
    ) -> Result<(Offsets, String)> {
        let committed = positions::from_list(&self.brokers.committed(partitions)?);
        let group = &self.brokers.group;
        if committed.is_empty() && !has_appeared {
            let start = self.settings.start_from.as_deref().unwrap_or("Latest");
            let note = format!("the group {group} has no offsets for {topic}, so it begins at startFrom: {start}");
            return Ok((self.start_from(partitions)?, note));
        }
        // A partition that the group has never seen was added since, so all of it is new.
        let mut offsets = self.brokers.offsets(partitions, StartFrom::Earliest)?;
        // With a checkpoint, the group's offsets for such a topic are not the job's.
        if committed.is_empty() || has_appeared && !self.relies_on_group {
            return Ok((offsets, format!("the topic {topic} has appeared")));
        }
        for (name, position) in committed {
            leader_epochs.extend(position.leader_epoch.map(|epoch| (name.clone(), epoch)));
            offsets.insert(name, position.offset);
        }
        Ok((offsets, format!("{topic} resumes at the offsets of the group {group}")))
    }

    pub fn survey(&self, ends: Option<&Ends>) -> Result<SourceBounds> {
        let is_fresh = |(survey, asked): &(SourceBounds, Instant)| {
            let topics: Vec<String> = self.present.lock().iter().flatten().cloned().collect();
            asked.elapsed() < METADATA_AGE && survey.topic_ids == self.brokers.topic_ids(&topics)
        };
        let cached = self.starts.lock().take();
        let (mut survey, asked) = match cached.filter(is_fresh) {
            Some(fresh) => fresh,
            None => {
                let topics = self.topics()?;
                let mut partitions = flatten(&topics);
                partitions.retain(|name| ends.is_none_or(|ends| ends.offsets.contains_key(name)));
                let starts = self.brokers.offsets(&partitions, StartFrom::Earliest)?;
                let partitions =
                    starts.into_iter().map(|(name, start)| (name, Bounds { start, ..Bounds::default() })).collect();
                let topic_ids = self.brokers.topic_ids(&topics.into_keys().collect::<Vec<_>>());
                let brokers = self.brokers.count();
                (SourceBounds { partitions, brokers, topic_ids, ..SourceBounds::default() }, Instant::now())
            }
        };
        survey.partitions = self.with_ends(survey.partitions, ends)?;
        *self.starts.lock() = Some((survey.clone(), asked));
        Ok(survey)
    }

    /// The partitions with their present ends, or with a backfill's where those come first.
    pub fn with_ends(&self, mut partitions: PartitionMap<Bounds>, ends: Option<&Ends>) -> Result<PartitionMap<Bounds>> {
        let present = self.brokers.offsets(&partitions.keys().cloned().collect::<Vec<_>>(), StartFrom::Latest)?;
        for (name, bounds) in partitions.iter_mut() {
            let limit = ends.and_then(|ends| ends.offsets.get(name)).unwrap_or(&i64::MAX);
            bounds.end = present.get(name).map(|end| *end.min(limit));
        }
        Ok(partitions)
    }

    pub fn commit(&self, offsets: &Offsets, leader_epochs: &BTreeMap<String, i32>) -> Result<()> {
        let mut positions = positions::join(offsets, leader_epochs);
        if let (Some(present), Some(_)) = (&*self.present.lock(), &self.settings.topic_pattern) {
            positions.retain(|name, _| present.contains(topic_of(name)));
        }
        let metadata = self.resets.lock().metadata(&self.committer);
        self.brokers.commit(&positions, &metadata)
    }
}

fn flatten(topics: &BTreeMap<String, Vec<String>>) -> Vec<String> {
    topics.values().flatten().cloned().collect()
}
