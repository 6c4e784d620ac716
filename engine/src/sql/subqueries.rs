//! Subqueries, with SQL's rules for nulls and for the number of rows.
//!
//! `x op ANY (rows)` is true if some row compares true, null if none does and some comparison is null, and otherwise
//! false. `IN` is `= ANY`, and `ALL` is the negation of `ANY` with the opposite operator. DataFusion's joins know only
//! true and false, so each of these is put in terms of `EXISTS`, which it joins correctly, and of aggregates.

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::{array::AsArray, datatypes::Int64Type},
    common::{
        Result, ScalarValue, exec_err, internal_datafusion_err, plan_datafusion_err, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    functions_aggregate::expr_fn::{bool_or, count, first_value, max, min},
    logical_expr::{
        ColumnarValue, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, ScalarFunctionArgs, ScalarUDF,
        binary_expr, exists,
        expr::{Exists, InSubquery, SetComparison, SetQuantifier},
        lit,
        utils::{conjunction, split_conjunction_owned},
    },
    optimizer::{OptimizerConfig, OptimizerRule, decorrelate_predicate_subquery::DecorrelatePredicateSubquery},
};

use super::{
    correlation::{WRITE_A_JOIN, check_subquery, has_subquery, is_correlated, is_total},
    kernel::kernel,
    rewrite,
    rewrite::{column, columns},
    totals::{Total, join_aggregate},
};

/// `only_row(value, rows)` is the value, unless there are several rows.
pub(super) static ONLY_ROW: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| kernel("only_row", |arguments| arguments[0].clone(), only_row));

fn only_row(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let counts = call.args[1].to_array(call.number_rows)?;
    match counts.as_primitive::<Int64Type>().iter().flatten().find(|rows| *rows > 1) {
        Some(rows) => exec_err!("a subquery that stands for one value gave {rows} rows; aggregate it, or use IN"),
        None => Ok(call.args[0].clone()),
    }
}

/// It runs first in every pass, since a subquery in a join's condition reaches a filter only in a later one.
#[derive(Debug)]
pub(super) struct Subqueries;

impl OptimizerRule for Subqueries {
    fn name(&self) -> &str {
        "weir_subqueries"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        rewrite::nodes(plan, |node| {
            let has_one_input = matches!(
                node,
                LogicalPlan::Filter(_)
                    | LogicalPlan::Projection(_)
                    | LogicalPlan::Aggregate(_)
                    | LogicalPlan::Window(_)
            );
            if !has_one_input || !node.expressions().iter().any(has_subquery) {
                return Ok(Transformed::no(node));
            }
            let input = node.inputs()[0].clone();
            Lowering { config, input }.lower(node).map(Transformed::yes)
        })
    }
}

/// Rewrites one node, whose input gains the columns that stand for its subqueries.
struct Lowering<'a> {
    config: &'a dyn OptimizerConfig,
    input: LogicalPlan,
}

