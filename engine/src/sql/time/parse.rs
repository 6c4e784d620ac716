//! `to_timestamp` and its kin on text, for any year.

use std::sync::{Arc, LazyLock};

use chrono::{
    DateTime, Utc,
    format::{ParseResult, Parsed, StrftimeItems, parse},
};
use datafusion::{
    arrow::{
        array::{Array, TimestampMicrosecondArray, timezone::Tz},
        compute::kernels::cast_utils::string_to_datetime,
    },
    common::{Result, exec_datafusion_err},
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF},
};
use weir_protocol::{Error, refused};

use super::MICROS;
use crate::sql::{habits::strings, kernel::kernel};

/// `parse_time(text, pattern...)` takes the first pattern that fits, or else ISO 8601.
pub(super) static PARSE_TIME: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| kernel("parse_time", |_| MICROS, invoke));

fn invoke(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let texts = strings(&call.args[0], call.number_rows)?;
    let patterns = call.args[1..].iter().map(|patterns| strings(patterns, 1)).collect::<Result<Vec<_>>>()?;
    // The check of a job has made sure that they are literals.
    let patterns: Vec<&str> =
        patterns.iter().filter(|pattern| !pattern.is_empty()).map(|pattern| pattern.value(0)).collect();
    let times = texts.iter().map(|text| text.map(|text| parse_time(text, &patterns)).transpose());
    Ok(ColumnarValue::Array(Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?)))
}

fn parse_time(text: &str, patterns: &[&str]) -> Result<i64> {
    let Some((last, earlier)) = patterns.split_last() else {
        return Ok(string_to_datetime(&Utc, text)?.timestamp_micros());
    };
    let time = match earlier.iter().find_map(|pattern| by_pattern(text, pattern).ok()) {
        Some(time) => time,
        None => by_pattern(text, last).map_err(|cause| {
            exec_datafusion_err!("Error parsing timestamp from '{text}' using format '{last}': {cause}")
        })?,
    };
    Ok(time.timestamp_micros())
}

fn by_pattern(text: &str, pattern: &str) -> Result<DateTime<Utc>, Error> {
    // chrono passes over a zone's name.
    if let Some(pattern) = pattern.trim_end().strip_suffix(" %Z") {
        let (text, zone) = text.trim_end().rsplit_once(' ').ok_or_else(|| refused!("it names no time zone"))?;
        let zone: Tz = zone.parse().map_err(|_| refused!("{zone} is no time zone"))?;
        let time = fields(text, pattern).and_then(|fields| fields.to_datetime_with_timezone(&zone));
        return time.map(|time| time.to_utc()).map_err(Error::refused);
    }
    if pattern.contains("%Z") {
        return Err(refused!("%Z must come last, after a space"));
    }
    let time = fields(text, pattern).and_then(|fields| {
        let with_offset = fields.to_datetime().map(|time| time.naive_utc());
        with_offset
            .or_else(|_| fields.to_naive_datetime_with_offset(0))
            .or_else(|_| fields.to_naive_date().map(Into::into))
    });
    time.map(|time| time.and_utc()).map_err(Error::refused)
}

fn fields(text: &str, pattern: &str) -> ParseResult<Parsed> {
    let mut fields = Parsed::new();
    parse(&mut fields, text, StrftimeItems::new(pattern)).map(|()| fields)
}
