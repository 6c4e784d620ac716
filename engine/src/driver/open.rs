//! Begins an epoch: finds the last commit, and commits the epoch on top of it.

use std::{collections::BTreeMap, sync::Arc};

use weir_crds::{Job, Reset, ResetState, SourceConnector};
use weir_protocol::{
    Checkpoint, Troubles,
    commit::{Commit, Identity, Ledger, RollPolicy, Verdict},
    layout, now_ms, random_id,
};

use super::{Stop, group_check};
use crate::{
    edit::{self, Followed, Handover},
    plan::Pipeline,
    sink,
    tracker::{Rewind, Tracker},
};

#[derive(Clone)]
pub(super) struct Opener {
    pub job: Arc<Job>,
    pub checkpoint: Option<Checkpoint>,
    /// In the order of the job's sources.
    pub trackers: Vec<Arc<dyn Tracker>>,
    pub pipeline: Arc<Pipeline>,
    pub troubles: Troubles,
    pub writer: String,
    /// False under a temporary checkpoint, whose run must leave no trace for the next one.
    pub acknowledges: bool,
}

impl Opener {
    /// For a driver that has just started, and so may take the checkpoint from one that is still running.
    pub async fn start(&self) -> Result<Ledger, Stop> {
        let (namespace, name) = (self.job.namespace.clone(), self.job.name.clone());
        let origin = Commit::origin(Identity { id: random_id(), namespace, name });
        let Some(checkpoint) = &self.checkpoint else {
            // Readers tell epochs apart by their numbers, and an earlier driver's are not known.
            let number = uuid::Uuid::new_v4().as_u64_pair().1 >> 16;
            let mut first = Commit { number, ..origin };
            self.prepare(&mut first, self.job.spec.reset.as_ref()).await?;
            return self.resume(first).await;
        };
        checkpoint.probe().await?;
        loop {
            let loaded = checkpoint.load(&self.job.namespace, &self.job.name).await?;
            let mut last = loaded.commit.unwrap_or_else(|| origin.clone());
            let reset = edit::pending_reset(&self.job.spec, &last.resets);
            self.prepare(&mut last, reset).await?;
            let number = last.number;
            let ledger = match self.resume(last).await {
                Err(Stop::Superseded) => continue,
                result => result?,
            };
            if !loaded.has_identity {
                checkpoint.write_identity(&ledger.committed().identity).await;
            }
            if number > 0 {
                tracing::info!("resuming from {}", checkpoint.locate(&layout::commit(number)));
            }
            if let Some(reset) = reset {
                tracing::info!("the reset {} is carried out", reset.id);
            }
            return Ok(ledger);
        }
    }

    /// Commits a new epoch on top of `last`. A driver that rolls back needs no more than this.
    pub async fn resume(&self, last: Commit) -> Result<Ledger, Stop> {
        let sources = last.sources.clone();
        let (mut ledger, commit) = Ledger::begin(last, &self.writer, sources, self.policies(), now_ms());
        if let Some(checkpoint) = &self.checkpoint
            && checkpoint.commit(&commit).await == Verdict::Superseded
        {
            return Err(Stop::Superseded);
        }
        ledger.confirm(commit);
        Ok(ledger)
    }

    fn policies(&self) -> BTreeMap<String, RollPolicy> {
        let staging = self.job.spec.outlets().into_iter().filter(|settings| self.job.spec.stages(settings));
        staging.filter_map(|settings| Some((settings.name.clone(), sink::roll_policy(&settings)?))).collect()
    }

