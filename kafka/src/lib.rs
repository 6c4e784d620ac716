//! weir's two Kafka clients, librdkafka and the [`bulk`] one. This crate is internal: its API may change in any release.
//!
//! Here is what both share: settings, and the cause of the last connection error.

pub mod audit;
pub mod bulk;
pub mod positions;
pub mod topic_ids;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
};
use weir_crds::Scalar;
use weir_protocol::{Error, Result, refused, unavailable};

/// A delivery is one transaction, however slow the broker is. So a lane asks for each of these until the broker's
/// `transaction.max.timeout.ms` allows one. The first is that setting's default.
pub const TRANSACTION_TIMEOUTS: [Duration; 5] = [
    Duration::from_secs(900),
    Duration::from_secs(300),
    Duration::from_secs(120),
    Duration::from_secs(60),
    Duration::from_secs(10),
];

/// Properties that users may set, by prefix. Others load code, run a shell, or would break a guarantee.
const ALLOWED: [&str; 36] = [
    "allow.auto.create.topics",
    "batch.",
    "broker.address.",
    "check.crcs",
    "client.",
    "compression.",
    "connections.max.idle.ms",
    "enable.ssl.certificate.verification",
    "fetch.",
    "isolation.level",
    "linger.ms",
    "max.partition.fetch.bytes",
    "message.max.bytes",
    "metadata.max.age.ms",
    "partitioner",
    "queue.buffering.",
    "queued.",
    "receive.message.max.bytes",
    "reconnect.backoff.",
    "request.timeout.ms",
    "retry.backoff.",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.",
    "ssl.ca.",
    "ssl.certificate.",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.",
    "ssl.keystore.",
    "ssl.sigalgs.list",
    "topic.metadata.",
];

/// The Java client's names, and what stands for each here.
const JAVA_NAMES: [(&str, &str); 17] = [
    ("auto.offset.reset", "the fields startFrom and onDataLoss"),
    ("bootstrap.servers", "the field brokers"),
    ("buffer.memory", "queue.buffering.max.kbytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms, or the field fetch.maxWait"),
    ("group.id", "the field group"),
    ("key.", "the field format"),
    ("max.poll.records", "the field fetch.maxPollRecords"),
    ("max.request.size", "message.max.bytes"),
    ("partitioner.class", "partitioner"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("sasl.jaas.config", "sasl.username and sasl.password"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.keystore.type", "ssl.keystore.location alone, with a PKCS #12 file"),
    ("ssl.truststore.", "ssl.ca.location or ssl.ca.pem, with a PEM certificate"),
    ("value.", "the field format"),
];

/// Checks one of a user's `properties`. The message never holds the value.
pub fn check_property(key: &str, value: &str) -> Result<()> {
    if let Some((_, ours)) = JAVA_NAMES.iter().find(|(java, _)| key.starts_with(java)) {
        return Err(refused!("is a setting of the Java client; use {ours}"));
    }
    if !ALLOWED.iter().any(|allowed| key.starts_with(allowed)) {
        return Err(refused!("is not a property that a job may set; docs/connectors/kafka.md lists those that are"));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Err(KafkaError::ClientConfig(_, reason, ..)) if reason.starts_with("No such") => {
            Err(refused!("is not a property of librdkafka; use librdkafka's name for it"))
        }
        Err(_) if !value.contains("${") => {
            Err(refused!("has a value that librdkafka refuses; see its CONFIGURATION.md"))
        }
        _ => Ok(()),
    }
}

/// `defaults`, then the user's properties.
pub fn config(brokers: &[String], defaults: &[(&str, String)], properties: &BTreeMap<String, Scalar>) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers.join(","))
        .set("client.id", "weir")
        .set("allow.auto.create.topics", "false")
        .set("socket.nagle.disable", "true")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        .set("enable.metrics.push", "false")
        .set_log_level(RDKafkaLogLevel::Warning);
    for (key, value) in defaults {
        config.set(*key, value);
    }
    for (key, value) in properties {
        config.set(key, &value.0);
    }
    config
}

/// A consumer that joins no group, commits nothing by itself, and never skips to another offset.
pub fn consumer(config: ClientConfig, group: &str) -> Result<BaseConsumer<Diagnosis>> {
    resetting_consumer(config, group, "error")
}

fn resetting_consumer(mut config: ClientConfig, group: &str, reset: &str) -> Result<BaseConsumer<Diagnosis>> {
    config
        .set("group.id", group)
        .set("group.protocol", "classic")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", reset);
    config.create_with_context(Diagnosis::default()).map_err(creation_failure)
}

/// Drops a client on another thread, since closing waits for librdkafka's threads.
pub fn close(client: impl Send + 'static) {
    let _ = std::thread::Builder::new().spawn(move || drop(client));
}

/// rdkafka's own message would quote the value, which may be a password.
pub fn creation_failure(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => refused!("librdkafka refuses the value of {key}; correct it"),
        error => refused!("{error}; check `properties`"),
    }
}

/// Keeps librdkafka's account of the last connection error, which says more than the code that a call returns.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis(Arc<Mutex<Option<String>>>);

impl Diagnosis {
    pub fn last(&self) -> Option<String> {
        self.0.lock().clone()
    }

    pub fn forget(&self) {
        self.0.lock().take();
    }

    pub fn explain(&self, brokers: &[String], error: impl std::fmt::Display) -> Error {
        unavailable!("Kafka at {}: {}", brokers.join(","), self.last().unwrap_or_else(|| error.to_string()))
    }
}

impl ClientContext for Diagnosis {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The connection's name at the start, and the timing at the end, would make each try a new trouble.
            let is_name = |part: &&str| !part.contains(' ') && (part.contains(':') || part.ends_with("Coordinator"));
            let parts = reason.split(" (after ").next().unwrap_or(reason).split(": ").skip_while(is_name);
            *self.0.lock() = Some(parts.collect::<Vec<_>>().join(": "));
        }
    }
}

impl ConsumerContext for Diagnosis {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_built_with_tls_scram_and_every_codec() {
        let features = ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
        for feature in ["ssl", "sasl_plain", "sasl_scram", "gzip", "snappy", "lz4", "zstd"] {
            assert!(
                features.split(',').any(|built| built.trim_end_matches('\0') == feature),
                "{feature} in {features}"
            );
        }
    }

    #[test]
    fn properties_cannot_load_code_or_weaken_a_guarantee() {
        for key in ["plugin.library.paths", "ssl.engine.location", "ssl.providers", "sasl.kerberos.kinit.cmd", "acks"] {
            assert!(check_property(key, "1").unwrap_err().to_string().contains("may set"), "{key}");
        }
        assert!(check_property("fetch.max.wait.ms", "1").unwrap_err().to_string().contains("use fetch.wait.max.ms"));
        assert!(
            check_property("ssl.truststore.location", "a").unwrap_err().to_string().contains("use ssl.ca.location")
        );
        assert!(check_property("fetch.nothing", "1").unwrap_err().to_string().contains("librdkafka's name"));
        assert!(!check_property("security.protocol", "hunter2").unwrap_err().to_string().contains("hunter2"));
        assert_eq!(check_property("security.protocol", "SASL_SSL"), Ok(()));
    }
}
