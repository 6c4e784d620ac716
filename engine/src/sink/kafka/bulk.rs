//! Runs the bulk client's blocking calls for a sink.

use std::{io, sync::Arc};

use datafusion::arrow::array::BinaryArray;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_crds::KafkaSink;
use weir_receiver::kafka::bulk::{Access, Idempotent, Message, Producer, Shortcut, Unsent, Writing};

use super::TOO_LARGE;
use crate::sink::{Outlet, staged::Pairs};

pub(super) struct Bulk {
    outlet: Outlet,
    writing: Writing,
    shortcut: Mutex<Shortcut>,
}

impl Bulk {
    pub fn new(outlet: &Outlet, settings: &KafkaSink) -> Arc<Self> {
        let subject = format!("sink {}", outlet.name);
        let shortcut = Shortcut::new(subject, &settings.brokers, &settings.properties, &Writing::PROPERTIES).into();
        Arc::new(Self { outlet: outlet.clone(), writing: Writing::of(settings), shortcut })
    }

    /// `None` while librdkafka is to be used.
    pub fn access(&self) -> Option<Arc<Access>> {
        self.shortcut.lock().access()
    }

    pub fn producer(&self, access: Arc<Access>) -> Producer {
        Producer::new(access, self.writing.clone())
    }

    /// Notes how a call has ended.
    pub fn note(&self, failure: Option<&io::Error>) {
        match failure {
            Some(cause) => self.shortcut.lock().failed(cause),
            None => self.shortcut.lock().worked(),
        }
    }

    /// Rejects the messages that are too large, and returns how many those are.
    pub fn reject_large(&self, messages: &[Pairs]) -> Result<u64, String> {
        let mut large = messages.iter().flat_map(Pairs::iter).filter(|message| !self.writing.fits(message));
        large.try_fold(0, |count, (key, value)| {
            self.outlet.reject(key, value.unwrap_or_default(), TOO_LARGE).map(|()| count + 1)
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
            producer.send(self.fitting(messages), &mut self.outlet.trouble(), || !abandoned.is_cancelled()).err();
        self.note(unsent.as_ref().map(|unsent| &unsent.cause));
        let Some(Unsent { messages, .. }) = unsent else { return Ok(producer) };
        let keys: BinaryArray = messages.iter().map(|(key, _)| *key).collect();
        Err(Box::new(Pairs { keys, values: messages.iter().map(|(_, value)| *value).collect() }))
    }
}
