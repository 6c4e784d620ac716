//! Where records come from. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ByteSize, CsvOptions, IdleTimeout, Scalar, Span, columns,
    columns::{Column, Kind, MessagePart},
};

/// One connector, and how its records decode.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Source {
    /// The table name under which steps and sinks find the records.
    pub name: String,
    #[serde(flatten)]
    pub connector: SourceConnector,
    /// How a record decodes: Json (one object), Text (the one column value), Csv, Avro (messages) or Parquet (files).
    pub format: Option<SourceFormat>,
    /// Settings of the format Csv.
    pub csv: Option<CsvOptions>,
    /// Settings of the format Avro.
    pub avro: Option<AvroOptions>,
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
}

impl Source {
    /// The stream's columns, whether the schema or the connector gives them.
    pub fn columns(&self) -> Result<Vec<Column>, String> {
        match &self.connector {
            SourceConnector::Generator(_) => {
                Ok(vec![Column::new("id", Kind::BigInt), Column::new("time", Kind::Timestamp)])
            }
            _ => declared_columns(self.schema.as_deref(), self.format),
        }
    }

    /// The part of a message that the column holds. Where the connector has none, it is a field of the payload.
    pub fn message_part(&self, column: &str) -> Option<MessagePart> {
        MessagePart::named(column).filter(|part| match self.connector {
            SourceConnector::Kafka(_) => true,
            SourceConnector::Pubsub(_) => {
                !matches!(part, MessagePart::Topic | MessagePart::Partition | MessagePart::Offset)
            }
            SourceConnector::Socket(_) | SourceConnector::Exec(_) => *part == MessagePart::Timestamp,
            SourceConnector::File(_) | SourceConnector::Generator(_) => false,
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceConnector {
    /// Reads Kafka topics.
    Kafka(KafkaSource),
    /// Pulls a Google Pub/Sub subscription.
    Pubsub(PubsubSource),
    /// Connects to a TCP server and reads lines.
    Socket(SocketSource),
    /// Runs a program in the receiver. Each line that it prints is a record.
    Exec(ExecSource),
    /// Reads files, local or in an object store, and picks up new ones.
    File(Files),
    /// Makes rows of id BIGINT, from 0, and time TIMESTAMP. It takes no format or schema.
    Generator(GeneratorSource),
}

impl SourceConnector {
    /// The connector's field name.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Kafka(_) => "kafka",
            Self::Pubsub(_) => "pubsub",
            Self::Socket(_) => "socket",
            Self::Exec(_) => "exec",
            Self::File(_) => "file",
            Self::Generator(_) => "generator",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SourceFormat {
    Json,
    Text,
    Csv,
    Avro,
    Parquet,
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

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct AvroOptions {
    /// The URL of a schema registry, for messages with Confluent's framing. It may hold user:password@.
    pub registry: Option<String>,
    /// An Avro schema, as JSON. Alone, it is the one that messages are written with. Beside registry, it gives
    /// defaults and aliases for the fields that their schemas lack.
    pub schema: Option<String>,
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
    /// Receiver (the default): a sidecar of each reader consumes under a rate limit. Direct: the executors
    /// fetch the ranges that the driver chooses, and there is no sidecar.
    #[serde(default)]
    pub mode: KafkaMode,
    /// The group whose offsets show the job's progress. Default: weir.NAMESPACE.NAME.
    pub group: Option<String>,
    /// Where to begin when neither a checkpoint nor the group has a position: Latest (the default), Earliest, or a
    /// time such as 2026-01-31T09:00:00Z.
    pub start_from: Option<String>,
    /// When the records at the job's position are gone: Fail (the default), or Continue with what is there.
    #[serde(default)]
    pub on_data_loss: OnDataLoss,
    /// In Direct mode, the most records a second from one partition. Default: no limit.
    pub max_rate_per_partition: Option<f64>,
    /// How much is fetched at a time. The defaults follow the memory limit; weir explain shows the result.
    #[serde(default)]
    pub fetch: Fetch,
    /// Client settings, by librdkafka's names.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OnDataLoss {
    #[default]
    Fail,
    Continue,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fetch {
    /// A broker answers once it has this much, or after maxWait. Default: 1.
    pub min_bytes: Option<ByteSize>,
    /// The longest that a broker holds a fetch. Default: a quarter of a batch interval, up to 500ms (20ms in Direct mode).
    pub max_wait: Option<Span>,
    /// The most compressed bytes of one partition in one answer. A larger batch of records still comes.
    pub max_partition_bytes: Option<ByteSize>,
    /// The most compressed bytes in one broker's answer.
    pub max_bytes: Option<ByteSize>,
    /// The most records that are taken from the client in one run. Default: 8192.
    #[schemars(range(min = 1))]
    pub max_poll_records: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PubsubSource {
    /// The subscription's project.
    pub project: String,
    /// The subscription's id. It must exist.
    pub subscription: String,
    /// A regional or private endpoint. One with http://, or on this machine, is an emulator, and gets no credentials.
    /// Default: PUBSUB_EMULATOR_HOST, or else Google's.
    pub endpoint: Option<String>,
}

impl PubsubSource {
    pub fn path(&self) -> String {
        format!("projects/{}/subscriptions/{}", self.project, self.subscription)
    }

    pub fn url(&self, emulator: Option<&str>) -> String {
        let is_local = |host: &str| ["localhost:", "127.", "[::1]"].iter().any(|start| host.starts_with(start));
        match (self.endpoint.as_deref(), emulator.filter(|host| !host.is_empty())) {
            (Some(url), _) | (None, Some(url)) if url.contains("://") => url.to_owned(),
            (Some(host), emulator) if !is_local(host) && emulator != Some(host) => format!("https://{host}"),
            (Some(host), _) | (None, Some(host)) => format!("http://{host}"),
            (None, None) => "https://pubsub.googleapis.com".to_owned(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ExecSource {
    /// The program and its arguments. No shell reads them. It is started again whenever it ends.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// How many of it the job runs. Each finds its number, from 0, in WEIR_INSTANCE. Default: 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 256))]
    pub instances: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KafkaMode {
    #[default]
    Receiver,
    Direct,
}

/// The parsed form of a `startFrom`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFrom {
    Latest,
    Earliest,
    UnixMillis(i64),
}

impl StartFrom {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "Latest" => Ok(Self::Latest),
            "Earliest" => Ok(Self::Earliest),
            _ => chrono::DateTime::parse_from_rfc3339(text)
                .map(|time| Self::UnixMillis(time.timestamp_millis().max(0)))
                .map_err(|_| format!("`{text}` is not Latest, Earliest or a time such as 2026-01-31T09:00:00Z")),
        }
    }
}

impl KafkaSource {
    pub fn start(&self) -> Result<StartFrom, String> {
        self.start_from.as_deref().map_or(Ok(StartFrom::Latest), StartFrom::parse)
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
pub struct GeneratorSource {
    /// Rows that fall due each second, for the whole job. Default: all are due at once.
    pub rate: Option<f64>,
    /// How many rows to make in all. Default: no end.
    #[schemars(range(min = 0))]
    pub count: Option<i64>,
}

/// The columns that a source or a table declares. Text needs no schema.
pub(crate) fn declared_columns(schema: Option<&str>, format: Option<SourceFormat>) -> Result<Vec<Column>, String> {
    match (schema, format) {
        (Some(schema), _) => columns::parse(schema),
        (None, Some(SourceFormat::Text)) => Ok(vec![Column::new("value", Kind::String)]),
        (None, _) => Err("is required; list the columns, as in \"id BIGINT, name STRING\"".to_owned()),
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Files {
    /// A file, a directory or a glob: local, or an s3://, gs:// or az:// URL. On a cluster, mount local files
    /// through pod.mounts.
    pub path: String,
    /// Settings of the object store, as in checkpoint.options.
    #[serde(default)]
    pub options: BTreeMap<String, Scalar>,
}
