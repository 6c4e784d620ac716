//! Reads the parts of one Avro datum, or writes it as JSON, which the JSON reader then fits to any column.
//!
//! apache-avro's decoder is not used, since it bounds neither depth nor a message's expansion.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;
use weir_crds::{
    columns::Kind,
    memory::{MAX_NESTING, MAX_RECORD_BYTES},
};
use weir_protocol::{Result, bad_row, varint};

use super::{
    Target,
    schema::{Field, Schema, Time, Type},
};
use crate::decimals;

/// A few bytes can stand for any number of nulls.
const LARGEST_JSON: usize = 2 * MAX_RECORD_BYTES;

pub(super) struct Datum<'a> {
    pub rest: &'a [u8],
    schema: &'a Schema,
    pub json: &'a mut Vec<u8>,
    /// How many values were passed over. Each counts as a byte of JSON.
    skipped: usize,
}

impl<'a> Datum<'a> {
    pub fn new(bytes: &'a [u8], schema: &'a Schema, json: &'a mut Vec<u8>) -> Self {
        Self { rest: bytes, schema, json, skipped: 0 }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| bad_row!("it ends before its Avro schema does"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64> {
        varint::read_signed(&mut self.rest).ok_or_else(|| match self.rest {
            [] => bad_row!("it ends before its Avro schema does"),
            _ => bad_row!("it has a number that is not Avro's"),
        })
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.take(usize::try_from(length).unwrap_or(usize::MAX))
    }

    pub fn choice<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T> {
        let index = self.long()?;
        usize::try_from(index)
            .ok()
            .and_then(|index| choices.get(index))
            .ok_or_else(|| bad_row!("its Avro schema has no choice {index}"))
    }

    /// The items of an array or a map.
    pub fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while let count @ (..=-1 | 1..) = self.long()? {
            // A negative count is followed by the block's size.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
        Ok(())
    }

    fn check_limits(&self, kind: &Type, depth: usize) -> Result<()> {
        if depth >= MAX_NESTING && matches!(kind, Type::Record(..) | Type::Array(_) | Type::Map(_)) {
            return Err(bad_row!("it is nested more than {MAX_NESTING} deep"));
        }
        if self.json.len() + self.skipped > LARGEST_JSON {
            return Err(bad_row!("it is larger than 32 MiB once decoded"));
        }
        Ok(())
    }

    /// Passes over a value without asking what it means, so that none which the job does not read can be bad.
    pub fn skip(&mut self, kind: &Type, depth: usize) -> Result<()> {
        let kind = self.schema.resolve(kind);
        self.skipped += 1;
        self.check_limits(kind, depth)?;
        match kind {
            Type::Null | Type::Named(_) => Ok(()),
            Type::Boolean => self.take(1).map(drop),
            Type::Int | Type::Long | Type::Time(_) | Type::Enum(_) => self.long().map(drop),
            Type::Uuid => self.take(16).map(drop),
            Type::Float => self.take(4).map(drop),
            Type::Double => self.take(8).map(drop),
            Type::String | Type::UuidText | Type::Bytes | Type::Opaque | Type::Decimal { size: None, .. } => {
                self.bytes().map(drop)
            }
            Type::Fixed(size) | Type::Decimal { size: Some(size), .. } => self.take(*size).map(drop),
            Type::Union(branches) => self.choice(branches).and_then(|chosen| self.skip(chosen, depth)),
            Type::Array(items) => self.blocks(|datum| datum.skip(items, depth + 1)),
            Type::Map(values) => self.blocks(|datum| datum.bytes().and_then(|_| datum.skip(values, depth + 1))),
            Type::Record(_, fields) => fields.iter().try_for_each(|field| self.skip(&field.kind, depth + 1)),
        }
    }

    /// `column` is the type that the job declares for the value. Within the JSON text that a STRING gets, none has one.
    pub fn value(&mut self, kind: &Type, column: Option<&Kind>, depth: usize) -> Result<()> {
        let kind = self.schema.resolve(kind);
        self.check_limits(kind, depth)?;
        match kind {
            Type::Null | Type::Named(_) => self.write("null"),
            Type::Boolean => self.array().map(|[byte]| self.write(byte != 0))?,
            Type::Int | Type::Long => self.long().map(|number| self.write(number))?,
            Type::Float => self.array().map(|bytes| self.float(f32::from_le_bytes(bytes).into()))?,
            Type::Double => self.array().map(|bytes| self.float(f64::from_le_bytes(bytes)))?,
            // Avro lets bytes and string stand for each other.
            Type::String | Type::UuidText if column != Some(&Kind::Binary) => self.string()?,
            Type::Bytes if column == Some(&Kind::String) => self.string()?,
            Type::String | Type::UuidText | Type::Bytes | Type::Opaque => {
                self.bytes().map(|bytes| self.base64(bytes))?
            }
            Type::Uuid if column == Some(&Kind::Binary) => self.take(16).map(|bytes| self.base64(bytes))?,
            Type::Uuid => self.array().map(|bytes| self.quote(&uuid::Uuid::from_bytes(bytes).to_string()))?,
            Type::Fixed(size) => self.take(*size).map(|bytes| self.base64(bytes))?,
            Type::Enum(symbols) => self.choice(symbols).map(|symbol| self.quote(symbol))?,
            Type::Union(branches) => self.choice(branches).and_then(|chosen| self.value(chosen, column, depth))?,
            Type::Decimal { size, scale, .. } => self.decimal(*size, *scale)?,
            Type::Time(time) => self.time(*time, column)?,
            Type::Array(items) => {
                let column = if let Some(Kind::Array(item)) = column { Some(&**item) } else { None };
                self.json.push(b'[');
                self.blocks(|datum| datum.value(items, column, depth + 1).map(|()| datum.json.push(b',')))?;
                self.close(b']');
            }
            Type::Map(values) => {
                self.json.push(b'{');
                self.blocks(|datum| datum.entry(values, column, depth + 1))?;
                self.close(b'}');
            }
            Type::Record(_, fields) => {
                self.json.push(b'{');
                for field in fields {
                    match column {
                        Some(Kind::Struct(columns)) => {
                            self.field(field, Target::of(field, fields, columns).as_ref(), depth + 1)?
                        }
                        Some(Kind::Map(_, value)) => self.named(&field.name, &field.kind, Some(value), depth + 1)?,
                        _ => self.named(&field.name, &field.kind, None, depth + 1)?,
                    }
                }
                self.close(b'}');
            }
        }
        Ok(())
    }

    /// Writes `"name":value,` if the field has a column.
    pub fn field(&mut self, field: &Field, target: Option<&Target>, depth: usize) -> Result<()> {
        match target {
            Some(target) => self.named(&target.name, &field.kind, Some(&target.column.kind), depth),
            None => self.skip(&field.kind, depth),
        }
    }

    fn named(&mut self, name: &str, kind: &Type, column: Option<&Kind>, depth: usize) -> Result<()> {
        self.quote(name);
        self.json.push(b':');
        self.value(kind, column, depth).map(|()| self.json.push(b','))
    }

    fn entry(&mut self, values: &Type, column: Option<&Kind>, depth: usize) -> Result<()> {
        let key = self.text()?;
        let column = match column {
            Some(Kind::Map(_, value)) => Some(&**value),
            Some(Kind::Struct(columns)) => columns.iter().find(|column| column.name == key).map(|column| &column.kind),
            _ => None,
        };
        self.named(key, values, column, depth)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        std::str::from_utf8(self.bytes()?).map_err(|_| bad_row!("it has text that is not UTF-8; declare BINARY for it"))
    }

    fn string(&mut self) -> Result<()> {
        self.text().map(|text| self.quote(text))
    }

    fn decimal(&mut self, size: Option<usize>, scale: u64) -> Result<()> {
        let bytes = if let Some(size) = size { self.take(size)? } else { self.bytes()? };
        let text = decimals::to_text(bytes, scale.min(u8::MAX.into()) as i64);
        self.quote(&text.ok_or_else(|| bad_row!("it has a decimal of over 76 digits"))?);
        Ok(())
    }

    fn time(&mut self, time: Time, column: Option<&Kind>) -> Result<()> {
        let count = self.long()?;
        if matches!(column, Some(Kind::Int | Kind::BigInt)) {
            self.write(count);
            return Ok(());
        }
        let (nanos_each, format) = match time {
            Time::Date => (86_400_000_000_000, "%Y-%m-%d"),
            Time::OfDay { nanos_each } => (nanos_each, "%H:%M:%S%.f"),
            // Without a zone, it gets that of `timestamps.timeZone`.
            Time::Local { nanos_each } if column == Some(&Kind::Timestamp) => (nanos_each, "%Y-%m-%dT%H:%M:%S%.f"),
            Time::Instant { nanos_each } | Time::Local { nanos_each } => (nanos_each, "%Y-%m-%dT%H:%M:%S%.fZ"),
        };
        let micros =
            if nanos_each == 1 { Some(count.div_euclid(1_000)) } else { count.checked_mul(nanos_each / 1_000) };
        let time = micros.and_then(DateTime::from_timestamp_micros);
        let time =
            time.ok_or_else(|| bad_row!("it has the time {count}, which is out of range; declare BIGINT for it"))?;
        self.write(format_args!("\"{}\"", time.format(format)));
        Ok(())
    }

    fn float(&mut self, number: f64) {
        match number {
            f64::INFINITY => self.quote("Infinity"),
            f64::NEG_INFINITY => self.quote("-Infinity"),
            _ if number.is_nan() => self.quote("NaN"),
            _ => self.write(format_args!("{number:?}")),
        }
    }

    fn base64(&mut self, bytes: &[u8]) {
        self.quote(&BASE64_STANDARD.encode(bytes));
    }

    fn write(&mut self, text: impl std::fmt::Display) {
        let _ = write!(self.json, "{text}");
    }

    fn quote(&mut self, text: &str) {
        let _ = serde_json::to_writer(&mut *self.json, text);
    }

    pub fn append(&mut self, json: &[u8]) {
        self.json.extend_from_slice(json);
    }

    pub fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }
}
