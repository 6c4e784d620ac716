//! A job's streams: how each is made, from what, and how often.

use std::collections::BTreeSet;

use datafusion::{arrow::datatypes::SchemaRef, common::DataFusionError, logical_expr::LogicalPlan};
use weir_checkpoint::commit::States;
use weir_crds::{DIFF_COLUMN, ExecStep, Faults, JobSpec, STATE_TABLE, Span, Step, StepWork, columns};
use weir_protocol::{Millis, Result, Subject, Timestamp};

use super::{changing, planner, planner::Planner};
use crate::{
    exec::{Frame, Pace, describe},
    sql::{StreamId, StreamTable},
    state::panes::WindowPlan,
    steps::{
        BatchWindowPlan, ChangingPlan, DiffsPlan, ExpiredPlan, KeyedPlan, ProgramPlan, QueryPlan, Role, SourcePlan,
        StepPlan, Stream, TablePlan, WaitingName,
    },
};

/// The sound streams, each after those that it reads.
#[derive(Debug, Default)]
pub struct Graph {
    pub streams: Vec<Stream>,
    /// Each sound step's place, and its plan as it was written.
    pub(super) queries: Vec<(usize, LogicalPlan)>,
}

/// Why a step cannot be planned.
pub(super) enum StepFault {
    InField {
        field: &'static str,
        message: String,
    },
    /// The step only suffers from a fault that another check names.
    ReportedElsewhere,
}

impl StepFault {
    pub fn new(field: &'static str, message: impl ToString) -> Self {
        Self::InField { field, message: message.to_string() }
    }
}

impl From<DataFusionError> for StepFault {
    fn from(error: DataFusionError) -> Self {
        Self::new("sql", describe(&error))
    }
}

impl Graph {
    /// Checks types, and evaluates nothing. Call it on a large stack.
    pub fn of(spec: &JobSpec, faults: &mut Faults) -> Self {
        let mut graph = Self::default();
        let planner = Planner::new();
        let input = |name: &str, path: String, schema: SchemaRef, plan: Box<dyn StepPlan>| Stream {
            name: name.to_owned(),
            path,
            schema,
            pace: Pace::Batches(None),
            plan,
        };
        for (index, source) in spec.sources.iter().enumerate() {
            let Ok(schema) = source.columns().map(|columns| weir_formats::schema(&columns)) else { continue };
            let (path, plan): (String, Box<dyn StepPlan>) = match source.changes {
                None => ("spec.sources".to_owned(), Box::new(SourcePlan)),
                // The manifest's own checks name what is wrong with its key.
                Some(_) if source.key.is_empty() => continue,
                Some(_) => {
                    let Ok(plan) = ChangingPlan::of_source(source, &schema, changing::asks_for_versions(spec)) else {
                        continue;
                    };
                    (format!("spec.sources[{index}].changes"), Box::new(plan))
                }
            };
            graph.add(&planner, input(&source.name, path, schema, plan), spec, faults);
        }
        for table in &spec.tables {
            if let Ok(columns) = table.columns() {
                let plan = Box::new(TablePlan { refresh: table.refresh });
                let stream = input(&table.name, "spec.sources".to_owned(), weir_formats::schema(&columns), plan);
                graph.add(&planner, stream, spec, faults);
            }
        }
        for (index, step) in spec.steps.iter().enumerate() {
            let path = format!("spec.steps[{index}]");
            let planned = match &step.work {
                StepWork::Sql(sql) => graph.plan_sql(&planner, sql, spec, index, format!("{path}.sql")),
                StepWork::Exec(exec) => graph.plan_program(exec, spec, index, format!("{path}.exec")),
            };
            match planned {
                Ok(stream) => {
                    let expired = expired_stream(step, &stream, path);
                    for stream in std::iter::once(stream).chain(expired) {
                        graph.add(&planner, stream, spec, faults);
                    }
                }
                Err(StepFault::InField { field, message }) => faults.add(format!("{path}.{field}"), message),
                Err(StepFault::ReportedElsewhere) => {}
            }
        }
        graph
    }

    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    /// The streams that the manifest names.
    pub fn visible(&self) -> impl Iterator<Item = &Stream> {
        self.streams.iter().filter(|stream| WaitingName::parse(&stream.name).is_none())
    }

    /// The stream's own name, and those of all that it is made from.
    pub fn upstream_of(&self, name: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::from([name.to_owned()]);
        for stream in self.streams.iter().rev() {
            if names.contains(&stream.name) {
                names.extend(stream.plan.reads());
            }
        }
        names
    }

