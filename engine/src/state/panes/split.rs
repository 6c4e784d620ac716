//! Splits a windowed query in two: what runs on each batch and is stored, and what runs on the stored panes.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    arrow::datatypes::{Field, Schema, SchemaRef},
    common::{
        JoinType, NullEquality, Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Volatility, cast, lit},
};
use weir_checkpoint::commit::{AggregateInput, PaneRuns, Shape, WindowFiles};
use weir_protocol::Timestamp;

use super::{
    label,
    partial::{Measure, Partials, ROWS, column, final_name},
};
use crate::{
    exec::{Frame, PANE, mentioned_columns, pane_field},
    sql::{StorePart, StreamId, StreamTable},
    state::shape,
};

#[derive(Debug)]
pub struct WindowPlan {
    pub frame: Frame,
    pub stores: Vec<StorePlan>,
    /// Reads the stores.
    pub result: LogicalPlan,
}

#[derive(Debug)]
pub struct StorePlan {
    /// Its name in commits.
    pub(super) name: String,
    /// Its name in plans.
    pub(super) stream: StreamId,
    pub(super) shape: Shape,
    pub(super) input: Option<AggregateInput>,
    pub(super) is_aggregate: bool,
    /// Gives the rows to store for one batch.
    pub absorb: LogicalPlan,
    /// Gives the same panes in fewer files and, where it can, fewer rows.
    pub(super) merge: LogicalPlan,
    /// Gives one row for each key: the sum of `stream`, less what is leaving it.
    pub(super) slide: Option<LogicalPlan>,
}

impl WindowPlan {
    /// A table that `is_steady` is never loaded again, so a batch may be joined with it when it arrives.
    pub fn split(step: &str, plan: LogicalPlan, frame: Frame, is_steady: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut stores: Vec<StorePlan> = Vec::new();
        let plan = plan.transform_down_with_subqueries(|node| {
            let name = if stores.is_empty() { "groups".to_owned() } else { format!("groups {}", stores.len() + 1) };
            let stream = store_id(step, &name);
            let Some((store, merged)) = aggregate_store(&node, (name, stream), frame, is_steady)? else {
                return Ok(Transformed::no(node));
            };
            stores.push(store);
            Ok(Transformed::new(merged, true, TreeNodeRecursion::Jump))
        })?;
        Self::with_rows(step, plan.data, frame, stores, &[])
    }

    /// Stores every stream as rows, with the columns that the plan names and those of `key`.
    pub fn of_rows(step: &str, plan: LogicalPlan, frame: Frame, key: &[String]) -> Result<Self> {
        Self::with_rows(step, plan, frame, Vec::new(), key)
    }

    fn with_rows(
        step: &str,
        plan: LogicalPlan,
        frame: Frame,
        mut stores: Vec<StorePlan>,
        key: &[String],
    ) -> Result<Self> {
        let mut mentioned = mentioned_columns(&plan)?;
        let mut redirected = Vec::new();
        mentioned.extend(key.iter().cloned());
        for table in StreamTable::all_in(&plan) {
            if !table.is_static && matches!(table.id, StreamId::Named(_)) && !redirected.contains(&table.id) {
                stores.push(row_store(step, &table, &mentioned)?);
                redirected.push(table.id);
            }
        }
        let result = StreamTable::redirect(plan, |table| {
            redirected.contains(&table.id).then(|| store_id(step, &rows_of(table)))
        })?;
        Ok(Self { frame, stores, result })
    }

    /// What it stores, without any rows.
    pub fn blank(&self) -> WindowFiles {
        let slides = |store: &StorePlan| {
            (store.name.clone(), PaneRuns { shape: store.shape.clone(), input: store.input.clone(), runs: Vec::new() })
        };
        WindowFiles { fired_at: Timestamp::UNIX_EPOCH, stores: self.stores.iter().map(slides).collect() }
    }

    /// Of a store's files, with their panes.
    pub fn schema_of(&self, store: &StreamId) -> Option<SchemaRef> {
        self.stores.iter().find(|known| known.stream == *store).map(|store| store.merge.schema().inner().clone())
    }

    /// Each store's name in commits, and the columns of its files.
    pub fn schemas(&self) -> impl Iterator<Item = (&str, SchemaRef)> {
        self.stores.iter().map(|store| (store.name.as_str(), store.merge.schema().inner().clone()))
    }

    /// What it keeps, in words.
    pub fn describe(&self) -> String {
        self.stores.iter().map(StorePlan::describe).collect::<Vec<_>>().join(", and ")
    }

