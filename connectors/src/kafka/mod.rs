//! Kafka, as a source and as a sink. The clients are in `weir_kafka`.

mod ranges;
mod sink;
mod source;
mod tracker;

use crate::{Assumed, Prefetch};
use std::{collections::BTreeMap, sync::Arc};
use weir_crds::{
    JobSpec,
    fetch::{COMPRESSION_RATIO, FetchPlan, SMALLEST_RECORD, Spread},
};

use datafusion::arrow::{array::RecordBatch, error::ArrowError};
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{Faults, Job, KafkaSink, KafkaSource, Scalar, Source};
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
        check_properties(&self.properties, path, faults);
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
    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(sink::open(context, self, sink.format.unwrap_or_default(), staging))
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(roll_in_transactions(sink))
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        check_properties(&self.properties, path, faults);
    }

    fn named_columns(&self) -> Vec<(String, &String)> {
        self.key.iter().map(|key| ("key".to_owned(), key)).collect()
    }

    fn try_encoding(&self, sink: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        sink::messages(self, sink.format.unwrap_or_default(), row).map(drop)
    }

    fn key(&self) -> &[String] {
        self.key.as_slice()
    }
}

fn check_properties(properties: &BTreeMap<String, Scalar>, path: &str, faults: &mut Faults) {
    for (key, value) in properties {
        if let Err(error) = weir_kafka::check_property(key, &value.0) {
            faults.add(format!("{path}.properties.{key}"), error.to_string());
        }
    }
}
