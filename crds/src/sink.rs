//! Where results go. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ByteSize, Scalar, Span};

/// One connector, and the stream that it writes.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Sink {
    /// The sink's name in metrics and messages.
    pub name: String,
    /// The source or step to write.
    pub from: String,
    #[serde(flatten)]
    pub connector: SinkConnector,
    /// Json (the default, except on the console), Text (one column) or, for files, Csv or Parquet.
    pub format: Option<SinkFormat>,
    /// Options of the Csv format.
    pub csv: Option<CsvOptions>,
    /// AtLeastOnce or, for kafka, file and postgres, ExactlyOnce, which needs a checkpoint. Default: ExactlyOnce for a file
    /// with a checkpoint, otherwise AtLeastOnce.
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SinkConnector {
    /// Prints to standard output: a table of the first rows, or every row if a format is given.
    Console(ConsoleSink),
    /// Writes files to a directory or an object store.
    File(FileSink),
    /// Writes a Kafka topic.
    Kafka(KafkaSink),
    /// POSTs rows to a URL.
    Http(HttpSink),
    /// Inserts or upserts rows into a PostgreSQL table.
    Postgres(PostgresSink),
    /// Hands rows to a long-lived program, one for each executor.
    Exec(ExecSink),
}

/// The name of `deadLetter` among the sinks.
pub const DEAD_LETTER: &str = "deadLetter";

/// One connector, as in a sink.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct DeadLetter {
    #[serde(flatten)]
    pub connector: SinkConnector,
}

impl DeadLetter {
    pub fn as_sink(&self) -> Sink {
        let name = DEAD_LETTER.to_owned();
        let connector = self.connector.clone();
        let format = (!matches!(connector, SinkConnector::Postgres(_))).then_some(SinkFormat::Json);
        Sink { from: name.clone(), name, connector, format, csv: None, delivery: None }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresSink {
    /// As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
    pub url: String,
    /// The table, perhaps with its schema. It must exist, and have a column for each of the stream's.
    pub table: String,
    /// Columns with a unique index. A row replaces the one with the same values there. Default: rows are inserted.
    #[serde(default)]
    pub upsert_key: Vec<String>,
}

/// The program reads JSON lines, with an empty line after each chunk, and prints an empty line once the chunk is safe.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ExecSink {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// How long it may take over one chunk, before it is started again. Default: 30s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

impl SinkConnector {
    /// The connector's field name.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Console(_) => "console",
            Self::File(_) => "file",
            Self::Kafka(_) => "kafka",
            Self::Http(_) => "http",
            Self::Postgres(_) => "postgres",
            Self::Exec(_) => "exec",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SinkFormat {
    #[default]
    Json,
    Text,
    Csv,
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Delivery {
    AtLeastOnce,
    ExactlyOnce,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct CsvOptions {
    /// One character. Default: a comma; detected in a file that is read.
    pub delimiter: Option<String>,
    /// Whether each file begins with the column names. Default: true; detected in a file that is read.
    pub header: Option<bool>,
    /// In a sink: puts ' before a text that begins with =, +, - or @, so that a spreadsheet does not run it as a
    /// formula. Default: false.
    #[serde(rename = "escapeFormulas", skip_serializing_if = "Option::is_none")]
    pub escape_formulas: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ConsoleSink {
    /// The rows of each batch that the table shows. Default: 10.
    #[schemars(range(min = 0, max = 100_000))]
    pub limit: i32,
}

impl Default for ConsoleSink {
    fn default() -> Self {
        Self { limit: 10 }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSink {
    /// A directory, or an s3://, gs:// or az:// URL. Names in it that begin with _ or . are not output.
    pub path: String,
    /// Settings of the object store, such as endpoint, region and access_key_id.
    #[serde(default)]
    pub options: BTreeMap<String, Scalar>,
    /// Columns that become folders, as in day=2026-01-31/, and are left out of the files.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// The longest that rows wait for their file. Default: 1m.
    #[serde(default = "default_roll_interval")]
    pub roll_interval: Span,
    /// The amount of waiting rows, before compression, at which files are written sooner. Default: 128Mi.
    #[serde(default = "default_roll_size")]
    pub roll_size: ByteSize,
}

fn default_roll_interval() -> Span {
    Span::seconds(60)
}

fn default_roll_size() -> ByteSize {
    ByteSize::mebibytes(128)
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct KafkaSink {
    /// Bootstrap servers, each as host:port.
    #[schemars(length(min = 1))]
    pub brokers: Vec<String>,
    /// The topic to write. It must exist.
    pub topic: String,
    /// The column to use as the message key. Default: no key.
    pub key: Option<String>,
    /// Client settings, by librdkafka's names.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSink {
    /// An http:// or https:// URL.
    pub url: String,
    /// Headers of every request.
    #[serde(default)]
    pub headers: BTreeMap<String, Scalar>,
    /// Lines (the default): a row a line. Array: one JSON array. Object: a request for each row.
    #[serde(default)]
    pub body: HttpBody,
    /// The most rows in one request. Default: 500.
    #[serde(default = "default_max_records")]
    #[schemars(range(min = 1))]
    pub max_records: i32,
    /// The most requests that one reader has in flight. Default: 4.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: i32,
    /// The most requests a second, for the whole job. Default: no limit.
    #[schemars(range(min = 0.001))]
    pub max_requests_per_second: Option<f64>,
    /// How long a request may take before it is tried again. Default: 30s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

fn default_max_records() -> i32 {
    500
}

fn default_concurrency() -> i32 {
    4
}

pub(crate) fn default_timeout() -> Span {
    Span::seconds(30)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum HttpBody {
    #[default]
    Lines,
    Array,
    Object,
}
