//! A Kafka producer whose sends can be awaited as a group.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{Header, Message as _, OwnedHeaders},
    producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};
use tokio::sync::Notify;
use weir_crds::KafkaSink;
use weir_kafka::{
    Config, Diagnosis, Endpoint,
    bulk::{Message, batch::read_headers},
};
use weir_protocol::{Error, Result, Trouble, refused, unavailable};

use super::{ABOVE_PROPERTY, ABOVE_TOPIC_LIMIT, messages::each, reject_all, sizes::Sizes};
use crate::{
    sink::{SinkContext, staged::Pairs},
    tracker::blocking,
};

/// Seconds without any acknowledgement, with and without a connection error to explain it.
const PATIENCE_AFTER_ERROR: u32 = 3;
const PATIENCE: u32 = 45;
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Client = ThreadedProducer<Context>;

pub(super) struct Producer {
    /// `None` only while it is dropped.
    client: Option<Arc<Client>>,
    diagnosis: Diagnosis,
    context: SinkContext,
    brokers: Vec<String>,
    topic: String,
    /// The others that are known to exist.
    topics: Mutex<BTreeSet<String>>,
    is_transactional: bool,
    /// Those that this client was made with, and the sink's, which it adds to.
    own_sizes: Sizes,
    sizes: Arc<Mutex<Sizes>>,
}

#[derive(Clone, Copy)]
pub(super) struct Transactional<'a> {
    pub id: &'a str,
    pub timeout: Duration,
}

/// The messages of one `send` that the broker has not answered.
#[derive(Default)]
pub(super) struct Outstanding {
    count: AtomicUsize,
    /// With its topic.
    error: OnceLock<(KafkaError, String)>,
    /// The sizes of those in batches that the topic has refused as too large.
    refused: Mutex<Vec<usize>>,
    answered: Notify,
}

pub(super) struct Sent {
    outstanding: Arc<Outstanding>,
    bytes: usize,
}

pub(super) struct Context(Diagnosis);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Sent>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Sent>) {
        let outstanding = &sent.outstanding;
        if let Err((error, message)) = result {
            if matches!(error.rdkafka_error_code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) {
                outstanding.refused.lock().push(sent.bytes);
            }
            outstanding.error.get_or_init(|| (error.clone(), message.topic().to_owned()));
        }
        if outstanding.count.fetch_sub(1, Ordering::AcqRel) == 1 {
            outstanding.answered.notify_one();
        }
    }
}

impl Producer {
    pub fn new(
        context: &SinkContext,
        settings: &KafkaSink,
        sizes: &Arc<Mutex<Sizes>>,
        transactional: Option<Transactional<'_>>,
    ) -> Result<Self> {
        let defaults = [
            // Keys land in the partitions that Java's producer would choose.
            ("partitioner", "murmur2_random".to_owned()),
            // Callers send no more than the sink's buffer before they wait.
            ("queue.buffering.max.messages", i32::MAX.to_string()),
            ("topic.metadata.propagation.max.ms", "2000".to_owned()),
            ("retry.backoff.ms", "20".to_owned()),
        ];
        let own_sizes = *sizes.lock();
        let config = Config::new(Endpoint::of_sink(settings), &defaults)
            .with("enable.idempotence", "true")
            .with("batch.size", own_sizes.batch.to_string());
        let config = match transactional {
            // A client that bootstraps again after an outage can wait for a dropped coordinator for good. A lane
            // replaces a client that fails, which finds moved brokers just as well.
            Some(Transactional { id, timeout }) => config
                .with("transactional.id", id)
                .with("transaction.timeout.ms", timeout.as_millis().to_string())
                .with("metadata.recovery.strategy", "none"),
            // A message that is given up may still arrive, after later ones that another producer id has written.
            None => config.with("message.timeout.ms", "0"),
        };
        let client = config.producer(Context)?;
        Ok(Self {
            diagnosis: client.context().0.clone(),
            client: Some(client),
            context: context.clone(),
            brokers: settings.brokers.clone(),
            topic: settings.topic.clone(),
            topics: Mutex::default(),
            is_transactional: transactional.is_some(),
            own_sizes,
            sizes: sizes.clone(),
        })
    }

    pub fn client(&self) -> &Arc<Client> {
        self.client.as_ref().expect("the client is taken only on drop")
    }

    pub fn passing(&self, error: impl std::fmt::Display) -> Error {
        self.diagnosis.explain(error)
    }

