//! Holds the position from which a Kafka source is about to start against its group's offsets.

use weir_crds::{Job, KafkaSource};
use weir_protocol::{Trouble, commit::Progress};

use crate::tracker::group::{self, Committer};

/// What a group's offsets say about a start.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// The checkpoint has no position in some partition, so the source takes the group's, and passes over records.
    pub begins_midway: bool,
    /// The partitions that the same job has read further, under another checkpoint, with their offsets.
    pub overtaken: Vec<(String, i64)>,
    /// The group is ahead for some other reason, as after a restore from a backup.
    pub goes_back: bool,
}

/// `stored` is what the checkpoint has, and `begun` what the source has made of it.
pub(super) async fn examine(
    job: &Job,
    settings: &KafkaSource,
    stored: &Progress,
    begun: &Progress,
    mut trouble: Trouble,
) -> Findings {
    let offsets = trouble.persist(|| group::offsets(job, settings, begun.offsets.keys().cloned().collect())).await;
    let (own, mut findings) = (Committer::of(job), Findings::default());
    for (partition, found) in offsets {
        match stored.offsets.get(&partition) {
            None => findings.begins_midway |= found.offset > 0,
            Some(offset) if found.offset <= *offset => {}
            Some(_) if found.committer.is_some_and(|committer| committer.is_rival_of(&own)) => {
                findings.overtaken.push((partition, found.offset));
            }
            Some(_) => findings.goes_back = true,
        }
    }
    findings
}
