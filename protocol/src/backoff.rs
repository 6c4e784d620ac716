//! The delays between the tries of something that fails.

use std::time::Duration;

/// The most by which a delay is cut short, so that readers which failed together do not try again together.
const JITTER: f64 = 0.25;

/// Delays that double up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, ceiling: Duration) -> Self {
        Self { next: first, ceiling }
    }

    /// For a server that should be noticed soon after it is back.
    pub const fn quick() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1))
    }

    pub fn delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = (delay * 2).min(self.ceiling);
        delay.mul_f64(1.0 - JITTER * fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn delays_double_up_to_the_ceiling_and_no_two_series_are_alike() {
        fastrand::seed(1);
        let series = |_| {
            let mut backoff = Backoff::quick();
            [50.0, 100.0, 200.0, 400.0, 800.0, 1_000.0, 1_000.0].map(|full_ms| {
                let delay = backoff.delay();
                assert!((0.75..=1.0).contains(&(delay.as_secs_f64() * 1e3 / full_ms)), "{delay:?} of {full_ms} ms");
                delay
            })
        };
        assert_eq!((0..100).map(series).collect::<HashSet<_>>().len(), 100);
    }
}
