//! Turns steps into logical plans, and says what is wrong with those that do not make one.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use datafusion::{
    arrow::datatypes::{Field, Schema, SchemaRef},
    catalog::TableProvider,
    common::{DataFusionError, Result, SchemaError, TableReference},
    datasource::ViewTable,
    execution::SessionState,
    logical_expr::{LogicalPlan, LogicalPlanBuilder},
    prelude::{SQLOptions, SessionContext},
    sql::{
        parser::{DFParser, Statement},
        sqlparser::ast,
    },
};
use weir_crds::{Faults, JobSpec, suggest};

use super::{describe, scan::StreamTable};
use crate::{channels::Channels, format};

/// Bounds the depth to which planning can recurse.
const MAX_SQL_BYTES: usize = 64 << 10;

/// Checks each step, and returns the columns of every stream that is sound.
pub fn check(spec: &JobSpec, faults: &mut Faults) -> HashMap<String, SchemaRef> {
    let plans = plan_streams(spec, |_| true, faults);
    plans.iter().map(|(name, plan)| (name.clone(), stream_schema(plan))).collect()
}

/// The plan of each sound stream, with types checked and nothing evaluated.
///
/// Later steps scan a step that `is_stored`, and have the plan of any other spliced into their own.
pub(super) fn plan_streams(
    spec: &JobSpec,
    is_stored: impl Fn(&str) -> bool,
    faults: &mut Faults,
) -> HashMap<String, LogicalPlan> {
    let context = SessionContext::new_with_state(super::session(&Channels::default()).build());
    let state = context.state();
    // A name that is taken twice is a fault of its own.
    let register = |name: &str, table| drop(context.register_table(TableReference::bare(name), table));
    let mut plans = HashMap::new();
    for source in &spec.sources {
        let Ok(columns) = source.columns() else { continue };
        let schema = format::schema(&columns);
        plans.extend(scan(&source.name, schema.clone()).ok().map(|plan| (source.name.clone(), plan)));
        register(&source.name, Arc::new(StreamTable::new(&source.name, schema)) as Arc<dyn TableProvider>);
    }
    for (index, step) in spec.steps.iter().enumerate() {
        let planned = parse(&step.sql).and_then(|statement| {
            plan(&state, statement.clone()).map_err(|error| diagnose(&error, &statement, &state, spec, index, &plans))
        });
        match planned {
            Ok(plan) => {
                if is_stored(&step.name) {
                    register(&step.name, Arc::new(StreamTable::new(&step.name, stream_schema(&plan))));
                } else {
                    register(&step.name, Arc::new(ViewTable::new(plan.clone(), None)));
                }
                plans.insert(step.name.clone(), plan);
            }
            Err(Some(message)) => faults.add(format!("spec.steps[{index}].sql"), message),
            Err(None) => {}
        }
    }
    plans
}

/// A plan that reads a stored stream whole.
pub(super) fn scan(stream: &str, schema: SchemaRef) -> Result<LogicalPlan> {
    let table = datafusion::datasource::provider_as_source(Arc::new(StreamTable::new(stream, schema)));
    LogicalPlanBuilder::scan(TableReference::bare(stream), table, None)?.build()
}

/// Every column is nullable, since the optimiser may conclude otherwise than the analyser did.
pub(super) fn stream_schema(plan: &LogicalPlan) -> SchemaRef {
    let fields = plan.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn parse(sql: &str) -> Result<Statement, Option<String>> {
    const ONE_SELECT: &str = "a step is one SELECT, and its result goes to a sink";
    if sql.len() > MAX_SQL_BYTES {
        return Err(Some("is longer than 64 KiB; split it into several steps".to_owned()));
    }
    let mut statements = DFParser::parse_sql(sql).map_err(|error| format!("{}; {ONE_SELECT}", describe(&error)))?;
    match (statements.pop_front(), statements.len()) {
        (Some(Statement::Statement(query)), 0) if matches!(*query, ast::Statement::Query(_)) => {
            Ok(Statement::Statement(query))
        }
        (_, 0) => Err(Some(format!("is not a SELECT; {ONE_SELECT}"))),
        (_, more) => Err(Some(format!("holds {} statements; {ONE_SELECT}", more + 1))),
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
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}

/// `None` where the step only suffers from a fault that is reported elsewhere.
fn diagnose(
    error: &DataFusionError,
    statement: &Statement,
    state: &SessionState,
    spec: &JobSpec,
    step: usize,
    sound: &HashMap<String, LogicalPlan>,
) -> Option<String> {
    let sources = spec.sources.iter().map(|source| source.name.as_str());
    let earlier: Vec<&str> = sources.chain(spec.steps[..step].iter().map(|step| step.name.as_str())).collect();
    let message = describe(error);
    for table in state.resolve_table_references(statement).unwrap_or_default() {
        let name = table.to_string();
        if sound.contains_key(&name) || state.table_functions().contains_key(&name) {
            continue;
        }
        return match spec.steps[step..].iter().position(|later| later.name == name) {
            _ if earlier.contains(&name.as_str()) => None,
            Some(0) => Some(format!("reads its own result `{name}`; read a source or an earlier step")),
            Some(_) => Some(format!("reads `{name}`, which comes later; move that step above this one")),
            None => Some(format!("unknown stream `{name}`; {}", suggest(&name, earlier))),
        };
    }
    if let DataFusionError::SchemaError(error, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref()
    {
        let mut names: Vec<&str> = valid_fields.iter().map(|column| column.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let qualified: Vec<String> = valid_fields.iter().map(|column| column.flat_name()).collect();
        let hint = if names.contains(&field.name.as_str()) {
            suggest(&field.flat_name(), qualified.iter().map(String::as_str))
        } else {
            suggest(&field.name, names)
        };
        return Some(format!("unknown column `{}`; {hint}", field.flat_name()));
    }
    Some(message.split_whitespace().collect::<Vec<_>>().join(" "))
}
