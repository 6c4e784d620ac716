//! What a job's driver and readers agree on: messages, the block format, and the checkpoint.

pub mod block;
mod checkpoint;
pub mod commit;
pub mod envelope;
pub mod layout;
pub mod link;
pub mod process;
pub mod scratch;
pub mod store;
mod tls;
mod trouble;
pub mod volume;

pub use checkpoint::{Checkpoint, Damage, Loaded};
pub use tls::JobKey;
pub use trouble::{Backoff, Trouble, Troubles, chain};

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
            more.times.into_iter().for_each(|(key, times)| self.times.entry(key).or_default().add(times));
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

/// Unix time in milliseconds.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// A random name that is safe in a path.
pub fn random_id() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}
