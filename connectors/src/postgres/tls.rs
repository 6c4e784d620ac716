//! TLS as libpq does it: a certificate is checked only where the URL asks for that.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;
use weir_protocol::{Error, Result, refused};

/// Those of a URL's options that are read here.
pub(super) const OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(super) struct Tls {
    pub mode: SslMode,
    verifies: bool,
    /// A PEM file, in place of the system's certificates.
    roots: Option<String>,
    /// The files of the client's certificate and of its key.
    identity: Option<(String, String)>,
}

impl Tls {
    pub fn of(url: &Url) -> Result<Self> {
        let [mode, roots, certificate, key] =
            OPTIONS.map(|name| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned()));
        let (mode, verifies) = match mode.as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, roots.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err(refused!("the URL's sslmode is unknown; use disable, prefer, require or verify-full")),
        };
        if certificate.is_some() != key.is_some() {
            return Err(refused!("the URL has only one of sslcert and sslkey; add the other"));
        }
        Ok(Self { mode, verifies, roots: roots.filter(|roots| roots != "system"), identity: certificate.zip(key) })
    }

    /// With the files as they are now, since a mounted Secret may have rotated them.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(weir_protocol::tls_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(Error::refused)?;
        let builder = if self.verifies {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(match &self.roots {
                Some(file) => certificates(file)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            builder.with_root_certificates(store)
        } else {
            let any = AnyCertificate(provider.signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(any))
        };
        let Some((certificate, file)) = &self.identity else {
            return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
        };
        let unusable = || refused!("cannot read {file} as a private key in PEM, without a password");
        let key = PrivateKeyDer::from_pem_file(file).map_err(|_| unusable())?;
        // `with_client_auth_cert` would refuse a certificate of version 1.
        let key = provider.key_provider.load_private_key(key).map_err(|_| unusable())?;
        let identity = SingleCertAndKey::from(CertifiedKey::new(certificates(certificate)?, key));
        Ok(MakeRustlsConnect::new(builder.with_client_cert_resolver(Arc::new(identity))))
    }
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| refused!("cannot read {file}: {error}"))
}

/// PostgreSQL's manual makes certificates of version 1, which webpki reads only as those of authorities.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    // It comes without the header of its DER sequence.
    let contents = anchor.subject_public_key_info.as_ref();
    let header = match u16::try_from(contents.len()).map_err(|_| CertificateError::BadEncoding)?.to_be_bytes() {
        [0, length @ ..0x80] => vec![0x30, length],
        [0, length] => vec![0x30, 0x81, length],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    Ok([&header, contents].concat().into())
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let mut algorithms =
            self.0.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme).flat_map(|(_, all)| *all);
        let is_valid =
            algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok());
        if is_valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
