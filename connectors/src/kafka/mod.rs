//! Kafka, as a source and as a sink. The clients are in `weir_kafka`.

mod ranges;
mod sink;
mod source;
mod tracker;

pub(crate) use self::tracker::sample;
use crate::{Assumed, Prefetch};
use futures::future::BoxFuture;
use std::sync::Arc;
use weir_crds::{
    JobSpec,
    fetch::{COMPRESSION_RATIO, FetchPlan, SMALLEST_RECORD, Spread},
};

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{Faults, Job, KafkaSink, KafkaSource, Source};
use weir_kafka::properties;
use weir_protocol::Result;

pub use self::tracker::LagShares;
use crate::{
    kind::{SinkKind, SourceKind},
    ranges::{RangeContext, RangeReader},
    sink::{Sink, SinkContext, roll_in_transactions},
    source::{Connector, Context},
    tracker::Tracker,
};

impl SourceKind for KafkaSource {
    fn reach<'a>(&'a self, job: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(tracker::reach_source(self.clone(), job.kafka_group(self)))
    }

    fn prefetch(&self, spec: &JobSpec, name: &str, assumed: Assumed) -> Option<Prefetch> {
        let brokers = assumed.brokers.unwrap_or(self.brokers.len() as u64);
        let partitions = assumed.partitions;
        let plan = FetchPlan::of(spec, self, Spread { brokers, partitions });
        let bytes = plan.max_bytes >> 10;
        let partition_bytes = plan.max_partition_bytes >> 10;
        let what = format!(
            "prefetch of {name}, with maxBytes {bytes}Ki and maxPartitionBytes {partition_bytes}Ki,\n\
             if one reader has all {partitions} partitions (--partitions) on {brokers} brokers (--brokers),\n\
             and records of {SMALLEST_RECORD} bytes or more are compressed {COMPRESSION_RATIO}:1 or less",
        );
        Some(Prefetch { what, bytes: plan.bound })
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        properties::check(&self.properties, self.auth.as_ref(), path, faults);
    }

    fn warn(&self, path: &str, warnings: &mut Faults) {
        properties::warn(&self.properties, self.auth.as_ref(), path, warnings);
    }

    fn tracker(&self, job: &Job, source: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(tracker::KafkaTracker::new(job, &source.name, self)?))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(source::Kafka::connect(context.job, context.source, self, context.assignment)?))
    }

    fn range_reader(&self, context: RangeContext) -> Result<Box<dyn RangeReader>> {
        Ok(Box::new(ranges::KafkaRanges::new(self, context)))
    }
}

impl SinkKind for KafkaSink {
    fn reach<'a>(&'a self, _: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(tracker::reach_sink(self.clone()))
    }

    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(sink::open(context, self, sink::Encoder::new(sink, self)?, staging))
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(roll_in_transactions(sink))
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        properties::check(&self.properties, self.auth.as_ref(), path, faults);
    }

    fn warn(&self, path: &str, warnings: &mut Faults) {
        properties::warn(&self.properties, self.auth.as_ref(), path, warnings);
    }

    fn named_columns(&self) -> Vec<(String, String)> {
        let fields = [
            ("key", &self.key),
            ("topicColumn", &self.topic_column),
            ("headersColumn", &self.headers_column),
            ("timestampColumn", &self.timestamp_column),
        ];
        fields.into_iter().filter_map(|(field, column)| Some((field.to_owned(), column.clone()?))).collect()
    }

    fn try_encoding(&self, sink: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        sink::Encoder::new(sink, self).map_err(|error| ArrowError::InvalidArgumentError(error.to_string()))?.check(row)
    }

    fn key(&self) -> &[String] {
        self.key.as_slice()
    }
}
