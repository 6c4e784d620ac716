//! Holds a spec against the CRD's schema, as the API server does, but with suggestions.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    ByteSize, Faults, IdleTimeout, Scalar, Span,
    crd::spec_schema,
    idle::IDLE_PATTERN,
    suggest,
    units::{SIZE_PATTERN, SPAN_PATTERN},
};

/// Removes what does not fit. Returns whether enough is left for the later checks.
pub(crate) fn shape(spec: &mut Value, faults: &mut Faults) -> bool {
    walk(spec, spec_schema(), "spec", faults) == Fit::Fits
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Fits,
    /// The value is wrong, and its parent may do without it.
    Wrong,
    /// A list item or a required field is wrong; checking what is left would only mislead.
    Broken,
}

fn walk(value: &mut Value, schema: &Value, path: &str, faults: &mut Faults) -> Fit {
    match (schema["type"].as_str(), &mut *value) {
        (Some("object"), Value::Object(_)) if schema["x-kubernetes-preserve-unknown-fields"] == true => Fit::Fits,
        (Some("object"), Value::Object(fields)) => walk_object(fields, schema, path, faults),
        (Some("array"), Value::Array(items)) if items.is_empty() && schema.get("minItems").is_some() => {
            faults.add(path, "is empty; list at least one");
            Fit::Wrong
        }
        (Some("array"), Value::Array(items)) => {
            let mut fit = Fit::Fits;
            for (index, item) in items.iter_mut().enumerate() {
                if walk(item, &schema["items"], &format!("{path}[{index}]"), faults) != Fit::Fits {
                    fit = Fit::Broken;
                }
            }
            fit
        }
        _ => match check_leaf(value, schema) {
            Ok(()) => Fit::Fits,
            Err(message) => {
                faults.add(path, message);
                Fit::Wrong
            }
        },
    }
}

fn walk_object(fields: &mut Map<String, Value>, schema: &Value, path: &str, faults: &mut Faults) -> Fit {
    let required = names(&schema["required"]);
    let alternatives: Vec<&str> =
        schema["oneOf"].as_array().into_iter().flatten().flat_map(|option| names(&option["required"])).collect();
    let mut fit = Fit::Fits;

    // The API server drops a null, as if the field were absent.
    let bare = alternatives.iter().find(|name| fields.get(**name).is_some_and(Value::is_null));
    // Without it, the step would be a plain one, with other answers.
    if fields.get("continuous").is_some_and(Value::is_null) && !schema["properties"]["continuous"].is_null() {
        faults.add(format!("{path}.continuous"), "is empty; write `continuous: {}`");
    }
    fields.retain(|_, value| !value.is_null());
    for name in required.iter().filter(|name| !fields.contains_key(**name)) {
        faults.add(format!("{path}.{name}"), "is required; add it");
        fit = Fit::Broken;
    }
    let chosen: Vec<&str> = alternatives.iter().copied().filter(|name| fields.contains_key(*name)).collect();
    if !alternatives.is_empty() && chosen.len() != 1 {
        match (bare, chosen.is_empty()) {
            (Some(name), true) => faults.add(format!("{path}.{name}"), format!("is empty; write `{name}: {{}}`")),
            (_, true) => faults.add(path, format!("needs one of: {}", alternatives.join(", "))),
            (_, false) => faults.add(path, format!("has {}; keep one", chosen.join(" and "))),
        }
        fit = Fit::Broken;
    }

    fields.retain(|name, value| {
        let path = format!("{path}.{name}");
        let Some(field) = schema["properties"].get(name).or(schema.get("additionalProperties")) else {
            let known = schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            faults.add(path, format!("unknown field; {}", suggest(name, known)));
            return false;
        };
        let field_fit = walk(value, field, &path, faults);
        let needed = required.contains(&name.as_str()) || chosen.contains(&name.as_str()) || field["type"] == "array";
        if field_fit == Fit::Broken || field_fit == Fit::Wrong && needed {
            fit = Fit::Broken;
        }
        field_fit == Fit::Fits
    });
    fit
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn check_leaf(value: &mut Value, schema: &Value) -> Result<(), String> {
    let as_message = |error: serde_json::Error| error.to_string();
    match (schema["pattern"].as_str(), schema["type"].as_str()) {
        (Some(SPAN_PATTERN), _) => Span::deserialize(&*value).map(drop).map_err(as_message),
        (Some(IDLE_PATTERN), _) => IdleTimeout::deserialize(&*value).map(drop).map_err(as_message),
        (Some(SIZE_PATTERN), _) => ByteSize::deserialize(&*value).map(drop).map_err(as_message),
        (_, None) => Scalar::deserialize(&*value).map(drop).map_err(as_message),
        (_, Some("string")) => check_string(value, &names(&schema["enum"])),
        (_, Some("boolean")) if value.is_boolean() => Ok(()),
        (_, Some("boolean")) => Err("expected true or false, without quotes".to_owned()),
        (_, Some("integer" | "number")) => check_number(value, schema),
        (_, Some("array")) => Err("expected a list; write it as [a, b]".to_owned()),
        (_, Some(_)) => Err("expected fields; write them as {name: value}".to_owned()),
    }
}

fn check_string(value: &Value, choices: &[&str]) -> Result<(), String> {
    match value {
        Value::String(text) if choices.is_empty() || choices.contains(&text.as_str()) => Ok(()),
        Value::String(text) => Err(format!("unknown value `{text}`; {}", suggest(text, choices.iter().copied()))),
        Value::Bool(_) => {
            Err("expected a string, but YAML reads y, n, yes, no, on and off as booleans; quote it".into())
        }
        _ => Err("expected a string; put it in quotes".to_owned()),
    }
}

fn check_number(value: &mut Value, schema: &Value) -> Result<(), String> {
    let number = value.as_f64().ok_or("expected a number, without quotes")?;
    let whole = schema["type"] == "integer";
    let widest = match schema["format"].as_str() {
        Some("int32") => f64::from(i32::MAX),
        _ if whole => 2_f64.powi(62),
        _ => f64::MAX,
    };
    let minimum = schema["minimum"].as_f64().unwrap_or(-widest);
    let maximum = schema["maximum"].as_f64().unwrap_or(widest);
    if number < minimum {
        return Err(format!("must be at least {minimum}"));
    }
    if number > maximum {
        return Err(format!("must be at most {maximum}"));
    }
    if whole && value.is_f64() {
        if number.fract() != 0.0 {
            return Err("expected a whole number".to_owned());
        }
        // kubectl sends `1e6` and `2.0` as integers.
        *value = Value::from(number as i64);
    }
    Ok(())
}
