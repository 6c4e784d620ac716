//! A job's steps as stages, compiled once and run for each batch.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use datafusion::execution::SessionState;
use futures::future::try_join_all;
use weir_crds::{DEAD_LETTER, Faults, JobSpec};
use weir_protocol::{
    commit::{States, StepState},
    wire::Tally,
};

use super::{
    Compiler, Graph, Pace, Peer, Piece, Query, Receipt, Round, StreamTable, Target, describe,
    graph::{Node, Stream},
    placement,
    query::{columns_read, scans_of},
    scan::Inputs,
};
use crate::{
    channels::Channels,
    event::{EventStage, Outlook, Reading, Watermark},
    sink,
    state::{self, KeyedStage},
    table::{self, TableStage},
    window::{self, WindowStage},
};

/// One batch's input, and the executors that are to process it.
#[derive(Debug, Default)]
pub struct BatchPlan {
    pub epoch: u64,
    pub batch: u64,
    pub time_ms: i64,
    /// False for an early part.
    pub is_tick: bool,
    /// So few records that a shuffle would cost more than it brings.
    pub is_small: bool,
    pub peers: Vec<Peer>,
    /// By source; each piece with the index of its peer.
    pub pieces: HashMap<String, Vec<(usize, Piece)>>,
    /// Files on the executors that are needed only for this batch.
    pub release: Vec<String>,
    pub outlook: Outlook,
}

/// What one sink did with a round.
#[derive(Debug)]
pub struct Output {
    pub sink: String,
    pub time_ms: i64,
    pub receipts: Vec<Receipt>,
}

#[derive(Debug, Default)]
pub struct Ran {
    pub outputs: Vec<Output>,
    /// By source, table or step.
    pub tallies: BTreeMap<String, Tally>,
}

#[derive(Debug)]
pub enum BatchError {
    /// An executor is out of reach, which explains whatever else went wrong.
    Lost(String),
    Failed(String),
}

/// What the driver carries from one batch of an epoch to the next. A batch that fails spoils it.
#[derive(Debug, Default)]
pub struct Memory {
    /// The part that commits hold.
    pub states: States,
    /// The time of the last round at a tick.
    ticked_ms: i64,
    batch_time_ms: i64,
    /// When the running batch began. `None` under a virtual clock.
    pub(crate) wall_ms: Option<i64>,
    pub(crate) tables: HashMap<String, table::Loaded>,
    pub(crate) windows: HashMap<String, window::Cache>,
    pub(crate) owners: HashMap<String, state::Owners>,
    /// Each step's keys, or stored rows, and their bytes.
    pub sizes: BTreeMap<String, (u64, u64)>,
    /// The part of that which is keyed state, for a step that also stores rows.
    pub(crate) keyed_sizes: HashMap<String, (u64, u64)>,
    pub(crate) watermarks: HashMap<String, Watermark>,
    pub readings: BTreeMap<String, Reading>,
    /// Files for the next round to release.
    release: Vec<String>,
}

impl Memory {
    /// `states` are those after a batch of this time.
    pub fn new(states: States, batch_time_ms: i64) -> Self {
        let fired = states.values().filter_map(|state| match state {
            StepState::Window(files) => Some(files.fired_ms),
            StepState::Keyed(_) | StepState::Event(_) => None,
        });
        Self { ticked_ms: fired.max().unwrap_or_default(), batch_time_ms, states, ..Self::default() }
    }
}

/// Where the sinks' rows go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sinks {
    Written,
    /// They stay in files on the executors, for a test to read.
    Captured,
}

#[derive(Debug)]
enum Stage {
    Table(TableStage),
    /// A stream that is read more than once, or a program's input.
    Keep {
        query: Box<Query>,
        target: Target,
        pace: Pace,
    },
    Window(WindowStage),
    Event(Box<EventStage>),
    Keyed(Box<KeyedStage>),
}

#[derive(Debug)]
struct SinkStage {
    sink: String,
    query: Query,
    target: Target,
    gathers: bool,
    pace: Pace,
}

#[derive(Debug)]
pub struct Pipeline {
    session: SessionState,
    channels: Channels,
    pub graph: Graph,
    /// In the order in which they depend on each other.
    stages: Vec<Stage>,
    sinks: Vec<SinkStage>,
    has_dead_letter: bool,
    pub(super) queries: Vec<Query>,
    /// By stream.
    columns_read: HashMap<String, Vec<String>>,
}

