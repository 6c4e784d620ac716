//! Finds the kept rows of a join by their keys, through indexes of the files that this executor has copies of.
//!
//! Nothing is indexed before a lookup asks for it, and each lookup indexes only so much. A file without an index is
//! handed back whole, so a failure here costs only time.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, UInt32Array},
        compute::filter_record_batch,
        datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type},
    },
    common::DFSchema,
    logical_expr::ExprSchemable,
    physical_expr::PhysicalExpr,
};
use weir_formats::types::{conform, convert};
use weir_protocol::{ErrorKind, Result, Timestamp, internal};
use weir_state::{Bookmark, Search};

use super::{
    Executor,
    epoch::Epoch,
    keep::{Lifetime, RowFileWriter},
    panes::panes_of,
};
use crate::{
    exec::{
        InputSplit, Peer, evaluator,
        row_index::{KeyEncoder, RowIndex, RowIndexBuilder},
        task::{FindMatches, KeptSplit},
    },
    steps::{Lookup, StoreKey},
};

/// Fewer rows are not worth an index, and more would hold up their batch.
const LEAST_ROWS: u64 = 4_000;
const MOST_ROWS: u64 = 1_000_000;
/// So many indexes of about one size become one.
const FAN_IN: u64 = 8;
/// The filters of one key's indexes take at most this share of the queries' budget.
const MEMORY_SHARE: u64 = 4;

/// Of one step.
pub(super) struct KeptIndexes {
    /// For each lookup: the key of its probes, and its place in `stores`.
    lookups: Vec<(KeyReader, usize)>,
    stores: Vec<IndexedStore>,
}

/// A store, by one key.
struct IndexedStore {
    key: KeyReader,
    segments: Vec<Segment>,
    has_failed: bool,
}

/// An index of some files. Its rows end in their file's place among those.
struct Segment {
    files: Vec<String>,
    index: RowIndex,
}

struct KeyReader {
    schema: SchemaRef,
    values: Vec<(Arc<dyn PhysicalExpr>, DataType)>,
    encoder: KeyEncoder,
}

/// By name: the files to search, each with its rows and the last of its panes that is gone.
type Files<'a> = HashMap<&'a str, (u64, Timestamp)>;

impl KeptIndexes {
    /// Call it on a large stack.
    pub fn new(lookups: &[Lookup]) -> Result<Self> {
        let mut keys: Vec<&StoreKey> = Vec::new();
        let mut indexes = Self { lookups: Vec::new(), stores: Vec::new() };
        for Lookup { probe_key, kept_key, .. } in lookups {
            let place = keys.iter().position(|known| *known == kept_key).unwrap_or(keys.len());
            if place == keys.len() {
                keys.push(kept_key);
                indexes.stores.push(IndexedStore {
                    key: KeyReader::new(kept_key)?,
                    segments: Vec::new(),
                    has_failed: false,
                });
            }
            indexes.lookups.push((KeyReader::new(probe_key)?, place));
        }
        Ok(indexes)
    }
}

impl KeyReader {
    fn new(key: &StoreKey) -> Result<Self> {
        let schema = DFSchema::try_from(key.schema.clone())?;
        let values =
            key.values.iter().map(|value| Ok((evaluator(value.clone(), schema.clone())?, value.get_type(&schema)?)));
        let values: Vec<_> = values.collect::<Result<_>>()?;
        let encoder = KeyEncoder::new(values.iter().map(|(_, data_type)| data_type.clone()), false)?;
        Ok(Self { schema: key.schema.clone(), values, encoder })
    }

    /// `rows` have its schema. It may fail on a row that the query itself filters out, or sets aside.
    fn read(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let values = self
            .values
            .iter()
            .map(|(value, data_type)| Ok(convert(&value.evaluate(rows)?.into_array(rows.num_rows())?, data_type)?));
        self.encoder.encode(&values.collect::<Result<Vec<ArrayRef>>>()?)
    }
}

impl Executor {
    pub(super) async fn find_matches(&self, epoch: &Epoch, batch: u64, task: FindMatches) -> Result<Vec<KeptSplit>> {
        let mut indexes =
            epoch.kept_indexes.get(&task.step).ok_or_else(|| internal!("it has no lookups"))?.lock().await;
        let KeptIndexes { lookups, stores } = &mut *indexes;
        let (probe_key, store) = lookups.get(task.lookup).ok_or_else(|| internal!("it has no such lookup"))?;
        let store = &mut stores[*store];
        let files: Files<'_> = task.kept.iter().filter_map(file_of).collect();
        store.segments.retain(|segment| segment.files.iter().any(|file| files.contains_key(file.as_str())));
        match self.index_more(epoch, store, &files).await {
            Err(error) if error.kind() == ErrorKind::DataLoss => return Err(error),
            Err(error) => {
                tracing::warn!("step {}: batches read all its kept rows, which cannot be indexed: {error}", task.step);
                store.has_failed = true;
            }
            Ok(()) => {}
        }
        if store.segments.is_empty() {
            return Ok(task.kept);
        }
        let Some(keys) = self.probe_keys(epoch, probe_key, &task.probes).await? else { return Ok(task.kept) };

        let search = Search::new(keys.iter().flat_map(|keys| keys.iter().flatten()), false);
        let mut found = RowFileWriter::new(self, epoch, batch, Lifetime::Round);
        for segment in &store.segments {
            segment.find(&search, &files, &mut found)?;
        }
        let indexed = store.indexed();
        let whole = task.kept.iter().filter(|kept| file_of(kept).is_none_or(|(file, _)| !indexed.contains(file)));
        let found = found.finish()?.into_iter();
        let found = found.map(|kept| KeptSplit { split: InputSplit::Rows { file: kept.file }, rows: kept.rows });
        Ok(found.chain(whole.cloned()).collect())
    }

