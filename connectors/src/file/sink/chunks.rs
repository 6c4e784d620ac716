//! Cuts rows into chunks: runs of one folder's file, encoded so that they need only be joined. Parquet stays rows.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, BinaryArray, RecordBatch, UInt32Array},
        compute::{CastOptions, cast_with_options, take_record_batch},
        datatypes::{DataType, FieldRef, SchemaRef, TimeUnit},
        error::ArrowError,
    },
    parquet::arrow::ArrowWriter,
};
use weir_crds::{CsvOptions, FileSink, SinkFormat};
use weir_formats::{encode, folders};

use crate::sink::staged::Pairs;

/// Notes that go with chunks: the file's extension, and the text that it begins with.
pub(super) const EXTENSION: &str = "extension";
pub(super) const HEADER: &str = "header";
pub(super) const PARQUET: &str = "parquet";
/// The note on rows that become Parquet: their sink's `partitionBy`, as JSON.
pub(super) const PARTITION_BY: &str = "partitionBy";

pub(super) struct Chunker {
    format: SinkFormat,
    csv: CsvOptions,
    partition_by: Vec<String>,
    chunk_bytes: usize,
}

impl Chunker {
    pub fn new(settings: &weir_crds::Sink, file: &FileSink, chunk_bytes: usize) -> Self {
        let format = settings.format.unwrap_or_default();
        let csv = settings.csv.clone().unwrap_or_default();
        Self { format, csv, partition_by: file.partition_by.clone(), chunk_bytes }
    }

    pub fn notes(&self, schema: &SchemaRef) -> Result<HashMap<String, String>, ArrowError> {
        let extension = match self.format {
            SinkFormat::Json => "jsonl",
            SinkFormat::Text => "txt",
            SinkFormat::Csv => "csv",
            SinkFormat::Parquet => {
                return Ok([(PARTITION_BY.to_owned(), serde_json::json!(self.partition_by).to_string())].into());
            }
            SinkFormat::Avro | SinkFormat::Protobuf => {
                return Err(ArrowError::InvalidArgumentError(format!("{:?} is for kafka", self.format)));
            }
        };
        let mut notes = HashMap::from([(EXTENSION.to_owned(), extension.to_owned())]);
        if self.format == SinkFormat::Csv && self.csv.header.unwrap_or(true) {
            let header =
                encode::csv(&contents(&RecordBatch::new_empty(schema.clone()), &self.partition_by)?, &self.csv, true)?;
            notes.insert(HEADER.to_owned(), String::from_utf8_lossy(&header).into_owned());
        }
        Ok(notes)
    }

    pub fn is_parquet(&self) -> bool {
        self.format == SinkFormat::Parquet
    }

    /// Each chunk of a text, with the number of its rows.
    pub fn chunks(&self, batch: &RecordBatch) -> Result<Vec<(Pairs, usize)>, ArrowError> {
        let contents = contents(batch, &self.partition_by)?;
        let mut chunks = Vec::new();
        if self.partition_by.is_empty() {
            return self.cut("", &contents, &mut chunks).map(|()| chunks);
        }
        for (folder, rows) in folders(batch, &self.partition_by)? {
            self.cut(&folder, &take_record_batch(&contents, &UInt32Array::from(rows))?, &mut chunks)?;
        }
        Ok(chunks)
    }

    /// All rows of a file get one schema, with times as UTC microseconds, which is what Spark reads. The columns that
    /// name folders keep their types, and so their text.
    pub fn for_parquet(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        folders(batch, &self.partition_by)?;
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let convert = |(field, column): (&FieldRef, &ArrayRef)| {
            let field = if self.partition_by.contains(field.name()) { field.clone() } else { portable(field) };
            Ok((field.name().clone(), cast_with_options(column, field.data_type(), &strictly)?, true))
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(convert);
        RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>, ArrowError>>()?)
    }

    /// Fails if rows like `row` cannot be written.
    pub fn rehearse(&self, row: &RecordBatch) -> Result<(), ArrowError> {
        if !self.is_parquet() {
            return self.chunks(row).map(drop);
        }
        let schema = contents(&self.for_parquet(row)?, &self.partition_by)?.schema();
        Ok(ArrowWriter::try_new(std::io::sink(), schema, None).map(drop)?)
    }

    fn cut(&self, folder: &str, rows: &RecordBatch, chunks: &mut Vec<(Pairs, usize)>) -> Result<(), ArrowError> {
        let count = rows.num_rows();
        if count == 0 {
            return Ok(());
        }
        let chunk = match self.format {
            SinkFormat::Csv => encode::csv(rows, &self.csv, false)?,
            format => encode::lines(&encode::records(format, rows)?),
        };
        if chunk.len() > self.chunk_bytes && count > 1 {
            self.cut(folder, &rows.slice(0, count / 2), chunks)?;
            return self.cut(folder, &rows.slice(count / 2, count - count / 2), chunks);
        }
        chunks.push((
            Pairs::new(BinaryArray::from_vec(vec![folder.as_bytes()]), BinaryArray::from_vec(vec![&chunk])),
            count,
        ));
        Ok(())
    }
}

/// The columns that are not in the folders' names.
pub(super) fn contents(batch: &RecordBatch, partition_by: &[String]) -> Result<RecordBatch, ArrowError> {
    let fields = batch.schema_ref().fields();
    let kept: Vec<usize> = (0..fields.len()).filter(|index| !partition_by.contains(fields[*index].name())).collect();
    if kept.is_empty() {
        return Err(ArrowError::InvalidArgumentError(
            "partitionBy takes every column; leave one for the files".to_owned(),
        ));
    }
    batch.project(&kept)
}

/// The rows of each folder.
pub(super) fn folders(batch: &RecordBatch, partition_by: &[String]) -> Result<BTreeMap<String, Vec<u32>>, ArrowError> {
    if partition_by.is_empty() {
        return Ok([(String::new(), (0..batch.num_rows() as u32).collect())].into());
    }
    let columns = partition_by.iter().map(|name| encode::bytes(batch.column(batch.schema().index_of(name)?)));
    let columns = columns.collect::<Result<Vec<BinaryArray>, ArrowError>>()?;
    let (mut folders, mut folder) = (BTreeMap::<String, Vec<u32>>::new(), String::new());
    for row in 0..columns.first().map_or(0, Array::len) {
        folder.clear();
        for (name, column) in partition_by.iter().zip(&columns) {
            folders::push(&mut folder, name, column.value(row))
                .map_err(|error| ArrowError::InvalidArgumentError(error.to_string()))?;
        }
        match folders.get_mut(&folder) {
            Some(rows) => rows.push(row as u32),
            None => drop(folders.insert(folder.clone(), vec![row as u32])),
        }
    }
    Ok(folders)
}

fn portable(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(portable(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(portable).collect()),
        DataType::Map(entries, sorted) => DataType::Map(portable(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
