//! What all sinks share. They run on the executors.
//!
//! An at-least-once sink writes a batch's rows at once, or gathers them until [`Sink::flush`]. An exactly-once sink
//! stages them in the checkpoint, and [`Sink::publish`] sends them on once they are committed.

mod context;
mod letters;
pub(crate) mod parquet;
mod refusals;
pub(crate) mod spool;
pub(crate) mod staged;
pub(crate) mod statistics;

use std::time::Duration;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use serde::{Deserialize, Serialize};
use weir_checkpoint::commit::{Order, Part, RollPolicy};
use weir_protocol::{Error, Millis, Result, internal, wire::PublishRequest};

pub(crate) use self::refusals::Reporting;
pub use self::{
    context::SinkContext,
    letters::{DeadLetters, Letter, Mailbox, SCHEMA as LETTER_SCHEMA},
};

#[async_trait]
pub trait Sink: Send + Sync {
    /// Takes one partition of a batch. It waits out a destination that is down; an error stops the job.
    async fn write(&self, rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt>;

    /// Makes durable what `write` has only gathered.
    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Publishes committed parts, at most once however often it is called.
    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        Err(internal!("sink {} stages nothing", request.sink).into())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Published {
    /// The records that were skipped.
    pub rejected: u64,
    /// After a write of a table's files: what those of the largest partition take.
    pub file_bytes: u64,
}

#[derive(Debug)]
pub enum PublishError {
    /// Nothing is wrong, but the lane has to be fenced again.
    NeedsLease,
    /// The driver tries again after an error of the kind `Unavailable`. Any other stops the job.
    Failed(Error),
}

impl From<Error> for PublishError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The batch that is being written, and this executor's place in it.
#[derive(Clone, Copy, Debug)]
pub struct WritePosition {
    pub epoch: u64,
    pub batch: u64,
    pub reader: usize,
    pub readers: usize,
}

/// What a sink has done with one partition's rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SinkReceipt {
    /// Rows that are written, or will be by the next flush. Staged rows count when they are published.
    pub written: u64,
    pub rejected: u64,
    /// Bytes that wait on the executor for a flush.
    pub gathered: u64,
    /// How long it waited for its destination. The executor measures that.
    pub waited: Duration,
    pub staged: Vec<Part>,
}

/// For a sink that publishes each commit's parts in transactions, lane by lane.
pub(crate) fn roll_in_transactions(sink: &weir_crds::Sink) -> RollPolicy {
    /// The most that one transaction holds, so that it ends well within its time-out.
    const TRANSACTION_BYTES: u64 = 64 << 20;
    let connector = sink.connector.kind().to_owned();
    RollPolicy { connector, interval: Millis::ZERO, size: TRANSACTION_BYTES, order: Order::ByLane, stages_rows: false }
}
