//! Files, in a directory or an object store.

mod folder;
mod identity;
mod listing;
mod ranges;
mod sink;
mod tracker;
mod walk;

use std::sync::Arc;

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use futures::future::BoxFuture;
use weir_checkpoint::{
    Checkpoint,
    commit::{Order, RollPolicy},
    store,
};
use weir_crds::{Faults, FileSink, Files, Job, SinkFormat, Source};
use weir_protocol::Result;

pub(crate) use self::folder::{Folder, Found};
use crate::{
    kind::{SinkKind, SourceKind, listed_columns},
    ranges::{RangeContext, RangeReader},
    sink::{Sink, SinkContext},
    tracker::{Tracker, blocking},
};

impl SourceKind for Files {
    fn reach<'a>(&'a self, _: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let folder = Folder::new(self)?;
            blocking(move || folder.list().map(drop)).await
        })
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        store::check_options(&self.path, &self.options, path, faults);
    }

    fn tracker(&self, _: &Job, _: &Source, until_end: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(tracker::FileTracker::open(self, until_end)?))
    }

    fn range_reader(&self, context: RangeContext) -> Result<Box<dyn RangeReader>> {
        Ok(Box::new(ranges::FileRanges::new(self, context)?))
    }
}

impl SinkKind for FileSink {
    fn reach<'a>(&'a self, _: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let store = store::open(&self.path, &self.options)?;
            store.prepare().await?;
            // A folder without files takes one request, however much output there is.
            Ok(store.list("_weir").await.map(drop)?)
        })
    }

    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::FileWriter::new(context, sink, self, staging)?))
    }

    fn key(&self) -> &[String] {
        &[]
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(RollPolicy {
            connector: sink.connector.kind().to_owned(),
            interval: self.roll_interval.into(),
            size: self.roll_size.0,
            order: Order::Any,
            stages_rows: sink.format == Some(SinkFormat::Parquet),
        })
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        store::check_options(&self.path, &self.options, path, faults);
    }

    fn named_columns(&self) -> Vec<(String, String)> {
        listed_columns("partitionBy", &self.partition_by)
    }

    fn try_encoding(&self, sink: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        sink::rehearse(sink, self, row)
    }
}