    /// The streams and tables that it reads are in these.
    pub fn plans(&self) -> Vec<&LogicalPlan> {
        self.stores.iter().map(|store| &store.absorb).chain([&self.result]).collect()
    }
}

impl StorePlan {
    pub fn describe(&self) -> String {
        match (self.is_aggregate, &self.slide) {
            (false, _) => format!("the {}", self.name),
            (true, None) => "partial aggregates".to_owned(),
            (true, Some(_)) => "partial aggregates with running totals".to_owned(),
        }
    }
}

/// The store for `node`, and what replaces the node, if it is an aggregate that can be worked out batch by batch.
fn aggregate_store(
    node: &LogicalPlan,
    (name, stream): (String, StreamId),
    frame: Frame,
    is_steady: &dyn Fn(&str) -> bool,
) -> Result<Option<(StorePlan, LogicalPlan)>> {
    let (input, groups, calls) = match node {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.input, aggregate.group_expr.clone(), &aggregate.aggr_expr[..]),
        LogicalPlan::Distinct(Distinct::All(input)) => (input, columns(input), &[][..]),
        _ => return Ok(None),
    };
    let is_storable =
        |expr: &Expr| is_row_wise(expr) || !expr.any_column_refs() && !expr.is_volatile() && !is_nested(expr);
    if varies_by_batch(input, is_steady) != Some(true)
        || !groups.iter().all(is_storable)
        || !calls.iter().all(is_row_wise)
    {
        return Ok(None);
    }
    let mut partials = Partials::new(input.schema());
    let mut by = Vec::new();
    let mut results = Vec::new();
    for (index, group) in groups.into_iter().enumerate() {
        by.push(partials.key(&group.unalias())?.alias(format!("group {index}")));
        results.push(column(&format!("group {index}")));
    }
    for call in calls {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return Ok(None) };
        let Some(result) = partials.result(&call)? else { return Ok(None) };
        results.push(result);
    }
    let Partials { keys, measures, finals, .. } = partials;
    let key_fields = keys.iter().map(|(name, expr)| Ok(Field::new(name, expr.get_type(input.schema())?, true)));
    let measure_fields = measures.iter().map(|measure| Ok(Field::new(&measure.name, measure.data_type.clone(), true)));
    let schema = Arc::new(Schema::new(key_fields.chain(measure_fields).collect::<Result<Vec<_>>>()?));
    let stored_keys = keys.iter().map(|(name, expr)| (name, expr));
    let stored_measures = measures.iter().map(|measure| (&measure.name, &measure.partial));
    let label = label::input_of(input, stored_keys.chain(stored_measures))?;
    let names: Vec<String> = keys.iter().map(|(name, _)| name.clone()).collect();

    let finals = finals.into_iter().enumerate().map(|(index, call)| call.alias(final_name(index)));
    let restored = results.into_iter().zip(node.schema().iter()).map(|(result, (table, field))| {
        cast(result, field.data_type().clone()).alias_qualified(table.cloned(), field.name())
    });
    let merged = scan(&stream, &schema)?.aggregate(by, finals)?.project(restored)?.build()?;

    let keys: Vec<Expr> = keys.into_iter().map(|(_, expr)| expr).collect();
    let partial_calls = measures.iter().map(|measure| measure.partial.clone()).collect();
    let absorb = group(LogicalPlanBuilder::from(input.as_ref().clone()), keys, partial_calls, &schema)?;
    let regroup = |rows: LogicalPlanBuilder, names: &[String], schema: &SchemaRef| {
        group(
            rows,
            names.iter().map(|name| column(name)).collect(),
            measures.iter().map(Measure::merged).collect(),
            schema,
        )
    };
    let with_pane = with_pane(&schema);
    let merge = regroup(scan(&stream, &with_pane)?, &[&[PANE.to_owned()], &names[..]].concat(), &with_pane)?;
    let slide = (frame.is_long() && measures.iter().all(|measure| measure.subtracts)).then(|| {
        let negated = measures.iter().map(|measure| (-column(&measure.name)).alias(&measure.name));
        let negated = scan(&stream.part(StorePart::Leaving), &schema)?
            .project(names.iter().map(|name| column(name)).chain(negated))?;
        regroup(scan(&stream, &schema)?.union(negated.build()?)?, &names, &schema)
    });
    let shape = shape::of(&schema, names.clone());
    let slide = slide.transpose()?;
    Ok(Some((StorePlan { name, stream, shape, input: Some(label), is_aggregate: true, absorb, merge, slide }, merged)))
}

