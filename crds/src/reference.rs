//! The reference of every field, made from the CRD.

use std::fmt::Write;

use serde_json::Value;

use crate::{
    crd,
    idle::IDLE_PATTERN,
    units::{SIZE_PATTERN, SPAN_PATTERN},
};

/// Kubernetes documents these.
const BORROWED: [&str; 5] =
    ["spec.env", "spec.envFrom", "spec.pod.tolerations", "spec.pod.imagePullSecrets", "status.conditions"];

const PREFACE: &str = "# Field reference

`weir crds --reference` makes this page from the types, and `kubectl explain sj.spec` shows the same. Durations read
`200ms` or `1h30m`, and sizes `64Mi`. Of the fields that are marked *one of*, give exactly one.
";

/// As Markdown.
pub fn reference() -> String {
    let crd = crd();
    let mut page = PREFACE.to_owned();
    let object = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    for root in ["spec", "status"] {
        section(root, &object[root], &mut page);
    }
    page
}

fn section(path: &str, schema: &Value, page: &mut String) {
    let Some(fields) = schema["properties"].as_object() else { return };
    let _ = write!(page, "\n## {path}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n");
    let mut inner = Vec::new();
    for (name, field) in fields {
        let requires =
            |schema: &Value| schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
        let is_alternative = schema["oneOf"].as_array().into_iter().flatten().any(requires);
        let need = match (requires(schema), is_alternative) {
            (true, _) => ", required",
            (_, true) => ", one of",
            _ => "",
        };
        let path = format!("{path}.{name}");
        let object = field.get("items").unwrap_or(field);
        let mut label = format!("`{name}`");
        // The connectors of a dead letter are a sink's.
        if let Some(connector) = path.strip_prefix("spec.deadLetter.") {
            label = format!("[{label}](#specsinks{connector})");
        } else if name == "pod" && path != "spec.pod" {
            label = format!("[{label}](#specpod)");
        } else if object["properties"].is_object() && !BORROWED.contains(&path.as_str()) {
            label = format!("[{label}](#{})", path.replace('.', "").to_lowercase());
            inner.push((path, object));
        }
        let _ = writeln!(page, "| {label} | {}{need} | {} |", kind(field), plain(&field["description"]));
    }
    inner.into_iter().for_each(|(path, object)| section(&path, object, page));
}

fn kind(field: &Value) -> String {
    let choices = field["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let choices: Vec<String> = choices.map(|choice| format!("`{choice}`")).collect();
    let kind = match (field["pattern"].as_str(), field["type"].as_str()) {
        _ if !choices.is_empty() => choices.join(", "),
        (Some(SPAN_PATTERN), _) => "duration".to_owned(),
        (Some(IDLE_PATTERN), _) => "duration or `Never`".to_owned(),
        (Some(SIZE_PATTERN), _) => "size".to_owned(),
        (_, Some("array")) => format!("list of {}s", kind(&field["items"])),
        (_, Some("object")) if field.get("additionalProperties").is_some() => "map".to_owned(),
        (_, kind) => kind.unwrap_or("value").to_owned(),
    };
    let bound = |keywords: &[&str]| keywords.iter().find_map(|keyword| field[keyword].as_f64());
    match (bound(&["minimum"]), bound(&["maximum", "maxItems"])) {
        (Some(least), Some(most)) => format!("{kind} from {least} to {most}"),
        (Some(least), None) => format!("{kind} from {least}"),
        (None, Some(most)) => format!("{kind} (up to {most})"),
        (None, None) => match bound(&["maxLength"]) {
            Some(most) if kind == "string" => format!("string (up to {most} characters)"),
            _ => kind,
        },
    }
}

/// On one line, and with nothing that Markdown would take for markup.
fn plain(description: &Value) -> String {
    let line = description.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    line.chars().flat_map(|c| "|<*_$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
