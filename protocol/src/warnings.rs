//! Keeps a steady flow of bad records from flooding the log.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
/// For each subject, in a period. Later warnings are summed up in one line when the period has passed.
const MOST_LINES: usize = 5;

#[derive(Debug, Default)]
pub struct Warnings(Mutex<HashMap<String, Period>>);

#[derive(Debug)]
struct Period {
    began: Instant,
    lines: usize,
    untold_records: u64,
    last_untold: String,
}

impl Period {
    fn summary(&self, subject: &str) -> Option<String> {
        let Self { untold_records, last_untold, .. } = self;
        (*untold_records > 0)
            .then(|| format!("{subject}: {untold_records} more records since its last warning; lastly, {last_untold}"))
    }
}

impl Warnings {
    /// `message` is about so many records.
    pub fn warn(&self, subject: impl std::fmt::Display, records: u64, message: String) {
        for line in self.lines(subject.to_string(), records, message, Instant::now()) {
            tracing::warn!("{line}");
        }
    }

    /// Tells of the untold records whose period has passed, though no other warning has come.
    pub fn sum_up_ended(&self) {
        self.end_periods(|period| period.began.elapsed() >= PERIOD).iter().for_each(|line| tracing::warn!("{line}"));
    }

    /// Tells of all untold records.
    pub fn sum_up(&self) {
        self.end_periods(|_| true).iter().for_each(|line| tracing::warn!("{line}"));
    }

    fn end_periods(&self, has_ended: impl Fn(&Period) -> bool) -> Vec<String> {
        let mut periods = self.0.lock();
        periods
            .extract_if(|_, period| has_ended(period))
            .filter_map(|(subject, period)| period.summary(&subject))
            .collect()
    }

    fn lines(&self, subject: String, records: u64, message: String, now: Instant) -> Vec<String> {
        let mut lines = self.end_periods(|period| now.duration_since(period.began) >= PERIOD);
        let mut periods = self.0.lock();
        let new = || Period { began: now, lines: 0, untold_records: 0, last_untold: String::new() };
        let period = periods.entry(subject.clone()).or_insert_with(new);
        if period.lines < MOST_LINES {
            period.lines += 1;
            lines.push(format!("{subject}: {message}"));
        } else {
            period.untold_records += records;
            period.last_untold = message;
        }
        lines
    }
}

impl Drop for Warnings {
    fn drop(&mut self) {
        self.sum_up();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_a_few_lines_a_minute_and_hides_no_other_subject() {
        let warnings = Warnings::default();
        let began = Instant::now();
        let warn = |subject: &str, second| {
            warnings.lines(subject.to_owned(), 2, format!("at {second}"), began + Duration::from_secs(second))
        };
        assert_eq!((0..60).flat_map(|second| warn("a", second)).count(), MOST_LINES);
        assert_eq!(warn("b", 59), ["b: at 59"]);
        assert_eq!(warn("a", 60), ["a: 110 more records since its last warning; lastly, at 59", "a: at 60"]);
    }
}
