//! A Kafka source's partitions, their ends, and its group's offsets.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};
use weir_checkpoint::commit::{PartitionMap, Progress};
use weir_crds::{Job, KafkaSource, StartFrom};
use weir_kafka::{Diagnosis, positions, topic_ids::topic_ids};
use weir_protocol::{
    Error, Result,
    partition::{parse_partition, partition_name},
    unavailable,
};

use super::{group::Committer, resets::Resets};
use crate::tracker::{Bounds, SourceBounds};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to look for new partitions. The client's own refresh would take five minutes.
const METADATA_AGE: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<String, i64>;

pub(super) struct Client {
    consumer: BaseConsumer<Diagnosis>,
    pub settings: KafkaSource,
    source: String,
    group: String,
    committer: Committer,
    /// Without a checkpoint the group's offsets are all that a restart has.
    relies_on_group: bool,
    resets: Mutex<Resets>,
    /// The last survey, and when its partitions and their first offsets were asked for.
    starts: Mutex<Option<(SourceBounds, Instant)>>,
    brokers: AtomicU32,
}

impl Client {
    pub fn new(job: &Job, source: &str, settings: &KafkaSource) -> Result<Self> {
        let group = job.kafka_group(settings);
        let consumer = weir_kafka::consumer(weir_kafka::config(&settings.brokers, &[], &settings.properties), &group)?;
        let settings = settings.clone();
        let source = source.to_owned();
        let relies_on_group = job.spec.checkpoint.is_none();
        let (resets, starts, brokers) = Default::default();
        Ok(Self {
            consumer,
            settings,
            source,
            group,
            committer: Committer::of(job),
            relies_on_group,
            resets,
            starts,
            brokers,
        })
    }

    pub fn begin(&self, mut progress: Progress, rewind: Option<(String, StartFrom)>) -> Result<Progress> {
        let mut resets = if self.relies_on_group { self.noted_resets()? } else { Resets::default() };
        let rewind = rewind.filter(|(id, _)| !self.relies_on_group || resets.insert(id)).map(|(_, to)| to);
        *self.resets.lock() = resets;
        if rewind.is_some() {
            progress.offsets.clear();
        }
        let topic_of = |name: &str| parse_partition(name).map(|(topic, _)| topic.to_owned());
        progress.offsets.retain(|name, _| topic_of(name).is_some_and(|topic| self.settings.topics.contains(&topic)));
        progress.leader_epochs.retain(|name, _| progress.offsets.contains_key(name));
        let known: Vec<String> = progress.offsets.keys().filter_map(|name| topic_of(name)).collect();
        let mut found = Offsets::new();
        for topic in self.settings.topics.iter().filter(|topic| !known.contains(topic)) {
            found.extend(match rewind {
                Some(to) => self.offsets_from(&self.partitions(topic)?, to)?,
                None => self.starting_offsets(topic, &mut progress.leader_epochs)?,
            });
        }
        // Otherwise a restart before the first commit would take `Latest` afresh, and skip what came in between.
        if self.relies_on_group {
            self.commit(&found, &progress.leader_epochs)?;
        }
        progress.topic_ids.retain(|topic, _| known.contains(topic));
        if progress.topic_ids.len() < self.settings.topics.len() {
            progress.topic_ids = self.topic_ids().into_iter().chain(progress.topic_ids).collect();
        }
        progress.offsets.extend(found);
        Ok(progress)
    }

    fn noted_resets(&self) -> Result<Resets> {
        let committed = self.committed(&self.all_partitions()?)?;
        Ok(committed.elements().iter().find_map(|element| Resets::parse(element.metadata())).unwrap_or_default())
    }

    fn committed(&self, partitions: &[String]) -> Result<TopicPartitionList> {
        self.call(|| self.consumer.committed_offsets(list(partitions, Offset::Invalid)?, CALL_TIMEOUT))
    }

    fn starting_offsets(&self, topic: &str, leader_epochs: &mut BTreeMap<String, i32>) -> Result<Offsets> {
        let partitions = self.partitions(topic)?;
        let committed = self.committed(&partitions)?;
        for (name, position) in positions::from_list(&committed) {
            leader_epochs.extend(position.leader_epoch.map(|epoch| (name, epoch)));
        }
        let committed = self.call(|| offsets_of(&committed))?;
        if committed.is_empty() {
            let offsets = self.offsets_from(&partitions, self.settings.start().map_err(Error::refused)?)?;
            tracing::info!(
                "source {}: the group {} has no offsets for {topic}, so it begins at startFrom: {}",
                self.source,
                self.group,
                self.settings.start_from.as_deref().unwrap_or("Latest")
            );
            return Ok(offsets);
        }
        tracing::info!("source {}: {topic} resumes at the offsets of the group {}", self.source, self.group);
        // A partition that the group has never seen was added since, so all of it is new.
        Ok(self.offsets_at(&partitions, Offset::Beginning)?.into_iter().chain(committed).collect())
    }

