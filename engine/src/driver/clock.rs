//! The batch clock. Ticks are the multiples of the interval in Unix time.

/// The bounds of how far the wall clock may step back before batch time follows it.
const LEAST_PATIENCE_MS: i64 = 10_000;
const MOST_PATIENCE_MS: i64 = 300_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchClock {
    interval_ms: i64,
    next_tick_ms: i64,
    /// Batch time stands still here while the wall clock makes up a step back of no more than `patience_ms`.
    floor_ms: i64,
    patience_ms: i64,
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
        let next_tick_ms = (now_ms.div_euclid(interval_ms) + 1) * interval_ms;
        Self { interval_ms, next_tick_ms, floor_ms, patience_ms: LEAST_PATIENCE_MS }
    }

    /// Going back can give a window's end a second time, which is worse than a delay of less than its slide.
    pub fn for_slide(self, shortest_slide_ms: Option<i64>) -> Self {
        Self { patience_ms: shortest_slide_ms.unwrap_or(0).clamp(LEAST_PATIENCE_MS, MOST_PATIENCE_MS), ..self }
    }

    fn batch_time_ms(&mut self, tick_ms: i64) -> i64 {
        // An early part has the time of the next tick, so the floor may be an interval ahead anyway.
        let is_worth_waiting = self.floor_ms - tick_ms <= self.patience_ms + self.interval_ms;
        self.floor_ms = if is_worth_waiting { self.floor_ms.max(tick_ms) } else { tick_ms };
        self.floor_ms
    }

    pub fn next_tick_ms(&self) -> i64 {
        self.next_tick_ms
    }

    /// The time of the batch that the next tick cuts, which its early parts share.
    pub fn coming_time_ms(&mut self) -> i64 {
        self.batch_time_ms(self.next_tick_ms)
    }

    /// The latest tick that has come since the last call. Missed ones are not made up.
    pub fn tick(&mut self, now_ms: i64) -> Option<Tick> {
        let at_ms = now_ms.div_euclid(self.interval_ms) * self.interval_ms;
        let due = std::mem::replace(&mut self.next_tick_ms, at_ms + self.interval_ms) <= at_ms;
        due.then(|| Tick { at_ms, batch_time_ms: self.batch_time_ms(at_ms) })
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
    fn batch_time_waits_out_a_step_back_of_less_than_a_slide_and_follows_a_longer_one() {
        for (slide_ms, batch_time_ms) in [(Some(60_000), 61_000), (Some(20_000), 6_000), (None, 6_000)] {
            let mut clock = BatchClock::new(1_000, 0, 60_000).for_slide(slide_ms);
            assert_eq!(clock.coming_time_ms(), 61_000);
            assert_eq!(clock.tick(5_500), None);
            assert_eq!(clock.tick(6_000), Some(Tick { at_ms: 6_000, batch_time_ms }));
        }
    }
}
