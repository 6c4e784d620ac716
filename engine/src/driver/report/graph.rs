//! The job's streams and sinks as the status page draws them, and which of them is slow or broken.

use serde::Serialize;
use weir_crds::{Bottleneck, DriverStatus, JobSpec, SinkConnector, SourceConnector, StepWork};

use super::{Metrics, Report};
use crate::{
    pipeline::{Pipeline, Timings},
    steps,
    steps::{StateSize, WaitingName},
};

/// What is left of older batches' times with each new one.
const MEMORY: f64 = 0.8;

/// A source, table, step or sink.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    /// A stream's name. Sinks have names of their own, and get a prefix.
    pub id: String,
    name: String,
    role: Role,
    kind: &'static str,
    reads: Vec<String>,
    /// Since the driver started; for a table, what it holds.
    rows: u64,
    sql: Option<String>,
    /// Its topics, its table or its path.
    place: Option<String>,
    /// For a step that is worked out inside another node's query, and so has no time of its own: that node.
    part_of: Option<String>,
    /// Of a recent batch.
    time_ms: Option<f64>,
    state_entries: Option<u64>,
    state_bytes: Option<u64>,
    #[serde(skip)]
    is_staged_sink: bool,
    /// Why it holds the job back.
    slow: Option<String>,
    broken: Option<String>,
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
    fn new(name: &str, role: Role, kind: &'static str, reads: Vec<String>) -> Self {
        Self {
            id: if role == Role::Sink { sink_id(name) } else { name.to_owned() },
            name: name.to_owned(),
            role,
            kind,
            reads,
            rows: 0,
            sql: None,
            place: None,
            part_of: None,
            time_ms: None,
            state_entries: None,
            state_bytes: None,
            is_staged_sink: false,
            slow: None,
            broken: None,
        }
    }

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

    pub fn holds(&mut self, size: &StateSize) {
        (self.state_entries, self.state_bytes) = (Some(size.entries), Some(size.bytes));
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

    /// An error begins with its subject, perhaps after that of the reader which has met it.
    fn is_subject_of(&self, message: &str) -> bool {
        let subject = format!("{} {}: ", format!("{:?}", self.role).to_lowercase(), self.name);
        let own =
            message.strip_prefix("reader ").and_then(|rest| rest.split_once(": ")).map_or(message, |(_, own)| own);
        own.starts_with(&subject)
    }
}

fn sink_id(name: &str) -> String {
    format!("sink/{name}")
}

/// The nodes as they are now, with their marks.
pub(super) fn marked(nodes: &[Node], status: &DriverStatus, is_behind: bool, metrics: &Metrics) -> Vec<Node> {
    let heaviest = nodes.iter().max_by(|a, b| a.time_ms.unwrap_or(0.0).total_cmp(&b.time_ms.unwrap_or(0.0)));
    let is_part = |node: &Node| heaviest.is_some_and(|heaviest| node.part_of.as_ref() == Some(&heaviest.id));
    // A sink that does not wait spends its time on the steps inside it.
    let computes_most = |node: &Node| match heaviest.filter(|heaviest| heaviest.id == node.id) {
        Some(_) => node.role != Role::Sink || !nodes.iter().any(is_part),
        None => is_part(node),
    };
    let is_to_blame = |node: &Node, cause: &Bottleneck| match cause {
        Bottleneck::Source(name) => node.id == *name,
        Bottleneck::Sink(name) => node.id == sink_id(name),
        Bottleneck::Publishing => node.is_staged_sink,
        Bottleneck::Cpu | Bottleneck::FixedCost(_) => computes_most(node),
        Bottleneck::Store | Bottleneck::MaxRate => false,
    };
    let mark = |node: &Node| Node {
        slow: status.bottleneck.as_ref().filter(|cause| is_behind && is_to_blame(node, cause)).map(ToString::to_string),
        broken: status.failure.iter().chain(&status.troubles).find(|message| node.is_subject_of(message)).cloned(),
        ..node.with_rows(metrics)
    };
    nodes.iter().map(mark).collect()
}

