//! Puts guards into an optimised plan, and brings the rows' ids up to them.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    arrow::datatypes::{DataType, Field, Schema},
    common::{
        Column, DFSchema, JoinType, Result, ScalarValue, internal_datafusion_err,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    datasource::provider_as_source,
    logical_expr::{
        Expr, Filter, LogicalPlan, Projection, TableScan, Union, expr_rewriter::NamePreserver, lit, utils::merge_schema,
    },
};

use super::{Exploded, GuardSpec, GuardedValue, ROW_ID, fallible::can_fail, node::guarded};
use crate::{
    exec::count::counted_step,
    sql::{StreamId, StreamTable, with_true_schema},
};

#[derive(Clone, Copy, Debug)]
pub struct Guarding<'a> {
    /// The step of the plan's root.
    pub step: &'a str,
    /// Whether that step stores the result.
    pub is_stored: bool,
    /// Whether the result is to have ids, in a last column, where its rows have them.
    pub wants_ids: bool,
    /// Guards the conditions of inner joins too. That is slower, since every pair of rows is then made before it is judged.
    pub guards_conditions: bool,
}

pub fn add_guards(plan: &LogicalPlan, guarding: Guarding<'_>) -> Result<LogicalPlan> {
    let traced = Rewriter::default().visit(plan, guarding)?;
    if traced.ids.is_empty() {
        return Ok(traced.plan);
    }
    let id = traced.only_id().map(|id| id_column(id).alias(ROW_ID));
    project(traced.plan, columns(plan.schema()).chain(id))
}

/// Stands among the ids behind a value that a window function has computed from other rows. Real ones count from 1.
const OTHER_ROWS: usize = 0;

/// A plan with the columns that it had, and with columns of ids anywhere among them.
struct Traced {
    plan: LogicalPlan,
    /// The numbers of its columns of ids.
    ids: BTreeSet<usize>,
    /// For each of its columns, the ids of the rows that it is computed from.
    behind: Vec<BTreeSet<usize>>,
    is_changed: bool,
    /// Whether an aggregate of the present step lies beneath.
    has_results: bool,
    has_stream: bool,
}

impl Traced {
    fn only_id(&self) -> Option<usize> {
        only(&self.ids)
    }

    /// `None` if it has no such column.
    fn behind(&self, column: &Column) -> Option<&BTreeSet<usize>> {
        self.behind.get(self.plan.schema().maybe_index_of_column(column)?)
    }

    fn behind_all(&self, expr: &Expr) -> BTreeSet<usize> {
        expr.column_refs().into_iter().filter_map(|column| self.behind(column)).flatten().copied().collect()
    }

    /// If a value comes from a table or from state, the row that has met it is to blame.
    fn blamed_for(&self, expr: &Expr) -> Option<usize> {
        let behind = self.behind_all(expr);
        if behind.contains(&OTHER_ROWS) { None } else { only(&behind).or(self.only_id()) }
    }
}

/// Leaves out the ids that a plan no longer has.
fn among(behind: &BTreeSet<usize>, ids: &BTreeSet<usize>) -> BTreeSet<usize> {
    behind.iter().copied().filter(|id| *id == OTHER_ROWS || ids.contains(id)).collect()
}

fn only(ids: &BTreeSet<usize>) -> Option<usize> {
    if ids.len() == 1 { ids.first().copied() } else { None }
}

#[derive(Default)]
struct Rewriter {
    /// Numbers the columns that it adds, so that their names are unique in the plan.
    added: usize,
}

impl Rewriter {
    fn next_number(&mut self) -> usize {
        self.added += 1;
        self.added
    }

