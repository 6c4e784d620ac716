//! Rows by key on the reader's volume, for joins.
//!
//! Arrow's row format may change with its version, which is no matter here: an index ends with its epoch.

use std::path::Path;

use datafusion::arrow::{
    array::{Array, ArrayRef, BinaryArray, BinaryBuilder, RecordBatch},
    buffer::NullBuffer,
    datatypes::{DataType, Schema, SchemaRef},
    row::{RowConverter, SortField},
};
use weir_formats::types::with_columns;
use weir_protocol::Result;
use weir_state::{Bookmark, Index, IndexBuilder, Search};

/// About the most that is read from the volume at a time.
pub const PAGE_BYTES: usize = 1 << 20;

pub struct KeyEncoder {
    converter: RowConverter,
    nulls_match: bool,
}

impl KeyEncoder {
    pub fn new(types: impl Iterator<Item = DataType>, nulls_match: bool) -> Result<Self> {
        Ok(Self { converter: RowConverter::new(types.map(SortField::new).collect())?, nulls_match })
    }

    /// Floats, intervals and nested values can be equal with other bytes.
    pub fn supports(data_type: &DataType) -> bool {
        use DataType as T;
        data_type.is_integer()
            || matches!(data_type, T::Boolean | T::Decimal128(..) | T::Date32 | T::Timestamp(..))
            || matches!(data_type, T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView)
    }

    /// Null for a key that matches nothing.
    pub fn encode(&self, key: &[ArrayRef]) -> Result<BinaryArray> {
        let (offsets, bytes, _) = self.converter.convert_columns(key)?.try_into_binary()?.into_parts();
        let nulls =
            key.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
        Ok(BinaryArray::try_new(offsets, bytes, nulls.filter(|_| !self.nulls_match))?)
    }
}

pub struct RowIndexBuilder {
    builder: IndexBuilder,
    converter: RowConverter,
    schema: SchemaRef,
}

pub struct RowIndex {
    index: Index,
    converter: RowConverter,
    schema: SchemaRef,
}

/// Some of the rows that a search finds.
pub struct Page {
    pub rows: RecordBatch,
    pub keys: BinaryArray,
    /// `None` on the last page.
    pub next: Option<Bookmark>,
}

fn sort_fields(schema: &Schema) -> Vec<SortField> {
    schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect()
}

impl RowIndexBuilder {
    pub fn new(folder: &Path, schema: SchemaRef) -> Result<Self> {
        Ok(Self { builder: IndexBuilder::new(folder)?, converter: RowConverter::new(sort_fields(&schema))?, schema })
    }

    pub fn add(&mut self, keys: &BinaryArray, rows: &RecordBatch) -> Result<()> {
        for (key, value) in keys.iter().zip(&self.converter.convert_columns(rows.columns())?) {
            key.map_or(Ok(()), |key| self.builder.add(key, value.data()))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<RowIndex> {
        Ok(RowIndex { index: self.builder.finish()?, converter: self.converter, schema: self.schema })
    }
}

impl RowIndex {
    pub fn supports(schema: &Schema) -> bool {
        RowConverter::supports_fields(&sort_fields(schema))
    }

    pub fn memory(&self) -> usize {
        self.index.memory()
    }

    pub fn find(&self, search: &Search<'_>, from: Bookmark) -> Result<Page> {
        let mut keys = BinaryBuilder::new();
        let mut values = BinaryBuilder::new();
        let next = self.index.find(search, from, PAGE_BYTES, |key, value| {
            keys.append_value(key);
            values.append_value(value);
        })?;
        let values = values.finish();
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(values.iter().flatten().map(|value| parser.parse(value)))?;
        Ok(Page { rows: with_columns(&self.schema, columns, values.len())?, keys: keys.finish(), next })
    }
}
