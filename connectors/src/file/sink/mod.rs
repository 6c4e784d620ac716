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
    execution::SendableRecordBatchStream,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use weir_checkpoint::{Checkpoint, store, store::Store};
use weir_crds::FileSink;
use weir_protocol::{Result, block, internal, now_ms, random_id, wire::PublishRequest};

use self::{
    chunks::Chunker,
    spool::{LocalFile, Spool},
};
use crate::sink::{PublishError, Published, Sink, SinkContext, SinkReceipt, WritePosition, staged, staged::Stager};

pub(super) struct FileWriter {
    context: SinkContext,
    chunker: Chunker,
    partition_by: Vec<String>,
    store: Arc<dyn Store>,
    staging: Option<Checkpoint>,
    part_bytes: usize,
    /// What has gathered since the last flush. Publishing holds the lock too, so one delivery is built at a time.
    spool: Mutex<Spool>,
}

/// Fails if rows like `row` cannot be written.
pub(super) fn rehearse(settings: &weir_crds::Sink, file: &FileSink, row: &RecordBatch) -> Result<(), ArrowError> {
    Chunker::new(settings, file, usize::MAX).rehearse(row)
}

impl FileWriter {
    pub fn new(
        context: SinkContext,
        settings: &weir_crds::Sink,
        file: &FileSink,
        staging: Option<Checkpoint>,
    ) -> Result<Self> {
        // Several parts make a file, so that files come close to `rollSize` without passing it.
        let part_bytes = context.buffer.min(file.roll_size.0 as usize / 4);
        Ok(Self {
            chunker: Chunker::new(settings, file, part_bytes),
            partition_by: file.partition_by.clone(),
            store: store::open(&file.path, &file.options)?,
            spool: Mutex::new(Spool::new(&context.folder, context.buffer)),
            context,
            staging,
            part_bytes,
        })
    }

    fn new_spool(&self) -> Spool {
        Spool::new(&self.context.folder, self.context.buffer)
    }

    /// Writes each file as `stem` in its folder, unless it is there already.
    async fn upload(&self, files: Vec<LocalFile>, stem: &str) {
        let at_once = self.context.uploads_at_once(files.iter().map(|file| file.bytes));
        let uploads: Vec<_> = files.into_iter().map(|file| self.upload_one(file, stem).boxed()).collect();
        stream::iter(uploads).buffer_unordered(at_once).collect().await
    }

    async fn upload_one(&self, file: LocalFile, stem: &str) {
        let name = format!("{}{stem}.{}", file.folder, file.extension);
        let attempt = || async {
            self.store.prepare().await?;
            if self.store.exists(&name).await? { Ok(()) } else { self.store.upload(&name, &file.path).await }
        };
        self.context.trouble().persist(attempt).await;
    }
}

#[async_trait]
impl Sink for FileWriter {
    async fn write(&self, mut rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let notes = self.chunker.notes(&rows.schema())?;
        let mut stager =
            self.staging.as_ref().map(|checkpoint| Stager::new(checkpoint, position, self.part_bytes, notes.clone()));
        let mut receipt = SinkReceipt::default();
        while let Some(batch) = rows.try_next().await? {
            if self.chunker.is_parquet() {
                let (rows, count) =
                    self.context.encode(batch, &mut receipt.rejected, |rows| self.chunker.for_parquet(rows))?;
                match &mut stager {
                    Some(stager) => stager.add_rows(&rows).await?,
                    None if count > 0 => {
                        let added = self.spool.lock().await.add_rows(&rows, &self.partition_by);
                        added.map_err(|error| self.context.build_error(error))?;
                        receipt.written += count as u64;
                        receipt.gathered += block::size_of_rows(&rows) as u64;
                    }
                    None => {}
                }
                continue;
            }
            let (chunks, _) = self.context.encode(batch, &mut receipt.rejected, |rows| self.chunker.chunks(rows))?;
            for (chunk, rows) in chunks {
                match &mut stager {
                    Some(stager) => stager.add(chunk, rows).await?,
                    None => {
                        let added = self.spool.lock().await.add_chunks(&chunk, &notes);
                        added.map_err(|error| self.context.build_error(error))?;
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

    async fn flush(&self) -> Result<()> {
        // The lock is held throughout, so a store that is down stops the batches too.
        let mut spool = self.spool.lock().await;
        let gathered = std::mem::replace(&mut *spool, self.new_spool());
        let files = tokio::task::spawn_blocking(|| gathered.finish()).await?;
        let files = files.map_err(|error| self.context.build_error(error))?;
        self.upload(files, &format!("part-{}-{}", now_ms(), random_id())).await;
        Ok(())
    }

    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        let checkpoint = self.staging.as_ref().ok_or_else(|| self.context.error(internal!("it stages nothing")))?;
        let _turn = self.spool.lock().await;
        let mut spool = self.new_spool();
        let files = staged::build_from(checkpoint, request, self.context.buffer, move |mut batches| {
            while let Some(batch) = batches.next_batch()? {
                spool.add_staged(&batch)?;
            }
            spool.finish()
        });
        let files = files.await.map_err(|error| self.context.build_error(error))?;
        self.upload(files, &format!("part-{}-{}", request.sequence, request.checkpoint)).await;
        Ok(Published::default())
    }
}
