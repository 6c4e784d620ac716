//! Turns a record of change data into the JSON of a plain row, with the columns [`DELETED_AT`] and [`DELETED`].

mod values;

use std::collections::BTreeMap;

use serde_json::{json, value::RawValue};
use weir_crds::{
    ChangeFormat, KeyFormat, Source,
    columns::{Column, Kind},
};
use weir_protocol::{Result, bad_row};

use self::values::FieldTypes;
use crate::names;

/// Whether a change removes its key's row. It is null for Debezium's tombstone, which repeats the delete before it.
pub const DELETED: &str = "weir deleted";
/// When a delete happened, in Unix milliseconds: by Debezium's event, or else by its message.
pub const DELETED_AT: &str = "weir deleted at";
/// So many columns follow the declared ones.
pub(crate) const MARKS: usize = 2;
/// What Debezium gives in place of a large value that an update has left as it was.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// What a source's records decode to. A delete has no more than its key.
pub(crate) fn decoded_columns(source: &Source, mut columns: Vec<Column>) -> Vec<Column> {
    if source.changes.is_some() {
        columns.iter_mut().for_each(|column| column.required = source.key.contains(&column.name));
        columns.extend([Column::new(DELETED_AT, Kind::BigInt), Column::new(DELETED, Kind::Boolean)]);
    }
    columns
}

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub time_ms: Option<i64>,
}

#[derive(Clone, Debug)]
pub(crate) struct ChangeReader {
    format: ChangeFormat,
    /// As they are declared, without the parts of a message.
    columns: Vec<Column>,
    key: Vec<Column>,
    /// Unset, a key is text unless it is an object.
    key_format: Option<KeyFormat>,
    types: FieldTypes,
}

impl ChangeReader {
    /// `None` for a source of plain rows.
    pub fn new(source: &Source, columns: Vec<Column>) -> Option<Self> {
        let key = columns.iter().filter(|column| source.key.contains(&column.name)).cloned().collect();
        Some(Self {
            format: source.changes?,
            columns,
            key,
            key_format: source.key_format,
            types: FieldTypes::default(),
        })
    }

    /// The fields that a format with a schema is to turn into JSON.
    pub fn fields(&self) -> Vec<Column> {
        let row = |name| Column::new(name, Kind::Struct(self.columns.clone()));
        match self.format {
            ChangeFormat::Debezium => {
                let source = Column::new("source", Kind::Struct(vec![Column::new("ts_ms", Kind::BigInt)]));
                vec![row("before"), row("after"), Column::new("op", Kind::String), source]
            }
            ChangeFormat::Upsert => self.columns.clone(),
        }
    }

    /// Replaces `row`, and returns whether the record is about one.
    pub fn read(&mut self, Message { key, value, mut time_ms }: Message<'_>, row: &mut Vec<u8>) -> Result<bool> {
        let record = match value.map(<[u8]>::trim_ascii).filter(|value| !matches!(*value, b"null" | b"{}")) {
            Some(value) => self.payload(value)?,
            None => None,
        };
        let (fields, is_deleted) = match (record, self.format) {
            (Some(record), ChangeFormat::Upsert) if self.is_event(&record) => {
                return Err(bad_row!("it is one of Debezium's events, and not a row; set changes: Debezium"));
            }
            (record, ChangeFormat::Upsert) => (record.clone().unwrap_or_default(), Some(record.is_none())),
            (Some(event), ChangeFormat::Debezium) => match self.event(&event)? {
                Some((fields, is_deleted)) => {
                    time_ms = is_deleted.then(|| time_of(&event)).flatten().or(time_ms);
                    (fields, Some(is_deleted))
                }
                None => return Ok(false),
            },
            // One that does not say its key can only repeat a delete.
            (None, ChangeFormat::Debezium) => return Ok(self.write(&Object::new(), key, None, time_ms, row).is_ok()),
        };
        self.write(&fields, key, is_deleted, time_ms, row).map(|()| true)
    }

    fn is_event(&self, record: &Object<'_>) -> bool {
        let is_declared = |name: &str| self.columns.iter().any(|column| column.name == name);
        record.contains_key("op")
            && ["before", "after"].iter().any(|name| record.contains_key(*name) && !is_declared(name))
    }

