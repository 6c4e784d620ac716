//! weir's two Kafka clients, librdkafka and the [`bulk`] one. This crate is internal: its API may change in any release.

pub mod audit;
mod auth;
pub mod bulk;
mod config;
mod diagnosis;
mod endpoint;
pub mod positions;
pub mod properties;
pub mod topic_ids;

use std::time::Duration;

pub use self::{
    config::{Config, Consumer, close},
    diagnosis::Diagnosis,
    endpoint::Endpoint,
};

/// A delivery is one transaction, however slow the broker is. So a lane asks for each of these until the broker's
/// `transaction.max.timeout.ms` allows one. The first is that setting's default.
pub const TRANSACTION_TIMEOUTS: [Duration; 5] = [
    Duration::from_secs(900),
    Duration::from_secs(300),
    Duration::from_secs(120),
    Duration::from_secs(60),
    Duration::from_secs(10),
];
