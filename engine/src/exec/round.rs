//! One pass through a job's steps at one time, and the calls that it makes on the executors.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use chrono::DateTime;
use datafusion::{
    common::{Result as PlanResult, tree_node::TreeNode},
    execution::SessionState,
    logical_expr::LogicalPlan,
    physical_plan::collect,
};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use weir_protocol::{
    Error, ErrorKind, Millis, Result, Subject, Timestamp, internal, reader_lost,
    wire::{BatchKey, Tally},
};

use super::{
    Admission, Channels, InputSplit, KeptFile, Peer, Query, Receipt, Target, WriteSpec, advice, describe,
    guard::{Attempt, ROW_ID},
    local, placement,
    placement::Destination,
    scan::{Input, Inputs},
    task::{Call, WriteDeadLetters},
};
use crate::sql::{StreamId, StreamTable};

/// A table or a stream in files counts as small up to this many rows.
const SMALL_ROWS: u64 = 20_000;

/// A file of rows, and the executor that has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerFile {
    pub peer: Peer,
    pub kept: KeptFile,
}

/// When a stream runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// With every batch, or at multiples of a slide.
    Batches(Option<Millis>),
    /// In the rounds of this step, which waits for its watermark.
    Watermark(String),
}

impl Pace {
    /// Set below a window by batch time. Such a stream never runs in an early part of a batch.
    pub fn slide(&self) -> Option<Millis> {
        if let Self::Batches(slide) = self { *slide } else { None }
    }

    pub fn follows(&self) -> Option<&str> {
        if let Self::Watermark(step) = self { Some(step) } else { None }
    }
}

/// A round of a step's own: for the windows that end in `(after, until]`, or else for the rows of those panes.
#[derive(Clone, Debug)]
pub struct Firing {
    pub step: String,
    pub after: Timestamp,
    pub until: Timestamp,
    /// Of the step's rounds in this batch.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tasks {
    /// As the plan and the size of its input call for.
    Planned,
    One,
    /// Each executor runs the whole plan on its own splits.
    Apart,
}

/// How a query is run this time.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub target: Target,
    pub gathers: bool,
    pub tasks: Tasks,
    pub attempt: Attempt,
    /// Set once the query has failed.
    pub is_thorough: bool,
}

impl Run {
    fn first(query: &Query, target: Target) -> Self {
        Self { target, is_thorough: false, ..Self::trial(query.first_attempt()) }
    }

    /// Its rows go nowhere.
    pub fn trial(attempt: Attempt) -> Self {
        Self { target: Target::Nowhere, gathers: false, tasks: Tasks::Planned, attempt, is_thorough: true }
    }
}

pub struct Round<'a> {
    session: &'a SessionState,
    channels: &'a Channels,
    pub(super) inputs: Arc<Inputs>,
    pub time: Timestamp,
    /// The time of the last round that was the first at its tick.
    pub last_tick: Timestamp,
    /// When the batch began. `None` under a virtual clock.
    pub wall: Option<Timestamp>,
    /// Whether the sources have a batch, or an early part of one, in this round.
    pub has_input: bool,
    /// Whether the round is the first at a tick, so that windows may run.
    pub is_tick: bool,
    /// Set in a round in which only one step, and what follows it, runs. The round's time is then event time.
    pub firing: Option<Firing>,
    /// Files that outlasted earlier rounds, and that the executors may delete after this one.
    pub release: Vec<String>,
    /// The rows of the streams that were left in files.
    kept_rows: BTreeMap<StreamId, u64>,
    /// Set in a small batch.
    pub small_sources: Option<Vec<String>>,
}

impl<'a> Round<'a> {
    /// A round without input, for tasks or to build on.
    pub fn new(session: &'a SessionState, channels: &'a Channels, inputs: Inputs, time: Timestamp) -> Self {
        Self {
            session,
            channels,
            inputs: Arc::new(inputs),
            time,
            last_tick: Timestamp::UNIX_EPOCH,
            wall: None,
            has_input: false,
            is_tick: true,
            firing: None,
            release: Vec::new(),
            kept_rows: BTreeMap::new(),
            small_sources: None,
        }
    }

