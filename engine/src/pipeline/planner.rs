//! Turns one step's SQL into a logical plan, or says what is wrong with it.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    arrow::datatypes::{Field, Schema, SchemaRef},
    common::{DataFusionError, Result, SchemaError, TableReference},
    execution::{FunctionRegistry, SessionState},
    logical_expr::LogicalPlan,
    prelude::{SQLOptions, SessionContext},
    sql::{
        parser::{DFParserBuilder, Statement},
        sqlparser::{ast, dialect::GenericDialect, parser::ParserError, tokenizer::Tokenizer},
    },
};
use weir_crds::{
    CHANGES_SUFFIX, Dialect, JobSpec, STATE_TABLE, StepWork,
    limits::{SQL_BYTES, SQL_NESTING},
    suggest,
};
use weir_protocol::{Error, refused};

use super::graph::StepFault;
use crate::{
    exec::{Channels, describe, session},
    sql::{
        BOUNDS, Precision, StreamTable, as_of, bounds, check_correlation, expand_lent_functions, habits,
        lend_functions, syntax,
    },
};

const ONE_SELECT: &str = "a step is one SELECT, and its result goes to a sink";

/// Knows the streams and tables that are sound so far. It checks types, and evaluates nothing.
pub(super) struct Planner(SessionContext);

impl Planner {
    pub fn new() -> Self {
        let mut state = session(&Channels::default()).build();
        let _ = lend_functions(&mut state);
        Self(SessionContext::new_with_state(state))
    }

    pub fn offer(&self, name: &str, table: StreamTable) {
        self.withdraw(name);
        let _ = self.0.register_table(TableReference::bare(name), Arc::new(table));
    }

    pub fn withdraw(&self, name: &str) {
        let _ = self.0.deregister_table(TableReference::bare(name));
    }

    pub fn plan(&self, sql: &str, spec: &JobSpec, step: usize) -> Result<LogicalPlan, StepFault> {
        self.plan_as_written(sql, spec, step).map_err(|fault| other_engines_syntax(sql, spec).unwrap_or(fault))
    }

    fn plan_as_written(&self, sql: &str, spec: &JobSpec, step: usize) -> Result<LogicalPlan, StepFault> {
        let mut state = self.0.state();
        // A match by event time lies in no one window.
        let has_bounds = !spec.steps[step].emits_new() || spec.steps[step].event_time().is_none();
        if has_bounds && let Some(window) = &spec.steps[step].window {
            for bound in bounds(window.length.into(), super::timed::zoned_frame(window)?) {
                state.register_udf(bound)?;
            }
        }
        if spec.dialect == Some(Dialect::Spark) {
            return super::spark::plan(&state, sql, spec, step);
        }
        let statement = parse(sql).map_err(|error| StepFault::new("sql", error))?;
        plan(&state, statement.clone()).map_err(|error| {
            let tables = state.resolve_table_references(&statement).unwrap_or_default();
            let is_known = |table: &TableReference| {
                self.0.table_exist(table.clone()).unwrap_or(false)
                    || state.table_functions().contains_key(table.table())
            };
            match tables.iter().find(|table| !is_known(table)) {
                Some(table) => unknown_stream("sql", &table.to_string(), spec, step),
                None => StepFault::new("sql", with_place(diagnose(&error, sql), &state, statement)),
            }
        })
    }
}

/// Says where the fault is, as the parser does, unless the message names a function. Plans that run carry no such places.
fn with_place(message: String, state: &SessionState, statement: Statement) -> String {
    let mut state = state.clone();
    state.config_mut().options_mut().sql_parser.collect_spans = true;
    let place = plan(&state, statement).err().and_then(|error| error.diagnostic()?.span);
    let is_named = message.contains('`') && !message.starts_with("unknown column");
    match place.map(|span| span.start).filter(|start| start.line > 0 && !is_named) {
        Some(start) => format!("{message} at Line: {}, Column: {}", start.line, start.column),
        None => message,
    }
}

