//! A table's rows by key, on one executor: in memory if they fit easily, and else on its volume.

use std::{collections::HashMap, hash::BuildHasher, path::PathBuf, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, BinaryArray, BinaryBuilder, RecordBatch},
        buffer::NullBuffer,
        compute::concat_batches,
        datatypes::SchemaRef,
        row::{RowConverter, SortField},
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
use weir_formats::types::with_columns;
use weir_protocol::{Error, Subject, block};
use weir_state::{Index, IndexBuilder};

use super::TableJoinSpec;

/// Indexes stay in memory while the queries' pool is under this share full with them.
const POOL_SHARE: usize = 4;
/// Building one takes about so many times its rows.
const BUILDING_FACTOR: usize = 3;
/// About the most that is read from the volume for the rows of a stream at a time.
const FETCH_BYTES: usize = 4 << 20;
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
    Volume { index: Index, rows: RowConverter, schema: SchemaRef },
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
        let keys = KeyEncoder::new(&schema, spec)?;
        let converter =
            RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        let on_volume = |error: std::io::Error| Error::from(error).about(Subject::Table(spec.table.clone()));

        let mut gathered = Vec::new();
        let mut bytes = 0;
        let mut builder = None;
        for partition in 0..table.output_partitioning().partition_count() {
            let mut batches = table.execute(partition, context.clone())?;
            while let Some(rows) = batches.try_next().await? {
                bytes += block::size_of_rows(&rows) + 16 * rows.num_rows();
                gathered.push(rows);
                // Offsets in one batch have 32 bits.
                if builder.is_none() && (bytes * BUILDING_FACTOR > room.max(FETCH_BYTES / 4) || bytes > 1 << 30) {
                    builder = Some(IndexBuilder::new(&self.folder).map_err(on_volume)?);
                }
                let Some(builder) = &mut builder else { continue };
                for rows in gathered.drain(..) {
                    let values = converter.convert_columns(rows.columns())?;
                    for (key, value) in keys.encode(&rows, &spec.table_key)?.iter().zip(&values) {
                        key.map_or(Ok(()), |key| builder.add(key, value.data())).map_err(on_volume)?;
                    }
                }
            }
        }
        let place = match builder {
            Some(builder) => {
                memory.try_resize(BUILDING_FACTOR * builder.largest_group_bytes())?;
                let index = builder.finish().map_err(on_volume)?;
                memory.try_resize(index.memory())?;
                Place::Volume { index, rows: converter, schema }
            }
            None => {
                let rows = concat_batches(&schema, &std::mem::take(&mut gathered))?;
                let encoded = keys.encode(&rows, &spec.table_key)?;
                memory.try_resize(bytes + encoded.get_buffer_memory_size())?;
                Place::Memory(Arc::new(RowsByKey::new(rows, encoded)))
            }
        };
        Ok(TableIndex { keys, place, _memory: memory })
    }
}

impl TableIndex {
    /// Null for a key that matches nothing.
    pub fn keys_of(&self, rows: &RecordBatch, key: &[usize]) -> Result<BinaryArray> {
        self.keys.encode(rows, key)
    }

    /// The table's rows for as many of the first `keys` as fit, which is at least one, and how many those are.
    pub fn rows_for(&self, keys: &BinaryArray) -> Result<(Arc<RowsByKey>, usize)> {
        let (index, converter, schema) = match &self.place {
            Place::Memory(all) => return Ok((all.clone(), keys.len())),
            Place::Volume { index, rows, schema } => (index, rows, schema),
        };
        let mut count = keys.len();
        loop {
            let (mut found, mut values) = (BinaryBuilder::new(), BinaryBuilder::new());
            let is_whole = index.find(keys.iter().take(count).flatten(), |key, value| {
                found.append_value(key);
                values.append_value(value);
                count == 1 || found.values_slice().len() + values.values_slice().len() <= FETCH_BYTES
            });
            if is_whole.map_err(Error::from)? {
                let values = values.finish();
                let parser = converter.parser();
                let columns = converter.convert_rows(values.iter().flatten().map(|value| parser.parse(value)))?;
                let rows = with_columns(schema, columns, values.len())?;
                return Ok((Arc::new(RowsByKey::new(rows, found.finish())), count));
            }
            count = count.div_ceil(4);
        }
    }
}

/// Arrow's row format may change with its version, which is no matter here: an index ends with its epoch.
struct KeyEncoder {
    converter: RowConverter,
    nulls_match: bool,
}

impl KeyEncoder {
    fn new(table: &SchemaRef, spec: &TableJoinSpec) -> Result<Self> {
        let fields = spec.table_key.iter().map(|place| SortField::new(table.field(*place).data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, nulls_match: spec.nulls_match })
    }

    fn encode(&self, rows: &RecordBatch, key: &[usize]) -> Result<BinaryArray> {
        let columns: Vec<ArrayRef> = key.iter().map(|place| rows.column(*place).clone()).collect();
        let (offsets, bytes, _) = self.converter.convert_columns(&columns)?.try_into_binary()?.into_parts();
        let nulls = columns
            .iter()
            .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
        Ok(BinaryArray::try_new(offsets, bytes, nulls.filter(|_| !self.nulls_match))?)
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
