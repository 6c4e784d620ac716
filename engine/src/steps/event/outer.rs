//! Outer, semi and anti joins of streams under `emit: New`.
//!
//! Each row of the result has one row of the *driving* scan: the left one of a `LEFT JOIN`. All of that row's partners
//! are known once the watermark is `length` past it. A round therefore reads the driving rows that have just got so far,
//! and of every other scan the rows that are up to `length` older. A `FULL JOIN` is a left join, and beside it the right
//! rows that have no match.

use std::cell::Cell;

use datafusion::{
    common::{
        JoinType, Result, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder},
};

use crate::{
    sql::{StorePart, StreamTable, any_node},
    state::panes::columns,
};

/// Whether the plan has a join that gives rows for the lack of a match in a stream, or for any match.
pub(super) fn has_outer_join(plan: &LogicalPlan) -> bool {
    let is_one = matches!(plan, LogicalPlan::Join(join)
        if join.join_type != JoinType::Inner && scans(&join.left) > 0 && scans(&join.right) > 0);
    is_one || plan.inputs().into_iter().any(has_outer_join)
}

/// Has the driving scan read [`StorePart::New`].
pub(super) fn plan(all: LogicalPlan) -> Result<LogicalPlan> {
    let is_full = |node: &LogicalPlan| matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::Full);
    if !any_node(&all, is_full) {
        return drive(all);
    }
    let half = |kind: JoinType| {
        let half = all.clone().transform_up(|node| match node {
            LogicalPlan::Join(join) if join.join_type == JoinType::Full => {
                if has_outer_join(&join.left) || has_outer_join(&join.right) {
                    return plan_err!(
                        "has a FULL JOIN of an outer join, and emit: New follows one; move one to an earlier step"
                    );
                }
                // A side's last column is a pane, which only a missing row lacks.
                let has_no_left = columns(&join.left).pop().filter(|_| kind == JoinType::Right).map(Expr::is_null);
                let joined = LogicalPlanBuilder::from(LogicalPlan::Join(Join { join_type: kind, ..join }));
                has_no_left.into_iter().try_fold(joined, LogicalPlanBuilder::filter)?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        });
        drive(half?.data)
    };
    LogicalPlanBuilder::from(half(JoinType::Left)?).union(half(JoinType::Right)?)?.build()
}

fn drive(all: LogicalPlan) -> Result<LogicalPlan> {
    let driving = driving_scan(&all)?;
    let next = Cell::new(0);
    StreamTable::redirect(all, |table| {
        (!table.is_static && next.replace(next.get() + 1) == driving).then(|| table.id.part(StorePart::New))
    })
}

fn scans(plan: &LogicalPlan) -> usize {
    let own = StreamTable::of(plan).is_some_and(|table| !table.is_static);
    usize::from(own) + plan.inputs().into_iter().map(scans).sum::<usize>()
}

/// Its place among the scans of streams.
fn driving_scan(plan: &LogicalPlan) -> Result<usize> {
    let LogicalPlan::Join(join) = plan else { return plan.inputs().first().map_or(Ok(0), |input| driving_scan(input)) };
    let is_right = match join.join_type {
        JoinType::Inner => scans(&join.left) == 0 || has_outer_join(&join.right),
        kind => matches!(kind, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti),
    };
    let (driving, other) = if is_right { (&join.right, &join.left) } else { (&join.left, &join.right) };
    if has_outer_join(other) {
        return plan_err!(
            "has outer joins that keep the rows of different streams, and emit: New follows one; make them a chain of \
             LEFT JOINs, or move one to an earlier step"
        );
    }
    Ok(driving_scan(driving)? + if is_right { scans(other) } else { 0 })
}
