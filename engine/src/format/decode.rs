//! Decodes a source's blocks into rows.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    sync::Arc,
};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, MapArray, RecordBatch},
    datatypes::{SchemaRef, TimestampMicrosecondType},
};
use weir_crds::{
    OnBadRecord, Source, SourceConnector, SourceFormat,
    columns::{Column, MessagePart},
    memory::MAX_RECORD_BYTES,
};
use weir_protocol::block;

use super::{BATCH_ROWS, column::Builder, json};

/// Where a block's records came from, so that a bad one can be named.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Receiver,
    /// The block's offsets are bytes of this file.
    File(&'a str),
}

#[derive(Debug, Default)]
pub struct Decoded {
    pub batches: Vec<RecordBatch>,
    /// All records, with the rejected ones.
    pub records: u64,
    pub rejected: u64,
    /// Names the first record that was rejected.
    pub first_rejection: Option<String>,
}

#[derive(Debug)]
pub struct Decoder {
    source: Source,
    columns: Vec<Column>,
    schema: SchemaRef,
    on_bad_record: OnBadRecord,
}

/// A block's columns. Those that it lacks read as null.
struct Messages<'a> {
    values: &'a BinaryArray,
    keys: Option<&'a BinaryArray>,
    times: Option<&'a Int64Array>,
    topics: Option<&'a Int32Array>,
    partitions: Option<&'a Int32Array>,
    offsets: Option<&'a Int64Array>,
    headers: Option<&'a MapArray>,
}

impl<'a> Messages<'a> {
    fn of(block: &'a RecordBatch) -> Option<Self> {
        Some(Self {
            values: block.column_by_name(block::VALUE)?.as_binary_opt()?,
            keys: block.column_by_name(block::KEY).and_then(AsArray::as_binary_opt),
            times: block.column_by_name(block::TIME).and_then(AsArray::as_primitive_opt),
            topics: block.column_by_name(block::TOPIC).and_then(AsArray::as_primitive_opt),
            partitions: block.column_by_name(block::PARTITION).and_then(AsArray::as_primitive_opt),
            offsets: block.column_by_name(block::OFFSET).and_then(AsArray::as_primitive_opt),
            headers: block.column_by_name(block::HEADERS).and_then(AsArray::as_map_opt),
        })
    }

    fn offset(&self, index: usize) -> i64 {
        self.offsets.map_or(0, |offsets| offsets.value(index))
    }

    fn partition(&self, index: usize) -> i32 {
        self.partitions.map_or(0, |partitions| partitions.value(index))
    }
}

fn bytes_at(array: &BinaryArray, index: usize) -> Option<&[u8]> {
    array.is_valid(index).then(|| array.value(index))
}

impl Decoder {
    pub fn new(source: &Source, on_bad_record: OnBadRecord) -> Result<Self, String> {
        let columns = source.columns()?;
        Ok(Self { source: source.clone(), schema: super::schema(&columns), columns, on_bad_record })
    }

    /// Fails at the first bad record, unless the job skips those.
    pub fn decode(&self, block: &RecordBatch, origin: Origin<'_>, decoded: &mut Decoded) -> Result<(), String> {
        let failure = |cause: &dyn std::fmt::Display| format!("source {}: {cause}", self.source.name);
        for start in (0..block.num_rows()).step_by(BATCH_ROWS) {
            let slice = block.slice(start, BATCH_ROWS.min(block.num_rows() - start));
            let messages = Messages::of(&slice).ok_or_else(|| failure(&"a block has no values"))?;
            let columns = match (&self.source.connector, messages.offsets, messages.times) {
                (SourceConnector::Generator(_), Some(ids), Some(times)) => {
                    decoded.records += ids.len() as u64;
                    let times = times.unary::<_, TimestampMicrosecondType>(|millis| millis * 1_000);
                    vec![Arc::new(ids.clone()) as ArrayRef, Arc::new(times)]
                }
                _ => self.decode_messages(&messages, origin, decoded).map_err(|cause| failure(&cause))?,
            };
            let batch = RecordBatch::try_new(self.schema.clone(), columns);
            decoded.batches.push(batch.map_err(|error| failure(&error))?);
        }
        Ok(())
    }

