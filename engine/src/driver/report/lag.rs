//! How long a source's oldest waiting record has waited, as far as this driver has seen.

use std::collections::VecDeque;

use weir_protocol::{Millis, Timestamp};

const MOST_MARKS: usize = 4_096;

/// When the source was seen to have how many records, counted as those that are processed are.
#[derive(Debug, Default)]
pub(super) struct Arrivals(VecDeque<(Timestamp, u64)>);

impl Arrivals {
    pub fn note(&mut self, processed: u64, backlog: u64, now: Timestamp) {
        let arrived = processed + backlog;
        while self.0.pop_front_if(|(_, earlier)| *earlier <= processed || backlog == 0).is_some() {}
        if backlog > 0
            && self.0.back().is_none_or(|(at, earlier)| arrived > *earlier && now - *at >= Millis::seconds(1))
        {
            self.0.push_back((now, arrived));
        }
        // Each pair becomes one mark, with the earlier time and the later count.
        if self.0.len() > MOST_MARKS {
            self.0 = self.0.make_contiguous().chunks(2).map(|pair| (pair[0].0, pair[pair.len() - 1].1)).collect();
        }
    }

    pub fn lag_seconds(&self, now: Timestamp) -> f64 {
        self.0.front().map_or(0.0, |(at, _)| now.duration_since(*at).as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_at_half_speed_is_half_its_age_behind_until_it_has_caught_up() {
        let mut arrivals = Arrivals::default();
        (1..=20_000).for_each(|second| arrivals.note(second * 5, second * 5, Timestamp(second as i64 * 1_000)));
        let now = Timestamp(20_000_000);
        assert!((10_000.0 - 1.0..10_050.0).contains(&arrivals.lag_seconds(now)) && arrivals.0.len() <= MOST_MARKS);
        arrivals.note(100_000, 0, now);
        assert_eq!(arrivals.lag_seconds(now), 0.0);
    }
}
