//! Encodes rows for the server. That happens before the table's types are known, since rows may be staged.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, RecordBatch, StringArray, StructArray},
    compute::cast,
    datatypes::{DataType, Field, Schema},
    error::ArrowError,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_crds::SinkFormat;
use weir_formats::{encode, types::sql_type};

/// The notes of a staged part, as JSON lists. Parts of weir 0.1 have only the first.
const NAMES: &str = "columns";
const KINDS: &str = "kinds";

/// One of the stream's columns.
#[derive(Clone, Debug)]
pub(super) struct StreamColumn {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Kind {
    pub element: Element,
    pub is_array: bool,
}

/// The values that JSON does not bring into every type that they fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Element {
    Text,
    Float,
    Double,
    Decimal,
    /// Bytes within an array or a struct. A record has such a column twice: in base64, and in [`hex_field`].
    NestedBytes,
    #[default]
    Other,
}

impl StreamColumn {
    pub fn all_of(schema: &Schema) -> Vec<Self> {
        let column = |field: &Field| Self { name: field.name().clone(), kind: Kind::of(field.data_type()) };
        schema.fields().iter().map(|field| column(field)).collect()
    }

    pub fn to_notes(columns: &[Self]) -> HashMap<String, String> {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let kinds: Vec<Kind> = columns.iter().map(|column| column.kind).collect();
        HashMap::from([(NAMES.to_owned(), json!(names).to_string()), (KINDS.to_owned(), json!(kinds).to_string())])
    }

    pub fn from_notes(notes: &HashMap<String, String>) -> Vec<Self> {
        let names: Vec<String> = notes.get(NAMES).and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        let kinds: Vec<Kind> = notes.get(KINDS).and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        let column = |(index, name)| Self { name, kind: kinds.get(index).copied().unwrap_or_default() };
        names.into_iter().enumerate().map(column).collect()
    }
}

impl Kind {
    fn of(data_type: &DataType) -> Self {
        let element = match data_type {
            DataType::Dictionary(_, values) => return Self::of(values),
            _ if data_type.is_nested() && holds_bytes(data_type) => Element::NestedBytes,
            _ if let Some(item) = item_of(data_type) => return Self { is_array: true, ..Self::of(item.data_type()) },
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Element::Text,
            DataType::Float16 | DataType::Float32 => Element::Float,
            DataType::Float64 => Element::Double,
            _ if data_type.is_decimal() => Element::Decimal,
            _ => Element::Other,
        };
        Self { element, is_array: item_of(data_type).is_some() }
    }
}

fn item_of(data_type: &DataType) -> Option<&Arc<Field>> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// A map is left out, since it goes only to JSON.
fn holds_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| holds_bytes(field.data_type())),
        _ if let Some(item) = item_of(data_type) => holds_bytes(item.data_type()),
        _ => sql_type(data_type) == "BINARY",
    }
}

/// The field of a record that has the column at `index` with its bytes in hexadecimal.
pub(super) fn hex_field(index: usize) -> String {
    format!("weir hex {index}")
}

/// JSON, but for what PostgreSQL spells otherwise: bytes in hexadecimal, and floats as text.
pub(in crate::postgres) fn records(batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for (index, (field, column)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
        let spelled = match field.data_type() {
            kind if sql_type(kind) == "BINARY" => in_hexadecimal(column)?,
            kind if kind.is_floating() => cast(column, &DataType::Utf8)?,
            _ => column.clone(),
        };
        columns.push((field.name().clone(), spelled));
        if Kind::of(field.data_type()).element == Element::NestedBytes {
            columns.push((hex_field(index), in_hexadecimal(column)?));
        }
    }
    encode::records(SinkFormat::Json, &RecordBatch::try_from_iter(columns)?)
}

/// The column with all its bytes, at any depth, as the text of a `bytea`.
fn in_hexadecimal(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field_for = |name: &str, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
    Ok(match column.data_type() {
        kind if !holds_bytes(kind) => column.clone(),
        DataType::Struct(fields) => {
            let members = column.as_struct().columns().iter().map(in_hexadecimal).collect::<Result<Vec<_>, _>>()?;
            let fields = fields.iter().zip(&members).map(|(field, member)| field_for(field.name(), member));
            Arc::new(StructArray::try_new(fields.collect(), members, column.nulls().cloned())?)
        }
        kind if let Some(item) = item_of(kind) => {
            let lists = cast(column, &DataType::List(item.clone()))?;
            let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
            let items = in_hexadecimal(&items)?;
            Arc::new(ListArray::try_new(field_for(item.name(), &items), offsets, items, nulls)?)
        }
        _ => {
            let bytes = cast(column, &DataType::Binary)?;
            Arc::new(bytes.as_binary::<i32>().iter().map(|bytes| bytes.map(bytea)).collect::<StringArray>())
        }
    })
}

fn bytea(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    "\\x".chars().chain(digits.filter_map(|digit| char::from_digit(digit.into(), 16))).collect()
}
