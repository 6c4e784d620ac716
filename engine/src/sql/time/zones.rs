//! Spark's `from_utc_timestamp(time, zone)` and `to_utc_timestamp(time, zone)`.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Offset, TimeZone};
use datafusion::{
    arrow::{
        array::{TimestampMicrosecondArray, timezone::Tz},
        datatypes::DataType,
    },
    common::{DataFusionError, Result, exec_datafusion_err},
    logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf},
};

use super::{MICROS, micros};
use crate::sql::habits::strings;

const SECOND: i64 = 1_000_000;

pub(super) fn functions() -> [Arc<ScalarUDF>; 2] {
    static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 2]> =
        LazyLock::new(|| [function("from_utc_timestamp", to_local), function("to_utc_timestamp", to_utc)]);
    FUNCTIONS.clone()
}

fn function(name: &str, convert: fn(Tz, i64) -> Result<i64>) -> Arc<ScalarUDF> {
    let invoke = move |arguments: &[ColumnarValue]| {
        let times = ColumnarValue::values_to_arrays(arguments)?.swap_remove(0);
        let zones = strings(&arguments[1], times.len())?;
        let mut last: Option<(&str, Tz)> = None;
        let converted = micros(&times).iter().zip(&zones).map(|row| {
            let (Some(time), Some(name)) = row else { return Ok(None) };
            let zone = match last {
                Some((known, zone)) if known == name => zone,
                _ => last.insert((name, parse_zone(name)?)).1,
            };
            convert(zone, time).map(Some)
        });
        Ok(ColumnarValue::Array(Arc::new(converted.collect::<Result<TimestampMicrosecondArray>>()?)))
    };
    Arc::new(create_udf(name, vec![MICROS, DataType::Utf8], MICROS, Volatility::Immutable, Arc::new(invoke)))
}

fn parse_zone(name: &str) -> Result<Tz> {
    name.parse()
        .map_err(|_| exec_datafusion_err!("'{name}' is no time zone; write one such as Europe/Berlin or +02:00"))
}

pub(super) fn out_of_range(micros: i64) -> DataFusionError {
    exec_datafusion_err!("a time of {micros} microseconds is outside the years 1 to 9999; filter it out")
}

/// In microseconds.
pub(super) fn offset_at(zone: Tz, utc: i64) -> Result<i64> {
    let time = DateTime::from_timestamp_micros(utc).ok_or_else(|| out_of_range(utc))?;
    Ok(i64::from(zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc()) * SECOND)
}

fn to_local(zone: Tz, utc: i64) -> Result<i64> {
    Ok(utc + offset_at(zone, utc)?)
}

/// As in Java, a time that the clock shows twice or never is read by the offset from before the change.
fn to_utc(zone: Tz, local: i64) -> Result<i64> {
    let time = DateTime::from_timestamp_micros(local).ok_or_else(|| out_of_range(local))?;
    match zone.from_local_datetime(&time.naive_utc()).earliest() {
        Some(time) => Ok(time.timestamp_micros()),
        None => Ok(local - offset_at(zone, local - 86_400 * SECOND)?),
    }
}
