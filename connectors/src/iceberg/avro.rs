//! Iceberg's Avro files, whose fields are known by their ids.

use std::collections::HashMap;

use apache_avro::{Codec, DeflateSettings, Schema, from_avro_datum, to_avro_datum, types::Value as Datum};
use bytes::Bytes;
use serde_json::{Value, json};
use weir_formats::avro::container::Container;
use weir_protocol::{Error, Result, refused};

use crate::lakehouse::items;

const BLOCK_BYTES: usize = 256 << 10;

pub(super) fn required(id: i64, name: &str, of: impl Into<Value>) -> Value {
    json!({"field-id": id, "name": name, "type": of.into()})
}

pub(super) fn optional(id: i64, name: &str, of: impl Into<Value>) -> Value {
    json!({"field-id": id, "name": name, "type": ["null", of.into()], "default": null})
}

pub(super) fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// The value of an [`optional`] field.
pub(super) fn maybe(value: Option<impl Into<Datum>>) -> Datum {
    value.map_or(Datum::Union(0, Box::new(Datum::Null)), |value| Datum::Union(1, Box::new(value.into())))
}

pub(super) fn fields<const N: usize>(fields: [(&str, Datum); N]) -> Datum {
    Datum::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// Values are written and read as what they are stored as, so logical types are left out.
fn stored(schema: &Value) -> Result<Schema, apache_avro::Error> {
    fn strip(schema: &Value) -> Value {
        match schema {
            Value::Array(items) => items.iter().map(strip).collect(),
            Value::Object(entries) => entries
                .iter()
                .filter(|(key, _)| *key != "logicalType")
                .map(|(key, value)| (key, strip(value)))
                .collect(),
            other => other.clone(),
        }
    }
    Schema::parse(&strip(schema))
}

/// Builds a container file. The library's own writer would drop the ids from the schema in its header.
pub(super) struct Writer {
    schema: Schema,
    marker: [u8; 16],
    file: Vec<u8>,
    block: Vec<u8>,
    records: i64,
}

impl Writer {
    pub fn new(schema: &Value, notes: &[(&str, String)]) -> Result<Self> {
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
        let notes =
            notes.iter().chain(&own).map(|(key, text)| ((*key).to_owned(), Datum::Bytes(text.clone().into_bytes())));
        let header =
            to_avro_datum(&Schema::map(Schema::Bytes), Datum::Map(notes.collect())).map_err(Error::internal)?;
        let marker = uuid::Uuid::new_v4().into_bytes();
        let file = [&b"Obj\x01"[..], &header, &marker].concat();
        Ok(Self { schema: stored(schema).map_err(Error::internal)?, marker, file, block: Vec::new(), records: 0 })
    }

    pub fn add(&mut self, record: Datum) -> Result<()> {
        self.add_encoded(&to_avro_datum(&self.schema, record).map_err(Error::internal)?)
    }

    pub fn add_encoded(&mut self, record: &[u8]) -> Result<()> {
        self.block.extend_from_slice(record);
        self.records += 1;
        if self.block.len() >= BLOCK_BYTES { self.end_block().map_err(Error::internal) } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<(), apache_avro::Error> {
        if self.records > 0 {
            let mut block = std::mem::take(&mut self.block);
            Codec::Deflate(DeflateSettings::default()).compress(&mut block)?;
            self.file.extend(to_avro_datum(&Schema::Long, std::mem::take(&mut self.records))?);
            self.file.extend(to_avro_datum(&Schema::Bytes, Datum::Bytes(block))?);
            self.file.extend(self.marker);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.end_block().map_err(Error::internal)?;
        Ok(self.file.into())
    }
}

pub(super) fn damaged(location: &str, cause: impl std::fmt::Display) -> Error {
    refused!("{location} is damaged: {cause}; restore it, or roll the table back")
}

/// Hands each record over as it is encoded.
pub(super) fn each_encoded(location: &str, file: &[u8], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut container = Container::open(file, 0).map_err(|error| damaged(location, error))?;
    while let Some(record) = container.next_record().map_err(|error| damaged(location, error))? {
        take(record)?;
    }
    Ok(())
}

/// A record's values by id, with those of the records in it. Nulls are left out.
#[derive(Default)]
pub(super) struct Record {
    values: HashMap<i64, Datum>,
    lists: HashMap<i64, Vec<Record>>,
}

impl Record {
    fn add(&mut self, id: i64, schema: &Value, datum: Datum) {
        match datum {
            Datum::Null => {}
            Datum::Union(branch, datum) => self.add(id, &schema[branch as usize], *datum),
            Datum::Record(values) => {
                for (field, (_, datum)) in items(&schema["fields"]).iter().zip(values) {
                    self.add(field["field-id"].as_i64().unwrap_or(-1), &field["type"], datum);
                }
            }
            Datum::Array(list) => {
                drop(self.lists.insert(id, list.into_iter().map(|item| Self::of(&schema["items"], item)).collect()))
            }
            datum => drop(self.values.insert(id, datum)),
        }
    }

    fn of(schema: &Value, datum: Datum) -> Self {
        let mut record = Self::default();
        record.add(-1, schema, datum);
        record
    }

    pub fn number(&self, id: i64) -> Option<i64> {
        match self.values.get(&id)? {
            Datum::Boolean(value) => Some((*value).into()),
            Datum::Int(number) => Some((*number).into()),
            Datum::Long(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self, id: i64) -> Option<String> {
        if let Datum::String(text) = self.values.get(&id)? { Some(text.clone()) } else { None }
    }

    pub fn bytes(&self, id: i64) -> Option<Vec<u8>> {
        if let Datum::Bytes(bytes) = self.values.get(&id)? { Some(bytes.clone()) } else { None }
    }

    pub fn list(&self, id: i64) -> Option<&[Record]> {
        self.lists.get(&id).map(Vec::as_slice)
    }
}

/// Drops the fields that follow the one of this id, at any depth. Returns whether it was found.
fn cut_after(schema: &mut Value, last_id: i64) -> bool {
    let Some(Value::Array(fields)) = schema.get_mut("fields") else { return false };
    let last =
        fields.iter_mut().position(|field| field["field-id"] == last_id || cut_after(&mut field["type"], last_id));
    last.inspect(|last| fields.truncate(last + 1)).is_some()
}

/// With `last_id`, each record is read only as far as that field.
pub(super) fn each_record(
    location: &str,
    file: &[u8],
    last_id: Option<i64>,
    mut take: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let text = Container::open(file, 0).map_err(|error| damaged(location, error))?.schema_text;
    let mut spelled: Value = serde_json::from_str(&text).map_err(|error| damaged(location, error))?;
    if let Some(last_id) = last_id {
        cut_after(&mut spelled, last_id);
    }
    let schema = stored(&spelled).map_err(|error| damaged(location, error))?;
    each_encoded(location, file, |mut record| {
        take(Record::of(
            &spelled,
            from_avro_datum(&schema, &mut record, None).map_err(|error| damaged(location, error))?,
        ))
    })
}
