//! PostgreSQL, as a sink and as the origin of a table.

mod pool;
mod sink;
mod table;
mod tls;

use datafusion::arrow::{array::RecordBatch, datatypes::Schema, error::ArrowError};
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::PostgresSink;
use weir_protocol::Result;

pub(crate) use self::table::{reach as reach_table, read as read_table};
use crate::{
    kind::{SinkKind, listed_columns},
    sink::{Sink, SinkContext, roll_in_transactions},
};

impl SinkKind for PostgresSink {
    fn reach<'a>(&'a self, columns: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(sink::reach(self, columns))
    }

    fn open(&self, _: &weir_crds::Sink, context: SinkContext, staging: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Postgres::new(context, self, staging)?))
    }

    fn roll_policy(&self, sink: &weir_crds::Sink) -> Option<RollPolicy> {
        Some(roll_in_transactions(sink))
    }

    fn named_columns(&self) -> Vec<(String, String)> {
        listed_columns("upsertKey", &self.upsert_key)
    }

    fn key(&self) -> &[String] {
        &self.upsert_key
    }

    fn try_encoding(&self, _: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        sink::records(row).map(drop)
    }
}
