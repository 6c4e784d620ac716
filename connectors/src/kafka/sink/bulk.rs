//! Runs the bulk client's blocking calls for a sink.

use std::{io, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_crds::KafkaSink;
use weir_kafka::{
    Endpoint,
    bulk::{Access, BulkFallback, Idempotent, Leftovers, Message, Producer, Refusal, Writing},
};
use weir_protocol::{Result, Trouble};

use super::{
    ABOVE_PROPERTY, ABOVE_TOPIC_LIMIT, OUTSIDE_TOPIC_TIMES,
    messages::{each, owned},
};
use crate::sink::{SinkContext, staged::Pairs};

pub(super) struct Bulk {
    context: SinkContext,
    writing: Writing,
    fallback: Mutex<BulkFallback>,
}

/// Messages that their topics have refused, each with the reason.
pub(super) struct Refused(Pairs, Vec<Refusal>);

impl Refused {
    pub fn new(refused: Vec<(Message<'_>, Refusal)>) -> Self {
        let (messages, reasons): (Vec<_>, _) = refused.into_iter().unzip();
        Self(owned(&messages), reasons)
    }
}

/// What has become of messages outside a transaction.
pub(super) struct Sent {
    pub refused: Refused,
    /// The producer, or else the messages that librdkafka must send.
    pub rest: Result<Idempotent, Box<Pairs>>,
}

impl Bulk {
    pub fn new(context: &SinkContext, settings: &KafkaSink) -> Arc<Self> {
        let subject = context.subject();
        let fallback = BulkFallback::new(subject, Endpoint::of_sink(settings), &Writing::PROPERTIES).into();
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
        let large = each(messages).filter(|message| !self.writing.fits(message));
        super::reject_all(&self.context, large, ABOVE_PROPERTY)
    }

    /// Likewise, for those that the topic has refused.
    pub fn reject_refused(&self, Refused(messages, reasons): &Refused) -> Result<u64> {
        for ((key, value), reason) in messages.iter().zip(reasons) {
            let reason = match reason {
                Refusal::TooLarge => ABOVE_TOPIC_LIMIT,
                Refusal::Timestamp => OUTSIDE_TOPIC_TIMES,
            };
            self.context.reject(key, value.unwrap_or_default(), reason)?;
        }
        Ok(reasons.len() as u64)
    }

    pub fn fitting<'a>(&'a self, messages: &'a [Pairs]) -> impl Iterator<Item = Message<'a>> + Clone {
        each(messages).filter(|message| self.writing.fits(message))
    }

    pub fn send(&self, mut producer: Idempotent, messages: &[Pairs], abandoned: &CancellationToken) -> Sent {
        let Leftovers { refused, unsent } =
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
        Sent { refused: Refused::new(refused), rest }
    }
}
