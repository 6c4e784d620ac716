//! Gives rows their ids, and finds a row's record again by its id.

use std::sync::Arc;

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt64Array},
    compute::filter_record_batch,
    datatypes::{DataType, Field, Int64Type, Schema, UInt64Type},
};
use weir_crds::{Positions, SourceFormat, Topics};
use weir_formats::{Located, Origin, Record, RowPositions, encode};
use weir_protocol::{Result, internal};

use super::{
    Executor,
    epoch::{Epoch, SourceInput},
    scan::Contents,
};
use crate::exec::{
    InputSplit, PANE,
    guard::{ROW_ID, RowId},
};

/// Messages that are decoded as they are fetched cannot be read again from a block, so their rows keep these.
const PARTITION: &str = "weir partition";
const OFFSET: &str = "weir offset";
/// Null where the source lists its topics, since the partition then tells which it is.
const TOPIC: &str = "weir topic";

/// What decoded rows get beside their columns.
#[derive(Clone, Copy)]
pub(super) enum Marks {
    None,
    /// Counting from this one.
    Ids(RowId),
    Offsets,
}

impl Marks {
    /// `first` is the place of the block's first record in its split.
    pub fn columns(self, rows: usize, located: &Located<'_>, first: usize) -> Vec<(&'static str, ArrayRef)> {
        match self {
            Self::None => Vec::new(),
            Self::Ids(base) => {
                let ids = (0..rows).map(|row| base.0 + (first + located.record(row)) as u64);
                vec![(ROW_ID, Arc::new(UInt64Array::from_iter_values(ids)))]
            }
            Self::Offsets => vec![
                (PARTITION, Arc::new(UInt64Array::from_iter_values((0..rows).map(|row| located.key(row))))),
                (OFFSET, Arc::new(Int64Array::from_iter_values((0..rows).map(|row| located.order(row))))),
                match located.has_listed_topics() {
                    true => (TOPIC, Arc::new(StringArray::new_null(rows))),
                    false => (TOPIC, Arc::new(StringArray::from_iter_values((0..rows).map(|row| located.topic(row))))),
                },
            ],
        }
    }

    pub fn offset_fields() -> [Field; 3] {
        [(PARTITION, DataType::UInt64), (OFFSET, DataType::Int64), (TOPIC, DataType::Utf8)]
            .map(|(name, data_type)| Field::new(name, data_type, true))
    }
}

