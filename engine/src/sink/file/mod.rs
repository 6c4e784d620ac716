//! Writes files to a directory or an object store.
//!
//! With a checkpoint, chunks are staged, and a commit fixes which of them make up which file. Without one they gather
//! on the executor, and the driver has them flushed before it commits. Either way a file appears whole.

mod chunks;
mod spool;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::{
    arrow::{array::RecordBatch, error::ArrowError},
    common::Result,
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use tokio::sync::Mutex;
use weir_crds::FileSink;
use weir_protocol::{
    Checkpoint, now_ms, random_id,
    store::{self, Store},
    wire::PublishRequest,
};

use self::{chunks::Chunker, spool::Spool};
use super::{
    Outlet, Sink, SinkError, Turn,
    staged::{self, Stager},
};
use crate::plan::Receipt;

pub(super) struct Files {
    outlet: Outlet,
    chunker: Chunker,
    store: Arc<dyn Store>,
    staging: Option<Checkpoint>,
    part_bytes: usize,
    /// What has gathered since the last flush. Publishing holds the lock too, so one file is built at a time.
    spool: Mutex<Spool>,
}

/// Fails if rows like `row` cannot be written.
pub(super) fn rehearse(settings: &weir_crds::Sink, file: &FileSink, row: &RecordBatch) -> Result<(), ArrowError> {
    let chunker = Chunker::new(settings, file, usize::MAX);
    chunker.chunks(row)?;
    chunker.rehearse_parquet(&row.schema())
}

impl Files {
    pub fn new(
        outlet: Outlet,
        settings: &weir_crds::Sink,
        file: &FileSink,
        staging: Option<Checkpoint>,
    ) -> Result<Self, String> {
        // Several parts make a file, so that files come close to `rollSize` without passing it.
        let part_bytes = outlet.buffer.min(file.roll_size.0 as usize / 4);
        Ok(Self {
            chunker: Chunker::new(settings, file, part_bytes),
            store: store::open(&file.path, &file.options)?,
            spool: Mutex::new(Spool::new(&outlet.folder)),
            outlet,
            staging,
            part_bytes,
        })
    }

    fn disk_error(&self, error: impl std::fmt::Display) -> String {
        self.outlet.failure(format_args!("cannot build a file in {}: {error}", self.outlet.folder.display()))
    }

    /// Writes one file named `stem` in each of the spool's folders, unless it is there already.
    async fn upload(&self, spool: Spool, stem: &str) -> Result<(), SinkError> {
        let mut trouble = self.outlet.trouble();
        for folder in spool.into_folders() {
            let name = folder.file_name(stem);
            let buffer = self.outlet.buffer;
            let built = tokio::task::spawn_blocking(move || folder.build(buffer)).await;
            let local = built
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| SinkError::Fatal(self.disk_error(error)))?;
            let attempt = || async {
                self.store.prepare().await?;
                if self.store.exists(&name).await? { Ok(()) } else { self.store.upload(&name, &local).await }
            };
            trouble.persist(attempt).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for Files {
    async fn write(&self, mut rows: SendableRecordBatchStream, turn: Turn) -> Result<Receipt> {
        let notes = self.chunker.notes(&rows.schema())?;
        let mut stager =
            self.staging.as_ref().map(|checkpoint| Stager::new(checkpoint, turn, self.part_bytes, notes.clone()));
        let mut receipt = Receipt::default();
        while let Some(batch) = rows.try_next().await? {
            let batch = self.outlet.printable(batch, &mut receipt.rejected)?;
            for (chunk, rows) in self.chunker.chunks(&batch).map_err(|error| self.outlet.error(error))? {
                match &mut stager {
                    Some(stager) => stager.add(chunk, rows).await?,
                    None => {
                        let added = self.spool.lock().await.add(&chunk, &notes);
                        added
                            .map_err(|error| datafusion::common::DataFusionError::Execution(self.disk_error(error)))?;
                        receipt.written += rows as u64;
                        receipt.gathered += chunk.bytes() as u64;
                    }
                }
            }
        }
        if let Some(stager) = stager {
            receipt.staged = stager.finish().await?;
        }
        Ok(receipt)
    }

    async fn flush(&self) -> Result<(), SinkError> {
        // The lock is held throughout, so a store that is down stops the batches too.
        let mut spool = self.spool.lock().await;
        let gathered = std::mem::replace(&mut *spool, Spool::new(&self.outlet.folder));
        self.upload(gathered, &format!("part-{}-{}", now_ms(), random_id())).await
    }

    async fn publish(&self, request: &PublishRequest) -> Result<u64, SinkError> {
        let checkpoint =
            self.staging.as_ref().ok_or_else(|| SinkError::Fatal(self.outlet.failure("it stages nothing")))?;
        let _turn = self.spool.lock().await;
        let mut spool = Spool::new(&self.outlet.folder);
        for file in &request.parts {
            let (chunks, notes) = staged::read(checkpoint, file).await?;
            chunks
                .iter()
                .try_for_each(|chunk| spool.add(chunk, &notes))
                .map_err(|error| SinkError::Fatal(self.disk_error(error)))?;
        }
        self.upload(spool, &format!("part-{}-{}", request.sequence, request.checkpoint)).await.map(|()| 0)
    }
}
