//! Builds rows from records that have no message around them: those of tables, programs and test cases.

use std::{io::Read, sync::Arc};

use datafusion::arrow::array::RecordBatch;
use serde_json::{Map, Value};
use weir_crds::{Source, SourceFormat, columns::Column, memory::MAX_RECORD_BYTES};
use weir_protocol::{Error, Result, bad_row, internal};

use crate::{
    BATCH_ROWS,
    changes::{ChangeReader, DELETED, DELETED_AT, MARKS, Message},
    column::{Builder, Matched},
    csv::{Dialect, Fields},
    flat::Layout,
    json, records,
    records::{Declared, Record, Records},
    room::Room,
    settings::Settings,
    times::Times,
};

/// How a record's bytes turn into a row.
#[derive(Debug)]
pub(crate) enum Reader {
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
    pub fn read(&mut self, record: &[u8], columns: &mut [Builder], row: usize, room: &mut Room) -> Result<Matched> {
        match self {
            _ if record.len() > MAX_RECORD_BYTES => Err(bad_row!("it is larger than 16 MiB")),
            Self::Json(layout) => layout.read(record, columns, row).map_or_else(
                || {
                    columns.iter_mut().for_each(|column| column.truncate(row));
                    json::read_record(record, columns, row, room)
                },
                Ok,
            ),
            Self::Text => {
                for column in columns {
                    if column.folder.is_some() { column.push_missing()? } else { column.push_bytes(Some(record))? }
                }
                Ok(Matched::Yes)
            }
            Self::Csv(dialect, fields) => dialect.read_record(record, fields, columns).map(|()| Matched::Yes),
        }
    }

    /// As [`Self::read`], for change data whose records are plain rows.
    pub fn read_upsert(
        &mut self,
        record: &[u8],
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
    ) -> Result<Matched> {
        let (declared, marks) = columns.split_at_mut(columns.len() - MARKS);
        marks[0].push_null()?;
        marks[1].push_text("false", false)?;
        self.read(record, declared, row, room)
    }
}

/// Records that have none of the schema's columns, and so become rows of nulls.
#[derive(Debug, Default)]
pub struct Unmatched {
    pub records: u64,
    /// The fields that the first of them has.
    pub first: Option<String>,
}

impl Unmatched {
    pub(crate) fn note(&mut self, fields: impl FnOnce() -> String) {
        self.records += 1;
        self.first.get_or_insert_with(fields);
    }

    pub fn warn(&self, subject: impl std::fmt::Display) {
        if let Some(fields) = &self.first {
            let records =
                if self.records == 1 { "1 record has".to_owned() } else { format!("{} records have", self.records) };
            tracing::warn!("{subject}: {records} none of the schema's columns; one has {fields}");
        }
    }
}

#[derive(Debug)]
pub struct Rows {
    settings: Settings,
    reader: Reader,
    builders: Vec<Builder>,
    rows: usize,
    bytes: usize,
    pub unmatched: Unmatched,
    changes: Option<ChangeReader>,
}

impl Rows {
    /// For a source's records in a test. In change data, the field `_key` is the message's key, `_timestamp` is its
    /// time, and a record with no other is a tombstone.
    pub fn of_case(source: &Source) -> Result<Self> {
        let settings = Settings::of_source(source)?;
        let changes = ChangeReader::new(source, source.columns().map_err(Error::refused)?);
        Ok(Self { changes, ..Self::json_with(&settings.columns, &settings.times) })
    }

    pub fn json(columns: &[Column]) -> Self {
        Self::json_with(columns, &Arc::default())
    }

    pub fn json_with(columns: &[Column], times: &Arc<Times>) -> Self {
        Self::new(Settings { columns: columns.to_vec(), times: times.clone(), ..Settings::default() }, Reader::json())
    }

    pub(crate) fn of_file(settings: &Settings) -> Self {
        Self::new(settings.clone(), Reader::json())
    }

