//! Spark's `get_json_object(text, path)`.

use std::{collections::HashMap, sync::Arc};

use datafusion::{
    arrow::{array::StringBuilder, datatypes::DataType},
    common::Result,
    logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf},
};
use serde_json::value::RawValue;
use weir_protocol::{Error, refused};
use weir_spark::{JsonStep, json_steps};

type Step<'a> = JsonStep<&'a str>;

pub(super) fn function() -> ScalarUDF {
    create_udf("get_json_object", vec![DataType::Utf8; 2], DataType::Utf8, Volatility::Immutable, Arc::new(invoke))
}

fn invoke(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let rows = ColumnarValue::values_to_arrays(arguments)?[0].len();
    let texts = super::strings(&arguments[0], rows)?;
    let paths = super::strings(&arguments[1], rows)?;
    let mut found = StringBuilder::new();
    for (text, path) in texts.iter().zip(&paths) {
        let path = path.map(parse_path).transpose()?;
        found.append_option(text.zip(path).and_then(|(text, path)| extract(text, &path)));
    }
    Ok(ColumnarValue::Array(Arc::new(found.finish())))
}

pub(super) fn parse_path(path: &str) -> Result<Vec<Step<'_>>, Error> {
    json_steps(path)
        .ok_or_else(|| refused!("'{path}' is not a JSON path; write it as $.a.b, $.a[0], $.a[*].b or $['a b']"))
}

/// Text that is not JSON, a missing field and a JSON null all give null.
fn extract(text: &str, path: &[Step<'_>]) -> Option<String> {
    let mut matches: Vec<&RawValue> = vec![serde_json::from_str(text).ok()?];
    for step in path {
        matches = matches.into_iter().flat_map(|value| descend(value, *step)).collect();
    }
    let only_items = matches!(path.last(), Some(Step::Each));
    matches.retain(|value| only_items || value.get() != "null");
    match &matches[..] {
        [] => None,
        [value] if !path.iter().any(|step| matches!(step, Step::Each)) && value.get().starts_with('"') => {
            serde_json::from_str(value.get()).ok()
        }
        [value] => Some(compact(value.get())),
        values => Some(format!("[{}]", values.iter().map(|value| compact(value.get())).collect::<Vec<_>>().join(","))),
    }
}

fn descend<'a>(value: &'a RawValue, step: Step<'_>) -> Vec<&'a RawValue> {
    let items = || serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default();
    match step {
        Step::Field(name) => {
            let fields = serde_json::from_str::<HashMap<String, &RawValue>>(value.get());
            fields.ok().and_then(|mut fields| fields.remove(name)).into_iter().collect()
        }
        Step::Index(index) => items().into_iter().skip(index).take(1).collect(),
        Step::Each => items(),
    }
}

/// Drops the spaces between tokens, and keeps the order of fields and the digits of numbers.
fn compact(json: &str) -> String {
    let mut in_string = false;
    let mut escaped = false;
    let keep = |c: &char| {
        in_string ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}
