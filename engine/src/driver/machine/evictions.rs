//! Leaves out the readers that keep their session and cannot be reached, as on a node whose network is broken one way.

use std::{collections::BTreeMap, time::Duration};

use weir_protocol::Backoff;

/// One failure may be a reset connection. A second within this time, beside two intervals, is not.
const SECOND_FAILURE_WITHIN: Duration = Duration::from_secs(60);
/// A reader is tried again after each pause, which costs the job a rollback if it is no better.
const PAUSES: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));

pub(super) struct Evictions {
    suspicion: Duration,
    /// By reader. All times are those of the steady clock.
    suspects: BTreeMap<String, Suspect>,
}

struct Suspect {
    /// The end of its pause, or else when it first failed.
    out_until: Duration,
    pauses: Backoff,
}

impl Evictions {
    pub fn new(batch_interval: Duration) -> Self {
        Self { suspicion: SECOND_FAILURE_WITHIN + 2 * batch_interval, suspects: BTreeMap::new() }
    }

    /// Returns for how long the reader is left out, if it is.
    pub fn note_unreachable(&mut self, reader: &str, now: Duration) -> Option<Duration> {
        self.suspects.retain(|_, suspect| now < suspect.out_until + self.suspicion);
        let Some(suspect) = self.suspects.get_mut(reader) else {
            self.suspects.insert(reader.to_owned(), Suspect { out_until: now, pauses: PAUSES });
            return None;
        };
        let pause = suspect.pauses.delay();
        suspect.out_until = now + pause;
        Some(pause)
    }

    /// Its session has ended, which explains its failures.
    pub fn forget(&mut self, reader: &str) {
        self.suspects.remove(reader);
    }

    pub fn is_out(&self, reader: &str, now: Duration) -> bool {
        self.suspects.get(reader).is_some_and(|suspect| now < suspect.out_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_a_second_failure_evicts_and_each_further_one_for_longer() {
        let mut evictions = Evictions::new(SECOND);
        assert_eq!(evictions.note_unreachable("a", SECOND), None);
        assert_eq!(evictions.note_unreachable("b", SECOND), None);
        assert_eq!(evictions.note_unreachable("a", 100 * SECOND), None);
        assert!(!evictions.is_out("a", 100 * SECOND));

        let mut now = 101 * SECOND;
        let mut last = Duration::ZERO;
        for _ in 0..5 {
            let pause = evictions.note_unreachable("a", now).unwrap();
            assert!(pause > last && evictions.is_out("a", now + pause / 2) && !evictions.is_out("b", now));
            now += pause;
            assert!(!evictions.is_out("a", now));
            last = pause;
        }
    }
}
