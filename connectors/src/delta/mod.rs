//! Delta Lake tables, as a sink.
//!
//! A commit is one JSON file, which the store creates only if it is absent. The marker is a `txn` action.

mod actions;
mod checkpoint;
mod features;
mod history;
mod log;
mod schema;
mod table;

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy, store};
use weir_crds::{DeltaSink, Faults};
use weir_protocol::Result;

use self::table::DeltaTable;
use crate::{
    kind::{SinkKind, listed_columns},
    lakehouse::{self, TableSink, columns},
    sink::{Sink, SinkContext},
};

impl SinkKind for DeltaSink {
    fn open(&self, _: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        TableSink::open(DeltaTable::new(self)?, &[], self.roll_size, context, staging)
    }

    fn reach<'a>(&'a self, columns: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { lakehouse::reach(&DeltaTable::new(self)?, columns, &[]).await })
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(lakehouse::roll_policy(sink, self.roll_interval, self.roll_size))
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        store::check_options(&self.path, &self.options, path, faults);
    }

    fn named_columns(&self) -> Vec<(String, String)> {
        listed_columns("partitionBy", &self.partition_by)
    }

    fn check_columns(&self, stream: &Schema, path: &str, faults: &mut Faults) {
        if let Err(error) =
            columns::of_stream(stream.fields()).and_then(|columns| schema::new(&columns, &self.partition_by))
        {
            faults.add(path, error.to_string());
        }
    }

    /// Its types are checked with its columns.
    fn try_encoding(&self, _: &weir_crds::Sink, _: &RecordBatch) -> Result<(), ArrowError> {
        Ok(())
    }

    fn key(&self) -> &[String] {
        &[]
    }
}
