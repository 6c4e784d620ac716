//! The kinds of stream that a job is made of, each in a module of its own.
//!
//! A kind implements two traits. Its [`StepPlan`] is what the SQL means: what it reads, how it explains itself, and
//! which edits its stored state can follow. Making one evaluates nothing, so the operator can check anyone's job. A plan
//! compiles to [`Stage`]s, which run in rounds and own the state.
//!
//! Nothing outside this module asks which kind a stream is of.

mod changing;
mod event;
mod keyed;
mod owners;
mod plain;
mod table;
mod window;

use std::{collections::BTreeMap, fmt::Debug};

use datafusion::{arrow::datatypes::SchemaRef, logical_expr::LogicalPlan};
use futures::future::BoxFuture;
use weir_checkpoint::commit::{Run, States, StepState};
use weir_crds::{Faults, JobSpec};
use weir_protocol::{Millis, Result, Timestamp, refused, wire::Tally};

pub use self::{
    changing::{ChangingPlan, DiffsPlan, START_OVER, has_as_of, with_versions},
    event::{Clock, Ending, EventPlan, Lookup, StoreKey, TimeOrigin, WatermarkInputs, WatermarkReading},
    keyed::{ExpiredPlan, KeyedPlan},
    plain::{ProgramPlan, QueryPlan, SourcePlan},
    table::TablePlan,
    window::{BatchWindowPlan, WaitingName},
};
use crate::{
    exec::{Compiler, Firing, Pace, QueryOwner, Round, describe},
    sql::StreamTable,
    state::{changes::Operator, panes::WindowPlan},
};

pub trait StepPlan: Debug + Send + Sync {
    fn role(&self) -> Role;

    /// The plans that hold its SQL.
    fn plans(&self) -> Vec<&LogicalPlan>;

    /// The names of the streams and tables that it reads, once for each time that it does.
    fn reads(&self) -> Vec<String> {
        self.plans().into_iter().flat_map(StreamTable::names_in).collect()
    }

    /// Its line in `weir explain`. `when` is as in `every 1s`.
    fn explain(&self, when: &str) -> String;

    /// Adds the stages that make the stream's rows.
    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults>;

    /// Where a column of time in its rows comes from.
    fn lineage(&self) -> Lineage<'_>;

    /// Whether it gives the same rows for several windows of its input at once as for each in turn.
    fn may_mix_windows(&self) -> bool;

    /// Whether a bad row has it run again. Its inputs are then left in files, where reading them twice has no effect.
    fn reruns(&self) -> bool {
        false
    }

    /// For a step with `eventTime`.
    fn clock(&self) -> Option<&Clock> {
        None
    }

    /// Set if its rows come and go. They then have a weight beside the stream's columns.
    fn changing(&self) -> Option<&ChangingPlan> {
        None
    }

    /// Whether it could not make up for changes that it had missed.
    fn needs_every_change(&self) -> bool {
        false
    }

    /// Those that keep its state, if it is `continuous` or a changing stream. Executors run them by the same plan.
    fn operators(&self) -> Option<Vec<Operator>> {
        None
    }

    /// For a join that keeps rows. Executors index those by the same plan.
    fn lookups(&self) -> &[Lookup] {
        &[]
    }

    /// For a kind that stores rows.
    fn storage(&self) -> Option<&dyn Storage>;
}

/// What a kind of step stores, and its rule for edits. The states that it is given are of the kind of its own blank.
pub trait Storage {
    /// Its state before it has any rows.
    fn blank(&self) -> StepState;

    /// What it can go on with, of the state that an earlier spec stored. The error says what the edit has changed.
    fn adopt(&self, stored: StepState) -> Result<StepState>;

    /// Adds what [`Self::adopt`] needs to know to state that the first release stored, by a batch of this time.
    fn label(&self, _step: &str, _stored: &mut StepState, _batch_time: Timestamp) {}

    /// What it keeps by time.
    fn panes(&self) -> Option<&WindowPlan> {
        None
    }

    /// The last pane that it is done with, after a batch of this time. Files may still have such panes beside others.
    fn done_until(&self, _stored: &StepState, _batch_time: Timestamp) -> Option<Timestamp> {
        None
    }

    /// The plan whose operators keep its state by key.
    fn keyed_by(&self) -> Option<&ChangingPlan> {
        None
    }

