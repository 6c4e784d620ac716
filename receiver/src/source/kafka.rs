//! Reads the partitions that the driver assigns, from the offsets that it gives.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};
use weir_crds::{Job, KafkaSource, columns::MessagePart, memory::Budgets};
use weir_protocol::{
    block::BlockBuilder,
    wire::{Assignment, Span},
};

use super::{Connector, Cursor, Demand, Flow, ReadError};
use crate::kafka::{self, Diagnosis};

pub(super) struct Kafka {
    consumer: BaseConsumer<Diagnosis>,
    brokers: Vec<String>,
    group: String,
    taker: Taker,
}

/// Copies messages into blocks.
struct Taker {
    topics: Vec<String>,
    /// By topic, then by partition.
    cursors: Vec<Vec<Option<Cursor>>>,
    wants_key: bool,
    wants_time: bool,
    wants_headers: bool,
}

impl Kafka {
    pub(super) fn connect(
        job: &Job,
        settings: &KafkaSource,
        parts: &[MessagePart],
        assignment: &Assignment,
    ) -> Result<Self, String> {
        let prefetch = Budgets::of(&job.spec).prefetch;
        let defaults = [
            // An empty fetch is held this long, and nothing else goes to that broker meanwhile.
            ("fetch.wait.max.ms", (job.spec.batch_interval.as_millis() / 4).clamp(10, 500).to_string()),
            // A full queue otherwise stops fetching for a second, however soon it drains.
            ("fetch.queue.backoff.ms", "20".to_owned()),
            ("queued.max.messages.kbytes", (prefetch / 2 / 1024).to_string()),
            // The byte limit counts values alone, and each queued message costs some 400 bytes more.
            ("queued.min.messages", (prefetch / 2 / 400).to_string()),
            ("fetch.max.bytes", fetch_bytes(settings, prefetch).to_string()),
            ("max.partition.fetch.bytes", (prefetch / 64).clamp(64 << 10, 1 << 20).to_string()),
        ];
        let group = job.kafka_group(settings);
        let consumer = kafka::consumer(kafka::config(&settings.brokers, &defaults, &settings.properties), &group)?;

        let mut cursors: Vec<Vec<Option<Cursor>>> = vec![Vec::new(); settings.topics.len()];
        let mut list = TopicPartitionList::new();
        for (name, offset) in &assignment.partitions {
            let unknown = || format!("the driver assigned the unknown partition {name}");
            let (topic, partition) = kafka::parse_partition(name).ok_or_else(unknown)?;
            let of_topic = &mut cursors[settings.topics.iter().position(|known| known == topic).ok_or_else(unknown)?];
            of_topic.resize(of_topic.len().max(partition as usize + 1), None);
            of_topic[partition as usize] = Some(Cursor::new(name, *offset));
            list.add_partition_offset(topic, partition, Offset::Offset(*offset)).map_err(|error| error.to_string())?;
        }
        consumer.assign(&list).map_err(|error| error.to_string())?;
        let taker = Taker {
            topics: settings.topics.clone(),
            cursors,
            wants_key: parts.contains(&MessagePart::Key),
            wants_time: parts.contains(&MessagePart::Timestamp),
            wants_headers: parts.contains(&MessagePart::Headers),
        };
        Ok(Self { consumer, brokers: settings.brokers.clone(), group, taker })
    }

    fn classify(&self, error: &KafkaError) -> ReadError {
        let cause = self.consumer.context().explain(&self.brokers, error);
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => ReadError::Fatal(format!(
                "the records at the job's position are gone, to retention or with their topic ({cause}); to go on \
                 without them, give the source another name, and another group than {}",
                self.group
            )),
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => ReadError::Fatal(cause),
            _ => ReadError::Passing(cause),
        }
    }
}

/// librdkafka refuses a fetch size below the largest message.
fn fetch_bytes(settings: &KafkaSource, prefetch: u64) -> u64 {
    let largest_message = settings.properties.get("message.max.bytes").and_then(|bytes| bytes.0.parse().ok());
    (prefetch / 8).max(largest_message.unwrap_or(1_000_000))
}

impl Taker {
    fn cursor(&mut self, topic: &str, partition: i32) -> Option<(usize, &mut Cursor)> {
        let index = self.topics.iter().position(|known| known == topic)?;
        Some((index, self.cursors[index].get_mut(partition as usize)?.as_mut()?))
    }

    fn take(&mut self, message: &BorrowedMessage<'_>, block: &mut BlockBuilder) -> Result<(), ReadError> {
        let (partition, offset) = (message.partition(), message.offset());
        let Some((topic, cursor)) = self.cursor(message.topic(), partition).filter(|(_, cursor)| offset >= cursor.next)
        else {
            return Ok(());
        };
        cursor.next = offset + 1;
        block.value(message.payload()).partition(topic as i32, partition).offset(offset);
        if self.wants_key {
            block.key(message.key());
        }
        if self.wants_time {
            block.time(message.timestamp().to_millis());
        }
        if self.wants_headers {
            // rdkafka panics on a name that is not UTF-8, which Kafka's protocol forbids. Such a header is left out.
            let headers = message.headers().into_iter().flat_map(|headers| {
                (0..headers.count())
                    .filter_map(move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
            });
            block
                .headers(headers.map(|header| (header.key, header.value)))
                .map_err(|error| ReadError::Fatal(error.to_string()))?;
        }
        Ok(())
    }
}

impl Connector for Kafka {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let mut taken = 0;
        while demand.allows(taken, block) {
            match self.consumer.poll(if taken == 0 { demand.patience } else { Duration::ZERO }) {
                Some(Ok(message)) => self.taker.take(&message, block)?,
                Some(Err(error)) => return Err(self.classify(&error)),
                None => break,
            }
            taken += 1;
        }
        Ok(Flow::Open)
    }

    fn take_spans(&mut self) -> Vec<Span> {
        // The position moves over transaction markers and aborted records, which no message would show.
        for position in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            let cursor = self.taker.cursor(position.topic(), position.partition());
            if let (Some((_, cursor)), Offset::Offset(offset)) = (cursor, position.offset()) {
                cursor.next = cursor.next.max(offset);
            }
        }
        self.taker.cursors.iter_mut().flatten().flatten().filter_map(Cursor::take_span).collect()
    }
}