    pub fn peers(&self) -> &[Peer] {
        &self.inputs.peers
    }

    /// Whether a stream of this slide runs.
    pub fn includes(&self, slide: Option<Millis>) -> bool {
        slide.map_or(self.has_input, |slide| self.is_tick && self.time.is_multiple_of(slide))
    }

    pub fn runs(&self, pace: &Pace) -> bool {
        match pace {
            Pace::Batches(slide) => self.includes(*slide),
            Pace::Watermark(step) => self.firing.as_ref().is_some_and(|firing| firing.step == *step),
        }
    }

    /// Sets which rows the step's later queries take.
    pub fn admit(&mut self, step: &str, admission: Admission) {
        Arc::make_mut(&mut self.inputs).admissions.insert(step.to_owned(), admission);
    }

    /// Sets what later queries find in a stream.
    pub fn provide(&mut self, stream: impl Into<StreamId>, splits: Vec<(usize, InputSplit)>) {
        let inputs = Arc::make_mut(&mut self.inputs);
        inputs.provided = inputs.provided.wrapping_add(1);
        inputs.streams.insert(stream.into(), Input { number: inputs.provided, splits });
    }

    /// `None` if an executor that has one of the files is gone.
    pub fn splits(&self, files: &[PeerFile]) -> Option<Vec<(usize, InputSplit)>> {
        let split = |held: &PeerFile| {
            Some((
                self.peers().iter().position(|peer| *peer == held.peer)?,
                InputSplit::Rows { file: held.kept.file.clone() },
            ))
        };
        files.iter().map(split).collect()
    }

    /// As [`Self::provide`], for files that this round has made.
    pub fn provide_files(&mut self, stream: impl Into<StreamId>, files: &[PeerFile]) {
        let rows = files.iter().map(|held| held.kept.rows).sum();
        self.provide_counted(stream.into(), self.splits(files).unwrap_or_default(), rows);
    }

    /// As [`Self::provide`], for splits that have no more than so many rows.
    pub fn provide_counted(&mut self, stream: StreamId, splits: Vec<(usize, InputSplit)>, rows: u64) {
        self.kept_rows.insert(stream.clone(), rows);
        self.provide(stream, splits);
    }

    /// For files that many rounds read. Only the round of a batch's input counts their rows.
    pub fn provide_lasting(&mut self, stream: impl Into<StreamId>, files: &[PeerFile]) {
        if self.has_input {
            self.provide_files(stream, files);
        } else {
            self.provide(stream, self.splits(files).unwrap_or_default());
        }
    }

    /// Whether any stream that the query reads may have rows.
    pub fn has_rows_for(&self, query: &Query) -> bool {
        let has_splits =
            |stream: &StreamId| self.inputs.streams.get(stream).is_some_and(|input| !input.splits.is_empty());
        StreamTable::all_in(&query.plan).iter().any(|table| !table.is_static && has_splits(&table.id))
    }

    /// Runs a query whose rows stay on the executors.
    pub async fn keep(&self, query: &Query, target: Target) -> Result<Vec<PeerFile>> {
        self.files_of(self.write(query, target, false).await?)
    }

    /// Has each executor run the query alone. In place of these streams it reads its copies of the files that it owns.
    pub async fn keep_at_owners(
        &mut self,
        query: &Query,
        target: Target,
        inputs: Vec<(StreamId, Vec<PeerFile>)>,
    ) -> Result<Vec<PeerFile>> {
        let streams = self.inputs.streams.clone();
        for (stream, files) in inputs {
            let at_owner = |PeerFile { kept, .. }| (kept.owner, InputSplit::Rows { file: kept.file });
            self.provide(stream, files.into_iter().map(at_owner).collect());
        }
        let receipts = self.execute(query, Run { tasks: Tasks::Apart, ..Run::first(query, target) }).await;
        Arc::make_mut(&mut self.inputs).streams = streams;
        self.files_of(receipts?)
    }

