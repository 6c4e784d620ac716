//! A table's rows by key, on one executor: in memory if they fit easily, and else on its volume.

use std::{collections::HashMap, hash::BuildHasher, path::PathBuf, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, BinaryArray, RecordBatch},
        compute::concat_batches,
    },
    common::Result,
    execution::{
        TaskContext,
        memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation},
    },
    physical_plan::{ExecutionPlan, ExecutionPlanProperties},
};
use foldhash::fast::RandomState;
use futures::TryStreamExt;
use hashbrown::{HashTable, hash_table::Entry};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use weir_protocol::{Error, Subject, block};
use weir_state::{Bookmark, Search};

use super::TableJoinSpec;
use crate::exec::row_index::{KeyEncoder, PAGE_BYTES, RowIndex, RowIndexBuilder};

/// Indexes stay in memory while the queries' pool is under this share full with them.
const POOL_SHARE: usize = 4;
/// Building one takes about so many times its rows.
const BUILDING_FACTOR: usize = 3;
const NO_ROW: u32 = u32::MAX;

/// Those of one epoch.
pub struct TableIndexes {
    folder: PathBuf,
    by_id: Mutex<HashMap<u64, Arc<Version>>>,
}

struct Version {
    name: Option<String>,
    index: OnceCell<Arc<TableIndex>>,
}

pub(super) struct TableIndex {
    keys: KeyEncoder,
    place: Place,
    _memory: MemoryReservation,
}

enum Place {
    Memory(Arc<RowsByKey>),
    Volume(RowIndex),
}

/// The table's rows for some of the stream's.
pub(super) struct Fetched {
    pub rows: Arc<RowsByKey>,
    /// How many of the stream's rows they are for.
    pub count: usize,
    /// Set if that is one row, and the table has more for it.
    pub next: Option<Bookmark>,
}

impl TableIndexes {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, by_id: Mutex::default() }
    }

    /// Runs `table` only if this version has no index yet.
    pub(super) async fn get(
        &self,
        spec: &TableJoinSpec,
        table: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
    ) -> Result<Arc<TableIndex>> {
        let version = {
            let mut by_id = self.by_id.lock();
            if by_id.get(&spec.index_id).is_some_and(|known| known.name != spec.version) {
                by_id.remove(&spec.index_id);
            }
            let new = || Arc::new(Version { name: spec.version.clone(), index: OnceCell::new() });
            by_id.entry(spec.index_id).or_insert_with(new).clone()
        };
        let build = || async { self.build(spec, table, context).await.map(Arc::new) };
        version.index.get_or_try_init(build).await.cloned()
    }

    async fn build(
        &self,
        spec: &TableJoinSpec,
        table: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
    ) -> Result<TableIndex> {
        let schema = table.schema();
        let pool = context.memory_pool();
        let room = match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => (bytes / POOL_SHARE).saturating_sub(pool.reserved()),
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let memory = MemoryConsumer::new(format!("the table {}", spec.table)).register(pool);
        let types = spec.table_key.iter().map(|place| schema.field(*place).data_type().clone());
        let keys = KeyEncoder::new(types, spec.nulls_match)?;
        let on_volume = |error: Error| error.about(Subject::Table(spec.table.clone()));

        let mut gathered = Vec::new();
        let mut bytes = 0;
        let mut builder = None;
        for partition in 0..table.output_partitioning().partition_count() {
            let mut batches = table.execute(partition, context.clone())?;
            while let Some(rows) = batches.try_next().await? {
                bytes += block::size_of_rows(&rows) + 16 * rows.num_rows();
                gathered.push(rows);
                // Offsets in one batch have 32 bits.
                if builder.is_none() && (bytes * BUILDING_FACTOR > room.max(PAGE_BYTES) || bytes > 1 << 30) {
                    builder = Some(RowIndexBuilder::new(&self.folder, schema.clone()).map_err(on_volume)?);
                }
                let Some(builder) = &mut builder else { continue };
                for rows in gathered.drain(..) {
                    builder.add(&keys_of(&keys, &rows, &spec.table_key)?, &rows).map_err(on_volume)?;
                }
            }
        }
        let (place, bytes) = match builder {
            Some(builder) => {
                let index = builder.finish().map_err(on_volume)?;
                let bytes = index.memory();
                (Place::Volume(index), bytes)
            }
            None => {
                let rows = concat_batches(&schema, &std::mem::take(&mut gathered))?;
                let encoded = keys_of(&keys, &rows, &spec.table_key)?;
                let bytes = bytes + encoded.get_buffer_memory_size();
                (Place::Memory(Arc::new(RowsByKey::new(rows, encoded))), bytes)
            }
        };
        // It must not fail for what other queries hold just now. Those spill to make room.
        memory.grow(bytes);
        Ok(TableIndex { keys, place, _memory: memory })
    }
}

fn keys_of(encoder: &KeyEncoder, rows: &RecordBatch, key: &[usize]) -> Result<BinaryArray> {
    let columns: Vec<ArrayRef> = key.iter().map(|place| rows.column(*place).clone()).collect();
    Ok(encoder.encode(&columns)?)
}

impl TableIndex {
    /// Null for a key that matches nothing.
    pub fn keys_of(&self, rows: &RecordBatch, key: &[usize]) -> Result<BinaryArray> {
        keys_of(&self.keys, rows, key)
    }

    /// For as many of the first `keys` as fit in a page, which is at least one. `from` goes on with the first alone.
    pub fn rows_for(&self, keys: &BinaryArray, from: Option<Bookmark>, needs_one: bool) -> Result<Fetched> {
        let index = match &self.place {
            Place::Memory(all) => return Ok(Fetched { rows: all.clone(), count: keys.len(), next: None }),
            Place::Volume(index) => index,
        };
        let mut count = if from.is_some() { 1 } else { keys.len() };
        loop {
            let search = Search::new(keys.iter().take(count).flatten(), needs_one);
            let page = index.find(&search, from.unwrap_or_default())?;
            if page.next.is_none() || count == 1 {
                return Ok(Fetched { rows: Arc::new(RowsByKey::new(page.rows, page.keys)), count, next: page.next });
            }
            count = count.div_ceil(4);
        }
    }
}

/// Rows in memory, chained by key.
pub(super) struct RowsByKey {
    pub rows: RecordBatch,
    keys: BinaryArray,
    hasher: RandomState,
    /// Each key's first row, and each row's next.
    first: HashTable<u32>,
    next: Vec<u32>,
}

impl RowsByKey {
    fn new(rows: RecordBatch, keys: BinaryArray) -> Self {
        let hasher = RandomState::default();
        let mut first = HashTable::with_capacity(keys.len());
        let mut next = vec![NO_ROW; keys.len()];
        for row in (0..keys.len()).rev().filter(|row| keys.is_valid(*row)) {
            let key = keys.value(row);
            let rehash = |known: &u32| hasher.hash_one(keys.value(*known as usize));
            match first.entry(hasher.hash_one(key), |known| keys.value(*known as usize) == key, rehash) {
                Entry::Occupied(known) => next[row] = std::mem::replace(known.into_mut(), row as u32),
                Entry::Vacant(vacant) => _ = vacant.insert(row as u32),
            }
        }
        Self { rows, keys, hasher, first, next }
    }

    #[inline]
    pub fn first(&self, key: &[u8]) -> Option<u32> {
        self.first.find(self.hasher.hash_one(key), |known| self.keys.value(*known as usize) == key).copied()
    }

    #[inline]
    pub fn next(&self, row: u32) -> Option<u32> {
        Some(self.next[row as usize]).filter(|next| *next != NO_ROW)
    }
}
