//! How many readers it takes to hold the job's keyed state.

use std::time::Duration;

use weir_checkpoint::commit::{KEY_GROUPS, States, StepState};

/// The state grows, and a batch's keys take room too.
const COMFORTABLE_SHARE: f64 = 0.75;
/// Readers that start together join within this time.
const JOINING_TIME: Duration = Duration::from_secs(10);
/// Readers that have outlived their driver find the next within this time of each other.
const REJOINING_TIME: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct StateRoom {
    /// What one reader may hold.
    budget: u64,
    /// The least that the state takes.
    bytes: u64,
    /// The readers that held it in the last batch of this driver.
    holders: Option<usize>,
    /// The readers that held it last under any driver, and until when this one waits for as many.
    last_holders: usize,
    awaited_until: Option<Duration>,
    /// The readers that could not hold it, until the job is well again.
    too_few: usize,
    /// By the steady clock.
    waiting_since: Option<Duration>,
}

impl StateRoom {
    pub fn new(budget: u64) -> Self {
        Self {
            budget: budget.max(1),
            bytes: 0,
            holders: None,
            last_holders: 0,
            awaited_until: None,
            too_few: 0,
            waiting_since: None,
        }
    }

    pub fn measure(&mut self, states: &States) {
        let keyed = || states.values().filter_map(StepState::keyed);
        self.bytes = keyed().map(|keyed| keyed.memory_bytes).sum();
        self.last_holders = keyed().map(|keyed| keyed.manifest.readers.len()).max().unwrap_or(0);
    }

    /// Whether a driver's first batch should wait. The first reader to join would take, and fetch, the keys of all.
    pub fn awaits_holders(&mut self, readers: usize, now: Duration) -> bool {
        self.holders.is_none()
            && readers < self.last_holders
            && now < *self.awaited_until.get_or_insert(now + REJOINING_TIME)
    }

    pub fn held_by(&mut self, readers: usize) {
        self.holders = Some(readers);
    }

    pub fn outgrew(&mut self, readers: usize) {
        self.too_few = self.too_few.max(readers);
    }

    pub fn is_well_again(&mut self) {
        self.too_few = 0;
    }

    /// With room to grow. Groups are dealt out whole, so the largest share counts.
    pub fn wanted(&self) -> usize {
        let largest_share =
            |readers: usize| self.bytes as f64 * KEY_GROUPS.div_ceil(readers) as f64 / KEY_GROUPS as f64;
        let is_enough = |readers: &usize| largest_share(*readers) <= self.budget as f64 * COMFORTABLE_SHARE;
        (1..KEY_GROUPS).find(is_enough).unwrap_or(KEY_GROUPS).max(self.too_few + 1)
    }

    /// Whether the state would be worse off than it is, and than it should be.
    pub fn is_short(&self, readers: usize) -> bool {
        readers < self.wanted().min(self.holders.unwrap_or(usize::MAX))
    }

    /// Why a batch must wait for more readers, if it must. Readers that might do are tried after a while.
    pub fn shortage(&mut self, readers: usize, now: Duration) -> Option<String> {
        if !self.is_short(readers) {
            self.waiting_since = None;
            return None;
        }
        let has_waited = now - *self.waiting_since.get_or_insert(now) >= JOINING_TIME;
        let might_fit = self.bytes <= self.budget.saturating_mul(readers as u64);
        (!has_waited || !might_fit).then(|| {
            format!(
                "keyed state of {} MiB needs {} readers, and the job has {readers}; add readers, or raise \
                 readers.resources.limits.memory",
                self.bytes >> 20,
                self.wanted()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn room(mebibytes: u64) -> StateRoom {
        StateRoom { bytes: mebibytes * MIB, ..StateRoom::new(100 * MIB) }
    }

    #[test]
    fn it_wants_room_to_grow_and_one_more_than_has_failed() {
        assert_eq!([0, 75, 76, 150, 151, 1_000_000].map(|mebibytes| room(mebibytes).wanted()), [1, 1, 2, 2, 3, 128]);
        let mut room = room(10);
        room.outgrew(2);
        assert_eq!(room.wanted(), 3);
        room.is_well_again();
        assert_eq!(room.wanted(), 1);
    }

    #[test]
    fn only_a_first_batch_waits_for_the_last_holders_and_only_briefly() {
        let new = || StateRoom { last_holders: 3, ..room(0) };
        let waits = |room: &mut StateRoom, readers, seconds| room.awaits_holders(readers, Duration::from_secs(seconds));
        let mut room = new();
        assert!(waits(&mut room, 1, 50) && waits(&mut room, 2, 52));
        assert!(!waits(&mut room, 3, 52) && !waits(&mut room, 2, 53));
        let mut room = new();
        room.held_by(3);
        assert!(!waits(&mut room, 1, 50));
    }

    #[test]
    fn it_waits_for_good_only_where_the_state_cannot_fit() {
        let mut room = room(180);
        let waits =
            |room: &mut StateRoom, readers, seconds| room.shortage(readers, Duration::from_secs(seconds)).is_some();
        assert!(waits(&mut room, 1, 0) && waits(&mut room, 2, 9) && waits(&mut room, 1, 1_000));
        assert!(!waits(&mut room, 2, 1_000) && !waits(&mut room, 3, 1_001));
        assert!(waits(&mut room, 2, 1_002));
        // State that grows on the readers that have it goes on until it fails.
        room.held_by(2);
        assert!(!waits(&mut room, 2, 1_003));
    }
}
