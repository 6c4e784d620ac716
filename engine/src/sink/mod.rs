//! Sinks. Each connector is one module behind [`Sink`], and runs on the executors.

mod console;
mod exec;
mod file;
mod http;
mod kafka;
mod letters;
mod outlet;
mod postgres;
mod refusals;
mod staged;

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{RecordBatch, new_null_array},
        datatypes::SchemaRef,
        error::ArrowError,
    },
    common::Result,
    execution::SendableRecordBatchStream,
};
use weir_crds::{Faults, SinkConnector, suggest};
use weir_protocol::{Checkpoint, commit::RollPolicy, wire::PublishRequest};

use self::refusals::Reporting;
pub use self::{
    letters::{DeadLetters, Letter, Mailbox, SCHEMA as LETTER_SCHEMA},
    outlet::Outlet,
};
use crate::{format::encode, plan::Receipt};

/// The most that one transaction holds, so that it ends well within its time-out.
const TRANSACTION_BYTES: u64 = 64 << 20;

#[async_trait]
pub trait Sink: Send + Sync {
    /// Takes one partition of a batch. It waits out a destination that is down; an error stops the job.
    async fn write(&self, rows: SendableRecordBatchStream, turn: Turn) -> Result<Receipt>;

    /// Makes durable what `write` has only gathered.
    async fn flush(&self) -> Result<(), SinkError> {
        Ok(())
    }

    /// Publishes committed parts, at most once however often it is called. Returns the records that it skipped.
    async fn publish(&self, request: &PublishRequest) -> Result<u64, SinkError> {
        Err(SinkError::Fatal(format!("sink {} stages nothing", request.sink)))
    }
}

#[derive(Debug)]
pub enum SinkError {
    /// Worth another try.
    Passing(String),
    /// Stops the job. The message begins with what failed.
    Fatal(String),
}

/// The batch that is being written, and this executor's place in it.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub epoch: u64,
    pub batch: u64,
    pub reader: usize,
    pub readers: usize,
}

/// Connects to nothing yet. With `staging`, output goes there until it is committed.
pub fn open(settings: &weir_crds::Sink, outlet: Outlet, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>, String> {
    let format = settings.format.unwrap_or_default();
    let reporter = outlet.clone();
    let sink: Box<dyn Sink> = match &settings.connector {
        SinkConnector::Console(console) => Box::new(console::Console::new(outlet, console, settings.format)),
        SinkConnector::Http(http) => Box::new(http::Http::new(outlet, http, format)?),
        SinkConnector::Kafka(kafka) => kafka::open(outlet, kafka, format, staging)?,
        SinkConnector::Postgres(postgres) => Box::new(postgres::Postgres::new(outlet, postgres, staging)?),
        SinkConnector::Exec(exec) => Box::new(exec::Exec::new(outlet, exec)),
        SinkConnector::File(file) => Box::new(file::Files::new(outlet, settings, file, staging)?),
    };
    Ok(Box::new(Reporting { sink, outlet: reporter }))
}

/// Whether staged output must wait for that of earlier rounds, since a key's rows may be in any lane.
pub fn keeps_key_order(settings: &weir_crds::Sink) -> bool {
    matches!(&settings.connector, SinkConnector::Kafka(kafka) if kafka.key.is_some())
}

/// Whether the sink needs all of a batch's rows on one executor.
pub fn gathers(settings: &weir_crds::Sink) -> bool {
    matches!(settings.connector, SinkConnector::Console(_)) && settings.format.is_none()
}

/// When the output that a sink has staged or gathered is written out. `None` for one that writes at once.
pub fn roll_policy(settings: &weir_crds::Sink) -> Option<RollPolicy> {
    let connector = settings.connector.kind().to_owned();
    match &settings.connector {
        SinkConnector::Kafka(_) | SinkConnector::Postgres(_) => {
            Some(RollPolicy { connector, interval_ms: 0, size: TRANSACTION_BYTES, keeps_lanes: true })
        }
        SinkConnector::File(file) => Some(RollPolicy {
            connector,
            interval_ms: file.roll_interval.as_millis(),
            size: file.roll_size.0,
            keeps_lanes: false,
        }),
        SinkConnector::Console(_) | SinkConnector::Http(_) | SinkConnector::Exec(_) => None,
    }
}

/// Checks that the sink can write its stream, if the stream's `schema` is known.
pub fn check(settings: &weir_crds::Sink, schema: Option<&SchemaRef>, path: &str, faults: &mut Faults) {
    let at = |field: &str| format!("{path}.{}.{field}", settings.connector.kind());
    let columns: Vec<(String, &String)> = match &settings.connector {
        SinkConnector::Kafka(kafka) => kafka.key.iter().map(|key| (at("key"), key)).collect(),
        SinkConnector::File(file) => file
            .partition_by
            .iter()
            .enumerate()
            .map(|(index, name)| (at(&format!("partitionBy[{index}]")), name))
            .collect(),
        SinkConnector::Http(http) => {
            for (name, value) in &http.headers {
                if let Err(message) = http::header(name, &value.0) {
                    faults.add(at(&format!("headers.{name}")), message);
                }
            }
            Vec::new()
        }
        SinkConnector::Postgres(postgres) => postgres
            .upsert_key
            .iter()
            .enumerate()
            .map(|(index, name)| (at(&format!("upsertKey[{index}]")), name))
            .collect(),
        SinkConnector::Console(_) | SinkConnector::Exec(_) => Vec::new(),
    };
    let Some(schema) = schema else { return };
    let unknown: Vec<_> = columns.into_iter().filter(|(_, name)| schema.index_of(name).is_err()).collect();
    for (path, name) in &unknown {
        let hint = suggest(name, schema.fields().iter().map(|field| field.name().as_str()));
        faults.add(path, format!("`{}` has no column `{name}`; {hint}", settings.from));
    }
    if let (true, Err(error)) = (unknown.is_empty(), try_encoding(settings, schema)) {
        let cause = match error {
            ArrowError::InvalidArgumentError(cause) => cause,
            error => format!("{error}; cast that column in a step, or use another format"),
        };
        faults.add(format!("{path}.format"), format!("cannot write `{}`: {cause}", settings.from));
    }
}

/// Encodes one row of nulls, which meets every type that the format cannot write.
fn try_encoding(settings: &weir_crds::Sink, schema: &SchemaRef) -> Result<(), ArrowError> {
    let columns = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
    let row = RecordBatch::try_new(schema.clone(), columns.collect())?;
    let format = settings.format.unwrap_or_default();
    match &settings.connector {
        _ if gathers(settings) => Ok(()),
        SinkConnector::File(file) => file::rehearse(settings, file, &row),
        SinkConnector::Kafka(kafka) => kafka::messages(kafka, format, &row).map(drop),
        SinkConnector::Postgres(_) => postgres::records(&row).map(drop),
        SinkConnector::Console(_) | SinkConnector::Http(_) | SinkConnector::Exec(_) => {
            encode::records(format, &row).map(drop)
        }
    }
}
