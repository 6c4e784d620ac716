//! Runs a job's steps on scripted batches, under a virtual clock. The executors, plans and commits are the real ones.

mod case;
mod compare;

use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf, sync::Arc};

use anyhow::Context;
use serde_json::Value;
use tempfile::TempDir;
use weir_checkpoint::{
    Checkpoint,
    commit::{Commit, Identity, Ledger, States},
};
use weir_crds::Job;
use weir_protocol::{JobKey, Timestamp, Troubles, random_id};

pub use self::case::{Case, Outcome};
use crate::{
    exec::{
        Channels, InputSplit, KeptFile, Peer, on_large_stack,
        task::{CollectRows, EnterRows},
    },
    executor::Standalone,
    pipeline::{BatchPlan, Pipeline, PipelineState, Sinks},
    steps::Ending,
    time::{Moment, PartitionLag, SourceLag},
};

/// What one sink's stream gave at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Emitted {
    pub sink: String,
    pub time_ms: i64,
    /// Each a JSON object.
    pub rows: Vec<String>,
}

/// One partition's part in a batch.
#[derive(Clone, Debug)]
pub struct Portion {
    pub source: String,
    pub partition: String,
    pub rows: Vec<Value>,
    /// The records that it still holds after these.
    pub unread: u64,
}

/// A batch whose rows are on the executors, ready to run.
pub struct Entered(BatchPlan);

impl Entered {
    /// Has the batch run under a wall clock, to which rows can be in the future.
    pub fn at_wall_time(mut self, wall_ms: i64) -> Self {
        self.0.watermark_inputs.moment =
            Some(Moment { steady: self.0.time - Timestamp::UNIX_EPOCH, wall: Some(Timestamp(wall_ms)) });
        self
    }

    /// Makes it the last batch, which closes all that waits for a watermark.
    pub fn last(mut self) -> Self {
        self.0.watermark_inputs.ending = Some(Ending::ForGood);
        self
    }
}

pub struct Script {
    job: Arc<Job>,
    key: JobKey,
    pipeline: Pipeline,
    checkpoint: Checkpoint,
    ledger: Ledger,
    state: PipelineState,
    executors: Vec<(Peer, Standalone)>,
    started: u64,
    batch: u64,
    folder: TempDir,
}

