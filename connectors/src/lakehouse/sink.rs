//! Stages a table's rows, writes its files, and commits them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{Fields, Schema},
    },
    execution::SendableRecordBatchStream,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OnceCell};
use weir_checkpoint::{Checkpoint, store::Store};
use weir_crds::ByteSize;
use weir_protocol::{
    Backoff, Error, ErrorKind, Result, block, data_loss,
    envelope::Kind,
    internal, unavailable,
    wire::{PublishRequest, publish_request::Preparation},
};

use super::{
    Table, Version, Written, binding,
    binding::Bindings,
    claims::{Claim, Claims},
    columns,
    fit::Fit,
    roll::{Files, Roll},
};
use crate::sink::{PublishError, Published, Sink, SinkContext, SinkReceipt, WritePosition, staged, staged::Stager};

/// The notes of a staged file, each in JSON: the key of its rows, or a list of files.
const KEY: &str = "upsertKey";
const WRITTEN: &str = "written";
/// After so many changes in a row that did not take effect, the status says so.
const MOST_CONFLICTS: usize = 20;
const BETWEEN_CONFLICTS: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));

pub(crate) struct TableSink(Arc<Shared>);

struct Shared {
    context: SinkContext,
    table: Box<dyn Table>,
    checkpoint: Checkpoint,
    bindings: Bindings,
    key: Vec<String>,
    roll_size: usize,
    /// With the table as it was at the epoch's first rows. Each roll loads it again.
    first_fit: OnceCell<Fit>,
    /// An executor builds one roll at a time.
    building: Mutex<()>,
}

impl TableSink {
    pub fn open(
        table: impl Table + 'static,
        key: &[String],
        roll_size: ByteSize,
        context: SinkContext,
        staging: Option<Checkpoint>,
    ) -> Result<Box<dyn Sink>> {
        let checkpoint = staging.ok_or_else(|| internal!("it needs a checkpoint"))?;
        Ok(Box::new(Self(Arc::new(Shared {
            bindings: Bindings::new(&checkpoint, &context, &table.address()),
            context,
            table: Box::new(table),
            checkpoint,
            key: key.to_vec(),
            roll_size: roll_size.0 as usize,
            first_fit: OnceCell::new(),
            building: Mutex::new(()),
        }))))
    }
}

#[async_trait]
impl Sink for TableSink {
    async fn write(&self, mut rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let Shared { context, checkpoint, key, first_fit, .. } = &*self.0;
        let schema = rows.schema();
        let staged = columns::stored_fields(schema.fields(), "").map_err(|error| context.error(error))?;
        let fit =
            first_fit.get_or_try_init(|| async { Ok::<_, Error>(self.0.fit(schema.fields(), key).await?.1) }).await?;
        let notes = HashMap::from([(KEY.to_owned(), serde_json::json!(key).to_string())]);
        let mut stager = Stager::new(checkpoint, position, context.buffer, notes);
        let mut rejected = 0;
        while let Some(batch) = rows.try_next().await? {
            let (rows, _) = context.encode(batch, &mut rejected, |rows| {
                columns::conform(rows, &staged).and_then(|rows| fit.check(&rows).map(|()| rows))
            })?;
            stager.add_rows(&rows).await?;
        }
        Ok(SinkReceipt { staged: stager.finish().await?, rejected, ..SinkReceipt::default() })
    }

    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        let Shared { context, checkpoint, .. } = &*self.0;
        let mut published = Published::default();
        match &request.preparation {
            Some(Preparation::MergeInto(file) | Preparation::WriteInto(file)) if checkpoint.exists(file).await => {}
            Some(Preparation::MergeInto(file)) => staged::merge(checkpoint, request, context.buffer, file).await?,
            Some(Preparation::WriteInto(file)) => published.file_bytes = self.write_files(request, file).await?,
            None => {
                for list in &request.parts {
                    let Some(written) = self.0.read_list(list).await? else { continue };
                    self.0.commit(request, &written).await.map_err(|error| self.0.error(error))?;
                    published.rejected += written.rejected;
                }
            }
        }
        Ok(published)
    }
}

impl TableSink {
    /// Returns the bytes of the largest partition.
    async fn write_files(&self, request: &PublishRequest, list: &str) -> Result<u64> {
        let Shared { context, checkpoint, building, .. } = &*self.0;
        let _turn = building.lock().await;
        let (shared, staged_bytes, sequence) = (self.0.clone(), request.bytes, request.sequence);
        let runtime = tokio::runtime::Handle::current();
        let ended = tokio_util::sync::CancellationToken::new();
        let _end = ended.clone().drop_guard();
        let built = staged::build_from(checkpoint, request, context.buffer, move |mut batches| {
            let Some(first) = batches.next_batch()? else { return Ok(None) };
            // The rows' own columns and key count, and not those of a later manifest.
            let key: Vec<String> = note(&first, KEY)?;
            let fitted = runtime.block_on(ended.run_until_cancelled(shared.fit(first.schema_ref().fields(), &key)));
            let (table_id, fit) = fitted.ok_or_else(|| internal!("the delivery was given up"))??;
            let store = fit.table.store.clone();
            let context = shared.context.clone().publishing();
            let claim = Claims::new_name(sequence);
            let roll = Roll { context, fit, table_id, claim, staged_bytes, roll_size: shared.roll_size };
            Ok(Some((roll.build(first, batches)?, store)))
        });
        let Some((files, store)) = built.await.map_err(|error| context.build_error(error))? else {
            checkpoint.write(list, block::encode(Kind::Rows, &Schema::empty(), &[])?).await;
            return Ok(0);
        };
        self.0.upload(request, &files, store).await.map_err(|error| self.0.error(error))?;
        context.deliver_rejections().await?;
        let Files { written, .. } = files;
        let notes = HashMap::from([(WRITTEN.to_owned(), serde_json::to_string(&written).map_err(Error::internal)?)]);
        let schema = Arc::new(Schema::new_with_metadata(written.columns.clone(), notes));
        checkpoint.write(list, block::encode_rows(&[RecordBatch::new_empty(schema)])?).await;
        Ok(written.largest_partition_bytes())
    }
}

