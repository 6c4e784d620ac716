//! Makes overflow an error. DataFusion lets integers and sums wrap around, and a decimal pass its 38 digits.

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::{
        array::AsArray,
        compute::{CastOptions, cast_with_options, kernels::numeric},
        datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type},
        error::ArrowError,
    },
    common::{
        DFSchema, DataFusionError, Result, ScalarValue, exec_datafusion_err, internal_err, tree_node::Transformed,
    },
    logical_expr::{
        BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, cast, lit,
    },
    physical_expr_common::datum,
};
use weir_formats::types::sql_type;

use super::{kernel::kernel, rewrite};

/// A sum has ten more digits than its values, so up to this many it cannot reach 38.
const SAFE_DIGITS: u8 = DECIMAL128_MAX_PRECISION - 10;

/// `checked('+*', a, b, c)` is `(a + b) * c`. A chain is one call, since a plan can be sent only so many levels deep.
static CHECKED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("checked", last_type, calculate));
/// `fitted(value, example)` is the value in the example's type.
static FITTED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("fitted", last_type, fit));

pub(super) fn functions() -> [Arc<ScalarUDF>; 2] {
    [CHECKED.clone(), FITTED.clone()]
}

pub(super) fn check(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = rewrite::expressions(plan, check_arithmetic)?;
    rewrite::aggregates_in_another_type(plan, widen_sum, fitted)
}

fn check_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Divide, Minus, Multiply, Plus};
    if !matches!(expr, Expr::Negative(_) | Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply | Divide, .. })) {
        return Ok(Transformed::no(expr));
    }
    let data_type = expr.get_type(schema)?;
    Ok(match expr {
        Expr::Negative(value) if data_type.is_signed_integer() => {
            Transformed::yes(chain(lit(ScalarValue::new_zero(&data_type)?), Minus, *value))
        }
        // The difference of two dates is an integer too.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op != Divide && data_type.is_integer() && left.get_type(schema)? == data_type =>
        {
            Transformed::yes(chain(*left, op, *right))
        }
        Expr::BinaryExpr(_) if matches!(data_type, DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)) => {
            Transformed::yes(fitted(expr, &data_type)?)
        }
        _ => Transformed::no(expr),
    })
}

fn chain(left: Expr, operator: Operator, right: Expr) -> Expr {
    match left {
        Expr::ScalarFunction(mut call) if call.func == *CHECKED => {
            if let Expr::Literal(ScalarValue::Utf8(Some(operators)), _) = &mut call.args[0] {
                operators.push_str(&operator.to_string());
            }
            call.args.push(right);
            Expr::ScalarFunction(call)
        }
        _ => CHECKED.call(vec![lit(operator.to_string()), left, right]),
    }
}

fn fitted(value: Expr, data_type: &DataType) -> Result<Expr> {
    Ok(FITTED.call(vec![value, lit(ScalarValue::try_from(data_type)?)]))
}

/// Adds up in a wider type, and checks only the total. Whether a sum fails then does not depend on the order of its
/// rows, or on how many readers share them.
fn widen_sum(function: &str, argument: &Expr, data_type: &DataType) -> Option<Expr> {
    let wide_type = match (function, data_type) {
        ("sum", DataType::Int64 | DataType::UInt64) => DataType::Decimal128(20, 0),
        ("sum" | "avg", &DataType::Decimal128(digits, scale)) if digits > SAFE_DIGITS => {
            DataType::Decimal256(digits, scale)
        }
        _ => return None,
    };
    Some(cast(argument.clone(), wide_type))
}

fn last_type(arguments: &[DataType]) -> DataType {
    arguments.last().cloned().unwrap_or(DataType::Null)
}

fn calculate(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let [ColumnarValue::Scalar(ScalarValue::Utf8(Some(operators))), first, rest @ ..] = &call.args[..] else {
        return internal_err!("checked takes its operators, then their operands");
    };
    operators.chars().zip(rest).try_fold(first.clone(), |left, (operator, right)| {
        let operation = match operator {
            '+' => numeric::add,
            '-' => numeric::sub,
            _ => numeric::mul,
        };
        datum::apply(&left, right, operation).map_err(|error| match error {
            DataFusionError::ArrowError(ref cause, _) if let ArrowError::ArithmeticOverflow(values) = &**cause => {
                overflow(values.trim_start_matches("Overflow happened on: "), call.return_type())
            }
            other => other,
        })
    })
}

fn fit(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let data_type = call.return_type();
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let fitted = cast_with_options(&call.args[0].to_array(call.number_rows)?, data_type, &strict).and_then(|values| {
        if let DataType::Decimal128(digits, _) = data_type {
            values.as_primitive::<Decimal128Type>().validate_decimal_precision(*digits)?;
        }
        Ok(values)
    });
    let subject = if call.args[0].data_type() == *data_type { "a result" } else { "a sum" };
    fitted.map(ColumnarValue::Array).map_err(|_| overflow(subject, data_type))
}

fn overflow(subject: &str, data_type: &DataType) -> DataFusionError {
    let wider = match data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::UInt64 => "BIGINT",
        DataType::Int64 => "DECIMAL(38,0)",
        _ => "DOUBLE",
    };
    let unsigned = if data_type.is_unsigned_integer() { "an unsigned " } else { "" };
    exec_datafusion_err!(
        "overflow: {subject} does not fit {unsigned}{}; CAST a value to {wider} first",
        sql_type(data_type)
    )
}
