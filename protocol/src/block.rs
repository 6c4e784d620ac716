//! Blocks: records as a receiver took them, undecoded, in one Arrow batch.
//!
//! Every block has `value`. The other columns are there only if the source has them and the job needs them.

use std::{mem::take, sync::Arc};

use arrow_array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, RecordBatchOptions,
    builder::{ArrayBuilder, BinaryBuilder, Int64Builder, MapBuilder, StringBuilder},
    cast::AsArray,
    make_array,
};
use arrow_buffer::Buffer;
use arrow_ipc::{reader::StreamDecoder, writer::StreamWriter};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use bytes::Bytes;

use crate::{
    envelope,
    envelope::{FileDamage, Kind},
};

/// Binary; null for a tombstone or a generated row.
pub const VALUE: &str = "value";
/// Binary.
pub const KEY: &str = "key";
/// Int64: Unix milliseconds.
pub const TIME: &str = "time";
/// Int32: a place among the block's [`topics`].
pub const TOPIC: &str = "topic";
/// Int32.
pub const PARTITION: &str = "partition";
/// Int64.
pub const OFFSET: &str = "offset";
/// Utf8: the name that the source gave the message.
pub const ID: &str = "id";
/// A map from Utf8 to Binary.
pub const HEADERS: &str = "headers";
/// Int32: a place among the block's [`schemas`], for a source that tells what a record was written with.
pub const SCHEMA: &str = "schema";

/// The keys of a block's metadata. Each has a JSON list.
const TOPICS: &str = "topics";
const SCHEMAS: &str = "schemas";

/// What each record costs beside its own bytes, at most.
const RECORD_OVERHEAD: usize = 36;

/// The columns of a block in the making. A connector appends to the same ones for every record.
#[derive(Debug)]
pub struct BlockBuilder {
    value: BinaryBuilder,
    key: BinaryBuilder,
    time: Int64Builder,
    topic: Vec<i32>,
    partition: Vec<i32>,
    offset: Vec<i64>,
    id: StringBuilder,
    headers: MapBuilder<StringBuilder, BinaryBuilder>,
    schema: Vec<Option<i32>>,
    topics: Option<Arc<[String]>>,
    schemas: Vec<Arc<str>>,
    bytes: usize,
}

impl Default for BlockBuilder {
    fn default() -> Self {
        Self {
            value: BinaryBuilder::new(),
            key: BinaryBuilder::new(),
            time: Int64Builder::new(),
            topic: Vec::new(),
            partition: Vec::new(),
            offset: Vec::new(),
            id: StringBuilder::new(),
            headers: MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new()),
            schema: Vec::new(),
            topics: None,
            schemas: Vec::new(),
            bytes: 0,
        }
    }
}

impl BlockBuilder {
    /// Begins a record.
    #[inline]
    pub fn value(&mut self, value: Option<&[u8]>) -> &mut Self {
        self.bytes += RECORD_OVERHEAD + value.map_or(0, <[u8]>::len);
        self.value.append_option(value);
        self
    }

    pub fn key(&mut self, key: Option<&[u8]>) -> &mut Self {
        self.bytes += key.map_or(0, <[u8]>::len);
        self.key.append_option(key);
        self
    }

    pub fn time(&mut self, unix_ms: Option<i64>) -> &mut Self {
        self.time.append_option(unix_ms);
        self
    }

    #[inline]
    pub fn offset(&mut self, offset: i64) -> &mut Self {
        self.offset.push(offset);
        self
    }

    pub fn id(&mut self, id: &str) -> &mut Self {
        self.bytes += id.len();
        self.id.append_value(id);
        self
    }

    #[inline]
    pub fn partition(&mut self, topic: i32, partition: i32) -> &mut Self {
        self.topic.push(topic);
        self.partition.push(partition);
        self
    }

    /// Names the topics that [`Self::partition`] numbers. They are the same for all records of a block.
    #[inline]
    pub fn topics(&mut self, names: &Arc<[String]>) -> &mut Self {
        self.topics.get_or_insert_with(|| names.clone());
        self
    }

    /// The Avro schema that the record was written with, if that is known.
    pub fn schema(&mut self, text: Option<&Arc<str>>) -> &mut Self {
        let place = text.map(|text| {
            self.schemas.iter().position(|known| Arc::ptr_eq(known, text)).unwrap_or_else(|| {
                self.schemas.push(text.clone());
                self.schemas.len() - 1
            })
        });
        self.schema.push(place.map(|place| place as i32));
        self
    }

