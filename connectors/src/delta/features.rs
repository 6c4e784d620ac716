//! Which Delta tables weir may append to. A writer that ignores a table's feature damages the table.

use serde_json::Value;
use weir_protocol::{Result, refused};

use crate::lakehouse::{items, switch_in};

const NEWEST_READER: u64 = 3;
const NEWEST_WRITER: u64 = 7;

/// These ask nothing of an append, or only while a property or a column has them, which is checked apart.
const HONOURED: [&str; 14] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "allowColumnDefaults",
    "invariants",
    "timestampNtz",
    "typeWidening",
    "vacuumProtocolCheck",
    "variantType",
];

/// The start of a key in a column's metadata, and what it stands for.
const COLUMN_RULES: [(&str, &str); 5] = [
    ("delta.invariants", "an invariant"),
    ("delta.generationExpression", "a generated value"),
    ("delta.identity.", "an identity"),
    ("CURRENT_DEFAULT", "a default"),
    ("__CHAR_VARCHAR_TYPE_STRING", "a limit on its length"),
];

pub(super) fn check(protocol: &Value, properties: &Value, schema: &Value) -> Result<()> {
    match unhonoured(protocol, properties).or_else(|| column_rule(schema)) {
        Some(what) => Err(refused!("it has {what}, which weir cannot honour; drop that, or write to another table")),
        None => Ok(()),
    }
}

/// The columns that a change data feed adds to the table's.
pub(super) fn reserved_names(properties: &Value) -> &'static [&'static str] {
    match switch_in(properties, "delta.enableChangeDataFeed") {
        Some(true) => &["_change_type", "_commit_version", "_commit_timestamp"],
        _ => &[],
    }
}

fn unhonoured(protocol: &Value, properties: &Value) -> Option<String> {
    for (key, newest) in [("minReaderVersion", NEWEST_READER), ("minWriterVersion", NEWEST_WRITER)] {
        if protocol[key].as_u64().is_none_or(|version| version > newest) {
            return Some(format!("the {key} {}", protocol[key]));
        }
    }
    let features = items(&protocol["readerFeatures"]).iter().chain(items(&protocol["writerFeatures"]));
    if let Some(feature) = features.filter_map(Value::as_str).find(|feature| !HONOURED.contains(feature)) {
        return Some(format!("the feature {feature}"));
    }
    let names = properties.as_object().into_iter().flat_map(|properties| properties.keys());
    if let Some(constraint) = names.filter_map(|name| name.strip_prefix("delta.constraints.")).next() {
        return Some(format!("the CHECK constraint {constraint}"));
    }
    if properties["delta.columnMapping.mode"].as_str().is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
        return Some("column mapping".to_owned());
    }
    let key = "delta.checkpoint.writeStatsAsJson";
    (switch_in(properties, key) == Some(false)).then(|| format!("{key} = false"))
}

/// At any depth.
fn column_rule(spelled: &Value) -> Option<String> {
    let mut keys = spelled["metadata"].as_object().into_iter().flat_map(|metadata| metadata.keys());
    let own = keys.find_map(|key| COLUMN_RULES.iter().find(|(start, _)| key.starts_with(start)));
    let children = ["type", "elementType", "keyType", "valueType"].iter().filter_map(|key| spelled.get(key));
    own.map(|(_, rule)| format!("the column `{}` with {rule}", spelled["name"].as_str().unwrap_or_default()))
        .or_else(|| children.chain(items(&spelled["fields"])).find_map(column_rule))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_feature_is_refused_if_it_is_unknown_or_in_use() {
        let with = |feature: &str| json!({"minReaderVersion": 3, "minWriterVersion": 7, "writerFeatures": [feature]});
        let cause = |protocol: Value, properties: Value, schema: Value| {
            check(&protocol, &properties, &schema).err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(cause(with("columnMapping"), json!({"delta.columnMapping.mode": "none"}), json!({})), "");
        assert!(
            cause(with("columnMapping"), json!({"delta.columnMapping.mode": "name"}), json!({})).contains("mapping")
        );
        assert!(cause(with("rowTracking"), json!({}), json!({})).contains("the feature rowTracking"));
        assert!(
            cause(json!({"minReaderVersion": 1, "minWriterVersion": 8}), json!({}), json!({})).contains("Version 8")
        );
        let inner = json!({"fields": [{"name": "b", "metadata": {"delta.invariants": "x"}}]});
        let schema = json!({"fields": [{"name": "a", "type": {"type": "array", "elementType": inner}}]});
        assert!(cause(with("invariants"), json!({}), schema).contains("`b` with an invariant"));
    }
}
