//! A job's streams: how each is made, from what, and how often.

use std::collections::BTreeSet;

use datafusion::{
    arrow::datatypes::SchemaRef,
    common::{DataFusionError, Result},
    logical_expr::LogicalPlan,
};
use weir_crds::{Faults, JobSpec, STATE_TABLE, Span, Step, StepWork, columns};
use weir_protocol::commit::{States, StepState};

use super::{
    StreamTable, describe,
    sql::{self, Complaint, Planner},
};
use crate::{
    event::{EventPlan, Work},
    format,
    state::{self, KeyedPlan},
    window::{Frame, Newest, WindowPlan},
};

#[derive(Debug)]
pub struct Stream {
    pub name: String,
    /// The field that is to blame if it cannot be planned.
    pub path: String,
    pub schema: SchemaRef,
    /// Set below a window: the stream then runs at multiples of this, and never in an early part of a batch.
    pub slide_ms: Option<i64>,
    /// Set at and below a step that waits for its watermark: the stream then runs in that step's rounds.
    pub follows: Option<String>,
    pub node: Node,
}

/// When a stream runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// With every batch, or at multiples of a slide.
    Batches(Option<i64>),
    Watermark(String),
}

impl Stream {
    pub fn pace(&self) -> Pace {
        self.follows.clone().map_or(Pace::Batches(self.slide_ms), Pace::Watermark)
    }

    /// Its plan, if it puts rows in windows. A stream that only waits for a tick, under the name STEP/STREAM, does not.
    pub fn windows(&self) -> Option<&WindowPlan> {
        match &self.node {
            Node::Window { plan, .. } if !self.name.contains('/') => Some(plan),
            Node::Event(plan) if matches!(plan.work, Work::Windows { .. }) => Some(&plan.stored),
            _ => None,
        }
    }

    pub fn adopt(&self, stored: &StepState) -> Result<StepState, String> {
        let kept = match &self.node {
            Node::Keyed(plan) => plan.adopt(stored),
            Node::Window { plan, .. } => plan.adopt(stored),
            Node::Event(plan) => plan.adopt(stored),
            _ => Err("it has lost its `window` or `state`".to_owned()),
        };
        let kept = kept.and_then(|mut kept| {
            if let (Some(plan), Some(stores)) = (self.windows(), kept.stores_mut()) {
                plan.check_panes(stores)?;
            }
            Ok(kept)
        });
        kept.map_err(|cause| {
            format!(
                "its stored state cannot be read after this edit, since {cause}; undo the edit, or rename the step to \
                 start it with no state, or drop all state with reset: {{id: NEW, state: Drop}}"
            )
        })
    }
}

#[derive(Debug)]
pub enum Node {
    Source,
    Table { refresh: Option<Span> },
    Query(LogicalPlan),
    Window { plan: Box<WindowPlan>, input_slide_ms: Option<i64> },
    Keyed(Box<KeyedPlan>),
    Event(Box<EventPlan>),
    Expired { step: String },
    Program(LogicalPlan),
}

impl Node {
    /// The names of the streams and tables that it reads, once for each time that it does.
    pub fn reads(&self) -> Vec<String> {
        let plans: Vec<&LogicalPlan> = match self {
            Self::Source | Self::Table { .. } => Vec::new(),
            Self::Expired { step } => return vec![step.clone()],
            Self::Query(plan) | Self::Program(plan) => vec![plan],
            Self::Window { plan, .. } => plan.plans(),
            Self::Event(plan) => plan.stored.plans(),
            Self::Keyed(plan) => plan.keys.iter().chain([&plan.result]).collect(),
        };
        plans.into_iter().flat_map(StreamTable::all_in).map(|table| table.name).collect()
    }
}

/// The sound streams, each after those that it reads.
#[derive(Debug, Default)]
pub struct Graph {
    pub streams: Vec<Stream>,
}

