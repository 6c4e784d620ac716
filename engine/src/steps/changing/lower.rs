//! Cuts a query into operators, and the plain queries between them.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field, Schema, SchemaRef},
    common::{DFSchema, Result, plan_datafusion_err, plan_err},
    functions_aggregate::expr_fn::sum,
    logical_expr::{Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Projection, Union, cast, lit, when},
};
use weir_formats::types::sql_type;

use super::{
    Input,
    aggregate::union_of_sets,
    keys::{self, Key, origin_of},
    recompute::is_always_one,
};
use crate::{
    sql::{StreamId, StreamTable, project},
    state::{
        changes::{Kind, Operator, WEIGHT, stored_type},
        panes::{column, columns, is_row_wise},
    },
};

/// A node's changes in one round.
#[derive(Clone)]
pub(super) struct Changes {
    /// It has the node's own columns, and then a weight.
    pub plan: LogicalPlan,
    pub keys: Vec<Key>,
    /// No row ever goes.
    pub only_grows: bool,
    /// No row both comes and goes in a round.
    pub is_net: bool,
}

impl Changes {
    pub fn own(&self) -> Vec<Expr> {
        let mut own = columns(&self.plan);
        own.pop();
        own
    }

    pub fn weight(&self) -> Expr {
        weight_of(&self.plan)
    }

    /// For an operator that keeps all its columns.
    pub fn feed(&self, key: Vec<Expr>) -> Feed {
        Feed { rows: self.plan.clone(), key, others: self.own(), weight: self.weight() }
    }
}

/// One input of an operator.
pub(super) struct Feed {
    pub rows: LogicalPlan,
    /// From [`routable`].
    pub key: Vec<Expr>,
    pub others: Vec<Expr>,
    pub weight: Expr,
}

#[derive(Debug)]
pub(super) struct Planned {
    pub operator: Operator,
    pub inputs: Vec<LogicalPlan>,
    /// In words.
    pub keeps: String,
    pub is_bounded: bool,
    /// As commits store it.
    pub layout: Vec<String>,
}

/// Which rows a query sees.
#[derive(Clone, Copy)]
pub(super) enum Reach<'a> {
    Batch,
    All,
    /// All so far, and they come in the order of this column.
    InOrder(&'a str),
}

