//! Decodes a source's blocks into rows.

mod binary;
mod keys;
mod located;

use std::{
    borrow::Cow,
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{Schema, SchemaRef, TimestampMicrosecondType},
};
use encoding_rs::Encoding;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_crds::{
    JobSpec, Payload, Positions, Source, SourceFormat,
    columns::{Column, Kind, MessagePart},
    memory::{Budgets, MAX_RECORD_BYTES},
};
use weir_protocol::{Error, Result, Subject, Trouble, bad_row, block, internal, wire::BlockId};

pub use self::located::{Located, RowPositions, RowRun};
use self::{
    binary::{Binary, Encoded, Schemas},
    keys::KeyReader,
};
use crate::{
    BATCH_ROWS,
    changes::{ChangeReader, MARKS, Message},
    column::{Builder, Matched},
    csv::Dialect,
    folders,
    folders::FolderValue,
    json,
    messages::{Messages, bytes_at},
    records,
    records::Declared,
    registry, room,
    room::Room,
    rows::{Reader, Unmatched},
    settings::Settings,
    times,
};

/// A topic may well hold records that are not for this job, so they must not flood the log.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// The most that is set aside for rows before they are known to be good.
const RESERVED_BYTES: usize = 4 << 20;

/// Where a block's records came from, so that a bad one can be named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Source,
    /// The block's offsets are bytes of this file's text, or for Avro the numbers of its records.
    File {
        path: String,
        dialect: Option<Dialect>,
        /// The name of the records' encoding, unless it is UTF-8.
        encoding: Option<String>,
        folders: Vec<FolderValue>,
    },
}

impl Origin {
    fn encoding(&self) -> Declared {
        let Self::File { encoding: Some(name), .. } = self else { return None };
        Encoding::for_label(name.as_bytes())
    }

    fn folders(&self) -> &[FolderValue] {
        if let Self::File { folders, .. } = self { folders } else { &[] }
    }
}

/// A record as its source has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Where it lies in its source.
    pub position: Option<String>,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
}

/// A record that does not decode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    pub record: Record,
    pub error: Error,
}

#[derive(Debug, Default)]
pub struct Decoded {
    pub batches: Vec<RecordBatch>,
    /// All records, with the rejected ones.
    pub records: u64,
    pub rejected: u64,
    /// Names the first record that was rejected.
    pub first_rejection: Option<String>,
    pub unmatched: Unmatched,
    /// The rejected records, where the job has `deadLetter`.
    pub rejects: Vec<Rejected>,
    block: Option<BlockId>,
    /// The messages of the present slice that gave no row.
    skipped: Vec<usize>,
    room: Room,
}

impl Decoded {
    /// `id` is the block's name, if a receiver made it.
    pub fn of_block(id: Option<BlockId>) -> Self {
        Self { block: id, ..Self::default() }
    }
}

#[derive(Debug)]
pub struct Decoder {
    source: Source,
    payload: Payload,
    settings: Settings,
    schema: SchemaRef,
    /// For values, and for keys.
    binary: [Option<Binary>; 2],
    changes: Option<ChangeReader>,
    keys: KeyReader,
    stops_at_bad_record: bool,
    keeps_rejects: bool,
    /// What a record, or a block of them, may take once decoded.
    most_bytes: usize,
    /// What a row takes, whatever its text.
    width: usize,
    last_warning: Mutex<Option<Instant>>,
}

impl Decoder {
    pub fn new(source: &Source, spec: &JobSpec) -> Result<Self> {
        let settings = Settings::of_source(source)?;
        let keeps_rejects = spec.dead_letter.is_some();
        let mut in_payload = source.columns().map_err(Error::refused)?;
        let keys = KeyReader::new(source, &in_payload);
        in_payload.retain(|column| source.message_part(&column.name).is_none() && !source.is_from_key(column));
        let changes = ChangeReader::new(source, in_payload.clone());
        let in_payload = changes.as_ref().map_or(in_payload, ChangeReader::fields);
        Ok(Self {
            source: source.clone(),
            payload: source.connector.capabilities().payload,
            schema: super::schema(&settings.columns),
            binary: [Binary::of_values(source, &in_payload)?, Binary::of_keys(source)?],
            keys,
            changes,
            width: settings.columns.iter().map(|column| room::width(&column.kind)).sum(),
            settings,
            last_warning: Mutex::default(),
            stops_at_bad_record: !spec.sets_bad_records_aside(),
            keeps_rejects,
            most_bytes: Budgets::of(spec).row as usize,
        })
    }