    fn visit<'a>(&mut self, node: &'a LogicalPlan, mut guarding: Guarding<'a>) -> Result<Traced> {
        if let Some(lifted) = lift_condition(node, guarding)? {
            return self.visit(&lifted, guarding);
        }
        let step = counted_step(node);
        if let Some(step) = step {
            guarding = Guarding { step, is_stored: false, ..guarding };
        }
        if node.inputs().is_empty() {
            return self.visit_leaf(node, guarding.wants_ids);
        }
        let is_aggregate = matches!(node, LogicalPlan::Aggregate(_));
        let wants_ids = has_work_for_guard(node) || guarding.wants_ids && !is_aggregate;
        let inputs = node.inputs().into_iter().map(|input| self.visit(input, Guarding { wants_ids, ..guarding }));
        let inputs = inputs.collect::<Result<Vec<Traced>>>()?;
        let has_results = step.is_none() && (is_aggregate || inputs.iter().any(|input| input.has_results));
        let has_stream = inputs.iter().any(|input| input.has_stream);
        if !has_work_for_guard(node) && !inputs.iter().any(|input| input.is_changed) {
            return Ok(Traced { has_results, has_stream, ..unchanged(node) });
        }

        let rebuilt = match node {
            LogicalPlan::Union(union) => self.rebuild_union(union, inputs)?,
            _ => self.rebuild(node, inputs, guarding)?,
        };
        let Traced { mut plan, mut ids, mut behind, .. } = rebuilt;
        if !guarding.wants_ids {
            ids.clear();
        }
        // What the node has merely passed on from its guard, or from a scan, is of no use above.
        if plan.schema().fields().len() > node.schema().fields().len() + ids.len() {
            let kept: Vec<Expr> = columns(node.schema()).chain(ids.iter().copied().map(id_column)).collect();
            let place = |kept: &Expr| plan.schema().maybe_index_of_column(kept.try_as_col()?);
            behind = kept
                .iter()
                .map(|kept| place(kept).map(|place| among(&behind[place], &ids)).unwrap_or_default())
                .collect();
            plan = project(plan, kept)?;
        }
        Ok(Traced { plan, ids, behind, is_changed: true, has_results, has_stream })
    }

    fn visit_leaf(&mut self, node: &LogicalPlan, wants_ids: bool) -> Result<Traced> {
        let (LogicalPlan::TableScan(scan), Some(table)) = (node, StreamTable::of(node)) else {
            return Ok(unchanged(node));
        };
        let has_stream = !table.is_static;
        if !wants_ids || !has_stream || matches!(table.id, StreamId::State { .. }) {
            return Ok(Traced { has_stream, ..unchanged(node) });
        }
        let width = table.schema.fields().len();
        let mut projection = scan.projection.clone().unwrap_or_else(|| (0..width).collect());
        projection.push(width);
        let id_field = Arc::new(Field::new(ROW_ID, DataType::UInt64, true));
        let schema = Arc::new(Schema::new(table.schema.fields().iter().cloned().chain([id_field]).collect::<Vec<_>>()));
        let projected = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &schema.project(&projection)?)?;
        let scan = LogicalPlan::TableScan(TableScan {
            source: provider_as_source(Arc::new(StreamTable { schema, ..table })),
            projection: Some(projection),
            projected_schema: Arc::new(projected),
            ..scan.clone()
        });
        let id = self.next_number();
        let plan = project(scan, columns(node.schema()).chain([column(ROW_ID).alias(id_name(id))]))?;
        Ok(Traced { has_stream, ..all_from(plan, id) })
    }

    /// Ids tell their own stream, so those of all branches share a column.
    fn rebuild_union(&mut self, union: &Union, inputs: Vec<Traced>) -> Result<Traced> {
        let has_ids = inputs.iter().any(|input| !input.ids.is_empty());
        let id = self.next_number();
        let mut branches = Vec::new();
        let mut from_other_rows = BTreeSet::new();
        for (input, before) in inputs.into_iter().zip(&union.inputs) {
            let is_from_other_rows =
                |column: &Column| input.behind(column).is_some_and(|ids| ids.contains(&OTHER_ROWS));
            let places = before.schema().columns().into_iter().enumerate();
            from_other_rows.extend(places.filter(|(_, column)| is_from_other_rows(column)).map(|(place, _)| place));
            let branch = if has_ids {
                let own = input.only_id().map_or(lit(ScalarValue::UInt64(None)), id_column);
                project(input.plan, columns(before.schema()).chain([own.alias(id_name(id))]))?
            } else {
                input.plan
            };
            branches.push(Arc::new(branch));
        }
        let mut schema = union.schema.clone();
        if has_ids {
            let id_field = Schema::new(vec![Field::new(id_name(id), DataType::UInt64, true)]);
            schema = Arc::new(schema.join(&DFSchema::try_from(id_field)?)?);
        }
        let plan = with_true_schema(LogicalPlan::Union(Union { inputs: branches, schema }))?;
        let mut traced = if has_ids { all_from(plan, id) } else { unchanged(&plan) };
        for place in from_other_rows {
            traced.behind[place].insert(OTHER_ROWS);
        }
        Ok(traced)
    }

    /// Gives the node its new inputs, each beneath a guard if it needs one.
    fn rebuild(&mut self, node: &LogicalPlan, inputs: Vec<Traced>, guarding: Guarding<'_>) -> Result<Traced> {
        let mut guards: Vec<Hoisted<'_>> = inputs.iter().map(Hoisted::new).collect();
        let mut rebuilt = match (node.clone(), &mut guards[..]) {
            (LogicalPlan::Join(mut join), [left, right]) => {
                for (left_key, right_key) in &mut join.on {
                    *left_key = left.hoist(left_key.clone(), self)?;
                    *right_key = right.hoist(right_key.clone(), self)?;
                }
                LogicalPlan::Join(join)
            }
            (LogicalPlan::Unnest(unnest), [guard]) => {
                guard.exploded = Exploded::of(&unnest);
                LogicalPlan::Unnest(unnest)
            }
            (node, [guard]) if has_work_for_guard(&node) => {
                guard.merges_volatile = !matches!(node, LogicalPlan::Projection(_));
                guard.is_filter = matches!(node, LogicalPlan::Filter(_));
                let names = NamePreserver::new(&node);
                let mut under_its_name = |expr: Expr| {
                    let name = names.save(&expr);
                    Ok(Transformed::yes(name.restore(guard.hoist(expr, self)?)))
                };
                let hoisted = node.map_expressions(|expr| match expr {
                    Expr::GroupingSet(_) => expr.map_children(&mut under_its_name),
                    _ => under_its_name(expr),
                });
                hoisted?.data
            }
            (node, _) => node,
        };
        let mut ids: BTreeSet<usize> = inputs.iter().flat_map(|input| &input.ids).copied().collect();
        if let LogicalPlan::Projection(projection) = &mut rebuilt {
            projection.expr.extend(ids.iter().copied().map(id_column));
        }
        let mut guards = guards.into_iter();
        let rebuilt = rebuilt.map_children(|_| {
            let guard = guards.next().ok_or_else(|| internal_datafusion_err!("a node has gained an input"))?;
            guard.finish(guarding).map(Transformed::yes)
        })?;
        let plan = rebuilt.data.recompute_schema()?;

        // An aggregate drops them, and a semi join those of one side.
        ids.retain(|id| plan.schema().has_column_with_unqualified_name(&id_name(*id)));
        let mut behind: Vec<BTreeSet<usize>> = match node {
            LogicalPlan::Projection(projection) => {
                projection.expr.iter().map(|expr| inputs[0].behind_all(expr)).collect()
            }
            LogicalPlan::SubqueryAlias(_) => inputs[0].behind.clone(),
            _ => {
                let passed_on = |column: &Column| inputs.iter().find_map(|input| input.behind(column));
                let new =
                    if matches!(node, LogicalPlan::Window(_)) { BTreeSet::from([OTHER_ROWS]) } else { ids.clone() };
                plan.schema().columns().iter().map(|column| among(passed_on(column).unwrap_or(&new), &ids)).collect()
            }
        };
        behind.resize(plan.schema().fields().len(), BTreeSet::new());
        Ok(Traced { ids, behind, ..unchanged(&plan) })
    }
}

