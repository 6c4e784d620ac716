//! Hides what is known of a key from the optimiser, where grouping sets put nulls in its place.
//!
//! DataFusion would go on taking the key for constant, or sorted, and leave out a sort or a shuffle that is needed.

use std::sync::{Arc, LazyLock};

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TreeNode},
    },
    functions::math::expr_fn::random,
    logical_expr::{Expr, LogicalPlan, ScalarUDF},
};

use super::{kernel::identity, rewrite};

/// `opaque(value, random())` is the value. A function of constants alone would count as a constant.
pub(super) static OPAQUE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| identity("opaque"));

pub(super) fn hide_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let hide = |key: Expr| {
        let (table, name) = key.qualified_name();
        Ok(Transformed::yes(OPAQUE.call(vec![key.unalias(), random()]).alias_qualified(table, name)))
    };
    let hidden = rewrite::nodes(plan, |node| {
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(hide),
            _ => Ok(Transformed::no(expr)),
        })
    })?;
    Ok(hidden.data)
}
