//! The batch clock. Ticks are the multiples of the interval in Unix time.

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchClock {
    interval_ms: i64,
    next_tick_ms: i64,
    /// Batch times never go back, though the wall clock may.
    floor_ms: i64,
}

/// A tick, and the time of the batch that it cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tick {
    pub at_ms: i64,
    pub batch_time_ms: i64,
}

impl BatchClock {
    pub fn new(interval_ms: i64, last_batch_time_ms: i64, now_ms: i64) -> Self {
        let floor_ms = (last_batch_time_ms + interval_ms - 1).div_euclid(interval_ms) * interval_ms;
        Self { interval_ms, next_tick_ms: (now_ms.div_euclid(interval_ms) + 1) * interval_ms, floor_ms }
    }

    pub fn next_tick_ms(&self) -> i64 {
        self.next_tick_ms
    }

    /// The time of the batch that the next tick cuts, which its early parts share.
    pub fn coming_time_ms(&mut self) -> i64 {
        self.floor_ms = self.floor_ms.max(self.next_tick_ms);
        self.floor_ms
    }

    /// The latest tick that has come since the last call. Missed ones are not made up.
    pub fn tick(&mut self, now_ms: i64) -> Option<Tick> {
        let at_ms = now_ms.div_euclid(self.interval_ms) * self.interval_ms;
        let due = std::mem::replace(&mut self.next_tick_ms, at_ms + self.interval_ms) <= at_ms;
        due.then(|| {
            self.floor_ms = self.floor_ms.max(at_ms);
            Tick { at_ms, batch_time_ms: self.floor_ms }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_ticks_are_not_made_up() {
        let mut clock = BatchClock::new(1_000, 0, 500);
        let times = [999, 1_000, 1_999, 7_300, 7_400].map(|now| clock.tick(now).map(|tick| tick.batch_time_ms));
        assert_eq!(times, [None, Some(1_000), None, Some(7_000), None]);
    }

    #[test]
    fn a_clock_that_jumps_back_neither_stalls_batches_nor_turns_their_time_back() {
        let mut clock = BatchClock::new(1_000, 0, 60_000);
        assert_eq!(clock.coming_time_ms(), 61_000);
        assert_eq!(clock.tick(5_500), None);
        assert_eq!(clock.tick(6_000), Some(Tick { at_ms: 6_000, batch_time_ms: 61_000 }));
    }
}
