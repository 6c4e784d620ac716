//! Keeps an aggregate's argument from being computed for the rows that its `FILTER` leaves out, on which it may fail.

use datafusion::{
    common::{DFSchema, Result, tree_node::Transformed},
    logical_expr::{Expr, LogicalPlan, when},
};

use super::rewrite;

pub(super) fn spare_filtered_rows(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite::expressions(plan, spare)
}

fn spare(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::AggregateFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let Some(filter) = call.params.filter.clone().filter(|filter| !filter.is_volatile()) else {
        return Ok(Transformed::no(expr));
    };
    let is_computed = |argument: &&mut Expr| argument.any_column_refs() && !matches!(argument, Expr::Column(_));
    for argument in call.params.args.iter_mut().filter(is_computed) {
        *argument = when(*filter.clone(), argument.clone()).end()?;
    }
    Ok(Transformed::yes(expr))
}
