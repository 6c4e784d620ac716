//! Where records come from. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Scalar,
    columns::{self, Column, Kind, MessagePart},
};

/// One connector, and how its records decode.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Source {
    /// The table name under which steps and sinks find the records.
    pub name: String,
    #[serde(flatten)]
    pub connector: SourceConnector,
    /// How a message or line decodes: Json (one object), or Text (the one column value).
    pub format: Option<SourceFormat>,
    /// SQL columns, as in "id BIGINT, tags ARRAY<STRING>". With Kafka, the names _key, _timestamp, _topic,
    /// _partition, _offset, _id and _headers get that part of the message.
    pub schema: Option<String>,
}

impl Source {
    /// The stream's columns, whether the schema or the connector gives them.
    pub fn columns(&self) -> Result<Vec<Column>, String> {
        match &self.connector {
            SourceConnector::Generator(_) => {
                Ok(vec![Column::new("id", Kind::BigInt), Column::new("time", Kind::Timestamp)])
            }
            _ => columns::declared(self.schema.as_deref(), self.format),
        }
    }

    /// The part of a message that the column holds. Where the connector has none, it is a field of the payload.
    pub fn message_part(&self, column: &str) -> Option<MessagePart> {
        MessagePart::named(column).filter(|part| match self.connector {
            SourceConnector::Kafka(_) => true,
            SourceConnector::Socket(_) => *part == MessagePart::Timestamp,
            SourceConnector::File(_) | SourceConnector::Generator(_) => false,
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceConnector {
    /// Reads Kafka topics.
    Kafka(KafkaSource),
    /// Connects to a TCP server and reads lines.
    Socket(SocketSource),
    /// Reads the lines of local files, and picks up new ones.
    File(FileSource),
    /// Makes rows of id BIGINT, from 0, and time TIMESTAMP. It takes no format or schema.
    Generator(GeneratorSource),
}

impl SourceConnector {
    /// The connector's field name.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Kafka(_) => "kafka",
            Self::Socket(_) => "socket",
            Self::File(_) => "file",
            Self::Generator(_) => "generator",
        }
    }

    /// False where the executors read ranges themselves.
    pub fn needs_receiver(&self) -> bool {
        !matches!(self, Self::File(_))
    }

    /// Whether a record that was taken can be read a second time.
    pub fn replays(&self) -> bool {
        !matches!(self, Self::Socket(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SourceFormat {
    Json,
    Text,
    Csv,
    Parquet,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSource {
    /// Bootstrap servers, each as host:port.
    #[schemars(length(min = 1))]
    pub brokers: Vec<String>,
    /// The topics to read.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// Receiver (the default): a sidecar of each reader consumes under a rate limit.
    #[serde(default)]
    pub mode: KafkaMode,
    /// The group whose offsets show the job's progress. Default: weir.NAMESPACE.NAME.
    pub group: Option<String>,
    /// Where to begin when neither a checkpoint nor the group has a position: Latest (the default), Earliest, or a
    /// time such as 2026-01-31T09:00:00Z.
    pub start_from: Option<String>,
    /// Client settings, by librdkafka's names.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KafkaMode {
    #[default]
    Receiver,
}

/// The parsed form of [`KafkaSource::start_from`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFrom {
    Latest,
    Earliest,
    UnixMillis(i64),
}

impl KafkaSource {
    pub fn start(&self) -> Result<StartFrom, String> {
        match self.start_from.as_deref() {
            None | Some("Latest") => Ok(StartFrom::Latest),
            Some("Earliest") => Ok(StartFrom::Earliest),
            Some(text) => chrono::DateTime::parse_from_rfc3339(text)
                .map(|time| StartFrom::UnixMillis(time.timestamp_millis().max(0)))
                .map_err(|_| format!("`{text}` is not Latest, Earliest or a time such as 2026-01-31T09:00:00Z")),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SocketSource {
    /// The server, as host:port.
    pub address: String,
    /// How many connections the job opens. Default: 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 256))]
    pub instances: i32,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct FileSource {
    /// A file, a directory or a glob. On a cluster, mount it through pod.mounts.
    pub path: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct GeneratorSource {
    /// Rows that fall due each second, for the whole job. Default: all are due at once.
    pub rate: Option<f64>,
    /// How many rows to make in all. Default: no end.
    #[schemars(range(min = 0))]
    pub count: Option<i64>,
}
