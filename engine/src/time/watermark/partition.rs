//! Which of one partition's records are believed about how far its time has come.

use weir_protocol::{Millis, Timestamp};

use super::CLOCK_SKEW;

const HOUR: Millis = Millis::hours(1);
/// One record is believed if it moves its partition on by no more than this, and is not in the future.
const LEAP: Millis = Millis::hours(24);
/// This many records in a row are believed about more. A partition's first mark takes only two.
pub(super) const WITNESSES: usize = 8;
const MOST_FUTURE_TIMES: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Partition {
    pub mark: Option<Timestamp>,
    /// Whether its own records have set the mark. Until they do, it has the least mark of the other partitions.
    pub is_own: bool,
    /// On the steady clock: when it last had records, and when it is idle now that others have had some without it.
    pub heard_at: Option<Millis>,
    pub idle_at: Option<Millis>,
    /// For a file that seems to be in order: the time of its first records.
    pub opens_at: Option<Timestamp>,
    /// For a file that is out of order. Its records say nothing of those to come, until it is read to its end.
    pub is_disordered: bool,
    /// The times of its last records, if those were all too far ahead of the mark.
    doubted: Vec<Timestamp>,
    future: Option<Future>,
}

/// A partition's last records, if those were all ahead of the clock.
#[derive(Clone, Debug)]
struct Future {
    /// On the steady clock.
    since: Millis,
    records: usize,
    /// The last time of each batch.
    times: Vec<Timestamp>,
}

impl Partition {
    pub fn at(mark: Timestamp) -> Self {
        Self { mark: Some(mark), is_own: true, ..Self::default() }
    }

    pub fn on_loan(mark: Option<Timestamp>) -> Self {
        Self { mark, ..Self::default() }
    }

    pub fn borrow_mark(&mut self, mark: Option<Timestamp>) {
        self.mark = mark;
        self.is_own = false;
    }

    pub fn own_mark(&self) -> Option<Timestamp> {
        if self.is_own { self.mark } else { None }
    }

    pub fn wake(&mut self, now: Millis) {
        self.heard_at = Some(now);
        self.idle_at = None;
    }

    pub fn is_quiet(&self, span: Millis, now: Millis) -> bool {
        self.heard_at.is_some_and(|heard_at| now - heard_at >= span)
    }

    /// Takes the last times of one batch.
    pub fn hear(&mut self, times: &[i64], front: Option<Timestamp>, now: Millis, present: Timestamp) {
        for time in times.iter().copied().map(Timestamp) {
            if time <= present.saturating_add(CLOCK_SKEW) {
                self.future = None;
                self.weigh(time, front);
            } else {
                self.future.get_or_insert(Future { since: now, records: 0, times: Vec::new() }).records += 1;
            }
        }
        if let Some(future) = self.future.as_mut().filter(|future| future.times.len() < MOST_FUTURE_TIMES) {
            future.times.extend(times.last().copied().map(Timestamp));
        }
    }

    /// A producer's clock may be somewhat ahead. Its records then count once their time has come.
    pub fn believe_what_has_come_true(&mut self, front: Option<Timestamp>, present: Timestamp) {
        let Some(future) = &mut self.future else { return };
        let past: Vec<Timestamp> = future.times.extract_if(.., |time| *time <= present).collect();
        for time in past {
            self.weigh(time, front);
        }
    }

    pub fn has_been_in_future_for(&self, span: Millis, now: Millis) -> bool {
        self.future.as_ref().is_some_and(|future| future.records >= WITNESSES && now - future.since >= span)
    }

    /// A partition that keeps to the future must not hold the present back. It follows the clock at `recent`, or in
    /// a stream of old records the other partitions.
    pub fn stop_waiting(&mut self, front: Option<Timestamp>, recent: Timestamp) {
        let base = self.mark.max(front);
        if base.is_some_and(|base| recent <= base + LEAP) {
            self.reach(recent);
        } else {
            self.borrow_mark(base);
        }
    }

    /// For a partition that has gone quiet. A last record that nothing has confirmed is believed if it is recent, near
    /// the `latest` of all partitions, or all there is.
    pub fn settle_doubts(&mut self, latest: Option<Timestamp>, present: Timestamp) {
        let is_credible =
            |time: &Timestamp| *time >= present - HOUR || latest.is_none_or(|latest| *time <= latest + LEAP);
        if let Some(time) = self.doubted.iter().copied().filter(is_credible).min() {
            self.reach(time);
        }
    }

    fn weigh(&mut self, time: Timestamp, front: Option<Timestamp>) {
        let base = self.mark.max(front);
        if base.is_some_and(|base| time <= base + LEAP) {
            return self.reach(time);
        }
        self.doubted.push(time);
        let witnesses = if base.is_none() { 2 } else { WITNESSES };
        if self.doubted.len() >= witnesses {
            let least = self.doubted.iter().copied().fold(time, Timestamp::min);
            let near = self.doubted.iter().copied().filter(|time| *time <= least + LEAP);
            self.reach(near.fold(least, Timestamp::max));
        }
    }

    fn reach(&mut self, time: Timestamp) {
        self.mark = self.own_mark().max(Some(time));
        self.is_own = true;
        self.doubted.clear();
    }
}
