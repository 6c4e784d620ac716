//! Finds out what a source still holds after a batch's records, for the steps that run by event time.

use std::collections::HashSet;

use futures::future::try_join_all;
use weir_checkpoint::commit::{PartitionMap, Progress};
use weir_connectors::tracker::{SourceBounds, Tracker};
use weir_protocol::{Millis, Result, Timestamp};

use super::machine::{FileProbe, Input, LagProbe, QueuedBlock, RangeTaken};
use crate::{
    exec::{
        Round,
        task::{Preview, PreviewRanges},
    },
    time::{PartitionLag, SourceLag},
};

/// The survey has to be later than the batch's records. An older one could call a partition quiet that was written to
/// together with those that gave them.
pub(super) async fn look(
    probe: &LagProbe,
    tracker: &dyn Tracker,
    blocks: &[QueuedBlock],
    fetched: Option<&Progress>,
) -> SourceLag {
    let (before, files) = match probe {
        LagProbe::Survey { before, files } => (before, *files),
        LagProbe::Known(lag) => return lag.clone(),
    };
    let Ok(survey) = tracker.survey(before).await else { return SourceLag::Unreachable };
    let mut after = fetched.unwrap_or(before).offsets.clone();
    blocks.iter().flat_map(|block| &block.spans).for_each(|span| after.set(span.partition.clone(), span.until));
    SourceLag::Listed(list(&survey, before, &after, files))
}

fn list(
    survey: &SourceBounds,
    before: &Progress,
    after: &PartitionMap<i64>,
    files: Option<FileProbe>,
) -> Vec<PartitionLag> {
    let now = Timestamp::now();
    let ends = before.ends.as_ref().map(|ends| &ends.offsets);
    let mut offsets = [&before.offsets, after].map(PartitionMap::in_order);
    let listed = survey.partitions.iter().filter_map(|(name, bounds)| {
        let [before, after] = offsets.each_mut().map(|offset_of| offset_of(name).copied().unwrap_or(bounds.start));
        // A source without an end always has more.
        let unread = bounds.end.map_or(1, |end| (end - after).max(0) as u64);
        let taken = (after - before).max(0) as u64;
        let finished_for =
            bounds.written_at.filter(|_| unread == 0).map(|written_at| (now - written_at).max(Millis::ZERO));
        let matters = unread > 0 || taken > 0 || files.is_none_or(|files| files.lists_all);
        let has_ended = ends.and_then(|ends| ends.get(name)).is_some_and(|end| after >= *end);
        matters.then(|| PartitionLag { name: name.clone(), unread, taken, finished_for, has_ended })
    });
    listed.collect()
}

/// While a folder has a backlog, reads how its unread files begin. Until that is known, each holds the watermark.
pub(super) async fn preview(
    input: &Input,
    tracker: &dyn Tracker,
    taken: Option<&RangeTaken>,
    previewed: &mut HashSet<String>,
    round: &Round<'_>,
) -> Result<Vec<Preview>> {
    let (Some(LagProbe::Survey { files: Some(files), .. }), Some(taken)) = (&input.lag_probe, taken) else {
        return Ok(Vec::new());
    };
    if !taken.held_back {
        *previewed = HashSet::new();
        return Ok(Vec::new());
    }
    let orders = tracker.previews(&taken.progress, &|file| !previewed.contains(file));
    let peers = round.peers();
    let calls = peers.iter().take(orders.len()).enumerate().map(|(place, peer)| {
        let orders = orders.iter().skip(place).step_by(peers.len()).cloned().collect();
        round.perform(peer, PreviewRanges { source: input.source.clone(), orders, within: files.preview_time })
    });
    let previews: Vec<Preview> = try_join_all(calls.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
    previewed.extend(previews.iter().map(|preview| preview.partition.clone()));
    Ok(previews)
}
