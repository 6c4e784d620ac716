//! Iceberg tables of format version 2 in a REST catalog, as a sink.
//!
//! A commit is a snapshot that the catalog takes only on top of the one that was loaded. The marker is a property of
//! the table, which outlasts the expiry of snapshots.

mod avro;
mod catalog;
mod expiry;
mod manifest;
mod manifest_list;
mod properties;
mod schema;
mod snapshot;
mod storage;
mod table;

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{Faults, IcebergSink};
use weir_protocol::Result;

use self::table::IcebergTable;
use crate::{
    kind::{SinkKind, listed_columns},
    lakehouse::{self, TableSink, columns},
    sink::{Sink, SinkContext},
};

impl SinkKind for IcebergSink {
    fn open(&self, _: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        TableSink::open(IcebergTable::new(self)?, &self.upsert_key, self.roll_size, context, staging)
    }

    fn reach<'a>(&'a self, columns: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { lakehouse::reach(&IcebergTable::new(self)?, columns, &self.upsert_key).await })
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(lakehouse::roll_policy(sink, self.roll_interval, self.roll_size))
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        properties::check(&self.properties, path, faults);
        for (index, entry) in self.partition_by.iter().enumerate() {
            if let Err(error) = schema::parse_partition_by(entry) {
                faults.add(format!("{path}.partitionBy[{index}]"), error.to_string());
            }
        }
    }

    fn named_columns(&self) -> Vec<(String, String)> {
        let partitions = listed_columns("partitionBy", &self.partition_by).into_iter();
        let partitions =
            partitions.filter_map(|(field, entry)| Some((field, schema::parse_partition_by(&entry).ok()?.column)));
        partitions.chain(listed_columns("upsertKey", &self.upsert_key)).collect()
    }

    fn check_columns(&self, stream: &Schema, path: &str, faults: &mut Faults) {
        let partitioning: Vec<_> =
            self.partition_by.iter().flat_map(|entry| schema::parse_partition_by(entry)).collect();
        let checked = columns::of_stream(stream.fields()).and_then(|columns| {
            self.upsert_key.iter().try_for_each(|name| lakehouse::key_column(&columns, name).map(drop))?;
            schema::new(&columns, &partitioning)
        });
        if let Err(error) = checked {
            faults.add(path, error.to_string());
        }
        if (1..self.upsert_key.len()).any(|place| self.upsert_key[..place].contains(&self.upsert_key[place])) {
            faults.add(format!("{path}.upsertKey"), "has a column twice; remove one");
        }
    }

    /// Its types are checked with its columns.
    fn try_encoding(&self, _: &weir_crds::Sink, _: &RecordBatch) -> Result<(), ArrowError> {
        Ok(())
    }

    fn key(&self) -> &[String] {
        &self.upsert_key
    }
}
