//! Decides whether a batch is small enough for one executor. A shuffle's fixed cost grows with the square of the
//! readers.

use std::time::Duration;

/// A batch that one executor was too slow for is tried on one again after this many, in case that was chance.
const RETRY_AFTER: u32 = 100;
const FIRST_GUESS: u64 = 1_000;

#[derive(Debug)]
pub(super) struct Width {
    /// Well within the interval, so that a batch is seldom late for it, and no job looks short of readers.
    budget: Duration,
    /// The records and the time of the last batch that ran on one.
    last: (u64, Duration),
    wide_since: u32,
}

impl Width {
    pub fn new(interval: Duration) -> Self {
        Self { budget: interval / 4, last: (1, Duration::ZERO), wide_since: 0 }
    }

    /// The most records of a batch that is to run on one executor. Time is taken to grow with the records.
    pub fn small_batch(&self) -> Option<u64> {
        match self.last {
            (_, Duration::ZERO) => Some(FIRST_GUESS),
            (records, time) if time <= self.budget => {
                Some((records as f64 * self.budget.div_duration_f64(time)) as u64)
            }
            (records, _) => (self.wide_since >= RETRY_AFTER).then_some(records),
        }
    }

    pub fn observe(&mut self, records: u64, time: Duration) {
        if self.small_batch().is_none_or(|most| records > most) {
            self.wide_since = self.wide_since.saturating_add(1);
            // Spreading so few has gained nothing.
            if records <= FIRST_GUESS && time > self.last.1 {
                self.last.1 = Duration::ZERO;
            }
        } else if records > 0 {
            self.last = (records, time);
            self.wide_since = 0;
        }
        // A batch of a few records shows little but the fixed cost, so larger ones get their turn too.
        if self.wide_since == RETRY_AFTER && self.last.1 <= self.budget {
            self.last.1 = Duration::ZERO;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_to_one_executor_only_what_that_does_in_a_quarter_of_the_interval() {
        let mut width = Width::new(Duration::from_secs(1));
        let millis = Duration::from_millis;
        width.observe(1_000, millis(10));
        assert_eq!(width.small_batch(), Some(25_000));
        width.observe(1_000_000, millis(900));
        assert_eq!(width.small_batch(), Some(25_000));
        width.observe(20_000, millis(400));
        for _ in 0..RETRY_AFTER {
            assert_eq!(width.small_batch(), None);
            width.observe(20_000, millis(100));
        }
        assert_eq!(width.small_batch(), Some(20_000));
    }

    #[test]
    fn a_few_records_go_back_to_one_executor_as_soon_as_spreading_them_proves_slower() {
        let mut width = Width::new(Duration::from_millis(200));
        let millis = Duration::from_millis;
        width.observe(10, millis(80));
        width.observe(200, millis(70));
        assert_eq!(width.small_batch(), None);
        width.observe(200, millis(160));
        assert_eq!(width.small_batch(), Some(FIRST_GUESS));
    }
}
