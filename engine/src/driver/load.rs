//! Finds the commit that a new driver goes on from, and fits it to the job as that is now.

use std::sync::Arc;

use weir_checkpoint::{
    Checkpoint,
    commit::{Commit, Identity, Outbox},
    layout,
};
use weir_connectors::tracker::{Rewind, Tracker};
use weir_crds::{Job, Reset, ResetState};
use weir_protocol::{Error, Result, Subject, Timestamp, Trouble, Troubles, random_id, refused};

use super::{
    Report,
    machine::{Start, roll_policies},
    restore::Restore,
};
use crate::{
    edit,
    edit::{Followed, Handover, Renames},
    pipeline::{Graph, Pipeline},
};

#[derive(Clone)]
pub(super) struct Loader {
    pub job: Arc<Job>,
    pub checkpoint: Option<Checkpoint>,
    /// In the order of the job's sources.
    pub trackers: Vec<Arc<dyn Tracker>>,
    pub pipeline: Arc<Pipeline>,
    pub troubles: Troubles,
    pub report: Report,
}

impl Loader {
    /// It takes the checkpoint from no driver, so one that is still running may yet overtake what it has found.
    pub async fn load(&self) -> Result<Start> {
        let identity = Identity { id: random_id(), namespace: self.job.namespace.clone(), name: self.job.name.clone() };
        let origin = Commit::origin(identity);
        let Some(checkpoint) = &self.checkpoint else {
            // Readers tell epochs apart by their numbers, and an earlier driver's are not known.
            let number = uuid::Uuid::new_v4().as_u64_pair().1 >> 16;
            let mut last = Commit { number, ..origin };
            self.prepare(&mut last, self.job.spec.reset.as_ref()).await?;
            return Ok(Start { last, lacks_identity: false, notes: Vec::new() });
        };
        checkpoint.probe().await?;
        let loaded = checkpoint.load(&self.job.namespace, &self.job.name).await?;
        let mut last = loaded.commit.unwrap_or(origin);
        let mut notes = Vec::new();
        if last.number > 0 {
            notes.push(format!("resuming from {}", checkpoint.locate(&layout::commit(last.number))));
        }
        let earlier = last.fingerprint.replace(self.job.fingerprint.clone());
        // What a rollback leaves is of no use, and its snapshot would push out the one that is.
        let is_edited = earlier != last.fingerprint && !last.sources.is_empty() && self.job.generation != Some(0);
        let before_edit = is_edited.then(|| Commit { fingerprint: earlier, ..last.clone() });

        let reset = edit::pending_reset(&self.job.spec, &last.resets);
        let restore = match reset {
            Some(reset) => Restore::find(&self.job, reset, checkpoint, &last, &self.troubles).await?,
            None => None,
        };
        restore.iter().for_each(|restore| last.restore(restore.kept.clone()));
        self.prepare(&mut last, reset).await?;
        if let Some(restore) = restore {
            restore.copy(checkpoint, &mut last).await?;
            self.report.restored(restore.note);
        }
        if let Some(before_edit) = before_edit {
            let snapshot = last.snapshot_before_edit(self.job.generation, &random_id(), Timestamp::now());
            checkpoint.write_snapshot(&snapshot, &before_edit).await;
            notes.push(format!("the job has been edited, and the snapshot {} keeps what it had", snapshot.name));
        }
        if let Some(reset) = reset {
            notes.push(format!("the reset {} is carried out", reset.id));
        }
        Ok(Start { last, lacks_identity: !loaded.has_identity, notes })
    }

    pub fn trouble_of(&self, source: usize) -> Trouble {
        self.troubles.about(Subject::Source(self.job.spec.sources[source].name.clone()))
    }

