//! Rewrites a plan, subqueries included, so that its columns keep their names and its schemas stay true.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Column, DFSchema, Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, WindowFunctionDefinition,
        expr_rewriter::NamePreserver, utils::merge_schema,
    },
};

/// Whether it holds of any node, in subqueries too.
pub fn any_node(plan: &LogicalPlan, holds: impl Fn(&LogicalPlan) -> bool) -> bool {
    let found = plan.apply_with_subqueries(|node| {
        Ok(if holds(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(found, Ok(TreeNodeRecursion::Continue))
}

/// Unlike the builder's, it takes the values exactly as they are.
pub fn project(input: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Visits the nodes from the leaves up.
pub(super) fn nodes(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|node| {
        let rewritten = rewrite(node)?;
        has_changed |= rewritten.transformed;
        if has_changed { with_true_schema(rewritten.data).map(Transformed::yes) } else { Ok(rewritten) }
    })
}

/// Visits each expression from its leaves up, with the columns that it may refer to.
pub(super) fn expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    Ok(nodes(plan, |node| expressions_of(node, &mut rewrite))?.data)
}

/// As [`expressions`], for one node.
pub(super) fn expressions_of(
    node: LogicalPlan,
    rewrite: &mut impl FnMut(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let names = NamePreserver::new(&node);
    let mut under_its_name = |expr: Expr| {
        let name = names.save(&expr);
        let rewritten = expr.transform_up(|part| rewrite(part, &schema))?;
        Ok(rewritten.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        // A set has no name of its own. Its members are the columns.
        Expr::GroupingSet(_) => expr.map_children(&mut under_its_name),
        _ => under_its_name(expr),
    })
}

/// Has aggregates of one argument work in another type, with `OVER` too.
///
/// `convert` is given each function's name, its argument and that one's type. Where it has returned a new argument,
/// `restore` is given the result, and the type that the result must have again.
pub(super) fn aggregates_in_another_type(
    plan: LogicalPlan,
    convert: fn(&str, &Expr, &DataType) -> Option<Expr>,
    restore: fn(Expr, &DataType) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let mut convert_argument = |mut expr: Expr, schema: &DFSchema| {
        let (function, arguments) = match &mut expr {
            Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
            Expr::WindowFunction(call) if matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)) => {
                (call.fun.name(), &mut call.params.args)
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let [argument] = &mut arguments[..] else { return Ok(Transformed::no(expr)) };
        let Some(converted) = convert(function, argument, &argument.get_type(schema)?) else {
            return Ok(Transformed::no(expr));
        };
        *argument = converted;
        Ok(Transformed::yes(expr))
    };
    let rewritten = nodes(plan, |node| {
        if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
            return Ok(Transformed::no(node));
        }
        let declared = node.schema().clone();
        expressions_of(node, &mut convert_argument)?.map_data(|node| with_types(node, &declared, restore))
    })?;
    Ok(rewritten.data)
}

fn with_types(
    node: LogicalPlan,
    declared: &DFSchema,
    restore: fn(Expr, &DataType) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let node = node.recompute_schema()?;
    let types = node.schema().fields().iter().map(|field| field.data_type());
    let mut results = columns(node.schema());
    let mut has_other_types = false;
    for ((result, data_type), (table, field)) in results.iter_mut().zip(types).zip(declared.iter()) {
        if data_type != field.data_type() {
            *result = restore(result.clone(), field.data_type())?.alias_qualified(table.cloned(), field.name());
            has_other_types = true;
        }
    }
    if has_other_types { LogicalPlanBuilder::from(node).project(results)?.build() } else { Ok(node) }
}

pub(super) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A rewrite can change a column's type, or let it be null.
pub fn with_true_schema(node: LogicalPlan) -> Result<LogicalPlan> {
    // DataFusion leaves a union's schema as it is.
    let LogicalPlan::Union(mut union) = node else { return node.recompute_schema() };
    let fields = union.schema.iter().enumerate().map(|(index, (table, field))| {
        let is_nullable = union.inputs.iter().any(|input| input.schema().field(index).is_nullable());
        let data_type = union.inputs[0].schema().field(index).data_type().clone();
        let field = field.as_ref().clone().with_data_type(data_type).with_nullable(is_nullable);
        (table.cloned(), Arc::new(field))
    });
    union.schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
    Ok(LogicalPlan::Union(union))
}