    /// The length of its panes, if it puts rows in windows.
    fn pane_length(&self) -> Option<Millis> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    /// One that `is_steady` is never loaded again.
    Table {
        is_steady: bool,
    },
    /// With the word that the status page has for it.
    Step(&'static str),
}

pub enum Lineage<'a> {
    /// The source's records.
    Records,
    /// The expressions of this query, which sees each round's rows alone.
    Query(&'a LogicalPlan),
    /// Its rows follow the watermark of this step.
    Watermark(&'a str),
    /// What it does to a column cannot be seen. One that keeps its name and type is taken to be passed on.
    Opaque,
    /// Nothing that a watermark could follow.
    None,
}

/// One of a job's sources, tables or steps.
#[derive(Debug)]
pub struct Stream {
    pub name: String,
    /// The field that is to blame if it cannot be planned.
    pub path: String,
    pub schema: SchemaRef,
    pub pace: Pace,
    pub plan: Box<dyn StepPlan>,
}

impl Stream {
    pub fn is_table(&self) -> bool {
        matches!(self.plan.role(), Role::Table { .. })
    }

    pub fn owner(&self) -> QueryOwner<'_> {
        QueryOwner { name: &self.name, path: &self.path }
    }

    /// A plan that reads all of it.
    pub fn scan(&self) -> Result<LogicalPlan, Faults> {
        let plan = StreamTable::new(&self.name, self.schema.clone()).plan();
        plan.map_err(|error| Faults::one(&self.path, describe(&error)))
    }

    /// What a sink with this key writes of it.
    pub fn for_sink(&self, key: &[String]) -> Result<LogicalPlan, Faults> {
        let Some(changing) = self.plan.changing() else { return self.scan() };
        changing.for_sink(self, key).map_err(|error| Faults::one(&self.path, describe(&error)))
    }

    /// The columns that such a sink writes.
    pub fn sink_schema(&self, key: &[String]) -> SchemaRef {
        if self.plan.changing().is_some() && key.is_empty() {
            DiffsPlan::schema(&self.schema)
        } else {
            self.schema.clone()
        }
    }

    pub fn adopt(&self, stored: &StepState) -> Result<StepState> {
        let adopted = match self.plan.storage() {
            None => Err(refused!("it has lost its `window`, `state`, `continuous` or `changes`")),
            Some(storage) if storage.blank().kind() != stored.kind() => {
                // What follows a bracket is not for people.
                let in_words = |state: &StepState| state.kind().split(" [").next().unwrap_or_default().to_owned();
                match [stored, &storage.blank()].map(in_words) {
                    [had, has] if had == has => {
                        Err(refused!("it has {has}, by another query, other settings or other types"))
                    }
                    [had, has] => Err(refused!("it had {had}, and has {has} now")),
                }
            }
            Some(storage) => storage.adopt(stored.clone()),
        };
        let ways_out = match stored {
            StepState::Changes(_) => START_OVER,
            _ if self.plan.needs_every_change() && self.plan.changing().is_none() => START_OVER,
            _ => "rename the step to start it with no state, or drop all state with reset: {id: NEW, state: Drop}",
        };
        adopted.map_err(|cause| {
            refused!("its stored state cannot be read after this edit, since {cause}; undo the edit, or {ways_out}")
        })
    }
}

/// The stages of a job so far, and what is known of the stream whose turn it is.
pub struct Compilation<'a> {
    pub spec: &'a JobSpec,
    pub compiler: Compiler<'a>,
    pub stages: Vec<Box<dyn Stage>>,
    /// Those that are read more than once. Their stages are made last.
    pub shared_sources: Vec<String>,
    /// How often the stream is read on the way to the sinks.
    pub reads: usize,
    /// Whether all that runs by the stream's watermark [may mix windows](StepPlan::may_mix_windows).
    pub may_mix_windows: bool,
}

/// A step's part in the rounds of an epoch. It owns the step's state. After an error it is of no more use.
///
/// The futures are boxed by hand. Under the bounds that `async_trait` adds, the compiler proves anew for each method
/// that DataFusion's plans are `Send`, which takes it five seconds a time.
pub trait Stage: Debug + Send + Sync {
    /// A copy that goes on from its entry in `states`. The compiled stage itself never runs.
    fn begin(&self, states: &States) -> Box<dyn Stage>;

    /// Every stage is called in every round, in the order of the graph, and decides for itself whether it is due.
    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>>;

    /// Brings its entries up to date, after a batch.
    fn save(&self, _states: &mut States, _sizes: &mut BTreeMap<String, StateSize>) {}

    /// Batch time has followed the clock back, to the round's. Rows that are stored by batch time go back with it.
    fn turn_back<'a>(&'a mut self, _batch_time_was: Timestamp, _round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Ok(()) })
    }

    /// For a window by batch time: when it runs, after the tick at `last_tick`.
    fn window_times(&self, _last_tick: Timestamp) -> Option<WindowTimes> {
        None
    }

    /// Moves its watermark after a batch, and returns the rounds that are due. [`Self::settle`] follows those.
    fn advance<'a>(
        &'a mut self,
        _round: &'a mut Round<'_>,
        _batch: BatchEnd<'a>,
    ) -> BoxFuture<'a, Result<Vec<Firing>>> {
        Box::pin(async move { Ok(Vec::new()) })
    }

    /// Drops what the watermark has left behind.
    fn settle(&mut self, _round: &mut Round<'_>) {}
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StateSize {
    /// Keys, and stored rows.
    pub entries: u64,
    pub bytes: u64,
    /// With what compaction has yet to drop.
    pub stored_bytes: u64,
    /// Since the epoch began.
    pub compacted_bytes: u64,
}

impl StateSize {
    fn with_runs<'a>(self, runs: impl Iterator<Item = &'a Run>) -> Self {
        runs.fold(self, |size, run| Self {
            entries: size.entries + run.rows,
            bytes: size.bytes + run.bytes,
            stored_bytes: size.stored_bytes + run.bytes,
            ..size
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WindowTimes {
    pub slide: Millis,
    /// The end of the next window that holds rows.
    pub next_with_rows: Option<Timestamp>,
    /// When the newest rows will first be in a window, unless they have been.
    pub unshown_until: Option<Timestamp>,
}

/// What a batch has shown of event time.
pub struct BatchEnd<'a> {
    pub inputs: &'a WatermarkInputs,
    /// By source.
    pub tallies: &'a BTreeMap<String, Tally>,
    /// By step. A stage reads those of earlier steps, and sets its own.
    pub readings: &'a mut BTreeMap<String, WatermarkReading>,
}
