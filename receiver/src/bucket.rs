//! A token bucket. It reads no clock: every call is given the time, from any fixed origin.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct TokenBucket {
    /// Tokens a second.
    rate: f64,
    /// How much idle time may be banked.
    burst: Duration,
    /// Negative while takers that shared one answer of `available` are paid for.
    tokens: f64,
    at: Duration,
}

impl TokenBucket {
    /// Starts empty.
    pub fn new(rate: f64, burst: Duration, now: Duration) -> Self {
        Self { rate, burst, tokens: 0.0, at: now }
    }

    /// Time before `now` is credited at the old rate.
    pub fn set_rate(&mut self, rate: f64, now: Duration) {
        self.refill(now);
        self.rate = rate;
        self.tokens = self.tokens.min(self.capacity());
    }

    pub fn available(&mut self, now: Duration) -> u64 {
        self.refill(now);
        // Rounding must not leave a waiter a hair short of the token that it waited for.
        (self.tokens + 1e-6) as u64
    }

    pub fn spend(&mut self, tokens: u64, now: Duration) {
        self.refill(now);
        self.tokens -= tokens as f64;
    }

    /// How long until the tokens of `span`, and at least one, are there. Waiting for several spares wake-ups.
    pub fn wait_for(&mut self, span: Duration, now: Duration) -> Duration {
        self.refill(now);
        let wanted = (self.rate * span.min(self.burst / 2).as_secs_f64()).floor().max(1.0);
        Duration::try_from_secs_f64(((wanted - self.tokens) / self.rate).max(0.0)).unwrap_or(Duration::MAX)
    }

    /// One token above the burst, so that a slow rate keeps its fractions.
    fn capacity(&self) -> f64 {
        self.rate * self.burst.as_secs_f64() + 1.0
    }

    fn refill(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.at);
        self.tokens = (self.tokens + elapsed.as_secs_f64() * self.rate).min(self.capacity());
        self.at += elapsed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_new_rate_shortens_a_wait_under_way() {
        let mut bucket = TokenBucket::new(0.01, SECOND, Duration::ZERO);
        assert_eq!(bucket.wait_for(Duration::ZERO, Duration::ZERO), 100 * SECOND);
        bucket.set_rate(1.0, 50 * SECOND);
        assert_eq!(bucket.wait_for(Duration::ZERO, 50 * SECOND), SECOND / 2);
    }

    #[test]
    fn an_idle_minute_banks_one_burst_and_a_lower_rate_shrinks_it() {
        let mut bucket = TokenBucket::new(100.0, SECOND, Duration::ZERO);
        assert_eq!(bucket.available(60 * SECOND), 101);
        bucket.set_rate(10.0, 60 * SECOND);
        assert_eq!(bucket.available(60 * SECOND), 11);
    }

    #[test]
    fn a_greedy_taker_gets_the_integral_of_a_changing_rate() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut now = Duration::ZERO;
            let mut rate = 1.0;
            let mut earned = 0.0;
            let mut taken = 0;
            let mut bucket = TokenBucket::new(rate, SECOND, now);
            for _ in 0..500 {
                let step = Duration::from_micros(random.u64(..200_000));
                now += step;
                earned += rate * step.as_secs_f64();
                let tokens = bucket.available(now);
                bucket.spend(tokens, now);
                taken += tokens;
                if random.u8(..10) == 0 {
                    rate = 10_f64.powf(random.f64() * 8.0 - 2.0);
                    bucket.set_rate(rate, now);
                }
                assert!((earned - 1.01..=earned + 0.01).contains(&(taken as f64)), "seed {seed}: {taken} of {earned}");
            }
        }
    }
}
