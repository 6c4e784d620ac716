//! Where records come from. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AvroOptions, CsvOptions, IdleTimeout, Payload, ProtobufOptions, SourceConnector, SourceFormat, columns,
    columns::{Column, Kind, MessagePart},
};

/// One connector, and how its records decode.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Source {
    /// The table name under which steps and sinks find the records.
    pub name: String,
    #[serde(flatten)]
    pub connector: SourceConnector,
    /// How a record decodes: Json (one object), Text (the one column value), Csv, Avro, Protobuf (messages) or
    /// Parquet (files).
    pub format: Option<SourceFormat>,
    /// Settings of the format Csv.
    pub csv: Option<CsvOptions>,
    /// Settings of the format Avro.
    pub avro: Option<AvroOptions>,
    /// Settings of the format Protobuf.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protobuf: Option<ProtobufOptions>,
    /// How times are written, where that is not ISO 8601 or Unix seconds in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamps: Option<Timestamps>,
    /// For text files: a WHATWG label, such as windows-1252 or shift_jis. A byte-order mark outranks it. Default: UTF-8
    /// or UTF-16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// SQL columns, as in "id BIGINT, tags ARRAY<STRING>". With Kafka or Pub/Sub, the names _key, _timestamp, _topic,
    /// _partition, _offset, _id and _headers get that part of the message.
    pub schema: Option<String>,
    /// For steps with eventTime: how long a quiet partition holds the watermark back, as a duration or Never. With a
    /// duration, the watermark follows the clock once all partitions are idle. Default: a partition is idle after 10s
    /// while others flow, and a source that is silent as a whole holds the watermark.
    #[serde(rename = "idleTimeout", skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<IdleTimeout>,
    /// Makes it a changing stream, whose schema is that of a row. Upsert: a record replaces its key's row, and a tombstone
    /// deletes it. Debezium: a record is one of its change events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeFormat>,
    /// With changes: the columns that tell one row from another. With keyFormat alone: those that a message's key gives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// How the key of a Kafka message gives the columns of key, or else the column _key: Text (one column), Json, or with
    /// a registry, Avro or Protobuf. With changes, by default an object is JSON, a key with a registry's framing has the
    /// source's format, and any other is Text.
    #[serde(rename = "keyFormat", skip_serializing_if = "Option::is_none")]
    pub key_format: Option<KeyFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ChangeFormat {
    Debezium,
    Upsert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KeyFormat {
    Text,
    Json,
    Avro,
    Protobuf,
}

impl Source {
    /// The stream's columns, whether the schema or the connector gives them.
    pub fn columns(&self) -> Result<Vec<Column>, String> {
        match self.connector.capabilities().payload {
            Payload::Rows => Ok(vec![Column::new("id", Kind::BigInt), Column::new("time", Kind::Timestamp)]),
            Payload::Messages | Payload::Lines | Payload::Files => {
                declared_columns(self.schema.as_deref(), self.format)
            }
        }
    }

    /// The part of a message that the column holds. Where the connector has none, it is a field of the payload.
    pub fn message_part(&self, column: &str) -> Option<MessagePart> {
        MessagePart::named(column).filter(|part| self.connector.capabilities().message_parts.contains(part))
    }

    /// Whether the column is decoded from the message's key, and from nothing else.
    pub fn is_from_key(&self, column: &Column) -> bool {
        let is_whole_key = self.key.is_empty() && column.name == "_key" && column.kind != Kind::Binary;
        self.key_format.is_some() && self.changes.is_none() && (is_whole_key || self.key.contains(&column.name))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timestamps {
    /// What a number in a TIMESTAMP column counts since 1970: Seconds (the default), Millis, Micros or Nanos.
    pub unit: Option<TimestampUnit>,
    /// How a TIMESTAMP or DATE is spelled, in Java's letters (dd/MM/yyyy HH:mm) or in % codes. ISO 8601 is still read.
    pub pattern: Option<String>,
    /// The zone of a time that names none, such as Europe/Berlin or +01:00. Default: UTC.
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum TimestampUnit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

/// The columns that a source or a table declares. Text needs no schema.
pub(crate) fn declared_columns(schema: Option<&str>, format: Option<SourceFormat>) -> Result<Vec<Column>, String> {
    match (schema, format) {
        (Some(schema), _) => columns::parse(schema),
        (None, Some(SourceFormat::Text)) => Ok(vec![Column::new("value", Kind::String)]),
        (None, _) => Err("is required; list the columns, as in \"id BIGINT, name STRING\"".to_owned()),
    }
}
