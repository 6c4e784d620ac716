//! Builds rows from records that have no message around them: those of tables, programs and test cases.

use std::io::Read;

use datafusion::arrow::array::RecordBatch;
use weir_crds::{CsvOptions, SourceFormat, columns::Column, memory::MAX_RECORD_BYTES};

use super::{
    BATCH_ROWS,
    column::Builder,
    csv::{Dialect, Fields},
    flat::Layout,
    json,
    records::{self, Record, Records},
};

/// How a record's bytes turn into a row.
#[derive(Debug)]
pub(super) enum Reader {
    Json(Layout),
    Text,
    Csv(Dialect, Box<Fields>),
}

impl Reader {
    pub fn json() -> Self {
        Self::Json(Layout::default())
    }

    pub fn csv(dialect: Dialect) -> Self {
        let fields = Box::new(Fields::new(dialect.delimiter));
        Self::Csv(dialect, fields)
    }

    /// Whether a line of a file or a stream holds no record.
    pub fn is_blank(&self, line: &[u8]) -> bool {
        match self {
            Self::Json(_) => line.trim_ascii().is_empty(),
            Self::Csv(dialect, _) => dialect.is_blank(line),
            Self::Text => false,
        }
    }

    /// Appends row number `row`. After an error the caller must truncate the columns.
    #[inline]
    pub fn read(&mut self, record: &[u8], columns: &mut [Builder], row: usize) -> Result<(), String> {
        match self {
            _ if record.len() > MAX_RECORD_BYTES => Err("it is larger than 16 MiB".to_owned()),
            Self::Json(layout) => layout.read(record, columns, row).map_or_else(
                || {
                    columns.iter_mut().for_each(|column| column.truncate(row));
                    json::read_record(record, columns, row)
                },
                Ok,
            ),
            Self::Text => columns.iter_mut().try_for_each(|column| column.push_bytes(Some(record))),
            Self::Csv(dialect, fields) => dialect.read_record(record, fields, columns),
        }
    }
}

#[derive(Debug)]
pub struct Rows {
    columns: Vec<Column>,
    reader: Reader,
    builders: Vec<Builder>,
    rows: usize,
    bytes: usize,
}

impl Rows {
    pub fn json(columns: &[Column]) -> Self {
        Self::new(columns, Reader::json())
    }

    fn new(columns: &[Column], reader: Reader) -> Self {
        let builders = columns.iter().map(|column| Builder::new(column, "")).collect();
        Self { columns: columns.to_vec(), reader, builders, rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, record: &[u8]) -> Result<(), String> {
        let pushed = self.reader.read(record, &mut self.builders, self.rows);
        match pushed {
            Ok(()) => (self.rows, self.bytes) = (self.rows + 1, self.bytes + record.len()),
            Err(_) => self.builders.iter_mut().for_each(|column| column.truncate(self.rows)),
        }
        pushed
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= 1 << 20
    }

    /// The rows since the last call.
    pub fn take(&mut self) -> Result<RecordBatch, String> {
        let fresh = self.columns.iter().map(|column| Builder::new(column, "")).collect();
        (self.rows, self.bytes) = (0, 0);
        let arrays = std::mem::replace(&mut self.builders, fresh).into_iter().map(Builder::finish);
        let batch = arrays
            .collect::<Result<_, _>>()
            .and_then(|arrays| RecordBatch::try_new(super::schema(&self.columns), arrays));
        batch.map_err(|error| error.to_string())
    }
}

/// Decodes a whole file of Json, Csv or Text, and fails at its first bad line.
pub fn read_text(
    file: impl Read + Send + 'static,
    (format, options): (SourceFormat, &CsvOptions),
    columns: &[Column],
    mut emit: impl FnMut(RecordBatch) -> Result<(), String>,
) -> Result<(), String> {
    let peeked = records::text(file).and_then(|text| records::peek(text, records::SAMPLE_BYTES));
    let (sample, text) = peeked.map_err(|error| error.to_string())?;
    let (reader, delimiter, start) = match format {
        SourceFormat::Csv => {
            let (dialect, start) = Dialect::detect(
                records::whole_lines(&sample, sample.len() as u64 >= records::SAMPLE_BYTES),
                options,
                columns,
            )?;
            let delimiter = Some(dialect.delimiter);
            (Reader::csv(dialect), delimiter, start)
        }
        SourceFormat::Text => (Reader::Text, None, 0),
        _ => (Reader::json(), None, 0),
    };
    let (mut records, mut rows, mut line) = (Records::new(text, delimiter), Rows::new(columns, reader), 1);
    while let Some(Record { offset, bytes: record, .. }) = records.next().map_err(|error| error.to_string())? {
        if offset >= start && !rows.reader.is_blank(record) {
            rows.push(record).map_err(|cause| format!("line {line} does not decode: {cause}"))?;
        }
        line += 1 + memchr::memchr_iter(b'\n', record).count();
        if rows.is_full() {
            emit(rows.take()?)?;
        }
    }
    emit(rows.take()?)
}
