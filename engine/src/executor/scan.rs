//! Reads and decodes the pieces of a scan.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{Schema, SchemaRef},
    },
    common::{DataFusionError, Result, exec_datafusion_err, runtime::SpawnedTask},
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use weir_protocol::{
    block,
    envelope::Kind,
    layout, scratch,
    wire::{BlockId, FetchRequest, Tally},
};

use super::{Executor, epoch::Epoch};
use crate::{
    format::{Decoded, Origin, types::conform},
    plan::{Peer, Piece, ScanSpec},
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
            Piece::Entered { file, partition, number } => {
                let (rows, mut tally) = (self.rows_of(&epoch, peer, file).await?, Tally::default());
                for gauge in epoch.decoders.get(&spec.stream).iter().flat_map(|decoder| &decoder.gauges) {
                    for (rows, run) in rows.iter().zip(number << 16..) {
                        gauge.read(rows, &(partition.as_str(), run), &mut tally)?;
                    }
                }
                tally.records = rows.iter().map(|rows| rows.num_rows() as u64).sum();
                epoch.count(spec.batch, &spec.stream, tally);
                return Ok(rows);
            }
            Piece::Panes { .. } | Piece::Windows { .. } => return self.panes(&epoch, piece).await,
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
        let id = if let Piece::Block { id, .. } | Piece::Logged(id) = piece { Some(id) } else { None };
        self.decode(&epoch, (spec.batch, &spec.stream), &blocks, (origin, id), wanted).await
    }

    pub(super) async fn decode(
        &self,
        epoch: &Epoch,
        (batch, source): (u64, &str),
        blocks: &[RecordBatch],
        (origin, id): (&Origin, Option<&BlockId>),
        wanted: &Schema,
    ) -> Result<Vec<RecordBatch>> {
        let decoder = epoch.decoders.get(source).ok_or_else(|| exec_datafusion_err!("unknown source {source}"))?;
        let (mut decoded, mut trouble) = (Decoded::default(), self.troubles.about(format!("source {source}")));
        decoded.block = id.cloned();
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
        decoder.warn_of(&decoded.unmatched);
        let Decoded { records, rejected, first_rejection, unmatched, batches, mut tally, timeless, .. } = decoded;
        tally.unmatched = unmatched.records;
        tally.first_unmatched = unmatched.first;
        epoch.timeless.lock().extend(timeless);
        epoch.count(batch, source, Tally { records, rejected, first_rejection, ..tally });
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
}