    async fn prepare(&self, last: &mut Commit, reset: Option<&Reset>) -> Result<()> {
        let (handover, renames) = fit(&self.job, &self.pipeline.graph, last, reset)?;
        for sink in reset.iter().flat_map(|reset| &reset.drop_output) {
            let rows = last.outputs.remove(sink).as_ref().map_or(0, Outbox::rows);
            if rows > 0 {
                tracing::warn!("sink {sink}: up to {rows} committed rows are given up, as reset.dropOutput asks");
            }
        }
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

    async fn begin_sources(&self, last: &mut Commit, reset: Option<&Reset>) -> Result<()> {
        let rewind = reset.and_then(|reset| Some(Rewind { id: &reset.id, to: reset.start().ok()?? }));
        for (index, source) in self.job.spec.sources.iter().enumerate() {
            let name = &source.name;
            let tracker = &self.trackers[index];
            let stored = last.sources.remove(name).unwrap_or_default();
            let mut begun = self.trouble_of(index).persist(|| tracker.begin(stored.clone(), rewind)).await;
            begun.place = stored.place.clone();
            let restores = reset.is_some_and(Reset::restores);
            let is_new = last.number == 0 || restores;
            // Neither a rewind nor a new checkpoint without state has anything to hold against the group.
            let is_checked = self.checkpoint.is_some() && rewind.is_none() && (!is_new || self.job.spec.remembers());
            if is_checked && !self.job.is_preview {
                let mut findings = self.trouble_of(index).persist(|| tracker.compare(&stored, &begun)).await;
                if is_new && findings.begins_midway {
                    last.begun_midway.push(name.clone());
                }
                if restores {
                    (findings.overtaken, findings.goes_back) = (Vec::new(), false);
                }
                let group = findings.group;
                if !findings.overtaken.is_empty() && reset.is_none() {
                    return Err(overtaken(&group).about(Subject::Source(name.clone())));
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
    async fn check_nothing_is_orphaned(&self, checkpoint: &Checkpoint, last: &Commit) -> Result<()> {
        let policies = roll_policies(&self.job.spec);
        for (sink, outbox) in last.outputs.iter().filter(|(_, outbox)| outbox.parts().next().is_some()) {
            if policies.get(sink).is_none_or(|policy| policy.connector != outbox.connector) {
                return Err(refused!(
                    "{} holds output for the exactly-once {} sink `{sink}`, which the job no longer has; put the \
                     sink back until it is published, or give that up with reset: {{id: NEW, dropOutput: [{sink}]}}",
                    checkpoint.locate(&layout::commit(last.number)),
                    outbox.connector,
                )
                .about(Subject::Checkpoint));
            }
        }
        for file in checkpoint.list(layout::LOG).await {
            let Some(block) = layout::parse_block(layout::LOG, &file).filter(|block| !last.has_consumed(block)) else {
                continue;
            };
            if !self.job.spec.sources.iter().any(|source| source.name == block.source && !source.connector.replays()) {
                return Err(refused!(
                    "{} holds records of the source `{}`, which the job no longer has; put the source back until \
                     they are processed, or delete the file",
                    checkpoint.locate(&file),
                    block.source,
                )
                .about(Subject::Checkpoint));
            }
        }
        Ok(())
    }
}

/// Has `last` hold its positions and state under the names that the sources have now, and drops what a reset does.
pub(super) fn fit(job: &Job, graph: &Graph, last: &mut Commit, reset: Option<&Reset>) -> Result<(Handover, Renames)> {
    if let Some(reset) = reset {
        edit::check_rewind(reset, &job.spec, &last.states)?;
        last.resets.push(reset.id.clone());
        if reset.start_from.is_some() || reset.state == ResetState::Drop {
            last.begun_midway.clear();
        }
        if reset.state == ResetState::Drop {
            last.states.clear();
        }
    }
    let Followed { sources, renames } = edit::follow(&job.spec.sources, &last.sources)?;
    last.sources = sources;
    edit::rename_in_states(&mut last.states, &renames);
    graph.label(&mut last.states, last.batch_time);
    Ok((Handover::new(&last.states, graph)?, renames))
}

pub(super) fn overtaken(group: &str) -> Error {
    refused!(
        "the job has read further under another checkpoint.path, as the offsets of the group {group} show, \
         so going on from this one would repeat output; go back to that path, or go on from those offsets with reset: \
         {{id: NEW, state: Drop}}, or accept the repeats by giving the source another `group`"
    )
}
