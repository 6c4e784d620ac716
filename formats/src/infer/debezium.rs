//! Notices Debezium's change events, and finds the row and its key in them.

use serde_json::Value;
use weir_crds::{
    ChangeFormat,
    columns::{Column, Kind},
};

use super::{Guess, json::Object};
use crate::{kinds::decimal_of, names::list};

impl Guess {
    /// Returns whether the objects are such events.
    pub(super) fn read_change_events(&mut self, objects: &[Object], keys: &[Object]) -> bool {
        let is_event = |event: &&Object| {
            let op = event.get("op").and_then(Value::as_str);
            matches!(op, Some("c" | "u" | "d" | "r" | "t"))
                && ["before", "after"].iter().any(|row| event.contains_key(*row))
        };
        let events: Vec<&Object> = objects.iter().map(payload).filter(is_event).collect();
        // A delete may have no more than its key, and zeros for the rest.
        let rows_in = |image: &str| Vec::from_iter(events.iter().filter_map(|event| event.get(image)?.as_object()));
        let rows = Some(rows_in("after")).filter(|rows| !rows.is_empty()).unwrap_or_else(|| rows_in("before"));
        if events.len() * 2 <= objects.len() || rows.is_empty() {
            return false;
        }
        let declared = objects.iter().rev().find_map(declared_columns);
        self.columns = declared.unwrap_or_else(|| self.columns_of("", &rows, 0));
        self.take_as_changes(keys.first().map(|key| payload(key).keys().cloned().collect()).unwrap_or_default());
        true
    }

    /// For the columns of a registry's schema. `key` are those of the messages' keys.
    pub(super) fn unwrap_change_events(&mut self, key: Vec<String>) {
        let kind_of = |name: &str| self.columns.iter().find(|column| column.name == name).map(|column| &column.kind);
        if let (Some(Kind::Struct(row)), Some(_), Some(_)) = (kind_of("after"), kind_of("before"), kind_of("op")) {
            self.columns = row.clone();
            self.take_as_changes(key);
        }
    }

    fn take_as_changes(&mut self, key: Vec<String>) {
        let is_column = |name: &String| self.columns.iter().any(|column| column.name == *name);
        let is_known = !key.is_empty() && key.iter().all(is_column);
        let unlikeness = |column: &&Column| {
            let is_an_id = ["_id", "_ID", "Id"].iter().any(|end| column.name.ends_with(end));
            (!column.name.eq_ignore_ascii_case("id"), !is_an_id, column.kind == Kind::Timestamp)
        };
        let likely = self.columns.iter().min_by_key(unlikeness);
        self.key = if is_known { key } else { Vec::from_iter(likely.map(|column| column.name.clone())) };
        self.changes = Some(ChangeFormat::Debezium);
        self.note(format!(
            "the records are Debezium's change events, so the schema is that of the table's rows; their key is {}, {}",
            list(self.key.iter().map(String::as_str)),
            if is_known { "as the messages' keys say" } else { "which is a guess: set key to the table's primary key" }
        ));
    }
}

/// Without Kafka Connect's envelope.
fn payload(record: &Object) -> &Object {
    record.get("payload").and_then(Value::as_object).filter(|_| record.contains_key("schema")).unwrap_or(record)
}

/// From the schema in such an envelope.
fn declared_columns(record: &Object) -> Option<Vec<Column>> {
    let row = record.get("schema")?["fields"].as_array()?.iter().find(|field| field["field"] == "after")?;
    let column = |field: &Value| Some(Column::new(field["field"].as_str()?, declared_kind(field)));
    row["fields"].as_array()?.iter().map(column).collect()
}

fn declared_kind(field: &Value) -> Kind {
    let parameter = |name: &str| field["parameters"][name].as_str().and_then(|number| number.parse().ok());
    let logical = field["name"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
    match (logical, field["type"].as_str().unwrap_or_default()) {
        ("Decimal", _) => {
            decimal_of(parameter("connect.decimal.precision").unwrap_or(38), parameter("scale").unwrap_or(0))
        }
        ("VariableScaleDecimal", _) | (_, "double" | "float64") => Kind::Double,
        ("Date", _) => Kind::Date,
        ("Timestamp" | "MicroTimestamp" | "NanoTimestamp" | "ZonedTimestamp", _) => Kind::Timestamp,
        ("Time" | "MicroTime" | "NanoTime", _) => Kind::String,
        (_, "boolean") => Kind::Boolean,
        (_, "int8" | "int16" | "int32") => Kind::Int,
        (_, "int64") => Kind::BigInt,
        (_, "float" | "float32") => Kind::Float,
        (_, "bytes") => Kind::Binary,
        (_, "array") if field["items"]["name"].is_null() => Kind::Array(Box::new(declared_kind(&field["items"]))),
        _ => Kind::String,
    }
}
