//! The checks that need no query engine.

mod connectors;
mod edits;
mod meaning;
mod pods;
mod schemas;
mod shape;
mod steps;

/// Where a job is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cluster,
    /// `weir run`, which makes a temporary checkpoint for a job that needs one.
    ThisMachine,
}

#[cfg(test)]
mod tests;

use serde_json::Value;

pub(crate) use self::{meaning::meaning, shape::shape};
use crate::{
    Faults,
    limits::JOB_NAME,
    manifest::{API_VERSION, KIND},
    suggest,
};

/// Checks all of an object but its spec.
pub(crate) fn object(object: &Value, faults: &mut Faults) {
    const FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    for field in object.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !FIELDS.contains(&field.as_str()) {
            faults.add(field, format!("unknown field; {}", suggest(field, FIELDS)));
        }
    }
    for (field, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        if object[field] != expected {
            faults.add(field, format!("must be {expected}"));
        }
    }
    match object["metadata"]["name"].as_str() {
        None => faults.add("metadata.name", "is required; give the job a name such as word-count"),
        Some(name) if name.len() > JOB_NAME => faults.add(
            "metadata.name",
            format!("has {} characters, too long for the job's pods; shorten it to {JOB_NAME} or fewer", name.len()),
        ),
        Some(name) if !is_dns_label(name) || !name.starts_with(char::is_alphabetic) => faults.add(
            "metadata.name",
            "cannot name the job's Service; use lower-case letters, digits and inner dashes, and begin with a letter",
        ),
        Some(_) => {}
    }
    let namespace = &object["metadata"]["namespace"];
    if !namespace.is_null() && !namespace.as_str().is_some_and(is_dns_label) {
        faults.add("metadata.namespace", "is not a namespace's name; use lower-case letters, digits and inner dashes");
    }
}

fn is_dns_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}
