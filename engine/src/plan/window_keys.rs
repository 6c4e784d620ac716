//! Keeps a window function's sort whole across a shuffle.
//!
//! The optimiser does not sort by a column that it knows to be constant, as after `WHERE kind = 'view'`. An executor
//! that gets its rows from the network does not know that, and would refuse them as unsorted.

use std::sync::Arc;

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TreeNode},
    },
    physical_expr::{LexOrdering, PhysicalSortExpr},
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

pub(super) fn sort_by_constants(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let sorted = plan.transform_up(|node| {
        let Some(function) = window_functions(&node).first() else { return Ok(Transformed::no(node)) };
        let input = node.children()[0].clone();
        let constants =
            function.partition_by().iter().filter(|key| input.equivalence_properties().is_expr_constant(key).is_some());
        let mut order: Vec<PhysicalSortExpr> = constants.cloned().map(PhysicalSortExpr::new_default).collect();
        if order.is_empty() {
            return Ok(Transformed::no(node));
        }
        order.extend(input.output_ordering().into_iter().flatten().cloned());
        let Some(order) = LexOrdering::new(order) else { return Ok(Transformed::no(node)) };
        let sort: Arc<dyn ExecutionPlan> = Arc::new(SortExec::new(order, input).with_preserve_partitioning(true));
        node.map_children(|_| Ok(Transformed::yes(sort.clone())))
    })?;
    Ok(sorted.data)
}