impl Pipeline {
    /// `spec` has passed its checks. Call it on a large stack.
    pub fn compile(spec: &JobSpec, destination: Sinks, channels: Channels) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        let graph = Graph::of(spec, &mut faults);
        if !faults.is_empty() {
            return Err(faults);
        }
        let session = placement::session(spec, &channels).map_err(|error| Faults::one("spec", describe(&error)))?;
        let (mut compiler, mut stages, reads) = (Compiler::new(&session), Vec::new(), count_reads(spec, &graph));
        for stream in &graph.streams {
            if let Some(reads) = reads.get(&stream.name) {
                add_stages((stream, &graph, spec), *reads, &mut compiler, &mut stages)?;
            }
        }
        let sinks = spec.sinks.iter().map(|sink| {
            let stream = graph.stream(&sink.from).ok_or_else(|| Faults::one("spec.sinks", "a stream is unknown"))?;
            let is_written = destination == Sinks::Written;
            Ok(SinkStage {
                sink: sink.name.clone(),
                query: compiler.compile(stream, &scan(stream)?)?,
                target: if is_written { Target::Sink(sink.name.clone()) } else { Target::Lasting },
                gathers: is_written && sink::gathers(sink),
                pace: stream.pace(),
            })
        });
        let (sinks, queries) = (sinks.collect::<Result<_, Faults>>()?, compiler.queries);
        let has_dead_letter = spec.dead_letter.is_some() && destination == Sinks::Written;
        let columns_read = columns_read(&queries);
        Ok(Self { session, channels, graph, stages, sinks, has_dead_letter, queries, columns_read })
    }

    /// The columns of a source that any query needs.
    pub fn columns_read(&self, source: &str) -> &[String] {
        self.columns_read.get(source).map_or(&[], Vec::as_slice)
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Of the windows that have rows which they have not shown yet, when the first and the last will have.
    pub fn unshown_ms(&self, memory: &Memory) -> Option<(i64, i64)> {
        let times = || self.windows().filter_map(|window| window.unshown_until_ms(memory, memory.ticked_ms));
        times().min().zip(times().max())
    }

    /// Of the windows by batch time.
    pub fn shortest_slide_ms(&self) -> Option<i64> {
        self.windows().map(WindowStage::slide_ms).min()
    }

    fn windows(&self) -> impl Iterator<Item = &WindowStage> {
        self.stages.iter().filter_map(|stage| if let Stage::Window(window) = stage { Some(window) } else { None })
    }

    fn next_window_ms(&self, memory: &Memory) -> Option<i64> {
        self.windows().filter_map(|window| window.next_with_rows_ms(memory, memory.ticked_ms)).min()
    }

    /// A round without input, for errands or to build on.
    pub fn round(&self, plan: &BatchPlan, time_ms: i64) -> Round<'_> {
        let BatchPlan { epoch, batch, peers, .. } = plan;
        let inputs = Arc::new(Inputs { epoch: *epoch, batch: *batch, peers: peers.clone(), ..Inputs::default() });
        let (session, channels) = (&self.session, &self.channels);
        let (firing, release, kept_rows, small_sources) = Default::default();
        Round {
            session,
            channels,
            inputs,
            time_ms,
            has_input: false,
            is_tick: true,
            firing,
            release,
            kept_rows,
            small_sources,
        }
    }

    /// Runs one batch to its end.
    pub async fn run(&self, mut plan: BatchPlan, memory: &mut Memory) -> Result<Ran, BatchError> {
        let mut ran = Ran::default();
        if plan.time_ms < memory.batch_time_ms {
            self.turn_back(&plan, memory).await?;
        }
        memory.batch_time_ms = plan.time_ms;
        memory.wall_ms = plan.outlook.moment.and_then(|moment| moment.wall_ms);
        while let Some(overdue_ms) = self.next_window_ms(memory).filter(|due_ms| *due_ms < plan.time_ms) {
            self.run_round(self.round(&plan, overdue_ms), memory, &mut ran).await?;
        }
        let mut round = self.round(&plan, plan.time_ms);
        (round.has_input, round.is_tick) = (true, plan.is_tick && plan.time_ms > memory.ticked_ms);
        round.release = [&mut plan.release, &mut memory.release].map(std::mem::take).concat();
        round.small_sources = plan.is_small.then(|| plan.pieces.keys().cloned().collect());
        plan.pieces.drain().for_each(|(source, pieces)| round.provide(&source, pieces));
        self.run_round(round, memory, &mut ran).await?;
        for stage in &self.stages {
            if let Stage::Event(stage) = stage {
                self.follow_watermark(stage, &plan, memory, &mut ran).await?;
            }
        }
        Ok(ran)
    }

    /// Batch time has followed the clock back. Rows that are stored by batch time go back with it.
    async fn turn_back(&self, plan: &BatchPlan, memory: &mut Memory) -> Result<(), BatchError> {
        let (due_ms, by_ms) = (memory.batch_time_ms.max(memory.ticked_ms + 1), memory.batch_time_ms - plan.time_ms);
        let mut round = self.round(plan, plan.time_ms);
        for stage in &self.stages {
            let moved = match stage {
                Stage::Window(window) => window.turn_back(due_ms, &mut round, memory).await,
                Stage::Event(event) => event.turn_back(by_ms, &mut round, memory).await,
                Stage::Table(_) | Stage::Keep { .. } | Stage::Keyed(_) => Ok(()),
            };
            if let Err(failure) = moved {
                return Err(round.fail(failure).await);
            }
        }
        memory.ticked_ms = plan.time_ms - 1;
        round.finish().await.map(drop).map_err(BatchError::Lost)
    }

    async fn follow_watermark(
        &self,
        stage: &EventStage,
        plan: &BatchPlan,
        memory: &mut Memory,
        ran: &mut Ran,
    ) -> Result<(), BatchError> {
        let mut errands = self.round(plan, plan.time_ms);
        let firings = match stage.advance(&mut errands, memory, &plan.outlook, &ran.tallies).await {
            Ok(firings) => firings,
            Err(failure) => return Err(errands.fail(failure).await),
        };
        for firing in firings {
            let mut round = self.round(plan, firing.until_ms);
            (round.is_tick, round.firing) = (false, Some(firing));
            self.run_round(round, memory, ran).await?;
        }
        stage.settle(&mut errands, memory);
        memory.release.append(&mut errands.release);
        Ok(())
    }

    async fn run_round(&self, mut round: Round<'_>, memory: &mut Memory, ran: &mut Ran) -> Result<(), BatchError> {
        let outputs = self.run_stages(&mut round, memory).await;
        if round.is_tick {
            memory.ticked_ms = round.time_ms;
        }
        for (stream, tally) in round.finish().await.map_err(BatchError::Lost)? {
            ran.tallies.entry(stream).or_default().add(tally);
        }
        ran.outputs.extend(outputs.map_err(BatchError::Failed)?);
        Ok(())
    }

    async fn run_stages(&self, round: &mut Round<'_>, memory: &mut Memory) -> Result<Vec<Output>, String> {
        for stage in &self.stages {
            match stage {
                Stage::Table(table) => table.run(round, memory).await?,
                Stage::Keep { query, target, pace } if round.runs(pace) => {
                    let files = round.keep(query, target.clone()).await?;
                    round.provide_files(&query.stream, &files);
                }
                Stage::Window(window) if round.firing.is_none() => window.run(round, memory, memory.ticked_ms).await?,
                Stage::Keep { .. } | Stage::Window(_) => {}
                Stage::Event(event) => event.run(round, memory).await?,
                Stage::Keyed(keyed) => keyed.run(round, memory).await?,
            }
        }
        let round = &*round;
        let outputs = self.sinks.iter().filter(|stage| round.runs(&stage.pace)).map(|stage| async move {
            let receipts = round.write(&stage.query, stage.target.clone(), stage.gathers).await?;
            Ok::<_, String>(Output { sink: stage.sink.clone(), time_ms: round.time_ms, receipts })
        });
        let mut outputs: Vec<Output> = try_join_all(outputs.collect::<Vec<_>>()).await?;
        if self.has_dead_letter {
            outputs.push(Output {
                sink: DEAD_LETTER.to_owned(),
                time_ms: round.time_ms,
                receipts: round.write_dead_letters().await?,
            });
        }
        Ok(outputs)
    }
}

