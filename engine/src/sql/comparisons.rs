//! Compares values by what they mean, where DataFusion compares the way they are stored.
//!
//! - An interval has months, days and the rest, which it compares in turn. So 48 hours are less than a day.
//! - A float has two zeros, and a NaN of either sign. That of `0.0 / 0.0` would be less than every number.
//!
//! Here intervals compare by their length, the zeros are equal, and every NaN is greater than any number.

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, Float64Array, Int64Array},
        compute::{cast as cast_array, interleave},
        datatypes::{DataType, Float32Type, Float64Type, Int64Type},
    },
    common::{DFSchema, Result, ScalarValue, tree_node::Transformed},
    logical_expr::{
        BinaryExpr, Case, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
        cast, lit, utils::merge_schema, when,
    },
};

use super::{kernel::kernel, rewrite, time};

/// A float with one zero and one NaN.
static CANONICAL: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("canonical", first_type, canonical));
/// A float as an integer of the same order, and the way back.
static RANK: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("float_rank", |_| DataType::Int64, rank));
static OF_RANK: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("float_of_rank", |_| DataType::Float64, of_rank));
static LONGEST: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("longest", first_type, |call| extreme(&call, 1)));
static SHORTEST: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("shortest", first_type, |call| extreme(&call, -1)));

pub(super) fn functions() -> [Arc<ScalarUDF>; 5] {
    [&CANONICAL, &RANK, &OF_RANK, &LONGEST, &SHORTEST].map(|function| Arc::clone(function))
}

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = rewrite::expressions(plan, compare_by_meaning)?;
    let plan = rewrite::nodes(plan, keys_by_meaning)?.data;
    let float_again = |rank, data_type: &DataType| Ok(cast(OF_RANK.call(vec![rank]), data_type.clone()));
    rewrite::aggregates_in_another_type(plan, rank_for_extreme, float_again)
}

fn compare_by_meaning(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let is_interval = |operand: &Expr| matches!(operand.get_type(schema), Ok(DataType::Interval(_)));
    let is_float = |operand: &Expr| operand.get_type(schema).is_ok_and(|data_type| is_float(&data_type));
    let mut compared: Vec<&mut Expr> = Vec::new();
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => compared.extend([left.as_mut(), right.as_mut()]),
        Expr::Between(between) => compared.extend([between.expr.as_mut(), &mut between.low, &mut between.high]),
        Expr::InList(list) => compared.extend(list.list.iter_mut().chain([list.expr.as_mut()])),
        Expr::Case(Case { expr: Some(value), when_then_expr, .. }) => {
            compared.extend(when_then_expr.iter_mut().map(|(when, _)| when.as_mut()).chain([value.as_mut()]));
        }
        Expr::ScalarFunction(call) if ["greatest", "least", "nullif"].contains(&call.name()) => {
            if call.args.iter().all(is_interval) {
                return choose_interval(call.func.name(), call.args.clone(), schema).map(Transformed::yes);
            }
            compared.extend(&mut call.args);
        }
        Expr::AggregateFunction(call) => {
            compared.extend(call.params.order_by.iter_mut().map(|order| &mut order.expr));
            if call.params.distinct {
                compared.extend(call.params.args.iter_mut().filter(|argument| is_float(argument)));
            }
        }
        Expr::WindowFunction(call) => {
            // An offset in a frame has the type of the order, which must therefore stay.
            let orders = call.params.order_by.iter_mut().map(|order| &mut order.expr);
            compared.extend(orders.filter(|order| is_float(order)).chain(&mut call.params.partition_by));
            if call.params.distinct {
                compared.extend(call.params.args.iter_mut().filter(|argument| is_float(argument)));
            }
        }
        _ => {}
    }
    let mut has_changed = false;
    for operand in compared {
        has_changed |= make_comparable(operand, schema)?;
    }
    Ok(Transformed::new_transformed(expr, has_changed))
}

