//! A Kafka source's partitions, their ends, and its group's offsets.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};
use weir_crds::{Job, KafkaSource, StartFrom};
use weir_protocol::commit::Progress;
use weir_receiver::kafka::{self, Diagnosis};

use super::{Bounds, Extent, Tracker, blocking};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to look for new partitions. The client's own refresh would take five minutes.
const METADATA_AGE: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<String, i64>;

pub(super) struct Kafka(Arc<Client>);

struct Client {
    consumer: BaseConsumer<Diagnosis>,
    settings: KafkaSource,
    source: String,
    group: String,
    /// Without a checkpoint the group's offsets are all that a restart has.
    relies_on_group: bool,
    /// Every partition's first offset, and when they were asked for.
    starts: Mutex<Option<(Offsets, Instant)>>,
}

impl Kafka {
    pub fn new(job: &Job, source: &str, settings: &KafkaSource) -> Result<Self, String> {
        let group = job.kafka_group(settings);
        let consumer = kafka::consumer(kafka::config(&settings.brokers, &[], &settings.properties), &group)?;
        let (settings, source, relies_on_group) = (settings.clone(), source.to_owned(), job.spec.checkpoint.is_none());
        Ok(Self(Arc::new(Client { consumer, settings, source, group, relies_on_group, starts: Mutex::default() })))
    }
}

#[async_trait]
impl Tracker for Kafka {
    async fn begin(&self, stored: Progress) -> Result<Progress, String> {
        let client = self.0.clone();
        blocking(move || client.begin(stored)).await
    }

    async fn survey(&self, _: &Progress) -> Result<Extent, String> {
        let client = self.0.clone();
        blocking(move || client.survey()).await
    }

    async fn acknowledge(&self, progress: &Progress) -> Result<(), String> {
        let (client, offsets) = (self.0.clone(), progress.offsets.clone());
        blocking(move || client.commit(&offsets)).await
    }
}

impl Client {
    fn begin(&self, mut progress: Progress) -> Result<Progress, String> {
        let topic_of = |name: &str| kafka::parse_partition(name).map(|(topic, _)| topic.to_owned());
        progress.offsets.retain(|name, _| topic_of(name).is_some_and(|topic| self.settings.topics.contains(&topic)));
        let known: Vec<String> = progress.offsets.keys().filter_map(|name| topic_of(name)).collect();
        let mut found = Offsets::new();
        for topic in self.settings.topics.iter().filter(|topic| !known.contains(topic)) {
            found.extend(self.starting_offsets(topic)?);
        }
        // Otherwise a restart before the first commit would take `Latest` afresh, and skip what came in between.
        if self.relies_on_group {
            self.commit(&found)?;
        }
        progress.offsets.extend(found);
        Ok(progress)
    }

    fn starting_offsets(&self, topic: &str) -> Result<Offsets, String> {
        let partitions = self.partitions(topic)?;
        let committed = self.call(|| {
            offsets_of(&self.consumer.committed_offsets(list(&partitions, Offset::Invalid)?, CALL_TIMEOUT)?)
        })?;
        let (wanted, otherwise) = match self.settings.start()? {
            // A partition that the group has never seen was added since, so all of it is new.
            _ if !committed.is_empty() => {
                tracing::info!("source {}: {topic} resumes at the offsets of the group {}", self.source, self.group);
                (committed, Offset::Beginning)
            }
            StartFrom::Earliest => (Offsets::new(), Offset::Beginning),
            StartFrom::Latest => (Offsets::new(), Offset::End),
            StartFrom::UnixMillis(time) => {
                // The ends come first, so that a record that arrives between the two calls is not passed over.
                let ends = self.offsets_at(&partitions, Offset::End)?;
                return Ok(ends.into_iter().chain(self.offsets_at(&partitions, Offset::Offset(time))?).collect());
            }
        };
        Ok(self.offsets_at(&partitions, otherwise)?.into_iter().chain(wanted).collect())
    }

    fn survey(&self) -> Result<Extent, String> {
        let fresh = self.starts.lock().take().filter(|(_, asked)| asked.elapsed() < METADATA_AGE);
        let (starts, asked) = match fresh {
            Some(fresh) => fresh,
            None => {
                let topics = self.settings.topics.iter().map(|topic| self.partitions(topic));
                (self.offsets_at(&topics.collect::<Result<Vec<_>, _>>()?.concat(), Offset::Beginning)?, Instant::now())
            }
        };
        let ends = self.offsets_at(&starts.keys().cloned().collect::<Vec<_>>(), Offset::End)?;
        let partitions =
            starts.iter().map(|(name, start)| (name.clone(), Bounds { start: *start, end: ends.get(name).copied() }));
        let extent = Extent { partitions: partitions.collect(), ..Extent::default() };
        *self.starts.lock() = Some((starts, asked));
        Ok(extent)
    }

    fn partitions(&self, topic: &str) -> Result<Vec<String>, String> {
        let metadata = self.call(|| self.consumer.fetch_metadata(Some(topic), CALL_TIMEOUT))?;
        let found = metadata.topics().first().filter(|found| !found.partitions().is_empty());
        match (found, metadata.topics().first().and_then(|found| found.error()).map(Code::from)) {
            (Some(found), _) => {
                Ok(found.partitions().iter().map(|partition| kafka::partition_name(topic, partition.id())).collect())
            }
            (None, None | Some(Code::UnknownTopicOrPartition)) => {
                Err(format!("Kafka at {} has no topic {topic}; create it", self.settings.brokers.join(",")))
            }
            (None, Some(code)) => Err(format!("Kafka at {}: topic {topic}: {code}", self.settings.brokers.join(","))),
        }
    }

    /// `at` is the beginning, the end, or a time. A partition with no record at or after that time is left out.
    fn offsets_at(&self, partitions: &[String], at: Offset) -> Result<Offsets, String> {
        self.call(|| offsets_of(&self.consumer.offsets_for_times(list(partitions, at)?, CALL_TIMEOUT)?))
    }

    fn commit(&self, offsets: &Offsets) -> Result<(), String> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in
            offsets.iter().filter_map(|(name, offset)| Some((kafka::parse_partition(name)?, offset)))
        {
            self.call(|| list.add_partition_offset(topic, partition, Offset::Offset(*offset)))?;
        }
        match if list.count() == 0 { Ok(()) } else { self.consumer.commit(&list, CommitMode::Sync) } {
            Err(KafkaError::ConsumerCommit(
                Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress,
            )) => Err(format!("the group {} has members of its own; stop them, or set another `group`", self.group)),
            result => self.call(|| result),
        }
    }

    fn call<T>(&self, call: impl FnOnce() -> KafkaResult<T>) -> Result<T, String> {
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
    for (topic, partition) in partitions.iter().filter_map(|name| kafka::parse_partition(name)) {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

fn offsets_of(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(kafka::partition_name(element.topic(), element.partition()), offset);
        }
    }
    Ok(offsets)
}
