//! Between a step's rows, the bytes that a log holds, and the rows of a stored file.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, Int64Array, RecordBatch},
        datatypes::{DataType, Field, Schema, SchemaRef},
        row::{RowConverter, Rows, SortField},
        util::display::array_value_to_string,
    },
    common::Result,
};
use weir_formats::types::{conform, with_columns};

use super::{groups_of, log::Entry};

/// The column of a stored row that says when its key last had input. It is null for a key that was removed.
pub(super) const TOUCHED: &str = "weir touched";

/// Arrow's row format may change with its version, so it stays in memory.
pub(super) struct Codec {
    pub schema: SchemaRef,
    pub stored_schema: SchemaRef,
    key_schema: SchemaRef,
    value_schema: SchemaRef,
    keys: RowConverter,
    values: RowConverter,
    /// The value that a removal is written with.
    nulls: Vec<u8>,
}

/// The keys of a batch of rows.
pub(super) struct Keys {
    pub bytes: Rows,
    pub groups: Vec<u8>,
}

impl Codec {
    pub fn new(schema: SchemaRef, key: &[String]) -> Result<Self> {
        let key_fields = key.iter().map(|name| schema.field_with_name(name).cloned());
        let key_schema = Arc::new(Schema::new(key_fields.collect::<Result<Vec<_>, _>>()?));
        let mut value_fields: Vec<_> =
            schema.fields().iter().filter(|field| !key.contains(field.name())).cloned().collect();
        // A row needs a column, even in a state that is only a set of keys.
        value_fields.extend(value_fields.is_empty().then(|| Arc::new(Field::new("", DataType::Boolean, true))));
        let value_schema = Arc::new(Schema::new(value_fields));
        let converter = |schema: &Schema| {
            RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())
        };
        let stored_fields =
            schema.fields().iter().cloned().chain([Arc::new(Field::new(TOUCHED, DataType::Int64, true))]);
        let stored_schema = Arc::new(Schema::new(stored_fields.collect::<Vec<_>>()));
        let keys = converter(&key_schema)?;
        let values = converter(&value_schema)?;
        let mut codec = Self { schema, stored_schema, key_schema, value_schema, keys, values, nulls: Vec::new() };
        codec.nulls = codec.values(&with_columns(&Arc::new(Schema::empty()), Vec::new(), 1)?)?.row(0).data().to_vec();
        Ok(codec)
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        let keys = conform(batch, &self.key_schema)?;
        Ok(Keys { bytes: self.keys.convert_columns(keys.columns())?, groups: groups_of(keys.columns())? })
    }

    pub fn values(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.values.convert_columns(conform(batch, &self.value_schema)?.columns())?)
    }

    /// Rows under `stored_schema`.
    pub fn rows(&self, entries: &[Entry<'_>]) -> Result<RecordBatch> {
        let key_parser = self.keys.parser();
        let value_parser = self.values.parser();
        let keys = self.keys.convert_rows(entries.iter().map(|entry| key_parser.parse(entry.key)))?;
        let values = entries.iter().map(|entry| value_parser.parse(entry.value.unwrap_or(&self.nulls)));
        let touched: Int64Array = entries.iter().map(|entry| entry.value.map(|_| entry.touched_at.0)).collect();
        let names =
            self.key_schema.fields().iter().chain(self.value_schema.fields()).map(|field| field.name().as_str());
        let columns = keys.into_iter().chain(self.values.convert_rows(values)?).chain([Arc::new(touched) as ArrayRef]);
        conform(&RecordBatch::try_from_iter(names.chain([TOUCHED]).zip(columns))?, &self.stored_schema)
    }

    /// A key as a message shows it.
    pub fn show(&self, key: &[u8]) -> String {
        let columns = self.keys.convert_rows([self.keys.parser().parse(key)]).unwrap_or_default();
        let shown = self.key_schema.fields().iter().zip(&columns).map(|(field, column)| {
            let value = if column.is_null(0) { Ok("NULL".to_owned()) } else { array_value_to_string(column, 0) };
            format!("{} = {}", field.name(), value.unwrap_or_default().chars().take(80).collect::<String>())
        });
        shown.collect::<Vec<_>>().join(", ")
    }
}
