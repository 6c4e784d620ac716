//! Keeps a window function's sort whole across a shuffle.
//!
//! The optimiser does not sort by a column that it knows to be constant, as after `WHERE kind = 'view'`, or equal to
//! another. An executor that gets its rows from the network does not know that, and would refuse them as unsorted.

use std::sync::Arc;

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TreeNode},
    },
    physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr},
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties, WindowExpr,
        sorts::sort::SortExec,
        windows::{BoundedWindowAggExec, WindowAggExec},
    },
};

pub(super) fn window_functions(node: &Arc<dyn ExecutionPlan>) -> &[Arc<dyn WindowExpr>] {
    match (node.downcast_ref::<WindowAggExec>(), node.downcast_ref::<BoundedWindowAggExec>()) {
        (Some(node), _) => node.window_expr(),
        (_, Some(node)) => node.window_expr(),
        _ => &[],
    }
}

/// A sort of rows that are known to be sorted costs nothing.
pub(super) fn sort_by_every_key(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let sorted = plan.transform_up(|node| {
        let Some(function) = window_functions(&node).first() else { return Ok(Transformed::no(node)) };
        let input = node.children()[0].clone();
        let Some(order) = spelled_out(&input, function.partition_by()) else { return Ok(Transformed::no(node)) };
        let sort: Arc<dyn ExecutionPlan> = Arc::new(SortExec::new(order, input).with_preserve_partitioning(true));
        node.map_children(|_| Ok(Transformed::yes(sort.clone())))
    })?;
    Ok(sorted.data)
}

/// The input's order, with each key in it. `None` if the optimiser knew nothing that let it leave one out.
fn spelled_out(input: &Arc<dyn ExecutionPlan>, keys: &[Arc<dyn PhysicalExpr>]) -> Option<LexOrdering> {
    let known = input.equivalence_properties().eq_group();
    let is_constant = |key: &&Arc<dyn PhysicalExpr>| known.is_expr_constant(key).is_some();
    if !keys.iter().any(|key| is_constant(&key) || known.get_equivalence_class(key).is_some()) {
        return None;
    }
    let mut order: Vec<PhysicalSortExpr> =
        keys.iter().filter(is_constant).cloned().map(PhysicalSortExpr::new_default).collect();
    for sort in input.output_ordering().into_iter().flatten() {
        let equal_keys = keys.iter().filter(|key| known.exprs_equal(key, &sort.expr));
        let before = order.len();
        order.extend(equal_keys.map(|key| PhysicalSortExpr::new(key.clone(), sort.options)));
        if order.len() == before {
            order.push(sort.clone());
        }
    }
    LexOrdering::new(order)
}
