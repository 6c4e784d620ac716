//! A job's streams as a [`Graph`], compiled once into a [`Pipeline`] of stages, which runs each batch.

mod batch;
mod changing;
mod explain;
mod gathering;
mod graph;
mod lineage;
mod planner;
mod spark;
mod timed;
mod warnings;

use std::collections::HashMap;

use datafusion::execution::SessionState;
use weir_connectors::sink_kind;
use weir_crds::{Faults, JobSpec};
use weir_protocol::{Millis, Timestamp};

pub use self::{
    batch::{BatchOutcome, BatchPlan, Output, PipelineState, Timings},
    explain::explain,
    graph::Graph,
    planner::plan_query,
    warnings::warnings,
};
use crate::{
    exec::{
        BadRowPolicy, Channels, Compiler, Pace, Query, Target, columns_read, describe, driver_session,
        guard::{ROW_ID, has_fallible_part},
    },
    sql::{StreamTable, repeated_subqueries},
    steps::{Compilation, Stage},
};

/// Where the sinks' rows go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sinks {
    Written,
    /// They stay in files on the executors, for a test to read.
    Captured,
}

#[derive(Debug)]
struct SinkQuery {
    sink: String,
    query: Query,
    target: Target,
    gathers: bool,
    pace: Pace,
    /// If it stages, and a batch may have many rounds of it: a stream for their rows, and a query that reads it.
    gathered: Option<(String, Query)>,
}

#[derive(Debug)]
pub struct Pipeline {
    session: SessionState,
    channels: Channels,
    pub graph: Graph,
    /// In the order in which they depend on each other.
    stages: Vec<Box<dyn Stage>>,
    /// The stream of each. Any other is worked out inside the query that reads it.
    pub staged_streams: Vec<String>,
    sinks: Vec<SinkQuery>,
    has_dead_letter: bool,
    queries: Vec<Query>,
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
        let session = driver_session(planner::precision(spec), &channels);
        let session = session.map_err(|error| Faults::one("spec", describe(&error)))?;

        let policy = BadRowPolicy {
            sets_aside: spec.sets_bad_records_aside(),
            traces: graph.streams.iter().flat_map(|stream| stream.plan.plans()).any(has_fallible_part),
        };
        let reads = count_reads(spec, &graph);
        let compiler = Compiler::new(&session, policy);
        let mut compilation = Compilation {
            spec,
            compiler,
            stages: Vec::new(),
            shared_sources: Vec::new(),
            reads: 0,
            may_mix_windows: false,
        };
        let mut staged_streams = Vec::new();
        for stream in &graph.streams {
            let Some(reads) = reads.get(&stream.name) else { continue };
            compilation.reads = *reads;
            compilation.may_mix_windows = graph.may_mix_windows(&stream.name, &spec.sinks);
            stream.plan.compile(stream, &mut compilation)?;
            staged_streams.resize(compilation.stages.len(), stream.name.clone());
        }
        let compiler = &mut compilation.compiler;

        let is_written = destination == Sinks::Written;
        let mut sinks = Vec::new();
        for sink in &spec.sinks {
            let stream = graph.stream(&sink.from).ok_or_else(|| Faults::one("spec.sinks", "a stream is unknown"))?;
            let mut gathered = None;
            if is_written && spec.stages(sink) && stream.pace != Pace::Batches(None) && stream.plan.changing().is_none()
            {
                let name = format!("gathered for {}", sink.name);
                let plan = StreamTable::new(&name, stream.schema.clone()).plan();
                let plan = plan.map_err(|error| Faults::one(&stream.path, describe(&error)))?;
                gathered = Some((name, compiler.compile(stream.owner(), &plan)?));
            }
            sinks.push(SinkQuery {
                gathered,
                sink: sink.name.clone(),
                query: compiler
                    .compile(stream.owner(), &stream.for_sink(if is_written { sink_kind(sink).key() } else { &[] })?)?,
                target: if is_written { Target::Sink(sink.name.clone()) } else { Target::Lasting },
                gathers: is_written && sink_kind(sink).gathers(sink),
                pace: stream.pace.clone(),
            });
        }
        for source in std::mem::take(&mut compilation.shared_sources).iter().rev().filter_map(|name| graph.stream(name))
        {
            compilation.share_source(source)?;
            staged_streams.insert(0, source.name.clone());
        }
        let Compilation { compiler: Compiler { queries, .. }, stages, .. } = compilation;
        let has_dead_letter = is_written && spec.dead_letter.is_some();
        let mut columns_read = columns_read(&queries);
        if policy.traces {
            columns_read.values_mut().for_each(|columns| columns.push(ROW_ID.to_owned()));
        }
        Ok(Self { session, channels, graph, stages, staged_streams, sinks, has_dead_letter, queries, columns_read })
    }

    /// Plans every query for an empty batch, and runs none.
    pub fn rehearse(&self) -> Result<(), Faults> {
        let round = self.round(&BatchPlan::default(), Timestamp::UNIX_EPOCH);
        self.queries.iter().try_for_each(|query| round.rehearse(query))
    }

    /// The columns of a source that any query needs.
    pub fn columns_read(&self, source: &str) -> &[String] {
        self.columns_read.get(source).map_or(&[], Vec::as_slice)
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Of the windows by batch time.
    pub fn shortest_slide(&self) -> Option<Millis> {
        self.stages.iter().filter_map(|stage| stage.window_times(Timestamp::UNIX_EPOCH)).map(|times| times.slide).min()
    }
}

/// How often each stream is read on the way to the sinks. One that no sink depends on has no entry.
fn count_reads(spec: &JobSpec, graph: &Graph) -> HashMap<String, usize> {
    let mut reads: HashMap<String, usize> = HashMap::new();
    for sink in &spec.sinks {
        *reads.entry(sink.from.clone()).or_default() += 1;
    }
    for stream in graph.streams.iter().rev() {
        if stream.plan.needs_every_change() {
            reads.entry(stream.name.clone()).or_default();
        }
        if !reads.contains_key(&stream.name) {
            continue;
        }
        // The rewrite of some subqueries scans their streams a second time.
        let repeated = stream.plan.plans().into_iter().flat_map(repeated_subqueries);
        let runs = if spec.sets_bad_records_aside() && stream.plan.reruns() { 2 } else { 1 };
        for name in stream.plan.reads().into_iter().chain(repeated.flat_map(|rows| StreamTable::names_in(&rows))) {
            *reads.entry(name).or_default() += runs;
        }
    }
    reads
}
