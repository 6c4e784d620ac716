//! Finds a plan's subqueries, and refuses those whose reference to the outer row cannot become a join.

use datafusion::{
    common::{
        Result, plan_err,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        Distinct, Expr, JoinType, LogicalPlan, SkipType, Subquery,
        expr::{Exists, InSubquery, SetComparison},
    },
};

pub(super) const WRITE_A_JOIN: &str =
    "write it as a join, with GROUP BY or row_number() OVER (PARTITION BY …) on its key";

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(false)
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(false)
}

/// Whether it is an aggregate without `GROUP BY`, which has a row even where the outer row matches nothing.
pub(super) fn is_total(plan: &LogicalPlan) -> bool {
    total_of(plan).is_some()
}

fn total_of(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Some(plan),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            total_of(plan.inputs()[0])
        }
        _ => None,
    }
}

fn for_each_subquery(plan: &LogicalPlan, mut visit: impl FnMut(&Expr, &LogicalPlan) -> Result<()>) -> Result<()> {
    let visited = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                subquery_of(part).map_or(Ok(()), |subquery| visit(part, &subquery.subquery))?;
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    visited.map(drop)
}

/// The subqueries that may run more than once. What they read has to be kept, so that it is computed and counted once.
pub fn repeated_subqueries(plan: &LogicalPlan) -> Vec<LogicalPlan> {
    let mut repeated = Vec::new();
    let _ = for_each_subquery(plan, |expr, rows| {
        if matches!(expr, Expr::InSubquery(_) | Expr::SetComparison(_)) {
            repeated.push(rows.clone());
        }
        Ok(())
    });
    repeated
}

pub fn check_correlation(plan: &LogicalPlan) -> Result<()> {
    for_each_subquery(plan, |expr, _| check_subquery(expr))?;
    let checked = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Join(join) = node
            && let Some(rows) = lateral(&join.right)
        {
            check_rows(beneath_total(rows))?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    checked.map(drop)
}

/// Refuses an optimised plan in which a subquery has not become a join.
pub fn check_joined(plan: &LogicalPlan) -> Result<()> {
    let is_left =
        |node: &LogicalPlan| Ok(node.contains_outer_reference() || node.expressions().iter().any(has_subquery));
    if plan.exists(is_left)? {
        return plan_err!("has a subquery in a place where weir cannot run it; {WRITE_A_JOIN}");
    }
    Ok(())
}

fn lateral(side: &LogicalPlan) -> Option<&LogicalPlan> {
    match side {
        LogicalPlan::SubqueryAlias(alias) => lateral(&alias.input),
        LogicalPlan::Subquery(subquery) => Some(&subquery.subquery),
        _ => None,
    }
}

fn beneath_total(rows: &LogicalPlan) -> &LogicalPlan {
    total_of(rows).map_or(rows, |aggregate| aggregate.inputs()[0])
}

/// A condition on the outer row is moved up out of its subquery, which changes the meaning of some nodes on the way.
pub(super) fn check_subquery(expr: &Expr) -> Result<()> {
    let Some(subquery) = subquery_of(expr) else { return Ok(()) };
    let rows = subquery.subquery.as_ref();
    let beneath = match (expr, rows) {
        // Whether there are rows does not depend on how many are kept.
        (Expr::Exists(_), LogicalPlan::Limit(limit)) if matches!(limit.get_skip_type()?, SkipType::Literal(0)) => {
            &limit.input
        }
        _ => beneath_total(rows),
    };
    check_rows(beneath)
}

fn check_rows(rows: &LogicalPlan) -> Result<()> {
    match obstacle(rows) {
        Some(obstacle) => plan_err!("has a subquery that refers to the outer row beneath {obstacle}; {WRITE_A_JOIN}"),
        None => Ok(()),
    }
}

fn obstacle(node: &LogicalPlan) -> Option<&'static str> {
    if !is_correlated(node) {
        return None;
    }
    let own = match node {
        LogicalPlan::Window(_) => Some("a window function"),
        LogicalPlan::Limit(_) => Some("LIMIT"),
        LogicalPlan::Union(_) => Some("UNION"),
        LogicalPlan::Distinct(Distinct::On(_)) => Some("DISTINCT ON"),
        LogicalPlan::Aggregate(aggregate) => match aggregate.group_expr[..] {
            [] => Some("an inner aggregate without GROUP BY"),
            [Expr::GroupingSet(_)] => Some("grouping sets"),
            _ => None,
        },
        LogicalPlan::Join(join) => {
            let is_on_optional_side = match join.join_type {
                JoinType::Inner => false,
                JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                    is_correlated(&join.right)
                }
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                    is_correlated(&join.left)
                }
                JoinType::Full => true,
            };
            is_on_optional_side.then_some("an outer join or a set operation")
        }
        _ => None,
    };
    own.or_else(|| node.inputs().into_iter().find_map(obstacle))
}
