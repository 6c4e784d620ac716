//! A JSON Schema of the manifest, with which editors complete and check one.

use serde_json::{Value, json};

use crate::{
    crd::crd,
    manifest::{API_VERSION, KIND},
};

pub fn json_schema() -> String {
    let mut spec = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
    translate(&mut spec);
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": KIND,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"const": KIND},
            "metadata": {"type": "object", "properties": {"name": {"type": "string"}, "namespace": {"type": "string"}}},
            "spec": spec,
        },
    });
    format!("{schema:#}\n")
}

/// From Kubernetes' dialect of OpenAPI, in which an unknown field is no error.
fn translate(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_set = |keyword: &str| keywords.get(keyword) == Some(&json!(true));
    let (is_open, is_nullable) = (is_set("x-kubernetes-preserve-unknown-fields"), is_set("nullable"));
    let types = match is_set("x-kubernetes-int-or-string") {
        true => vec![json!("integer"), json!("string")],
        false => Vec::from_iter(keywords.get("type").cloned()),
    };
    keywords.retain(|keyword, _| !keyword.starts_with("x-") && !["nullable", "format"].contains(&keyword.as_str()));
    if types.len() > 1 || is_nullable && !types.is_empty() {
        keywords.insert("type".to_owned(), types.into_iter().chain(is_nullable.then(|| json!("null"))).collect());
    }
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(translate),
            ("items" | "additionalProperties", inner) => translate(inner),
            _ => {}
        }
    }
    if keywords.contains_key("properties") && !is_open {
        keywords.entry("additionalProperties").or_insert(json!(false));
    }
}
