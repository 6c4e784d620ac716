//! The CustomResourceDefinition, made from the types.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{StreamingJob, admission};

/// Without the rules of admission, whose faults the checks word better.
static PLAIN: LazyLock<Value> = LazyLock::new(|| {
    let mut crd = json!(StreamingJob::crd());
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.readers.replicas",
        "statusReplicasPath": ".status.readers",
        "labelSelectorPath": ".status.selector",
    });
    version["additionalPrinterColumns"] = [
        ("Phase", "string", ".status.phase"),
        ("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
        ("Readers", "integer", ".status.readers"),
        ("Desired", "integer", ".status.desiredReaders"),
        ("Rate", "integer", ".status.inputRate"),
        ("Limit", "integer", ".status.rateLimit"),
        ("Delay", "string", ".status.schedulingDelay"),
        ("Backlog", "integer", ".status.backlog"),
        ("Limited-By", "string", ".status.limitedBy"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ]
    .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
    .into();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    remove_defaults(schema);
    // The scale subresource fails on a job that lacks this field.
    let readers = &mut schema["properties"]["spec"]["properties"]["readers"];
    readers["default"] = json!({});
    readers["properties"]["replicas"]["default"] = json!(1);
    crd
});

/// The API server would write defaults into every job, so that a new one would look like an edit.
fn remove_defaults(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(remove_defaults);
    }
    if let Some(items) = schema.get_mut("items") {
        remove_defaults(items);
    }
}

pub fn crd() -> Value {
    let mut crd = PLAIN.clone();
    admission::tighten(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    crd
}

/// The CRD as `weir crds` prints it.
pub fn crd_yaml() -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string(&crd())
}

pub(crate) fn spec_schema() -> &'static Value {
    &PLAIN["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            undescribed(field.get("items").unwrap_or(field), &path, found);
        }
    }

    #[test]
    fn kubectl_explain_describes_every_field() {
        let mut found = Vec::new();
        undescribed(&crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "", &mut found);
        assert_eq!(found, Vec::<String>::new());
    }

    #[test]
    fn it_fits_the_annotation_of_a_client_side_apply() {
        assert!(crd().to_string().len() < 256 << 10);
    }
}
