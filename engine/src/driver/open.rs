//! Begins an epoch: finds the last commit, and commits the epoch on top of it.

use std::{collections::BTreeMap, sync::Arc};

use weir_crds::{Job, Reset, ResetState};
use weir_protocol::{
    Checkpoint, Troubles,
    commit::{Commit, Identity, Ledger, Progress, RollPolicy, Sources, Verdict},
    layout, now_ms, random_id,
};

use super::Stop;
use crate::{
    edit,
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
}

impl Opener {
    /// For a driver that has just started, and so may take the checkpoint from one that is still running.
    pub async fn start(&self) -> Result<Ledger, Stop> {
        let (namespace, name) = (self.job.namespace.clone(), self.job.name.clone());
        let origin = Commit::origin(Identity { id: random_id(), namespace, name });
        let Some(checkpoint) = &self.checkpoint else {
            // Readers tell epochs apart by their numbers, and an earlier driver's are not known.
            let number = uuid::Uuid::new_v4().as_u64_pair().1 >> 16;
            let sources = self.positions(&origin, self.job.spec.reset.as_ref()).await?;
            return self.begin(Commit { number, ..origin }, sources).await;
        };
        checkpoint.probe().await?;
        loop {
            let loaded = checkpoint.load(&self.job.namespace, &self.job.name).await?;
            let mut last = loaded.commit.unwrap_or_else(|| origin.clone());
            let reset = edit::pending_reset(&self.job.spec, &last.resets);
            reset
                .map_or(Ok(()), |reset| edit::check_rewind(reset, &self.job.spec, &last.states))
                .map_err(Stop::Failed)?;
            last.resets.extend(reset.map(|reset| reset.id.clone()));
            if reset.is_some_and(|reset| reset.state == ResetState::Drop) {
                last.states.clear();
            }
            last.states = self.pipeline.graph.adopt(&last.states).map_err(Stop::Failed)?;
            self.check_nothing_is_orphaned(checkpoint, &last).await?;
            let (number, sources) = (last.number, self.positions(&last, reset).await?);
            let ledger = match self.begin(last, sources).await {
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

    /// For a driver that rolls back to its own last commit.
    pub async fn resume(&self, last: Commit) -> Result<Ledger, Stop> {
        let sources = last.sources.clone();
        self.begin(last, sources).await
    }

    async fn begin(&self, last: Commit, sources: Sources) -> Result<Ledger, Stop> {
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

    /// The positions of sources that the job no longer has are kept, in case they come back.
    async fn positions(&self, last: &Commit, reset: Option<&Reset>) -> Result<Sources, Stop> {
        let rewind = reset.and_then(|reset| Some(Rewind { id: &reset.id, to: reset.start().ok()?? }));
        let mut sources = last.sources.clone();
        for (source, tracker) in self.job.spec.sources.iter().zip(&self.trackers) {
            let (name, kind) = (&source.name, source.connector.kind());
            let stored = sources.remove(name).unwrap_or(Progress { connector: kind.to_owned(), ..Progress::default() });
            edit::check_kind(source, &stored.connector)
                .map_err(|cause| Stop::Failed(format!("source {name}: {cause}")))?;
            let progress =
                self.troubles.about(format!("source {name}")).persist(|| tracker.begin(stored.clone(), rewind)).await;
            sources.insert(name.clone(), progress);
        }
        Ok(sources)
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