fn add_stages(
    (stream, graph, spec): (&Stream, &Graph, &JobSpec),
    reads: usize,
    compiler: &mut Compiler<'_>,
    stages: &mut Vec<Stage>,
) -> Result<(), Faults> {
    let (plan, target) = match &stream.node {
        Node::Source if reads > 1 => (&scan(stream)?, Target::Round),
        Node::Source | Node::Expired { .. } => return Ok(()),
        Node::Table { refresh } => {
            stages.push(Stage::Table(TableStage { name: stream.name.clone(), refresh: *refresh }));
            return Ok(());
        }
        Node::Keyed(plan) => {
            stages.push(Stage::Keyed(Box::new(KeyedStage::compile(stream, plan, compiler)?)));
            return Ok(());
        }
        Node::Window { plan, input_slide_ms } => {
            stages.push(Stage::Window(WindowStage::compile(stream, plan, *input_slide_ms, compiler)?));
            (&plan.result, Target::Round)
        }
        Node::Event(plan) => {
            let may_mix = graph.may_mix_windows(&stream.name);
            stages.push(Stage::Event(Box::new(EventStage::compile((stream, plan), spec, may_mix, compiler)?)));
            if plan.waits() {
                return Ok(());
            }
            (&plan.stored.result, Target::Round)
        }
        Node::Query(plan) => (plan, Target::Round),
        Node::Program(plan) => (plan, Target::Program(stream.name.clone())),
    };
    if reads == 1 && target == Target::Round && compiler.can_splice(plan) {
        return compiler.splice(stream, plan);
    }
    stages.push(Stage::Keep { query: Box::new(compiler.compile(stream, plan)?), target, pace: stream.pace() });
    Ok(())
}

fn scan(stream: &Stream) -> Result<datafusion::logical_expr::LogicalPlan, Faults> {
    let plan = StreamTable::new(&stream.name, stream.schema.clone()).plan();
    plan.map_err(|error| Faults::one(&stream.path, describe(&error)))
}

/// How often each stream is read on the way to the sinks. One that no sink depends on has no entry.
fn count_reads(spec: &JobSpec, graph: &Graph) -> HashMap<String, usize> {
    let mut reads: HashMap<String, usize> = HashMap::new();
    spec.sinks.iter().for_each(|sink| *reads.entry(sink.from.clone()).or_default() += 1);
    for stream in graph.streams.iter().rev() {
        if reads.contains_key(&stream.name) {
            scans_of(&stream.node).into_iter().for_each(|name| *reads.entry(name).or_default() += 1);
        }
    }
    reads
}
