//! A Kafka client that moves whole record batches. librdkafka allocates, locks and queues for each message, which costs
//! more than all else that a job does with it.
//!
//! It knows what is routine: changes of leader, quotas, logins that expire, and a topic's limit on batches. At any other
//! error it steps aside, and librdkafka takes over for a while, with its retries and its messages. So does a property
//! that this client does not know.

mod access;
pub mod batch;
mod cluster;
mod codec;
mod compression;
mod connection;
mod errors;
mod fallback;
pub mod fetch;
mod idempotent;
mod produce;
mod routes;
mod sasl;
mod transactions;

pub use self::{
    access::Access,
    batch::Message,
    cluster::Cluster,
    fallback::BulkFallback,
    idempotent::{Idempotent, Leftovers, Unsent},
    produce::{Producer, Refusal, Writing},
    transactions::Transactions,
};
