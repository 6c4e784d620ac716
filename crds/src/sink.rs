//! Where results go. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AvroOutput, JsonOutput, ProtobufOutput, SinkConnector, SinkFormat};

/// One connector, and the stream that it writes.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Sink {
    /// The sink's name in metrics and messages.
    pub name: String,
    /// The source or step to write.
    pub from: String,
    #[serde(flatten)]
    pub connector: SinkConnector,
    /// Json (the default, except on the console), Text (one column), for files Csv or Parquet, or for kafka Avro or
    /// Protobuf.
    pub format: Option<SinkFormat>,
    /// Options of the Csv format.
    pub csv: Option<CsvOptions>,
    /// Settings of the format Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avro: Option<AvroOutput>,
    /// Settings of the format Protobuf.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protobuf: Option<ProtobufOutput>,
    /// For kafka: gives the format Json a schema in a registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json: Option<JsonOutput>,
    /// AtLeastOnce or, for kafka, file and postgres, ExactlyOnce, which needs a checkpoint. Default: ExactlyOnce for a file
    /// with a checkpoint and for all three in a job with a changing stream, otherwise AtLeastOnce. delta and iceberg are
    /// always ExactlyOnce.
    pub delivery: Option<Delivery>,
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
        let format = connector.capabilities().formats.contains(&SinkFormat::Json).then_some(SinkFormat::Json);
        Sink {
            from: name.clone(),
            name,
            connector,
            format,
            csv: None,
            avro: None,
            protobuf: None,
            json: None,
            delivery: None,
        }
    }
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
