//! Finds out what a source still holds after a batch's records, for the steps that run by event time.

use std::collections::BTreeMap;

use weir_checkpoint::commit::Progress;
use weir_connectors::tracker::{SourceBounds, Tracker};

use super::machine::{LagProbe, QueuedBlock};
use crate::time::{PartitionLag, SourceLag};

/// The survey has to be later than the batch's records. An older one could call a partition quiet that was written to
/// together with those that gave them.
pub(super) async fn look(
    probe: &LagProbe,
    tracker: &dyn Tracker,
    blocks: &[QueuedBlock],
    fetched: Option<&Progress>,
) -> SourceLag {
    let (before, has_files) = match probe {
        LagProbe::Survey { before, has_files } => (before, *has_files),
        LagProbe::Known(lag) => return lag.clone(),
    };
    let Ok(survey) = tracker.survey(before).await else { return SourceLag::Unreachable };
    let mut after = fetched.unwrap_or(before).offsets.clone();
    after.extend(blocks.iter().flat_map(|block| &block.spans).map(|span| (span.partition.clone(), span.until)));
    let mut listed = list(&survey, &before.offsets, &after);
    for listed in &mut listed {
        listed.is_finished = has_files && listed.unread == 0;
    }
    SourceLag::Listed(listed)
}

fn list(survey: &SourceBounds, before: &BTreeMap<String, i64>, after: &BTreeMap<String, i64>) -> Vec<PartitionLag> {
    let listed = survey.partitions.iter().map(|(name, bounds)| {
        let [before, after] = [before, after].map(|offsets| offsets.get(name).copied().unwrap_or(bounds.start));
        // A source without an end always has more.
        let unread = bounds.end.map_or(1, |end| (end - after).max(0) as u64);
        PartitionLag { name: name.clone(), unread, taken: (after - before).max(0) as u64, is_finished: false }
    });
    listed.collect()
}