    /// `None` if the key of a row cannot be worked out.
    async fn probe_keys(
        &self,
        epoch: &Epoch,
        key: &KeyReader,
        probes: &[(Peer, InputSplit)],
    ) -> Result<Option<Vec<BinaryArray>>> {
        let mut keys = Vec::new();
        for (peer, split) in probes {
            let batches = match split {
                InputSplit::Rows { file } => self.rows_of(epoch, peer, file).await?,
                _ => self.panes(epoch, Some(peer), split).await?,
            };
            for rows in batches {
                let Ok(read) = key.read(&conform(&rows, &key.schema)?) else { return Ok(None) };
                keys.push(read);
            }
        }
        Ok(Some(keys))
    }

    async fn index_more(&self, epoch: &Epoch, store: &mut IndexedStore, files: &Files<'_>) -> Result<()> {
        let memory: usize = store.segments.iter().map(|segment| segment.index.memory()).sum();
        if store.has_failed || memory as u64 > self.budgets.query_pool / MEMORY_SHARE {
            return Ok(());
        }
        let chosen = store.take_files_to_index(files);
        if chosen.is_empty() {
            return Ok(());
        }
        let place = Arc::new(Field::new("weir file", DataType::UInt32, false));
        let schema = Arc::new(Schema::new([&store.key.schema.fields()[..], &[place]].concat()));
        let mut builder = RowIndexBuilder::new(epoch.folder(), schema.clone())?;
        for (file, place) in chosen.iter().zip(0..) {
            for rows in self.stored_rows(epoch, None, file).await? {
                let rows = conform(&rows, &store.key.schema)?;
                let places: ArrayRef = Arc::new(UInt32Array::from_value(place, rows.num_rows()));
                let placed = RecordBatch::try_new(schema.clone(), [rows.columns(), &[places]].concat())?;
                builder.add(&store.key.read(&rows)?, &placed)?;
            }
            tokio::task::yield_now().await;
        }
        let index = tokio::task::spawn_blocking(move || builder.finish()).await??;
        store.segments.push(Segment { files: chosen, index });
        Ok(())
    }
}

fn file_of(kept: &KeptSplit) -> Option<(&str, (u64, Timestamp))> {
    let InputSplit::Panes { file, after, .. } = &kept.split else { return None };
    Some((file, (kept.rows, *after)))
}

impl IndexedStore {
    fn indexed(&self) -> HashSet<&str> {
        self.segments.iter().flat_map(|segment| &segment.files).map(String::as_str).collect()
    }

    /// Those that have no index, and with them those of small segments, which it drops.
    fn take_files_to_index(&mut self, files: &Files<'_>) -> Vec<String> {
        let indexed = self.indexed();
        let mut loose: Vec<&str> = files.keys().copied().filter(|file| !indexed.contains(file)).collect();
        // Names sort by age, and files of one age leave together.
        loose.sort_unstable();
        let mut rows = 0;
        let mut chosen = Vec::new();
        for file in loose {
            if rows >= MOST_ROWS {
                break;
            }
            rows += files[file].0;
            chosen.push(file.to_owned());
        }
        if rows < LEAST_ROWS {
            return Vec::new();
        }
        let rows_in = |segment: &Segment| -> u64 {
            segment.files.iter().filter_map(|file| files.get(file.as_str())).map(|(rows, _)| rows).sum()
        };
        loop {
            let limit = rows * FAN_IN / 2;
            let small: Vec<u64> = self.segments.iter().map(rows_in).filter(|rows| *rows < limit).collect();
            rows += small.iter().sum::<u64>();
            if small.len() as u64 + 1 < FAN_IN || rows > MOST_ROWS {
                return chosen;
            }
            let merged = self.segments.extract_if(.., |segment| rows_in(segment) < limit);
            chosen.extend(merged.flat_map(|segment| segment.files).filter(|file| files.contains_key(file.as_str())));
        }
    }
}

impl Segment {
    fn find(&self, search: &Search<'_>, files: &Files<'_>, found: &mut RowFileWriter<'_>) -> Result<()> {
        let gone_until = |file: &String| files.get(file.as_str()).map_or(Timestamp::MAX, |(_, after)| *after);
        let mut bookmark = Some(Bookmark::default());
        while let Some(from) = bookmark {
            let mut page = self.index.find(search, from)?;
            bookmark = page.next;
            let places = page.rows.remove_column(page.rows.num_columns() - 1);
            let places = places.as_primitive::<UInt32Type>().values();
            let panes = panes_of(&page.rows)?.values();
            let is_live = |(place, pane): (&u32, &i64)| Some(*pane > gone_until(&self.files[*place as usize]).0);
            let is_live: BooleanArray = places.iter().zip(panes).map(is_live).collect();
            found.add(filter_record_batch(&page.rows, &is_live)?)?;
        }
        Ok(())
    }
}
