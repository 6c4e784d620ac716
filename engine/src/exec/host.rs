//! What weir's plan nodes need of the executor on which they run.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    execution::{SendableRecordBatchStream, TaskContext},
    prelude::SessionConfig,
};
use futures::stream::BoxStream;
use weir_protocol::{Result, Timestamp, internal};

use super::{
    AdmitSpec, Receipt, ScanSpec, TableIndexes, WriteSpec,
    guard::{BadRows, GuardSpec},
};

#[async_trait]
pub trait Host: Send + Sync {
    /// The rows of `splits`, in their order. Each is a place in those of `spec`.
    fn scan(
        self: Arc<Self>,
        spec: Arc<ScanSpec>,
        splits: Vec<usize>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<RecordBatch>>;

    async fn write(&self, spec: &WriteSpec, rows: SendableRecordBatchStream) -> Result<Receipt>;

    /// Fails unless the rows may be left out.
    async fn set_aside(&self, spec: &GuardSpec, bad: BadRows) -> Result<()>;

    async fn table_indexes(&self, epoch: u64) -> Result<Arc<TableIndexes>>;

    /// The bytes that one row may grow to.
    fn largest_row(&self) -> usize;

    /// Notes rows that have passed through a step.
    fn count(&self, epoch: u64, batch: u64, step: &str, rows: usize);

    /// Takes the rows that a step with `eventTime` does not admit. Each is late, or has no time.
    fn reject(&self, spec: &AdmitSpec, rows: &RecordBatch, times: &[Option<Timestamp>]) -> Result<()>;
}

/// How a [`Host`] is kept in a session's configuration.
struct Hosted(Arc<dyn Host>);

pub fn set_host(config: &mut SessionConfig, host: Arc<dyn Host>) {
    config.set_extension(Arc::new(Hosted(host)));
}

pub(super) fn host(context: &TaskContext) -> Result<Arc<dyn Host>> {
    let hosted = context.session_config().get_extension::<Hosted>();
    Ok(hosted.ok_or_else(|| internal!("a plan ran outside an executor"))?.0.clone())
}