    /// What the job's steps can go on with, of the state that a checkpoint holds. The error names an edit that they
    /// cannot.
    pub fn adopt(&self, stored: &States) -> Result<States> {
        let mut adopted = States::new();
        for (step, stored) in stored {
            if let Some(stream) = self.stream(step) {
                let subject = if stream.plan.role() == Role::Source { Subject::Source } else { Subject::Step };
                let state = stream.adopt(stored).map_err(|error| error.about(subject(step.clone())))?;
                adopted.insert(step.clone(), state);
            }
        }
        for stream in self.streams.iter().filter(|stream| !stored.contains_key(&stream.name)) {
            self.check_start(stream, stored).map_err(|error| error.about(Subject::Step(stream.name.clone())))?;
        }
        Ok(adopted)
    }

    /// Adds what [`Self::adopt`] needs to know to states that the first release stored, by a batch of this time.
    pub fn label(&self, states: &mut States, batch_time: Timestamp) {
        for (step, state) in states {
            if let Some(storage) = self.stream(step).and_then(|stream| stream.plan.storage()) {
                storage.label(step, state, batch_time);
            }
        }
    }

    fn add(&mut self, planner: &Planner, stream: Stream, spec: &JobSpec, faults: &mut Faults) {
        let name = DiffsPlan::name(&stream.name);
        let mut names = spec
            .sources
            .iter()
            .map(|source| &source.name)
            .chain(spec.tables.iter().map(|table| &table.name))
            .chain(spec.steps.iter().map(|step| &step.name));
        if stream.plan.changing().is_some()
            && (names.any(|known| *known == name) || stream.schema.index_of(DIFF_COLUMN).is_ok())
        {
            faults.add(
                &stream.path,
                format!("its changes need the name `{name}` and the column `{DIFF_COLUMN}`; rename what has either"),
            );
        }
        let diffs = changing::diffs_stream(&stream, spec).filter(|_| stream.schema.index_of(DIFF_COLUMN).is_err());
        let table = StreamTable::new(&stream.name, stream.schema.clone());
        planner.offer(&stream.name, StreamTable { is_static: stream.is_table(), ..table });
        self.streams.push(stream);
        diffs.into_iter().for_each(|diffs| self.add(planner, diffs, spec, faults));
    }

    fn plan_program(&self, exec: &ExecStep, spec: &JobSpec, index: usize, path: String) -> Result<Stream, StepFault> {
        let from =
            self.stream(&exec.from).ok_or_else(|| planner::unknown_stream("exec.from", &exec.from, spec, index))?;
        if from.is_table() {
            return Err(StepFault::new("exec.from", format!("`{}` is a table; name a source or a step", exec.from)));
        }
        if from.plan.changing().is_some() {
            return Err(changing::needs_plain_rows("exec.from", from));
        }
        let input = StreamTable::new(&from.name, from.schema.clone()).plan()?;
        Ok(Stream {
            name: spec.steps[index].name.clone(),
            path,
            schema: declared(&exec.schema)?,
            pace: from.pace.clone(),
            plan: Box::new(ProgramPlan { input }),
        })
    }

    fn plan_sql(
        &mut self,
        planner: &Planner,
        sql: &str,
        spec: &JobSpec,
        index: usize,
        path: String,
    ) -> Result<Stream, StepFault> {
        let step = &spec.steps[index];
        let state_schema = step.state.as_ref().map(|settings| declared(&settings.schema)).transpose()?;
        if let Some(schema) = &state_schema {
            planner.offer(STATE_TABLE, StreamTable::new(StreamId::State { step: step.name.clone() }, schema.clone()));
        }
        let query = planner.plan(sql, spec, index);
        if state_schema.is_some() {
            planner.withdraw(STATE_TABLE);
        }
        let query = query?;
        self.queries.push((index, query.clone()));
        let mut query = self.read_versions(query, step, &path)?;

        let follows = self.common_watermark(&query, step)?;
        let input_slide = self.common_slide(&query, spec)?;
        let mut pace = follows.map_or(Pace::Batches(input_slide), Pace::Watermark);
        let mut schema = planner::stream_schema(&query);
        if let Some(plan) = self.plan_changing(&query, sql, step, spec)? {
            return Ok(Stream { name: step.name.clone(), path, schema, pace, plan: Box::new(plan) });
        }
        if input_slide.is_some() {
            query = self.wait_for_tick(query, step, &path, spec.batch_interval)?;
        }
        let plan: Box<dyn StepPlan> = if step.event_time().is_some() || step.emits_new() {
            schema = state_schema.unwrap_or(schema);
            let plan = self.plan_event(query, step, &schema, pace.clone(), spec)?;
            if plan.waits() {
                pace = Pace::Watermark(step.name.clone());
            }
            Box::new(plan)
        } else if let Some(window) = &step.window {
            let frame = self.frame(&query, window, input_slide, spec)?;
            pace = Pace::Batches(Some(frame.slide));
            Box::new(BatchWindowPlan { stored: self.split(&step.name, query, frame)?, input_slide, only_waits: false })
        } else if let Some((settings, state_schema)) = step.state.as_ref().zip(state_schema) {
            schema = state_schema;
            Box::new(KeyedPlan::new(query, settings, &schema)?)
        } else {
            Box::new(QueryPlan(query))
        };
        Ok(Stream { name: step.name.clone(), path, schema, pace, plan })
    }

