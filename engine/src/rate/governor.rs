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
}

impl Governor {
    pub fn new(interval: Duration) -> Self {
        Self { interval, fixed_cost: FixedCost::default() }
    }

    /// A batch's fixed cost, while the interval is too short for it.
    pub fn excessive_fixed_cost(&self) -> Option<Duration> {
        self.fixed_cost.excessive()
    }

    /// `batch` has the records of all `parts`.
    pub fn observe(&mut self, batch: Measure, parts: &mut [Part<'_>]) {
        if batch.records == 0 {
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
}
