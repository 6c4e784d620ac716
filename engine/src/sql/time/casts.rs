//! Times and intervals as numbers, and numbers as times.

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, Decimal128Array, TimestampMicrosecondArray},
        compute::cast as cast_array,
        datatypes::{DataType, Decimal128Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit},
        util::display::array_value_to_string,
    },
    common::{DFSchema, Result, exec_err, internal_err, tree_node::Transformed},
    logical_expr::{Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TryCast, cast, lit},
};

use crate::sql::kernel::kernel;

/// The years 1 to 9999, in microseconds.
const YEARS: std::ops::Range<i128> = -62_135_596_800_000_000..253_402_300_800_000_000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const WHOLE: DataType = DataType::Decimal128(38, 0);
/// With a zone, so that a cast to another keeps the instant.
const UTC: &str = "+00:00";

pub(super) static FROM_SECONDS: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| kernel("from_seconds", utc_micros, |call| from_seconds(&call, true)));
pub(super) static TRY_FROM_SECONDS: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| kernel("try_from_seconds", utc_micros, |call| from_seconds(&call, false)));
/// Of a time since 1970, or of an interval, in which a month has 30 days as in PostgreSQL.
pub(super) static NANOSECONDS: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    kernel(
        "nanoseconds",
        |_| WHOLE,
        |call| Ok(ColumnarValue::Array(Arc::new(nanoseconds(&call.args[0].to_array(call.number_rows)?)?))),
    )
});

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use DataType::{Duration, Timestamp};
    use TimeUnit::{Nanosecond, Second};
    let is_try = matches!(expr, Expr::TryCast(_));
    match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            let function = match (value.get_type(schema)?, field.data_type()) {
                (from, Timestamp(Second | Nanosecond, _)) if from.is_numeric() && is_try => &TRY_FROM_SECONDS,
                (from, Timestamp(Second | Nanosecond, _)) if from.is_numeric() => &FROM_SECONDS,
                // The number must not change when the time is lowered.
                (Timestamp(Nanosecond, _) | Duration(Nanosecond), into) if into.is_numeric() => &NANOSECONDS,
                _ => return Ok(Transformed::no(expr)),
            };
            **value = function.call(vec![value.as_ref().clone()]);
        }
        // DataFusion counts these seconds in 32 bits, which hold 68 years.
        Expr::ScalarFunction(call)
            if call.name() == "date_part"
                && let [Expr::Literal(part, _), value] = &call.args[..]
                && part.try_as_str().flatten().is_some_and(|part| part.eq_ignore_ascii_case("epoch"))
                && matches!(value.get_type(schema)?, Duration(_)) =>
        {
            expr = cast(NANOSECONDS.call(vec![value.clone()]), DataType::Float64) / lit(1e9);
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// A difference of times is measured as it is, since as an interval it could hold only 292 years.
pub(in crate::sql) fn length(interval: &Expr, schema: &DFSchema) -> Result<Expr> {
    let measured = match interval {
        Expr::Cast(cast) if matches!(cast.expr.get_type(schema)?, DataType::Duration(_)) => &cast.expr,
        _ => interval,
    };
    Ok(NANOSECONDS.call(vec![measured.clone()]))
}

fn utc_micros(_: &[DataType]) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

fn from_seconds(call: &ScalarFunctionArgs, is_strict: bool) -> Result<ColumnarValue> {
    let numbers = call.args[0].to_array(call.number_rows)?;
    let micros = cast_array(&numbers, &DataType::Decimal128(38, 6))?;
    let times: TimestampMicrosecondArray =
        micros.as_primitive::<Decimal128Type>().unary_opt(|micros| YEARS.contains(&micros).then_some(micros as i64));
    if is_strict
        && times.null_count() > numbers.null_count()
        && let Some(row) = (0..times.len()).find(|row| times.is_null(*row) && numbers.is_valid(*row))
    {
        return exec_err!(
            "{} seconds are outside the years 1 to 9999; for another unit, call to_timestamp_millis or to_timestamp_micros",
            array_value_to_string(&numbers, row)?
        );
    }
    Ok(ColumnarValue::Array(Arc::new(times.with_timezone(UTC))))
}

pub(in crate::sql) fn nanoseconds(values: &ArrayRef) -> Result<Decimal128Array> {
    let nanos: Decimal128Array = match values.data_type() {
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => {
            let factor = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            };
            cast_array(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|count| i128::from(count) * factor)
        }
        DataType::Interval(_) => {
            let intervals = cast_array(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            intervals.as_primitive::<IntervalMonthDayNanoType>().unary(|interval| {
                let days = i128::from(interval.months) * 30 + i128::from(interval.days);
                days * NANOS_PER_DAY + i128::from(interval.nanoseconds)
            })
        }
        other => return internal_err!("{other} has no nanoseconds"),
    };
    Ok(nanos.with_data_type(WHOLE))
}