    /// Fails at the first bad record, unless the job has a way for those. It waits out a schema registry that is down.
    ///
    /// Columns that are not `wanted` are checked as the others are, but may come out null. `observe` is shown each batch
    /// of rows, with where they came from.
    pub async fn decode(
        &self,
        block: &RecordBatch,
        origin: &Origin,
        wanted: &Schema,
        decoded: &mut Decoded,
        trouble: &mut Trouble,
        mut observe: impl FnMut(&RecordBatch, &Located<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut schemas = [None, None];
        for (place, part) in [block::VALUE, block::KEY].into_iter().enumerate() {
            if let Some(binary) = &self.binary[place] {
                let records = block.column_by_name(part).and_then(AsArray::as_binary_opt);
                schemas[place] = Some(binary.schemas(records, &block::schemas(block), trouble).await);
            }
        }
        decoded.room = Room::new(self.most_bytes);
        for start in (0..block.num_rows()).step_by(BATCH_ROWS) {
            let slice = block.slice(start, BATCH_ROWS.min(block.num_rows() - start));
            let messages = Messages::of(&slice).ok_or_else(|| internal!("a block has no values"))?;
            let columns = match (self.payload, messages.offsets, messages.times) {
                (Payload::Rows, Some(ids), Some(times)) => {
                    decoded.records += ids.len() as u64;
                    let times = times.unary::<_, TimestampMicrosecondType>(|millis| millis * 1_000);
                    vec![Arc::new(ids.clone()) as ArrayRef, Arc::new(times)]
                }
                _ if let Some(texts) =
                    (self.is_bare_text() && origin.encoding().is_none()).then(|| messages.texts()).flatten() =>
                {
                    decoded.records += texts.len() as u64;
                    vec![Arc::new(texts) as ArrayRef]
                }
                _ => self.decode_messages(&messages, origin, wanted, &schemas, decoded)?,
            };
            let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
            let skipped = std::mem::take(&mut decoded.skipped);
            let block = decoded.block.as_ref();
            observe(&batch, &Located { decoder: self, messages: &messages, origin, block, start, skipped: &skipped })?;
            decoded.batches.push(batch);
        }
        Ok(())
    }

    pub fn warn_of(&self, unmatched: &Unmatched) {
        if unmatched.records == 0 {
            return;
        }
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            unmatched.warn(Subject::Source(self.source.name.clone()));
        }
    }

    /// Whether a row is its record as a string, and nothing else.
    fn is_bare_text(&self) -> bool {
        let is_value =
            |column: &Column| column.kind == Kind::String && self.source.message_part(&column.name).is_none();
        self.source.format == Some(SourceFormat::Text)
            && self.source.key_format.is_none()
            && matches!(&self.settings.columns[..], [column] if is_value(column))
    }

    fn reader(&self, origin: &Origin, columns: usize) -> Result<Reader> {
        Ok(match (self.source.format, origin) {
            (_, Origin::File { dialect: Some(dialect), .. }) => Reader::csv(dialect.clone()),
            (Some(SourceFormat::Csv), _) => {
                let delimiter = self.source.csv.as_ref().and_then(|csv| csv.delimiter.as_ref()?.bytes().next());
                Reader::csv(Dialect::plain(delimiter.unwrap_or(b','), columns))
            }
            (Some(SourceFormat::Text), _) => Reader::Text,
            // Their change data is turned into JSON first.
            (Some(SourceFormat::Json | SourceFormat::Avro | SourceFormat::Protobuf), _) => Reader::json(),
            (Some(SourceFormat::Parquet) | None, _) => return Err(internal!("its format has no records")),
        })
    }

