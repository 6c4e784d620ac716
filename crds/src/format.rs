//! The formats of records, and their settings. Doc comments on fields are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SourceFormat {
    Json,
    Text,
    Csv,
    Avro,
    Parquet,
    Protobuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SinkFormat {
    #[default]
    Json,
    Text,
    Csv,
    Parquet,
    Avro,
    Protobuf,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct AvroOptions {
    /// The URL of a schema registry, for messages with Confluent's framing. It may hold user:password@.
    pub registry: Option<String>,
    /// An Avro schema, as JSON. Alone, it is the one that messages are written with. Beside registry, or for files, it
    /// gives defaults and aliases for the fields that their schemas lack.
    pub schema: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ProtobufOptions {
    /// The URL of a schema registry, for messages with Confluent's framing. It may hold user:password@.
    pub registry: Option<String>,
    /// In place of registry: the text of a .proto file, for messages without framing.
    pub schema: Option<String>,
    /// The name of a message in schema. It may be left out if there is only one.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct AvroOutput {
    /// The URL of a schema registry. Messages then get Confluent's framing. It may hold user:password@.
    pub registry: Option<String>,
    /// The registry's name for the schema. Default: TOPIC-value.
    pub subject: Option<String>,
    /// An Avro schema, as JSON, which is registered if there is a registry. Default: the subject's latest, or else one
    /// that is made from the stream's columns.
    pub schema: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ProtobufOutput {
    /// The URL of a schema registry. Messages then get Confluent's framing. It may hold user:password@.
    pub registry: Option<String>,
    /// The registry's name for the schema. Default: TOPIC-value.
    pub subject: Option<String>,
    /// The text of a .proto file, which is registered if there is a registry. Default: the subject's latest, or else one
    /// that is made from the stream's columns.
    pub schema: Option<String>,
    /// The name of a message in the schema. It may be left out if there is only one.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct JsonOutput {
    /// The URL of a schema registry. A JSON Schema of the stream's columns is registered there, and messages get
    /// Confluent's framing. It may hold user:password@.
    pub registry: String,
    /// The registry's name for the schema. Default: TOPIC-value.
    pub subject: Option<String>,
}