    /// Waits until the broker has answered for every message, and returns how many were skipped as too large.
    pub async fn send(&self, messages: &[Pairs], trouble: &mut Trouble) -> Result<u64> {
        self.find_topics(messages).await?;
        let outstanding = Arc::new(Outstanding::default());
        let mut above_property = Vec::new();
        let mut above_topic_limit = Vec::new();
        for message in each(messages) {
            if message.bytes() >= self.own_sizes.too_large {
                above_topic_limit.push(message);
                continue;
            }
            while let Err(error) = self.enqueue(message, &outstanding) {
                match error.rdkafka_error_code() {
                    Some(Code::QueueFull) => {
                        self.settle(&outstanding, trouble).await?;
                        // It may be full of other partitions' messages.
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    Some(Code::MessageSizeTooLarge) => {
                        above_property.push(message);
                        break;
                    }
                    _ => {
                        self.settle(&outstanding, trouble).await?;
                        return Err(self.classify(&error, message.topic.unwrap_or(&self.topic)));
                    }
                }
            }
        }
        // A send that fails is made again, and would reject them twice.
        self.settle(&outstanding, trouble).await?;
        let rejected = reject_all(&self.context, above_property.into_iter(), ABOVE_PROPERTY)?;
        Ok(rejected + reject_all(&self.context, above_topic_limit.into_iter(), ABOVE_TOPIC_LIMIT)?)
    }

    /// Otherwise the messages of all other topics would be written again and again while one is missing.
    async fn find_topics(&self, messages: &[Pairs]) -> Result<()> {
        if messages.iter().all(|pairs| pairs.envelopes.is_none()) {
            return Ok(());
        }
        let named: BTreeSet<&str> = each(messages).map(|message| message.topic.unwrap_or(&self.topic)).collect();
        for topic in named {
            if self.topics.lock().contains(topic) {
                continue;
            }
            let (client, name) = (self.client().clone(), topic.to_owned());
            let error = blocking(move || {
                let metadata = client.client().fetch_metadata(Some(&name), CALL_TIMEOUT);
                Ok(metadata
                    .map(|found| found.topics().first()?.error().map(|code| KafkaError::MetadataFetch(code.into()))))
            });
            match error.await? {
                Ok(None) => self.topics.lock().insert(topic.to_owned()),
                Ok(Some(error)) | Err(error) => return Err(self.classify(&error, topic)),
            };
        }
        Ok(())
    }

    fn enqueue(&self, message: Message<'_>, outstanding: &Arc<Outstanding>) -> Result<(), KafkaError> {
        let add = |headers: OwnedHeaders, (key, value)| headers.insert(Header::<&[u8]> { key, value });
        let sent = Box::new(Sent { outstanding: outstanding.clone(), bytes: message.bytes() });
        let record = BaseRecord::<[u8], [u8], _> {
            key: message.key,
            payload: message.value,
            timestamp: message.time_ms,
            headers: (!message.headers.is_empty())
                .then(|| read_headers(message.headers).fold(OwnedHeaders::new(), add)),
            ..BaseRecord::with_opaque_to(message.topic.unwrap_or(&self.topic), sent)
        };
        outstanding.count.fetch_add(1, Ordering::AcqRel);
        self.client().send(record).map_err(|(error, _)| {
            outstanding.count.fetch_sub(1, Ordering::AcqRel);
            error
        })
    }

    /// A transactional client that makes no progress is given up, since it may be waiting for a broker that has moved.
    /// Any other is waited for: nothing could fence the requests that it has under way.
    async fn settle(&self, outstanding: &Outstanding, trouble: &mut Trouble) -> Result<()> {
        let mut stuck_seconds = 0;
        while let waiting @ 1.. = outstanding.count.load(Ordering::Acquire) {
            let _ = tokio::time::timeout(Duration::from_secs(1), outstanding.answered.notified()).await;
            stuck_seconds = if outstanding.count.load(Ordering::Acquire) < waiting { 0 } else { stuck_seconds + 1 };
            // A transaction that has failed sends nothing more, and answers for the rest only when it is aborted.
            if self.is_transactional && stuck_seconds > 0 && outstanding.error.get().is_some() {
                break;
            }
            let patience = if self.diagnosis.last().is_some() { PATIENCE_AFTER_ERROR } else { PATIENCE };
            if self.is_transactional && stuck_seconds >= patience {
                return Err(self.passing("no acknowledgement"));
            }
            if stuck_seconds >= PATIENCE_AFTER_ERROR {
                // It cannot log in any more, so it has no request under way.
                if self.diagnosis.last().is_some() && self.diagnosis.has_old_credentials() {
                    return Err(self.passing("its credentials have changed"));
                }
                trouble.raise(self.diagnosis.explain("no acknowledgement"));
            }
        }
        self.diagnosis.forget();
        if let refused @ [_, ..] = &outstanding.refused.lock()[..] {
            self.sizes.lock().learn(self.own_sizes, refused);
            return Err(unavailable!("the topic {} refuses a batch as too large, so it is split", self.topic));
        }
        outstanding.error.get().map_or(Ok(()), |(error, topic)| Err(self.classify(error, topic)))
    }

    fn classify(&self, error: &KafkaError, topic: &str) -> Error {
        match error.rdkafka_error_code() {
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition) => {
                unavailable!("Kafka at {} has no topic {topic}; create it", self.brokers.join(","))
            }
            Some(Code::InvalidRecord) => self.context.error(refused!(
                "the topic {topic} refuses the records; if it is compacted, set `key` to a column without nulls"
            )),
            Some(Code::InvalidTimestamp) => self.context.error(refused!(
                "the topic {topic} refuses a record's timestamp; raise its message.timestamp.before.max.ms or after.max.ms"
            )),
            _ => self.passing(format_args!("topic {topic}: {error}")),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        weir_kafka::close(self.client.take());
    }
}
