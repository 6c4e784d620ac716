//! Finds out what a source still holds after a batch's records, for the steps that run by event time.

use std::{collections::BTreeMap, sync::Arc};

use weir_crds::SourceConnector;
use weir_protocol::commit::Progress;

use super::feed::Queued;
use crate::{
    event::{Listed, Standing},
    tracker::{Extent, Tracker},
};

pub(super) enum Lookout {
    /// With the position before the batch.
    Surveys {
        tracker: Arc<dyn Tracker>,
        before: Box<Progress>,
        has_files: bool,
    },
    Knows(Standing),
}

impl Lookout {
    pub fn new(connector: &SourceConnector, tracker: &Arc<dyn Tracker>, before: &Progress, unlisted: Standing) -> Self {
        if !connector.replays() {
            return Self::Knows(unlisted);
        }
        let has_files = matches!(connector, SourceConnector::File(_));
        Self::Surveys { tracker: tracker.clone(), before: Box::new(before.clone()), has_files }
    }

    /// The survey has to be later than the batch's records. An older one could call a partition quiet that was written
    /// to together with those that gave them.
    pub async fn look(&self, blocks: &[Queued], fetched: Option<&Progress>) -> Standing {
        let (tracker, before, has_files) = match self {
            Self::Surveys { tracker, before, has_files } => (tracker, before, *has_files),
            Self::Knows(standing) => return standing.clone(),
        };
        let Ok(extent) = tracker.survey(before).await else { return Standing::Unreachable };
        let mut after = fetched.unwrap_or(before).offsets.clone();
        after.extend(blocks.iter().flat_map(|block| &block.spans).map(|span| (span.partition.clone(), span.until)));
        let mut listed = list(&extent, &before.offsets, &after);
        for listed in &mut listed {
            listed.is_finished = has_files && listed.unread == 0;
        }
        Standing::Listed(listed)
    }
}

fn list(extent: &Extent, before: &BTreeMap<String, i64>, after: &BTreeMap<String, i64>) -> Vec<Listed> {
    let listed = extent.partitions.iter().map(|(name, bounds)| {
        let [before, after] = [before, after].map(|offsets| offsets.get(name).copied().unwrap_or(bounds.start));
        // A source without an end always has more.
        let unread = bounds.end.map_or(1, |end| (end - after).max(0) as u64);
        Listed { name: name.clone(), unread, taken: (after - before).max(0) as u64, is_finished: false }
    });
    listed.collect()
}
