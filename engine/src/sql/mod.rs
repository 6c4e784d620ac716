//! Makes DataFusion give SQL's answer where, left alone, it would silently give another.
//!
//! Plans are rewritten only when they are optimised, which is after windows have been split. The names and the types
//! that checkpoints hold therefore come from the query as it was written, and no rewrite here can change them.

pub mod as_of;
mod bounds;
mod comparisons;
mod constants;
mod correlation;
mod differences;
mod distinct;
mod filters;
mod grouping_sets;
pub mod habits;
mod kernel;
mod over;
mod overflow;
mod rewrite;
mod set_operations;
mod shield;
mod sliding;
mod subqueries;
pub mod syntax;
mod table;
mod time;
mod totals;

use std::sync::Arc;

use datafusion::{
    common::{DFSchemaRef, DataFusionError, Result, internal_datafusion_err, plan_err},
    execution::{FunctionRegistry, SessionState, SessionStateBuilder},
    logical_expr::{Distinct, EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder},
    optimizer::{Optimizer, OptimizerContext, OptimizerRule},
};

pub use self::{
    bounds::{BOUNDS, bounds, with_bounds},
    constants::check_constants,
    correlation::{check_correlation, check_joined, repeated_subqueries},
    differences::differences_from_spark,
    rewrite::{any_node, project, with_true_schema},
    table::{ScanPlanner, Scans, StorePart, StreamId, StreamTable},
    time::Precision,
};

/// Adds the functions that rewritten plans call. A plan names them, so the executors must know them too.
pub fn register(builder: &mut SessionStateBuilder) {
    let scalars = overflow::functions().into_iter().chain(time::functions()).chain(comparisons::functions()).chain([
        subqueries::ONLY_ROW.clone(),
        grouping_sets::OPAQUE.clone(),
        shield::SHIELDED.clone(),
        as_of::AS_OF.clone(),
    ]);
    builder.scalar_functions().get_or_insert_default().extend(scalars);
    builder.scalar_functions().get_or_insert_default().extend_from_slice(weir_spark::functions::kernels());
    builder
        .higher_order_functions()
        .get_or_insert_default()
        .extend([&weir_spark::functions::FOLD, &weir_spark::functions::SORT_BY].map(|each| (**each).clone()));
    builder.window_functions().get_or_insert_default().extend(over::window_functions());
    builder.aggregate_functions().get_or_insert_default().extend(over::aggregate_functions());
}

/// Gives a session that only plans those of Spark's functions whose names it does not have.
pub fn lend_functions(session: &mut SessionState) -> Result<()> {
    let is_free = |session: &SessionState, name: &str| {
        !(session.scalar_functions().contains_key(name)
            || session.aggregate_functions().contains_key(name)
            || session.window_functions().contains_key(name)
            || session.higher_order_functions().contains_key(name))
    };
    for function in weir_spark::lent::scalars().filter(|function| is_free(session, function.name())).collect::<Vec<_>>()
    {
        session.register_udf(Arc::new(function))?;
    }
    for function in
        weir_spark::lent::aggregates().filter(|function| is_free(session, function.name())).collect::<Vec<_>>()
    {
        session.register_udaf(Arc::new(function))?;
    }
    Ok(())
}

/// For a plan of such a session, before it is analysed.
pub fn expand_lent_functions(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(rewrite::nodes(plan, weir_spark::lent::expand)?.data)
}

/// DataFusion's rules, with weir's reading of subqueries in place of its own.
pub fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    rules.retain(|rule| rule.name() != "rewrite_set_comparison");
    rules.insert(0, Arc::new(subqueries::Subqueries));
    rules
}

/// Brings a query down to joins by keys, filters that stand as low as they can, and the columns that are needed. It folds
/// no constant. The parts of the result are still to be [optimised](optimize).
pub fn in_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    const RULES: [&str; 7] = [
        "weir_subqueries",
        "replace_distinct_aggregate",
        "decorrelate_predicate_subquery",
        "extract_equijoin_predicate",
        "eliminate_cross_join",
        "push_down_filter",
        "optimize_projections",
    ];
    if any_node(&plan, |node| matches!(node, LogicalPlan::Distinct(Distinct::On(_)))) {
        return plan_err!("has DISTINCT ON; write QUALIFY row_number() OVER (PARTITION BY … ORDER BY …) = 1");
    }
    let plan = with_rules(set_operations::count_repeats(plan)?, &RULES)?;
    check_joined(&plan).map(|()| plan)
}

/// Turns `EXISTS` and `IN` into semi and anti joins, and leaves a plan without subqueries as it is.
pub fn subqueries_as_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_rules(plan, &["weir_subqueries", "decorrelate_predicate_subquery"])
}

fn with_rules(plan: LogicalPlan, names: &[&str]) -> Result<LogicalPlan> {
    let mut rules = optimizer_rules();
    rules.retain(|rule| names.contains(&rule.name()));
    if rules.len() != names.len() {
        return Err(internal_datafusion_err!("the optimiser lacks a rule"));
    }
    Optimizer::with_rules(rules).optimize(plan, &OptimizerContext::new(), |_, _| {})
}

/// Use this, and never the session's own `optimize`.
pub fn optimize(session: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let precision = session.config().get_extension::<Precision>();
    let precision = precision.ok_or_else(|| internal_datafusion_err!("the session has no precision of time"))?;
    let plan = session.analyzer().execute_and_check(plan.clone(), session.config_options(), |_, _| {})?;
    let plan = set_operations::count_repeats(plan)?;
    let plan = distinct::group_stored_values(plan)?;
    let plan = comparisons::rewrite(plan)?;
    let plan = distinct::count_tuples(plan)?;
    let plan = time::rewrite(plan, *precision)?;
    let plan = overflow::check(plan)?;
    let plan = filters::spare_filtered_rows(plan)?;
    let plan = over::carry_modifiers(plan)?;
    let plan = shield::apply(plan)?;
    let plan = grouping_sets::hide_keys(plan)?;
    match session.optimizer().optimize(plan.clone(), session, |_, _| {}) {
        // Where a projection renames a struct, the rule that takes its fields out early adds some column a second time.
        Err(error) if matches!(error.find_root(), DataFusionError::SchemaError(..)) => {
            let mut session = session.clone();
            session.config_mut().options_mut().optimizer.enable_leaf_expression_pushdown = false;
            session.optimizer().optimize(plan, &session, |_, _| {})
        }
        optimized => optimized,
    }
}

/// Gives an expression that is evaluated outside any query the meaning that it has inside one.
pub fn rewrite_expression(expr: Expr, schema: DFSchemaRef) -> Result<Expr> {
    let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
    let plan = comparisons::rewrite(LogicalPlanBuilder::from(rows).project([expr])?.build()?)?;
    let plan = shield::apply(time::rewrite(plan, Precision::Microseconds)?)?;
    plan.expressions().pop().map(Expr::unalias).ok_or_else(|| internal_datafusion_err!("an expression was lost"))
}
