//! Runs the bulk client's blocking calls for a sink.

use std::{io, sync::Arc, time::Instant};

use datafusion::arrow::array::BinaryArray;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_crds::KafkaSink;
use weir_kafka::bulk::{Access, BulkFallback, Idempotent, Leftovers, Message, Producer, Writing};
use weir_protocol::{Result, Trouble};

use super::{ABOVE_PROPERTY, ABOVE_TOPIC_LIMIT};
use crate::sink::{SinkContext, staged::Pairs};

pub(super) struct Bulk {
    context: SinkContext,
    writing: Writing,
    fallback: Mutex<BulkFallback>,
}

/// What has become of messages outside a transaction.
pub(super) struct Sent {
    pub too_large: Pairs,
    /// The producer, or else the messages that librdkafka must send.
    pub rest: Result<Idempotent, Box<Pairs>>,
}

impl Bulk {
    pub fn new(context: &SinkContext, settings: &KafkaSink) -> Arc<Self> {
        let subject = context.subject();
        let fallback = BulkFallback::new(subject, &settings.brokers, &settings.properties, &Writing::PROPERTIES).into();
        Arc::new(Self { context: context.clone(), writing: Writing::of(settings), fallback })
    }

    /// `None` while librdkafka is to be used.
    pub fn access(&self) -> Option<Arc<Access>> {
        self.fallback.lock().access(Instant::now())
    }

    pub fn producer(&self, access: Arc<Access>) -> Producer {
        Producer::new(access, self.writing.clone())
    }

    pub fn worked(&self) {
        self.fallback.lock().worked();
    }

    /// For a lane, whose next try the driver delays.
    pub fn failed(&self, cause: &io::Error) {
        self.fallback.lock().failed(cause, Instant::now());
    }

    /// Waiting for a quota is no trouble.
    pub async fn watch<T>(&self, trouble: &mut Trouble, work: impl Future<Output = T>) -> T {
        trouble.watch_unless(work, || self.fallback.lock().is_throttled()).await
    }

    /// Rejects the messages that are above the sink's own limit, and returns how many those are.
    pub fn reject_large(&self, messages: &[Pairs]) -> Result<u64> {
        let large = messages.iter().flat_map(Pairs::iter).filter(|message| !self.writing.fits(message));
        super::reject_all(&self.context, large, ABOVE_PROPERTY)
    }

    /// Likewise, for those that the topic has refused.
    pub fn reject_refused(&self, messages: &Pairs) -> Result<u64> {
        super::reject_all(&self.context, messages.iter(), ABOVE_TOPIC_LIMIT)
    }

    pub fn fitting<'a>(&'a self, messages: &'a [Pairs]) -> impl Iterator<Item = Message<'a>> {
        messages.iter().flat_map(Pairs::iter).filter(|message| self.writing.fits(message))
    }

    pub fn send(&self, mut producer: Idempotent, messages: &[Pairs], abandoned: &CancellationToken) -> Sent {
        let Leftovers { too_large, unsent } =
            producer.send(self.fitting(messages), &mut self.context.trouble(), || !abandoned.is_cancelled());
        let rest = match unsent {
            Some(unsent) => {
                self.fallback.lock().step_aside(&unsent.cause, Instant::now());
                Err(Box::new(owned(&unsent.messages)))
            }
            None => {
                self.worked();
                Ok(producer)
            }
        };
        Sent { too_large: owned(&too_large), rest }
    }
}

pub(super) fn owned(messages: &[Message<'_>]) -> Pairs {
    let keys: BinaryArray = messages.iter().map(|(key, _)| *key).collect();
    Pairs { keys, values: messages.iter().map(|(_, value)| *value).collect() }
}
