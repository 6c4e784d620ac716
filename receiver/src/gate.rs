//! Decides when a source may take records: it needs tokens, room in the open batch, and room in the buffer.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use weir_protocol::wire::Limit;

use crate::bucket::TokenBucket;

/// A throttled source wakes this often, and takes all that has accrued.
const WAKE_INTERVAL: Duration = Duration::from_millis(20);

/// What a source may do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Take(u64),
    /// Its limit holds it back, for this long unless something changes.
    Throttled(Duration),
    /// There is no driver to set a limit.
    Paused,
}

#[derive(Debug)]
struct Allowance {
    bucket: Option<TokenBucket>,
    quota: Option<u64>,
    open_batch: u64,
    admitted: u64,
    held: Arc<[String]>,
}

/// The decisions, apart from the waiting.
#[derive(Debug)]
struct Limits {
    sources: HashMap<String, Allowance>,
    burst: Duration,
    buffered: u64,
    /// Intake stops here, which leaves room for the open blocks.
    full_at: u64,
}

impl Limits {
    fn set(&mut self, limit: Limit, now: Duration) {
        let fresh =
            Allowance { bucket: None, quota: None, open_batch: limit.open_batch, admitted: 0, held: Arc::default() };
        let allowance = self.sources.entry(limit.source).or_insert(fresh);
        match (&mut allowance.bucket, limit.rate) {
            (Some(bucket), Some(rate)) => bucket.set_rate(rate, now),
            (bucket, rate) => *bucket = rate.map(|rate| TokenBucket::new(rate, self.burst, now)),
        }
        if allowance.open_batch != limit.open_batch {
            allowance.open_batch = limit.open_batch;
            allowance.admitted = 0;
        }
        allowance.quota = limit.quota;
        allowance.held = limit.held.into();
    }

    fn pass(&mut self, source: &str, now: Duration) -> Pass {
        let Some(allowance) = self.sources.get_mut(source) else { return Pass::Paused };
        let room = allowance.quota.map_or(u64::MAX, |quota| quota.saturating_sub(allowance.admitted));
        if room == 0 || self.buffered >= self.full_at {
            return Pass::Throttled(Duration::MAX);
        }
        let Some(bucket) = &mut allowance.bucket else { return Pass::Take(room) };
        match bucket.wait_for(WAKE_INTERVAL, now) {
            Duration::ZERO => Pass::Take(bucket.available(now).min(room)),
            wait => Pass::Throttled(wait),
        }
    }

    fn spend(&mut self, source: &str, records: u64, now: Duration) {
        if let Some(allowance) = self.sources.get_mut(source) {
            allowance.admitted += records;
            allowance.bucket.iter_mut().for_each(|bucket| bucket.spend(records, now));
        }
    }
}

/// Shared by a receiver's sources. It is locked once for each run of records, not for each record.
#[derive(Debug)]
pub(crate) struct Gate {
    limits: Mutex<Limits>,
    changed: Condvar,
    origin: Instant,
}

impl Gate {
    pub fn new(batch_interval: Duration, full_at: u64) -> Self {
        let burst = batch_interval.min(Duration::from_secs(1));
        let limits = Limits { sources: HashMap::new(), burst, buffered: 0, full_at };
        Self { limits: Mutex::new(limits), changed: Condvar::new(), origin: Instant::now() }
    }

    pub fn set_limit(&self, limit: Limit) {
        self.limits.lock().set(limit, self.origin.elapsed());
        self.wake();
    }

    /// The source's partitions that are not to be read for now.
    pub fn held(&self, source: &str) -> Arc<[String]> {
        self.limits.lock().sources.get(source).map(|allowance| allowance.held.clone()).unwrap_or_default()
    }

    /// Stops all intake until limits come again.
    pub fn pause(&self) {
        self.limits.lock().sources.clear();
    }

    pub fn fill(&self, bytes: u64) {
        self.limits.lock().buffered += bytes;
    }

    pub fn drain(&self, bytes: u64) {
        self.limits.lock().buffered -= bytes;
        self.wake();
    }

    pub fn wake(&self) {
        self.changed.notify_all();
    }

    /// Unless the answer is `Take`, it first waits for a change, for `patience` at most.
    pub fn pass(&self, source: &str, patience: Duration) -> Pass {
        let mut limits = self.limits.lock();
        let pass = limits.pass(source, self.origin.elapsed());
        let wait = match pass {
            Pass::Take(_) => return pass,
            Pass::Throttled(wait) => wait.min(patience),
            Pass::Paused => patience,
        };
        self.changed.wait_for(&mut limits, wait);
        pass
    }

    /// Records are paid for once taken, so a source that waits for data holds no tokens.
    pub fn spend(&self, source: &str, records: u64) {
        self.limits.lock().spend(source, records, self.origin.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn limit(rate: Option<f64>, quota: Option<u64>, open_batch: u64) -> Limit {
        Limit { source: "in".into(), rate, quota, open_batch, held: Vec::new() }
    }

    fn limits() -> Limits {
        Limits { sources: HashMap::new(), burst: SECOND, buffered: 0, full_at: 1_000 }
    }

    #[test]
    fn the_open_batch_admits_its_quota_until_it_is_cut() {
        let mut limits = limits();
        assert_eq!(limits.pass("in", Duration::ZERO), Pass::Paused);
        limits.set(limit(Some(100.0), Some(100), 1), Duration::ZERO);
        assert_eq!(limits.pass("in", 5 * SECOND), Pass::Take(100));
        limits.spend("in", 100, 5 * SECOND);
        limits.set(limit(Some(100.0), Some(100), 1), 6 * SECOND);
        assert_eq!(limits.pass("in", 9 * SECOND), Pass::Throttled(Duration::MAX));
        limits.set(limit(Some(100.0), Some(100), 2), 9 * SECOND);
        assert_eq!(limits.pass("in", 9 * SECOND), Pass::Take(100));
    }

    #[test]
    fn a_full_buffer_outranks_any_rate() {
        let mut limits = limits();
        limits.set(limit(None, None, 1), Duration::ZERO);
        assert_eq!(limits.pass("in", SECOND), Pass::Take(u64::MAX));
        limits.buffered = 1_000;
        assert_eq!(limits.pass("in", SECOND), Pass::Throttled(Duration::MAX));
    }

    #[test]
    fn a_new_limit_wakes_a_source_that_waits() {
        let gate = Gate::new(SECOND, 1_000);
        gate.set_limit(limit(Some(1e-9), None, 1));
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| gate.pass("in", 86_400 * SECOND));
            // Succeeds only once the other thread is waiting, and then it must not sleep on.
            while !waiter.is_finished() {
                gate.set_limit(limit(Some(2e-9), None, 1));
                std::thread::yield_now();
            }
            assert!(matches!(waiter.join().unwrap(), Pass::Throttled(_)));
        });
    }
}
