//! Values as `CAST(… AS STRING)` spells them.

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime};
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, StringArray},
        compute::cast,
        datatypes::{DataType, Float32Type, Float64Type, TimestampMicrosecondType},
    },
    common::Result,
};
use weir_formats::encode::java_float;

use super::lists::{Lists, members};
use crate::types::STRING;

pub fn of_time(time: NaiveDateTime) -> String {
    time.format("%Y-%m-%d %H:%M:%S%.6f").to_string().trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn texts(values: &ArrayRef) -> Result<StringArray> {
    let shown =
        |texts: &StringArray, place: usize| if texts.is_null(place) { "null" } else { texts.value(place) }.to_owned();
    let listed = |lists: &Lists, [open, close]: [char; 2], item: &dyn Fn(usize) -> String| {
        lists
            .rows
            .iter()
            .map(|row| Some(format!("{open}{}{close}", row.clone()?.map(item).collect::<Vec<_>>().join(", "))))
            .collect()
    };
    Ok(match values.data_type() {
        DataType::Float32 => values.as_primitive::<Float32Type>().iter().map(|float| float.map(java_float)).collect(),
        DataType::Float64 => values.as_primitive::<Float64Type>().iter().map(|float| float.map(java_float)).collect(),
        DataType::Binary => values.as_binary::<i32>().iter().map(|bytes| bytes.map(String::from_utf8_lossy)).collect(),
        DataType::Timestamp(..) => {
            let times = values.as_primitive::<TimestampMicrosecondType>().iter();
            times.map(|micros| Some(of_time(DateTime::from_timestamp_micros(micros?)?.naive_utc()))).collect()
        }
        DataType::List(_) => {
            let lists = Lists::of(values)?;
            let items = texts(&lists.items)?;
            listed(&lists, ['[', ']'], &|place| shown(&items, place))
        }
        DataType::Map(..) => {
            let lists = Lists::of(values)?;
            let parts = members(&lists.items)?.iter().map(texts).collect::<Result<Vec<_>>>()?;
            listed(&lists, ['{', '}'], &|place| format!("{} -> {}", shown(&parts[0], place), shown(&parts[1], place)))
        }
        DataType::Struct(_) => {
            let parts = members(values)?.iter().map(texts).collect::<Result<Vec<_>>>()?;
            let text =
                |row| format!("{{{}}}", parts.iter().map(|part| shown(part, row)).collect::<Vec<_>>().join(", "));
            (0..values.len()).map(|row| values.is_valid(row).then(|| text(row))).collect()
        }
        _ => cast(values, &STRING)?.as_string().clone(),
    })
}

/// For a message.
pub fn shown(values: &ArrayRef, row: usize) -> String {
    let text = texts(&Arc::clone(values).slice(row, 1)).ok().and_then(|texts| Some(texts.iter().next()??.to_owned()));
    text.unwrap_or_default().chars().take(100).collect()
}

/// Without the spaces and control characters around it, which casts pass over.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|letter: char| letter <= ' ' || letter == '\x7f')
}
