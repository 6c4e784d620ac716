//! Runs one batch on the executors.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use weir_protocol::{commit::Progress, wire::Tally};

use super::{
    feed::Queued,
    intake::{Intake, Ranged},
    standing::Lookout,
};
use crate::plan::{BatchError, BatchPlan, Memory, Output, Peer, Piece, Pipeline, Ran};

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
    /// For a source that a watermark follows.
    pub lookout: Option<Lookout>,
}

impl Input {
    /// `None` where a block is known only from the log.
    fn records(&self, intake: Option<&Intake>) -> Option<u64> {
        intake.map(|intake| intake.records).or_else(|| self.blocks.iter().map(|block| block.records).sum())
    }
}

#[derive(Debug)]
pub(super) struct Finished {
    pub processing: Duration,
    /// By source, in the job's order.
    pub taken: Vec<Taken>,
    pub tallies: BTreeMap<String, Tally>,
    pub outputs: Vec<Output>,
    pub memory: Memory,
}

#[derive(Debug)]
pub(super) struct Taken {
    pub records: u64,
    pub rejected: u64,
    /// How long its ranges took to fetch.
    pub fetching: Duration,
    /// For a source that is read by range: its new position, and whether the limit left records behind.
    pub ranged: Option<(Progress, bool)>,
}

/// `plan` has no pieces yet. With up to `small_batch` records, it is small.
pub(super) async fn run(
    pipeline: Arc<Pipeline>,
    mut plan: BatchPlan,
    inputs: Vec<Input>,
    small_batch: Option<u64>,
    mut memory: Memory,
) -> Result<Finished, BatchError> {
    let began = Instant::now();
    let (round, mut intakes) = (pipeline.round(&plan, plan.time_ms), Vec::new());
    for input in &inputs {
        let asked = Instant::now();
        let fetch = |ranged| Ranged::fetch(ranged, &input.source, pipeline.columns_read(&input.source), &round);
        let fetched = OptionFuture::from(input.ranged.as_ref().map(fetch)).await;
        let mut intake = match fetched.transpose() {
            Ok(intake) => intake.flatten(),
            Err(failure) => return Err(round.fail(failure).await),
        };
        let mut pieces = place_blocks(input, &plan.peers);
        if let Some(intake) = &mut intake {
            pieces.append(&mut intake.pieces);
            plan.release.append(&mut intake.files);
        }
        plan.pieces.insert(input.source.clone(), pieces);
        let decoding = intake.as_ref().map_or(Duration::ZERO, |intake| intake.decoding);
        intakes.push((intake, asked.elapsed().saturating_sub(decoding)));
    }

    for (input, (intake, _)) in inputs.iter().zip(&intakes) {
        if let Some(lookout) = &input.lookout {
            let standing = lookout.look(&input.blocks, intake.as_ref().map(|intake| &intake.progress)).await;
            plan.outlook.standings.insert(input.source.clone(), standing);
        }
    }

    let counts = inputs.iter().zip(&intakes).map(|(input, (intake, _))| input.records(intake.as_ref()));
    plan.is_small = counts.sum::<Option<u64>>().zip(small_batch).is_some_and(|(records, most)| records <= most);
    let Ran { outputs, tallies } = pipeline.run(plan, &mut memory).await?;

    let taken = inputs.iter().zip(intakes).map(|(input, (intake, fetching))| {
        let tally = tallies.get(&input.source);
        // A query need not read all that it is given, so the count of whoever took the records comes first.
        let records = input.records(intake.as_ref()).or(tally.map(|tally| tally.records));
        let (records, rejected) = (records.unwrap_or_default(), tally.map_or(0, |tally| tally.rejected));
        Taken { records, rejected, fetching, ranged: intake.map(|intake| (intake.progress, intake.held_back)) }
    });
    Ok(Finished { taken: taken.collect(), tallies, outputs, memory, processing: began.elapsed() })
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
