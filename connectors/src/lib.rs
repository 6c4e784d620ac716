//! Sources and sinks. All that weir knows of one system lies in its module.
//!
//! | Part | Runs on | Trait |
//! | --- | --- | --- |
//! | Where a source starts, and what it holds | the driver | [`tracker::Tracker`] |
//! | A source that is read under a token bucket | a receiver | [`source::Connector`] |
//! | A source that is read by range | an executor | [`ranges::RangeReader`] |
//! | A sink | an executor | [`sink::Sink`] |
//!
//! A connector's settings, from the manifest, implement [`SourceKind`] or [`SinkKind`], which open those parts.
//!
//! [`source`] is the API for users' own connectors. The rest is internal, and may change in any release.

mod console;
mod delta;
mod exec;
mod file;
mod generator;
mod http;
mod iceberg;
mod kafka;
mod kind;
mod lakehouse;
mod lines;
mod open;
mod postgres;
mod pubsub;
pub mod ranges;
pub mod sample;
pub mod sink;
mod socket;
pub mod source;
pub mod table;
pub mod tracker;

use weir_crds::{SinkConnector, Source, SourceConnector};

pub use self::{
    console::{divert_console, terminal},
    exec::{ProgramStep, find_program},
    kafka::LagShares,
    kind::{Assumed, Prefetch, SinkKind, SourceKind},
    open::{check_sink, open_sink},
};

pub fn source_kind(source: &Source) -> &dyn SourceKind {
    match &source.connector {
        SourceConnector::Exec(settings) => settings,
        SourceConnector::File(settings) => settings,
        SourceConnector::Generator(settings) => settings,
        SourceConnector::Kafka(settings) => settings,
        SourceConnector::Pubsub(settings) => settings,
        SourceConnector::Socket(settings) => settings,
    }
}

pub fn sink_kind(sink: &weir_crds::Sink) -> &dyn SinkKind {
    match &sink.connector {
        SinkConnector::Console(settings) => settings,
        SinkConnector::Delta(settings) => settings,
        SinkConnector::Exec(settings) => settings,
        SinkConnector::File(settings) => settings,
        SinkConnector::Http(settings) => settings,
        SinkConnector::Iceberg(settings) => settings,
        SinkConnector::Kafka(settings) => settings,
        SinkConnector::Postgres(settings) => settings,
    }
}
