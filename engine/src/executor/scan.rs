//! Reads and decodes the splits of a scan.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{Schema, SchemaRef},
    },
    common::runtime::SpawnedTask,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};
use tracing::Instrument;
use weir_checkpoint::layout;
use weir_connectors::sink::Letter;
use weir_crds::memory::MOST_DECODERS;
use weir_formats::{Decoded, Located, Origin, Rejected, RowRun, types::conform};
use weir_protocol::{
    Error, ErrorKind, Result, Subject, block,
    envelope::Kind,
    internal, local, scratch, unavailable,
    wire::{BlockId, FetchRequest, Tally},
};

use super::{
    Executor,
    epoch::{Epoch, SourceInput},
    records::{Marks, identify, with_more_columns},
};
use crate::exec::{
    InputSplit, Peer, ScanSpec, batch_span,
    guard::{ROW_ID, RowId},
};

/// How many splits are decoded at once. Their rows still come out in order.
pub(super) static DECODERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_DECODERS)));

/// A source's records as a receiver or a fetch has left them.
pub(super) struct Blocks<'a> {
    pub records: &'a [RecordBatch],
    pub origin: &'a Origin,
    /// Set if a receiver made them.
    pub id: Option<&'a BlockId>,
    pub marks: Marks,
}

/// What a split holds.
pub(super) enum Contents<'a> {
    Rows(Vec<RecordBatch>),
    Blocks { records: Vec<RecordBatch>, origin: &'a Origin, id: Option<&'a BlockId> },
}

impl Executor {
    pub(super) fn read_all(
        self: Arc<Self>,
        spec: Arc<ScanSpec>,
        splits: Vec<usize>,
        schema: SchemaRef,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        let read = move |split: usize| {
            let executor = self.clone();
            let spec = spec.clone();
            let schema = schema.clone();
            let span = batch_span(spec.epoch, spec.batch);
            let task = SpawnedTask::spawn(
                async move {
                    let batches = executor.read(&spec, split, &schema).await?;
                    batches.iter().map(|batch| Ok(conform(batch, &schema)?)).collect::<Result<Vec<_>>>()
                }
                .instrument(span),
            );
            async move { task.join().await? }
        };
        stream::iter(splits).map(read).buffered(*DECODERS).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
    }

    /// `split` is a place in those of `spec`.
    async fn read(&self, spec: &ScanSpec, split: usize, wanted: &Schema) -> Result<Vec<RecordBatch>> {
        let epoch = self.in_epoch(spec.epoch).await?;
        let first_id = RowId::first(spec.input.number, split);
        let needs_ids = wanted.index_of(ROW_ID).is_ok() || !spec.excluded.is_empty();
        let rows = match self.contents(&epoch, spec, split).await? {
            Contents::Rows(rows) => rows,
            Contents::Blocks { records, origin, id } => {
                let marks = if needs_ids { Marks::Ids(first_id) } else { Marks::None };
                let blocks = Blocks { records: &records, origin, id, marks };
                self.decode(&epoch, spec.batch, epoch.source(&spec.stream)?, blocks, wanted).await?
            }
        };
        if let (_, InputSplit::Entered { partition, number, .. }) = &spec.input.splits[split] {
            let mut tally = Tally::default();
            let source = epoch.source(&spec.stream)?;
            for sampler in &source.samplers {
                for (rows, number) in rows.iter().zip(number << 16..) {
                    sampler.read(rows, &RowRun { partition, number }, &mut tally)?;
                }
            }
            tally.records = rows.iter().map(|rows| rows.num_rows() as u64).sum();
            epoch.count(spec.batch, &source.name, tally);
        }
        if needs_ids { identify(rows, first_id, &spec.excluded) } else { Ok(rows) }
    }