    pub(super) fn split(&self, step: &str, plan: LogicalPlan, frame: Frame) -> Result<WindowPlan, StepFault> {
        let is_steady =
            |name: &str| self.stream(name).is_some_and(|table| table.plan.role() == Role::Table { is_steady: true });
        Ok(WindowPlan::split(step, plan, frame, &is_steady)?)
    }

    /// The streams, other than tables, that the plan reads.
    pub(super) fn inputs(&self, plan: &LogicalPlan) -> Vec<&Stream> {
        let names: BTreeSet<String> = StreamTable::names_in(plan).into_iter().collect();
        names.iter().filter_map(|name| self.stream(name)).filter(|stream| !stream.is_table()).collect()
    }

    fn common_slide(&self, plan: &LogicalPlan, spec: &JobSpec) -> Result<Option<Millis>, StepFault> {
        let inputs = self.inputs(plan);
        let slide = |stream: &Stream| slide_or_interval(stream.pace.slide(), spec);
        if let Some([one, other]) = inputs.windows(2).find(|pair| slide(pair[0]) != slide(pair[1])) {
            let message = format!(
                "reads `{}`, which slides by {}, and `{}`, which slides by {}; give both a window with the same slide",
                one.name,
                slide(one),
                other.name,
                slide(other),
            );
            return Err(StepFault::new("sql", message));
        }
        Ok(inputs.iter().find_map(|stream| stream.pace.slide()))
    }

    /// Has the plan read each stream that runs with every batch through a window of one batch.
    fn wait_for_tick(
        &mut self,
        plan: LogicalPlan,
        step: &Step,
        path: &str,
        interval: Span,
    ) -> Result<LogicalPlan, DataFusionError> {
        let frame = Frame { length: interval.into(), slide: interval.into() };
        let waiting = |stream: &str| WaitingName { step: &step.name, stream }.to_string();
        let mut copies = Vec::new();
        for input in self.inputs(&plan).into_iter().filter(|input| input.pace.slide().is_none()) {
            let name = waiting(&input.name);
            let rows = StreamTable::new(&input.name, input.schema.clone()).plan_all_columns()?;
            let stored = WindowPlan::split(&name, rows, frame, &|_| false)?;
            copies.push(Stream {
                name,
                path: path.to_owned(),
                schema: input.schema.clone(),
                pace: Pace::Batches(Some(frame.slide)),
                plan: Box::new(BatchWindowPlan { stored, input_slide: None, only_waits: true }),
            });
        }
        self.streams.append(&mut copies);
        StreamTable::redirect(plan, |table| self.stream(&waiting(table.id.name()?)).map(|copy| (&copy.name).into()))
    }

    pub(super) fn frame(
        &self,
        plan: &LogicalPlan,
        window: &weir_crds::Window,
        input_slide: Option<Millis>,
        spec: &JobSpec,
    ) -> Result<Frame, StepFault> {
        let Some(input) = self.inputs(plan).pop() else {
            return Err(StepFault::new("window", "the step reads no stream; read one, or remove the window"));
        };
        let step = slide_or_interval(input_slide, spec);
        let slide = window.slide.unwrap_or(window.length);
        for (field, span) in [("window.length", window.length), ("window.slide", slide)] {
            if !span.0.is_zero() && span.as_millis() % step.as_millis().max(1) == 0 {
                continue;
            }
            // The manifest's own checks hold a window against batchInterval.
            if input_slide.is_none() {
                return Err(StepFault::ReportedElsewhere);
            }
            let message = format!("{span} is not a multiple of the slide of `{}` ({step}); change either", input.name);
            return Err(StepFault::new(field, message));
        }
        Ok(Frame { length: window.length.into(), slide: slide.into() })
    }
}

pub(super) fn slide_or_interval(slide: Option<Millis>, spec: &JobSpec) -> Span {
    slide.map_or(spec.batch_interval, |slide| Span::millis(slide.0 as u64))
}

fn declared(schema: &str) -> Result<SchemaRef, StepFault> {
    columns::parse(schema).map(|columns| weir_formats::schema(&columns)).map_err(|_| StepFault::ReportedElsewhere)
}

fn expired_stream(step: &Step, stream: &Stream, path: String) -> Option<Stream> {
    let is_by_event_time = stream.pace.follows() == Some(&step.name);
    Some(Stream {
        name: step.expired_stream()?,
        path,
        schema: stream.schema.clone(),
        pace: stream.pace.clone(),
        plan: Box::new(ExpiredPlan { step: step.name.clone(), is_by_event_time }),
    })
}
