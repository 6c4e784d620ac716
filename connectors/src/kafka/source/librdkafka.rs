//! Reads through librdkafka, which also sees every error through: it retries, and tells when a position is lost.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use rdkafka::{
    Message, TopicPartitionList,
    consumer::{Consumer, base_consumer::PartitionQueue},
    error::KafkaError,
    message::Headers,
};
use weir_crds::{KafkaMode, KafkaSource, fetch::FetchPlan};
use weir_kafka::{Config, Diagnosis, Endpoint, audit::First, positions, positions::Position};
use weir_protocol::{Error, Result, block::BlockBuilder, refused};

use super::{
    appender::{BlockAppender, Partition},
    reader::Failure,
};
use crate::source::ReadError;

pub(super) struct Librdkafka {
    /// In `Direct` mode, one for each of the appender's partitions. They are dropped before their consumer. Otherwise all
    /// partitions share the consumer's own queue, which bounds memory however many there are.
    queues: Vec<PartitionQueue<Diagnosis>>,
    consumer: weir_kafka::Consumer,
    paused: Vec<bool>,
}

pub(super) fn config(settings: &KafkaSource, plan: FetchPlan) -> Config {
    let defaults = [
        ("fetch.min.bytes", plan.min_bytes),
        ("fetch.wait.max.ms", plan.max_wait.as_millis() as u64),
        ("fetch.max.bytes", plan.max_bytes),
        ("max.partition.fetch.bytes", plan.max_partition_bytes),
        // librdkafka refuses a fetch size below this. It limits only what is sent.
        ("message.max.bytes", plan.max_bytes.min(1_000_000)),
        // Likewise, and it is the one hard limit on a response.
        ("receive.message.max.bytes", (plan.max_bytes + 512).max(100_000_000)),
        // A full queue otherwise stops fetching for a second, however soon it drains.
        ("fetch.queue.backoff.ms", 10),
        ("queued.max.messages.kbytes", plan.queue_bytes >> 10),
        // The byte limit counts values alone.
        ("queued.min.messages", plan.queue_messages),
    ];
    let mut defaults = defaults.map(|(key, value)| (key, value.to_string())).to_vec();
    defaults.push(("check.crcs", "true".to_owned()));
    Config::new(Endpoint::of_source(settings), &defaults)
}

impl Librdkafka {
    /// Fetches every partition from its cursor on.
    pub fn connect(settings: &KafkaSource, group: &str, plan: FetchPlan, appender: &BlockAppender) -> Result<Self> {
        let consumer = config(settings, plan).consumer(group)?;
        // Queues that are split off before the assignment get even the first records.
        let split = |Partition { topic, number, cursor, .. }: &Partition| {
            let queue = consumer.split_partition_queue(&appender.topics[*topic], *number);
            queue.ok_or_else(|| refused!("{} has no queue", cursor.partition))
        };
        let queues = match settings.mode {
            KafkaMode::Direct => appender.partitions.iter().map(split).collect::<Result<_, _>>()?,
            KafkaMode::Receiver => Default::default(),
        };
        positions::assign(&consumer, &appender.positions()).map_err(Error::refused)?;
        Ok(Self { queues, consumer, paused: vec![false; appender.partitions.len()] })
    }

    pub fn has_old_credentials(&self) -> bool {
        self.consumer.context().has_old_credentials()
    }

    pub fn hold(&mut self, appender: &BlockAppender) -> Result<(), ReadError> {
        let partitions = appender.partitions.iter().zip(&mut self.paused);
        for (partition, is_paused) in partitions.filter(|(partition, is_paused)| partition.is_paused() != **is_paused) {
            let mut list = TopicPartitionList::new();
            list.add_partition(&appender.topics[partition.topic], partition.number);
            let result = if partition.is_paused() { self.consumer.pause(&list) } else { self.consumer.resume(&list) };
            result.map_err(|error| ReadError::Passing(error.to_string()))?;
            *is_paused = partition.is_paused();
        }
        Ok(())
    }

    /// Takes one record from a partition's queue, or else from the consumer's. Returns whether there was one.
    pub fn take(
        &mut self,
        queue: Option<usize>,
        patience: Duration,
        appender: &mut BlockAppender,
        block: &mut BlockBuilder,
    ) -> Result<bool, Failure> {
        let error = match queue.map_or_else(|| self.consumer.poll(patience), |index| self.queues[index].poll(patience))
        {
            None => return Ok(false),
            Some(Err(error)) => error,
            Some(Ok(message)) => {
                let Some(index) = appender.find(message.topic(), message.partition()) else { return Ok(true) };
                // rdkafka panics on a name that is not UTF-8, which Kafka's protocol forbids. Such a header is left
                // out.
                let headers = || {
                    let headers = message.headers().into_iter().flat_map(|headers| {
                        (0..headers.count())
                            .filter_map(move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
                    });
                    headers.map(|header| (header.key, header.value))
                };
                let position = Position { offset: message.offset(), leader_epoch: positions::leader_epoch(&message) };
                let time_ms = || message.timestamp().to_millis();
                let taken = appender.take(index, position, (message.key(), message.payload()), time_ms, headers, block);
                taken.map_err(ReadError::fatal)?;
                return Ok(true);
            }
        };
        let cause = self.consumer.context().explain(&error).to_string();
        Err(match First::of_error(&error) {
            Some(First::Refusal | First::Corruption) => Failure::Doubt(cause),
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => ReadError::Fatal(cause).into(),
            _ => ReadError::Passing(cause).into(),
        })
    }

    /// The client's position moves over transaction markers and aborted records, which no message would show.
    pub fn pass_over_gaps(&self, appender: &mut BlockAppender) {
        for (name, position) in self.consumer.position().iter().flat_map(positions::from_list) {
            if let Some(index) = appender.named(&name) {
                appender.pass(index, position);
            }
        }
    }
}
