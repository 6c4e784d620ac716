//! Mutual TLS among a job's processes. All of them show one certificate, and trust that one alone: they trust
//! each other alike, and have no fixed names.

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Error, Identity, Server, ServerTlsConfig};

/// Pods have no fixed names, and the certificate is the whole proof.
const SERVER_NAME: &str = "weir";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// As in a Secret of the type `kubernetes.io/tls`.
const FILES: [&str; 2] = ["tls.crt", "tls.key"];

/// A certificate and its private key, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct JobKey(Arc<[String; 2]>);

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKey")
    }
}

impl JobKey {
    /// It never expires, since that would stop a job that nobody has touched.
    pub fn generate() -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).map_err(io::Error::other)?;
        Ok(Self(Arc::new([made.cert.pem(), made.signing_key.serialize_pem()])))
    }

    pub fn read(folder: &Path) -> crate::Result<Self> {
        let [certificate, key] = FILES.map(|name| folder.join(name)).map(|file| {
            std::fs::read_to_string(&file)
                .map_err(|error| crate::Error::local(format_args!("cannot read {}: {error}", file.display())))
        });
        let key = Self(Arc::new([certificate?, key?]));
        key.server().map_err(|error| {
            crate::Error::refused(format_args!("{} holds no usable key: {}", folder.display(), crate::chain(&error)))
        })?;
        Ok(key)
    }

    /// What [`Self::read`] expects, by name.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        FILES.into_iter().zip(self.0.iter().map(String::as_str))
    }

    pub fn server(&self) -> Result<Server, Error> {
        let (certificate, identity) = self.parts();
        let tls = ServerTlsConfig::new().identity(identity).client_ca_root(certificate).timeout(HANDSHAKE_TIMEOUT);
        Server::builder().tls_config(tls)
    }

    /// `url` begins with `https://`.
    pub fn endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        let (certificate, identity) = self.parts();
        let tls = ClientTlsConfig::new().domain_name(SERVER_NAME).ca_certificate(certificate).identity(identity);
        Endpoint::from_shared(url.to_owned())?.tls_config(tls.timeout(HANDSHAKE_TIMEOUT))
    }

    fn parts(&self) -> (Certificate, Identity) {
        let [certificate, key] = &*self.0;
        (Certificate::from_pem(certificate), Identity::from_pem(certificate, key))
    }
}

/// The cryptography of every TLS client in the program.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the other clients are built with it")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
