//! Makes numbered rows. They are dealt round a fixed number of partitions, so that readers can share them.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use weir_crds::GeneratorSource;
use weir_protocol::{
    block::BlockBuilder,
    now_ms,
    partition::GENERATOR_PARTITIONS,
    wire::{Assignment, Schedule, Span},
};

use crate::source::{Connector, Cursor, Demand, Flow, ReadError};

/// Unix time without the wall clock's steps, each of which would make a flood of rows or a silence.
pub fn clock_ms() -> i64 {
    static ORIGIN: LazyLock<(Instant, i64)> = LazyLock::new(|| (Instant::now(), now_ms()));
    let (began, began_ms) = *ORIGIN;
    began_ms + began.elapsed().as_millis() as i64
}

/// How many rows have fallen due. `None`: there is no end to them.
pub fn rows_due(count: Option<i64>, schedule: Option<&Schedule>, now_ms: i64) -> Option<i64> {
    let by_time = schedule.map(|schedule| {
        let rows = (now_ms - schedule.time_ms) as f64 * schedule.rate / 1e3;
        schedule.id.saturating_add(rows.floor() as i64).saturating_add(1).max(0)
    });
    by_time.into_iter().chain(count).min()
}

/// The offset at which a partition ends when there are `rows` in all.
pub fn end_offset(rows: i64, partition: i64) -> i64 {
    rows / GENERATOR_PARTITIONS + i64::from(partition < rows % GENERATOR_PARTITIONS)
}

pub(super) struct Generator {
    count: Option<i64>,
    schedule: Option<Schedule>,
    cursors: Vec<Cursor>,
    /// Each cursor's next row, so that rows come out in order.
    upcoming: BinaryHeap<Reverse<(i64, usize)>>,
}

impl Generator {
    pub(super) fn new(settings: &GeneratorSource, assignment: &Assignment) -> Self {
        let cursors: Vec<Cursor> =
            assignment.partitions.iter().map(|(name, offset)| Cursor::new(name, *offset)).collect();
        let upcoming = cursors.iter().enumerate().filter_map(|(index, cursor)| {
            Some(Reverse((cursor.next * GENERATOR_PARTITIONS + cursor.partition.parse::<i64>().ok()?, index)))
        });
        Self { count: settings.count, schedule: assignment.schedule, upcoming: upcoming.collect(), cursors }
    }

    /// A row that is made again after a recovery gets the same time.
    fn due_ms(&self, id: i64) -> Option<i64> {
        self.schedule.map(|schedule| schedule.time_ms + ((id - schedule.id) as f64 * 1e3 / schedule.rate) as i64)
    }
}

impl Connector for Generator {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let now = clock_ms();
        let due = rows_due(self.count, self.schedule.as_ref(), now).unwrap_or(i64::MAX);
        let mut taken = 0;
        while let Some(Reverse((id, index))) = self.upcoming.peek().copied() {
            if id >= due || !demand.allows(taken, block) {
                break;
            }
            block.value(None).offset(id).time(Some(self.due_ms(id).unwrap_or(now)));
            self.cursors[index].next += 1;
            if let Some(mut first) = self.upcoming.peek_mut() {
                first.0.0 += GENERATOR_PARTITIONS;
            }
            taken += 1;
        }
        if taken == 0 {
            std::thread::sleep(demand.patience.min(Duration::from_millis(20)));
        }
        Ok(Flow::Open)
    }

    fn take_spans(&mut self) -> Vec<Span> {
        self.cursors.iter_mut().filter_map(Cursor::take_span).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_fall_due_at_the_rate_up_to_the_count() {
        let schedule = Schedule { id: 0, time_ms: 1_000, rate: 10.0 };
        let due = |count, now| rows_due(count, Some(&schedule), now);
        assert_eq!([due(None, 0), due(None, 1_000), due(None, 2_050), due(Some(5), 2_050)], [0, 1, 11, 5].map(Some));
        assert_eq!(rows_due(None, None, 0), None);
    }

    #[test]
    fn partitions_share_every_row_once() {
        for rows in [0, 1, 63, 64, 65, 1_000] {
            assert_eq!((0..GENERATOR_PARTITIONS).map(|partition| end_offset(rows, partition)).sum::<i64>(), rows);
        }
    }
}
