//! The `StreamingJob` resource: its types, its checks and its CRD.
//!
//! A job stays JSON until [`Job::parse`] accepts it, so one malformed object cannot break a watch
//! on all of them, and every fault in it can be named at once.

mod admission;
mod capabilities;
mod check;
pub mod columns;
mod connectors;
mod crd;
mod edits;
mod excerpt;
mod expand;
mod fault;
pub mod fetch;
mod fields;
mod format;
mod idle;
mod job;
mod json_schema;
pub mod limits;
pub mod manifest;
pub mod memory;
mod pods;
mod reference;
mod secrets;
mod sink;
mod source;
mod spark_conf;
mod spec;
mod status;
mod step;
mod units;

pub use capabilities::{Intake, Payload, Positions, SinkCapabilities, SourceCapabilities, Staging, Topics};
pub use check::Place;
pub use connectors::*;
pub use crd::{crd, crd_yaml};
pub use edits::*;
pub use excerpt::{folded_comments, with_excerpts};
pub use fault::{Fault, Faults, suggest};
pub use fields::url_of_each_host;
pub use format::*;
pub use idle::IdleTimeout;
pub use job::{Job, Setting, StreamCheck};
pub use json_schema::json_schema;
pub use pods::*;
pub use reference::reference;
pub use secrets::Secrets;
pub use sink::*;
pub use source::*;
pub use spec::*;
pub use status::*;
pub use step::*;
pub use units::{ByteSize, Scalar, Span, parse_quantity};

/// Where a driver serves its probes, metrics and API.
pub const DRIVER_HTTP_PORT: u16 = 4040;
/// Where readers reach their driver.
pub const DRIVER_RPC_PORT: u16 = 4041;
/// Where an executor takes plans and serves its peers.
pub const EXECUTOR_RPC_PORT: u16 = 4042;
/// Where an executor serves its probes.
pub const EXECUTOR_HTTP_PORT: u16 = 4043;
/// Where a receiver serves its probes.
pub const RECEIVER_HTTP_PORT: u16 = 4044;