    fn new(settings: Settings, reader: Reader) -> Self {
        Self {
            builders: settings.builders(),
            settings,
            reader,
            rows: 0,
            bytes: 0,
            unmatched: Unmatched::default(),
            changes: None,
        }
    }

    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        let Some(changes) = &mut self.changes else { return self.push_row(record) };
        let mut fields: Map<String, Value> = serde_json::from_slice(record).unwrap_or_default();
        let key = fields.remove("_key").map(|key| key.as_str().map_or_else(|| key.to_string(), str::to_owned));
        let time = fields.remove("_timestamp").and_then(|time| self.settings.times.timestamp(time.as_str()?, true));
        let value = (key.is_none() || !fields.is_empty()).then_some(record);
        let mut row = Vec::new();
        let message = Message {
            key: key.as_ref().map(String::as_bytes),
            value,
            time_ms: time.map(|micros| micros.div_euclid(1_000)),
        };
        if changes.read(message, &mut row)? { self.push_row(&row) } else { Ok(()) }
    }

    fn push_row(&mut self, record: &[u8]) -> Result<()> {
        let read = self.reader.read(record, &mut self.builders, self.rows, &mut Room::default());
        if self.end_row(record.len(), read)? {
            self.unmatched.note(|| json::list_fields(record));
        }
        Ok(())
    }

    /// For a record of `bytes`, which `read` appends. Returns whether it has none of the columns.
    pub(crate) fn push_with(
        &mut self,
        bytes: usize,
        read: impl FnOnce(&mut [Builder], usize, &mut Room) -> Result<Matched>,
    ) -> Result<bool> {
        let read = read(&mut self.builders, self.rows, &mut Room::default());
        self.end_row(bytes, read)
    }

    fn end_row(&mut self, bytes: usize, read: Result<Matched>) -> Result<bool> {
        let matched = read.inspect_err(|_| self.builders.iter_mut().for_each(|column| column.truncate(self.rows)))?;
        self.rows += 1;
        self.bytes += bytes;
        Ok(matched.is_miss(&self.builders))
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= 1 << 20
    }

    /// The rows since the last call.
    pub fn take(&mut self) -> Result<RecordBatch> {
        self.rows = 0;
        self.bytes = 0;
        let arrays = std::mem::replace(&mut self.builders, self.settings.builders()).into_iter().map(Builder::finish);
        let batch = arrays
            .collect::<Result<_, _>>()
            .and_then(|arrays| RecordBatch::try_new(super::schema(&self.settings.columns), arrays));
        batch.map_err(Error::bad_row)
    }
}

/// What the beginning of a text file says about the rest.
#[derive(Debug, Default)]
pub struct Preamble {
    pub dialect: Option<Dialect>,
    /// The offset of the first row.
    pub start: u64,
}

impl Preamble {
    /// `sample` is in `encoding`, and `is_cut` if the file goes on.
    pub fn of(sample: &[u8], is_cut: bool, encoding: Declared, settings: &Settings) -> Result<Self> {
        let lines = records::whole_lines(sample, is_cut);
        let settings = &mut settings.clone();
        settings.columns.retain(|column| ![DELETED, DELETED_AT].contains(&column.name.as_str()));
        match settings.format {
            Some(SourceFormat::Csv) => {
                let (dialect, start) = Dialect::detect(lines, encoding, settings)?;
                Ok(Self { dialect: Some(dialect), start })
            }
            Some(SourceFormat::Text) => settings.check_text_columns().map(|()| Self::default()),
            Some(SourceFormat::Json) | None => json::check_lines(lines, is_cut).map(|()| Self::default()),
            Some(format @ (SourceFormat::Avro | SourceFormat::Parquet | SourceFormat::Protobuf)) => {
                Err(internal!("{format:?} is not text"))
            }
        }
    }
}

/// Decodes a whole file of Json, Csv or Text, and fails at its first bad line.
pub fn read_text(
    file: impl Read + Send + 'static,
    settings: &Settings,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<Unmatched> {
    let (text, encoding) = records::open(file, settings.encoding).map_err(Error::bad_row)?;
    let (sample, text) = records::peek(text, records::SAMPLE_BYTES).map_err(Error::bad_row)?;
    let is_cut = sample.len() as u64 >= records::SAMPLE_BYTES;
    let Preamble { dialect, start } = Preamble::of(&sample, is_cut, encoding, settings)?;
    let mut records = Records::new(text, dialect.as_ref().map(|dialect| dialect.delimiter));
    let reader = match (dialect, settings.format) {
        (Some(dialect), _) => Reader::csv(dialect),
        (None, Some(SourceFormat::Text)) => Reader::Text,
        (None, Some(SourceFormat::Json) | None) => Reader::json(),
        (
            None,
            Some(format @ (SourceFormat::Csv | SourceFormat::Avro | SourceFormat::Parquet | SourceFormat::Protobuf)),
        ) => {
            return Err(internal!("{format:?} has no reader of lines"));
        }
    };
    let mut rows = Rows::new(settings.clone(), reader);
    let mut line = 1;
    while let Some(Record { offset, bytes: record, .. }) = records.next_record().map_err(Error::bad_row)? {
        if offset >= start && !rows.reader.is_blank(record) {
            let pushed = records::to_utf8(record, encoding).and_then(|record| rows.push(&record));
            pushed.map_err(|cause| bad_row!("line {line} does not decode: {cause}"))?;
        }
        line += 1 + memchr::memchr_iter(b'\n', record).count();
        if rows.is_full() {
            emit(rows.take()?)?;
        }
    }
    emit(rows.take()?)?;
    Ok(rows.unmatched)
}