    fn write(
        &self,
        fields: &Object<'_>,
        key: Option<&[u8]>,
        is_deleted: Option<bool>,
        time_ms: Option<i64>,
        row: &mut Vec<u8>,
    ) -> Result<()> {
        row.clear();
        row.extend(format!("{{\"{DELETED}\":{}", json!(is_deleted)).bytes());
        if is_deleted != Some(false) {
            row.extend(format!(",\"{DELETED_AT}\":{}", json!(time_ms)).bytes());
        }
        for column in if is_deleted == Some(false) { &self.columns } else { &self.key } {
            let name = &column.name;
            let value = match field(fields, name) {
                Some(value) => self.types.readable(column, value, self.format)?,
                None if self.key.contains(column) => self.key_part(key, column)?,
                None if column.required => return Err(bad_row!("`{name}` is NOT NULL, and it has no value for that")),
                None => continue,
            };
            row.extend(format!(",{}:{value}", json!(name)).bytes());
        }
        row.push(b'}');
        Ok(())
    }

    /// Takes off Kafka Connect's envelope, and notes its schema.
    fn payload<'a>(&mut self, value: &'a [u8]) -> Result<Option<Object<'a>>> {
        let record = object(value)?;
        let Some((schema, payload)) = envelope(&record) else {
            self.types.follow("");
            return Ok(Some(record));
        };
        self.types.follow(schema.get());
        (payload.get() != "null").then(|| object(payload.get().as_bytes())).transpose()
    }

    /// The row of one of Debezium's events, and whether that is deleted.
    fn event<'a>(&self, event: &Object<'a>) -> Result<Option<(Object<'a>, bool)>> {
        let image = |name: &str| field(event, name).map(|row| object(row.get().as_bytes())).transpose();
        let before = image("before")?;
        match field(event, "op").map(RawValue::get) {
            Some(r#""c""# | r#""r""# | r#""u""#) => {
                let after = image("after")?.ok_or_else(|| bad_row!("it has no `after`"))?;
                let has_changed = |part: &&Column| {
                    let [old, new] =
                        [before.as_ref(), Some(&after)].map(|row| field(row?, &part.name).map(RawValue::get));
                    old.is_some() && old != new
                };
                match self.key.iter().find(has_changed) {
                    Some(part) => {
                        Err(bad_row!("its update changes `{}`; set `key` to the table's primary key", part.name))
                    }
                    None => Ok(Some((after, false))),
                }
            }
            Some(r#""d""#) => Ok(Some((before.unwrap_or_default(), true))),
            Some(r#""m""#) => Ok(None),
            Some(r#""t""#) => Err(bad_row!("it truncates the table, which no key can follow; DELETE its rows instead")),
            _ => {
                Err(bad_row!("it has no `op` of Debezium's; for rows that are unwrapped already, set changes: Upsert"))
            }
        }
    }

    /// As JSON, from the message's key.
    fn key_part(&self, key: Option<&[u8]>, column: &Column) -> Result<String> {
        let missing =
            || bad_row!("it is a change with no key: neither its value nor its message's key has `{}`", column.name);
        let key = key.ok_or_else(missing)?;
        let is_object = key.trim_ascii_start().starts_with(b"{");
        if self.key_format == Some(KeyFormat::Text) || self.key_format.is_none() && !is_object && self.key.len() == 1 {
            let text = std::str::from_utf8(key).ok().filter(|text| !text.contains('\0'));
            return Ok(json!(text.ok_or_else(|| bad_row!("its key is not text; set keyFormat"))?).to_string());
        }
        if !is_object && self.key.len() == 1 {
            let value: &RawValue =
                serde_json::from_slice(key).map_err(|error| bad_row!("its key is not JSON: {error}"))?;
            return self.types.readable(column, value, self.format);
        }
        let mut fields = object(key).map_err(|error| error.within("its key"))?;
        if let Some((_, payload)) = envelope(&fields) {
            fields = object(payload.get().as_bytes())?;
        }
        self.types.readable(column, field(&fields, &column.name).ok_or_else(missing)?, self.format)
    }
}

/// When the database made the change, or else when Debezium saw it.
fn time_of(event: &Object<'_>) -> Option<i64> {
    let source = field(event, "source").and_then(|source| object(source.get().as_bytes()).ok());
    [source.as_ref(), Some(event)].into_iter().find_map(|fields| field(fields?, "ts_ms")?.get().parse().ok())
}

fn object(json: &[u8]) -> Result<Object<'_>> {
    serde_json::from_slice(json).map_err(|error| bad_row!("it is not a JSON object: {error}"))
}

/// The schema and the payload, if the record is no more than those.
fn envelope<'a>(record: &Object<'a>) -> Option<(&'a RawValue, &'a RawValue)> {
    (record.len() == 2).then(|| Some((*record.get("schema")?, *record.get("payload")?))).flatten()
}

/// `None` for a null too.
fn field<'a>(fields: &Object<'a>, name: &str) -> Option<&'a RawValue> {
    let alike = || fields.iter().find(|(known, _)| names::are_alike(known, name)).map(|(_, value)| value);
    fields.get(name).or_else(alike).copied().filter(|value| value.get() != "null")
}
