//! Runs one batch on the executors.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{TryFutureExt, future::try_join_all};
use weir_connectors::tracker::Tracker;
use weir_protocol::{Result, hash::place_of};

use super::{
    fetch,
    fetch::SourceFetched,
    lag_probe,
    machine::{BatchOrder, Finished, Input, QueuedBlock, Taken},
};
use crate::{
    exec::{InputSplit, Peer},
    pipeline::{BatchOutcome, Pipeline},
};

/// `trackers` are in the order of the job's sources, as the order's inputs are.
pub(super) async fn run(
    pipeline: Arc<Pipeline>,
    trackers: Vec<Arc<dyn Tracker>>,
    order: BatchOrder,
) -> Result<Finished> {
    let BatchOrder { mut plan, inputs, small_batch, mut state } = order;
    let began = Instant::now();
    let round = pipeline.round(&plan, plan.time);
    let fetches = inputs.iter().zip(&trackers).map(|(input, tracker)| {
        let fetch = fetch::fetch(input, tracker.as_ref(), pipeline.columns_read(&input.source), &round);
        fetch.map_ok(|fetched| (fetched, began.elapsed()))
    });
    let all_fetched = match try_join_all(fetches.collect::<Vec<_>>()).await {
        Ok(all_fetched) => all_fetched,
        Err(error) => return Err(round.fail(error).await),
    };
    let mut taken = Vec::new();
    let mut fetch_times = Vec::new();
    for (input, (fetched, elapsed)) in inputs.iter().zip(all_fetched) {
        let mut splits = place_blocks(input, &plan.peers);
        let mut of_source = Taken { records: 0, rejected: 0, fetching: Duration::ZERO, ranged: None };
        if let Some(SourceFetched { splits: mut more, mut files, taken: ranged, decoding }) = fetched {
            splits.append(&mut more);
            plan.release.append(&mut files);
            of_source.fetching = elapsed.saturating_sub(decoding);
            of_source.ranged = Some(ranged);
            fetch_times.push((input.source.clone(), elapsed));
        }
        plan.splits.insert(input.source.clone(), splits);
        taken.push(of_source);
    }
    for (index, input) in inputs.iter().enumerate() {
        if let Some(probe) = &input.lag_probe {
            let tracker = trackers[index].as_ref();
            let ranged = taken[index].ranged.as_ref();
            let lag = lag_probe::look(probe, tracker, &input.blocks, ranged.map(|ranged| &ranged.progress)).await;
            plan.watermark_inputs.lags.insert(input.source.clone(), lag);
            let previewed = state.previewed.entry(input.source.clone()).or_default();
            match lag_probe::preview(input, tracker, ranged, previewed, &round).await {
                Ok(previews) => plan.watermark_inputs.previews.insert(input.source.clone(), previews),
                Err(error) => return Err(round.fail(error).await),
            };
        }
    }
    let records: Option<u64> = inputs.iter().zip(&taken).map(|(input, taken)| known_records(input, taken)).sum();
    plan.is_small = records.zip(small_batch).is_some_and(|(records, most)| records <= most);

    let BatchOutcome { outputs, tallies, store, mut timings } = pipeline.run(plan, &mut state).await?;
    for (input, taken) in inputs.iter().zip(&mut taken) {
        let tally = tallies.get(&input.source);
        // A query need not read all that it is given, so the count of whoever took the records comes first.
        taken.records = known_records(input, taken).or(tally.map(|tally| tally.records)).unwrap_or(0);
        taken.rejected = tally.map_or(0, |tally| tally.rejected);
    }
    fetch_times.into_iter().for_each(|(source, time)| *timings.streams.entry(source).or_default() += time);
    Ok(Finished { taken, tallies, outputs, store, timings, state, processing: began.elapsed() })
}

/// `None` where a block is known only from the log.
fn known_records(input: &Input, taken: &Taken) -> Option<u64> {
    match &taken.ranged {
        Some(ranged) => Some(ranged.records),
        None => input.blocks.iter().map(|block| block.records).sum(),
    }
}

fn place_blocks(input: &Input, peers: &[Peer]) -> Vec<(usize, InputSplit)> {
    let place = |block: &QueuedBlock| match peers.iter().position(|peer| Some(&peer.reader) == block.reader.as_ref()) {
        Some(peer) => (peer, InputSplit::Block { id: block.id.clone(), replays: input.replays }),
        // One peer reads all of an incarnation, which keeps it in order.
        None => (place_of(&block.id.incarnation, peers.len()), InputSplit::Logged(block.id.clone())),
    };
    input.blocks.iter().filter(|block| block.records != Some(0)).map(place).collect()
}
