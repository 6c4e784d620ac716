//! `Direct` mode: an executor takes a chosen number of records from each partition, and prefetches between batches.
//!
//! It reports how far it came, and the driver goes on from there. So a fetch that ends early skips nothing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rdkafka::consumer::base_consumer::PartitionQueue;
use serde::{Deserialize, Serialize};
use weir_crds::{Job, KafkaSource, Source};
use weir_protocol::block::BlockBuilder;

use super::reader::Reader;
use crate::{
    kafka::{self, Diagnosis},
    source::ReadError,
};

/// A fetch ends once nothing has come for this long.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub partition: String,
    pub from: i64,
    /// Offsets have gaps, so there may be fewer than `records` before this.
    pub end: i64,
    pub records: u64,
}

pub struct Direct {
    /// In the order of the ranges. They are dropped before their consumer.
    queues: Vec<PartitionQueue<Diagnosis>>,
    reader: Reader,
    /// The range to begin with, which moves on so that a fetch that is cut short favours none.
    first: usize,
}

impl Direct {
    pub fn connect(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        ranges: &[Range],
        brokers: u32,
    ) -> Result<Self, String> {
        let offsets = ranges.iter().map(|range| (range.partition.clone(), range.from)).collect();
        let reader = Reader::new(job, source, settings, &offsets, brokers)?;
        // Queues that are split off before the assignment get even the first records.
        let queues = split(&reader, ranges)?;
        reader.assign()?;
        Ok(Self { queues, reader, first: 0 })
    }

    pub fn offsets(&mut self) -> BTreeMap<String, i64> {
        self.reader.taker.cursors().map(|cursor| (cursor.partition.clone(), cursor.next)).collect()
    }

    /// Whether it has these partitions and no others, at these offsets.
    pub fn continues(&mut self, ranges: &[Range]) -> bool {
        self.offsets() == ranges.iter().map(|range| (range.partition.clone(), range.from)).collect()
    }

    /// Appends the ranges' records to `block`. `between` may seal it, and returns whether to go on.
    pub fn fetch(
        &mut self,
        ranges: &[Range],
        block: &mut BlockBuilder,
        mut between: impl FnMut(&mut BlockBuilder) -> bool,
    ) -> Result<(), ReadError> {
        let mut wanted: Vec<(usize, u64)> = ranges.iter().map(|range| range.records).enumerate().collect();
        self.first = (self.first + 1) % ranges.len().max(1);
        wanted.rotate_left(self.first);
        let mut progressed_at = Instant::now();
        loop {
            self.reader.pass_over_gaps();
            let offsets = self.offsets();
            wanted.retain(|(index, left)| {
                *left > 0 && offsets.get(&ranges[*index].partition) < Some(&ranges[*index].end)
            });
            if wanted.is_empty() || progressed_at.elapsed() > PATIENCE {
                return self.poll_main(Duration::ZERO);
            }
            let mut is_idle = true;
            for (index, left) in &mut wanted {
                for _ in 0..(*left).min(self.reader.plan.max_poll_records as u64) {
                    let error = match self.queues[*index].poll(Duration::ZERO) {
                        Some(Ok(message)) => self.reader.taker.take(&message, block).map(|()| None)?,
                        Some(Err(error)) => Some(error),
                        None => break,
                    };
                    if let Some(error) = error {
                        return self.reader.recover(&error);
                    }
                    (*left, is_idle) = (*left - 1, false);
                    if !between(block) {
                        return Ok(());
                    }
                }
            }
            if is_idle {
                self.poll_main(Duration::from_millis(1))?;
            } else {
                progressed_at = Instant::now();
            }
        }
    }

    /// The consumer's own queue has its errors, and must be served all the same.
    fn poll_main(&mut self, patience: Duration) -> Result<(), ReadError> {
        let event = self.reader.consumer.poll(patience).map(|event| event.map(drop));
        match event {
            Some(Ok(())) => Err(ReadError::Fatal("a record came past its partition's queue".to_owned())),
            Some(Err(error)) => self.reader.recover(&error),
            None => Ok(()),
        }
    }
}

fn split(reader: &Reader, ranges: &[Range]) -> Result<Vec<PartitionQueue<Diagnosis>>, String> {
    let queue = |range: &Range| {
        let (topic, partition) = kafka::parse_partition(&range.partition)?;
        reader.consumer.split_partition_queue(topic, partition)
    };
    ranges.iter().map(|range| queue(range).ok_or_else(|| format!("{} has no queue", range.partition))).collect()
}
