//! One pass through a job's steps at one time, and the calls that it makes on the executors.
//!
//! A batch is one round, after one more for each window that is overdue, and before those that a watermark makes due.

use std::{collections::BTreeMap, sync::Arc};

use chrono::DateTime;
use datafusion::{
    common::{Result, tree_node::TreeNode},
    execution::SessionState,
    logical_expr::LogicalPlan,
    physical_plan::collect,
};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weir_protocol::wire::{BatchKey, Errand, Tally};

use super::{
    BatchError, KeptFile, Pace, Peer, Piece, Query, Receipt, StreamTable, Target, WriteSpec, describe,
    placement::{self, Destination},
    scan::Inputs,
};
use crate::{channels::Channels, event::Firing, executor::Task};

/// These name themselves at the start of their messages.
const SUBJECTS: [&str; 5] = ["source ", "sink ", "step ", "table ", "checkpoint: "];

/// A table or a stream in files counts as small up to this many rows.
const SMALL_ROWS: u64 = 20_000;

/// A file of rows, and the executor that has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub peer: Peer,
    pub kept: KeptFile,
}

pub struct Round<'a> {
    pub(super) session: &'a SessionState,
    pub(super) channels: &'a Channels,
    pub(super) inputs: Arc<Inputs>,
    pub time_ms: i64,
    /// Whether the sources have a batch, or an early part of one, in this round.
    pub has_input: bool,
    /// Whether the round is the first at a tick, so that windows may run.
    pub is_tick: bool,
    /// Set in a round in which only one step, and what follows it, runs. The round's time is then event time.
    pub firing: Option<Firing>,
    /// Files that outlasted earlier rounds, and that the executors may delete after this one.
    pub release: Vec<String>,
    /// The rows of the streams that were left in files.
    pub(super) kept_rows: BTreeMap<String, u64>,
    /// Set in a small batch.
    pub(super) small_sources: Option<Vec<String>>,
}