    fn decode_messages(
        &self,
        messages: &Messages<'_>,
        origin: &Origin,
        wanted: &Schema,
        schemas: &[Option<Schemas>; 2],
        decoded: &mut Decoded,
    ) -> Result<Vec<ArrayRef>> {
        let mut payload = Vec::new();
        let mut parts = Vec::new();
        let mut from_key = Vec::new();
        for column in &self.settings.columns {
            let mut builder = Builder::new(column, &self.settings.times);
            builder.reserve(messages.values.len().min(RESERVED_BYTES / self.width.max(1)));
            match self.source.message_part(&column.name) {
                _ if self.source.is_from_key(column) => from_key.push(builder),
                Some(part) => parts.push((part, builder)),
                None => payload.push(Builder {
                    is_wanted: wanted.index_of(&column.name).is_ok(),
                    folder: folders::value_of(origin.folders(), &column.name).cloned(),
                    ..builder
                }),
            }
        }
        let declared = payload.len() - if self.changes.is_some() { MARKS } else { 0 };
        let mut reader = self.reader(origin, declared)?;
        let is_json = matches!(reader, Reader::Json(_));
        let is_lines = !self.source.connector.has_messages();
        let width = payload.iter().map(|column| room::width(&column.kind)).sum();
        let mut rows = 0;
        let mut transcoded = Vec::new();
        let mut changes = self.changes.clone();
        let encoding = origin.encoding();
        // Where the format has no record without bytes, an empty value is a tombstone.
        let has_empty_records = is_lines
            || self.source.format == Some(SourceFormat::Text)
            || self.source.format == Some(SourceFormat::Protobuf)
                && self.source.protobuf.as_ref().is_some_and(|protobuf| protobuf.registry.is_none());
        let may_be_framed = !is_lines && self.source.format == Some(SourceFormat::Json);
        for index in 0..messages.values.len() {
            let value = bytes_at(messages.values, index).filter(|value| has_empty_records || !value.is_empty());
            let value = if may_be_framed { value.map(registry::unframe_json) } else { value };
            if is_lines && schemas[0].is_none() && value.is_some_and(|line| reader.is_blank(line)) {
                decoded.skipped.push(index);
                continue;
            }
            decoded.records += 1;
            let mut fields = None;
            let result = match (value, &schemas[0]) {
                (Some(value), _) if changes.is_some() && !is_json => records::to_utf8(value, encoding)
                    .and_then(|text| reader.read_upsert(&text, &mut payload, rows, &mut decoded.room)),
                _ if let Some(changes) = &mut changes => {
                    let key = messages.key(index);
                    let time_ms = messages.times.filter(|times| times.is_valid(index)).map(|times| times.value(index));
                    let message = Message { key, value, time_ms };
                    match self.read_change(changes, message, messages.schema(index), encoding, schemas, &mut transcoded)
                    {
                        Ok(true) if is_json => reader.read(&transcoded, &mut payload, rows, &mut decoded.room),
                        Ok(true) => json::read_record(&transcoded, &mut payload, rows, &mut decoded.room),
                        Ok(false) => {
                            decoded.skipped.push(index);
                            continue;
                        }
                        Err(cause) => Err(cause),
                    }
                }
                // A tombstone is a row of nulls, so that its key can still be read.
                (None, _) => payload.iter_mut().try_for_each(Builder::push_null).map(|()| Matched::Yes),
                (Some(bytes), Some(schemas)) => {
                    let record = Encoded { bytes, schema: messages.schema(index) };
                    schemas.read(record, &mut payload, rows, &mut decoded.room, &mut transcoded).map(|unmatched| {
                        fields = unmatched;
                        if unmatched.is_some() { Matched::No } else { Matched::Yes }
                    })
                }
                (Some(value), _) if encoding.is_some() => records::to_utf8(value, encoding)
                    .and_then(|text| reader.read(&text, &mut payload, rows, &mut decoded.room)),
                (Some(value), _) => reader.read(value, &mut payload, rows, &mut decoded.room),
            };
            let push_parts = |matched| {
                parts.iter_mut().try_for_each(|(part, column)| self.push_part(*part, column, messages, index))?;
                if !from_key.is_empty() {
                    self.keys.read(messages.key(index), schemas[1].as_ref(), &mut from_key, rows, &mut decoded.room)?;
                }
                Ok(matched)
            };
            match result.and_then(push_parts) {
                Ok(matched) => {
                    rows += 1;
                    decoded.room.keep_record(width)?;
                    if matched.is_miss(&payload) {
                        let of_json = || json::list_fields(value.unwrap_or_default());
                        decoded.unmatched.note(|| fields.map_or_else(of_json, str::to_owned));
                    }
                }
                Err(cause) => {
                    decoded.room.forget_record();
                    payload
                        .iter_mut()
                        .chain(&mut from_key)
                        .chain(parts.iter_mut().map(|(_, column)| column))
                        .for_each(|column| column.truncate(rows));
                    decoded.skipped.push(index);
                    self.reject(messages, index, origin, cause, decoded)?;
                }
            }
        }
        let mut builders: Vec<Builder> =
            payload.into_iter().chain(from_key).chain(parts.into_iter().map(|(_, column)| column)).collect();
        builders.sort_by_key(|builder| self.settings.columns.iter().position(|column| column.name == builder.name));
        builders.into_iter().map(|builder| builder.finish().map_err(Error::bad_row)).collect()
    }

