//! What a Kafka source's tracker asks of the brokers. Its calls block.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    metadata::{Metadata, MetadataTopic},
};
use weir_crds::{StartFrom, Topics};
use weir_kafka::{Config, Consumer, Endpoint, positions, topic_ids::topic_ids};
use weir_protocol::{
    Result,
    partition::{parse_partition, partition_name},
    unavailable,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// By partition.
pub(super) type Offsets = BTreeMap<String, i64>;

pub(super) struct Brokers {
    config: Config,
    consumer: Mutex<Consumer>,
    pub group: String,
    /// For messages.
    addresses: String,
    count: AtomicU32,
}

impl Brokers {
    pub fn new(endpoint: Endpoint, group: String) -> Result<Self> {
        let addresses = endpoint.brokers.join(",");
        let config = Config::new(endpoint, &[]);
        let consumer = Mutex::new(config.consumer(&group)?);
        Ok(Self { config, consumer, group, addresses, count: AtomicU32::default() })
    }

    /// As of the last look at a topic.
    pub fn count(&self) -> u32 {
        self.count.load(Ordering::Relaxed)
    }

    /// Each topic's partitions. A listed topic must exist.
    pub fn partitions(&self, topics: Topics<'_>) -> Result<BTreeMap<String, Vec<String>>> {
        let names = |topic: &MetadataTopic| {
            topic.partitions().iter().map(|each| partition_name(topic.name(), each.id())).collect()
        };
        let Topics::Listed(listed) = topics else {
            let metadata = self.metadata(None)?;
            let matches = topics.matcher();
            let matching =
                metadata.topics().iter().filter(|topic| matches(topic.name()) && !topic.partitions().is_empty());
            return Ok(matching.map(|topic| (topic.name().to_owned(), names(topic))).collect());
        };
        let of_topic = |topic: &String| {
            let metadata = self.metadata(Some(topic))?;
            match metadata.topics().first().map(|found| (found, found.error().map(Code::from))) {
                Some((found, _)) if !found.partitions().is_empty() => Ok((topic.clone(), names(found))),
                None | Some((_, None | Some(Code::UnknownTopicOrPartition))) => {
                    Err(unavailable!("Kafka at {} has no topic {topic}; create it", self.addresses))
                }
                Some((_, Some(code))) => Err(unavailable!("Kafka at {}: topic {topic}: {code}", self.addresses)),
            }
        };
        listed.iter().map(of_topic).collect()
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let metadata = self.call(|consumer| consumer.fetch_metadata(topic, CALL_TIMEOUT))?;
        self.count.store(metadata.brokers().len() as u32, Ordering::Relaxed);
        Ok(metadata)
    }

    pub fn topic_ids(&self, topics: &[String]) -> BTreeMap<String, String> {
        let consumer = self.consumer.lock().clone();
        if topics.is_empty() { BTreeMap::new() } else { topic_ids(&consumer, topics, CALL_TIMEOUT) }
    }

    /// For a time, only what the index has: [`super::times`] finds the records.
    pub fn offsets(&self, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let at = match at {
            StartFrom::Earliest => Offset::Beginning,
            StartFrom::Latest => Offset::End,
            StartFrom::UnixMillis(time) => Offset::Offset(time),
        };
        self.call(|consumer| offsets_of(&consumer.offsets_for_times(list(partitions, at)?, CALL_TIMEOUT)?))
    }

    /// The group's.
    pub fn committed(&self, partitions: &[String]) -> Result<TopicPartitionList> {
        if partitions.is_empty() {
            return Ok(TopicPartitionList::new());
        }
        self.call(|consumer| {
            let committed = consumer.committed_offsets(list(partitions, Offset::Invalid)?, CALL_TIMEOUT)?;
            offsets_of(&committed).map(|_| committed)
        })
    }

    pub fn commit(&self, positions: &positions::Positions, metadata: &str) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let has_members = self.call(|consumer| {
            let list = positions::to_list(positions)?;
            list.elements().iter_mut().for_each(|element| element.set_metadata(metadata));
            match consumer.commit(&list, CommitMode::Sync) {
                Err(KafkaError::ConsumerCommit(
                    Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress,
                )) => Ok(true),
                result => result.map(|()| false),
            }
        })?;
        if has_members {
            return Err(unavailable!(
                "the group {} has members of its own; stop them, or set another `group`",
                self.group
            ));
        }
        Ok(())
    }

    fn call<T>(&self, call: impl FnOnce(&Consumer) -> KafkaResult<T>) -> Result<T> {
        let consumer = self.consumer.lock().clone();
        let result = call(&consumer);
        // Connection errors wait in the client's queue, and say more than the call's own.
        let patience = Duration::from_millis(if result.is_ok() { 0 } else { 5 });
        while consumer.poll(patience).is_some() {}
        let diagnosis = consumer.context();
        let result = result.inspect(|_| diagnosis.forget()).map_err(|error| diagnosis.explain(error));
        if result.is_err() && diagnosis.has_old_credentials() {
            *self.consumer.lock() = self.config.consumer(&self.group)?;
            weir_kafka::close(consumer);
        }
        result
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
