//! Spark's functions for queries in DataFusion's dialect, under the names that it does not have itself.
//!
//! DataFusion's planner is given a stand-in for each, which only knows its type. [`expand`] then puts in the real thing.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field, FieldRef},
    common::{
        Column, DFSchema, Result, ScalarValue, internal_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ExprSchemable, LogicalPlan,
        Projection, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
        Volatility, WindowFunctionDefinition, cast, expr::NullTreatment, expr_rewriter::NamePreserver,
        function::AccumulatorArgs, utils::merge_schema,
    },
};

use super::{
    functions::{self, Modifiers, Over, Role},
    grouping,
    value::Value,
};
use crate::types;

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    name: &'static str,
    signature: Signature,
}

fn stand_ins(role: Role) -> impl Iterator<Item = StandIn> {
    let signature = Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Immutable);
    // DataFusion numbers grouping sets in its own way.
    functions::names_of(role)
        .filter(|name| *name != "grouping_id")
        .map(move |name| StandIn { name, signature: signature.clone() })
}

pub fn scalars() -> impl Iterator<Item = ScalarUDF> {
    stand_ins(Role::Scalar).map(ScalarUDF::from)
}

pub fn aggregates() -> impl Iterator<Item = AggregateUDF> {
    stand_ins(Role::Aggregate).map(AggregateUDF::from)
}

impl StandIn {
    fn result(&self, fields: &[FieldRef], literals: &[Option<&ScalarValue>]) -> Result<FieldRef> {
        let value = |(place, field): (usize, &FieldRef)| match literals.get(place).copied().flatten() {
            Some(literal) => value(Expr::Literal(literal.clone(), None), field.data_type()),
            None => value(Expr::Column(Column::new_unqualified(field.name())), field.data_type()),
        };
        let kind = functions::call(self.name, &fields.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?)?.kind;
        Ok(Arc::new(Field::new(self.name, kind, true)))
    }
}

impl ScalarUDFImpl for StandIn {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} follows from its arguments", self.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.result(arguments.arg_fields, arguments.scalar_arguments)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was not expanded", self.name)
    }
}

impl AggregateUDFImpl for StandIn {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} follows from its arguments", self.name)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.result(arguments, &[])
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} was not expanded", self.name)
    }
}

/// In the form that its type has here. A literal stays one.
fn value(expr: Expr, kind: &DataType) -> Result<Value> {
    let own = types::canonical(kind);
    let text = expr.human_display().to_string();
    let name = expr.try_as_col().map(|column| column.name.clone());
    let expr = match expr {
        _ if own == *kind => expr,
        Expr::Literal(literal, _) => Expr::Literal(literal.cast_to(&own)?, None),
        _ => cast(expr, own.clone()),
    };
    Ok(Value { name, ..Value::new(expr, own).printed(text) })
}

/// For one node of a plan that has not been analysed, whose inputs have been expanded. Its columns keep their names.
pub fn expand(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&node.inputs());
    schema.merge(node.schema());
    let names = NamePreserver::new(&node);
    let declared = node.schema().clone();
    let mut has_aggregates = false;
    let mut under_its_name = |expr: Expr| {
        let name = names.save(&expr);
        let expanded = expr.transform_up(|part| {
            let expanded = expanded(&part, &schema)?;
            has_aggregates |= expanded.is_some() && !matches!(part, Expr::ScalarFunction(_));
            Ok(expanded.map_or(Transformed::no(part), Transformed::yes))
        })?;
        Ok(if expanded.transformed { expanded.update_data(|expr| name.restore(expr)) } else { expanded })
    };
    let node = node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut under_its_name),
        _ => under_its_name(expr),
    })?;
    if has_aggregates { with_plain_calls(node.data, &declared).map(Transformed::yes) } else { Ok(node) }
}

fn expanded(part: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let typed = |expr: &Expr| value(expr.clone(), &expr.get_type(schema)?);
    let modifiers = |is_distinct, nulls, filter: &Option<Box<Expr>>| {
        let filter = filter.as_deref().map(typed).transpose();
        filter.map(|filter| Modifiers {
            is_distinct,
            ignores_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            filter,
            ..Modifiers::default()
        })
    };
    let (name, arguments, modifiers) = match part {
        Expr::ScalarFunction(call) if call.func.inner().is::<StandIn>() => {
            (call.name(), &call.args, Modifiers::default())
        }
        Expr::AggregateFunction(call) if call.func.inner().is::<StandIn>() => {
            let params = &call.params;
            if !params.order_by.is_empty() {
                return Err(super::unsupported(
                    &format!("ORDER BY in {}", call.func.name()),
                    "write array_agg(… ORDER BY …)",
                ));
            }
            (call.func.name(), &params.args, modifiers(params.distinct, params.null_treatment, &params.filter)?)
        }
        Expr::WindowFunction(call) if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if function.inner().is::<StandIn>()) =>
        {
            let params = &call.params;
            let over = Over {
                partition: params.partition_by.clone(),
                order: params.order_by.clone(),
                frame: params.window_frame.clone(),
                text: String::new(),
            };
            (
                call.fun.name(),
                &params.args,
                Modifiers { over: Some(over), ..modifiers(params.distinct, params.null_treatment, &params.filter)? },
            )
        }
        _ => return Ok(None),
    };
    Ok(Some(functions::call_with(name, arguments.iter().map(typed).collect::<Result<_>>()?, &modifiers)?.expr))
}

/// An expanded aggregate is an expression of several. Those stay in the node, and a projection works out the rest.
fn with_plain_calls(node: LogicalPlan, declared: &DFSchema) -> Result<LogicalPlan> {
    let (mut results, plan) = match node {
        LogicalPlan::Aggregate(Aggregate { input, group_expr, mut aggr_expr, .. }) => {
            let calls = grouping::take_aggregates(&mut aggr_expr.iter_mut().collect::<Vec<_>>())?;
            (aggr_expr, LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, calls)?))
        }
        LogicalPlan::Window(mut window) => {
            let plan = grouping::over(
                Arc::unwrap_or_clone(window.input),
                &mut window.window_expr.iter_mut().collect::<Vec<_>>(),
            )?;
            (window.window_expr, plan)
        }
        other => return Ok(other),
    };
    let mut columns = declared.columns();
    let names = columns.split_off(columns.len() - results.len());
    for (result, name) in results.iter_mut().zip(names) {
        *result = std::mem::take(result).unalias().alias_qualified(name.relation, name.name);
    }
    let values = columns.into_iter().map(Expr::Column).chain(results).collect();
    Projection::try_new(values, Arc::new(plan)).map(LogicalPlan::Projection)
}