impl Script {
    /// No source or sink is opened, and a temporary checkpoint stands in for the job's.
    pub async fn start(mut job: Job, readers: usize) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("weir-").tempdir().context("cannot make a temporary folder")?;
        let key = JobKey::generate()?;
        let pipeline = on_large_stack(|| Pipeline::compile(&job.spec, Sinks::Captured, Channels::new(key.clone())))?;
        let path = Some(folder.path().join("checkpoint").display().to_string());
        job.spec.checkpoint = Some(weir_crds::Checkpoint { path, ..Default::default() });
        job.spec.sinks = Vec::new();
        if job.spec.dead_letter.take().is_some() {
            job.spec.on_bad_record = weir_crds::OnBadRecord::Skip;
        }
        job.spec.sources.iter_mut().for_each(|source| (source.avro, source.key_format) = (None, None));
        let checkpoint = Checkpoint::of(&job, &Troubles::default())?.context("the checkpoint has no path")?;
        checkpoint.probe().await?;
        let identity = Identity { id: random_id(), namespace: job.namespace.clone(), name: job.name.clone() };
        let ledger = begin_epoch(&checkpoint, Commit::origin(identity)).await;
        let job = Arc::new(job);
        let state = pipeline.begin(States::new(), Timestamp::UNIX_EPOCH);
        let mut script =
            Self { job, key, pipeline, checkpoint, ledger, state, executors: Vec::new(), started: 0, batch: 0, folder };
        script.rescale(0, readers)?;
        Ok(script)
    }

    pub fn checkpoint_path(&self) -> PathBuf {
        self.folder.path().join("checkpoint")
    }

    /// Ends the `leaving` oldest executors, and starts `joining` new ones.
    pub fn rescale(&mut self, leaving: usize, joining: usize) -> anyhow::Result<()> {
        self.executors.drain(..leaving);
        for _ in 0..joining {
            self.started += 1;
            let reader = format!("reader-{}", self.started);
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let peer = Peer { reader, url: format!("https://{}/", listener.local_addr()?), session: self.started };
            let scratch = self.folder.path().join(&peer.reader);
            let epoch = self.ledger.committed().epoch;
            self.executors.push((
                peer.clone(),
                Standalone::start(self.job.clone(), &self.key, &peer.reader, &scratch, listener, epoch)?,
            ));
        }
        self.pipeline.channels().forget_all();
        Ok(())
    }

    /// Drops everything, and goes on from the last commit as a new driver would.
    pub async fn crash(&mut self, readers: usize) -> anyhow::Result<()> {
        let mut last =
            self.checkpoint.load(&self.job.namespace, &self.job.name).await?.commit.context("there is no commit")?;
        self.pipeline.graph.label(&mut last.states, last.batch_time);
        last.states = self.pipeline.graph.adopt(&last.states)?;
        self.state = self.pipeline.begin(last.states.clone(), last.batch_time);
        self.ledger = begin_epoch(&self.checkpoint, last).await;
        self.rescale(self.executors.len(), readers)
    }

    /// Goes on from the last commit with an edited job.
    pub async fn edit(&mut self, edited: Job, readers: usize) -> anyhow::Result<()> {
        let channels = Channels::new(self.key.clone());
        self.pipeline = on_large_stack(|| Pipeline::compile(&edited.spec, Sinks::Captured, channels))?;
        Arc::make_mut(&mut self.job).spec.steps = edited.spec.steps;
        self.crash(readers).await
    }

    pub async fn commit(&mut self) {
        let commit = self.ledger.propose(Timestamp::UNIX_EPOCH, false);
        self.checkpoint.commit(&commit).await;
        self.ledger.confirm(commit);
    }

    /// The step's watermark after the last batch.
    pub fn watermark_ms(&self, step: &str) -> Option<i64> {
        Some(self.state.readings.get(step)?.watermark?.0)
    }

    /// The step's keys and stored rows, after the last batch.
    pub fn state_entries(&self, step: &str) -> u64 {
        self.state.sizes.get(step).map_or(0, |size| size.entries)
    }

    /// Deletes the files that the last commit does not need.
    pub async fn sweep(&self) {
        self.checkpoint.sweep(self.ledger.committed()).await;
    }

    /// Each source's rows go to one executor, in order. A batch that is not at a tick is an early part.
    pub async fn enter(
        &mut self,
        time_ms: i64,
        is_tick: bool,
        inputs: BTreeMap<String, Vec<Value>>,
    ) -> anyhow::Result<Entered> {
        let whole = |(source, rows)| Portion { source, partition: "0".to_owned(), rows, unread: 0 };
        self.enter_portions(time_ms, is_tick, inputs.into_iter().map(whole).collect()).await
    }

    pub async fn enter_portions(
        &mut self,
        time_ms: i64,
        is_tick: bool,
        portions: Vec<Portion>,
    ) -> anyhow::Result<Entered> {
        self.batch += 1;
        let peers: Vec<Peer> = self.executors.iter().map(|(peer, _)| peer.clone()).collect();
        let epoch = self.ledger.committed().epoch;
        let batch = self.batch;
        // A case is always small, and is there to show that both ways give the same rows.
        let is_small = batch.is_multiple_of(3);
        let time = Timestamp(time_ms);
        let mut plan =
            BatchPlan { epoch, batch, time, is_tick, is_small, peers: peers.clone(), ..BatchPlan::default() };
        let round = self.pipeline.round(&plan, time);
        let mut listed: BTreeMap<String, Vec<PartitionLag>> =
            self.job.spec.sources.iter().map(|source| (source.name.clone(), Vec::new())).collect();
        for (portion, peer) in portions.into_iter().zip((0..peers.len()).cycle().skip(batch as usize % peers.len())) {
            let Portion { source, partition, rows, unread } = portion;
            let taken = rows.len() as u64;
            let entered = round.perform(&peers[peer], EnterRows { source: source.clone(), rows }).await;
            let files: Vec<KeptFile> = entered?;
            for (KeptFile { file, .. }, number) in files.into_iter().zip(0..) {
                let split = InputSplit::Entered { file: file.clone(), partition: partition.clone(), number };
                plan.splits.entry(source.clone()).or_default().push((peer, split));
                plan.release.push(file);
            }
            listed.entry(source).or_default().push(PartitionLag {
                name: partition,
                unread,
                taken,
                ..PartitionLag::default()
            });
        }
        plan.watermark_inputs.lags =
            listed.into_iter().map(|(source, listed)| (source, SourceLag::Listed(listed))).collect();
        Ok(Entered(plan))
    }

    /// Ends the input, as `--until-idle` does: every row gets into a window by batch time, and all that waits for a
    /// watermark closes. The first batch for that has this time.
    pub async fn close(&mut self, mut time_ms: i64) -> anyhow::Result<Vec<Emitted>> {
        let mut emitted = Vec::new();
        let interval_ms = self.job.spec.batch_interval.as_millis();
        // One window may feed another, and one that reads a sliding window is never without new rows.
        for _ in 0..self.job.spec.steps.len() {
            let Some(due) = self.state.unshown().max() else { break };
            time_ms = time_ms.max(due.0);
            let entered = self.enter(time_ms, true, BTreeMap::new()).await?;
            emitted.extend(self.run(entered).await?);
            time_ms += interval_ms;
        }
        if self.job.spec.has_event_time() {
            let entered = self.enter(time_ms, true, BTreeMap::new()).await?;
            emitted.extend(self.run(entered.last()).await?);
        }
        Ok(emitted)
    }

    pub async fn run(&mut self, Entered(plan): Entered) -> anyhow::Result<Vec<Emitted>> {
        let round = self.pipeline.round(&plan, plan.time);
        let batch = plan.batch;
        let time = plan.time;
        let outcome = self.pipeline.run(plan, &mut self.state).await?;
        for (step, tally) in outcome.tallies.iter().filter(|(_, tally)| tally.late > 0) {
            tracing::warn!("batch {batch}, step {step}: late rows are left out: {}", tally.late);
        }
        self.ledger.record(batch, time, BTreeMap::new(), Vec::new());
        self.ledger.record_states(self.state.states.clone());
        let mut emitted = Vec::new();
        for output in outcome.outputs {
            let mut rows = Vec::new();
            for receipt in output.receipts {
                let peer =
                    round.peers().iter().find(|peer| peer.reader == receipt.reader).context("a reader is unknown")?;
                for kept in receipt.files {
                    let collected =
                        round.perform(peer, CollectRows { sink: output.sink.clone(), file: kept.file }).await;
                    rows.extend(collected?);
                }
            }
            emitted.push(Emitted { sink: output.sink, time_ms: output.time.0, rows });
        }
        Ok(emitted)
    }
}

async fn begin_epoch(checkpoint: &Checkpoint, last: Commit) -> Ledger {
    let (mut ledger, commit) = Ledger::begin(last, "script", BTreeMap::new(), BTreeMap::new(), Timestamp::UNIX_EPOCH);
    checkpoint.commit(&commit).await;
    ledger.confirm(commit);
    ledger
}
