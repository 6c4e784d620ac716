//! The formats of records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SourceFormat {
    Json,
    Text,
    Csv,
    Avro,
    Parquet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SinkFormat {
    #[default]
    Json,
    Text,
    Csv,
    Parquet,
}
