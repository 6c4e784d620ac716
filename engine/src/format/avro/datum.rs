//! Writes one Avro datum as JSON, which the JSON reader then fits to the job's columns.
//!
//! apache-avro parses the schemas. Its decoder is not used, since it bounds neither depth nor a message's expansion.

use std::{collections::HashMap, io::Write};

use apache_avro::{Schema, schema::Name};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;
use datafusion::arrow::datatypes::{Decimal256Type, DecimalType, i256};
use weir_crds::memory::{MAX_NESTING, MAX_RECORD_BYTES};

/// A few bytes can stand for any number of nulls.
const LARGEST_JSON: usize = 2 * MAX_RECORD_BYTES;

pub(super) struct Datum<'a> {
    pub rest: &'a [u8],
    pub names: &'a HashMap<Name, Schema>,
    pub json: &'a mut Vec<u8>,
}

impl<'a> Datum<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], String> {
        self.rest.split_off(..length).ok_or_else(|| "it ends before its Avro schema does".to_owned())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        self.take(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn long(&mut self) -> Result<i64, String> {
        let mut bits = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            bits |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err("it has a number that is not Avro's".to_owned())
    }

    fn bytes(&mut self) -> Result<&'a [u8], String> {
        let length = self.long()?;
        self.take(usize::try_from(length).unwrap_or(usize::MAX))
    }

    fn choice<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T, String> {
        let index = self.long()?;
        usize::try_from(index)
            .ok()
            .and_then(|index| choices.get(index))
            .ok_or_else(|| format!("its Avro schema has no choice {index}"))
    }

    fn write(&mut self, text: impl std::fmt::Display) {
        let _ = write!(self.json, "{text}");
    }

    pub fn quote(&mut self, text: &str) {
        let _ = serde_json::to_writer(&mut *self.json, text);
    }

    fn string(&mut self) -> Result<(), String> {
        let text = std::str::from_utf8(self.bytes()?).map_err(|_| "it has a string that is not UTF-8")?;
        self.quote(text);
        Ok(())
    }

    fn time(&mut self, micros: impl FnOnce(i64) -> Option<i64>, format: &str) -> Result<(), String> {
        let time = micros(self.long()?)
            .and_then(DateTime::from_timestamp_micros)
            .ok_or("it has a time that is out of range")?;
        self.write(format_args!("\"{}\"", time.format(format)));
        Ok(())
    }

    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.json.push(open);
        while let count @ (..=-1 | 1..) = self.long()? {
            // A negative count is followed by the block's size.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.json.push(b',');
            }
        }
        self.close(close);
        Ok(())
    }

    pub fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    pub fn value(&mut self, schema: &Schema, depth: usize) -> Result<(), String> {
        const TIMESTAMP: &str = "%Y-%m-%dT%H:%M:%S%.fZ";
        let is_nested = matches!(schema, Schema::Record(_) | Schema::Array(_) | Schema::Map(_));
        if is_nested && depth >= MAX_NESTING {
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
        }
        if self.json.len() > LARGEST_JSON {
            return Err("it is larger than 32 MiB once decoded".to_owned());
        }
        match schema {
            Schema::Null => self.write("null"),
            Schema::Boolean => self.array().map(|[byte]| self.write(byte != 0))?,
            Schema::Int | Schema::Long => self.long().map(|number| self.write(number))?,
            Schema::Float => self.array().map(|bytes| self.float(f32::from_le_bytes(bytes).into()))?,
            Schema::Double => self.array().map(|bytes| self.float(f64::from_le_bytes(bytes)))?,
            Schema::String | Schema::Uuid => self.string()?,
            Schema::Bytes | Schema::BigDecimal => {
                self.bytes().map(|bytes| self.quote(&BASE64_STANDARD.encode(bytes)))?
            }
            Schema::Fixed(fixed) => self.take(fixed.size).map(|bytes| self.quote(&BASE64_STANDARD.encode(bytes)))?,
            Schema::Duration => self.take(12).map(|bytes| self.quote(&BASE64_STANDARD.encode(bytes)))?,
            Schema::Enum(names) => self.choice(&names.symbols).map(|symbol| self.quote(symbol))?,
            Schema::Union(union) => self.choice(union.variants()).and_then(|chosen| self.value(chosen, depth))?,
            Schema::Ref { name } => {
                self.value(self.names.get(name).ok_or_else(|| format!("the type {name} is unknown"))?, depth)?
            }
            Schema::Array(array) => self.blocks(*b"[]", |datum| datum.value(&array.items, depth + 1))?,
            Schema::Map(map) => self.blocks(*b"{}", |datum| {
                datum.string()?;
                datum.json.push(b':');
                datum.value(&map.types, depth + 1)
            })?,
            Schema::Record(record) => {
                self.json.push(b'{');
                record.fields.iter().try_for_each(|field| self.field(&field.name, &field.schema, depth + 1))?;
                self.close(b'}');
            }
            Schema::Decimal(decimal) => {
                let bytes =
                    if let Schema::Fixed(fixed) = &*decimal.inner { self.take(fixed.size)? } else { self.bytes()? };
                let padding = 32_usize
                    .checked_sub(bytes.len())
                    .filter(|_| decimal.scale <= 76)
                    .ok_or("it has a decimal of over 76 digits")?;
                let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xFF } else { 0 };
                let number = i256::from_be_bytes(std::array::from_fn(|index| {
                    index.checked_sub(padding).map_or(sign, |at| bytes[at])
                }));
                self.quote(&Decimal256Type::format_decimal(number, u8::MAX, decimal.scale as i8));
            }
            Schema::Date => self.time(|days| days.checked_mul(86_400_000_000), "%Y-%m-%d")?,
            Schema::TimeMillis => self.time(|millis| millis.checked_mul(1_000), "%H:%M:%S%.f")?,
            Schema::TimeMicros => self.time(Some, "%H:%M:%S%.f")?,
            Schema::TimestampMillis | Schema::LocalTimestampMillis => {
                self.time(|millis| millis.checked_mul(1_000), TIMESTAMP)?
            }
            Schema::TimestampMicros | Schema::LocalTimestampMicros => self.time(Some, TIMESTAMP)?,
            Schema::TimestampNanos | Schema::LocalTimestampNanos => {
                self.time(|nanos| Some(nanos.div_euclid(1_000)), TIMESTAMP)?
            }
        }
        Ok(())
    }

    pub fn field(&mut self, name: &str, schema: &Schema, depth: usize) -> Result<(), String> {
        self.quote(name);
        self.json.push(b':');
        self.value(schema, depth).map(|()| self.json.push(b','))
    }

    fn float(&mut self, number: f64) {
        if number.is_finite() {
            self.write(format_args!("{number:?}"))
        } else {
            self.write(format_args!("\"{number}\""))
        }
    }
}