    /// Counts nothing, so it can be called again.
    pub(super) async fn contents<'a>(&self, epoch: &Epoch, spec: &'a ScanSpec, split: usize) -> Result<Contents<'a>> {
        let (peer, split) = spec.input.splits.get(split).ok_or_else(|| internal!("a scan has no such split"))?;
        let peer = spec.peers.get(*peer).ok_or_else(|| internal!("a split has no reader"))?;
        Ok(match split {
            InputSplit::Rows { file } | InputSplit::Entered { file, .. } => {
                Contents::Rows(self.rows_of(epoch, peer, file).await?)
            }
            InputSplit::Diffs { file } => Contents::Rows(self.diffs(self.rows_of(epoch, peer, file).await?)?),
            InputSplit::Panes { .. } | InputSplit::Windows { .. } => {
                Contents::Rows(self.panes(epoch, Some(peer), split).await?)
            }
            InputSplit::Block { id, replays } => {
                let file = layout::block(scratch::block_folder(*replays), id);
                let records = self.load(epoch, peer, Kind::Block, &file).await?;
                Contents::Blocks { records, origin: &Origin::Source, id: Some(id) }
            }
            InputSplit::Logged(id) => {
                let records = epoch.checkpoint()?.read_rows(Kind::Block, &layout::block(layout::LOG, id)).await?;
                Contents::Blocks { records, origin: &Origin::Source, id: Some(id) }
            }
            InputSplit::Fetched { holder, file, origin } => {
                let holder = spec.peers.get(*holder).ok_or_else(|| internal!("a block has no reader"))?;
                Contents::Blocks { records: self.load(epoch, holder, Kind::Block, file).await?, origin, id: None }
            }
        })
    }

    pub(super) async fn decode(
        &self,
        epoch: &Epoch,
        batch: u64,
        source: &SourceInput,
        blocks: Blocks<'_>,
        wanted: &Schema,
    ) -> Result<Vec<RecordBatch>> {
        let subject = Subject::Source(source.name.clone());
        let mut trouble = self.troubles.about(&subject);
        let mut decoded = Decoded::of_block(blocks.id.cloned());
        let mut tally = Tally::default();
        let stops_at_bad_record = !self.job.spec.sets_bad_records_aside();
        let mut marks = Vec::new();
        let mut first_record = 0;
        for block in blocks.records {
            let observe = |rows: &RecordBatch, located: &Located<'_>| {
                for sampler in &source.samplers {
                    sampler.read(rows, located, &mut tally)?;
                    if stops_at_bad_record && let Some((step, row)) = sampler.first_timeless(rows) {
                        epoch.timeless.lock().insert(step.to_owned(), located.name(row));
                    }
                }
                marks.push(blocks.marks.columns(rows.num_rows(), located, first_record));
                Ok(())
            };
            let decode = source.decoder.decode(block, blocks.origin, wanted, &mut decoded, &mut trouble, observe);
            let result = epoch.ended.run_until_cancelled(decode).await;
            result.ok_or_else(|| unavailable!("the epoch has ended"))?.map_err(|error| error.about(subject.clone()))?;
            first_record += block.num_rows();
        }

        if let Some(letters) = &epoch.dead_letters {
            for Rejected { record, error } in decoded.rejects {
                letters.of_batch.post(Letter::new(&source.name, record, error.to_string()))?;
            }
        }
        if let Some(first) = &decoded.first_rejection {
            let message = format!("rejected {} of {} records; {first}", decoded.rejected, decoded.records);
            epoch.warnings.warn(&subject, decoded.rejected, message);
        }
        source.decoder.warn_of(&decoded.unmatched);
        tally.records = decoded.records;
        tally.rejected = decoded.rejected;
        tally.first_rejection = decoded.first_rejection;
        tally.unmatched = decoded.unmatched.records;
        tally.first_unmatched = decoded.unmatched.first;
        epoch.count(batch, &source.name, tally);
        decoded.batches.into_iter().zip(marks).map(|(rows, marks)| with_more_columns(rows, marks)).collect()
    }

    pub(super) async fn rows_of(&self, epoch: &Epoch, peer: &Peer, file: &str) -> Result<Vec<RecordBatch>> {
        let held = epoch.held.lock().get(file);
        match held {
            Some(rows) => Ok(rows),
            None => self.load(epoch, peer, Kind::Rows, file).await,
        }
    }

    /// A missing file is an error, never an empty split.
    async fn load(&self, epoch: &Epoch, peer: &Peer, kind: Kind, file: &str) -> Result<Vec<RecordBatch>> {
        let contents: Bytes = if peer.reader == self.reader {
            self.read_own(epoch, file)?
        } else {
            let request = FetchRequest { epoch: epoch.number, file: file.to_owned() };
            let answer = self.channels.executor(&peer.url)?.fetch(request).await;
            let failure = |status: Status| {
                let kind = if status.code() == Code::NotFound { ErrorKind::Local } else { ErrorKind::Disconnected };
                Error::new(kind, format_args!("cannot fetch from reader {}: {}", peer.reader, status.message()))
            };
            answer.map_err(failure)?.into_inner().contents
        };
        block::decode(kind, &contents).map_err(|damage| local!("{file} on reader {} {damage}", peer.reader))
    }

    /// A receiver's block has a folder in its name. The executor's own files lie in that of the epoch.
    pub(super) fn read_own(&self, epoch: &Epoch, file: &str) -> std::io::Result<Bytes> {
        if file.contains('/') { self.scratch.read(file) } else { self.scratch.read(&epoch.local(file)) }
    }
}
