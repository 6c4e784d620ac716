//! What both Kafka modes share: the consumer, its positions, and what happens when records are gone.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};
use weir_crds::{
    Job, KafkaSource, OnDataLoss, Source,
    columns::MessagePart,
    fetch::{FetchPlan, Spread},
};
use weir_protocol::block::BlockBuilder;

use crate::{
    kafka::{self, Diagnosis},
    source::{Cursor, ReadError, wanted_parts},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A position beyond a partition's end mostly means a new topic, which the driver notices within this time.
const BEYOND_END_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Reader {
    pub consumer: Arc<BaseConsumer<Diagnosis>>,
    pub plan: FetchPlan,
    pub taker: Taker,
    source: String,
    settings: KafkaSource,
    beyond_end_since: Option<Instant>,
}

/// Copies messages into blocks.
pub(super) struct Taker {
    topics: Vec<String>,
    /// By topic, then by partition.
    cursors: Vec<Vec<Option<Cursor>>>,
    parts: Vec<MessagePart>,
    /// A cursor has gone back, and the client's position may still be the old one.
    is_rewound: bool,
}

impl Reader {
    /// It fetches nothing until [`Self::assign`].
    pub fn new(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        offsets: &BTreeMap<String, i64>,
        brokers: u32,
    ) -> Result<Self, String> {
        let plan =
            FetchPlan::of(&job.spec, settings, Spread { brokers: brokers.into(), partitions: offsets.len() as u64 });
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
        let consumer = Arc::new(kafka::consumer(config, &job.kafka_group(settings))?);

        let mut cursors: Vec<Vec<Option<Cursor>>> = vec![Vec::new(); settings.topics.len()];
        for (name, offset) in offsets {
            let unknown = || format!("the driver assigned the unknown partition {name}");
            let (topic, partition) = kafka::parse_partition(name).ok_or_else(unknown)?;
            let of_topic = &mut cursors[settings.topics.iter().position(|known| known == topic).ok_or_else(unknown)?];
            of_topic.resize(of_topic.len().max(partition as usize + 1), None);
            of_topic[partition as usize] = Some(Cursor::new(name, *offset));
        }
        let taker =
            Taker { topics: settings.topics.clone(), cursors, parts: wanted_parts(job, source)?, is_rewound: false };
        Ok(Self {
            consumer,
            plan,
            taker,
            source: source.name.clone(),
            settings: settings.clone(),
            beyond_end_since: None,
        })
    }

    fn list(&self, offset: impl Fn(&Cursor) -> Offset) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for cursor in self.taker.cursors.iter().flatten().flatten() {
            if let Some((topic, partition)) = kafka::parse_partition(&cursor.partition) {
                list.add_partition_offset(topic, partition, offset(cursor))?;
            }
        }
        Ok(list)
    }

    /// Fetches every partition from its cursor on.
    pub fn assign(&self) -> Result<(), String> {
        let list = self.list(|cursor| Offset::Offset(cursor.next));
        list.and_then(|list| self.consumer.assign(&list)).map_err(|error| error.to_string())
    }

    /// The client's position moves over transaction markers and aborted records, which no message would show.
    pub fn pass_over_gaps(&mut self) {
        if self.taker.is_rewound {
            return;
        }
        for position in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            let cursor = self.taker.cursor(position.topic(), position.partition());
            if let (Some((_, cursor)), Offset::Offset(offset)) = (cursor, position.offset()) {
                cursor.next = cursor.next.max(offset);
            }
        }
    }

    /// `Ok` if reading can go on at once, from a new assignment.
    pub fn recover(&mut self, error: &KafkaError) -> Result<(), ReadError> {
        let cause = self.consumer.context().explain(&self.settings.brokers, error);
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => {
                let skipped = self.skip_lost_records();
                // The client has stopped fetching the partition, and would not fail on it again.
                self.assign().map_err(ReadError::Fatal).and(skipped)
            }
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => Err(ReadError::Fatal(cause)),
            _ => Err(ReadError::Passing(cause)),
        }
    }

    fn skip_lost_records(&mut self) -> Result<(), ReadError> {
        let bounds = |at: Offset| {
            let found = self.list(|_| at).and_then(|list| self.consumer.offsets_for_times(list, CALL_TIMEOUT));
            found.map_err(|error| ReadError::Passing(self.consumer.context().explain(&self.settings.brokers, error)))
        };
        let (starts, ends) = (bounds(Offset::Beginning)?, bounds(Offset::End)?);
        for (start, end) in starts.elements().iter().zip(ends.elements()) {
            let cursor = self.taker.cursor(start.topic(), start.partition());
            let (Some((_, cursor)), Offset::Offset(start), Offset::Offset(end)) =
                (cursor, start.offset(), end.offset())
            else {
                continue;
            };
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
            self.taker.is_rewound |= start < next;
        }
        self.beyond_end_since = None;
        Ok(())
    }
}

impl Taker {
    pub fn cursor(&mut self, topic: &str, partition: i32) -> Option<(usize, &mut Cursor)> {
        let index = self.topics.iter().position(|known| known == topic)?;
        Some((index, self.cursors[index].get_mut(partition as usize)?.as_mut()?))
    }

    pub fn cursors(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.cursors.iter_mut().flatten().flatten()
    }

    /// It copies, since a message that is held pins the whole response that it came in.
    pub fn take(&mut self, message: &BorrowedMessage<'_>, block: &mut BlockBuilder) -> Result<(), ReadError> {
        let (partition, offset) = (message.partition(), message.offset());
        let Some((topic, cursor)) = self.cursor(message.topic(), partition).filter(|(_, cursor)| offset >= cursor.next)
        else {
            return Ok(());
        };
        cursor.next = offset + 1;
        self.is_rewound = false;
        block.value(message.payload()).partition(topic as i32, partition).offset(offset);
        if self.parts.contains(&MessagePart::Key) {
            block.key(message.key());
        }
        if self.parts.contains(&MessagePart::Timestamp) {
            block.time(message.timestamp().to_millis());
        }
        if self.parts.contains(&MessagePart::Headers) {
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