    /// Has `last` hold its positions and state under the names that the sources have now, and carries out a reset.
    async fn prepare(&self, last: &mut Commit, reset: Option<&Reset>) -> Result<(), Stop> {
        let (spec, graph) = (&self.job.spec, &self.pipeline.graph);
        if let Some(reset) = reset {
            edit::check_rewind(reset, spec, &last.states).map_err(Stop::Failed)?;
            last.resets.push(reset.id.clone());
            last.begun_midway.clear();
            if reset.state == ResetState::Drop {
                last.states.clear();
            }
        }
        let Followed { sources, renames } = edit::follow(&spec.sources, &last.sources).map_err(Stop::Failed)?;
        last.sources = sources;
        edit::rename_in_states(&mut last.states, &renames);
        graph.label(&mut last.states, last.batch_time_ms);
        let handover = Handover::new(&last.states, graph).map_err(Stop::Failed)?;
        if let Some(checkpoint) = &self.checkpoint {
            self.check_nothing_is_orphaned(checkpoint, last).await?;
        }
        self.begin_sources(last, reset).await?;
        for (old, new) in renames {
            tracing::info!("source {new}: goes on from where it was under the name {old}");
        }
        for step in handover.gone_steps() {
            tracing::warn!(
                "the job has no step `{step}` any more; its state is deleted with the first records that the job commits, \
                 and until then undoing the edit finds it"
            );
        }
        Ok(())
    }

    async fn begin_sources(&self, last: &mut Commit, reset: Option<&Reset>) -> Result<(), Stop> {
        let rewind = reset.and_then(|reset| Some(Rewind { id: &reset.id, to: reset.start().ok()?? }));
        for (source, tracker) in self.job.spec.sources.iter().zip(&self.trackers) {
            let (name, trouble) = (&source.name, || self.troubles.about(format!("source {}", source.name)));
            let stored = last.sources.remove(name).unwrap_or_default();
            let mut begun = trouble().persist(|| tracker.begin(stored.clone(), rewind)).await;
            begun.place = stored.place.clone();
            let is_new = last.number == 0;
            // Neither a rewind nor a new checkpoint without state has anything to hold against the group.
            let is_checked = self.checkpoint.is_some() && rewind.is_none() && (!is_new || self.job.spec.remembers());
            if let SourceConnector::Kafka(settings) = &source.connector
                && is_checked
            {
                let findings = group_check::examine(&self.job, settings, &stored, &begun, trouble()).await;
                if is_new && findings.begins_midway {
                    last.begun_midway.push(name.clone());
                }
                let group = self.job.kafka_group(settings);
                if !findings.overtaken.is_empty() && reset.is_none() {
                    return Err(Stop::Failed(overtaken(name, &group)));
                }
                for (partition, offset) in findings.overtaken {
                    begun.leader_epochs.remove(&partition);
                    begun.offsets.insert(partition, offset);
                }
                if findings.goes_back {
                    tracing::warn!(
                        "source {name}: the group {group} is ahead of the checkpoint, as after a restore from a backup; the \
                         job goes on from the checkpoint, and may repeat output"
                    );
                }
            }
            last.sources.insert(name.clone(), begun);
        }
        Ok(())
    }

    /// An edit must not strand records that were acknowledged, or output that was committed.
    async fn check_nothing_is_orphaned(&self, checkpoint: &Checkpoint, last: &Commit) -> Result<(), Stop> {
        let policies = self.policies();
        for (sink, outbox) in &last.outputs {
            if policies.get(sink).is_none_or(|policy| policy.connector != outbox.connector) {
                return Err(Stop::Failed(format!(
                    "checkpoint: {} holds output for the exactly-once {} sink `{sink}`, which the job no longer has; put the \
                     sink back until it is published",
                    checkpoint.locate(&layout::commit(last.number)),
                    outbox.connector,
                )));
            }
        }
        for file in checkpoint.list(layout::LOG).await {
            let Some(block) = layout::parse_block(layout::LOG, &file).filter(|block| !last.has_consumed(block)) else {
                continue;
            };
            if !self.job.spec.sources.iter().any(|source| source.name == block.source && !source.connector.replays()) {
                return Err(Stop::Failed(format!(
                    "checkpoint: {} holds records of the source `{}`, which the job no longer has; put the source back until \
                     they are processed, or delete the file",
                    checkpoint.locate(&file),
                    block.source,
                )));
            }
        }
        Ok(())
    }
}

fn overtaken(source: &str, group: &str) -> String {
    format!(
        "source {source}: the job has read further under another checkpoint.path, as the offsets of the group {group} show, \
         so going on from this one would repeat output; go back to that path, or go on from those offsets with reset: \
         {{id: NEW, state: Drop}}, or accept the repeats by giving the source another `group`"
    )
}
