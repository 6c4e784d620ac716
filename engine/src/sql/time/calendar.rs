//! `date_trunc` and `date_bin`, for any year.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Datelike, Months};
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, TimestampMicrosecondArray, timezone::Tz},
        datatypes::{DataType, IntervalMonthDayNano, IntervalUnit},
    },
    common::{Result, ScalarValue, exec_err},
    functions::datetime::date_trunc,
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF},
};

use super::{micros, zones};
use crate::sql::kernel::kernel;

const DAY: i64 = 86_400_000_000;
/// The calendar repeats after 400 years, weekdays and all.
const CYCLE: i64 = 146_097 * DAY;
/// From 1778 to 2178: one cycle that nanoseconds can hold.
const CYCLE_START: i64 = -70_000 * DAY;
/// From 1680 to 2260.
const NEAR: std::ops::Range<i64> = -106_000 * DAY..106_000 * DAY;

pub(super) static TRUNCATE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("truncate_time", time_type, truncate));
pub(super) static BIN: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("bin_time", time_type, bin));

/// The function that the user has called, where one of these stands in for it.
pub fn name_as_written(function: &ScalarUDF) -> &str {
    let stand_ins = [(&TRUNCATE, "date_trunc"), (&BIN, "date_bin")];
    stand_ins.into_iter().find(|(own, _)| own.name() == function.name()).map_or(function.name(), |(_, written)| written)
}

fn time_type(arguments: &[DataType]) -> DataType {
    arguments[1].clone()
}

/// Moves a far time by whole cycles to where DataFusion's function reaches, and back again.
fn truncate(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let truncated = |times: TimestampMicrosecondArray| -> Result<ArrayRef> {
        let mut near = call.clone();
        near.return_field = Arc::new(call.return_field.as_ref().clone().with_data_type(times.data_type().clone()));
        near.args[1] = ColumnarValue::Array(Arc::new(times));
        date_trunc().inner().invoke_with_args(near)?.into_array(call.number_rows)
    };
    let times = call.args[1].to_array(call.number_rows)?;
    let times = micros(&times);
    if times.values().iter().all(|time| NEAR.contains(time)) {
        return truncated(times.clone()).map(ColumnarValue::Array);
    }
    let zone: Option<Tz> = times.timezone().map(str::parse).transpose()?;
    // So far from the present, a zone's offset does not change.
    let shift = |time: i64| {
        let offset = zone.map_or(Ok(0), |zone| zones::offset_at(zone, time))?;
        let cycles = time.saturating_sub(CYCLE_START).div_euclid(CYCLE);
        cycles.checked_mul(CYCLE).map(|distance| offset - distance).ok_or_else(|| zones::out_of_range(time))
    };
    let near: TimestampMicrosecondArray = times.unary(|time| if NEAR.contains(&time) { time } else { 0 });
    let near = truncated(near.with_data_type(times.data_type().clone()))?;
    let far = truncated(times.try_unary(|time| shift(time).map(|shift| time + shift))?)?;
    let results = times.iter().enumerate().map(|(row, time)| match time {
        None => Ok(None),
        Some(time) if NEAR.contains(&time) => Ok(Some(micros(&near).value(row))),
        Some(time) => Ok(Some(micros(&far).value(row).saturating_sub(shift(time)?))),
    });
    let results = results.collect::<Result<TimestampMicrosecondArray>>()?;
    Ok(ColumnarValue::Array(Arc::new(results.with_data_type(times.data_type().clone()))))
}

fn bin(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let stride = call.args[0].cast_to(&DataType::Interval(IntervalUnit::MonthDayNano), None)?;
    let (
        ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(stride))),
        ColumnarValue::Scalar(ScalarValue::TimestampMicrosecond(Some(origin), _)),
    ) = (stride, &call.args[2])
    else {
        return exec_err!("date_bin takes its stride and its origin as constants that are not null");
    };
    let IntervalMonthDayNano { months, days, nanoseconds } = stride;
    let length = i64::from(days).saturating_mul(DAY).saturating_add(nanoseconds / 1_000);
    if !matches!((months, length), (1.., 0) | (0, 1..)) {
        return exec_err!("date_bin takes a stride of whole months, or else of a microsecond or more");
    }
    let times = call.args[1].to_array(call.number_rows)?;
    let starts: TimestampMicrosecondArray = micros(&times).try_unary(|time| {
        let start = match months {
            0 => time.checked_sub(*origin).and_then(|since| time.checked_sub(since.rem_euclid(length))),
            _ => start_by_months(time, *origin, months),
        };
        start.ok_or_else(|| zones::out_of_range(time))
    })?;
    Ok(ColumnarValue::Array(Arc::new(starts.with_data_type(times.data_type().clone()))))
}

fn start_by_months(time: i64, origin: i64, stride: i32) -> Option<i64> {
    let time = DateTime::from_timestamp_micros(time)?;
    let origin = DateTime::from_timestamp_micros(origin)?;
    let after_origin = |months: i32| match u32::try_from(months) {
        Ok(months) => origin.checked_add_months(Months::new(months)),
        Err(_) => origin.checked_sub_months(Months::new(months.unsigned_abs())),
    };
    let apart = (time.year() - origin.year()) * 12 + time.month() as i32 - origin.month() as i32;
    let months = apart.checked_sub(apart.rem_euclid(stride))?;
    let start =
        after_origin(months).filter(|start| *start <= time).or_else(|| after_origin(months.checked_sub(stride)?));
    Some(start?.timestamp_micros())
}
