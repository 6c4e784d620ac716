//! Runs one batch on the executors.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use weir_protocol::commit::Progress;

use super::feed::Queued;
use crate::{
    plan::{BatchError, BatchPlan, Memory, Output, Peer, Piece, Pipeline, Ran},
    tracker::{Appetite, Extent, Ranges, Tracker},
};

/// A batch that has been cut, or an early part of one.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub id: u64,
    pub time_ms: i64,
    /// `None` for an early part.
    pub tick_ms: Option<i64>,
    /// By source, in the job's order.
    pub blocks: Vec<Vec<Queued>>,
    /// The sum of the sources' limits while it was open.
    pub rate_limit: Option<f64>,
}

impl Batch {
    pub fn involves(&self, reader: &str) -> bool {
        self.blocks.iter().flatten().any(|block| block.reader.as_deref() == Some(reader))
    }
}

/// One source's input, as the task that runs the batch needs it.
pub(super) struct Input {
    pub source: String,
    pub replays: bool,
    pub blocks: Vec<Queued>,
    /// For a source that is read by range.
    pub ranged: Option<Ranged>,
}

/// Ranges are cut when the batch starts, at the rate that the batch before it left.
pub(super) struct Ranged {
    pub tracker: Arc<dyn Tracker>,
    pub from: Progress,
    pub extent: Arc<Extent>,
    pub appetite: Appetite,
}

#[derive(Debug)]
pub(super) struct Finished {
    pub processing: Duration,
    /// By source, in the job's order.
    pub taken: Vec<Taken>,
    pub outputs: Vec<Output>,
    pub memory: Memory,
}

#[derive(Debug)]
pub(super) struct Taken {
    pub records: u64,
    pub rejected: u64,
    /// For a source that is read by range: its new position, and whether the limit left records behind.
    pub ranged: Option<(Progress, bool)>,
}

/// `plan` has no pieces yet.
pub(super) async fn run(
    pipeline: Arc<Pipeline>,
    mut plan: BatchPlan,
    inputs: Vec<Input>,
    mut memory: Memory,
) -> Result<Finished, BatchError> {
    let began = Instant::now();
    let mut ranges: Vec<Option<Ranges>> = Vec::new();
    for input in &inputs {
        let mut cut = match &input.ranged {
            Some(Ranged { tracker, from, extent, appetite }) => {
                let cut = tracker.cut(from, extent, *appetite).await;
                cut.map_err(|cause| BatchError::Failed(format!("source {}: {cause}", input.source)))?
            }
            None => None,
        };
        let mut pieces = place_blocks(input, &plan.peers);
        // Starting with another peer each time spreads batches of one small piece too.
        let peers = (0..plan.peers.len()).cycle().skip(plan.batch as usize % plan.peers.len());
        pieces.extend(peers.zip(cut.iter_mut().flat_map(|cut| std::mem::take(&mut cut.pieces))));
        plan.pieces.insert(input.source.clone(), pieces);
        ranges.push(cut);
    }

    let Ran { outputs, tallies } = pipeline.run(plan, &mut memory).await?;

    let taken = inputs.iter().zip(ranges).map(|(input, ranges)| {
        let tally = tallies.get(&input.source);
        // A query need not read all that it is given, so the receivers' count comes first.
        let reported: Option<u64> = input.blocks.iter().map(|block| block.records).sum();
        let records = match &ranges {
            Some(ranges) => tally.map_or(ranges.records, |tally| tally.records),
            None => reported.or(tally.map(|tally| tally.records)).unwrap_or_default(),
        };
        let rejected = tally.map_or(0, |tally| tally.rejected);
        Taken { records, rejected, ranged: ranges.map(|ranges| (ranges.progress, ranges.held_back)) }
    });
    Ok(Finished { taken: taken.collect(), outputs, memory, processing: began.elapsed() })
}

fn place_blocks(input: &Input, peers: &[Peer]) -> Vec<(usize, Piece)> {
    let place = |block: &Queued| match peers.iter().position(|peer| Some(&peer.reader) == block.reader.as_ref()) {
        Some(peer) => (peer, Piece::Block { id: block.id.clone(), replays: input.replays }),
        // One peer reads all of an incarnation, which keeps it in order.
        None => (
            block.id.incarnation.bytes().map(usize::from).sum::<usize>() % peers.len(),
            Piece::Logged(block.id.clone()),
        ),
    };
    input.blocks.iter().filter(|block| block.records != Some(0)).map(place).collect()
}
