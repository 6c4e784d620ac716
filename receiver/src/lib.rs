//! The receiver: takes records from sources as fast as the driver allows, and leaves them in blocks.

pub mod bucket;
pub mod child;
mod gate;
pub mod kafka;
mod pump;
mod receiver;
mod shelf;
pub mod source;

pub use receiver::{ReaderOptions, run};

/// The cryptography of every TLS client in the program.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the other clients are built with it")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
