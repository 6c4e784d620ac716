//! Notices batches that are late whatever their size.
//!
//! The estimator answers a late batch with a smaller one. If the fixed cost alone is above the interval, that ends at
//! `minRate`. Falling capacity looks the same from the batches that come anyway, so the cost is measured by a probe.

use std::time::Duration;

/// Late batches in a row that call for a probe, if they have halved in size or cannot shrink.
const LATE_RUN: u32 = 4;
/// In batches. A probe's own are small, so they cost a few percent at this distance.
const BETWEEN_PROBES: u32 = 30;
const LONGEST_PROBE: u32 = 8;
/// A probe ends with a batch that is this many times larger or smaller than the one before the probe.
const CONTRAST: f64 = 1.8;
/// A stretched batch lasts this many times its fixed cost, which keeps three quarters of the throughput.
const STRETCH: f64 = 4.0;

/// What the sources' next batches should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// To last this many intervals.
    Intervals(f64),
    /// To hold this many times the records of the last one.
    Probe(f64),
    /// To stay as the probe has set them.
    Hold,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    /// The batch before it.
    records: f64,
    seconds: f64,
    age: u32,
}

#[derive(Clone, Debug, Default)]
pub struct FixedCost {
    /// In seconds, while it is too large for the interval.
    known: Option<f64>,
    late: u32,
    largest_late: f64,
    until_probe: u32,
    probe: Option<Probe>,
}

impl FixedCost {
    pub fn excessive(&self) -> Option<Duration> {
        self.known.map(Duration::from_secs_f64)
    }

    /// `floor` is the records of a batch at `minRate`.
    pub fn observe(&mut self, records: f64, processing: Duration, floor: f64, interval: Duration) -> Aim {
        let seconds = processing.as_secs_f64();
        let interval = interval.as_secs_f64();
        if seconds <= interval {
            *self = Self::default();
            return Aim::Intervals(1.0);
        }
        self.late = self.late.saturating_add(1);
        self.largest_late = self.largest_late.max(records);
        self.until_probe = self.until_probe.saturating_sub(1);
        let is_sinking = records <= self.largest_late / 2.0 || records <= floor * CONTRAST;

        if let Some(probe) = self.probe.take() {
            if records.max(probe.records) >= CONTRAST * records.min(probe.records) {
                let each = (seconds - probe.seconds) / (records - probe.records);
                let shorter = seconds.min(probe.seconds);
                let fixed = (seconds - each * records).min(shorter);
                // Noise alone gives a long batch a fixed cost of an interval, but not of half its time.
                self.known = (fixed >= 0.8 * interval && fixed >= shorter / 2.0).then_some(fixed);
            } else if probe.age < LONGEST_PROBE {
                self.probe = Some(Probe { age: probe.age + 1, ..probe });
                return Aim::Hold;
            }
            self.until_probe = BETWEEN_PROBES;
        } else if self.until_probe == 0 && (self.known.is_some() || self.late >= LATE_RUN && is_sinking) {
            self.probe = Some(Probe { records, seconds, age: 0 });
            return Aim::Probe(if records >= 4.0 * floor { 0.125 } else { 2.0 });
        }
        Aim::Intervals(self.known.map_or(1.0, |fixed| STRETCH * fixed / interval))
    }
}
