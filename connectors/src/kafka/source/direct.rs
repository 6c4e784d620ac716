//! `Direct` mode: an executor takes a chosen number of records from each partition, and prefetches between batches.
//!
//! It reports how far it came, and the driver goes on from there. So a fetch that ends early skips nothing.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir_crds::{Job, KafkaSource, Source};
use weir_kafka::positions::{Position, Positions};
use weir_protocol::{Result, block::BlockBuilder};

use super::{
    appender::Share,
    reader::{Client, Reader},
};
use crate::source::ReadError;

/// A fetch ends once nothing has come for this long.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub partition: String,
    pub from: i64,
    /// It goes with `from`.
    pub leader_epoch: Option<i32>,
    /// Offsets have gaps, so there may be fewer than `records` before this.
    pub end: i64,
    pub records: u64,
    /// Where a backfill ends. A fetch may pass `end`, but not this.
    pub limit: Option<i64>,
}

fn starts(ranges: &[Range]) -> Positions {
    let start = |range: &Range| Position { offset: range.from, leader_epoch: range.leader_epoch };
    ranges.iter().map(|range| (range.partition.clone(), start(range))).collect()
}

pub struct Direct {
    reader: Reader,
    /// The range to begin with, which moves on so that a fetch that is cut short favours none.
    first: usize,
}

impl Direct {
    pub fn connect(job: &Job, source: &Source, settings: &KafkaSource, ranges: &[Range], brokers: u32) -> Result<Self> {
        let ends = ranges.iter().filter_map(|range| Some((range.partition.clone(), range.limit?))).collect();
        let share = Share { positions: starts(ranges), ends, brokers };
        Ok(Self { reader: Reader::new(job, source, settings, &share)?, first: 0 })
    }

    pub fn positions(&self) -> Positions {
        self.reader.appender.positions()
    }

    /// How many records the source has lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        self.reader.recovery.take_lost()
    }

    /// Whether it has these partitions and no others, at these positions.
    pub fn continues(&self, ranges: &[Range]) -> bool {
        self.positions() == starts(ranges)
    }

    /// Appends the ranges' records to `block`. `between` may seal it, and returns whether to go on.
    pub fn fetch(
        &mut self,
        ranges: &[Range],
        block: &mut BlockBuilder,
        mut between: impl FnMut(&mut BlockBuilder) -> bool,
    ) -> Result<(), ReadError> {
        let want = |range: &Range| Some((self.reader.appender.named(&range.partition)?, range.end, range.records));
        let mut wanted: Vec<(usize, i64, u64)> = ranges.iter().filter_map(want).collect();
        self.first = (self.first + 1) % wanted.len().max(1);
        wanted.rotate_left(self.first);
        let run = self.reader.plan.max_poll_records as u64;
        let mut has_room = true;
        let is_quiet = |range: &&Range| range.end <= range.from;
        let quiet: Vec<usize> =
            ranges.iter().filter(is_quiet).filter_map(|range| self.reader.appender.named(&range.partition)).collect();
        self.reader.read(|client, appender| {
            if let Client::Librdkafka(librdkafka) = client {
                // A log that was cut has nothing new, and says so only in its partition's queue.
                for index in &quiet {
                    librdkafka.take(Some(*index), Duration::ZERO, appender, block)?;
                }
            }
            let mut progressed_at = Instant::now();
            let mut patience = Duration::ZERO;
            loop {
                if let Client::Librdkafka(librdkafka) = client {
                    // The consumer's own queue has its errors, and must be served all the same.
                    librdkafka.take(None, patience.min(Duration::from_millis(1)), appender, block)?;
                    librdkafka.pass_over_gaps(appender);
                }
                wanted.retain(|(index, end, left)| *left > 0 && appender.partitions[*index].cursor.next < *end);
                let is_done = wanted.is_empty() || !has_room || progressed_at.elapsed() > PATIENCE;
                if let Client::Bulk(bulk) = client {
                    bulk.await_only(wanted.iter().map(|(index, end, _)| (*index, *end)));
                    bulk.serve(appender, if is_done { Duration::ZERO } else { patience })?;
                }
                if is_done {
                    return Ok(());
                }
                patience = PATIENCE;
                for (index, _, left) in &mut wanted {
                    let from = appender.partitions[*index].cursor.next;
                    let until_left = left.saturating_sub(run);
                    while has_room && *left > until_left && !appender.partitions[*index].is_paused() {
                        let mut goes_on = |block: &mut BlockBuilder| {
                            *left -= 1;
                            has_room = between(block);
                            has_room && *left > until_left
                        };
                        match client {
                            Client::Bulk(bulk) if bulk.has(*index) => bulk.take(*index, appender, block, goes_on)?,
                            Client::Bulk(_) => break,
                            Client::Librdkafka(librdkafka) => {
                                match librdkafka.take(Some(*index), Duration::ZERO, appender, block)? {
                                    true => goes_on(block),
                                    false => break,
                                }
                            }
                        };
                    }
                    if appender.partitions[*index].cursor.next != from {
                        progressed_at = Instant::now();
                        patience = Duration::ZERO;
                    }
                }
            }
        })
    }
}