/// A fault in a field of a step.
pub(super) type Refusal = (&'static str, Complaint);

impl Graph {
    /// Checks types, and evaluates nothing. Call it on a large stack.
    pub fn of(spec: &JobSpec, faults: &mut Faults) -> Self {
        let (mut graph, planner) = (Self::default(), Planner::new());
        let sources = spec.sources.iter().map(|source| (&source.name, source.columns(), Node::Source));
        let tables =
            spec.tables.iter().map(|table| (&table.name, table.columns(), Node::Table { refresh: table.refresh }));
        for (name, columns, node) in sources.chain(tables) {
            let Ok(columns) = columns else { continue };
            let (path, schema) = ("spec.sources".to_owned(), format::schema(&columns));
            graph.add(&planner, Stream { name: name.clone(), path, schema, slide_ms: None, follows: None, node });
        }
        for (index, step) in spec.steps.iter().enumerate() {
            let path = format!("spec.steps[{index}]");
            let stream = match graph.plan_step(&planner, spec, index, &path) {
                Ok(stream) => stream,
                Err((field, complaint)) => {
                    complaint.into_iter().for_each(|message| faults.add(format!("{path}.{field}"), message));
                    continue;
                }
            };
            let expired = step.expired_stream().map(|name| {
                let node = Node::Expired { step: step.name.clone() };
                Stream {
                    name,
                    path,
                    schema: stream.schema.clone(),
                    slide_ms: stream.slide_ms,
                    follows: stream.follows.clone(),
                    node,
                }
            });
            std::iter::once(stream).chain(expired).for_each(|stream| graph.add(&planner, stream));
        }
        graph
    }

    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    /// What the job's steps can go on with, of the state that a checkpoint holds. The error names an edit that they
    /// cannot.
    pub fn adopt(&self, stored: &States) -> Result<States, String> {
        let mut adopted = States::new();
        for (step, stored) in stored {
            if let Some(stream) = self.stream(step) {
                adopted.insert(step.clone(), stream.adopt(stored).map_err(|cause| format!("step {step}: {cause}"))?);
            }
        }
        Ok(adopted)
    }

    /// Adds what [`Self::adopt`] needs to know to states that the first release stored, by a batch of this time.
    pub fn label(&self, states: &mut States, batch_time_ms: i64) {
        for (step, state) in states {
            match (self.stream(step).map(|stream| &stream.node), state) {
                (Some(Node::Window { plan, .. }), StepState::Window(files)) => {
                    plan.label(step, &mut files.stores, Newest::Batch { time_ms: batch_time_ms });
                }
                (Some(Node::Event(plan)), StepState::Event(files)) if matches!(plan.work, Work::Windows { .. }) => {
                    let lateness_ms = plan.clock.as_ref().map_or(0, |clock| clock.lateness_ms);
                    let (mark_ms, watermark_ms) = (files.marks.latest_ms, files.watermark_ms);
                    files.slide_ms = files.slide_ms.or(plan.slide_ms());
                    plan.stored.label(step, &mut files.stores, Newest::Event { mark_ms, lateness_ms, watermark_ms });
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, planner: &Planner, stream: Stream) {
        let is_static = matches!(stream.node, Node::Table { .. });
        planner.offer(&stream.name, StreamTable { is_static, ..StreamTable::new(&stream.name, stream.schema.clone()) });
        self.streams.push(stream);
    }

    fn plan_step(&mut self, planner: &Planner, spec: &JobSpec, index: usize, path: &str) -> Result<Stream, Refusal> {
        let step = &spec.steps[index];
        let stream = |field: &str, schema, pace, node| {
            let (slide_ms, follows) = match pace {
                Pace::Batches(slide_ms) => (slide_ms, None),
                Pace::Watermark(step) => (None, Some(step)),
            };
            Ok(Stream { name: step.name.clone(), path: format!("{path}.{field}"), schema, slide_ms, follows, node })
        };
        let declared =
            |schema: &str| columns::parse(schema).map(|columns| format::schema(&columns)).map_err(|_| ("", None));
        let sql = match &step.work {
            StepWork::Sql(sql) => sql,
            StepWork::Exec(exec) => {
                let from = self
                    .stream(&exec.from)
                    .ok_or_else(|| ("exec.from", sql::unknown_stream(&exec.from, spec, index)))?;
                if matches!(from.node, Node::Table { .. }) {
                    return Err(("exec.from", Some(format!("`{}` is a table; name a source or a step", exec.from))));
                }
                let rows = StreamTable::new(&from.name, from.schema.clone()).plan().map_err(unplannable)?;
                return stream("exec", declared(&exec.schema)?, from.pace(), Node::Program(rows));
            }
        };
        let state = step.state.as_ref().map(|settings| Ok((settings, declared(&settings.schema)?))).transpose()?;
        if let Some((_, schema)) = &state {
            planner.offer(STATE_TABLE, StreamTable::new(&state::recalled(&step.name), schema.clone()));
        }
        let plan = planner.plan(sql, spec, index);
        if state.is_some() {
            planner.withdraw(STATE_TABLE);
        }
        let mut plan = plan.map_err(|complaint| ("sql", complaint))?;
        let follows = self.common_watermark(&plan, step)?;
        let (schema, slide_ms) = (sql::stream_schema(&plan), self.common_slide(&plan, spec)?);
        let pace = follows.map_or(Pace::Batches(slide_ms), Pace::Watermark);
        if slide_ms.is_some() {
            plan = self.hold_until_tick(plan, step, path, spec.batch_interval).map_err(unplannable)?;
        }
        if step.event_time().is_some() || step.emits_new() {
            let schema = state.as_ref().map_or(schema, |(_, schema)| schema.clone());
            let plan = self.plan_event(plan, step, &schema, pace.clone(), spec)?;
            let pace = if plan.waits() { Pace::Watermark(step.name.clone()) } else { pace };
            return stream("sql", schema, pace, Node::Event(Box::new(plan)));
        }
        if let Some(window) = &step.window {
            let frame = self.frame(&plan, window, slide_ms, spec)?;
            let plan = Box::new(self.split(&step.name, plan, frame)?);
            let pace = Pace::Batches(Some(frame.slide_ms));
            return stream("sql", schema, pace, Node::Window { plan, input_slide_ms: slide_ms });
        }
        let Some((settings, schema)) = state else { return stream("sql", schema, pace, Node::Query(plan)) };
        let plan = KeyedPlan::new(&step.name, plan, settings, &schema).map_err(unplannable)?;
        stream("sql", schema, pace, Node::Keyed(Box::new(plan)))
    }

    pub(super) fn split(&self, step: &str, plan: LogicalPlan, frame: Frame) -> Result<WindowPlan, Refusal> {
        let is_steady =
            |name: &str| matches!(self.stream(name).map(|table| &table.node), Some(Node::Table { refresh: None }));
        WindowPlan::split(step, plan, frame, &is_steady).map_err(unplannable)
    }

    pub(super) fn inputs(&self, plan: &LogicalPlan) -> Vec<&Stream> {
        let names: BTreeSet<String> = StreamTable::all_in(plan).into_iter().map(|table| table.name).collect();
        names
            .iter()
            .filter_map(|name| self.stream(name))
            .filter(|read| !matches!(read.node, Node::Table { .. }))
            .collect()
    }

    fn common_slide(&self, plan: &LogicalPlan, spec: &JobSpec) -> Result<Option<i64>, Refusal> {
        let inputs = self.inputs(plan);
        let slide = |stream: &Stream| stream.slide_ms.map_or(spec.batch_interval, |slide| Span::millis(slide as u64));
        if let Some([one, other]) = inputs.windows(2).find(|pair| slide(pair[0]) != slide(pair[1])) {
            let message = format!(
                "reads `{}`, which slides by {}, and `{}`, which slides by {}; give both a window with the same slide",
                one.name,
                slide(one),
                other.name,
                slide(other),
            );
            return Err(("sql", Some(message)));
        }
        Ok(inputs.iter().find_map(|stream| stream.slide_ms))
    }

    /// A stream that meets a window waits in a window of one batch, or the rows of early parts would meet nothing.
    fn hold_until_tick(&mut self, plan: LogicalPlan, step: &Step, path: &str, interval: Span) -> Result<LogicalPlan> {
        let frame = Frame { length_ms: interval.as_millis(), slide_ms: interval.as_millis() };
        let held_name = |input: &str| format!("{}/{input}", step.name);
        let plain = self.inputs(&plan).into_iter().filter(|input| input.slide_ms.is_none());
        let plain: Vec<StreamTable> = plain.map(|input| StreamTable::new(&input.name, input.schema.clone())).collect();
        for input in &plain {
            let name = held_name(&input.name);
            let plan = Box::new(WindowPlan::split(&name, input.clone().plan_all_columns()?, frame, &|_| false)?);
            let (path, node) = (format!("{path}.sql"), Node::Window { plan, input_slide_ms: None });
            self.streams.push(Stream {
                name,
                path,
                schema: input.schema.clone(),
                slide_ms: Some(frame.slide_ms),
                follows: None,
                node,
            });
        }
        StreamTable::redirect(plan, |table| {
            plain.iter().any(|input| input.name == table.name).then(|| held_name(&table.name))
        })
    }

    pub(super) fn frame(
        &self,
        plan: &LogicalPlan,
        window: &weir_crds::Window,
        input_slide_ms: Option<i64>,
        spec: &JobSpec,
    ) -> Result<Frame, Refusal> {
        let Some(input) = self.inputs(plan).pop() else {
            return Err(("window", Some("the step reads no stream; read one, or remove the window".to_owned())));
        };
        let slide = window.slide.unwrap_or(window.length);
        for (field, span) in [("window.length", window.length), ("window.slide", slide)] {
            let step = input_slide_ms.map_or(spec.batch_interval, |slide| Span::millis(slide as u64));
            if span.0.is_zero() || span.as_millis() % step.as_millis().max(1) != 0 {
                let message =
                    format!("{span} is not a multiple of the slide of `{}` ({step}); change either", input.name);
                return Err((field, input_slide_ms.map(|_| message)));
            }
        }
        Ok(Frame { length_ms: window.length.as_millis(), slide_ms: slide.as_millis() })
    }
}

pub(super) fn unplannable(error: DataFusionError) -> Refusal {
    ("sql", Some(describe(&error)))
}
