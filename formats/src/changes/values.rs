//! Kafka Connect's and Debezium's ways of writing decimals, dates and times.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, NaiveDate};
use serde_json::{Value, json, value::RawValue};
use weir_crds::{
    ChangeFormat,
    columns::{Column, Kind},
};
use weir_protocol::{Result, bad_row};

use super::UNAVAILABLE;
use crate::decimals;

/// What the schema in an envelope says of a row's fields.
#[derive(Clone, Debug, Default)]
pub(super) struct FieldTypes {
    /// The last that it has read, which the next record mostly repeats.
    schema: String,
    /// By a field's name in lower case.
    types: HashMap<String, FieldType>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FieldType {
    Decimal {
        scale: i8,
    },
    Date,
    /// Each with the nanoseconds in its unit.
    Timestamp(i64),
    Time(i64),
}

impl FieldTypes {
    pub fn follow(&mut self, schema: &str) {
        if self.schema == schema {
            return;
        }
        let parsed: Value = serde_json::from_str(schema).unwrap_or_default();
        let fields = |schema: &Value| schema["fields"].as_array().cloned().unwrap_or_default();
        let outer = fields(&parsed);
        let row = outer.iter().find(|field| field["field"] == "after" && field["type"] == "struct").map(fields);
        let typed = |field: Value| Some((field["field"].as_str()?.to_lowercase(), FieldType::of(&field)?));
        *self = Self { schema: schema.to_owned(), types: row.unwrap_or(outer).into_iter().filter_map(typed).collect() };
    }

    /// The value as JSON that its column reads.
    pub fn readable(&self, column: &Column, value: &RawValue, format: ChangeFormat) -> Result<String> {
        let Column { name, kind, .. } = column;
        let text = value.get();
        let is_debezium = format == ChangeFormat::Debezium;
        if is_debezium && matches!(kind, Kind::Array(_) | Kind::Map(..) | Kind::Struct(_)) && text.contains(UNAVAILABLE)
        {
            return Err(bad_row!(
                "`{name}` is left out, as a large value that is unchanged; set REPLICA IDENTITY FULL on the table"
            ));
        }
        let number = || text.parse::<i64>().ok();
        let time = |unit: i64| {
            let per_second = 1_000_000_000 / unit;
            DateTime::from_timestamp(number()?.div_euclid(per_second), (number()?.rem_euclid(per_second) * unit) as u32)
        };
        let declared = if self.types.is_empty() { None } else { self.types.get(&name.to_lowercase()).copied() };
        let declared = declared.or((is_debezium && *kind == Kind::Date).then_some(FieldType::Date));
        let spelled = match (declared, kind) {
            (Some(FieldType::Decimal { scale }), _) => {
                serde_json::from_str::<String>(text).ok().and_then(|bytes| decimal(&bytes, scale))
            }
            (Some(FieldType::Date), Kind::Date | Kind::Timestamp | Kind::String) => {
                number().and_then(|days| NaiveDate::from_epoch_days(days.try_into().ok()?)).map(|date| date.to_string())
            }
            (Some(FieldType::Timestamp(unit)), Kind::Timestamp | Kind::String) => {
                time(unit).map(|time| format!("{time:?}"))
            }
            (Some(FieldType::Time(unit)), Kind::String) => time(unit).map(|time| time.time().to_string()),
            // A number without a scale of its column's brings its own.
            (None, Kind::Decimal { .. } | Kind::Double | Kind::Float) if text.starts_with('{') => {
                let parts: Value = serde_json::from_str(text).unwrap_or_default();
                parts["scale"].as_i64().and_then(|scale| decimal(parts["value"].as_str()?, scale.try_into().ok()?))
            }
            _ => None,
        };
        Ok(spelled.map_or_else(|| text.to_owned(), |spelled| json!(spelled).to_string()))
    }
}

impl FieldType {
    fn of(field: &Value) -> Option<Self> {
        let name = field["name"].as_str()?;
        let name = name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))?;
        Some(match name {
            "Decimal" => Self::Decimal { scale: field["parameters"]["scale"].as_str()?.parse().ok()? },
            "Date" => Self::Date,
            "Timestamp" => Self::Timestamp(1_000_000),
            "MicroTimestamp" => Self::Timestamp(1_000),
            "NanoTimestamp" => Self::Timestamp(1),
            "Time" => Self::Time(1_000_000),
            "MicroTime" => Self::Time(1_000),
            "NanoTime" => Self::Time(1),
            _ => return None,
        })
    }
}

fn decimal(base64: &str, scale: i8) -> Option<String> {
    decimals::to_text(&BASE64_STANDARD.decode(base64).ok().filter(|bytes| !bytes.is_empty())?, scale.into())
}