    /// Replaces `row` with the JSON of the change's row, and returns whether it has one.
    fn read_change(
        &self,
        changes: &mut ChangeReader,
        Message { key, value, time_ms }: Message<'_>,
        schema: Option<usize>,
        encoding: Declared,
        schemas: &[Option<Schemas>; 2],
        row: &mut Vec<u8>,
    ) -> Result<bool> {
        let value = value.map(|bytes| match &schemas[0] {
            _ if bytes.len() > MAX_RECORD_BYTES => Err(bad_row!("it is larger than 16 MiB")),
            Some(schemas) => schemas.record_as_json(Encoded { bytes, schema }).map(Cow::Owned),
            None => records::to_utf8(bytes, encoding),
        });
        let key = key.map(|key| self.keys.unpack(key, schemas[1].as_ref()));
        let (key, value) = (key.transpose()?, value.transpose()?);
        changes.read(Message { key: key.as_deref(), value: value.as_deref(), time_ms }, row)
    }

    fn reject(
        &self,
        messages: &Messages<'_>,
        index: usize,
        origin: &Origin,
        cause: Error,
        decoded: &mut Decoded,
    ) -> Result<()> {
        let rejection = || format!("{} does not decode: {cause}", self.name_record(messages, index, origin));
        if self.stops_at_bad_record {
            return Err(bad_row!("{}; correct the schema, or set deadLetter or onBadRecord: Skip", rejection()));
        }
        decoded.rejected += 1;
        decoded.first_rejection.get_or_insert_with(rejection);
        if self.keeps_rejects {
            decoded.rejects.push(Rejected { record: self.record_of(messages, index, origin), error: cause });
        }
        Ok(())
    }

