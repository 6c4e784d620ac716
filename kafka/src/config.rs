//! Makes librdkafka's clients.

use std::sync::Arc;

use rdkafka::{
    ClientConfig,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _},
    error::KafkaError,
    producer::{Producer as _, ProducerContext, ThreadedProducer},
};
use weir_protocol::{Error, Result, refused};

use crate::{
    auth::supply_tokens,
    diagnosis::Diagnosis,
    endpoint::{Endpoint, PASSWORD},
};

pub type Consumer = Arc<BaseConsumer<Diagnosis>>;

#[derive(Clone)]
pub struct Config {
    endpoint: Endpoint,
    settings: ClientConfig,
}

impl Config {
    /// `defaults`, then the user's properties.
    pub fn new(endpoint: Endpoint, defaults: &[(&str, String)]) -> Self {
        let mut settings = ClientConfig::new();
        settings
            .set("bootstrap.servers", endpoint.brokers.join(","))
            .set("client.id", "weir")
            .set("allow.auto.create.topics", "false")
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set("enable.metrics.push", "false")
            .set_log_level(RDKafkaLogLevel::Info);
        // The OpenSSL that is built in looks for the system's roots in /usr/local/ssl.
        let has_roots = endpoint.properties.keys().any(|key| key.starts_with("ssl.ca."))
            || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        if endpoint.encrypts() && !has_roots {
            settings.set("ssl.ca.location", "probe");
        }
        for (key, value) in defaults {
            settings.set(*key, value);
        }
        for (key, value) in &endpoint.properties {
            settings.set(key, value);
        }
        Self { endpoint, settings }
    }

    /// For a setting that outranks the user's.
    pub fn with(mut self, key: &str, value: impl Into<String>) -> Self {
        self.settings.set(key, value);
        self
    }

    /// It joins no group, commits nothing by itself, and never skips to another offset.
    pub fn consumer(&self, group: &str) -> Result<Consumer> {
        self.resetting_consumer(group, "error")
    }

    pub(crate) fn resetting_consumer(&self, group: &str, reset: &str) -> Result<Consumer> {
        let diagnosis = Diagnosis::new(&self.endpoint);
        let mut settings = self.with_password()?;
        settings
            .set("group.id", group)
            .set("group.protocol", "classic")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", reset);
        let consumer: Consumer = Arc::new(settings.create_with_context(diagnosis).map_err(creation_failure)?);
        supply_tokens(self.endpoint.tokens(), &consumer, BaseConsumer::client)?;
        Ok(consumer)
    }

    /// The `context` must pass errors on to the diagnosis that it is given.
    pub fn producer<C: ProducerContext + 'static>(
        &self,
        context: impl FnOnce(Diagnosis) -> C,
    ) -> Result<Arc<ThreadedProducer<C>>> {
        let context = context(Diagnosis::new(&self.endpoint));
        let producer = Arc::new(self.with_password()?.create_with_context(context).map_err(creation_failure)?);
        supply_tokens(self.endpoint.tokens(), &producer, ThreadedProducer::client)?;
        Ok(producer)
    }

    fn with_password(&self) -> Result<ClientConfig> {
        let mut settings = self.settings.clone();
        if let Some(password) = self.endpoint.password()? {
            settings.set(PASSWORD, password);
        }
        Ok(settings)
    }
}

/// Drops a client on another thread, since closing waits for librdkafka's threads.
pub fn close(client: impl Send + 'static) {
    let _ = std::thread::Builder::new().spawn(move || drop(client));
}

/// rdkafka's own message would quote the value, which may be a password.
fn creation_failure(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => refused!("librdkafka refuses the value of {key}; correct it"),
        error => refused!("{error}; check `properties`"),
    }
}
