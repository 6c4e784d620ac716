//! What the status page shows.

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::{Value, json};
use weir_crds::{Bottleneck, DriverStatus, JobSpec};
use weir_protocol::Timestamp;

use super::{Metrics, Report};
use crate::{pipeline::Graph, steps, steps::WaitingName};

const SHOWN_BATCHES: usize = 300;
const KEPT_ERRORS: usize = 20;

/// A source, table, step or sink.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Node {
    /// A stream's name. Sinks have names of their own, and get a prefix.
    pub id: String,
    name: String,
    role: Role,
    kind: &'static str,
    reads: Vec<String>,
    /// Since the driver started; for a table, what it holds.
    rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Role {
    Source,
    Table,
    Step,
    Sink,
}

impl Node {
    pub fn is_source(&self) -> bool {
        self.role == Role::Source
    }

    pub fn count(&mut self, rows: u64, metrics: &Metrics) {
        match self.role {
            Role::Step => metrics.step_records.with_label_values(&[&self.name]).inc_by(rows),
            Role::Table => self.rows = rows,
            Role::Source | Role::Sink => {}
        }
    }

    fn with_rows(&self, metrics: &Metrics) -> Self {
        let counter = match self.role {
            Role::Source => &metrics.source_records,
            Role::Step => &metrics.step_records,
            Role::Sink => &metrics.sink_records,
            Role::Table => return self.clone(),
        };
        Self { rows: counter.with_label_values(&[&self.name]).get(), ..self.clone() }
    }
}

/// Newest first. One that comes again moves to the front.
#[derive(Debug, Default)]
pub(super) struct Errors(VecDeque<Error>);

#[derive(Debug)]
struct Error {
    message: String,
    time: Timestamp,
    times: u64,
}

impl Errors {
    pub fn note(&mut self, message: &str, time: Timestamp) {
        let earlier = self.0.iter().position(|error| error.message == message).and_then(|index| self.0.remove(index));
        let times = earlier.map_or(0, |error| error.times) + 1;
        self.0.push_front(Error { message: message.to_owned(), time, times });
        self.0.truncate(KEPT_ERRORS);
    }
}

impl Report {
    pub(in crate::driver) fn draw(&self, spec: &JobSpec, graph: &Graph) {
        // A stream that waits for a tick is shown as the stream itself.
        let shown = |name: &String| {
            graph.stream(name)?;
            Some(WaitingName::parse(name).map_or(name.as_str(), |waiting| waiting.stream).to_owned())
        };
        let streams = graph.visible().map(|stream| {
            let source = spec.sources.iter().find(|source| source.name == stream.name);
            let (role, kind) = match stream.plan.role() {
                steps::Role::Source => (Role::Source, source.map_or("", |source| source.connector.kind())),
                steps::Role::Table { .. } => (Role::Table, "static"),
                steps::Role::Step(kind) => (Role::Step, kind),
            };
            let mut reads: Vec<String> = stream.plan.reads().iter().filter_map(shown).collect();
            reads.sort();
            reads.dedup();
            Node { id: stream.name.clone(), name: stream.name.clone(), role, kind, reads, rows: 0 }
        });
        let sinks = spec.outlets().into_iter().map(|sink| Node {
            id: format!("sink/{}", sink.name),
            role: Role::Sink,
            kind: sink.connector.kind(),
            reads: shown(&sink.from).into_iter().collect(),
            name: sink.name,
            rows: 0,
        });
        let mut nodes: Vec<Node> = streams.chain(sinks).collect();
        nodes.iter_mut().for_each(|node| node.count(0, &self.0.metrics));
        self.0.state.lock().graph = nodes;
    }

    pub(in crate::driver) fn overview(&self) -> Value {
        let status = DriverStatus { stored: None, ..self.status() };
        let job = &self.0.job;
        let state = self.0.state.lock();
        let errors =
            state.errors.0.iter().map(
                |error| json!({"message": self.redact(&error.message), "timeMs": error.time, "times": error.times}),
            );
        json!({
            "namespace": job.namespace,
            "name": job.name,
            "timeMs": Timestamp::now(),
            "intervalMs": self.0.interval,
            "verdict": verdict(&status),
            "status": status,
            "graph": state.graph.iter().map(|node| node.with_rows(&self.0.metrics)).collect::<Vec<_>>(),
            "batches": state.batches.range(state.batches.len().saturating_sub(SHOWN_BATCHES)..).collect::<Vec<_>>(),
            "watermarks": state.watermarks,
            "readers": state.members,
            "errors": errors.collect::<Vec<_>>(),
        })
    }
}

/// One sentence on what limits the job.
fn verdict(status: &DriverStatus) -> String {
    let waiting = status.throttled.join(" and ");
    match (&status.failure, status.troubles.first(), &status.bottleneck) {
        (Some(failure), ..) => format!("The job has stopped, and will try again: {failure}."),
        (_, Some(trouble), _) => format!("The job is waiting for {trouble}."),
        _ if status.readers == 0 => "The job is waiting for a reader.".to_owned(),
        (.., Some(cause @ Bottleneck::FixedCost(_))) => format!("The job cannot keep to its interval: {cause}."),
        (.., Some(cause)) if !waiting.is_empty() => format!("Records wait in {waiting}, since {cause}."),
        _ if !status.ready && status.scheduling_delay_ms > 0 => "The present batch is not completing.".to_owned(),
        _ if let Some(held) = &status.watermark_held => format!("The job keeps up, but {held}."),
        (.., None) => "The job is waiting for its first batch.".to_owned(),
        _ => "The job keeps up, so only its sources limit it.".to_owned(),
    }
}
