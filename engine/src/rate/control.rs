//! The rules around the estimator, which alone would flood a new job and overreact to a stall.

use std::time::Duration;

use weir_crds::Backpressure;

use super::{Measure, PidEstimator};

/// Under a ceiling on batches, an interval may hold up to so many of them.
const MOST_PARTS: u32 = 8;
/// The kernel enforces a CPU limit for each period of 100 ms, and a short batch may spend the quota of two.
const CPU_BURST: Duration = Duration::from_millis(200);

/// One source's limit, in records a second over all its readers.
#[derive(Clone, Debug)]
pub struct RateControl {
    settings: Backpressure,
    interval: Duration,
    estimator: PidEstimator,
    /// The share of a core that a reader may use, up to 1.
    cpu_share: f64,
    /// The readers that the estimator's rate was measured on.
    measured_on: usize,
    /// Stands in for the estimate until the next batch is observed.
    probe: Option<f64>,
    /// The most records of a batch, after one has run out of memory. It outranks every setting.
    batch_ceiling: Option<u64>,
    /// How many such batches an interval's records may make.
    parts: u32,
}

impl RateControl {
    pub fn new(settings: &Backpressure, interval: Duration) -> Self {
        let estimator = PidEstimator::new(interval, settings.pid, settings.min_rate);
        Self {
            settings: settings.clone(),
            interval,
            estimator,
            cpu_share: 1.0,
            measured_on: 1,
            probe: None,
            batch_ceiling: None,
            parts: 1,
        }
    }

    pub fn with_cpu_limit(self, cores: Option<f64>) -> Self {
        Self { cpu_share: cores.filter(|cores| *cores > 0.0).map_or(1.0, |cores| cores.clamp(0.001, 1.0)), ..self }
    }

    pub fn settings(&self) -> &Backpressure {
        &self.settings
    }

    pub fn reconfigure(&mut self, settings: &Backpressure) {
        self.settings = settings.clone();
        self.estimator.gains = settings.pid;
    }

    pub fn batch_ceiling(&self) -> Option<u64> {
        self.batch_ceiling
    }

    pub fn set_batch_ceiling(&mut self, records: Option<u64>) {
        self.batch_ceiling = records;
    }

    /// A batch is cut between blocks, which grow with the rate. So the rate may pass the ceiling only while they are small.
    pub fn observe_block(&mut self, records: u64) {
        let is_small = self.batch_ceiling.is_some_and(|ceiling| records <= ceiling / 2);
        self.parts = if is_small { (2 * self.parts).min(MOST_PARTS) } else { (self.parts / 2).max(1) };
    }

    /// After a batch has failed for its size.
    pub fn slow_down(&mut self) {
        self.parts = (self.parts / 2).max(1);
    }

    /// `None`: no limit.
    pub fn limit(&self, readers: usize) -> Option<f64> {
        let fitting =
            self.batch_ceiling.map(|records| records as f64 * f64::from(self.parts) / self.interval.as_secs_f64());
        self.limit_by_time(readers).into_iter().chain(fitting).reduce(f64::min)
    }

    fn limit_by_time(&self, readers: usize) -> Option<f64> {
        let count = readers.max(1) as f64;
        let ceiling = self.settings.max_rate.map(|rate| rate * count);
        if !self.settings.enabled {
            return ceiling;
        }
        // Fewer readers get less at once; more readers must first show what they can do.
        let learned = self.estimator.rate().map(|rate| rate * (count / self.measured_on as f64).min(1.0));
        let rate =
            self.probe.or(learned).unwrap_or(self.settings.initial_rate.unwrap_or(self.settings.min_rate) * count);
        Some(rate.max(self.settings.min_rate * count).min(ceiling.unwrap_or(f64::MAX)))
    }

    pub fn is_at_ceiling(&self, readers: usize) -> bool {
        self.settings.max_rate.is_some_and(|rate| self.limit(readers) >= Some(rate * readers as f64))
    }

    pub(super) fn probe(&mut self, rate: f64) {
        self.probe = Some(rate);
    }

    /// Replaces the estimate, unless `to` makes it lower.
    pub(super) fn raise(&mut self, to: impl FnOnce(f64) -> f64) {
        if let Some(rate) = self.estimator.rate() {
            self.estimator.overrule(to(rate).max(rate));
        }
    }

