//! The batch clock. Ticks are the multiples of the interval in Unix time.

use weir_protocol::{Millis, Timestamp};

/// The bounds of how far the wall clock may step back before batch time follows it.
const LEAST_PATIENCE: Millis = Millis::seconds(10);
const MOST_PATIENCE: Millis = Millis::seconds(300);

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchClock {
    interval: Millis,
    next_tick: Timestamp,
    /// Batch time stands still here while the wall clock makes up a step back of no more than `patience`.
    floor: Timestamp,
    patience: Millis,
}

/// A tick, and the time of the batch that it cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tick {
    pub at: Timestamp,
    pub batch_time: Timestamp,
}

impl BatchClock {
    pub fn new(interval: Millis, last_batch_time: Timestamp, now: Timestamp) -> Self {
        let floor = last_batch_time.round_up(interval);
        let next_tick = now.next_multiple(interval);
        Self { interval, next_tick, floor, patience: LEAST_PATIENCE }
    }

    /// Going back can give a window's end a second time, which is worse than a delay of less than its slide.
    pub fn for_slide(self, shortest_slide: Option<Millis>) -> Self {
        Self { patience: shortest_slide.unwrap_or_default().clamp(LEAST_PATIENCE, MOST_PATIENCE), ..self }
    }

    fn batch_time(&mut self, tick_at: Timestamp) -> Timestamp {
        // An early part has the time of the next tick, so the floor may be an interval ahead anyway.
        let is_worth_waiting = self.floor - tick_at <= self.patience + self.interval;
        self.floor = if is_worth_waiting { self.floor.max(tick_at) } else { tick_at };
        self.floor
    }

    pub fn next_tick(&self) -> Timestamp {
        self.next_tick
    }

    /// The time of the batch that the next tick cuts, which its early parts share.
    pub fn coming_time(&mut self) -> Timestamp {
        self.batch_time(self.next_tick)
    }

    /// The latest tick that has come since the last call. Missed ones are not made up.
    pub fn tick(&mut self, now: Timestamp) -> Option<Tick> {
        let at = now.round_down(self.interval);
        let due = std::mem::replace(&mut self.next_tick, at + self.interval) <= at;
        due.then(|| Tick { at, batch_time: self.batch_time(at) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_ticks_are_not_made_up() {
        let mut clock = BatchClock::new(Millis(1_000), Timestamp(0), Timestamp(500));
        let ticks = [999, 1_000, 1_999, 7_300, 7_400].map(|now| clock.tick(Timestamp(now)));
        assert_eq!(ticks.map(|tick| Some(tick?.batch_time.0)), [None, Some(1_000), None, Some(7_000), None]);
    }

    #[test]
    fn batch_time_waits_out_a_step_back_of_less_than_a_slide_and_follows_a_longer_one() {
        for (slide, batch_time) in [(Some(60_000), 61_000), (Some(20_000), 6_000), (None, 6_000)] {
            let mut clock =
                BatchClock::new(Millis(1_000), Timestamp(0), Timestamp(60_000)).for_slide(slide.map(Millis));
            assert_eq!(clock.coming_time(), Timestamp(61_000));
            assert_eq!(clock.tick(Timestamp(5_500)), None);
            let expected = Tick { at: Timestamp(6_000), batch_time: Timestamp(batch_time) };
            assert_eq!(clock.tick(Timestamp(6_000)), Some(expected));
        }
    }
}