/// Plans a query in the job's dialect, over these tables alone. Call it on a large stack.
pub fn plan_query(
    spec: &JobSpec,
    sql: &str,
    tables: &[(String, SchemaRef)],
) -> Result<(LogicalPlan, Precision), Error> {
    let planner = Planner::new();
    let step = |name: &str| {
        let work = StepWork::Sql(sql.to_owned());
        weir_crds::Step { name: name.to_owned(), work, window: None, state: None, continuous: None }
    };
    let mut spec = JobSpec { sources: Vec::new(), tables: Vec::new(), steps: Vec::new(), ..spec.clone() };
    for (name, schema) in tables {
        planner.offer(name, StreamTable::new(name, schema.clone()));
        spec.steps.push(step(name));
    }
    spec.steps.push(step(""));
    match planner.plan(sql, &spec, tables.len()) {
        Ok(plan) => Ok((plan, precision(&spec))),
        Err(StepFault::InField { message, .. }) => Err(Error::refused(message)),
        Err(StepFault::ReportedElsewhere) => Err(refused!("cannot be planned")),
    }
}

/// For a query that calls a window of Flink's or Spark's.
fn other_engines_syntax(sql: &str, spec: &JobSpec) -> Option<StepFault> {
    let words = super::changing::words(sql, spec);
    let is_window =
        |word: &str| ["tumble", "hop", "session", "window", "session_window"].contains(&word.to_lowercase().as_str());
    let call = &words.windows(2).find(|pair| is_window(&pair[0]) && pair[1] == "(")?[0];
    let message = format!(
        "calls {call}(…), and here a window is a setting of the step; write {{window: {{length: 10m, slide: 10m, eventTime: \
         COLUMN}}, sql: SELECT window_start() AS start, k, count(*) AS n FROM STREAM GROUP BY k}}, for sessions with gap in \
         place of length and slide"
    );
    Some(StepFault::new("sql", message))
}

