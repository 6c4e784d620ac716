//! `${NAME}` in the strings of connectors and of the checkpoint.

use serde_json::Value;

use crate::Faults;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Replaces the references in `spec`. Without an environment it only checks their form.
pub(crate) fn expand_spec(spec: &mut Value, environment: Option<Environment<'_>>, faults: &mut Faults) {
    for list in ["sources", "tables", "sinks"] {
        let items = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for (index, item) in items.enumerate() {
            for (field, connector) in item.as_object_mut().into_iter().flatten() {
                if connector.is_object() {
                    expand_value(connector, &format!("spec.{list}[{index}].{field}"), environment, faults);
                }
            }
        }
    }
    for field in ["checkpoint", "deadLetter"] {
        if let Some(value) = spec.get_mut(field) {
            expand_value(value, &format!("spec.{field}"), environment, faults);
        }
    }
}

fn expand_value(value: &mut Value, path: &str, environment: Option<Environment<'_>>, faults: &mut Faults) {
    match value {
        Value::String(text) => match expand(text, environment.unwrap_or(&|_| Some(String::new()))) {
            Ok(expanded) if environment.is_some() => *text = expanded,
            Ok(_) => {}
            Err(message) => faults.add(path, message),
        },
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                expand_value(item, &format!("{path}[{index}]"), environment, faults);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                expand_value(field, &format!("{path}.{name}"), environment, faults);
            }
        }
        _ => {}
    }
}

fn expand(text: &str, environment: Environment<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("has a `${` that is not `${NAME}`; write `$${` for a literal one")?;
        let value = environment(name)
            .ok_or_else(|| format!("the environment variable {name} is not set; set it in spec.env or spec.envFrom"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_once() {
        let environment = |name: &str| (name == "A").then(|| "${B}\"".to_owned());
        assert_eq!(expand("x${A}y$${A}$z", &environment).unwrap(), "x${B}\"y${A}$z");
        assert!(expand("${B}", &environment).unwrap_err().contains("B is not set"));
        assert!(expand("${A", &environment).unwrap_err().contains("literal"));
    }
}
