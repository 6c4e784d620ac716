//! Takes records from the sources that have no receiver, and leaves them on the volume.

mod file;
mod kafka;

use std::{collections::HashMap, sync::Arc, time::Duration};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_protocol::{
    Trouble,
    block::{self, BlockBuilder},
    envelope::Kind,
    random_id,
};
use weir_receiver::source::kafka::{Direct, Range};

pub use self::file::FileOrder;
use super::{Executor, epoch::Epoch};
use crate::format::Origin;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// All the partitions that this executor has, with those that are to give nothing this time.
    Kafka {
        ranges: Vec<Range>,
        brokers: u32,
        bytes: u64,
    },
    File(FileOrder),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fetched {
    /// They last until the driver releases them.
    pub blocks: Vec<String>,
    /// Files of rows, where they are decoded already.
    pub rows: Vec<String>,
    pub origin: Origin,
    pub records: u64,
    /// The new positions, as in a commit.
    pub offsets: Vec<(String, i64)>,
    pub within: Option<(String, u64)>,
    pub leader_epochs: Vec<(String, i32)>,
    pub file_id: Option<(String, String)>,
    /// A limit ended the fetch.
    pub held_back: bool,
    /// The part of its time in which it waited for decoding, and not for the source.
    pub decoding: Duration,
}

/// What stays open between batches, by source.
#[derive(Default)]
pub(super) struct Intake {
    consumers: Mutex<HashMap<String, (Direct, Trouble)>>,
    files: Mutex<HashMap<(String, String), file::Cursor>>,
    folders: Mutex<HashMap<String, crate::files::Folder>>,
}

/// Seals blocks, and counts what they hold.
struct Sealer<'a> {
    executor: &'a Executor,
    epoch: &'a Epoch,
    bytes: u64,
    fetched: Fetched,
}

impl Sealer<'_> {
    fn seal(&mut self, block: &mut BlockBuilder) -> Result<()> {
        if block.records() > 0 {
            (self.bytes, self.fetched.records) =
                (self.bytes + block.bytes() as u64, self.fetched.records + block.records() as u64);
            let (records, file) = (block.finish()?, format!("{}.block", random_id()));
            self.executor
                .scratch
                .write(&self.epoch.local(&file), &block::encode(Kind::Block, &records.schema(), &[records])?)?;
            self.fetched.blocks.push(file);
        }
        Ok(())
    }

    /// Returns whether there is room for more, when `most_bytes` may be taken in all.
    fn seal_if_full(&mut self, block: &mut BlockBuilder, block_bytes: u64, most_bytes: u64) -> Result<bool> {
        if block.bytes() as u64 >= block_bytes {
            self.seal(block)?;
        }
        self.fetched.held_back = self.bytes + block.bytes() as u64 >= most_bytes;
        let is_cancelled = block.records() == 0 && self.epoch.ended.is_cancelled();
        Ok(!self.fetched.held_back && !is_cancelled)
    }
}

impl Executor {
    pub(super) async fn fetch(
        self: &Arc<Self>,
        epoch: &Arc<Epoch>,
        batch: u64,
        (source, columns): (String, Vec<String>),
        order: Order,
    ) -> Result<Fetched> {
        let (executor, epoch) = (self.clone(), epoch.clone());
        let fetch = move || {
            let source = executor.job.spec.sources.iter().find(|known| known.name == source);
            let source = source.ok_or_else(|| exec_datafusion_err!("it is unknown"))?;
            match order {
                Order::Kafka { ranges, brokers, bytes } => {
                    kafka::Fetch::new(&executor, &epoch, batch, source, &columns)?.run(&ranges, brokers, bytes)
                }
                Order::File(order) => {
                    let sealer = Sealer { executor: &executor, epoch: &epoch, bytes: 0, fetched: Fetched::default() };
                    file::fetch(sealer, batch, source, &order)
                }
            }
        };
        tokio::task::spawn_blocking(fetch).await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}
