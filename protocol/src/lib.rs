//! What a job's driver and readers agree on: messages, blocks, TLS, errors, times and retries.
//!
//! [`block::BlockBuilder`] is part of the API for source connectors. The rest is internal, and may change in any release.

mod backoff;
pub mod block;
pub mod clients;
pub mod envelope;
mod error;
pub mod hash;
pub mod http;
pub mod link;
pub mod oauth;
pub mod partition;
pub mod process;
pub mod scratch;
mod time;
mod tls;
mod trouble;
pub mod varint;
pub mod volume;
mod warnings;

pub use self::{
    backoff::Backoff,
    error::{Error, ErrorKind, Result, Subject, chain},
    time::{Millis, Timestamp},
    tls::{JobKey, tls_provider},
    trouble::{Trouble, Troubles},
    warnings::Warnings,
};

/// The messages of `proto/weir.proto`.
pub mod wire {
    tonic::include_proto!("weir");

    impl Tally {
        pub fn add(&mut self, more: Self) {
            self.records += more.records;
            self.rejected += more.rejected;
            self.first_rejection = self.first_rejection.take().or(more.first_rejection);
            self.late += more.late;
            self.unmatched += more.unmatched;
            self.first_unmatched = self.first_unmatched.take().or(more.first_unmatched);
            self.lost += more.lost;
            self.unknown_deletes += more.unknown_deletes;
            self.failed += more.failed;
            self.first_failure = self.first_failure.take().or(more.first_failure);
            for (step, times) in more.times {
                for (partition, times) in times.partitions {
                    self.add_times(&step, partition, times);
                }
            }
        }

        pub fn add_times(&mut self, step: &str, partition: String, times: Times) {
            let of_step = self.times.entry(step.to_owned()).or_default();
            of_step.partitions.entry(partition).or_default().add(times);
        }
    }

    impl Times {
        pub const KEPT: usize = 16;

        pub fn add(&mut self, more: Self) {
            let pairs = |times: Self| times.orders.into_iter().zip(times.times_ms);
            let mut all: Vec<(i64, i64)> = pairs(std::mem::take(self)).chain(pairs(more)).collect();
            all.sort_unstable();
            (self.orders, self.times_ms) = all[all.len().saturating_sub(Self::KEPT)..].iter().copied().unzip();
        }
    }
}

/// [`Timestamp::now`] as a bare number, for a record, a request or a file's name.
pub fn now_ms() -> i64 {
    Timestamp::now().0
}

/// A random name that is safe in a path.
pub fn random_id() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}
