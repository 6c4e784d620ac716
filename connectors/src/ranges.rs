//! Sources that executors read by range.
//!
//! The source's `Tracker` cuts a batch into orders, one or more for each executor. There a [`RangeReader`] carries one
//! out, and reports how far it came. The driver goes on from that, so a fetch that ends early skips nothing.

use std::sync::Arc;
use weir_formats::Rejected;

use datafusion::arrow::array::RecordBatch;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;
use weir_crds::{Job, Source};
use weir_formats::Origin;
use weir_protocol::{Error, Result, Troubles};

/// It lasts for an epoch, and keeps connections or open files between batches.
pub trait RangeReader: Send + Sync {
    /// It blocks.
    fn fetch(&self, order: FetchOrder, output: &mut dyn FetchOutput) -> Result<Fetched>;
}

pub struct RangeContext {
    pub job: Arc<Job>,
    pub source: Source,
    pub troubles: Troubles,
    pub epoch_ended: CancellationToken,
    /// The size at which a block should be handed over.
    pub block_bytes: u64,
}

/// Where a fetch leaves its records.
pub trait FetchOutput {
    /// For a block that any executor may decode, which shares out the work on a large file.
    fn add_block(&mut self, block: RecordBatch) -> Result<()>;

    /// For a block that is decoded at once, while it is still in the CPU's cache.
    fn decode_block(&mut self, block: RecordBatch) -> Result<()>;

    /// For rows that need no decoding.
    fn add_rows(&mut self, rows: RecordBatch) -> Result<()>;

    /// For such a row that does not fit the schema. `name` is as in `row 3`. It fails if bad records stop the job.
    fn reject(&mut self, name: String, rejected: Rejected) -> Result<()>;
}

/// What one executor is to fetch, in a type that only the connector knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchOrder(serde_json::Value);

impl FetchOrder {
    pub(crate) fn new(order: &impl Serialize) -> Self {
        Self(serde_json::json!(order))
    }

    pub(crate) fn read<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.0).map_err(Error::internal)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fetched {
    pub origin: Origin,
    pub records: u64,
    /// Records that were gone before they were read.
    pub lost: u64,
    /// The new positions, as in a commit.
    pub offsets: Vec<(String, i64)>,
    pub within: Option<(String, u64)>,
    pub leader_epochs: Vec<(String, i32)>,
    pub file_id: Option<(String, String)>,
    /// A limit ended the fetch.
    pub held_back: bool,
}
