//! The generator's schedule: which rows have fallen due.

use async_trait::async_trait;
use weir_checkpoint::commit::Progress;
use weir_crds::{GeneratorSource, StartFrom};
use weir_protocol::{Result, partition::GENERATOR_PARTITIONS, wire::Schedule};

use super::source::{clock_ms, end_offset, rows_due};
use crate::tracker::{Bounds, Rewind, SourceBounds, Tracker};

#[async_trait]
impl Tracker for GeneratorSource {
    async fn begin(&self, mut progress: Progress, rewind: Option<Rewind<'_>>) -> Result<Progress> {
        match rewind.map(|rewind| rewind.to) {
            Some(StartFrom::Earliest) => (progress.offsets, progress.schedule) = Default::default(),
            // Before a first start, no row has fallen due.
            Some(_) if !progress.offsets.is_empty() => {
                let ends = self.survey(&progress).await?.partitions;
                progress
                    .offsets
                    .extend(ends.iter().filter_map(|(partition, bounds)| Some((partition.clone(), bounds.end?))));
            }
            _ => {}
        }
        // A new rate applies from the rows already made, or an edit would make a backlog or a silence of its own.
        if progress.schedule.map(|schedule| schedule.rate) != self.rate {
            let id = progress.offsets.values().sum();
            progress.schedule = self.rate.map(|rate| Schedule { id, time_ms: clock_ms(), rate });
        }
        for partition in 0..GENERATOR_PARTITIONS {
            progress.offsets.entry(partition.to_string()).or_default();
        }
        Ok(progress)
    }

    async fn survey(&self, from: &Progress) -> Result<SourceBounds> {
        let due = rows_due(self.count, from.schedule.as_ref(), clock_ms());
        let bounds = |partition| Bounds { start: 0, end: due.map(|due| end_offset(due, partition)), written_at: None };
        let partitions =
            (0..GENERATOR_PARTITIONS).map(|partition| (partition.to_string(), bounds(partition))).collect();
        Ok(SourceBounds { partitions, continues: self.count.is_none() || due < self.count, ..SourceBounds::default() })
    }
}
