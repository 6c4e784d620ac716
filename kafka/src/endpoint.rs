//! Where a connector's brokers are and how it logs in, for both clients.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use weir_crds::{KafkaAuth, KafkaSink, KafkaSource, Scalar};
use weir_protocol::Result;

use crate::auth::{Tokens, read_secret};

pub(crate) const PROTOCOL: &str = "security.protocol";
pub(crate) const MECHANISM: &str = "sasl.mechanism";
pub(crate) const USERNAME: &str = "sasl.username";
pub(crate) const PASSWORD: &str = "sasl.password";

#[derive(Clone)]
pub struct Endpoint {
    pub brokers: Vec<String>,
    /// The user's, and those that `auth` implies.
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) auth: Option<KafkaAuth>,
}

impl Endpoint {
    pub fn of_source(settings: &KafkaSource) -> Self {
        Self::new(&settings.brokers, &settings.properties, settings.auth.as_ref())
    }

    pub fn of_sink(settings: &KafkaSink) -> Self {
        Self::new(&settings.brokers, &settings.properties, settings.auth.as_ref())
    }

    /// With a property that outranks the user's.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.properties.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(crate) fn new(brokers: &[String], properties: &BTreeMap<String, Scalar>, auth: Option<&KafkaAuth>) -> Self {
        let properties = properties.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect();
        let mut endpoint = Self { brokers: brokers.to_vec(), properties, auth: auth.cloned() };
        if auth.is_some() {
            endpoint.properties.entry(PROTOCOL.to_owned()).or_insert("SASL_SSL".to_owned());
        }
        if endpoint.has_tokens() && endpoint.mechanism().is_none() {
            endpoint.properties.insert(MECHANISM.to_owned(), "OAUTHBEARER".to_owned());
        }
        endpoint
    }

    pub(crate) fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    pub(crate) fn mechanism(&self) -> Option<&str> {
        self.property(MECHANISM).or(self.property("sasl.mechanisms"))
    }

    fn protocol(&self) -> String {
        self.property(PROTOCOL).unwrap_or_default().to_ascii_uppercase()
    }

    pub(crate) fn encrypts(&self) -> bool {
        self.protocol().ends_with("SSL")
    }

    pub(crate) fn logs_in(&self) -> bool {
        self.protocol().starts_with("SASL")
    }

    pub(crate) fn has_tokens(&self) -> bool {
        !matches!(self.auth, None | Some(KafkaAuth::PasswordFile(_)))
    }

    pub(crate) fn tokens(&self) -> Option<Arc<Tokens>> {
        self.auth.as_ref().and_then(Tokens::shared)
    }

    /// As it is now.
    pub(crate) fn password(&self) -> Result<Option<String>> {
        match &self.auth {
            Some(KafkaAuth::PasswordFile(file)) => read_secret(file).map(Some),
            _ => Ok(self.property(PASSWORD).map(str::to_owned)),
        }
    }

    /// It changes when a certificate, a key or a password is rotated.
    pub(crate) fn digest_of_files(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (_, file) in self.properties.iter().filter(|(key, _)| key.ends_with(".location")) {
            std::fs::read(file).ok().hash(&mut hasher);
        }
        self.password().ok().hash(&mut hasher);
        hasher.finish()
    }
}