pub(super) struct Lowering<'a> {
    step: &'a str,
    pub reach: Reach<'a>,
    input: Input<'a>,
    pub operators: Vec<Planned>,
    weights: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(step: &'a str, reach: Reach<'a>, input: Input<'a>) -> Self {
        Self { step, reach, input, operators: Vec::new(), weights: 0 }
    }

    /// The changes are net, and have these names.
    pub fn lower_all(&mut self, query: &LogicalPlan, names: Vec<String>) -> Result<Changes> {
        let changes = self.lower(query)?;
        let mut plan = named(changes.plan.clone(), names.clone())?;
        if !changes.is_net && !changes.only_grows {
            let total = sum(column(WEIGHT)).alias("weir total");
            let net = LogicalPlanBuilder::from(plan).aggregate(names.iter().map(|name| column(name)), [total])?;
            plan = named(net.filter(column("weir total").not_eq(lit(0_i64)))?.build()?, names)?;
        }
        Ok(Changes { plan, is_net: true, ..changes })
    }

    pub fn lower(&mut self, node: &LogicalPlan) -> Result<Changes> {
        if StreamTable::are_static(node) {
            return plan_err!("has a result, or a branch of a UNION, that comes from no stream; join that with one");
        }
        if let LogicalPlan::Aggregate(aggregate) = node
            && let [Expr::GroupingSet(sets)] = &aggregate.group_expr[..]
        {
            return self.lower(&union_of_sets(aggregate, sets)?);
        }
        if !node.expressions().iter().all(is_row_wise) {
            return plan_err!(
                "has now(), random() or their like, which have no incremental form; work the value out in an earlier \
                 step over plain rows, and for a sliding period use a `window`"
            );
        }
        if let Some(table) = StreamTable::of(node) {
            return self.scan(node, table);
        }
        match node {
            LogicalPlan::Projection(projection) => {
                let input = self.lower(&projection.input)?;
                let below = projection.input.schema();
                let copies = |place: usize| -> Vec<usize> {
                    (0..projection.expr.len())
                        .filter(|at| origin_of(&projection.expr[*at], below) == Some(place))
                        .collect()
                };
                let is_kept = |place| !copies(place).is_empty() || is_always_one(&projection.input, place);
                Ok(Changes {
                    keys: keys::through(&input.keys, copies),
                    is_net: input.is_net && (0..below.fields().len()).all(is_kept),
                    only_grows: input.only_grows,
                    plan: self.restore(node.schema(), input.plan.clone(), projection.expr.clone(), input.weight())?,
                })
            }
            LogicalPlan::Filter(filter) => {
                let input = match filter.input.as_ref() {
                    LogicalPlan::Window(window) => self.window(window, Some(&filter.predicate))?,
                    // One that only leaves columns out must not hide the condition from the window.
                    LogicalPlan::Projection(Projection { expr, input, .. })
                        if matches!(**input, LogicalPlan::Window(_))
                            && expr.iter().all(|part| part.try_as_col().is_some()) =>
                    {
                        return self.lower(&project(
                            filtered(input.as_ref().clone(), filter.predicate.clone())?,
                            expr.clone(),
                        )?);
                    }
                    input => self.lower(input)?,
                };
                Ok(Changes { plan: filtered(input.plan.clone(), filter.predicate.clone())?, ..input })
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let input = self.lower(&alias.input)?;
                Ok(Changes {
                    plan: self.restore(node.schema(), input.plan.clone(), input.own(), input.weight())?,
                    ..input
                })
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.lower(&sort.input),
            LogicalPlan::Unnest(unnest) => {
                let input = self.lower(&unnest.input)?;
                let rows = node.with_new_exprs(Vec::new(), vec![input.plan.clone()])?;
                let plan = self.restore(node.schema(), rows, columns(node), input.weight())?;
                Ok(Changes { plan, keys: Vec::new(), only_grows: input.only_grows, is_net: false })
            }
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join) => self.join(node, join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window, None),
            LogicalPlan::Limit(limit) => self.limit(limit),
            _ => plan_err!("has a part with no incremental form ({}); move it to another step", node.display()),
        }
    }

    fn scan(&mut self, node: &LogicalPlan, table: StreamTable) -> Result<Changes> {
        let changing = table.id.name().and_then(self.input);
        let schema = if changing.is_some() { weighted(&table.schema) } else { table.schema.clone() };
        let names = || node.schema().fields().iter().map(|field| field.name());
        let rows = StreamTable::new(table.id.clone(), schema).plan()?;
        let weight = if changing.is_some() { column(WEIGHT) } else { lit(1_i64) };
        let kept = |place: usize| Vec::from_iter(names().position(|name| name == table.schema.field(place).name()));
        Ok(Changes {
            plan: self.restore(node.schema(), rows, names().map(|name| column(name)).collect(), weight)?,
            keys: changing.map(|changing| keys::through(&changing.keys, kept)).unwrap_or_default(),
            only_grows: changing.is_none_or(|changing| changing.only_grows),
            is_net: names().count() == table.schema.fields().len(),
        })
    }

    fn union(&mut self, union: &Union) -> Result<Changes> {
        let mut only_grows = true;
        let mut branches = Vec::new();
        for input in &union.inputs {
            let branch = self.lower(input)?;
            only_grows &= branch.only_grows;
            branches.push(Arc::new(named(branch.plan, (0..union.schema.fields().len()).map(name_of).collect())?));
        }
        let rows = LogicalPlan::Union(Union::try_new_with_loose_types(branches)?);
        let own = (0..union.schema.fields().len()).map(|place| column(&name_of(place))).collect();
        let plan = self.restore(&union.schema, rows, own, column(WEIGHT))?;
        Ok(Changes { plan, keys: Vec::new(), only_grows, is_net: false })
    }

    /// Gives `own` the names and the types of `schema`, and the weight a name that no other has.
    pub fn restore(
        &mut self,
        schema: &DFSchema,
        rows: LogicalPlan,
        own: Vec<Expr>,
        weight: Expr,
    ) -> Result<LogicalPlan> {
        let mut restored = as_columns_of(schema, &rows, own)?;
        self.weights += 1;
        restored.push(weight.alias(format!("{WEIGHT} {}", self.weights)));
        project(rows, restored)
    }

    /// Only a `continuous` step may have `what`.
    pub fn check_continuous(&self, what: &str) -> Result<()> {
        match self.reach {
            Reach::All => Ok(()),
            Reach::Batch => plan_err!(
                "has {what} over a changing stream, and sees one batch; give the step `continuous: {{}}`, or read the \
                 stream's changes as plain rows, from its name with `_changes`"
            ),
            Reach::InOrder(_) => plan_err!(
                "has {what}, and continuous.eventTime gives each row once, with its functions OVER time and its joins FOR SYSTEM_TIME AS OF; move that to \
                 another step, or remove eventTime"
            ),
        }
    }

    /// Returns the scans of the operator's outputs, which have columns of these types and a weight.
    pub fn add(
        &mut self,
        kind: Kind,
        keeps: String,
        feeds: Vec<Feed>,
        outputs: Vec<Vec<DataType>>,
    ) -> Result<Vec<LogicalPlan>> {
        let number = self.operators.len();
        if number > usize::from(u8::MAX) {
            return plan_err!("has over 256 parts that keep state; split it into several steps");
        }
        let key_width = feeds[0].key.len();
        let is_one_key = feeds[0].key.iter().all(|part| !part.any_column_refs());
        let mut inputs = Vec::new();
        let mut schemas = Vec::new();
        for Feed { rows, key, others, weight } in feeds {
            let mut values = Vec::new();
            let mut types = Vec::new();
            for (place, value) in key.into_iter().chain(others).enumerate() {
                let stored = storable(&value.get_type(rows.schema())?)?;
                values.push(in_type(value, &stored, &rows)?.alias(name_of(place)));
                types.push(stored);
            }
            values.push(weight.alias(WEIGHT));
            inputs.push(project(rows, values)?);
            schemas.push(schema_of(&types)?);
        }
        let is_bounded = is_one_key
            && match &kind {
                Kind::Group { accumulators, retracts, .. } => {
                    !accumulators.iter().any(|each| each.counts_values(*retracts))
                }
                Kind::Partitions { first, retracts, .. } => first.is_some() && !retracts,
                Kind::Top { retracts, .. } => !retracts,
                Kind::Join { .. }
                | Kind::Trailing { .. }
                | Kind::Sessions { .. }
                | Kind::AsOf
                | Kind::Replace
                | Kind::Upsert { .. } => false,
            };
        let outputs = outputs.iter().map(|types| schema_of(types)).collect::<Result<_>>()?;
        let operator = Operator { kind, key_width, inputs: schemas, outputs };
        let types = operator.inputs.iter().flat_map(|schema| schema.fields()).map(|field| sql_type(field.data_type()));
        let layout = std::iter::once(operator.label()).chain(types).collect();
        let scan = |(output, schema): (usize, &SchemaRef)| {
            StreamTable::new(StreamId::Operator { step: self.step.to_owned(), number, output }, schema.clone()).plan()
        };
        let scans = operator.outputs.iter().enumerate().map(scan).collect();
        self.operators.push(Planned { operator, inputs, keeps, is_bounded, layout });
        scans
    }
}

