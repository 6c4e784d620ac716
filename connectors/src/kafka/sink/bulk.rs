//! Runs the bulk client's blocking calls for a sink.

use std::{io, sync::Arc};

use datafusion::arrow::array::BinaryArray;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_crds::KafkaSink;
use weir_kafka::bulk::{Access, BulkFallback, Idempotent, Message, Producer, Unsent, Writing};
use weir_protocol::Result;

use super::TOO_LARGE;
use crate::sink::{SinkContext, staged::Pairs};

pub(super) struct Bulk {
    context: SinkContext,
    writing: Writing,
    fallback: Mutex<BulkFallback>,
}

impl Bulk {
    pub fn new(context: &SinkContext, settings: &KafkaSink) -> Arc<Self> {
        let subject = context.subject();
        let fallback = BulkFallback::new(subject, &settings.brokers, &settings.properties, &Writing::PROPERTIES).into();
        Arc::new(Self { context: context.clone(), writing: Writing::of(settings), fallback })
    }

    /// `None` while librdkafka is to be used.
    pub fn access(&self) -> Option<Arc<Access>> {
        self.fallback.lock().access()
    }

    pub fn producer(&self, access: Arc<Access>) -> Producer {
        Producer::new(access, self.writing.clone())
    }

    /// Notes how a call has ended.
    pub fn note(&self, failure: Option<&io::Error>) {
        match failure {
            Some(cause) => self.fallback.lock().failed(cause),
            None => self.fallback.lock().worked(),
        }
    }

    /// Rejects the messages that are too large, and returns how many those are.
    pub fn reject_large(&self, messages: &[Pairs]) -> Result<u64> {
        let mut large = messages.iter().flat_map(Pairs::iter).filter(|message| !self.writing.fits(message));
        large.try_fold(0, |count, (key, value)| {
            self.context.reject(key, value.unwrap_or_default(), TOO_LARGE).map(|()| count + 1)
        })
    }

    pub fn fitting<'a>(&'a self, messages: &'a [Pairs]) -> impl Iterator<Item = Message<'a>> {
        messages.iter().flat_map(Pairs::iter).filter(|message| self.writing.fits(message))
    }

    /// Gives the producer back, or else the messages that librdkafka must send.
    pub fn send(
        &self,
        mut producer: Idempotent,
        messages: &[Pairs],
        abandoned: &CancellationToken,
    ) -> Result<Idempotent, Box<Pairs>> {
        let unsent =
            producer.send(self.fitting(messages), &mut self.context.trouble(), || !abandoned.is_cancelled()).err();
        self.note(unsent.as_ref().map(|unsent| &unsent.cause));
        let Some(Unsent { messages, .. }) = unsent else { return Ok(producer) };
        let keys: BinaryArray = messages.iter().map(|(key, _)| *key).collect();
        Err(Box::new(Pairs { keys, values: messages.iter().map(|(_, value)| *value).collect() }))
    }
}
