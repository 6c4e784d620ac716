//! Holds a query against its step's key and schema.

use datafusion::{
    arrow::datatypes::{Field, Schema, SchemaRef},
    common::{Column, Result, plan_datafusion_err, plan_err},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast},
};
use weir_checkpoint::commit::{KeyedFiles, Shape};
use weir_crds::{KeyedState, Scope, columns, suggest};
use weir_formats::types::{fits, sql_type};
use weir_protocol::{Error, refused};

use crate::{
    sql::{StreamId, StreamTable},
    state::{keyed::least_memory, panes::ROWS_OF, shape},
    steps::WaitingName,
};

#[derive(Debug)]
pub struct KeyedPlan {
    pub shape: Shape,
    pub scope: Scope,
    required: Vec<String>,
    /// Gives the key of every input row, where the step needs to know which keys have input.
    pub keys: Option<LogicalPlan>,
    pub result: LogicalPlan,
}

impl KeyedPlan {
    pub fn new(plan: LogicalPlan, settings: &KeyedState, schema: &SchemaRef) -> Result<Self> {
        let mut inputs = StreamTable::all_in(&plan);
        inputs.retain(|table| !table.is_static && !matches!(table.id, StreamId::State { .. }));
        inputs.sort_by(|a, b| a.id.cmp(&b.id));
        inputs.dedup_by(|a, b| a.id == b.id);
        let needs_keys = settings.scope == Scope::BatchKeys || settings.timeout.is_some();
        // A key that the schema lacks is a fault of its own.
        let key: Vec<&Field> = settings.key.iter().filter_map(|name| schema.field_with_name(name).ok()).collect();
        let keys = if needs_keys && !key.is_empty() { Some(input_keys(inputs, &key)?) } else { None };
        let required = columns::parse(&settings.schema).into_iter().flatten().filter(|column| column.required);
        Ok(Self {
            shape: shape::of(schema, settings.key.clone()),
            scope: settings.scope,
            required: required.map(|column| column.name).collect(),
            keys,
            result: under_schema(plan, schema)?,
        })
    }

    pub fn describe(&self) -> String {
        format!("state by {} ({:?})", self.shape.key.join(", "), self.scope)
    }

    /// The error says what the edit has changed.
    pub fn adopt_files(&self, stored: &KeyedFiles) -> Result<KeyedFiles, Error> {
        if let Some(name) = self.required.iter().find(|name| !stored.shape.columns.contains_key(*name)) {
            return Err(refused!("the new column `{name}` is NOT NULL"));
        }
        let shape = shape::evolve(&stored.shape, &self.shape, true)?;
        Ok(KeyedFiles { shape, memory_bytes: least_memory(self.scope, &stored.manifest), ..stored.clone() })
    }
}

fn input_keys(inputs: Vec<StreamTable>, key: &[&Field]) -> Result<LogicalPlan> {
    let mut all: Option<LogicalPlanBuilder> = None;
    for input in inputs {
        let columns = key.iter().map(|field| {
            let name = field.name();
            let stream = name_in_sql(&input.id);
            match input.schema.field_with_name(name) {
                Ok(found) if fits(found.data_type(), field.data_type()) => Ok(as_field(Column::new_unqualified(name), field)),
                Ok(found) => plan_err!(
                    "the key `{name}` is {} in `{stream}` and {} in state.schema; make them agree",
                    sql_type(found.data_type()),
                    sql_type(field.data_type())
                ),
                Err(_) => plan_err!(
                    "reads `{stream}`, which has no column `{name}` to tell the keys of a batch by; give it that column \
                     in an earlier step"
                ),
            }
        });
        let columns = columns.collect::<Result<Vec<Expr>>>()?;
        let keys = LogicalPlanBuilder::from(input.plan()?).project(columns)?;
        all = Some(match all {
            Some(all) => all.union(keys.build()?)?,
            None => keys,
        });
    }
    all.ok_or_else(|| plan_datafusion_err!("reads no stream, so no key ever has input; read one"))?.build()
}

/// The stream that the user has named, where a scan reads a store or a waiting copy of it.
fn name_in_sql(stream: &StreamId) -> &str {
    match stream {
        StreamId::Named(name) => WaitingName::parse(name).map_or(name, |waiting| waiting.stream),
        StreamId::Store { store, .. } => store.strip_prefix(ROWS_OF).unwrap_or(store),
        StreamId::Operator { step, .. } => step,
        StreamId::State { .. } => weir_crds::STATE_TABLE,
    }
}

fn under_schema(plan: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
    let given = plan.schema().clone();
    let columns = schema.fields().iter().map(|field| {
        let name = field.name();
        let Ok((table, found)) = given.qualified_field_with_unqualified_name(name) else {
            let hint = suggest(name, given.fields().iter().map(|field| field.name().as_str()));
            return plan_err!("gives no column `{name}`, which state.schema has; name it with AS ({hint})");
        };
        if !fits(found.data_type(), field.data_type()) {
            let found = sql_type(found.data_type());
            let declared = sql_type(field.data_type());
            return plan_err!(
                "gives `{name}` as {found}, and state.schema has {declared}; cast it, or change the schema"
            );
        }
        Ok(as_field(Column::new(table.cloned(), name), field))
    });
    let columns = columns.collect::<Result<Vec<Expr>>>()?;
    if let Some(extra) = given.fields().iter().find(|field| schema.index_of(field.name()).is_err()) {
        return plan_err!(
            "gives the column `{}`, which state.schema lacks; add it there, or leave it out",
            extra.name()
        );
    }
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// A nested value is converted when it is read back, where the names of its inner fields do not get in the way.
fn as_field(column: Column, field: &Field) -> Expr {
    let column = Expr::Column(column);
    if field.data_type().is_nested() { column } else { cast(column, field.data_type().clone()) }.alias(field.name())
}
