//! `INTERSECT ALL` and `EXCEPT ALL`, which DataFusion plans as if a row's repeats did not count.

use std::sync::Arc;

use datafusion::{
    common::{JoinType, NullEquality, Result, tree_node::Transformed},
    functions_window::row_number::row_number,
    logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder},
};

use super::{
    rewrite,
    rewrite::{column, columns},
};

const LEFT_REPEAT: &str = "weir left repeat";
const RIGHT_REPEAT: &str = "weir right repeat";

/// Numbers each row's repeats on both sides, and matches the numbers too: the third 7 meets only a third 7.
pub(super) fn count_repeats(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = rewrite::nodes(plan, |node| match node {
        // Until it is optimised, a plan has such a join only for a set operation. Without ALL, its left is distinct.
        LogicalPlan::Join(mut join)
            if join.null_equality == NullEquality::NullEqualsNull
                && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && !matches!(*join.left, LogicalPlan::Distinct(_)) =>
        {
            let own_columns = columns(&join.schema);
            let (left_keys, right_keys) = join.on.iter().cloned().unzip();
            join.left = numbered(join.left, left_keys, LEFT_REPEAT)?;
            join.right = numbered(join.right, right_keys, RIGHT_REPEAT)?;
            join.on.push((column(LEFT_REPEAT), column(RIGHT_REPEAT)));
            let matched = LogicalPlan::Join(join).recompute_schema()?;
            LogicalPlanBuilder::from(matched).project(own_columns)?.build().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(rewritten.data)
}

fn numbered(rows: Arc<LogicalPlan>, keys: Vec<Expr>, name: &str) -> Result<Arc<LogicalPlan>> {
    let repeat = row_number().partition_by(keys).build()?.alias(name);
    LogicalPlanBuilder::from(rows).window([repeat])?.build().map(Arc::new)
}
