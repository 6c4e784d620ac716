//! Keeps librdkafka's account of the last connection error, which says more than the code that a call returns.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use weir_protocol::{Error, unavailable};

use crate::endpoint::{Endpoint, PROTOCOL};

#[derive(Clone)]
pub struct Diagnosis {
    endpoint: Arc<Endpoint>,
    /// Of the credentials that the client was made with.
    digest: u64,
    last: Arc<Mutex<Option<String>>>,
}

impl Diagnosis {
    pub(crate) fn new(endpoint: &Endpoint) -> Self {
        Self { endpoint: Arc::new(endpoint.clone()), digest: endpoint.digest_of_files(), last: Arc::default() }
    }

    pub fn last(&self) -> Option<String> {
        let without_token = self.endpoint.tokens().and_then(|tokens| tokens.failure());
        without_token.or_else(|| self.last.lock().clone())
    }

    pub fn forget(&self) {
        self.last.lock().take();
    }

    pub fn explain(&self, error: impl std::fmt::Display) -> Error {
        unavailable!(
            "Kafka at {}: {}",
            self.endpoint.brokers.join(","),
            self.last().unwrap_or_else(|| error.to_string())
        )
    }

    /// librdkafka reads its files once, so after a rotation only a new client can log in.
    pub fn has_old_credentials(&self) -> bool {
        self.endpoint.digest_of_files() != self.digest
    }

    fn keep(&self, reason: &str) {
        // The connection's name at the start, and the timing at the end, would make each try a new trouble.
        let is_name = |part: &&str| !part.contains(' ') && (part.contains(':') || part.ends_with("Coordinator"));
        let parts = reason.split(" (after ").next().unwrap_or(reason).split(": ").skip_while(is_name);
        let hint = self.forgotten_setting(reason).unwrap_or_default();
        *self.last.lock() = Some(parts.collect::<Vec<_>>().join(": ") + &hint);
    }

    /// A broker hangs up without a word on a client that skips TLS or the login.
    fn forgotten_setting(&self, reason: &str) -> Option<String> {
        let has_hung_up = reason.contains("Disconnected") || reason.contains("Invalid response size");
        let wanted = match (self.endpoint.encrypts(), self.endpoint.logs_in()) {
            (true, true) => return None,
            (true, false) => "a login",
            (false, true) => "TLS",
            (false, false) => "TLS or a login",
        };
        has_hung_up.then(|| format!("; if it asks for {wanted}, set the property {PROTOCOL}"))
    }
}

impl ClientContext for Diagnosis {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
        // It reports no error for a broker that hangs up.
        if facility == "FAIL" && self.forgotten_setting(message).is_some() {
            self.keep(message);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => return,
            Some(Code::Authentication) => self.endpoint.tokens().iter().for_each(|tokens| tokens.doubt()),
            _ => {}
        }
        self.keep(reason);
    }
}

impl ConsumerContext for Diagnosis {}