/// Groups `rows` into the columns of `schema`, and leaves out keys that no row stands behind.
fn group(rows: LogicalPlanBuilder, keys: Vec<Expr>, calls: Vec<Expr>, schema: &Schema) -> Result<LogicalPlan> {
    let place = |index: usize| format!("column {index}");
    let first_call = keys.len();
    let keys = keys.into_iter().enumerate().map(|(index, key)| key.alias(place(index)));
    let calls = calls.into_iter().enumerate().map(|(index, call)| call.alias(place(first_call + index)));
    let named = schema.fields().iter().enumerate();
    let named = named.map(|(index, field)| cast(column(&place(index)), field.data_type().clone()).alias(field.name()));
    rows.aggregate(keys, calls)?.project(named)?.filter(column(ROWS).gt(lit(0_i64)))?.build()
}

/// Begins the name of a store of a stream's plain rows.
pub const ROWS_OF: &str = "rows of ";

fn rows_of(table: &StreamTable) -> String {
    format!("{ROWS_OF}{}", table.id)
}

fn store_id(step: &str, store: &str) -> StreamId {
    StreamId::Store { step: step.to_owned(), store: store.to_owned(), part: StorePart::All }
}

fn row_store(step: &str, table: &StreamTable, mentioned: &HashSet<String>) -> Result<StorePlan> {
    let fields = table.schema.fields();
    let mut kept: Vec<usize> = (0..fields.len()).filter(|index| mentioned.contains(fields[*index].name())).collect();
    if kept.is_empty() {
        kept.push(0);
    }
    let schema = Arc::new(table.schema.project(&kept)?);
    let name = rows_of(table);
    let stream = store_id(step, &name);
    let columns = schema.fields().iter().map(|field| column(field.name()));
    let absorb = scan(&table.id, &table.schema)?.project(columns)?.build()?;
    let merge = scan(&stream, &with_pane(&schema))?.build()?;
    Ok(StorePlan {
        name,
        stream,
        shape: shape::of(&schema, Vec::new()),
        input: None,
        is_aggregate: false,
        absorb,
        merge,
        slide: None,
    })
}

fn scan(stream: &StreamId, schema: &SchemaRef) -> Result<LogicalPlanBuilder> {
    StreamTable::new(stream.clone(), schema.clone()).plan().map(LogicalPlanBuilder::from)
}

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn with_pane(schema: &Schema) -> SchemaRef {
    let pane = Arc::new(pane_field());
    Arc::new(Schema::new(std::iter::once(pane).chain(schema.fields().iter().cloned()).collect::<Vec<_>>()))
}

/// `Some(true)` if the plan's rows over a window are just its rows over each batch; `Some(false)` if they never change.
pub fn varies_by_batch(plan: &LogicalPlan, is_steady: &dyn Fn(&str) -> bool) -> Option<bool> {
    if let Some(table) = StreamTable::of(plan) {
        return if table.is_static { table.id.name().is_some_and(is_steady).then_some(false) } else { Some(true) };
    }
    let inputs: Vec<bool> =
        plan.inputs().into_iter().map(|input| varies_by_batch(input, is_steady)).collect::<Option<_>>()?;
    if !plan.expressions().iter().all(is_row_wise) {
        return None;
    }
    use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
    let is_per_batch = match (plan, &inputs[..]) {
        _ if !inputs.contains(&true) => return Some(false),
        (
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_),
            _,
        ) => true,
        (LogicalPlan::Union(_), _) => !inputs.contains(&false),
        // These stand for INTERSECT ALL and EXCEPT ALL, which count repeats over the whole window.
        (LogicalPlan::Join(join), _) if join.null_equality == NullEquality::NullEqualsNull => false,
        (LogicalPlan::Join(join), [true, false]) => matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti),
        (LogicalPlan::Join(join), [false, true]) => matches!(join.join_type, Inner | Right | RightSemi | RightAnti),
        _ => false,
    };
    is_per_batch.then_some(true)
}

/// Whether the value depends on the row alone, and so is the same whenever it is worked out.
pub fn is_row_wise(expr: &Expr) -> bool {
    let changes = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
    };
    !is_nested(expr) && !expr.exists(changes).unwrap_or(true)
}

pub fn is_nested(expr: &Expr) -> bool {
    use Expr::{Exists, GroupingSet, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    let is_nested = |expr: &Expr| {
        Ok(matches!(
            expr,
            Exists(_)
                | InSubquery(_)
                | ScalarSubquery(_)
                | SetComparison(_)
                | OuterReferenceColumn(..)
                | GroupingSet(_)
        ))
    };
    expr.exists(is_nested).unwrap_or(true)
}