fn note<T: serde::de::DeserializeOwned>(staged: &RecordBatch, name: &str) -> Result<T> {
    let parsed = staged.schema_ref().metadata().get(name).and_then(|json| serde_json::from_str(json).ok());
    parsed.ok_or_else(|| data_loss!("a staged file is not a table's"))
}

/// The name of the sink's marker in the table.
fn writer(request: &PublishRequest) -> String {
    format!("weir.{}.{}", request.checkpoint, request.sink)
}

impl Shared {
    fn error(&self, error: Error) -> Error {
        if error.subject().is_some() { error } else { self.context.error(error.within(self.table.name())) }
    }

    /// Waits out a catalog or a store that is down. Returns the table's id too.
    async fn fit(&self, stream: &Fields, key: &[String]) -> Result<(String, Fit)> {
        let attempt = || async {
            match self.make_fit(stream, key).await.map_err(|error| error.within(self.table.name())) {
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
                settled => Ok(settled),
            }
        };
        self.context.trouble().persist(attempt).await.map_err(|error| self.context.error(error))
    }

    /// Creates the table, or adds columns to it, where that is needed.
    async fn make_fit(&self, stream: &Fields, key: &[String]) -> Result<(String, Fit)> {
        let columns = columns::of_stream(stream)?;
        let mut backoff = BETWEEN_CONFLICTS;
        for _ in 0..MOST_CONFLICTS {
            let mut version = self.table.load().await?;
            if version.is_none() && self.bindings.bind(None).await.is_err() {
                // Another executor may have created it since.
                version = Some(self.table.load().await?.ok_or_else(|| binding::replaced(false))?);
            }
            match version {
                None => self.table.create(&columns).await?,
                Some(version) => {
                    self.bindings.bind(Some(version.id())).await?;
                    let fit = Fit::new(&*self.table, version.definition()?, &columns, key)?;
                    if fit.missing.is_empty() {
                        return Ok((version.id().to_owned(), fit));
                    }
                    let adding = format!("adding to the table: {}", fit.missing.join(", "));
                    tracing::info!("sink {}: {adding}", self.context.name);
                    version.add_columns(&columns).await.map_err(|error| error.within(adding))?;
                }
            }
            tokio::time::sleep(backoff.delay()).await;
        }
        Err(unavailable!("it could not be created or changed in {MOST_CONFLICTS} tries"))
    }

    async fn upload(&self, request: &PublishRequest, files: &Files, store: Arc<dyn Store>) -> Result<()> {
        let Files { written, local } = files;
        let garbage_if_lost = written.files().map(|file| file.path.clone()).collect();
        let claims = Claims::new(store.clone(), &writer(request));
        let stake = async {
            store.prepare().await?;
            claims.stake(&written.claim, &Claim { garbage_if_lost, ..Claim::default() }).await
        };
        self.context.trouble().watch(stake).await?;
        let store = &store;
        let uploads = written.files().zip(local).map(|(file, local)| {
            async move { self.context.trouble().persist(|| store.upload(&file.path, local)).await }.boxed()
        });
        let at_once = self.context.uploads_at_once(written.files().map(|file| file.bytes));
        stream::iter(uploads.collect::<Vec<_>>()).buffer_unordered(at_once).collect::<()>().await;
        Ok(())
    }

    /// `None` if it has no rows, since the user has given them up.
    async fn read_list(&self, file: &str) -> Result<Option<Written>> {
        let Some(stored) = self.checkpoint.read_rows(Kind::Rows, file).await?.pop() else { return Ok(None) };
        Ok(Some(Written { columns: stored.schema_ref().fields().clone(), ..note(&stored, WRITTEN)? }))
    }

    async fn commit(&self, request: &PublishRequest, written: &Written) -> Result<()> {
        if written.files().next().is_none() {
            return Ok(());
        }
        let (version, claims) = self.context.trouble().watch(self.commit_once(request, written)).await?;
        claims.sweep(request.sequence).await?;
        version.tidy(&self.context.folder).await
    }

    /// Returns a version that has the commit. Only the marker tells: any answer to a commit may be lost or late.
    async fn commit_once(&self, request: &PublishRequest, written: &Written) -> Result<(Box<dyn Version>, Claims)> {
        let writer = writer(request);
        let mut backoff = BETWEEN_CONFLICTS;
        let mut known_claims = None;
        for tries in 0..MOST_CONFLICTS {
            let version = self.table.load().await?.ok_or_else(|| binding::replaced(false))?;
            if version.id() != written.table_id {
                return Err(binding::replaced(true));
            }
            let claims = match known_claims.take() {
                Some(claims) => claims,
                None => Claims::new(version.definition()?.store, &writer),
            };
            let marker = version.marker(&writer);
            if let Some(claim) = marker.as_ref().and_then(|marker| marker.claim.as_ref()) {
                claims.settle(claim).await?;
            }
            if marker.is_some_and(|marker| marker.sequence >= request.sequence) {
                return Ok((version, claims));
            }
            claims.settle(&written.claim).await?;
            version.commit(&writer, request.sequence, written, &claims).await?;
            known_claims = Some(claims);
            if tries > 0 {
                tokio::time::sleep(backoff.delay()).await;
            }
        }
        Err(unavailable!("other writers have come before {MOST_CONFLICTS} commits in a row"))
    }
}
