//! What a connector's settings can do: be checked, and open the connector's parts. Only `reach` connects to anything.

use std::sync::Arc;

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{Faults, Job, JobSpec, Source};
use weir_formats::encode;
use weir_protocol::{Result, internal};

use crate::{
    ranges::{RangeContext, RangeReader},
    sink::{Sink, SinkContext},
    source::{Connector, Context},
    tracker::Tracker,
};

/// What is taken to be true of the Kafka clusters, since explaining connects to nothing.
#[derive(Clone, Copy, Debug)]
pub struct Assumed {
    /// `None`: as many as a source lists.
    pub brokers: Option<u64>,
    pub partitions: u64,
}

/// Records that a source's client holds, before any block does.
pub struct Prefetch {
    /// Its line in `weir explain`.
    pub what: String,
    pub bytes: u64,
}

/// The source's `capabilities` decide whether [`Self::connect`] or [`Self::range_reader`] is called.
pub trait SourceKind: Sync {
    /// Checks the settings that only a client library can judge. `path` is as in `spec.sources[0].kafka`.
    fn check(&self, _path: &str, _faults: &mut Faults) {}

    /// Names those of them that have no effect.
    fn warn(&self, _path: &str, _warnings: &mut Faults) {}

    /// Fails unless the source is there, and lets the job in. It takes no record.
    fn reach<'a>(&'a self, _job: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// With `until_end`, the job stops once its sources are read.
    fn tracker(&self, job: &Job, source: &Source, until_end: bool) -> Result<Arc<dyn Tracker>>;

    /// For a client that reads far ahead. `name` is the source's.
    fn prefetch(&self, _spec: &JobSpec, _name: &str, _assumed: Assumed) -> Option<Prefetch> {
        None
    }

    fn connect(&self, _context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Err(internal!("it has no receiver"))
    }

    fn range_reader(&self, _context: RangeContext) -> Result<Box<dyn RangeReader>> {
        Err(internal!("it is not read by range"))
    }
}

/// `sink` is the whole entry in the manifest, with its format.
pub trait SinkKind: Sync {
    /// With `staging`, output goes there until it is committed.
    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>>;

    /// Fails unless the destination is there for rows of these columns, and lets the job in. It writes no row.
    fn reach<'a>(&'a self, _columns: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// When the output that it has staged or gathered is written out. `None` for a sink that writes at once.
    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy>;

    /// Checks the settings that only a client library can judge. `path` is as in `spec.sinks[0].kafka`.
    fn check(&self, _path: &str, _faults: &mut Faults) {}

    /// Names those of them that have no effect.
    fn warn(&self, _path: &str, _warnings: &mut Faults) {}

    /// The columns that its settings name, each after the field that does.
    fn named_columns(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Checks its settings against the stream's columns, which include all that it names.
    fn check_columns(&self, _columns: &Schema, _path: &str, _faults: &mut Faults) {}

    /// Fails if rows like `row` cannot be written.
    fn try_encoding(&self, sink: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        encode::records(sink.format.unwrap_or_default(), row).map(drop)
    }

    /// The columns by which a row replaces an earlier one, if any. A key's rows then arrive in order, in whichever lane.
    /// Those of a changing stream end in the column `DELETED`, which says whether the key's row goes.
    fn key(&self) -> &[String];

    /// Whether it needs all of a batch's rows on one executor.
    fn gathers(&self, _sink: &weir_crds::Sink) -> bool {
        false
    }
}

/// The entries of a list of columns, for [`SinkKind::named_columns`].
pub(crate) fn listed_columns(field: &str, names: &[String]) -> Vec<(String, String)> {
    names.iter().enumerate().map(|(index, name)| (format!("{field}[{index}]"), name.clone())).collect()
}
