//! Sets the limits of all of a job's sources, which share one batch and so one processing time.

use std::time::Duration;

use super::{
    Measure, RateControl,
    fixed_cost::{Aim, FixedCost},
    share::HEADROOM,
};

/// What a throttled source gains with each batch on one that takes twice its records.
const CATCHING_UP: f64 = 1.1;
/// A batch that overruns by more than this slows every source down.
const MILD_OVERRUN: f64 = 1.5;
/// A busy disk or scheduler makes batches late for about this long, whatever their size. At a short interval the limit
/// would fall to a fraction of the load, and records would wait far longer for it to climb back.
const HICCUP: Duration = Duration::from_millis(200);

/// One source's part in a finished batch.
pub struct Part<'a> {
    pub control: &'a mut RateControl,
    pub records: u64,
    pub readers: usize,
    pub throttled: bool,
}

#[derive(Clone, Debug)]
pub struct Governor {
    interval: Duration,
    fixed_cost: FixedCost,
    /// The time of the late batches since the job last kept up.
    late_for: Duration,
}

impl Governor {
    pub fn new(interval: Duration) -> Self {
        Self { interval, fixed_cost: FixedCost::default(), late_for: Duration::ZERO }
    }

    /// A batch's fixed cost, while the interval is too short for it.
    pub fn excessive_fixed_cost(&self) -> Option<Duration> {
        self.fixed_cost.excessive()
    }

    /// `batch` has the records of all `parts`.
    pub fn observe(&mut self, batch: Measure, parts: &mut [Part<'_>]) {
        if batch.records == 0 || self.is_hiccup(batch, parts) {
            return;
        }
        let interval = self.interval.as_secs_f64();
        let active = parts.iter().filter(|part| part.records > 0);
        let floor: f64 = active.map(|part| part.control.settings().min_rate * part.readers as f64 * interval).sum();
        let aim = self.fixed_cost.observe(batch.records as f64, batch.processing, floor, self.interval);
        let hottest = parts.iter().filter(|part| part.throttled).map(|part| part.records).max().unwrap_or_default();
        for part in parts {
            let taken = part.records as f64 / interval;
            let stretch = match aim {
                Aim::Hold => continue,
                Aim::Probe(factor) => {
                    part.control.probe(taken * factor);
                    continue;
                }
                Aim::Intervals(stretch) => stretch,
            };
            // A stretched batch is late by design, and its delay says nothing.
            let scheduling_delay = if stretch > 1.0 { Duration::ZERO } else { batch.scheduling_delay };
            let processing = batch.processing.div_f64(stretch);
            part.control
                .observe(Measure { records: part.records, processing, scheduling_delay, ..batch }, part.readers);
            // The estimator scales all sources alike, so alone it would leave a small one behind a flood for good.
            if part.records < hottest / 2 && processing.as_secs_f64() <= MILD_OVERRUN * interval {
                part.control.raise(|rate| if part.throttled { rate * CATCHING_UP } else { taken * HEADROOM });
            }
        }
    }

    fn is_hiccup(&mut self, batch: Measure, parts: &[Part<'_>]) -> bool {
        let time = batch.scheduling_delay + batch.processing;
        let is_late = time > self.interval;
        let is_behind = is_late && (time >= HICCUP || parts.iter().any(|part| part.throttled));
        self.late_for = if is_behind { self.late_for + time } else { Duration::ZERO };
        is_late && self.late_for < HICCUP
    }
}

#[cfg(test)]
mod tests {
    use weir_crds::Backpressure;

    use super::*;

    /// The limit after each batch, in thousands. The job has first done 4,000 records in its interval of 10 ms.
    fn limits(batches: &[(u64, u64, bool)]) -> Vec<f64> {
        let interval = Duration::from_millis(10);
        let mut control = RateControl::new(&Backpressure::default(), interval);
        let mut governor = Governor::new(interval);
        let mut at = Duration::ZERO;
        let mut observe = |&(records, millis, throttled): &(u64, u64, bool)| {
            let processing = Duration::from_millis(millis);
            at += processing;
            let batch = Measure { at, records, processing, scheduling_delay: Duration::ZERO };
            governor.observe(batch, &mut [Part { control: &mut control, records, readers: 1, throttled }]);
            (control.limit(1).unwrap() / 1e3).round()
        };
        observe(&(4_000, 10, true));
        batches.iter().map(observe).collect()
    }

    #[test]
    fn short_late_batches_of_a_job_that_keeps_up_leave_its_limit() {
        assert_eq!(limits(&[(300, 40, false); 50]), [400.0; 50]);
    }

    #[test]
    fn the_limit_falls_once_the_job_has_been_behind_for_longer_than_a_hiccup() {
        assert_eq!(limits(&[(4_000, 80, true); 3]), [400.0, 400.0, 50.0]);
        assert_eq!(limits(&[(1_000, 250, false)]), [4.0]);
        assert_eq!(limits(&[(4_000, 150, true), (4_000, 10, true), (4_000, 150, true)]), [400.0; 3]);
    }
}