impl Lowering<'_> {
    fn lower(mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let own_columns = columns(node.schema());
        let lowered = match node {
            LogicalPlan::Filter(filter) => {
                let conditions = split_conjunction_owned(filter.predicate).into_iter().map(|part| self.condition(part));
                let condition = conjunction(conditions.collect::<Result<Vec<_>>>()?).unwrap_or(lit(true));
                LogicalPlan::Filter(Filter::try_new(condition, Arc::new(self.input))?)
            }
            _ => {
                let node = rewrite::expressions_of(node, &mut |expr, _| self.expression(expr))?.data;
                node.map_children(|_| Ok(Transformed::yes(self.input.clone())))?.data.recompute_schema()?
            }
        };
        if lowered.schema().fields().len() == own_columns.len() {
            return Ok(lowered);
        }
        LogicalPlanBuilder::from(lowered).project(own_columns)?.build()
    }

    /// Where null drops a row as false does, a semi or anti join is right, and is cheaper.
    fn condition(&mut self, condition: Expr) -> Result<Expr> {
        let is_plain_join = match &condition {
            Expr::Exists(exists) => !is_total(&exists.subquery.subquery),
            Expr::InSubquery(test) => !test.negated && !is_total(&test.subquery.subquery) && !has_subquery(&test.expr),
            _ => false,
        };
        if is_plain_join {
            check_subquery(&condition)?;
            return Ok(condition);
        }
        Ok(condition.transform_up(|part| self.expression(part))?.data)
    }

    fn expression(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        check_subquery(&expr)?;
        let negate_if = |negated: bool, test: Expr| if negated { !test } else { test };
        Ok(Transformed::yes(match expr {
            Expr::Exists(Exists { subquery, negated }) => negate_if(negated, self.exists(&subquery.subquery)?),
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                negate_if(negated, self.any(*expr, Operator::Eq, &subquery.subquery)?)
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => match quantifier {
                SetQuantifier::Any => self.any(*expr, op, &subquery.subquery)?,
                SetQuantifier::All => {
                    let opposite = op.negate().ok_or_else(|| plan_datafusion_err!("ALL cannot follow {op}"))?;
                    !self.any(*expr, opposite, &subquery.subquery)?
                }
            },
            Expr::ScalarSubquery(subquery) if is_total(&subquery.subquery) => {
                self.total(&subquery.subquery)?.value()?
            }
            Expr::ScalarSubquery(subquery) => {
                let calls = [first_value(first_column(&subquery.subquery), Vec::new()), count(lit(1_i64))];
                ONLY_ROW.call(self.aggregate(&subquery.subquery, &calls)?)
            }
            _ => return Ok(Transformed::no(expr)),
        }))
    }

    fn any(&mut self, operand: Expr, operator: Operator, rows: &LogicalPlan) -> Result<Expr> {
        if is_total(rows) {
            let total = self.total(rows)?;
            return Ok(total.exists().and(binary_expr(operand, operator, total.value()?)));
        }
        // Under names of their own, the two cannot be taken for each other when both come from one stream.
        let name = self.new_name();
        let operand = self.compute(operand)?;
        let values = LogicalPlanBuilder::from(rows.clone()).project([first_column(rows).alias(&name)])?.build()?;
        let value = column(&name);
        let comparison = binary_expr(self.as_outer(&operand)?, operator, value.clone());
        let rows_where = |condition: Expr| LogicalPlanBuilder::from(values.clone()).filter(condition)?.build();
        if is_correlated(rows) {
            let is_true = self.exists(&rows_where(comparison.clone())?)?;
            let is_unknown = self.exists(&rows_where(comparison.is_null())?)?;
            return Ok(true_or_unknown(is_true, is_unknown));
        }
        // Aggregates spare comparing every row with every other. Some value compares true if an extreme one does.
        let mut calls = vec![bool_or(value.clone().is_null())];
        if operator != Operator::Eq {
            calls.extend([min(value.clone()), max(value)]);
        }
        let mut extremes = self.aggregate(&values, &calls)?;
        // It is null if there are no rows.
        let has_null = extremes.remove(0);
        let by_extremes = extremes.into_iter().map(|extreme| binary_expr(operand.clone(), operator, extreme).is_true());
        let is_true = match by_extremes.reduce(Expr::or) {
            Some(is_true) => is_true,
            None => self.exists(&rows_where(comparison)?)?,
        };
        Ok(true_or_unknown(is_true, has_null.clone().is_not_null().and(has_null.or(operand.is_null()))))
    }

    fn total(&mut self, rows: &LogicalPlan) -> Result<Total> {
        Total::of(rows, &mut |aggregate| self.aggregate(&aggregate.input, &aggregate.aggr_expr))
    }

    fn aggregate(&mut self, rows: &LogicalPlan, calls: &[Expr]) -> Result<Vec<Expr>> {
        let name = self.new_name();
        join_aggregate(&mut self.input, rows, calls, &name)
    }

    /// Never null.
    fn exists(&mut self, rows: &LogicalPlan) -> Result<Expr> {
        if is_total(rows) {
            return Ok(self.total(rows)?.exists());
        }
        // DataFusion makes a mark join for a test inside a filter. The join is kept, and the filter is not.
        let test = Filter::try_new(exists(Arc::new(rows.clone())).is_true(), Arc::new(self.input.clone()))?;
        let joined = DecorrelatePredicateSubquery::new().rewrite(LogicalPlan::Filter(test), self.config)?.data;
        let LogicalPlan::Projection(projection) = joined else {
            return plan_err!("has a subquery that refers to the outer row outside its WHERE; {WRITE_A_JOIN}");
        };
        self.input = projection.input.inputs()[0].clone();
        columns(self.input.schema()).pop().ok_or_else(|| internal_datafusion_err!("a mark join has no mark"))
    }

    /// Adds the expression to the input, and returns its column.
    fn compute(&mut self, expr: Expr) -> Result<Expr> {
        let name = self.new_name();
        let mut all = columns(self.input.schema());
        all.push(expr.alias(&name));
        self.input = LogicalPlanBuilder::from(self.input.clone()).project(all)?.build()?;
        Ok(column(&name))
    }

    fn as_outer(&self, operand: &Expr) -> Result<Expr> {
        let column = operand.try_as_col().ok_or_else(|| internal_datafusion_err!("an operand is not computed"))?;
        let field = self.input.schema().field_with_unqualified_name(&column.name)?;
        Ok(Expr::OuterReferenceColumn(field.clone(), column.clone()))
    }

    fn new_name(&self) -> String {
        self.config.alias_generator().next("weir subquery")
    }
}

fn true_or_unknown(is_true: Expr, is_unknown: Expr) -> Expr {
    is_true.or(is_unknown.and(lit(ScalarValue::Boolean(None))))
}

fn first_column(rows: &LogicalPlan) -> Expr {
    Expr::Column(rows.schema().qualified_field(0).into())
}