pub(super) fn with_more_columns(rows: RecordBatch, more: Vec<(&str, ArrayRef)>) -> Result<RecordBatch> {
    if more.is_empty() {
        return Ok(rows);
    }
    let mut fields = rows.schema_ref().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    for (name, column) in more {
        fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
        columns.push(column);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// Gives an id to each of a split's rows that has brought none along, and leaves out the `excluded`.
pub(super) fn identify(batches: Vec<RecordBatch>, mut next: RowId, excluded: &[RowId]) -> Result<Vec<RecordBatch>> {
    let identify = |mut rows: RecordBatch| {
        let own = next.0..next.0 + rows.num_rows() as u64;
        next = RowId(own.end);
        let ids = match rows.schema_ref().index_of(ROW_ID).ok().map(|place| rows.remove_column(place)) {
            None => UInt64Array::from_iter_values(own),
            Some(ids) if ids.null_count() == 0 => ids.as_primitive::<UInt64Type>().clone(),
            Some(ids) => ids.as_primitive::<UInt64Type>().iter().zip(own).map(|(id, own)| id.unwrap_or(own)).collect(),
        };
        let rows = with_more_columns(rows, vec![(ROW_ID, Arc::new(ids.clone()))])?;
        if excluded.is_empty() {
            return Ok(rows);
        }
        Ok(filter_record_batch(
            &rows,
            &BooleanArray::from_unary(&ids, |id| excluded.binary_search(&RowId(id)).is_err()),
        )?)
    };
    batches.into_iter().map(identify).collect()
}

/// A split that has been read again for the sake of its bad rows.
pub(super) struct Reread {
    batches: Vec<RecordBatch>,
    /// Set if the batches are blocks, and not rows.
    origin: Option<Origin>,
    source: Option<Arc<SourceInput>>,
    /// The topics of a source that lists them.
    topics: Vec<String>,
    /// The file that the rows are of.
    file: Option<String>,
}

impl Executor {
    /// The split that holds the row.
    pub(super) async fn reread(&self, epoch: &Epoch, batch: u64, id: RowId) -> Result<Reread> {
        let scan = epoch.with_bad_rows(batch, |log| log.scans.get(&id.input()).cloned());
        let scan = scan.ok_or_else(|| internal!("a row is of no scan"))?;
        let (batches, origin) = match self.contents(epoch, &scan, id.split()).await? {
            Contents::Rows(rows) => (rows, None),
            Contents::Blocks { records, origin, .. } => (records, Some(origin.clone())),
        };
        let settings = self.job.spec.sources.iter().find(|source| scan.stream.name() == Some(&source.name));
        // The rows of a test are entered too.
        let has_files = settings.is_some_and(|source| source.format == Some(SourceFormat::Parquet));
        let settings = settings.map(|source| source.connector.settings());
        let topics = match settings.map(|settings| settings.positions()) {
            Some(Positions::Topics { topics: Topics::Listed(topics), .. }) => topics.to_vec(),
            _ => Vec::new(),
        };
        let file = match &scan.input.splits[id.split()].1 {
            InputSplit::Entered { partition, .. } if has_files => Some(partition.clone()),
            _ => None,
        };
        Ok(Reread { batches, origin, source: epoch.source(&scan.stream).ok().cloned(), topics, file })
    }
}

impl Reread {
    fn find(&self, mut record: usize) -> Option<(&RecordBatch, usize)> {
        for batch in &self.batches {
            if record < batch.num_rows() {
                return Some((batch, record));
            }
            record -= batch.num_rows();
        }
        None
    }

    /// A row that has no record any more is given as JSON.
    pub fn record(&self, record: usize) -> Result<Record> {
        let lost = || internal!("a bad row is not in its split");
        let (batch, row) = self.find(record).ok_or_else(lost)?;
        if let (Some(origin), Some(source)) = (&self.origin, &self.source) {
            return source.decoder.record(batch, row, origin).ok_or_else(lost);
        }
        let is_shown = |place: &usize| {
            ![ROW_ID, PANE, PARTITION, OFFSET, TOPIC].contains(&batch.schema_ref().field(*place).name().as_str())
        };
        let shown: Vec<usize> = (0..batch.num_columns()).filter(is_shown).collect();
        let payload = encode::evidence(&batch.slice(row, 1).project(&shown)?)?.value(0).to_vec();
        let offset = self.offset(batch, row).map(|(topic, partition, offset)| format!("{topic}/{partition}/{offset}"));
        Ok(Record { position: offset.or(self.file.clone()), key: None, payload: Some(payload) })
    }

    /// Where the record lies in its source, in words.
    pub fn place(&self, record: usize) -> Option<String> {
        let (batch, row) = self.find(record)?;
        if let (Some(origin), Some(source)) = (&self.origin, &self.source) {
            return source.decoder.place(batch, row, origin);
        }
        match self.offset(batch, row) {
            Some((topic, partition, offset)) => Some(format!("topic {topic}, partition {partition}, offset {offset}")),
            None => self.file.as_ref().map(|file| format!("in {file}")),
        }
    }

    /// With its topic and its partition.
    fn offset<'a>(&'a self, rows: &'a RecordBatch, row: usize) -> Option<(&'a str, u32, i64)> {
        let key = rows.column_by_name(PARTITION)?.as_primitive_opt::<UInt64Type>()?.value(row);
        let offset = rows.column_by_name(OFFSET)?.as_primitive_opt::<Int64Type>()?.value(row);
        let names = rows.column_by_name(TOPIC)?.as_string_opt::<i32>()?;
        let topic = if names.is_valid(row) { names.value(row) } else { self.topics.get((key >> 32) as usize)? };
        Some((topic, key as u32, offset))
    }
}
