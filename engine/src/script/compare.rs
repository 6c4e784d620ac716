//! Compares a batch's rows with those that a case expects.

use std::collections::{BTreeMap, HashMap};

use chrono::DateTime;
use datafusion::arrow::datatypes::{DataType, Schema};
use serde_json::{Map, Value, json, value::RawValue};
use weir_crds::DIFF_COLUMN;
use weir_formats::{dates, times::Times};

const MOST_SHOWN: usize = 20;

/// A number with more digits than a float keeps becomes a string of them, which a column of numbers takes too.
pub(super) fn exact(json: &RawValue) -> serde_json::Result<Value> {
    let text = json.get();
    if text.starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        return fields.into_iter().map(|(name, value)| Ok((name, exact(value)?))).collect();
    }
    if text.starts_with('[') {
        return serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(exact).collect();
    }
    let value: Value = serde_json::from_str(text)?;
    let is_rounded = value.is_f64() && !text.contains(['e', 'E']) && digits(&value) != digits(&json!(text));
    Ok(if is_rounded { json!(text) } else { value })
}

/// Of a number or its text, with no exponent and no zeros at the end of a fraction.
fn digits(number: &Value) -> String {
    let text = match number {
        Value::String(text) => text.clone(),
        _ => number.as_f64().filter(|_| number.is_f64()).map_or_else(|| number.to_string(), |float| float.to_string()),
    };
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// The rows that only one side has, in lines that each begin with a newline. `None` on a side means no run.
pub(super) fn difference(expected: Option<&[Value]>, given: Option<&[String]>, schema: &Schema) -> Option<String> {
    let (expected, given) = match (expected, given) {
        (None, None) => return None,
        (Some(_), None) => return Some(" its stream did not run; write null for such a batch".to_owned()),
        (None, Some(rows)) => {
            return Some(format!(" null is expected, but its stream ran{}", list("unexpected", rows.to_vec())));
        }
        (Some(expected), Some(given)) => (expected, given),
    };
    let row_type = DataType::Struct(schema.fields().clone());
    let mut unmatched: HashMap<String, Vec<String>> = HashMap::new();
    for row in given {
        let parsed = serde_json::from_str(row).and_then(exact).unwrap_or_default();
        unmatched.entry(canonical(&parsed, &row_type).to_string()).or_default().push(row.clone());
    }
    let is_missing =
        |row: &&Value| unmatched.get_mut(&canonical(row, &row_type).to_string()).and_then(Vec::pop).is_none();
    let missing: Vec<String> = expected.iter().filter(is_missing).map(Value::to_string).collect();
    Some(list("missing", missing) + &list("unexpected", unmatched.into_values().flatten().collect()))
        .filter(|text| !text.is_empty())
}

/// The rows that these changes leave. Each ends in its `_diff`, and one that goes is spelled as it was when it came.
pub(super) fn remaining(changes: &[String]) -> Vec<String> {
    let mut counts: BTreeMap<&str, i64> = BTreeMap::new();
    for (row, diff) in changes.iter().filter_map(|change| change.rsplit_once(&format!("\"{DIFF_COLUMN}\":"))) {
        *counts.entry(row.trim_end_matches(',')).or_default() += if diff.starts_with('-') { -1 } else { 1 };
    }
    counts.into_iter().flat_map(|(row, count)| vec![format!("{row}}}"); count.max(0) as usize]).collect()
}

fn list(label: &str, mut rows: Vec<String>) -> String {
    rows.sort();
    let more = rows.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    rows.into_iter().take(MOST_SHOWN).chain(more).map(|row| format!("\n  {label:<10} {row}")).collect()
}

/// One spelling for each value. A null field is the same as none, and floats count to 12 digits, since the order of
/// a sum moves the last ones.
fn canonical(value: &Value, data_type: &DataType) -> Value {
    match (value, data_type) {
        (Value::Object(fields), _) => {
            let type_of = |name: &str| match data_type {
                DataType::Struct(types) => types.find(name).map(|(_, field)| field.data_type()),
                DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                    Some(pair[1].data_type())
                }
                _ => None,
            };
            let fields = fields.iter().filter(|(name, value)| !value.is_null() || type_of(name).is_none());
            let fields =
                fields.map(|(name, value)| (name.clone(), canonical(value, type_of(name).unwrap_or(&DataType::Null))));
            Value::Object(fields.collect::<Map<_, _>>())
        }
        (Value::Array(items), DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) => {
            items.iter().map(|value| canonical(value, item.data_type())).collect()
        }
        (Value::Number(seconds), DataType::Timestamp(..))
            if let Some(time) =
                Times::default().timestamp(&seconds.to_string(), false).and_then(DateTime::from_timestamp_micros) =>
        {
            json!(time.naive_utc().to_string())
        }
        (Value::Number(_) | Value::String(_), _)
            if data_type.is_floating()
                && let Ok(float) = digits(value).parse::<f64>() =>
        {
            json!([format!("{:.11e}", float + 0.0)])
        }
        (Value::Number(_) | Value::String(_), _) if data_type.is_decimal() => json!(digits(value)),
        (Value::Number(number), _)
            if number.is_f64() && number.as_f64().is_some_and(|float| float.fract() == 0.0 && float.abs() < 9e15) =>
        {
            json!(number.as_f64().unwrap_or_default() as i64)
        }
        (Value::String(text), DataType::Timestamp(..)) if let Some(time) = dates::parse(text, None) => {
            json!(time.naive().to_string())
        }
        _ => value.clone(),
    }
}