/// The expressions that are moved into one guard.
struct Hoisted<'a> {
    input: &'a Traced,
    exprs: Vec<Expr>,
    values: Vec<GuardedValue>,
    /// A key that stands in several grouping sets is one column, even if it calls `random()`.
    merges_volatile: bool,
    is_filter: bool,
    exploded: Option<Exploded>,
}

impl<'a> Hoisted<'a> {
    fn new(input: &'a Traced) -> Self {
        Self { input, exprs: Vec::new(), values: Vec::new(), merges_volatile: false, is_filter: false, exploded: None }
    }

    /// Takes whole values and never parts of one, since a `CASE` or an `AND` may spare a part the rows that it fails on.
    fn hoist(&mut self, expr: Expr, rewriter: &mut Rewriter) -> Result<Expr> {
        let schema = self.input.plan.schema();
        let hoisted = expr.transform_down(|expr| match expr {
            Expr::Alias(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => Ok(Transformed::no(expr)),
            value if can_fail(&value, schema) => {
                Ok(Transformed::new(self.column_for(value, rewriter), true, TreeNodeRecursion::Jump))
            }
            value => Ok(Transformed::new(value, false, TreeNodeRecursion::Jump)),
        })?;
        Ok(hoisted.data)
    }

    fn column_for(&mut self, value: Expr, rewriter: &mut Rewriter) -> Expr {
        if (self.merges_volatile || !value.is_volatile())
            && let Some(place) = self.exprs.iter().position(|known| *known == value)
        {
            return column(&self.values[place].column);
        }
        let name = format!("weir value {}", rewriter.next_number());
        self.values.push(GuardedValue { column: name.clone(), blames: self.input.blamed_for(&value).map(id_name) });
        self.exprs.push(value);
        column(&name)
    }

    fn finish(mut self, guarding: Guarding<'_>) -> Result<LogicalPlan> {
        let Traced { plan, has_stream, .. } = self.input;
        let has_results =
            self.input.has_results || self.exprs.iter().any(|expr| self.input.behind_all(expr).contains(&OTHER_ROWS));
        match &mut self.exploded {
            Some(exploded) => exploded.blames = self.input.only_id().map(id_name),
            None if self.exprs.is_empty() => return Ok(plan.clone()),
            None => {}
        }
        let spec = GuardSpec {
            step: guarding.step.to_owned(),
            values: self.values,
            exploded: self.exploded,
            has_results,
            is_filter: self.is_filter,
            may_drop_unnamed: *has_stream && !(has_results && guarding.is_stored),
            ..GuardSpec::default()
        };
        guarded(plan.clone(), self.exprs, spec)
    }
}

fn has_work_for_guard(node: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    match node {
        P::Join(join) => join
            .on
            .iter()
            .any(|(left, right)| can_fail(left, join.left.schema()) || can_fail(right, join.right.schema())),
        P::Unnest(unnest) => Exploded::of(unnest).is_some(),
        P::Projection(_) | P::Filter(_) | P::Aggregate(_) | P::Window(_) | P::Sort(_) => {
            node.expressions().iter().any(|expr| can_fail(expr, node.inputs()[0].schema()))
        }
        _ => false,
    }
}

/// Makes the condition of an inner join a filter above it, where a guard can get at it.
fn lift_condition(node: &LogicalPlan, guarding: Guarding<'_>) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Join(join) = node else { return Ok(None) };
    let Some(condition) = &join.filter else { return Ok(None) };
    if !guarding.guards_conditions
        || join.join_type != JoinType::Inner
        || !can_fail(condition, &merge_schema(&node.inputs()))
    {
        return Ok(None);
    }
    let mut pairs = join.clone();
    pairs.filter = None;
    Filter::try_new(condition.clone(), Arc::new(LogicalPlan::Join(pairs)))
        .map(|filter| Some(LogicalPlan::Filter(filter)))
}

fn unchanged(plan: &LogicalPlan) -> Traced {
    let behind = vec![BTreeSet::new(); plan.schema().fields().len()];
    Traced {
        plan: plan.clone(),
        ids: BTreeSet::new(),
        behind,
        is_changed: false,
        has_results: false,
        has_stream: false,
    }
}

fn all_from(plan: LogicalPlan, id: usize) -> Traced {
    let ids = BTreeSet::from([id]);
    let behind = vec![ids.clone(); plan.schema().fields().len()];
    Traced { plan, ids, behind, is_changed: true, has_results: false, has_stream: false }
}

fn project(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn id_name(id: usize) -> String {
    format!("{ROW_ID} {id}")
}

fn id_column(id: usize) -> Expr {
    column(&id_name(id))
}
