//! A client of the real broker, apart from weir's own.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::OwnedMessage,
    metadata::Metadata,
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::Value;

use super::{setting, until, wait};

pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Kafka(pub String);

impl Kafka {
    /// The broker that `tests/run` has started.
    pub fn shared() -> Self {
        Self(setting("WEIR_TEST_KAFKA"))
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.0).set("reconnect.backoff.max.ms", "500");
        config
    }

    fn administer<T>(&self, call: impl AsyncFnOnce(&AdminClient<DefaultClientContext>) -> T) -> T {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(call(&self.config().create().unwrap()))
    }

    /// A new topic whose name begins with `prefix`.
    pub fn topic(&self, prefix: &str, partitions: i32) -> String {
        self.topic_with(prefix, partitions, &[])
    }

    pub fn topic_with(&self, prefix: &str, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = format!("{prefix}-{:08x}", fastrand::u32(..));
        self.create_with(&name, partitions, settings);
        name
    }

    pub fn create(&self, name: &str, partitions: i32) {
        self.create_with(name, partitions, &[]);
    }

    pub fn create_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let brokers_default = TopicReplication::Fixed(-1);
        let topic = NewTopic::new(name, partitions, brokers_default);
        self.make(NewTopic { config: settings.to_vec(), ..topic });
    }

    /// With each partition's brokers, its leader first.
    pub fn create_on(&self, name: &str, replicas: &[&[i32]]) {
        // Kafka takes a broker that is still starting as a replica, but not as a leader. It lists one only once it is up.
        wait("the brokers", || {
            let is_listed = |all: &Metadata, id: &i32| all.brokers().iter().any(|broker| broker.id() == *id);
            self.metadata(None).is_some_and(|all| replicas.concat().iter().all(|id| is_listed(&all, id)))
        });
        self.make(NewTopic::new(name, replicas.len() as i32, TopicReplication::Variable(replicas)));
        let metadata = until("the topic", || self.metadata(Some(name)));
        let mut partitions = metadata.topics()[0].partitions().iter();
        assert!(partitions.all(|each| each.leader() == replicas[each.id() as usize][0]), "{name} has other leaders");
    }

    pub(super) fn metadata(&self, topic: Option<&str>) -> Option<Metadata> {
        self.config().create::<BaseConsumer>().unwrap().fetch_metadata(topic, Duration::from_secs(2)).ok()
    }

    fn make(&self, topic: NewTopic<'_>) {
        let name = topic.name;
        let partitions = topic.num_partitions;
        let topic = [topic];
        wait("the topic", || {
            let _ = self.administer(async |admin| admin.create_topics(&topic, &AdminOptions::new()).await);
            self.ends(name).is_some_and(|ends| ends.len() == partitions as usize)
        });
    }

    pub fn delete(&self, topic: &str) {
        self.administer(async |admin| admin.delete_topics(&[topic], &AdminOptions::new()).await).unwrap();
        wait("the topic to go", || self.ends(topic).is_none_or(|ends| ends.is_empty()));
    }

    /// As retention would.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        let before = self.partitions(topic, Offset::Offset(offset));
        self.administer(async |admin| admin.delete_records(&before, &AdminOptions::new()).await).unwrap();
    }

    pub fn grow(&self, topic: &str, partitions: usize) {
        let grown = [NewPartitions::new(topic, partitions)];
        self.administer(async |admin| admin.create_partitions(&grown, &AdminOptions::new()).await).unwrap();
        wait("new partitions", || self.ends(topic).is_some_and(|ends| ends.len() == partitions));
    }

    pub fn producer(&self) -> BaseProducer {
        self.config()
            .set("enable.idempotence", "true")
            .set("compression.type", "lz4")
            .set("message.timeout.ms", "0")
            .create()
            .unwrap()
    }

    /// Deals the records round the partitions in short runs.
    pub fn produce(&self, topic: &str, records: impl Iterator<Item = String>) {
        let producer = self.producer();
        let partitions = until("the topic", || self.ends(topic)).len();
        for (index, record) in records.enumerate() {
            send(&producer, BaseRecord::to(topic).partition((index / 10 % partitions) as i32).payload(&record));
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// As one uncompressed batch.
    pub fn produce_to(&self, topic: &str, partition: i32, records: impl Iterator<Item = String>) {
        let producer: BaseProducer = self.config().set("linger.ms", "10000").create().unwrap();
        records.for_each(|record| send(&producer, BaseRecord::to(topic).partition(partition).payload(&record)));
        producer.flush(TIMEOUT).unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config
            .set("isolation.level", "read_committed")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10");
        config.create().unwrap()
    }

    /// Each partition's last stable offset.
    pub fn ends(&self, topic: &str) -> Option<Vec<i64>> {
        let consumer = self.config().create::<BaseConsumer>().unwrap();
        let timeout = Duration::from_secs(2);
        let count = consumer.fetch_metadata(Some(topic), timeout).ok()?.topics().first()?.partitions().len();
        (0..count as i32).map(|partition| Some(consumer.fetch_watermarks(topic, partition, timeout).ok()?.1)).collect()
    }

    fn partitions(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..until("the topic", || self.ends(topic)).len() {
            list.add_partition_offset(topic, partition as i32, offset).unwrap();
        }
        list
    }

    /// The sum of the group's offsets.
    pub fn committed(&self, group: &str, topic: &str) -> i64 {
        let offsets = self.consumer(group).committed_offsets(self.partitions(topic, Offset::Invalid), TIMEOUT).unwrap();
        offsets.elements().iter().filter_map(|element| element.offset().to_raw()).filter(|offset| *offset > 0).sum()
    }

    /// Reads the topic from its start, and sees only committed transactions.
    pub fn follow(&self, topic: &str) -> BaseConsumer {
        let consumer = self.consumer("judge");
        consumer.assign(&self.partitions(topic, Offset::Beginning)).unwrap();
        consumer
    }

    /// Every message so far.
    pub fn whole_messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer = self.follow(topic);
        let mut open =
            consumer.assignment().unwrap().elements().iter().map(|element| element.partition()).collect::<Vec<_>>();
        let mut messages = Vec::new();
        while !open.is_empty() {
            match consumer.poll(TIMEOUT).expect("the end of the topic") {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(ended)) => open.retain(|partition| *partition != ended),
                Err(_) => {}
            }
        }
        messages
    }

    /// Each as its partition, key and JSON value.
    pub fn messages(&self, topic: &str) -> Vec<(i32, Option<String>, Value)> {
        let parts = |message: &OwnedMessage| {
            let key = message.key().map(|key| String::from_utf8_lossy(key).into_owned());
            (message.partition(), key, serde_json::from_slice(message.payload().unwrap_or(b"null")).unwrap())
        };
        self.whole_messages(topic).iter().map(parts).collect()
    }

    pub fn rows(&self, topic: &str) -> Vec<Value> {
        self.messages(topic).into_iter().map(|(.., row)| row).collect()
    }
}

/// Waits while the producer's queue is full.
pub fn send(producer: &BaseProducer, mut record: BaseRecord<'_, String, String>) {
    while let Err((error, returned)) = producer.send(record) {
        assert_eq!(error.rdkafka_error_code(), Some(rdkafka::error::RDKafkaErrorCode::QueueFull));
        producer.poll(Duration::from_millis(10));
        record = returned;
    }
}
