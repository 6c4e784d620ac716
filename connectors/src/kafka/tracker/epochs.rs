//! The leader epochs of the positions that a job starts from. From then on the readers keep and check them.

use parking_lot::Mutex;
use weir_checkpoint::commit::Progress;
use weir_crds::{Job, KafkaSource};
use weir_kafka::{Config, Endpoint, audit::Auditor, positions, positions::Positions};
use weir_protocol::{Result, partition::parse_partition};

use crate::tracker::SourceBounds;

pub(super) struct Epochs {
    auditor: Auditor,
    /// Positions that a reader has yet to give up or move. `None` before the audit.
    unsound: Mutex<Option<Positions>>,
}

impl Epochs {
    pub fn new(job: &Job, settings: &KafkaSource) -> Self {
        let config = Config::new(Endpoint::of_source(settings), &[]);
        let auditor = Auditor::new(config, &settings.brokers, &job.kafka_group(settings));
        Self { auditor, unsound: Mutex::default() }
    }

    /// Drops the epochs that have no offset, and gives the present leader's to the offsets that have none.
    pub fn complete(&self, mut progress: Progress) -> Progress {
        progress.leader_epochs.retain(|name, _| progress.offsets.contains_key(name));
        let mut bare = positions_of(&progress);
        bare.retain(|_, position| position.offset > 0 && position.leader_epoch.is_none());
        if bare.is_empty() {
            return progress;
        }
        // A broker that is away must not hold up the start. The first record brings an epoch too.
        for (name, end) in self.auditor.ends(&bare).unwrap_or_default() {
            if let Some(epoch) = end.leader_epoch
                && bare[&name].offset <= end.offset
            {
                progress.leader_epochs.insert(name, epoch);
            }
        }
        progress
    }

    pub fn has_audited(&self) -> bool {
        self.unsound.lock().is_some()
    }

    /// A log that was cut may seem to be read to its end. A job that stops there must wait for its reader's verdict.
    pub fn audit(&self, start: &Progress, survey: &SourceBounds) -> Result<()> {
        // The driver itself deals with a topic that was made anew.
        let is_same_topic = |(topic, _): (&str, i32)| {
            start.topic_ids.get(topic).is_none_or(|known| survey.topic_ids.get(topic).is_none_or(|id| id == known))
        };
        let mut positions = positions_of(start);
        positions.retain(|name, _| parse_partition(name).is_some_and(is_same_topic));
        positions.retain(|name, position| {
            let end = survey.partitions.get(name).and_then(|bounds| bounds.end);
            position.offset > 0 && end.is_some_and(|end| end <= position.offset)
        });
        if !positions.is_empty() {
            let findings = self.auditor.audit(&positions)?;
            positions.retain(|name, _| findings.iter().any(|finding| finding.partition == *name));
        }
        *self.unsound.lock() = Some(positions);
        Ok(())
    }

    /// Forgets the positions that the job has left.
    pub fn note(&self, progress: &Progress) {
        if let Some(unsound) = &mut *self.unsound.lock() {
            unsound.retain(|name, position| {
                progress.offsets.get(name) == Some(&position.offset)
                    && progress.leader_epochs.get(name).copied() == position.leader_epoch
            });
        }
    }

    pub fn has_unsound(&self) -> bool {
        self.unsound.lock().as_ref().is_some_and(|unsound| !unsound.is_empty())
    }
}

fn positions_of(progress: &Progress) -> Positions {
    positions::join(&progress.offsets, &progress.leader_epochs)
}
