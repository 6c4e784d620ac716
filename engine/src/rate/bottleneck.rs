//! Names what a job's time goes to.

use std::{collections::BTreeMap, time::Duration};

use weir_crds::Bottleneck;

/// What is left of older batches with each new one.
const MEMORY: f64 = 0.8;

/// Seconds for each cause, over the last few batches.
#[derive(Debug, Default)]
pub struct TimeSpent(BTreeMap<Bottleneck, f64>);

impl TimeSpent {
    /// Whatever part of `total` is not among the `waits` went to computing.
    pub fn record(&mut self, total: Duration, waits: impl IntoIterator<Item = (Bottleneck, Duration)>) {
        self.0.values_mut().for_each(|seconds| *seconds *= MEMORY);
        let mut computing = total;
        for (cause, wait) in waits {
            computing = computing.saturating_sub(wait);
            *self.0.entry(cause).or_default() += wait.as_secs_f64();
        }
        *self.0.entry(Bottleneck::Cpu).or_default() += computing.as_secs_f64();
    }

    pub fn largest(&self) -> Option<Bottleneck> {
        self.0.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(cause, _)| cause.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_batch_does_not_change_the_name_but_a_few_do() {
        let mut spent = TimeSpent::default();
        let sink = Bottleneck::Sink("out".into());
        let mut record = |wait_ms| {
            spent.record(Duration::from_secs(1), [(sink.clone(), Duration::from_millis(wait_ms))]);
            spent.largest().unwrap()
        };
        (0..20).for_each(|_| assert_eq!(record(100), Bottleneck::Cpu));
        assert_eq!([900; 4].map(&mut record), [Bottleneck::Cpu, Bottleneck::Cpu, Bottleneck::Cpu, sink.clone()]);
    }
}
