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
mod exec;
mod file;
mod generator;
mod http;
mod kafka;
mod kind;
mod lines;
mod postgres;
mod pubsub;
pub mod ranges;
mod registry;
pub mod sink;
mod socket;
pub mod source;
pub mod table;
pub mod tracker;

pub use self::{
    console::terminal,
    exec::{CHUNK_ROWS, Program},
    kafka::LagShares,
    kind::{SinkKind, SourceKind},
    registry::{check_sink, open_sink, sink_kind, source_kind},
};