    fn record_of(&self, messages: &Messages<'_>, index: usize, origin: &Origin) -> Record {
        let position = match origin {
            Origin::File { path, .. } => Some(format!("{path}:{}", messages.offset(index))),
            Origin::Source => (self.payload == Payload::Messages).then(|| self.id(messages, index)),
        };
        let mut payload = bytes_at(messages.values, index).map(Vec::from);
        if self.payload == Payload::Rows {
            payload = Some(format!(r#"{{"id":{}}}"#, messages.offset(index)).into_bytes());
        }
        Record { position, key: messages.key(index).map(Vec::from), payload }
    }

    /// One of a block's records.
    pub fn record(&self, block: &RecordBatch, index: usize, origin: &Origin) -> Option<Record> {
        Some(self.record_of(&Messages::of(block)?, index, origin))
    }

    /// Says where one of a block's records lies, for a message. Lines of a stream lie nowhere.
    pub fn place(&self, block: &RecordBatch, index: usize, origin: &Origin) -> Option<String> {
        let has_place = matches!(self.payload, Payload::Messages | Payload::Files);
        Messages::of(block).filter(|_| has_place).map(|messages| self.name_record(&messages, index, origin))
    }

    fn push_part(&self, part: MessagePart, column: &mut Builder, messages: &Messages<'_>, index: usize) -> Result<()> {
        match part {
            MessagePart::Key => column.push_bytes(messages.key(index))?,
            MessagePart::Timestamp => match messages.times.filter(|times| times.is_valid(index)) {
                Some(stamps) => column.push_integer(message_time(stamps.value(index))?),
                None => column.push_null()?,
            },
            MessagePart::Topic => column.push_bytes(Some(messages.topic(index).as_bytes()))?,
            MessagePart::Partition => column.push_integer(messages.partition(index).into()),
            MessagePart::Offset => column.push_integer(messages.offset(index)),
            MessagePart::Id => _ = column.push_with(|data| data.write_all(self.id(messages, index).as_bytes())),
            MessagePart::Headers => {
                let Some(headers) = messages.headers else { return column.push_null() };
                let names = headers.keys().as_string::<i32>();
                let values = headers.values().as_binary::<i32>();
                for entry in headers.value_offsets()[index] as usize..headers.value_offsets()[index + 1] as usize {
                    column.children()[0].push_bytes(Some(names.value(entry).as_bytes()))?;
                    column.children()[1].push_bytes(bytes_at(values, entry))?;
                }
                column.close();
            }
        }
        Ok(())
    }

    fn id(&self, messages: &Messages<'_>, index: usize) -> String {
        match messages.ids {
            Some(ids) => ids.value(index).to_owned(),
            None => format!("{}/{}/{}", messages.topic(index), messages.partition(index), messages.offset(index)),
        }
    }

    fn name_record(&self, messages: &Messages<'_>, index: usize, origin: &Origin) -> String {
        // Counting lines reads the file up to here, which only a job that stops can afford.
        if let (Origin::File { path, .. }, true) = (origin, self.stops_at_bad_record && self.binary[0].is_none())
            && let Ok(line) = records::line_at(path, messages.offset(index) as u64, self.settings.encoding)
        {
            return format!("line {line} of {path}");
        }
        self.name_briefly(messages, index, origin)
    }

    fn name_briefly(&self, messages: &Messages<'_>, index: usize, origin: &Origin) -> String {
        let offset = messages.offset(index);
        let line = messages.values.value(index);
        let settings = self.source.connector.settings();
        match (origin, settings.positions(), self.payload) {
            (Origin::File { path, .. }, ..) if self.binary[0].is_some() => format!("record {offset} of {path}"),
            (Origin::File { path, .. }, ..) => format!("the line at byte {offset} of {path}"),
            (_, Positions::Topics { .. }, _) => {
                let topic = messages.topic(index);
                format!("topic {topic}, partition {}, offset {offset}", messages.partition(index))
            }
            (.., Payload::Messages) => format!("the message {}", self.id(messages, index)),
            (.., Payload::Lines | Payload::Files | Payload::Rows) => {
                let sender = settings.sender().map(|sender| format!(" from {sender}")).unwrap_or_default();
                format!("the line {:?}{sender}", String::from_utf8_lossy(&line[..line.len().min(40)]))
            }
        }
    }
}

fn message_time(millis: i64) -> Result<i64> {
    let micros = millis.checked_mul(1_000).filter(|micros| times::YEARS.contains(micros));
    micros.ok_or_else(|| bad_row!("`_timestamp` is {millis}, which as milliseconds lies outside the years 1 to 9999"))
}

#[cfg(test)]
pub(super) mod tests;