    fn decode_messages(
        &self,
        messages: &Messages<'_>,
        origin: Origin<'_>,
        decoded: &mut Decoded,
    ) -> Result<Vec<ArrayRef>, String> {
        let (mut payload, mut parts) = (Vec::new(), Vec::new());
        for column in &self.columns {
            match self.source.message_part(&column.name) {
                Some(part) => parts.push((part, Builder::new(column, ""))),
                None => payload.push(Builder::new(column, "")),
            }
        }
        let is_json = self.source.format == Some(SourceFormat::Json);
        let is_lines = !matches!(self.source.connector, SourceConnector::Kafka(_));
        let mut rows = 0;
        for index in 0..messages.values.len() {
            let value = bytes_at(messages.values, index);
            if is_json && is_lines && value.is_some_and(|line| line.trim_ascii().is_empty()) {
                continue;
            }
            decoded.records += 1;
            let result = match value {
                Some(value) if value.len() > MAX_RECORD_BYTES => Err("it is larger than 16 MiB".to_owned()),
                Some(value) if is_json => json::read_record(value, &mut payload, rows),
                // A tombstone is a row of nulls, so that its key can still be read.
                value => payload.iter_mut().try_for_each(|column| column.push_bytes(value)),
            };
            let push_parts =
                |()| parts.iter_mut().try_for_each(|(part, column)| self.push_part(*part, column, messages, index));
            let Err(cause) = result.and_then(push_parts) else {
                rows += 1;
                continue;
            };
            payload
                .iter_mut()
                .chain(parts.iter_mut().map(|(_, column)| column))
                .for_each(|column| column.truncate(rows));
            let rejection = || format!("{} does not decode: {cause}", self.name_record(messages, index, origin));
            if self.on_bad_record == OnBadRecord::Fail {
                return Err(format!(
                    "{}; correct the schema, or set onBadRecord: Skip to count such records",
                    rejection()
                ));
            }
            decoded.rejected += 1;
            decoded.first_rejection.get_or_insert_with(rejection);
        }
        let mut builders: Vec<Builder> =
            payload.into_iter().chain(parts.into_iter().map(|(_, column)| column)).collect();
        builders.sort_by_key(|builder| self.columns.iter().position(|column| column.name == builder.name));
        builders.into_iter().map(|builder| builder.finish().map_err(|error| error.to_string())).collect()
    }

    fn push_part(
        &self,
        part: MessagePart,
        column: &mut Builder,
        messages: &Messages<'_>,
        index: usize,
    ) -> Result<(), String> {
        match part {
            MessagePart::Key => column.push_bytes(messages.keys.and_then(|keys| bytes_at(keys, index)))?,
            MessagePart::Timestamp => match messages.times.filter(|times| times.is_valid(index)) {
                Some(times) => column.push_integer(times.value(index).saturating_mul(1_000)),
                None => column.push_null()?,
            },
            MessagePart::Topic => column.push_bytes(Some(self.topic(messages, index).as_bytes()))?,
            MessagePart::Partition => column.push_integer(messages.partition(index).into()),
            MessagePart::Offset => column.push_integer(messages.offset(index)),
            MessagePart::Id => {
                let (topic, partition) = (self.topic(messages, index), messages.partition(index));
                column.push_with(|data| write!(data, "{topic}/{partition}/{}", messages.offset(index)));
            }
            MessagePart::Headers => {
                let Some(headers) = messages.headers else { return column.push_null() };
                let (names, values) = (headers.keys().as_string::<i32>(), headers.values().as_binary::<i32>());
                for entry in headers.value_offsets()[index] as usize..headers.value_offsets()[index + 1] as usize {
                    column.children()[0].push_bytes(Some(names.value(entry).as_bytes()))?;
                    column.children()[1].push_bytes(bytes_at(values, entry))?;
                }
                column.close();
            }
        }
        Ok(())
    }

    fn topic(&self, messages: &Messages<'_>, index: usize) -> &str {
        let (SourceConnector::Kafka(kafka), Some(topics)) = (&self.source.connector, messages.topics) else {
            return "";
        };
        kafka.topics.get(topics.value(index) as usize).map_or("", String::as_str)
    }

    fn name_record(&self, messages: &Messages<'_>, index: usize, origin: Origin<'_>) -> String {
        let offset = messages.offset(index);
        match (origin, &self.source.connector) {
            // Counting lines reads the file up to here, which only a job that stops can afford.
            (Origin::File(path), _) => match (self.on_bad_record == OnBadRecord::Fail).then(|| line_at(path, offset)) {
                Some(Ok(line)) => format!("line {line} of {path}"),
                _ => format!("the line at byte {offset} of {path}"),
            },
            (_, SourceConnector::Socket(socket)) => {
                let line = messages.values.value(index);
                format!("the line {:?} from {}", String::from_utf8_lossy(&line[..line.len().min(40)]), socket.address)
            }
            _ => format!(
                "topic {}, partition {}, offset {offset}",
                self.topic(messages, index),
                messages.partition(index)
            ),
        }
    }
}

fn line_at(path: &str, offset: i64) -> io::Result<usize> {
    let mut before = BufReader::new(File::open(path)?.take(offset as u64));
    let mut line = 1;
    loop {
        let chunk = before.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(line);
        }
        line += memchr::memchr_iter(b'\n', chunk).count();
        before.consume(length);
    }
}

#[cfg(test)]
mod tests;