impl Report {
    pub(in crate::driver) fn draw(&self, spec: &JobSpec, pipeline: &Pipeline) {
        let graph = &pipeline.graph;
        // A stream that waits for a tick is shown as the stream itself.
        let shown = |name: &String| {
            graph.stream(name)?;
            Some(WaitingName::parse(name).map_or(name.as_str(), |waiting| waiting.stream).to_owned())
        };
        let streams = graph.visible().map(|stream| {
            let source = spec.sources.iter().find(|source| source.name == stream.name).map(|source| &source.connector);
            let (role, kind) = match stream.plan.role() {
                steps::Role::Source => (Role::Source, source.map_or("", |source| source.kind())),
                steps::Role::Table { .. } => (Role::Table, "static"),
                steps::Role::Step(kind) => (Role::Step, kind),
            };
            let mut reads: Vec<String> = stream.plan.reads().iter().filter_map(shown).collect();
            reads.sort();
            reads.dedup();
            let sql = spec.steps.iter().find_map(|step| match &step.work {
                StepWork::Sql(sql) if step.name == stream.name => Some(self.redact(sql)),
                _ => None,
            });
            let place = source.and_then(source_place).map(|place| self.redact(&place));
            Node { sql, place, ..Node::new(&stream.name, role, kind, reads) }
        });
        let sinks = spec.outlets().into_iter().map(|sink| Node {
            place: sink_place(&sink.connector).map(|place| self.redact(place)),
            is_staged_sink: spec.stages(&sink),
            ..Node::new(&sink.name, Role::Sink, sink.connector.kind(), shown(&sink.from).into_iter().collect())
        });
        let mut nodes: Vec<Node> = streams.chain(sinks).collect();
        for place in (0..nodes.len()).rev() {
            let id = &nodes[place].id;
            if nodes[place].sql.is_some() && !pipeline.staged_streams.contains(id) {
                let reader = nodes[place..].iter().find(|node| node.reads.contains(id));
                nodes[place].part_of = reader.map(|reader| reader.part_of.clone().unwrap_or(reader.id.clone()));
            }
            nodes[place].count(0, &self.0.metrics);
        }
        self.0.state.lock().graph = nodes;
    }

    pub(in crate::driver) fn timed(&self, timings: &Timings) {
        for node in &mut self.0.state.lock().graph {
            let times = if node.role == Role::Sink { &timings.sinks } else { &timings.streams };
            if let Some(time) =
                times.get(&node.name).map(|time| time.as_secs_f64() * 1e3).or(node.time_ms.and(Some(0.0)))
            {
                node.time_ms = Some(node.time_ms.map_or(time, |before| before * MEMORY + time * (1.0 - MEMORY)));
            }
        }
    }
}

/// No address or command is shown, since either may hold a secret.
fn source_place(source: &SourceConnector) -> Option<String> {
    match source {
        SourceConnector::Kafka(kafka) => Some(kafka.topic_pattern.clone().unwrap_or_else(|| kafka.topics.join(", "))),
        SourceConnector::File(files) => Some(files.path.clone()),
        SourceConnector::Pubsub(pubsub) => Some(pubsub.path()),
        SourceConnector::Exec(_) | SourceConnector::Generator(_) | SourceConnector::Socket(_) => None,
    }
}

fn sink_place(sink: &SinkConnector) -> Option<&str> {
    match sink {
        SinkConnector::Kafka(kafka) => Some(&kafka.topic),
        SinkConnector::File(files) => Some(&files.path),
        SinkConnector::Delta(delta) => Some(&delta.path),
        SinkConnector::Iceberg(iceberg) => Some(&iceberg.table),
        SinkConnector::Postgres(postgres) => Some(&postgres.table),
        SinkConnector::Console(_) | SinkConnector::Exec(_) | SinkConnector::Http(_) => None,
    }
}