fn keys_by_meaning(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let mut has_changed = false;
    match &mut node {
        LogicalPlan::Sort(sort) => {
            for order in &mut sort.expr {
                has_changed |= make_comparable(&mut order.expr, &schema)?;
            }
        }
        LogicalPlan::Aggregate(aggregate) => {
            for key in &mut aggregate.group_expr {
                if !matches!(key, Expr::GroupingSet(_)) && is_float(&key.get_type(&schema)?) {
                    let (table, name) = key.qualified_name();
                    *key = CANONICAL.call(vec![key.clone().unalias()]).alias_qualified(table, name);
                    has_changed = true;
                }
            }
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(node, has_changed))
}

/// Returns whether it had to be changed.
fn make_comparable(operand: &mut Expr, schema: &DFSchema) -> Result<bool> {
    match operand.get_type(schema) {
        Ok(DataType::Interval(_)) => *operand = time::length(operand, schema)?,
        Ok(data_type) if is_float(&data_type) => *operand = CANONICAL.call(vec![std::mem::take(operand)]),
        _ => return Ok(false),
    }
    Ok(true)
}

fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float32 | DataType::Float64)
}

fn choose_interval(function: &str, intervals: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
    match (function, &intervals[..]) {
        ("nullif", [value, unwanted]) => {
            let null = lit(ScalarValue::try_from(value.get_type(schema)?)?);
            when(time::length(value, schema)?.eq(time::length(unwanted, schema)?), null).otherwise(value.clone())
        }
        ("greatest", _) => Ok(LONGEST.call(intervals)),
        _ => Ok(SHORTEST.call(intervals)),
    }
}

/// In groups, DataFusion's `min` and `max` of floats start from a finite number, and forget all before a NaN.
fn rank_for_extreme(function: &str, argument: &Expr, data_type: &DataType) -> Option<Expr> {
    (matches!(function, "min" | "max") && is_float(data_type)).then(|| RANK.call(vec![argument.clone()]))
}

fn first_type(arguments: &[DataType]) -> DataType {
    arguments[0].clone()
}

/// Adding zero turns a negative zero positive, and changes no other number.
fn canonical_f64(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number + 0.0 }
}

fn canonical(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let numbers = call.args[0].to_array(call.number_rows)?;
    let numbers: ArrayRef = match numbers.as_primitive_opt::<Float32Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 })),
        None => Arc::new(numbers.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical_f64)),
    };
    Ok(ColumnarValue::Array(numbers))
}

/// The bits of negative floats rise as the floats fall. Flipping them is its own inverse.
fn flip_if_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn rank(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let numbers = cast_array(&call.args[0].to_array(call.number_rows)?, &DataType::Float64)?;
    let rank = |number| flip_if_negative(canonical_f64(number).to_bits().cast_signed());
    let ranks: Int64Array = numbers.as_primitive::<Float64Type>().unary(rank);
    Ok(ColumnarValue::Array(Arc::new(ranks)))
}

fn of_rank(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let ranks = call.args[0].to_array(call.number_rows)?;
    let number = |rank| f64::from_bits(flip_if_negative(rank).cast_unsigned());
    let numbers: Float64Array = ranks.as_primitive::<Int64Type>().unary(number);
    Ok(ColumnarValue::Array(Arc::new(numbers)))
}

/// In each row, the interval whose length times `sign` is greatest. Nulls are skipped.
fn extreme(call: &ScalarFunctionArgs, sign: i128) -> Result<ColumnarValue> {
    let intervals = call.args.iter().map(|column| column.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
    let lengths = intervals.iter().map(time::nanoseconds).collect::<Result<Vec<_>>>()?;
    let choose = |row: usize| {
        let length = |column: &usize| lengths[*column].is_valid(row).then(|| lengths[*column].value(row) * sign);
        ((0..lengths.len()).max_by_key(length).unwrap_or(0), row)
    };
    let chosen: Vec<(usize, usize)> = (0..call.number_rows).map(choose).collect();
    let columns: Vec<&dyn Array> = intervals.iter().map(AsRef::as_ref).collect();
    Ok(ColumnarValue::Array(interleave(&columns, &chosen)?))
}