impl Round<'_> {
    pub fn peers(&self) -> &[Peer] {
        &self.inputs.peers
    }

    /// Whether a stream of this slide runs.
    pub fn includes(&self, slide_ms: Option<i64>) -> bool {
        slide_ms.map_or(self.has_input, |slide_ms| self.is_tick && self.time_ms % slide_ms == 0)
    }

    pub fn runs(&self, pace: &Pace) -> bool {
        match pace {
            Pace::Batches(slide_ms) => self.includes(*slide_ms),
            Pace::Watermark(step) => self.firing.as_ref().is_some_and(|firing| firing.step == *step),
        }
    }

    /// Sets the earliest event time that the step's later queries take.
    pub fn admit_from(&mut self, step: &str, time_ms: i64) {
        Arc::make_mut(&mut self.inputs).admitted_from_ms.insert(step.to_owned(), time_ms);
    }

    /// Sets what later queries find in a stream.
    pub fn provide(&mut self, stream: &str, pieces: Vec<(usize, Piece)>) {
        Arc::make_mut(&mut self.inputs).pieces.insert(stream.to_owned(), pieces);
    }

    /// `None` if an executor that has one of the files is gone.
    pub fn pieces(&self, files: &[Held]) -> Option<Vec<(usize, Piece)>> {
        let piece = |held: &Held| {
            Some((
                self.peers().iter().position(|peer| *peer == held.peer)?,
                Piece::Rows { file: held.kept.file.clone() },
            ))
        };
        files.iter().map(piece).collect()
    }

    /// As [`Self::provide`], for files that this round has made.
    pub fn provide_files(&mut self, stream: &str, files: &[Held]) {
        self.kept_rows.insert(stream.to_owned(), files.iter().map(|held| held.kept.rows).sum());
        self.provide(stream, self.pieces(files).unwrap_or_default());
    }

    /// Runs a query whose rows stay on the executors.
    pub async fn keep(&self, query: &Query, target: Target) -> Result<Vec<Held>, String> {
        let mut files = Vec::new();
        for receipt in self.write(query, target, false).await? {
            let peer = self.peers().iter().find(|peer| peer.reader == receipt.reader);
            let peer = peer.ok_or_else(|| format!("the reader {} is not part of the batch", receipt.reader))?;
            files.extend(receipt.files.into_iter().map(|kept| Held { peer: peer.clone(), kept }));
        }
        Ok(files)
    }

    /// The error is for the user, and names the step that failed.
    pub(super) async fn write(&self, query: &Query, target: Target, gathers: bool) -> Result<Vec<Receipt>, String> {
        let mut cause = match self.execute(&query.plan, query.reads_time, target, gathers).await {
            Ok(receipts) => return Ok(receipts),
            Err(error) => describe(&error),
        };
        if SUBJECTS.iter().any(|subject| cause.starts_with(subject)) {
            return Err(cause);
        }
        let mut step = &query.stream;
        // Another row may be the first to fail this time, so only the kinds of error are compared.
        let kind = |cause: &str| cause.split(|c: char| !c.is_alphabetic() && c != ' ').next().map(str::to_owned);
        for (name, plan) in query.parts.iter().filter(|(name, _)| *name != query.stream) {
            let failure = self.execute(plan, true, Target::Nowhere, false).await.err().map(|error| describe(&error));
            if let Some(own) = failure.filter(|own| kind(own) == kind(&cause)) {
                (step, cause) = (name, own);
                break;
            }
        }
        Err(format!("step {step}: {cause}{}", way_out(&cause)))
    }

    async fn execute(
        &self,
        plan: &LogicalPlan,
        optimises: bool,
        target: Target,
        gathers: bool,
    ) -> Result<Vec<Receipt>> {
        let tasks = if self.is_for_one_task(plan) { 1 } else { self.peers().len() };
        let session = self.session_for(plan, target, gathers, tasks);
        let plan = if optimises { &crate::sql::optimize(&session, plan)? } else { plan };
        let placed = placement::place(&session, plan).await?;
        Receipt::read_all(&collect(placed, session.task_ctx()).await?)
    }

    pub(super) fn session_for(&self, plan: &LogicalPlan, target: Target, gathers: bool, tasks: usize) -> SessionState {
        let write = Arc::new(WriteSpec {
            epoch: self.inputs.epoch,
            batch: self.inputs.batch,
            target,
            columns: plan.schema().fields().iter().map(|field| field.name().clone()).collect(),
            readers: self.peers().iter().map(|peer| peer.reader.clone()).collect(),
        });
        let mut session = placement::prepare(self.session, self.inputs.clone(), tasks, Destination { write, gathers });
        session.execution_props_mut().query_execution_start_time = DateTime::from_timestamp_millis(self.time_ms);
        session
    }

    /// Rows that pass straight through stay where they are, which keeps their order. A window's rows are not known to
    /// be few, and stay too.
    fn is_for_one_task(&self, plan: &LogicalPlan) -> bool {
        let Some(sources) = &self.small_sources else { return false };
        let is_small =
            |name: &String| sources.contains(name) || self.kept_rows.get(name).is_some_and(|rows| *rows <= SMALL_ROWS);
        let shuffles = |node: &LogicalPlan| {
            Ok(matches!(
                node,
                LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(_)
            ))
        };
        plan.exists(shuffles).unwrap_or(false) && StreamTable::all_in(plan).iter().all(|table| is_small(&table.name))
    }

    /// Has each executor write the dead letters that the round has left with it.
    pub(super) async fn write_dead_letters(&self) -> Result<Vec<Receipt>, String> {
        let readers = self.peers().len();
        let calls = self
            .peers()
            .iter()
            .enumerate()
            .map(|(reader, peer)| self.perform(peer, Task::WriteDeadLetters { reader, readers }));
        try_join_all(calls.collect::<Vec<_>>()).await
    }

    pub async fn perform<T: DeserializeOwned>(&self, peer: &Peer, task: Task) -> Result<T, String> {
        let task = serde_json::to_vec(&task).map_err(|error| error.to_string())?.into();
        let mut executor = self.channels.executor(&peer.url).map_err(|error| describe(&error))?;
        let answer = executor.perform(Errand { epoch: self.inputs.epoch, batch: self.inputs.batch, task }).await;
        let answer = answer.map_err(|status| format!("the reader {}: {}", peer.reader, status.message()))?;
        serde_json::from_slice(&answer.into_inner().result).map_err(|error| error.to_string())?
    }

    /// Has every executor drop the round's files, and adds up what they counted.
    pub async fn finish(self) -> Result<BTreeMap<String, Tally>, String> {
        let key = BatchKey { epoch: self.inputs.epoch, batch: self.inputs.batch, release: self.release.clone() };
        let calls = self.peers().iter().map(|peer| (peer, self.channels.executor(&peer.url), key.clone()));
        let calls = calls.map(|(peer, executor, key)| async move {
            let answer = executor.map_err(|error| describe(&error))?.finish_batch(key).await;
            answer.map_err(|status| {
                format!("the reader {} does not answer at {}: {}", peer.reader, peer.url, status.message())
            })
        });
        let answers = try_join_all(calls.collect::<Vec<_>>()).await?;
        let mut totals: BTreeMap<String, Tally> = BTreeMap::new();
        for (stream, tally) in answers.into_iter().flat_map(|answer| answer.into_inner().streams) {
            totals.entry(stream).or_default().add(tally);
        }
        // A source that was kept has been counted as it was decoded.
        for (stream, records) in self.kept_rows {
            totals.entry(stream).or_insert(Tally { records, ..Tally::default() });
        }
        Ok(totals)
    }

    /// Finishes a round that has failed. If a reader no longer answers, that is taken for the cause.
    pub(crate) async fn fail(self, failure: String) -> BatchError {
        self.finish().await.map_or_else(BatchError::Lost, |_| BatchError::Failed(failure))
    }
}

fn way_out(cause: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
    if mentions(&["resources exhausted", "not enough memory"]) {
        "; raise readers.resources.limits.memory, or add readers"
    } else if mentions(&["divide by zero"]) {
        ": a divisor is 0; write x / nullif(y, 0) to get null for it, as try_cast does for a bad cast"
    } else if mentions(&["cast", "pars", "overflow"]) && !cause.starts_with("overflow: ") {
        "; use try_cast to get null for such values, or filter them out"
    } else {
        ""
    }
}
