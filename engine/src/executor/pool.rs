//! The memory that an executor's queries share.

use std::fmt;

use datafusion::{
    common::{Result, resources_err},
    execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation},
};

/// An operator that spills first makes a sorted copy of all that it holds, and reserves nothing for that. So it has to
/// spill when it holds half of the pool.
#[derive(Debug)]
pub(super) struct QueryPool {
    pool: FairSpillPool,
    bytes: usize,
}

impl QueryPool {
    pub fn new(bytes: usize) -> Self {
        Self { pool: FairSpillPool::new(bytes), bytes }
    }
}

/// In the user's words, where DataFusion has names such as `ExternalSorterMerge[0]`.
fn part_of_query(consumer: &MemoryConsumer) -> &str {
    let parts = [("Join", "a join"), ("Aggregate", "an aggregate"), ("Sort", "a sort"), ("TopK", "a sort")];
    parts.into_iter().find(|(word, _)| consumer.name().contains(word)).map_or(consumer.name(), |(_, part)| part)
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(f)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.pool.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let must_spill = reservation.consumer().can_spill() && reservation.size() + additional > self.bytes / 2;
        if must_spill || self.pool.try_grow(reservation, additional).is_err() {
            let part = part_of_query(reservation.consumer());
            return resources_err!("{part} needs more than its share of the queries' {} MiB", self.bytes >> 20);
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
