//! How to reach and log in to the brokers, from a connector's properties.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use weir_crds::Scalar;
use weir_protocol::{Result, refused};

use super::sasl::Login;

const KNOWN: [&str; 12] = [
    "client.id",
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
];

/// A client at its quota is throttled again within this time.
const BETWEEN_THROTTLES: Duration = Duration::from_secs(5);
const BETWEEN_NOTICES: Duration = Duration::from_secs(600);
/// Each such wait is logged, since output stands still meanwhile.
const LONG_THROTTLE: Duration = Duration::from_secs(10);

pub struct Access {
    pub(super) brokers: Vec<String>,
    pub(super) client_id: String,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) login: Option<Login>,
    /// The end of the last wait that a broker has asked any connection for.
    throttled_until: Mutex<Option<Instant>>,
}

impl Access {
    /// The error holds no property's value.
    pub(super) fn of(brokers: &[String], properties: &BTreeMap<String, Scalar>, known: &[&str]) -> Result<Self> {
        if let Some(key) = properties.keys().find(|key| !KNOWN.iter().chain(known).any(|known| known == key)) {
            return Err(refused!("only it knows the property {key}"));
        }
        let property = |key: &str| properties.get(key).map(|value| value.0.as_str());
        let (encrypts, logs_in) = match property("security.protocol").map(str::to_ascii_lowercase).as_deref() {
            None | Some("plaintext") => (false, false),
            Some("ssl") => (true, false),
            Some("sasl_plaintext") => (false, true),
            Some("sasl_ssl") => (true, true),
            Some(_) => return Err(refused!("only it knows this security.protocol")),
        };
        let login = || {
            let mechanism = property("sasl.mechanism").or(property("sasl.mechanisms"))?;
            Login::new(mechanism, property("sasl.username")?, property("sasl.password")?)
        };
        Ok(Self {
            brokers: brokers.iter().flat_map(|list| list.split(',')).map(|broker| broker.trim().to_owned()).collect(),
            client_id: property("client.id").unwrap_or("weir").to_owned(),
            tls: encrypts
                .then(|| tls(&property).ok_or_else(|| refused!("only it may read these certificates")))
                .transpose()?,
            login: logs_in.then(|| login().ok_or_else(|| refused!("only it knows this way to log in"))).transpose()?,
            throttled_until: Mutex::default(),
        })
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

fn tls<'a>(property: &dyn Fn(&str) -> Option<&'a str>) -> Option<Arc<ClientConfig>> {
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
