//! Aggregates with `DISTINCT`, which DataFusion works out in a set that cannot spill, and of one argument only.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    common::{
        DFSchema, Result, ScalarValue,
        tree_node::{Transformed, TreeNode},
    },
    functions::core::r#struct,
    logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, expr::AggregateFunction, lit, when},
};

use super::{StreamId, StreamTable, rewrite, rewrite::column};

/// Tells which aggregates a row is for: 0 for all without `DISTINCT`, and else the one of that number.
const BRANCH: &str = "weir branch";

/// A smaller batch does not make a window's stored rows fewer. So there `GROUP BY` finds the distinct values, and spills.
///
/// ```text
/// Aggregate: k, sum(n), count(DISTINCT x)        Aggregate: k, sum(n) FILTER (0), count(x) FILTER (1)
///   Scan: k, n, x                           ─▶     Union
///                                                    Scan: k, n, x, 0
///                                                    GROUP BY k, x: k, NULL, x, 1
/// ```
pub(super) fn group_stored_values(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = rewrite::nodes(plan, |node| match &node {
        LogicalPlan::Aggregate(aggregate) if can_be_grouped(aggregate) => in_branches(aggregate).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(rewritten.data)
}

fn call_of(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

fn keeps_a_set(call: &AggregateFunction) -> bool {
    call.params.distinct && ["count", "sum", "avg"].contains(&call.func.name())
}

/// No value may be computed in one branch alone, since a row that it fails on would still count in the others.
fn can_be_grouped(aggregate: &Aggregate) -> bool {
    let Some(calls) = aggregate.aggr_expr.iter().map(call_of).collect::<Option<Vec<_>>>() else { return false };
    let has_plain_inputs = |call: &&AggregateFunction| {
        let orders = call.params.order_by.iter().map(|order| &order.expr);
        call.params.args.iter().chain(call.params.filter.as_deref()).chain(orders).all(is_plain)
    };
    calls.iter().any(|call| keeps_a_set(call) && call.params.args.iter().any(Expr::any_column_refs))
        && calls.iter().all(has_plain_inputs)
        && !aggregate.group_expr.iter().any(|key| key.is_volatile() || matches!(key, Expr::GroupingSet(_)))
        && is_stored(&aggregate.input)
}

fn is_plain(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_plain(&alias.expr),
        _ => matches!(expr, Expr::Column(_) | Expr::Literal(..)),
    }
}

fn is_stored(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => projection.expr.iter().all(is_plain) && is_stored(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => is_stored(&alias.input),
        _ => StreamTable::of(plan).is_some_and(|table| matches!(table.id, StreamId::Store { .. })),
    }
}

fn in_branches(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let mut branches = Vec::new();
    let mut has_plain_calls = false;
    let mut calls = Vec::new();
    for expr in &aggregate.aggr_expr {
        let Some(mut call) = call_of(expr).cloned() else { continue };
        let mut number = 0;
        if keeps_a_set(&call) && call.params.args.iter().any(Expr::any_column_refs) {
            call.params.distinct = false;
            number = branches.len() + 1;
            let read = aggregate.group_expr.iter().chain([expr]).flat_map(Expr::column_refs);
            branches.push(branch(&aggregate.input, number, Some(read.map(|read| read.name.as_str()).collect()))?);
        }
        has_plain_calls |= number == 0;
        let is_own = column(BRANCH).eq(lit(number as i64));
        call.params.filter =
            Some(Box::new(call.params.filter.take().into_iter().fold(is_own, |own, filter| own.and(*filter))));
        calls.push(Expr::AggregateFunction(call));
    }
    if has_plain_calls {
        branches.push(branch(&aggregate.input, 0, None)?);
    }
    let first = LogicalPlanBuilder::from(branches.remove(0));
    let rows = branches.into_iter().try_fold(first, LogicalPlanBuilder::union)?.build()?;

    let mut exprs = Vec::new();
    for (expr, (table, field)) in aggregate.group_expr.iter().cloned().chain(calls).zip(aggregate.schema.iter()) {
        let unqualified = expr.unalias().transform(|part| match part {
            Expr::Column(qualified) => Ok(Transformed::yes(column(&qualified.name))),
            other => Ok(Transformed::no(other)),
        })?;
        exprs.push(unqualified.data.alias_qualified(table.cloned(), field.name()));
    }
    let calls = exprs.split_off(aggregate.group_expr.len());
    Aggregate::try_new(Arc::new(rows), exprs, calls).map(LogicalPlan::Aggregate)
}

/// The input's rows, or else the distinct values of the `grouped` columns, with nulls for the others.
fn branch(input: &LogicalPlan, number: usize, grouped: Option<HashSet<&str>>) -> Result<LogicalPlan> {
    let is_kept = |name: &str| grouped.as_ref().is_none_or(|grouped| grouped.contains(name));
    let mut rows = LogicalPlanBuilder::from(input.clone());
    if grouped.is_some() {
        let keys = input.schema().columns().into_iter().filter(|key| is_kept(&key.name));
        rows = rows.aggregate(keys.map(Expr::Column), Vec::<Expr>::new())?;
    }
    let mut values = Vec::new();
    for field in input.schema().fields() {
        let name = field.name();
        let value = if is_kept(name) { column(name) } else { lit(ScalarValue::try_from(field.data_type())?) };
        values.push(value.alias(name));
    }
    rows.project(values.into_iter().chain([lit(number as i64).alias(BRANCH)]))?.build()
}

/// `count(DISTINCT a, b)` counts the pairs in which neither is null.
pub(super) fn count_tuples(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite::expressions(plan, as_one_argument)
}

fn as_one_argument(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let arguments = match &mut expr {
        Expr::AggregateFunction(call) if call.params.distinct && call.func.name() == "count" => &mut call.params.args,
        Expr::WindowFunction(call) if call.params.distinct && call.fun.name() == "count" => &mut call.params.args,
        _ => return Ok(Transformed::no(expr)),
    };
    let has_no_null = arguments.iter().cloned().map(Expr::is_not_null).reduce(Expr::and);
    let Some(has_no_null) = has_no_null.filter(|_| arguments.len() > 1) else { return Ok(Transformed::no(expr)) };
    *arguments = vec![when(has_no_null, r#struct().call(std::mem::take(arguments))).end()?];
    Ok(Transformed::yes(expr))
}