    fn offsets_from(&self, partitions: &[String], start: StartFrom) -> Result<Offsets> {
        match start {
            StartFrom::Earliest => self.offsets_at(partitions, Offset::Beginning),
            StartFrom::Latest => self.offsets_at(partitions, Offset::End),
            StartFrom::UnixMillis(time) => {
                // The ends come first, so that a record that arrives between the two calls is not passed over.
                let ends = self.offsets_at(partitions, Offset::End)?;
                Ok(ends.into_iter().chain(self.offsets_at(partitions, Offset::Offset(time))?).collect())
            }
        }
    }

    pub fn survey(&self) -> Result<SourceBounds> {
        let cached = self.starts.lock().take();
        let topic_ids = if cached.is_some() { self.topic_ids() } else { BTreeMap::new() };
        let (mut survey, asked) =
            match cached.filter(|(survey, asked)| asked.elapsed() < METADATA_AGE && survey.topic_ids == topic_ids) {
                Some(fresh) => fresh,
                None => {
                    let starts = self.offsets_at(&self.all_partitions()?, Offset::Beginning)?;
                    let partitions =
                        starts.into_iter().map(|(name, start)| (name, Bounds { start, ..Bounds::default() })).collect();
                    let brokers = self.brokers.load(Ordering::Relaxed);
                    let topic_ids = self.topic_ids();
                    (SourceBounds { partitions, brokers, topic_ids, ..SourceBounds::default() }, Instant::now())
                }
            };
        survey.partitions = self.with_ends(survey.partitions)?;
        *self.starts.lock() = Some((survey.clone(), asked));
        Ok(survey)
    }

    /// The partitions with their present ends.
    pub fn with_ends(&self, mut partitions: PartitionMap<Bounds>) -> Result<PartitionMap<Bounds>> {
        let ends = self.offsets_at(&partitions.keys().cloned().collect::<Vec<_>>(), Offset::End)?;
        partitions.iter_mut().for_each(|(name, bounds)| bounds.end = ends.get(name).copied());
        Ok(partitions)
    }

    fn topic_ids(&self) -> BTreeMap<String, String> {
        topic_ids(&self.consumer, &self.settings.topics, CALL_TIMEOUT)
    }

    fn all_partitions(&self) -> Result<Vec<String>> {
        Ok(self.settings.topics.iter().map(|topic| self.partitions(topic)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn partitions(&self, topic: &str) -> Result<Vec<String>> {
        let metadata = self.call(|| self.consumer.fetch_metadata(Some(topic), CALL_TIMEOUT))?;
        self.brokers.store(metadata.brokers().len() as u32, Ordering::Relaxed);
        let found = metadata.topics().first().filter(|found| !found.partitions().is_empty());
        match (found, metadata.topics().first().and_then(|found| found.error()).map(Code::from)) {
            (Some(found), _) => {
                Ok(found.partitions().iter().map(|partition| partition_name(topic, partition.id())).collect())
            }
            (None, None | Some(Code::UnknownTopicOrPartition)) => {
                Err(unavailable!("Kafka at {} has no topic {topic}; create it", self.settings.brokers.join(",")))
            }
            (None, Some(code)) => {
                Err(unavailable!("Kafka at {}: topic {topic}: {code}", self.settings.brokers.join(",")))
            }
        }
    }

    /// `at` is the beginning, the end, or a time. A partition with no record at or after that time is left out.
    fn offsets_at(&self, partitions: &[String], at: Offset) -> Result<Offsets> {
        self.call(|| offsets_of(&self.consumer.offsets_for_times(list(partitions, at)?, CALL_TIMEOUT)?))
    }

    pub fn commit(&self, offsets: &Offsets, leader_epochs: &BTreeMap<String, i32>) -> Result<()> {
        let list = self.call(|| positions::to_list(&positions::join(offsets, leader_epochs)))?;
        let metadata = self.resets.lock().metadata(&self.committer);
        list.elements().iter_mut().for_each(|element| element.set_metadata(&metadata));
        match if list.count() == 0 { Ok(()) } else { self.consumer.commit(&list, CommitMode::Sync) } {
            Err(KafkaError::ConsumerCommit(
                Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress,
            )) => {
                Err(unavailable!("the group {} has members of its own; stop them, or set another `group`", self.group))
            }
            result => self.call(|| result),
        }
    }

    fn call<T>(&self, call: impl FnOnce() -> KafkaResult<T>) -> Result<T> {
        let result = call();
        // Connection errors wait in the client's queue, and say more than the call's own.
        let patience = Duration::from_millis(if result.is_ok() { 0 } else { 5 });
        while self.consumer.poll(patience).is_some() {}
        let diagnosis = self.consumer.context();
        result.inspect(|_| diagnosis.forget()).map_err(|error| diagnosis.explain(&self.settings.brokers, error))
    }
}

fn list(partitions: &[String], offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions.iter().filter_map(|name| parse_partition(name)) {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

fn offsets_of(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(partition_name(element.topic(), element.partition()), offset);
        }
    }
    Ok(offsets)
}
