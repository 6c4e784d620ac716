//! A Kafka client that moves whole record batches. librdkafka allocates, locks and queues for each message, which costs
//! more than all else that a job does with it.
//!
//! It knows only the way where nothing goes wrong. At any error it steps aside, and librdkafka takes over for a while,
//! with its retries and its messages. So does a property that this client does not know.

mod access;
pub mod batch;
mod cluster;
mod codec;
mod compression;
mod connection;
pub mod fetch;
mod idempotent;
mod produce;
mod sasl;
mod transactions;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_crds::Scalar;
use weir_protocol::{Backoff, Subject};

pub use self::{
    access::Access,
    batch::Message,
    cluster::Cluster,
    idempotent::{Idempotent, Unsent},
    produce::{Producer, Writing},
    transactions::Transactions,
};

const RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));
/// A failure this long after the last is a new matter.
const FORGIVEN_AFTER: Duration = Duration::from_secs(1_200);

/// Says when the bulk client may be used.
pub struct BulkFallback {
    subject: Subject,
    access: Option<Arc<Access>>,
    backoff: Backoff,
    /// When it last stepped aside, and for how long.
    pause: Option<(Instant, Duration)>,
    is_aside: bool,
}

impl BulkFallback {
    /// `known` are the properties that the caller honours, beside those of the connection.
    pub fn new(subject: Subject, brokers: &[String], properties: &BTreeMap<String, Scalar>, known: &[&str]) -> Self {
        let access = Access::of(brokers, properties, known)
            .inspect_err(|cause| tracing::info!("{subject}: using librdkafka, since {cause}"));
        Self { subject, access: access.ok().map(Arc::new), backoff: RETRY, pause: None, is_aside: false }
    }

    pub fn access(&self) -> Option<Arc<Access>> {
        let is_paused = self.pause.is_some_and(|(since, length)| since.elapsed() < length);
        if is_paused { None } else { self.access.clone() }
    }

    pub fn failed(&mut self, cause: &std::io::Error) {
        if self.pause.is_some_and(|(since, _)| since.elapsed() > FORGIVEN_AFTER) {
            self.backoff = RETRY;
        }
        let length = self.backoff.delay();
        tracing::info!("{}: using librdkafka for {} s, after: {cause}", self.subject, length.as_secs());
        self.pause = Some((Instant::now(), length));
        self.is_aside = true;
    }

    pub fn worked(&mut self) {
        if std::mem::take(&mut self.is_aside) {
            tracing::info!("{}: using the bulk client again", self.subject);
        }
    }

    /// librdkafka has an error of its own to see through.
    pub fn postpone(&mut self) {
        self.pause = self.pause.map(|(_, length)| (Instant::now(), length));
    }
}
