//! Which of one partition's records are believed about how far its time has come.

use super::CLOCK_SKEW_MS;

pub(super) const HOUR_MS: i64 = 3_600_000;
/// One record is believed if it moves its partition on by no more than this, and is not in the future.
const LEAP_MS: i64 = 24 * HOUR_MS;
/// This many records in a row are believed about more. A partition's first mark takes only two.
pub(super) const WITNESSES: usize = 8;
const MOST_FUTURE_TIMES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Partition {
    pub mark_ms: Option<i64>,
    /// Otherwise the mark is on loan, until its records come.
    pub is_own: bool,
    /// On the steady clock: when it last had records, and when it is idle now that others have had some without it.
    pub heard_ms: Option<i64>,
    pub idle_at_ms: Option<i64>,
    /// The times of its last records, if those were all too far ahead of the mark.
    doubted: Vec<i64>,
    future: Option<Future>,
}

/// A partition's last records, if those were all ahead of the clock.
#[derive(Debug)]
struct Future {
    /// On the steady clock.
    since_ms: i64,
    records: usize,
    /// The last time of each batch.
    times: Vec<i64>,
}

impl Partition {
    pub fn at(mark_ms: i64) -> Self {
        Self { mark_ms: Some(mark_ms), is_own: true, ..Self::default() }
    }

    pub fn on_loan(mark_ms: Option<i64>) -> Self {
        Self { mark_ms, ..Self::default() }
    }

    pub fn borrow_mark(&mut self, mark_ms: Option<i64>) {
        (self.mark_ms, self.is_own) = (mark_ms, false);
    }

    pub fn own_mark_ms(&self) -> Option<i64> {
        self.mark_ms.filter(|_| self.is_own)
    }

    pub fn wake(&mut self, now_ms: i64) {
        (self.heard_ms, self.idle_at_ms) = (Some(now_ms), None);
    }

    pub fn is_quiet(&self, for_ms: i64, now_ms: i64) -> bool {
        self.heard_ms.is_some_and(|heard_ms| now_ms - heard_ms >= for_ms)
    }

    /// Takes the last times of one batch.
    pub fn hear(&mut self, times: &[i64], front_ms: Option<i64>, now_ms: i64, present_ms: i64) {
        for &time_ms in times {
            if time_ms <= present_ms.saturating_add(CLOCK_SKEW_MS) {
                self.future = None;
                self.weigh(time_ms, front_ms);
            } else {
                self.future.get_or_insert(Future { since_ms: now_ms, records: 0, times: Vec::new() }).records += 1;
            }
        }
        if let Some(future) = self.future.as_mut().filter(|future| future.times.len() < MOST_FUTURE_TIMES) {
            future.times.extend(times.last());
        }
    }

    /// A producer's clock may be somewhat ahead. Its records then count once their time has come.
    pub fn believe_what_has_come_true(&mut self, front_ms: Option<i64>, present_ms: i64) {
        let Some(future) = &mut self.future else { return };
        let past: Vec<i64> = future.times.extract_if(.., |time_ms| *time_ms <= present_ms).collect();
        for time_ms in past {
            self.weigh(time_ms, front_ms);
        }
    }

    pub fn has_been_in_future_for(&self, span_ms: i64, now_ms: i64) -> bool {
        self.future.as_ref().is_some_and(|future| future.records >= WITNESSES && now_ms - future.since_ms >= span_ms)
    }

    /// A partition that keeps to the future must not hold the present back. It follows the clock at `recent_ms`, or in
    /// a stream of old records the other partitions.
    pub fn stop_waiting(&mut self, front_ms: Option<i64>, recent_ms: i64) {
        let base_ms = self.mark_ms.max(front_ms);
        if base_ms.is_some_and(|base_ms| recent_ms <= base_ms + LEAP_MS) {
            self.reach(recent_ms);
        } else {
            self.borrow_mark(base_ms);
        }
    }

    /// For a partition that has gone quiet. A last record that nothing has confirmed is believed if it is recent, near
    /// the `latest_ms` of all partitions, or all there is.
    pub fn settle_doubts(&mut self, latest_ms: Option<i64>, present_ms: i64) {
        let is_credible = |time_ms: &i64| {
            *time_ms >= present_ms - HOUR_MS || latest_ms.is_none_or(|latest_ms| *time_ms <= latest_ms + LEAP_MS)
        };
        if let Some(time_ms) = self.doubted.iter().copied().filter(is_credible).min() {
            self.reach(time_ms);
        }
    }

    fn weigh(&mut self, time_ms: i64, front_ms: Option<i64>) {
        let base_ms = self.mark_ms.max(front_ms);
        if base_ms.is_some_and(|base_ms| time_ms <= base_ms + LEAP_MS) {
            return self.reach(time_ms);
        }
        self.doubted.push(time_ms);
        let witnesses = if base_ms.is_none() { 2 } else { WITNESSES };
        if self.doubted.len() >= witnesses {
            let least_ms = self.doubted.iter().copied().fold(time_ms, i64::min);
            let near = self.doubted.iter().copied().filter(|time_ms| *time_ms <= least_ms + LEAP_MS);
            self.reach(near.fold(least_ms, i64::max));
        }
    }

    fn reach(&mut self, time_ms: i64) {
        self.mark_ms = self.own_mark_ms().max(Some(time_ms));
        self.is_own = true;
        self.doubted.clear();
    }
}
