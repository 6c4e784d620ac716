//! The settings of each connector, with what it can do and its checks. Doc comments on fields and variants are what
//! `kubectl explain` shows. Messages never repeat an address, which may hold a secret.

mod console;
mod delta;
mod exec;
mod file;
mod generator;
mod http;
mod iceberg;
mod kafka;
mod kafka_auth;
mod postgres;
mod pubsub;
mod socket;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    console::*, delta::*, exec::*, file::*, generator::*, http::*, iceberg::*, kafka::*, kafka_auth::*, postgres::*,
    pubsub::*, socket::*,
};
use crate::{Faults, Payload, Positions, SinkCapabilities, SinkFormat, SourceCapabilities, Span};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a box would change the public type")]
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
    pub fn settings(&self) -> &dyn SourceSettings {
        match self {
            Self::Kafka(settings) => settings,
            Self::Pubsub(settings) => settings,
            Self::Socket(settings) => settings,
            Self::Exec(settings) => settings,
            Self::File(settings) => settings,
            Self::Generator(settings) => settings,
        }
    }

    /// The connector's field name.
    pub fn kind(&self) -> &'static str {
        self.settings().kind()
    }

    /// False where the executors read ranges themselves.
    pub fn needs_receiver(&self) -> bool {
        self.capabilities().intake.needs_receiver()
    }

    /// Whether a record that was taken can be read a second time, from a position that a commit holds.
    pub fn replays(&self) -> bool {
        self.capabilities().intake.replays()
    }

    /// Whether its records are messages, and not the lines of a text.
    pub fn has_messages(&self) -> bool {
        self.capabilities().payload == Payload::Messages
    }

    pub fn capabilities(&self) -> SourceCapabilities {
        self.settings().capabilities()
    }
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
    /// Appends to a Delta Lake table, exactly once. It needs a checkpoint, and cannot be the deadLetter.
    Delta(DeltaSink),
    /// Appends or upserts to an Iceberg table, exactly once. It needs a checkpoint, and cannot be the deadLetter.
    Iceberg(IcebergSink),
}

impl SinkConnector {
    pub fn settings(&self) -> &dyn SinkSettings {
        match self {
            Self::Console(settings) => settings,
            Self::File(settings) => settings,
            Self::Kafka(settings) => settings,
            Self::Http(settings) => settings,
            Self::Postgres(settings) => settings,
            Self::Delta(settings) => settings,
            Self::Iceberg(settings) => settings,
            Self::Exec(settings) => settings,
        }
    }

    /// The connector's field name.
    pub fn kind(&self) -> &'static str {
        self.settings().kind()
    }

    pub fn capabilities(&self) -> SinkCapabilities {
        self.settings().capabilities()
    }
}

pub trait SourceSettings {
    /// The connector's field name.
    fn kind(&self) -> &'static str;

    fn capabilities(&self) -> SourceCapabilities;

    fn positions(&self) -> Positions<'_>;

    /// `path` is as in `spec.sources[0].kafka`.
    fn check(&self, path: &str, faults: &mut Faults);

    /// Who sends its lines, for the message about a bad one.
    fn sender(&self) -> Option<&str> {
        None
    }
}

pub trait SinkSettings {
    /// The connector's field name.
    fn kind(&self) -> &'static str;

    fn capabilities(&self) -> SinkCapabilities;

    /// `format` is the sink's, and `path` is as in `spec.sinks[0].kafka`.
    fn check(&self, format: Option<SinkFormat>, path: &str, faults: &mut Faults);
}

pub(crate) fn default_timeout() -> Span {
    Span::seconds(30)
}

fn one() -> i32 {
    1
}
