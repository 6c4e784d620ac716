//! Reads through librdkafka, which also sees every error through: it retries, and tells when a position is lost.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    ClientConfig, Message, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, base_consumer::PartitionQueue},
    error::KafkaError,
    message::Headers,
};
use weir_crds::{KafkaMode, KafkaSource, fetch::FetchPlan};
use weir_protocol::block::BlockBuilder;

use super::{
    reader::Failure,
    taker::{Partition, Taker},
};
use crate::{
    kafka::{
        self, Diagnosis,
        audit::First,
        positions::{self, Position},
    },
    source::ReadError,
};

pub(super) struct Plain {
    /// In `Direct` mode, one for each of the taker's partitions. They are dropped before their consumer. Otherwise all
    /// partitions share the consumer's own queue, which bounds memory however many there are.
    queues: Vec<PartitionQueue<Diagnosis>>,
    consumer: Arc<BaseConsumer<Diagnosis>>,
    brokers: Vec<String>,
    paused: Vec<bool>,
}

pub(super) fn config(settings: &KafkaSource, plan: FetchPlan) -> ClientConfig {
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
    kafka::config(&settings.brokers, &defaults, &settings.properties)
}

impl Plain {
    /// Fetches every partition from its cursor on.
    pub fn connect(settings: &KafkaSource, group: &str, plan: FetchPlan, taker: &Taker) -> Result<Self, String> {
        let consumer = Arc::new(kafka::consumer(config(settings, plan), group)?);
        // Queues that are split off before the assignment get even the first records.
        let split = |Partition { topic, number, cursor, .. }: &Partition| {
            let queue = consumer.split_partition_queue(&taker.topics[*topic], *number);
            queue.ok_or_else(|| format!("{} has no queue", cursor.partition))
        };
        let apart = taker.partitions.iter().filter(|_| settings.mode == KafkaMode::Direct);
        let queues = apart.map(split).collect::<Result<_, _>>()?;
        positions::assign(&consumer, &taker.positions()).map_err(|error| error.to_string())?;
        Ok(Self { queues, consumer, brokers: settings.brokers.clone(), paused: vec![false; taker.partitions.len()] })
    }

    pub fn hold(&mut self, taker: &Taker) -> Result<(), ReadError> {
        let partitions = taker.partitions.iter().zip(&mut self.paused);
        for (partition, is_paused) in partitions.filter(|(partition, is_paused)| partition.is_held != **is_paused) {
            let mut list = TopicPartitionList::new();
            list.add_partition(&taker.topics[partition.topic], partition.number);
            let result = if partition.is_held { self.consumer.pause(&list) } else { self.consumer.resume(&list) };
            result.map_err(|error| ReadError::Passing(error.to_string()))?;
            *is_paused = partition.is_held;
        }
        Ok(())
    }

    /// Takes one record from a partition's queue, or else from the consumer's. Returns whether there was one.
    pub fn take(
        &mut self,
        queue: Option<usize>,
        patience: Duration,
        taker: &mut Taker,
        block: &mut BlockBuilder,
    ) -> Result<bool, Failure> {
        let error = match queue.map_or_else(|| self.consumer.poll(patience), |index| self.queues[index].poll(patience))
        {
            None => return Ok(false),
            Some(Err(error)) => error,
            Some(Ok(message)) => {
                let Some(index) = taker.find(message.topic(), message.partition()) else { return Ok(true) };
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
                let taken = taker.take(index, position, (message.key(), message.payload()), time_ms, headers, block);
                taken.map_err(ReadError::Fatal)?;
                return Ok(true);
            }
        };
        let cause = self.consumer.context().explain(&self.brokers, &error);
        Err(match First::of_error(&error) {
            Some(First::Refusal | First::Damage) => Failure::Doubt(cause),
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => ReadError::Fatal(cause).into(),
            _ => ReadError::Passing(cause).into(),
        })
    }

    /// The client's position moves over transaction markers and aborted records, which no message would show.
    pub fn pass_over_gaps(&self, taker: &mut Taker) {
        for (name, position) in self.consumer.position().iter().flat_map(positions::from_list) {
            if let Some(index) = taker.named(&name) {
                taker.pass(index, position);
            }
        }
    }
}
