//! Reads through librdkafka, which also sees every error through: it retries, and tells when records are gone.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, base_consumer::PartitionQueue},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::Headers,
};
use weir_crds::{KafkaMode, KafkaSource, OnDataLoss, fetch::FetchPlan};
use weir_protocol::block::BlockBuilder;

use super::taker::{Partition, Taker};
use crate::{
    kafka::{self, Diagnosis},
    source::ReadError,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A position beyond a partition's end mostly means a new topic, which the driver notices within this time.
const BEYOND_END_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Plain {
    /// In `Direct` mode, one for each of the taker's partitions. They are dropped before their consumer. Otherwise all
    /// partitions share the consumer's own queue, which bounds memory however many there are.
    queues: Vec<PartitionQueue<Diagnosis>>,
    consumer: Arc<BaseConsumer<Diagnosis>>,
    source: String,
    settings: KafkaSource,
    beyond_end_since: Option<Instant>,
    /// A cursor has gone back, and the client's position may still be the old one.
    is_rewound: bool,
    paused: Vec<bool>,
}

impl Plain {
    pub fn connect(
        source: &str,
        settings: &KafkaSource,
        group: &str,
        plan: FetchPlan,
        taker: &Taker,
    ) -> Result<Self, String> {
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
        let config = kafka::config(
            &settings.brokers,
            &defaults.map(|(key, value)| (key, value.to_string())),
            &settings.properties,
        );
        let consumer = Arc::new(kafka::consumer(config, group)?);
        // Queues that are split off before the assignment get even the first records.
        let split = |Partition { topic, number, cursor, .. }: &Partition| {
            let queue = consumer.split_partition_queue(&taker.topics[*topic], *number);
            queue.ok_or_else(|| format!("{} has no queue", cursor.partition))
        };
        let apart = taker.partitions.iter().filter(|_| settings.mode == KafkaMode::Direct);
        let queues = apart.map(split).collect::<Result<_, _>>()?;
        let (source, settings) = (source.to_owned(), settings.clone());
        let paused = vec![false; taker.partitions.len()];
        let plain = Self { queues, consumer, source, settings, beyond_end_since: None, is_rewound: false, paused };
        plain.assign(taker).map(|()| plain)
    }

    /// Fetches every partition from its cursor on.
    fn assign(&self, taker: &Taker) -> Result<(), String> {
        let list = list(taker, |partition| Offset::Offset(partition.cursor.next));
        list.and_then(|list| self.consumer.assign(&list)).map_err(|error| error.to_string())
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
    ) -> Result<bool, ReadError> {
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
                let (place, time_ms) = ((index, message.offset()), || message.timestamp().to_millis());
                let is_new = taker.take(place, (message.key(), message.payload()), time_ms, headers, block);
                self.is_rewound &= !is_new.map_err(ReadError::Fatal)?;
                return Ok(true);
            }
        };
        self.recover(&error, taker).map(|()| false)
    }

    /// The client's position moves over transaction markers and aborted records, which no message would show.
    pub fn pass_over_gaps(&self, taker: &mut Taker) {
        for position in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            let index = taker.find(position.topic(), position.partition()).filter(|_| !self.is_rewound);
            if let (Some(index), Offset::Offset(offset)) = (index, position.offset()) {
                taker.pass(index, offset);
            }
        }
    }

    /// `Ok` if reading can go on at once, from a new assignment.
    fn recover(&mut self, error: &KafkaError, taker: &mut Taker) -> Result<(), ReadError> {
        let cause = self.consumer.context().explain(&self.settings.brokers, error);
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => {
                let skipped = self.skip_lost_records(taker);
                // The client has stopped fetching the partition, and would not fail on it again.
                self.assign(taker).map_err(ReadError::Fatal).and(skipped)
            }
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => Err(ReadError::Fatal(cause)),
            _ => Err(ReadError::Passing(cause)),
        }
    }

    fn skip_lost_records(&mut self, taker: &mut Taker) -> Result<(), ReadError> {
        let bounds = |at: Offset| {
            let found = list(taker, |_| at).and_then(|list| self.consumer.offsets_for_times(list, CALL_TIMEOUT));
            found.map_err(|error| ReadError::Passing(self.consumer.context().explain(&self.settings.brokers, error)))
        };
        let (starts, ends) = (bounds(Offset::Beginning)?, bounds(Offset::End)?);
        for (start, end) in starts.elements().iter().zip(ends.elements()) {
            let (Some(index), Offset::Offset(start), Offset::Offset(end)) =
                (taker.find(start.topic(), start.partition()), start.offset(), end.offset())
            else {
                continue;
            };
            let cursor = &mut taker.partitions[index].cursor;
            let (name, next) = (&cursor.partition, cursor.next);
            let loss = match next {
                _ if next < start => {
                    format!("offsets {next} to {} of {name} are gone, to retention or deletion", start - 1)
                }
                _ if next > end => {
                    format!("{name} ends at offset {end}, before the job's {next}; it was cut or made anew")
                }
                _ => continue,
            };
            if self.settings.on_data_loss == OnDataLoss::Fail {
                return Err(ReadError::Fatal(format!("{loss}; set onDataLoss: Continue to go on with what is there")));
            }
            if next > end && self.beyond_end_since.get_or_insert_with(Instant::now).elapsed() < BEYOND_END_PATIENCE {
                return Err(ReadError::Passing(loss));
            }
            tracing::warn!("source {}: {loss}; going on from offset {start}", self.source);
            cursor.next = start;
            self.is_rewound |= start < next;
        }
        self.beyond_end_since = None;
        Ok(())
    }
}

fn list(taker: &Taker, offset: impl Fn(&Partition) -> Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in &taker.partitions {
        list.add_partition_offset(&taker.topics[partition.topic], partition.number, offset(partition))?;
    }
    Ok(list)
}