    pub(super) fn files_of(&self, receipts: Vec<Receipt>) -> Result<Vec<PeerFile>> {
        let mut files = Vec::new();
        for receipt in receipts {
            let peer = self.peers().iter().find(|peer| peer.reader == receipt.reader);
            let peer = peer.ok_or_else(|| internal!("the reader {} is not part of the batch", receipt.reader))?;
            files.extend(receipt.files.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
        }
        Ok(files)
    }

    pub async fn write(&self, query: &Query, target: Target, gathers: bool) -> Result<Vec<Receipt>> {
        self.run(query, Run { gathers, ..Run::first(query, target) }).await
    }

    /// The splits of a query that only passes rows on are written in their order.
    pub async fn write_in_order(&self, query: &Query, target: Target) -> Result<Vec<Receipt>> {
        self.run(query, Run { tasks: Tasks::One, ..Run::first(query, target) }).await
    }

    /// An error that has no subject of its own gets the step that failed.
    pub(super) async fn run(&self, query: &Query, run: Run) -> Result<Vec<Receipt>> {
        let is_strict = run.attempt == Attempt::Strict && !run.is_thorough;
        let error = match self.execute(query, run).await {
            Err(error) if error.subject().is_none() && error.kind() != ErrorKind::Disconnected => error,
            result => return result,
        };
        // The condition of a join may have been without a guard, which can name the row.
        if is_strict
            && error.kind() == ErrorKind::BadRow
            && let Err(named) = self.execute(query, Run::trial(Attempt::Strict)).await
            && named.subject().is_some()
        {
            return Err(named);
        }
        let (step, error) = self.blame_step(query, error).await;
        Err(advice::for_query(error).about(Subject::Step(step.to_owned())))
    }

    /// Runs the steps that are spliced into the query one by one, to find the first that fails in the same way.
    async fn blame_step<'q>(&self, query: &'q Query, error: Error) -> (&'q str, Error) {
        for (step, plan) in query.parts.iter().filter(|(step, _)| *step != query.stream) {
            let run = Run::trial(Attempt::Strict);
            let optimize = |session: &SessionState| crate::sql::optimize(session, plan).map(Cow::Owned);
            let alone = self.run_plan(query, plan, run, optimize);
            if let Err(own) = alone.await
                && advice::are_alike(&own, &error)
            {
                return (step, own);
            }
        }
        (&query.stream, error)
    }

    async fn execute(&self, query: &Query, run: Run) -> Result<Vec<Receipt>> {
        let is_thorough = run.is_thorough;
        self.run_plan(query, &query.plan, run, |session| query.prepare(session, is_thorough)).await
    }

