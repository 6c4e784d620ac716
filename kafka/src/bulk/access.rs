//! How to reach and log in to the brokers, from a connector's properties.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use weir_protocol::{Result, refused};

use super::{errors::invalid, sasl::Login};
use crate::endpoint::{Endpoint, MECHANISM, PASSWORD, PROTOCOL, USERNAME};

const HONOURED: [&str; 12] = [
    "client.id",
    PROTOCOL,
    MECHANISM,
    "sasl.mechanisms",
    USERNAME,
    PASSWORD,
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
];
/// By prefix. They tune librdkafka's own queues and timers, or concern only a producer or only a consumer.
const HARMLESS: [&str; 13] = [
    "batch.",
    "client.dns.lookup",
    "client.software.",
    "compression.type",
    "compression.codec",
    "connections.max.idle.ms",
    "linger.ms",
    "metadata.max.age.ms",
    "queue.buffering.",
    "reconnect.backoff.",
    "request.timeout.ms",
    "retry.backoff.",
    "topic.metadata.",
];
/// What this client does in any case.
const IMPLIED: [(&str, &str); 5] = [
    ("allow.auto.create.topics", "false"),
    ("check.crcs", "true"),
    ("enable.ssl.certificate.verification", "true"),
    ("partitioner", "murmur2_random"),
    ("ssl.endpoint.identification.algorithm", "https"),
];

/// A client at its quota is throttled again within this time.
const BETWEEN_THROTTLES: Duration = Duration::from_secs(5);
const BETWEEN_NOTICES: Duration = Duration::from_secs(600);
/// Each such wait is logged, since output stands still meanwhile.
const LONG_THROTTLE: Duration = Duration::from_secs(10);

pub struct Access {
    pub(super) brokers: Vec<String>,
    pub(super) client_id: String,
    endpoint: Endpoint,
    /// With the digest of the files that it was made from.
    tls: Mutex<Option<(u64, Arc<ClientConfig>)>>,
    /// The end of the last wait that a broker has asked any connection for.
    throttled_until: Mutex<Option<Instant>>,
}

impl Access {
    /// The error holds no property's value.
    pub(super) fn of(endpoint: Endpoint, known: &[&str]) -> Result<Self> {
        let is_known = |key: &str, value: &str| {
            HONOURED.iter().chain(known).any(|known| *known == key)
                || HARMLESS.iter().any(|prefix| key.starts_with(prefix))
                || IMPLIED.iter().any(|implied| implied.0 == key && implied.1.eq_ignore_ascii_case(value))
        };
        if let Some((key, _)) = endpoint.properties.iter().find(|(key, value)| !is_known(key, value)) {
            return Err(refused!("only it knows the property {key}"));
        }
        let brokers = endpoint.brokers.iter().flat_map(|list| list.split(','));
        let access = Self {
            brokers: brokers.map(|broker| broker.trim().to_owned()).collect(),
            client_id: endpoint.property("client.id").unwrap_or("weir").to_owned(),
            endpoint,
            tls: Mutex::default(),
            throttled_until: Mutex::default(),
        };
        access.tls().map_err(|_| refused!("only it may read these certificates"))?;
        Ok(access)
    }

    /// With the certificates as they are now.
    pub(super) fn tls(&self) -> io::Result<Option<Arc<ClientConfig>>> {
        if !self.endpoint.encrypts() {
            return Ok(None);
        }
        let digest = self.endpoint.digest_of_files();
        let mut last = self.tls.lock();
        if last.as_ref().is_none_or(|(known, _)| *known != digest) {
            *last = Some((digest, tls(&self.endpoint).ok_or_else(|| invalid("the certificates cannot be read"))?));
        }
        Ok(last.as_ref().map(|(_, config)| config.clone()))
    }

    /// With the password or the token as it is now.
    pub(super) fn login(&self) -> io::Result<Option<Login>> {
        let endpoint = &self.endpoint;
        if !endpoint.logs_in() {
            return Ok(None);
        }
        if let Some(tokens) = endpoint.tokens() {
            return Ok(Some(Login::bearer(&tokens.get().map_err(io::Error::other)?.text, &tokens.extensions)));
        }
        let password = endpoint.password().map_err(io::Error::other)?;
        let login = || Login::new(endpoint.mechanism()?, endpoint.property(USERNAME)?, &password?);
        login().map(Some).ok_or_else(|| invalid("this way to log in is unknown"))
    }

    /// Returns the end of the wait.
    pub(super) fn note_throttling(&self, wait: Duration) -> Instant {
        let until = Instant::now() + wait;
        let mut known = self.throttled_until.lock();
        if wait >= LONG_THROTTLE || known.is_none_or(|known| known.elapsed() > BETWEEN_NOTICES) {
            let (brokers, client) = (self.brokers.join(","), &self.client_id);
            tracing::info!("Kafka at {brokers}: a quota throttles the client {client}, which must wait for {wait:.1?}");
        }
        *known = Some(until).max(*known);
        until
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.throttled_until.lock().is_some_and(|until| until.elapsed() < BETWEEN_THROTTLES)
    }
}

fn tls(endpoint: &Endpoint) -> Option<Arc<ClientConfig>> {
    let property = |key: &str| endpoint.property(key).filter(|value| (key, *value) != ("ssl.ca.location", "probe"));
    // A file that cannot be read comes out empty, and so fails below.
    let pem = |name: &str| {
        let file = || property(&format!("ssl.{name}.location")).map(|path| std::fs::read(path).unwrap_or_default());
        property(&format!("ssl.{name}.pem")).map(|text| text.as_bytes().to_vec()).or_else(file)
    };
    let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match pem("ca") {
        Some(pem) => certificates(&pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(weir_protocol::tls_provider()));
    if roots.is_empty() {
        return None;
    }
    let builder = builder.with_safe_default_protocol_versions().ok()?;
    let builder = builder.with_root_certificates(roots);
    Some(Arc::new(match (pem("certificate"), pem("key")) {
        (None, None) => builder.with_no_client_auth(),
        (chain, key) => {
            builder.with_client_auth_cert(certificates(&chain?)?, PrivateKeyDer::from_pem_slice(&key?).ok()?).ok()?
        }
    }))
}
