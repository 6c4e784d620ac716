//! Cuts rows into chunks: runs of one folder's file, encoded so that they need only be joined.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::{Array, BinaryArray, RecordBatch, UInt32Array},
        compute::{CastOptions, cast_with_options, take_record_batch},
        datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit},
        error::ArrowError,
    },
    parquet::arrow::ArrowWriter,
};
use weir_crds::{CsvOptions, FileSink, SinkFormat};
use weir_formats::{encode, folders};
use weir_protocol::{block, envelope::Kind};

use crate::sink::staged::Pairs;

/// Notes that go with chunks: the file's extension, and the text that it begins with.
pub(super) const EXTENSION: &str = "extension";
pub(super) const HEADER: &str = "header";
/// Its chunks are Arrow streams, which become Parquet when the file is built.
pub(super) const PARQUET: &str = "parquet";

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
            SinkFormat::Parquet => PARQUET,
            SinkFormat::Avro | SinkFormat::Protobuf => {
                return Err(ArrowError::InvalidArgumentError(format!("{:?} is for kafka", self.format)));
            }
        };
        let mut notes = HashMap::from([(EXTENSION.to_owned(), extension.to_owned())]);
        if self.format == SinkFormat::Csv && self.csv.header.unwrap_or(true) {
            let header = encode::csv(&self.contents(&RecordBatch::new_empty(schema.clone()))?, &self.csv, true)?;
            notes.insert(HEADER.to_owned(), String::from_utf8_lossy(&header).into_owned());
        }
        Ok(notes)
    }

    /// Each chunk, with the number of its rows.
    pub fn chunks(&self, batch: &RecordBatch) -> Result<Vec<(Pairs, usize)>, ArrowError> {
        let contents = self.contents(batch)?;
        let mut chunks = Vec::new();
        if self.partition_by.is_empty() {
            self.cut("", &contents, &mut chunks)?;
        }
        for (folder, rows) in self.folders(batch)? {
            self.cut(&folder, &take_record_batch(&contents, &UInt32Array::from(rows))?, &mut chunks)?;
        }
        Ok(chunks)
    }

    pub fn rehearse_parquet(&self, schema: &SchemaRef) -> Result<(), ArrowError> {
        if self.format == SinkFormat::Parquet {
            let empty = for_parquet(&self.contents(&RecordBatch::new_empty(schema.clone()))?)?;
            ArrowWriter::try_new(std::io::sink(), empty.schema(), None)?;
        }
        Ok(())
    }

    /// The columns that are not in the folders' names.
    fn contents(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let fields = batch.schema_ref().fields();
        let kept: Vec<usize> =
            (0..fields.len()).filter(|index| !self.partition_by.contains(fields[*index].name())).collect();
        if kept.is_empty() {
            return Err(ArrowError::InvalidArgumentError(
                "partitionBy takes every column; leave one for the files".to_owned(),
            ));
        }
        batch.project(&kept)
    }

    fn folders(&self, batch: &RecordBatch) -> Result<BTreeMap<String, Vec<u32>>, ArrowError> {
        let columns = self.partition_by.iter().map(|name| encode::bytes(batch.column(batch.schema().index_of(name)?)));
        let columns = columns.collect::<Result<Vec<BinaryArray>, ArrowError>>()?;
        let (mut folders, mut folder) = (BTreeMap::<String, Vec<u32>>::new(), String::new());
        for row in 0..columns.first().map_or(0, Array::len) {
            folder.clear();
            for (name, column) in self.partition_by.iter().zip(&columns) {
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

    fn cut(&self, folder: &str, rows: &RecordBatch, chunks: &mut Vec<(Pairs, usize)>) -> Result<(), ArrowError> {
        let count = rows.num_rows();
        if count == 0 {
            return Ok(());
        }
        let chunk = match self.format {
            SinkFormat::Json | SinkFormat::Text | SinkFormat::Avro | SinkFormat::Protobuf => {
                encode::lines(&encode::records(self.format, rows)?)
            }
            SinkFormat::Csv => encode::csv(rows, &self.csv, false)?,
            SinkFormat::Parquet => {
                for_parquet(rows).and_then(|rows| block::encode(Kind::Rows, &rows.schema(), &[rows]))?.into()
            }
        };
        // An Arrow stream's own header can pass a tiny limit, and halving would not help.
        let size = if self.format == SinkFormat::Parquet { block::size_of_rows(rows) } else { chunk.len() };
        if size > self.chunk_bytes && count > 1 {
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

/// All chunks of a file get one schema, with times as UTC microseconds, which is what Spark reads.
fn for_parquet(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let fields = batch.schema_ref().fields().iter().map(|field| portable(field).as_ref().clone().with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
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
