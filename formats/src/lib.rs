//! Turns records into rows, and rows into records. This crate is internal: its API may change in any release.

pub mod avro;
mod cells;
pub mod changes;
mod column;
pub mod csv;
pub mod dates;
mod decimals;
mod decode;
pub mod encode;
mod expectation;
mod flat;
pub mod folders;
pub mod infer;
pub mod isolate;
mod json;
mod kinds;
mod messages;
mod names;
pub mod outputs;
pub mod parquet;
pub mod patterns;
pub mod printable;
pub mod protobuf;
pub mod records;
mod registry;
mod room;
pub mod rows;
mod scalar;
pub mod settings;
pub mod times;
pub mod types;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use weir_crds::columns::{Column, Kind};

pub use self::decode::{Decoded, Decoder, Located, Origin, Record, Rejected, RowPositions, RowRun};

/// The rows in each batch that queries see.
pub const BATCH_ROWS: usize = 8_192;

pub fn schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(fields(columns)))
}

/// `NOT NULL` is checked while decoding, and is no part of the type.
fn fields(columns: &[Column]) -> Fields {
    columns.iter().map(|column| Field::new(&column.name, data_type(&column.kind), true)).collect()
}

fn data_type(kind: &Kind) -> DataType {
    match kind {
        Kind::Boolean => DataType::Boolean,
        Kind::TinyInt => DataType::Int8,
        Kind::SmallInt => DataType::Int16,
        Kind::Int => DataType::Int32,
        Kind::BigInt => DataType::Int64,
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Kind::String => DataType::Utf8,
        Kind::Binary => DataType::Binary,
        Kind::Date => DataType::Date32,
        // All times are UTC. Without a zone they meet SQL's own TIMESTAMP with no conversion.
        Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Kind::Array(item) => DataType::List(list_item(item)),
        Kind::Struct(columns) => DataType::Struct(fields(columns)),
        Kind::Map(key, value) => DataType::Map(map_entries(key, value), false),
    }
}

fn list_item(kind: &Kind) -> FieldRef {
    Arc::new(Field::new_list_field(data_type(kind), true))
}

fn map_fields(key: &Kind, value: &Kind) -> Fields {
    vec![Field::new("key", data_type(key), false), Field::new("value", data_type(value), true)].into()
}

fn map_entries(key: &Kind, value: &Kind) -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(map_fields(key, value)), false))
}
