//! Makes an Avro schema for a stream's columns. Every field may be null, so a column can be added or dropped later.

use serde_json::{Value, json};
use weir_protocol::Result;

use crate::cells::{Cells, NAMESPACE, Values};

pub(crate) fn schema(rows: &Cells) -> Result<String> {
    Ok(kind(rows, NAMESPACE)?.to_string())
}

pub(crate) fn is_derived(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|schema| schema["namespace"] == NAMESPACE)
}

fn nullable(cells: &Cells, namespace: &str) -> Result<Value> {
    Ok(json!(["null", kind(cells, namespace)?]))
}

fn kind(cells: &Cells, namespace: &str) -> Result<Value> {
    Ok(match &cells.values {
        Values::Booleans(_) => json!("boolean"),
        Values::Integers { is_wide, .. } => json!(if *is_wide { "long" } else { "int" }),
        Values::Floats { is_wide, .. } => json!(if *is_wide { "double" } else { "float" }),
        Values::Decimals(values) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": values.precision(), "scale": values.scale()})
        }
        Values::Texts(_) | Values::Nulls => json!("string"),
        Values::Bytes(_) => json!("bytes"),
        Values::Dates(_) => json!({"type": "int", "logicalType": "date"}),
        Values::Times { .. } => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Values::Lists { items, .. } => json!({"type": "array", "items": nullable(items, namespace)?}),
        Values::Maps { values, .. } => json!({"type": "map", "values": nullable(values, namespace)?}),
        Values::Structs(columns) => {
            let field = |column: &Cells| {
                let name = column.field_name()?;
                Ok(json!({"name": name, "type": nullable(column, &format!("{namespace}.{name}"))?, "default": null}))
            };
            let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
            json!({"type": "record", "name": "Row", "namespace": namespace, "fields": fields})
        }
    })
}
