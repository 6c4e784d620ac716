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
use tracing::Instrument;
use weir_checkpoint::layout;
use weir_connectors::sink::Letter;
use weir_crds::{OnBadRecord, memory::MOST_DECODERS};
use weir_formats::{Decoded, Located, Origin, Rejected, RowRun, types::conform};
use weir_protocol::{
    Result, Subject, block,
    envelope::Kind,
    internal, local, scratch, unavailable,
    wire::{BlockId, FetchRequest, Tally},
};

use super::{
    Executor,
    epoch::{Epoch, SourceInput},
};
use crate::exec::{InputSplit, Peer, ScanSpec, batch_span};

/// How many splits are decoded at once. Their rows still come out in order.
pub(super) static DECODERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_DECODERS)));

/// A source's records as a receiver or a fetch has left them.
pub(super) struct Blocks<'a> {
    pub records: &'a [RecordBatch],
    pub origin: &'a Origin,
    /// Set if a receiver made them.
    pub id: Option<&'a BlockId>,
}

impl Executor {
    pub(super) fn read_all(
        self: Arc<Self>,
        spec: Arc<ScanSpec>,
        splits: Vec<(usize, InputSplit)>,
        schema: SchemaRef,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        let read = move |(peer, split): (usize, InputSplit)| {
            let executor = self.clone();
            let spec = spec.clone();
            let schema = schema.clone();
            let span = batch_span(spec.epoch, spec.batch);
            let task = SpawnedTask::spawn(
                async move {
                    let batches = executor.read(&spec, peer, &split, &schema).await?;
                    batches.iter().map(|batch| Ok(conform(batch, &schema)?)).collect::<Result<Vec<_>>>()
                }
                .instrument(span),
            );
            async move { task.join().await? }
        };
        stream::iter(splits).map(read).buffered(*DECODERS).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
    }

    async fn read(
        &self,
        spec: &ScanSpec,
        peer: usize,
        split: &InputSplit,
        wanted: &Schema,
    ) -> Result<Vec<RecordBatch>> {
        let epoch = self.in_epoch(spec.epoch).await?;
        let peer = spec.peers.get(peer).ok_or_else(|| internal!("a split has no reader"))?;
        let (blocks, origin) = match split {
            InputSplit::Rows { file } => return self.rows_of(&epoch, peer, file).await,
            InputSplit::Entered { file, partition, number } => {
                let rows = self.rows_of(&epoch, peer, file).await?;
                let mut tally = Tally::default();
                let source = epoch.source(&spec.stream)?;
                for sampler in &source.samplers {
                    for (rows, number) in rows.iter().zip(number << 16..) {
                        sampler.read(rows, &RowRun { partition, number }, &mut tally)?;
                    }
                }
                tally.records = rows.iter().map(|rows| rows.num_rows() as u64).sum();
                epoch.count(spec.batch, &source.name, tally);
                return Ok(rows);
            }
            InputSplit::Panes { .. } | InputSplit::Windows { .. } => return self.panes(&epoch, split).await,
            InputSplit::Block { id, replays } => {
                let file = layout::block(scratch::block_folder(*replays), id);
                (self.load(&epoch, peer, Kind::Block, &file).await?, &Origin::Source)
            }
            InputSplit::Logged(id) => {
                let blocks = self.checkpoint()?.read_rows(Kind::Block, &layout::block(layout::LOG, id)).await;
                (blocks?, &Origin::Source)
            }
            InputSplit::Fetched { holder, file, origin } => {
                let holder = spec.peers.get(*holder).ok_or_else(|| internal!("a block has no reader"))?;
                (self.load(&epoch, holder, Kind::Block, file).await?, origin)
            }
        };
        let id = if let InputSplit::Block { id, .. } | InputSplit::Logged(id) = split { Some(id) } else { None };
        let blocks = Blocks { records: &blocks, origin, id };
        self.decode(&epoch, spec.batch, epoch.source(&spec.stream)?, blocks, wanted).await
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
        let stops_at_bad_record = self.job.spec.on_bad_record == OnBadRecord::Fail && epoch.dead_letters.is_none();
        let mut sample_times = |rows: &RecordBatch, located: &Located<'_>| {
            for sampler in &source.samplers {
                sampler.read(rows, located, &mut tally)?;
                if stops_at_bad_record && let Some((step, row)) = sampler.first_timeless(rows) {
                    epoch.timeless.lock().insert(step.to_owned(), located.name(row));
                }
            }
            Ok(())
        };
        for block in blocks.records {
            let decode =
                source.decoder.decode(block, blocks.origin, wanted, &mut decoded, &mut trouble, &mut sample_times);
            let result = epoch.ended.run_until_cancelled(decode).await;
            result.ok_or_else(|| unavailable!("the epoch has ended"))?.map_err(|error| error.about(subject.clone()))?;
        }

        if let Some(letters) = &epoch.dead_letters {
            for Rejected { position, error, key, payload } in decoded.rejects {
                let origin = source.name.clone();
                letters.of_batch.post(Letter { origin, position, error: error.to_string(), key, payload })?;
            }
        }
        if let Some(first) = &decoded.first_rejection {
            tracing::warn!("{subject}: rejected {} of {} records; {first}", decoded.rejected, decoded.records);
        }
        source.decoder.warn_of(&decoded.unmatched);
        tally.records = decoded.records;
        tally.rejected = decoded.rejected;
        tally.first_rejection = decoded.first_rejection;
        tally.unmatched = decoded.unmatched.records;
        tally.first_unmatched = decoded.unmatched.first;
        epoch.count(batch, &source.name, tally);
        Ok(decoded.batches)
    }

    pub(super) async fn rows_of(&self, epoch: &Epoch, peer: &Peer, file: &str) -> Result<Vec<RecordBatch>> {
        self.load(epoch, peer, Kind::Rows, file).await
    }

    /// A missing file is an error, never an empty split.
    async fn load(&self, epoch: &Epoch, peer: &Peer, kind: Kind, file: &str) -> Result<Vec<RecordBatch>> {
        let contents: Bytes = if peer.reader == self.reader {
            self.read_own(epoch, file)?
        } else {
            let request = FetchRequest { epoch: epoch.number, file: file.to_owned() };
            let answer = self.channels.executor(&peer.url)?.fetch(request).await;
            answer.map_err(|status| unavailable!("reader {}: {}", peer.reader, status.message()))?.into_inner().contents
        };
        block::decode(kind, &contents).map_err(|damage| local!("{file} on reader {} {damage}", peer.reader))
    }

    /// A receiver's block has a folder in its name. The executor's own files lie in that of the epoch.
    pub(super) fn read_own(&self, epoch: &Epoch, file: &str) -> std::io::Result<Bytes> {
        if file.contains('/') { self.scratch.read(file) } else { self.scratch.read(&epoch.local(file)) }
    }
}
