//! Between a step's rows, and the keys and values of its store.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, RecordBatch, new_null_array},
        datatypes::{Schema, SchemaRef},
        util::display::array_value_to_string,
    },
    common::Result,
};
use weir_formats::{
    BATCH_ROWS,
    types::{conform, convert, with_columns},
};
use weir_state::Entry;

use super::groups_of;
use crate::state::{
    fields,
    fields::{Column, next_fields},
};

const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Codec {
    schema: SchemaRef,
    key_schema: SchemaRef,
    /// For each field of a value, its place in `schema`, unless an edit has dropped it.
    value_places: Vec<Option<usize>>,
}

/// The keys or the values of a batch. `None` is a column that is no longer there.
pub(super) struct Columns(Vec<Option<Column>>);

impl Columns {
    /// Nulls at the end are left out, so a column that an edit adds changes no value.
    pub fn encode<'a>(&self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        let mut end = 0;
        for column in &self.0 {
            match column {
                Some(column) if !column.is_null(row) => {
                    column.write(row, buffer);
                    end = buffer.len();
                }
                _ => fields::write_null(buffer),
            }
        }
        &buffer[..end]
    }
}

impl Codec {
    pub fn new(schema: SchemaRef, key: &[String], value_columns: &[String]) -> Result<Self> {
        let key_fields = key.iter().map(|name| schema.field_with_name(name).cloned());
        let key_schema = Arc::new(Schema::new(key_fields.collect::<Result<Vec<_>, _>>()?));
        let value_places = value_columns.iter().map(|name| schema.index_of(name).ok()).collect();
        Ok(Self { schema, key_schema, value_places })
    }

    pub fn groups(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        groups_of(conform(batch, &self.key_schema)?.columns())
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Columns> {
        let keys = conform(batch, &self.key_schema)?;
        Ok(Columns(keys.columns().iter().map(|array| Column::new(array).map(Some)).collect::<Result<_>>()?))
    }

    pub fn values(&self, batch: &RecordBatch) -> Result<Columns> {
        let column = |place: &Option<usize>| {
            let field = self.schema.field((*place)?);
            Some(convert(batch.column_by_name(field.name())?, field.data_type()).and_then(|array| Column::new(&array)))
        };
        Ok(Columns(self.value_places.iter().map(|place| column(place).transpose()).collect::<Result<_>>()?))
    }

    fn key_arrays(&self, keys: &mut [&[u8]]) -> Result<Vec<ArrayRef>> {
        self.key_schema.fields().iter().map(|field| fields::read(&next_fields(keys), field.data_type())).collect()
    }

    fn rows(&self, keys: &mut [&[u8]], values: &mut [&[u8]]) -> Result<RecordBatch> {
        let mut arrays: Vec<ArrayRef> =
            self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 0)).collect();
        for (field, array) in self.key_schema.fields().iter().zip(self.key_arrays(keys)?) {
            arrays[self.schema.index_of(field.name())?] = array;
        }
        for place in &self.value_places {
            let stored = next_fields(values);
            if let Some(place) = *place {
                arrays[place] = fields::read(&stored, self.schema.field(place).data_type())?;
            }
        }
        with_columns(&self.schema, arrays, keys.len())
    }

    /// Whether two values are the same in the columns that the step has.
    pub fn are_same(&self, a: &[u8], b: &[u8]) -> bool {
        if a == b || self.value_places.iter().all(Option::is_some) {
            return a == b;
        }
        let mut values = [a, b];
        self.value_places.iter().all(|place| {
            let fields = next_fields(&mut values);
            place.is_none() || fields[0] == fields[1]
        })
    }

    /// A key as a message shows it.
    pub fn show(&self, key: &[u8]) -> String {
        let columns = self.key_arrays(&mut [key]).unwrap_or_default();
        let shown = self.key_schema.fields().iter().zip(&columns).map(|(field, column)| {
            let value = if column.is_null(0) { Ok("NULL".to_owned()) } else { array_value_to_string(column, 0) };
            format!("{} = {}", field.name(), value.unwrap_or_default().chars().take(80).collect::<String>())
        });
        shown.collect::<Vec<_>>().join(", ")
    }
}

pub type Emit<'a> = &'a mut (dyn FnMut(RecordBatch) -> weir_protocol::Result<()> + Send);

/// Gathers entries, and emits them as batches of the step's rows.
pub(super) struct RowBuilder<'a> {
    codec: &'a Codec,
    emit: Emit<'a>,
    bytes: Vec<u8>,
    /// Of each entry's key and value.
    lengths: Vec<(usize, usize)>,
}

impl<'a> RowBuilder<'a> {
    pub fn new(codec: &'a Codec, emit: Emit<'a>) -> Self {
        Self { codec, emit, bytes: Vec::new(), lengths: Vec::new() }
    }

    pub fn add(&mut self, entry: &Entry<'_>) -> weir_protocol::Result<()> {
        let value = entry.value.unwrap_or_default();
        self.bytes.extend_from_slice(entry.key.bytes);
        self.bytes.extend_from_slice(value);
        self.lengths.push((entry.key.bytes.len(), value.len()));
        if self.lengths.len() == BATCH_ROWS || self.bytes.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> weir_protocol::Result<()> {
        if self.lengths.is_empty() {
            return Ok(());
        }
        let mut rest = &self.bytes[..];
        let mut take = |length: usize| rest.split_off(..length).unwrap_or_default();
        let (mut keys, mut values): (Vec<&[u8]>, Vec<&[u8]>) =
            self.lengths.drain(..).map(|(key, value)| (take(key), take(value))).unzip();
        let rows = self.codec.rows(&mut keys, &mut values)?;
        self.bytes.clear();
        (self.emit)(rows)
    }
}