/// Every column is nullable, since the optimiser may conclude otherwise than the analyser did.
pub(super) fn stream_schema(plan: &LogicalPlan) -> SchemaRef {
    let fields = plan.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The finest that any step asks for.
pub(super) fn precision(spec: &JobSpec) -> Precision {
    let asked =
        spec.steps.iter().filter(|_| spec.dialect != Some(Dialect::Spark)).filter_map(|step| match &step.work {
            StepWork::Sql(sql) if let Ok(Statement::Statement(query)) = parse(sql) => Some(Precision::of(&query)),
            _ => None,
        });
    asked.max().unwrap_or(Precision::Microseconds)
}

pub(super) fn check_length(sql: &str) -> Result<(), Error> {
    if sql.len() > SQL_BYTES {
        return Err(refused!("is longer than {} KiB; split it into several steps", SQL_BYTES >> 10));
    }
    Ok(())
}

pub(super) fn unparsed(error: impl Into<DataFusionError>) -> Error {
    let error = error.into();
    match error.find_root() {
        DataFusionError::SQL(cause, _) if **cause == ParserError::RecursionLimitExceeded => {
            refused!("is nested more than {SQL_NESTING} levels deep; split it into several steps")
        }
        _ => match describe(&error) {
            cause if cause.contains("Expected: an SQL statement") => refused!("{cause}; {ONE_SELECT}"),
            cause => Error::refused(cause),
        },
    }
}

fn parse(sql: &str) -> Result<Statement, Error> {
    check_length(sql)?;
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(|error| unparsed(ParserError::from(error)))?;
    let parser = DFParserBuilder::new(as_of::as_argument(tokens)?).with_recursion_limit(SQL_NESTING).build();
    let mut statements = parser.and_then(|mut parser| parser.parse_statements()).map_err(unparsed)?;
    match (statements.pop_front(), statements.len()) {
        (Some(Statement::Statement(mut query)), 0) if matches!(*query, ast::Statement::Query(_)) => {
            as_of::into_conditions(&mut *query)?;
            habits::translate(&mut query)?;
            syntax::mend(&mut query)?;
            Ok(Statement::Statement(query))
        }
        (_, 0) => Err(refused!("is not a SELECT; {ONE_SELECT}")),
        (_, more) => Err(refused!("holds {} statements; {ONE_SELECT}", more + 1)),
    }
}

fn plan(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    let refuse = |message: String| Err(DataFusionError::Plan(message));
    let plan = futures::executor::block_on(state.statement_to_plan(statement))?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    if read_only.verify_plan(&plan).is_err() {
        return refuse("is not a plain SELECT; only a sink can write".to_owned());
    }
    if let Some(parameter) = plan.get_parameter_names()?.into_iter().min() {
        return refuse(format!("has the parameter {parameter}, which nothing sets; write its value"));
    }
    let mut names = HashSet::new();
    if let Some(twice) = plan.schema().fields().iter().find(|field| !names.insert(field.name())) {
        return refuse(format!("gives two columns named `{}`; rename one with AS", twice.name()));
    }
    if names.is_empty() {
        return refuse("gives no columns; select at least one".to_owned());
    }
    analyzed(state, expand_lent_functions(plan)?)
}

pub(super) fn analyzed(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    check_correlation(&plan)?;
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}

/// Says why a step cannot read `name`, which its `field` has.
pub(super) fn unknown_stream(field: &'static str, name: &str, spec: &JobSpec, step: usize) -> StepFault {
    let made_by = |step: &weir_crds::Step| std::iter::once(step.name.clone()).chain(step.expired_stream());
    let given = spec.sources.iter().map(|source| &source.name).chain(spec.tables.iter().map(|table| &table.name));
    let earlier: Vec<String> = given.cloned().chain(spec.steps[..step].iter().flat_map(made_by)).collect();
    let without_timeout = name.strip_suffix("_expired").filter(|step| earlier.iter().any(|known| known == step));
    let plain = name.strip_suffix(CHANGES_SUFFIX).filter(|stream| earlier.iter().any(|known| known == stream));
    let message = match spec.steps[step..].iter().position(|later| made_by(later).any(|made| made == name)) {
        _ if earlier.iter().any(|known| known == name) => return StepFault::ReportedElsewhere,
        Some(0) => format!("reads its own result `{name}`, which is a cycle; give the step `state`, and read that"),
        Some(_) => format!("reads `{name}`, which comes later; move that step above this one, unless that is a cycle"),
        None if name == STATE_TABLE => "reads `state`, and has none; add state: {key, schema} to the step".to_owned(),
        None if let Some(step) = without_timeout => format!("reads `{name}`; give `{step}` a state.timeout"),
        None if let Some(plain) = plain => {
            format!("reads `{name}`, and `{plain}` is no changing stream; read that itself")
        }
        None => format!("unknown stream `{name}`; {}", suggest(name, earlier.iter().map(String::as_str))),
    };
    StepFault::new(field, message)
}

fn diagnose(error: &DataFusionError, sql: &str) -> String {
    if let DataFusionError::SchemaError(error, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref()
    {
        let mut names: Vec<&str> = valid_fields.iter().map(|column| column.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let qualified: Vec<String> = valid_fields.iter().map(|column| column.flat_name()).collect();
        let hint = if names.is_empty() {
            "its SELECT has no FROM; within { }, YAML ends a text at a comma unless it is in quotes".to_owned()
        } else if names.contains(&field.name.as_str()) {
            suggest(&field.flat_name(), qualified.iter().map(String::as_str))
        } else {
            suggest(&field.name, names)
        };
        let is_quoted = field.relation.is_none() && sql.contains(&format!("\"{}\"", field.name));
        let or_text = if is_quoted { " (a text takes single quotes)" } else { "" };
        return format!("unknown column `{}`; {hint}{or_text}", field.flat_name());
    }
    let message = describe(error).split_whitespace().collect::<Vec<_>>().join(" ");
    match message.split_once("Invalid function '").and_then(|(_, rest)| rest.split_once('\'')) {
        Some((name, _)) if weir_spark::functions::listing().iter().any(|(_, known, _)| *known == name) => {
            format!("calls {name}, which only Spark's dialect has; set dialect: Spark")
        }
        Some((name, _)) => unknown_function(name),
        None if message.starts_with("Dot access not supported") => {
            "has .field after a call; write ['field'], or set dialect: Spark".to_owned()
        }
        None if message.contains("'map_extract(List") => {
            "has element_at of an array; write items[place], or set dialect: Spark".to_owned()
        }
        None => message,
    }
}

pub(super) fn unknown_function(name: &str) -> String {
    if BOUNDS.contains(&name) {
        return format!(
            "calls {name}(), and has no window, or matches that lie in none; select it in a step that has one"
        );
    }
    describe(&weir_spark::functions::unknown(name))
}