    /// `prepare` makes `plan` ready to run, given the round's time.
    async fn run_plan<'q>(
        &self,
        query: &Query,
        plan: &LogicalPlan,
        run: Run,
        prepare: impl FnOnce(&SessionState) -> PlanResult<Cow<'q, LogicalPlan>>,
    ) -> Result<Vec<Receipt>> {
        // A single task needs no shuffle, keeps rows in order, and fetches what other peers hold.
        let Run { tasks, gathers, .. } = run;
        let is_one_task = tasks == Tasks::One || tasks == Tasks::Planned && self.is_for_one_task(plan);
        let peers = if is_one_task { self.peers().get(..1).unwrap_or_default() } else { self.peers() };
        let mut session = self.session_for(query, plan, run, 1);
        let plan = prepare(&session)?;
        if peers.len() == 1 || tasks == Tasks::Apart || !gathers && local::is_row_by_row(&plan) {
            return local::send(&session, &plan, self.channels, peers).await;
        }
        placement::set_tasks(&mut session, peers.len());
        let placed = placement::place(&session, &plan).await?;
        Ok(Receipt::read_all(&collect(placed, session.task_ctx()).await?)?)
    }

    /// `plan` is the query's, or a part of it.
    pub(super) fn session_for(&self, query: &Query, plan: &LogicalPlan, run: Run, tasks: usize) -> SessionState {
        let mut columns: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        if query.purpose.keeps_ids {
            columns.push(ROW_ID.to_owned());
        }
        let write = Arc::new(WriteSpec {
            epoch: self.inputs.epoch,
            batch: self.inputs.batch,
            target: run.target,
            columns,
            readers: self.peers().iter().map(|peer| peer.reader.clone()).collect(),
        });
        let mut session =
            placement::prepare(self.session, self.inputs.clone(), tasks, Destination { write, gathers: run.gathers });
        session.config_mut().set_extension(Arc::new(run.attempt));
        session.execution_props_mut().query_execution_start_time = DateTime::from_timestamp_millis(self.time.0);
        session
    }

    /// Rows that pass straight through stay where they are, which keeps their order.
    fn is_for_one_task(&self, plan: &LogicalPlan) -> bool {
        let Some(sources) = &self.small_sources else { return false };
        let is_small = |stream: &StreamId| {
            sources.iter().any(|source| stream.name() == Some(source))
                || self.kept_rows.get(stream).is_some_and(|rows| *rows <= SMALL_ROWS)
        };
        let shuffles = |node: &LogicalPlan| {
            Ok(matches!(
                node,
                LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(_)
            ))
        };
        plan.exists(shuffles).unwrap_or(false) && StreamTable::all_in(plan).iter().all(|table| is_small(&table.id))
    }

    /// Has each executor write the dead letters that the round has left with it.
    pub async fn write_dead_letters(&self) -> Result<Vec<Receipt>> {
        let readers = self.peers().len();
        let calls = self
            .peers()
            .iter()
            .enumerate()
            .map(|(reader, peer)| self.perform(peer, WriteDeadLetters { reader, readers }));
        try_join_all(calls.collect::<Vec<_>>()).await
    }

    pub async fn perform<C: Call>(&self, peer: &Peer, call: C) -> Result<C::Answer> {
        self.channels.perform(peer, self.inputs.epoch, self.inputs.batch, call).await
    }

    /// Has every executor drop the round's files, and adds up what they counted. It fails only for a lost reader.
    pub async fn finish(self) -> Result<BTreeMap<String, Tally>> {
        let key = BatchKey { epoch: self.inputs.epoch, batch: self.inputs.batch, release: self.release.clone() };
        let calls = self.peers().iter().map(|peer| (peer, self.channels.executor(&peer.url), key.clone()));
        let calls = calls.map(|(peer, executor, key)| async move {
            let answer = executor.map_err(|error| Error::reader_lost(describe(&error)))?.finish_batch(key).await;
            answer.map_err(|status| {
                reader_lost!("it does not answer at {}: {}", peer.url, status.message())
                    .about(Subject::Reader(peer.reader.clone()))
            })
        });
        let answers = try_join_all(calls.collect::<Vec<_>>()).await?;
        let mut totals: BTreeMap<String, Tally> = BTreeMap::new();
        for (stream, tally) in answers.into_iter().flat_map(|answer| answer.into_inner().streams) {
            totals.entry(stream).or_default().add(tally);
        }
        for (stream, rows) in self.kept_rows {
            let StreamId::Named(stream) = stream else { continue };
            let tally = totals.entry(stream).or_default();
            // A source that was kept has been counted as it was decoded.
            if tally.records == 0 {
                tally.records = rows;
            }
        }
        Ok(totals)
    }

    /// Finishes a round that has failed. If a reader no longer answers, that is taken for the cause.
    pub async fn fail(self, mut error: Error) -> Error {
        if error.kind() == ErrorKind::Disconnected && self.peers().len() > 1 {
            error = self.blame_reader(error).await;
        }
        self.finish().await.err().unwrap_or(error)
    }
}
