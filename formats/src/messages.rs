//! A block's columns. Those that it lacks read as null.

use datafusion::arrow::{
    array::{Array, AsArray, BinaryArray, Int32Array, Int64Array, MapArray, RecordBatch, StringArray},
    buffer::OffsetBuffer,
};
use weir_crds::memory::MAX_RECORD_BYTES;
use weir_protocol::block;

pub(crate) struct Messages<'a> {
    pub values: &'a BinaryArray,
    pub keys: Option<&'a BinaryArray>,
    pub times: Option<&'a Int64Array>,
    pub topics: Option<&'a Int32Array>,
    pub partitions: Option<&'a Int32Array>,
    pub offsets: Option<&'a Int64Array>,
    pub ids: Option<&'a StringArray>,
    pub headers: Option<&'a MapArray>,
    schemas: Option<&'a Int32Array>,
    topic_names: Vec<String>,
}

impl<'a> Messages<'a> {
    pub fn of(block: &'a RecordBatch) -> Option<Self> {
        Some(Self {
            values: block.column_by_name(block::VALUE)?.as_binary_opt()?,
            keys: block.column_by_name(block::KEY).and_then(AsArray::as_binary_opt),
            times: block.column_by_name(block::TIME).and_then(AsArray::as_primitive_opt),
            topics: block.column_by_name(block::TOPIC).and_then(AsArray::as_primitive_opt),
            partitions: block.column_by_name(block::PARTITION).and_then(AsArray::as_primitive_opt),
            offsets: block.column_by_name(block::OFFSET).and_then(AsArray::as_primitive_opt),
            ids: block.column_by_name(block::ID).and_then(AsArray::as_string_opt),
            headers: block.column_by_name(block::HEADERS).and_then(AsArray::as_map_opt),
            schemas: block.column_by_name(block::SCHEMA).and_then(AsArray::as_primitive_opt),
            topic_names: block::topics(block),
        })
    }

    /// All values at once, unless one of them may be a bad record. They are copied, so that they do not pin the block.
    pub fn texts(&self) -> Option<StringArray> {
        let ends = self.values.value_offsets();
        let bytes = &self.values.value_data()[ends[0] as usize..ends[ends.len() - 1] as usize];
        if bytes.len() > MAX_RECORD_BYTES || self.values.null_count() > 0 {
            return None;
        }
        let offsets = OffsetBuffer::new(ends.iter().map(|end| end - ends[0]).collect());
        StringArray::try_new(offsets, bytes.to_vec().into(), None).ok()
    }

    pub fn offset(&self, index: usize) -> i64 {
        self.offsets.map_or(0, |offsets| offsets.value(index))
    }

    pub fn topic(&self, index: usize) -> &str {
        self.topics.and_then(|numbers| self.topic_names.get(numbers.value(index) as usize)).map_or("", String::as_str)
    }

    #[inline]
    pub fn key(&self, index: usize) -> Option<&'a [u8]> {
        bytes_at(self.keys?, index)
    }

    /// The place among the block's schemas of one that came with the record.
    #[inline]
    pub fn schema(&self, index: usize) -> Option<usize> {
        self.schemas.filter(|places| places.is_valid(index)).map(|places| places.value(index) as usize)
    }

    pub fn partition(&self, index: usize) -> i32 {
        self.partitions.map_or(0, |partitions| partitions.value(index))
    }
}

pub(crate) fn bytes_at(array: &BinaryArray, index: usize) -> Option<&[u8]> {
    array.is_valid(index).then(|| array.value(index))
}
