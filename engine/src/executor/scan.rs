//! Reads and decodes the pieces of a scan.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::{
    arrow::{
        array::{AsArray, BooleanArray, RecordBatch},
        compute::filter_record_batch,
        datatypes::{Int64Type, Schema, SchemaRef},
    },
    common::{DataFusionError, Result, exec_datafusion_err, runtime::SpawnedTask},
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use weir_protocol::{
    block,
    envelope::Kind,
    layout, scratch,
    wire::{FetchRequest, Tally},
};

use super::{Executor, epoch::Epoch};
use crate::{
    format::{Decoded, Origin, types::conform},
    plan::{Peer, Piece, ScanSpec},
    window::PANE,
};

pub(crate) const MOST_DECODERS: usize = 8;
/// How many pieces are decoded at once. Their rows still come out in order.
pub(super) static DECODERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_DECODERS)));

impl Executor {
    pub(crate) fn scan(
        self: Arc<Self>,
        spec: Arc<ScanSpec>,
        pieces: Vec<(usize, Piece)>,
        schema: SchemaRef,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        let read = move |(peer, piece): (usize, Piece)| {
            let (executor, spec, schema) = (self.clone(), spec.clone(), schema.clone());
            let task = SpawnedTask::spawn(async move {
                let batches = executor.read(&spec, peer, &piece, &schema).await?;
                batches.iter().map(|batch| conform(batch, &schema)).collect::<Result<Vec<_>>>()
            });
            async move { task.join().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }
        };
        stream::iter(pieces).map(read).buffered(*DECODERS).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
    }

    async fn read(&self, spec: &ScanSpec, peer: usize, piece: &Piece, wanted: &Schema) -> Result<Vec<RecordBatch>> {
        let epoch = self.in_epoch(spec.epoch).await?;
        let peer = spec.peers.get(peer).ok_or_else(|| exec_datafusion_err!("a piece has no reader"))?;
        let (blocks, origin) = match piece {
            Piece::Rows { file } => return self.rows_of(&epoch, peer, file).await,
            Piece::Panes { file, after_ms, until_ms } => {
                let rows = self.stored_rows(&epoch, file).await?;
                return rows.iter().map(|rows| within_panes(rows, *after_ms, *until_ms)).collect();
            }
            Piece::Block { id, replays } => {
                let file = layout::block(scratch::block_folder(*replays), id);
                (self.load(&epoch, peer, Kind::Block, &file).await?, &Origin::Source)
            }
            Piece::Logged(id) => {
                let blocks = self.checkpoint()?.read_rows(Kind::Block, &layout::block(layout::LOG, id)).await;
                (blocks.map_err(|damage| DataFusionError::Execution(damage.0))?, &Origin::Source)
            }
            Piece::Fetched { holder, file, origin } => {
                let holder = spec.peers.get(*holder).ok_or_else(|| exec_datafusion_err!("a block has no reader"))?;
                (self.load(&epoch, holder, Kind::Block, file).await?, origin)
            }
        };
        self.decode(&epoch, (spec.batch, &spec.stream), &blocks, origin, wanted).await
    }

    pub(super) async fn decode(
        &self,
        epoch: &Epoch,
        (batch, source): (u64, &str),
        blocks: &[RecordBatch],
        origin: &Origin,
        wanted: &Schema,
    ) -> Result<Vec<RecordBatch>> {
        let decoder = epoch.decoders.get(source).ok_or_else(|| exec_datafusion_err!("unknown source {source}"))?;
        let (mut decoded, mut trouble) = (Decoded::default(), self.troubles.about(format!("source {source}")));
        for block in blocks {
            let result = epoch
                .ended
                .run_until_cancelled(decoder.decode(block, origin, wanted, &mut decoded, &mut trouble))
                .await;
            result.ok_or_else(|| exec_datafusion_err!("the epoch has ended"))?.map_err(DataFusionError::Execution)?;
        }
        if let Some(letters) = &epoch.dead_letters {
            decoded.letters.drain(..).try_for_each(|letter| letters.of_batch.post(letter))?;
        }
        if let Some(first) = &decoded.first_rejection {
            tracing::warn!("source {source}: rejected {} of {} records; {first}", decoded.rejected, decoded.records);
        }
        let Decoded { records, rejected, first_rejection, batches, .. } = decoded;
        epoch.count(batch, source, Tally { records, rejected, first_rejection });
        Ok(batches)
    }

    pub(super) async fn rows_of(&self, epoch: &Epoch, peer: &Peer, file: &str) -> Result<Vec<RecordBatch>> {
        self.load(epoch, peer, Kind::Rows, file).await
    }

    /// A missing file is an error, never an empty piece.
    async fn load(&self, epoch: &Epoch, peer: &Peer, kind: Kind, file: &str) -> Result<Vec<RecordBatch>> {
        let contents: Bytes = if peer.reader == self.reader {
            self.read_own(epoch, file)?
        } else {
            let request = FetchRequest { epoch: epoch.number, file: file.to_owned() };
            let answer = self.channels.executor(&peer.url)?.fetch(request).await;
            answer
                .map_err(|status| exec_datafusion_err!("reader {}: {}", peer.reader, status.message()))?
                .into_inner()
                .contents
        };
        block::decode(kind, &contents).map_err(|flaw| exec_datafusion_err!("{file} on reader {} {flaw}", peer.reader))
    }

    /// A receiver's block has a folder in its name. The executor's own files lie in that of the epoch.
    pub(super) fn read_own(&self, epoch: &Epoch, file: &str) -> std::io::Result<Bytes> {
        if file.contains('/') { self.scratch.read(file) } else { self.scratch.read(&epoch.local(file)) }
    }

    async fn stored_rows(&self, epoch: &Epoch, file: &str) -> Result<Vec<RecordBatch>> {
        let copy = self.scratch.read(&epoch.local(file)).ok().and_then(|copy| block::decode(Kind::Rows, &copy).ok());
        if let Some(rows) = copy {
            return Ok(rows);
        }
        let rows = self
            .checkpoint()?
            .read_rows(Kind::Rows, file)
            .await
            .map_err(|damage| DataFusionError::Execution(damage.0))?;
        if let Some(first) = rows.first() {
            // The copy only saves time, and another scan may be making it too.
            let _ = self.scratch.write(&epoch.local(file), &block::encode(Kind::Rows, &first.schema(), &rows)?);
        }
        Ok(rows)
    }
}

fn within_panes(batch: &RecordBatch, after_ms: i64, until_ms: i64) -> Result<RecordBatch> {
    let panes = batch.column_by_name(PANE).and_then(|panes| panes.as_primitive_opt::<Int64Type>());
    let panes = panes.ok_or_else(|| exec_datafusion_err!("checkpoint: a window's file has no panes"))?;
    Ok(filter_record_batch(batch, &BooleanArray::from_unary(panes, |pane| after_ms < pane && pane <= until_ms))?)
}
