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
use weir_protocol::{Error, Result, internal, now_ms, random_id, wire::PublishRequest};

use self::{
    chunks::Chunker,
    spool::{Folder, Spool},
};
use crate::sink::{PublishError, Sink, SinkContext, SinkReceipt, WritePosition, staged, staged::Stager};

const MOST_UPLOADS_AT_ONCE: usize = 32;

pub(super) struct FileWriter {
    context: SinkContext,
    chunker: Chunker,
    store: Arc<dyn Store>,
    staging: Option<Checkpoint>,
    part_bytes: usize,
    /// What has gathered since the last flush. Publishing holds the lock too, so one delivery is built at a time.
    spool: Mutex<Spool>,
}

/// Fails if rows like `row` cannot be written.
pub(super) fn rehearse(settings: &weir_crds::Sink, file: &FileSink, row: &RecordBatch) -> Result<(), ArrowError> {
    let chunker = Chunker::new(settings, file, usize::MAX);
    chunker.chunks(row)?;
    chunker.rehearse_parquet(&row.schema())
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
            store: store::open(&file.path, &file.options)?,
            spool: Mutex::new(Spool::new(&context.folder)),
            context,
            staging,
            part_bytes,
        })
    }

    fn disk_error(&self, error: impl std::fmt::Display) -> Error {
        self.context
            .error(std::io::Error::other(format!("cannot build a file in {}: {error}", self.context.folder.display())))
    }

    /// Writes one file named `stem` in each of the spool's folders, unless it is there already.
    async fn upload(&self, spool: Spool, stem: &str) -> Result<()> {
        let largest = spool.largest_folder_bytes().max(1);
        let at_once = (self.context.buffer / largest).clamp(1, MOST_UPLOADS_AT_ONCE);
        // A Parquet writer takes far more memory than its rows, so files are built one at a time.
        let builder = Mutex::new(());
        let uploads = spool.into_folders().map(|folder| self.upload_folder(folder, stem, &builder).boxed());
        stream::iter(uploads.collect::<Vec<_>>()).buffer_unordered(at_once).try_collect().await
    }

    async fn upload_folder(&self, folder: Folder, stem: &str, builder: &Mutex<()>) -> Result<()> {
        let name = folder.file_name(stem);
        let buffer = self.context.buffer;
        let turn = builder.lock().await;
        let built = tokio::task::spawn_blocking(move || folder.build(buffer)).await;
        drop(turn);
        let local = built.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.disk_error(error))?;
        let attempt = || async {
            self.store.prepare().await?;
            if self.store.exists(&name).await? { Ok(()) } else { self.store.upload(&name, &local).await }
        };
        self.context.trouble().persist(attempt).await;
        Ok(())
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
            let (chunks, _) = self.context.encode(batch, &mut receipt.rejected, |rows| self.chunker.chunks(rows))?;
            for (chunk, rows) in chunks {
                match &mut stager {
                    Some(stager) => stager.add(chunk, rows).await?,
                    None => {
                        let added = self.spool.lock().await.add(&chunk, &notes);
                        added.map_err(|error| self.disk_error(error))?;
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
        let gathered = std::mem::replace(&mut *spool, Spool::new(&self.context.folder));
        self.upload(gathered, &format!("part-{}-{}", now_ms(), random_id())).await
    }

    async fn publish(&self, request: &PublishRequest) -> Result<u64, PublishError> {
        let checkpoint = self.staging.as_ref().ok_or_else(|| self.context.error(internal!("it stages nothing")))?;
        let _turn = self.spool.lock().await;
        let mut spool = Spool::new(&self.context.folder);
        let mut parts = staged::read_all(checkpoint, request, self.context.buffer);
        while let Some((chunks, notes)) = parts.try_next().await? {
            chunks.iter().try_for_each(|chunk| spool.add(chunk, &notes)).map_err(|error| self.disk_error(error))?;
        }
        self.upload(spool, &format!("part-{}-{}", request.sequence, request.checkpoint)).await?;
        Ok(0)
    }
}
