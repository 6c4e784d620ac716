//! Runs a keyed step over a span in which its keys may time out several times, as in a replay.
//!
//! Each row gets the number of its session: how often its key has timed out in the span before it. That number travels
//! through the query as a pane would, so each session is worked out on its own. The table `state` belongs to session 0.
//! With a timeout of 10, a key with rows at 1, 5, 20 and 40 has the sessions 0, 0, 1 and 2.

use datafusion::{
    common::{Result, plan_err, tree_node::TreeNode},
    functions_aggregate::{
        expr_fn::{max, min},
        sum::sum_udaf,
    },
    functions_window::expr_fn::lag,
    logical_expr::{
        Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, WindowFrame, expr::WindowFunction, lit, when,
    },
};
use weir_protocol::Millis;

use super::carry::{self, Purpose, carry};
use crate::{
    exec::PANE,
    sql::{StreamId, StreamTable},
    state::{
        keyed::{FIRST_PANE, LAST_PANE, SESSION},
        panes::{column, columns, is_row_wise},
    },
    steps::KeyedPlan,
};

const PREVIOUS_PANE: &str = "weir previous pane";

#[derive(Debug)]
pub(super) struct SessionPlans {
    /// Each key with input has the number of its last session, and each row of the result its own.
    pub keys: LogicalPlan,
    pub result: LogicalPlan,
}

/// `plan.keys` gives the key of each stored row. It fails for a query that has to run on each slice in turn.
pub(super) fn plan(plan: &KeyedPlan, timeout: Millis) -> Result<SessionPlans> {
    let mut inputs = StreamTable::all_in(&plan.result);
    inputs.retain(|table| matches!(table.id, StreamId::Store { .. }));
    let reads_time = plan.result.exists(|node| Ok(!node.expressions().iter().all(is_row_wise)))?;
    let (Some(keys), false, true) = (&plan.keys, reads_time, inputs.windows(2).all(|pair| pair[0].id == pair[1].id))
    else {
        return plan_err!("several streams, or the time");
    };
    let key: Vec<Expr> = plan.shape.key.iter().map(|name| column(name)).collect();

    let result = carry(&plan.result, Purpose::Sessions, &mut |scan, table| {
        let is_state = matches!(table.id, StreamId::State { .. });
        let rows = if is_state { LogicalPlan::TableScan(scan.clone()) } else { carry::stored(scan, table)? };
        let mut own = columns(&rows);
        if is_state {
            return LogicalPlanBuilder::from(rows).project(own.into_iter().chain([lit(0_i64).alias(SESSION)]))?.build();
        }
        own.pop();
        numbered(rows, &key, timeout)?.project(own.into_iter().chain([column(SESSION)]))?.build()
    })?;
    let mut own = columns(&result);
    let session = own.pop().map(|session| session.alias(SESSION));
    let result = LogicalPlanBuilder::from(result).project(own.into_iter().chain(session))?.build()?;

    let spans =
        [min(column(PANE)).alias(FIRST_PANE), max(column(PANE)).alias(LAST_PANE), max(column(SESSION)).alias(SESSION)];
    let keys = numbered(carry(keys, Purpose::Panes, &mut carry::stored)?, &key, timeout)?;
    Ok(SessionPlans { keys: keys.aggregate(key, spans)?.build()?, result })
}

/// Adds the column of sessions to rows that have a pane. Rows of one time are peers in the sum, and so in one session.
fn numbered(rows: LogicalPlan, key: &[Expr], timeout: Millis) -> Result<LogicalPlanBuilder> {
    let by_time = |call: Expr| {
        let order = vec![column(PANE).sort(true, false)];
        call.partition_by(key.to_vec()).order_by(order).window_frame(WindowFrame::new(Some(false))).build()
    };
    let previous = by_time(lag(column(PANE), Some(1), None))?.alias(PREVIOUS_PANE);
    let begins =
        when((column(PANE) - column(PREVIOUS_PANE)).gt_eq(lit(timeout.0)), lit(1_i64)).otherwise(lit(0_i64))?;
    let session = by_time(WindowFunction::new(sum_udaf(), vec![begins]).into())?.alias(SESSION);
    LogicalPlanBuilder::from(rows).window([previous])?.window([session])
}