/// Rows reach their owners by the flat parts of their key, so one without any gains a constant, in front.
pub(super) fn routable(mut key: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
    if types_of(&key, schema)?.iter().all(DataType::is_nested) {
        key.insert(0, lit(0_i64));
    }
    Ok(key)
}

pub(super) fn types_of(values: &[Expr], schema: &DFSchema) -> Result<Vec<DataType>> {
    values.iter().map(|value| value.get_type(schema)).collect()
}

/// As in " by a, b".
pub(super) fn by(key: &[Expr]) -> String {
    let names: Vec<String> = key.iter().map(|part| part.human_display().to_string()).collect();
    if names.is_empty() { String::new() } else { format!(" by {}", names.join(", ")) }
}

pub(super) fn weighted(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().cloned().chain([Arc::new(Field::new(WEIGHT, DataType::Int64, true))]);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn weight_of(plan: &LogicalPlan) -> Expr {
    columns(plan).pop().unwrap_or(lit(1_i64))
}

/// The plan's columns under these names, and its last as the weight.
pub(super) fn named(plan: LogicalPlan, names: Vec<String>) -> Result<LogicalPlan> {
    let names = names.into_iter().chain([WEIGHT.to_owned()]);
    let renamed = columns(&plan).into_iter().zip(names).map(|(column, name)| column.alias(name)).collect();
    project(plan, renamed)
}

pub(super) fn as_columns_of(schema: &DFSchema, rows: &LogicalPlan, values: Vec<Expr>) -> Result<Vec<Expr>> {
    let restored = values.into_iter().zip(schema.iter()).map(|(value, (table, field))| {
        Ok(in_type(value, field.data_type(), rows)?.alias_qualified(table.cloned(), field.name()))
    });
    restored.collect()
}

/// A nested value is converted when its file is read, where the names of its inner fields do not get in the way.
pub(super) fn in_type(value: Expr, data_type: &DataType, rows: &LogicalPlan) -> Result<Expr> {
    let value = value.unalias_nested().data;
    let found = value.get_type(rows.schema())?;
    let is_as_it_is = found.is_nested() && data_type.is_nested() || found == *data_type;
    Ok(if is_as_it_is { value } else { cast(value, data_type.clone()) })
}

pub(super) fn filtered(input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter)
}

/// Of a column of an operator's input or output.
pub(super) fn name_of(place: usize) -> String {
    format!("column {place}")
}

fn storable(data_type: &DataType) -> Result<DataType> {
    stored_type(data_type).ok_or_else(|| {
        plan_datafusion_err!(
            "would have to keep values of the type {}; cast them to a number or a STRING",
            sql_type(data_type)
        )
    })
}

fn schema_of(types: &[DataType]) -> Result<SchemaRef> {
    let fields =
        types.iter().enumerate().map(|(place, data_type)| Ok(Field::new(name_of(place), storable(data_type)?, true)));
    Ok(weighted(&Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// Columns that fail where a call's arguments would. They stop a bad row before it is kept, and shapes others' results.
pub(super) fn trials(arguments: &[Expr], filter: Option<&Expr>) -> Result<Vec<Expr>> {
    let may_fail = |value: &&Expr| is_row_wise(value) && value.any_column_refs() && value.try_as_col().is_none();
    let trial = |value: &Expr| match filter {
        Some(filter) => when(filter.clone(), value.clone().is_null()).end(),
        None => Ok(value.clone().is_null()),
    };
    if filter.is_some_and(|filter| !is_row_wise(filter)) {
        return Ok(Vec::new());
    }
    arguments
        .iter()
        .filter(may_fail)
        .map(trial)
        .chain(filter.iter().copied().filter(may_fail).cloned().map(Ok))
        .collect()
}
