//! Subqueries that aggregate without `GROUP BY`, and so have a row even where the outer row matches nothing.
//!
//! Only the aggregates are joined to the outer rows. What the subquery makes of them, and its `HAVING`, is then worked
//! out on the joined row, where a missing match reads as the aggregates of no rows.

use datafusion::{
    common::{
        Column, JoinType, Result, internal_err, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    functions::core::expr_fn::coalesce,
    logical_expr::{
        Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, when,
    },
    optimizer::decorrelate::PullUpCorrelatedExpr,
};

use super::{correlation::WRITE_A_JOIN, rewrite::column};

/// The subquery's one row, in terms of the outer rows' columns.
pub(super) struct Total {
    columns: Vec<Expr>,
    having: Option<Expr>,
}

impl Total {
    /// `join` gives the aggregate's results as columns of the outer rows.
    pub fn of(rows: &LogicalPlan, join: &mut impl FnMut(&Aggregate) -> Result<Vec<Expr>>) -> Result<Self> {
        if let LogicalPlan::Aggregate(aggregate) = rows {
            return Ok(Self { columns: join(aggregate)?, having: None });
        }
        let input = rows.inputs()[0];
        let Self { columns, having } = Self::of(input, join)?;
        let inline = |expr: &Expr| {
            let inlined = expr.clone().transform_up(|part| match part {
                Expr::Column(own) => Ok(Transformed::yes(columns[input.schema().index_of_column(&own)?].clone())),
                Expr::OuterReferenceColumn(_, outer) => Ok(Transformed::yes(Expr::Column(outer))),
                Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
                _ => Ok(Transformed::no(part)),
            });
            inlined.map(|inlined| inlined.data)
        };
        Ok(match rows {
            LogicalPlan::Projection(projection) => {
                Self { columns: projection.expr.iter().map(inline).collect::<Result<_>>()?, having }
            }
            LogicalPlan::Filter(filter) => {
                let having = having.into_iter().fold(inline(&filter.predicate)?, Expr::and);
                Self { columns, having: Some(having) }
            }
            _ => Self { columns, having },
        })
    }

    pub fn exists(&self) -> Expr {
        self.having.clone().map_or(lit(true), Expr::is_true)
    }

    pub fn value(&self) -> Result<Expr> {
        let value = self.columns[0].clone();
        self.having.clone().map_or(Ok(value.clone()), |having| when(having, value).end())
    }
}

/// Gives each of the `outer` rows the aggregates of its `rows`, and returns them. `name` is new to the plan.
pub(super) fn join_aggregate(
    outer: &mut LogicalPlan,
    rows: &LogicalPlan,
    calls: &[Expr],
    name: &str,
) -> Result<Vec<Expr>> {
    let mut pull_up = PullUpCorrelatedExpr::new();
    let rows = rows.clone().rewrite(&mut pull_up)?.data;
    if !pull_up.can_pull_up || calls.iter().any(Expr::contains_outer) {
        return plan_err!("has a subquery that refers to the outer row outside its WHERE; {WRITE_A_JOIN}");
    }
    let is_inner = |column: &&Column| rows.schema().has_column(column);
    let is_all_inner = |expr: &Expr| expr.column_refs().iter().all(is_inner);
    let is_all_outer =
        |expr: &Expr| expr.column_refs().iter().all(|column| !is_inner(column) && outer.schema().has_column(column));
    let mut keys = Vec::new();
    let mut conditions = Vec::new();
    for condition in pull_up.join_filters {
        let (inner, operator, other) = match condition {
            _ if is_all_outer(&condition) => {
                conditions.push(condition);
                continue;
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_all_inner(&left) && is_all_outer(&right) => {
                (left, op, right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_all_inner(&right) && is_all_outer(&left) => {
                (right, op, left)
            }
            _ => return refuse_inequality(),
        };
        if !matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom) {
            return refuse_inequality();
        }
        let key = format!("{name} key {}", keys.len());
        conditions.push(binary_expr(*other, operator, column(&key)));
        keys.push(inner.alias(key));
    }

    let mut named_calls = Vec::new();
    let mut results = Vec::new();
    for (index, call) in calls.iter().enumerate() {
        let call = call.clone().unalias_nested().data;
        let Expr::AggregateFunction(function) = &call else { return internal_err!("{call} is no aggregate") };
        let of_no_rows = function.func.default_value(&call.get_type(rows.schema())?)?;
        let result = format!("{name} result {index}");
        results.push(if of_no_rows.is_null() {
            column(&result)
        } else {
            coalesce(vec![column(&result), lit(of_no_rows)])
        });
        named_calls.push(call.alias(result));
    }
    let totals = LogicalPlanBuilder::from(rows).aggregate(keys, named_calls)?.build()?;
    let outer_rows = LogicalPlanBuilder::from(outer.clone());
    let joined = if conditions.is_empty() {
        outer_rows.cross_join(totals)?
    } else {
        outer_rows.join_on(totals, JoinType::Left, conditions)?
    };
    *outer = joined.build()?;
    Ok(results)
}

fn refuse_inequality<T>() -> Result<T> {
    plan_err!(
        "has a subquery that aggregates, and meets the outer row by more than equalities; write a LEFT JOIN with that \
         condition and a GROUP BY, or an aggregate with OVER"
    )
}
