//! Spark's PID rate estimator, to the digit.

use std::time::Duration;

use weir_crds::PidGains;

/// One source's part in a finished batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    /// When the batch finished, in Unix milliseconds.
    pub at: Duration,
    pub records: u64,
    pub processing: Duration,
    pub scheduling_delay: Duration,
}

#[derive(Clone, Debug)]
pub struct PidEstimator {
    interval: Duration,
    pub gains: PidGains,
    /// Records a second, as every rate here.
    pub min_rate: f64,
    last: Option<Last>,
}

#[derive(Clone, Copy, Debug)]
struct Last {
    at: Duration,
    rate: f64,
    error: f64,
}

impl PidEstimator {
    pub fn new(interval: Duration, gains: PidGains, min_rate: f64) -> Self {
        Self { interval, gains, min_rate, last: None }
    }

    /// The next rate. The first batch that counts gives none, and sets [`Self::rate`] to its speed.
    pub fn update(&mut self, measure: Measure) -> Option<f64> {
        let is_newer = self.last.is_none_or(|last| measure.at > last.at);
        if !is_newer || measure.records == 0 || measure.processing.is_zero() {
            return None;
        }
        let speed = measure.records as f64 / millis(measure.processing) * 1e3;
        let Some(last) = self.last else {
            self.last = Some(Last { at: measure.at, rate: speed, error: 0.0 });
            return None;
        };
        let error = last.rate - speed;
        // The "integral" sums nothing: it is the rate that would clear, in one interval, what the delay stands for.
        let backlog = millis(measure.scheduling_delay) * speed / millis(self.interval);
        let slope = (error - last.error) / (measure.at - last.at).as_secs_f64();
        let PidGains { proportional, integral, derived } = self.gains;
        let rate = (last.rate - proportional * error - integral * backlog - derived * slope).max(self.min_rate);
        self.last = Some(Last { at: measure.at, rate, error });
        Some(rate)
    }

    pub fn rate(&self) -> Option<f64> {
        self.last.map(|last| last.rate)
    }

    /// Goes on from a rate that was chosen elsewhere.
    pub fn overrule(&mut self, rate: f64) {
        if let Some(last) = &mut self.last {
            last.rate = rate;
        }
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
