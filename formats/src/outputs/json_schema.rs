//! Makes a JSON Schema for a stream's columns, as the format Json writes them.

use serde_json::{Map, Value, json};

use crate::cells::{Cells, NAMESPACE, Values};

pub(super) fn schema(rows: &Cells) -> String {
    let mut schema = of(rows);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!(format!("{NAMESPACE}.Row"));
    schema["type"] = json!("object");
    schema.to_string()
}

pub(super) fn is_derived(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|schema| schema["title"] == format!("{NAMESPACE}.Row"))
}

fn of(cells: &Cells) -> Value {
    let plain = |kind: &str| json!({"type": ["null", kind]});
    match &cells.values {
        Values::Booleans(_) => plain("boolean"),
        Values::Integers { .. } => plain("integer"),
        Values::Floats { .. } => {
            json!({"oneOf": [{"type": "null"}, {"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})
        }
        Values::Decimals(_) => plain("number"),
        Values::Nulls | Values::Texts(_) | Values::Bytes(_) | Values::Dates(_) | Values::Times { .. } => {
            plain("string")
        }
        Values::Lists { items, .. } => json!({"type": ["null", "array"], "items": of(items)}),
        Values::Maps { values, .. } => json!({"type": ["null", "object"], "additionalProperties": of(values)}),
        Values::Structs(columns) => {
            let properties: Map<String, Value> =
                columns.iter().map(|column| (column.name.clone(), of(column))).collect();
            // A registry lets only a closed object gain a property.
            json!({"type": ["null", "object"], "properties": properties, "additionalProperties": false})
        }
    }
}