    pub(super) fn observe(&mut self, measure: Measure, readers: usize) {
        let before = if self.settings.enabled { self.limit(readers) } else { None };
        self.probe = None;
        if measure.records == 0 {
            return;
        }
        self.measured_on = readers.max(1);
        self.estimator.min_rate = self.settings.min_rate * self.measured_on as f64;
        // No more than one batch ever waits, so a longer delay is not a longer queue.
        let scheduling_delay = measure.scheduling_delay.min(self.interval);
        self.estimator.update(Measure { processing: self.sustained(measure.processing), scheduling_delay, ..measure });
        // A small batch looks slow, since its fixed cost weighs more. One that was in time is no reason to slow down.
        if measure.scheduling_delay + measure.processing <= self.interval
            && let Some(before) = before
        {
            self.raise(|_| before);
        }
    }

    /// A short batch runs at a whole core's speed, which a full one cannot keep up under a CPU limit. It counts as a
    /// quarter of the interval at most, so that the rate still climbs if its time was spent waiting.
    fn sustained(&self, processing: Duration) -> Duration {
        processing.div_f64(self.cpu_share).min(CPU_BURST).min(self.interval / 4).max(processing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn batch(number: u64, records: u64, processing_ms: u64, delay_ms: u64) -> Measure {
        let processing = Duration::from_millis(processing_ms);
        let scheduling_delay = Duration::from_millis(delay_ms);
        Measure { at: Duration::from_secs(number), records, processing, scheduling_delay }
    }

    #[test]
    fn it_starts_at_the_initial_rate_and_learns_from_the_first_batch() {
        let mut control =
            RateControl::new(&Backpressure { initial_rate: Some(500.0), ..Backpressure::default() }, SECOND);
        assert_eq!(control.limit(2), Some(1_000.0));
        control.observe(batch(1, 1_000, 100, 0), 2);
        assert_eq!(
            (control.limit(1), control.limit(2), control.limit(3)),
            (Some(5_000.0), Some(10_000.0), Some(10_000.0))
        );
    }

    #[test]
    fn a_batch_that_was_in_time_never_lowers_the_rate() {
        let mut control = RateControl::new(&Backpressure::default(), SECOND);
        control.observe(batch(1, 50_000, 500, 0), 1);
        control.observe(batch(2, 3, 100, 0), 1);
        assert_eq!(control.limit(1), Some(100_000.0));
        control.observe(batch(3, 100_000, 2_000, 0), 1);
        assert_eq!(control.limit(1), Some(50_000.0));
    }

    #[test]
    fn an_interval_holds_several_batches_of_the_largest_size_only_while_blocks_are_small() {
        let mut control = RateControl::new(&Backpressure { enabled: false, ..Backpressure::default() }, SECOND);
        control.set_batch_ceiling(Some(1_000));
        let limits = [100, 100, 500, 100, 600, 600, 600, 600].map(|records| {
            control.observe_block(records);
            control.limit(1).unwrap() / 1e3
        });
        assert_eq!(limits, [2.0, 4.0, 8.0, 8.0, 4.0, 2.0, 1.0, 1.0]);
    }

    #[test]
    fn under_a_cpu_limit_only_a_short_batch_counts_as_slower_than_it_was() {
        let limit = |cores, interval, processing_ms| {
            let mut control = RateControl::new(&Backpressure::default(), interval).with_cpu_limit(Some(cores));
            control.observe(batch(1, 1_000, processing_ms, 0), 1);
            control.limit(1).unwrap().round()
        };
        assert_eq!([0.1, 0.5, 2.0, 0.0].map(|cores| limit(cores, SECOND, 10)), [1e4, 5e4, 1e5, 1e5]);
        assert_eq!([100, 500].map(|processing_ms| limit(0.1, SECOND, processing_ms)), [5e3, 2e3]);
        assert_eq!(limit(0.1, SECOND / 10, 10), 4e4);
    }

    #[test]
    fn a_long_stall_counts_as_one_interval_of_delay() {
        let mut control = RateControl::new(&Backpressure::default(), SECOND);
        control.observe(batch(1, 10_000, 1_000, 0), 1);
        control.observe(batch(60, 10_000, 1_000, 59_000), 1);
        assert_eq!(control.limit(1), Some(8_000.0));
    }

    #[test]
    fn the_ceiling_outranks_the_floor_and_outlasts_backpressure() {
        let settings = Backpressure { max_rate: Some(10.0), ..Backpressure::default() };
        assert_eq!(RateControl::new(&settings, SECOND).limit(3), Some(30.0));
        assert_eq!(RateControl::new(&Backpressure { enabled: false, ..settings }, SECOND).limit(3), Some(30.0));
        assert_eq!(
            RateControl::new(&Backpressure { enabled: false, ..Backpressure::default() }, SECOND).limit(3),
            None
        );
    }
}