    pub fn headers<'a>(
        &mut self,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) -> Result<(), ArrowError> {
        for (name, value) in headers {
            self.bytes += 8 + name.len() + value.map_or(0, <[u8]>::len);
            self.headers.keys().append_value(name);
            self.headers.values().append_option(value);
        }
        self.headers.append(true)
    }

    #[inline]
    pub fn records(&self) -> usize {
        self.value.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the records out, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        // The next block is likely to be as large, and growing to that would copy it again and again.
        let mut value = BinaryBuilder::with_capacity(self.records(), self.value.values_slice().len() / 8 * 9);
        std::mem::swap(&mut value, &mut self.value);
        let columns: [(&str, ArrayRef); 9] = [
            (VALUE, Arc::new(value.finish())),
            (KEY, Arc::new(self.key.finish())),
            (TIME, Arc::new(self.time.finish())),
            (TOPIC, Arc::new(Int32Array::from(take(&mut self.topic)))),
            (PARTITION, Arc::new(Int32Array::from(take(&mut self.partition)))),
            (OFFSET, Arc::new(Int64Array::from(take(&mut self.offset)))),
            (ID, Arc::new(self.id.finish())),
            (HEADERS, Arc::new(self.headers.finish())),
            (SCHEMA, Arc::new(Int32Array::from(take(&mut self.schema)))),
        ];
        let (fields, arrays): (Vec<Field>, Vec<ArrayRef>) = columns
            .into_iter()
            .filter(|(name, array)| *name == VALUE || !array.is_empty())
            .map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array))
            .unzip();
        self.bytes = 0;
        let topics = self.topics.take().map(|names| serde_json::json!(*names));
        let schemas = take(&mut self.schemas);
        let schemas = (!schemas.is_empty()).then(|| schemas.iter().map(|text| &**text).collect());
        let lists = [(TOPICS, topics), (SCHEMAS, schemas)].into_iter();
        let metadata = lists.filter_map(|(key, list)| Some((key.to_owned(), list?.to_string()))).collect();
        RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, metadata)), arrays)
    }
}

pub fn topics(block: &RecordBatch) -> Vec<String> {
    listed(block, TOPICS)
}

pub fn schemas(block: &RecordBatch) -> Vec<String> {
    listed(block, SCHEMAS)
}

fn listed(block: &RecordBatch, key: &str) -> Vec<String> {
    block.schema_ref().metadata().get(key).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default()
}

/// A file that holds `batches` as an Arrow IPC stream.
pub fn encode(kind: Kind, schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes, ArrowError> {
    let size = batches.iter().map(size_of_rows).sum::<usize>() + 4096;
    let mut writer = StreamWriter::try_new(envelope::begin(size), schema)?;
    batches.iter().try_for_each(|batch| writer.write(&compacted(batch)?))?;
    writer.finish()?;
    Ok(envelope::seal(kind, writer.into_inner()?))
}

/// As [`encode`], for a file of rows. It takes their schema, so there must be some.
pub fn encode_rows(rows: &[RecordBatch]) -> Result<Bytes, ArrowError> {
    let first = rows.first().ok_or_else(|| ArrowError::InvalidArgumentError("a file has no rows".to_owned()))?;
    encode(Kind::Rows, first.schema_ref(), rows)
}

pub fn decode(kind: Kind, file: &Bytes) -> Result<Vec<RecordBatch>, FileDamage> {
    let corrupt = |error: ArrowError| FileDamage::Corrupt(error.to_string());
    let mut buffer = Buffer::from(envelope::open(kind, file)?);
    let mut decoder = StreamDecoder::new();
    let mut batches = Vec::new();
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer).map_err(corrupt)?);
    }
    decoder.finish().map_err(corrupt)?;
    Ok(batches)
}

/// The bytes of the batch's own rows, though its buffers may be shared with others.
pub fn size_of_rows(batch: &RecordBatch) -> usize {
    let size = |column: &ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size()) + viewed_bytes(column)
    };
    batch.columns().iter().map(size).sum()
}

/// What the column's string views point to, at any depth.
fn viewed_bytes(column: &ArrayRef) -> usize {
    match column.data_type() {
        DataType::Utf8View => column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => column.as_binary_view().total_buffer_bytes_used(),
        nested if nested.is_nested() => {
            column.to_data().child_data().iter().map(|child| viewed_bytes(&make_array(child.clone()))).sum()
        }
        _ => 0,
    }
}

/// A slice of string views holds the buffers of the whole array, and all of those would be written with it.
fn compacted(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(compact).collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}

fn compact(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ if viewed_bytes(column) == 0 => column.clone(),
        _ => {
            let data = column.to_data();
            let children = data.child_data().iter().map(|child| Ok(compact(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_of_string_views_is_stored_without_the_rest_of_its_array() {
        let texts = (0..10_000).map(|number| format!("{number:032}"));
        let texts: ArrayRef = Arc::new(arrow_array::StringViewArray::from_iter_values(texts));
        let nested: ArrayRef = Arc::new(arrow_array::StructArray::try_from(vec![("text", texts.clone())]).unwrap());
        let rows = RecordBatch::try_from_iter([("text", texts), ("nested", nested)]).unwrap().slice(500, 100);
        let file = encode(Kind::Rows, &rows.schema(), std::slice::from_ref(&rows)).unwrap();
        assert!((6_400..12_000).contains(&size_of_rows(&rows)), "{}", size_of_rows(&rows));
        assert!(file.len() < 12_000, "{}", file.len());
        assert_eq!(decode(Kind::Rows, &file), Ok(vec![rows]));
    }

    #[test]
    fn a_block_reads_back_with_only_the_columns_that_were_filled() {
        let mut builder = BlockBuilder::default();
        builder.value(Some(b"\xff\0")).offset(7);
        builder.value(None).offset(9);
        let batch = builder.finish().unwrap();
        let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        assert_eq!((names, batch.num_rows(), builder.records()), (vec![VALUE, OFFSET], 2, 0));
        let file = encode(Kind::Block, &batch.schema(), std::slice::from_ref(&batch)).unwrap();
        assert_eq!(decode(Kind::Block, &file), Ok(vec![batch]));
    }
}
