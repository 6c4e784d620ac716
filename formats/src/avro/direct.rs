//! Reads an Avro record straight into columns, by a plan that is made once for its schema.
//!
//! A value whose type is not its column's own goes through JSON, whose rules hold for every format. So does a whole
//! record that fails here, which gives the error its words.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use weir_crds::columns::{Column, Kind};
use weir_protocol::{Result, bad_row};

use super::{
    Target,
    datum::Datum,
    schema::{Field, Schema, Time, Type},
};
use crate::{
    column::{Builder, Values},
    decimals, json, names,
    names::Found,
    room::{Room, width},
    times::{DAYS, YEARS},
};

#[derive(Debug)]
pub(super) struct RecordPlan {
    fields: Vec<FieldPlan>,
    /// The columns that have no field, each with its default as JSON.
    missing: Vec<(usize, Option<Box<RawValue>>)>,
}

#[derive(Debug)]
enum FieldPlan {
    Skip(Type),
    Read { column: usize, plan: Plan },
}

#[derive(Debug)]
struct Plan {
    kind: Type,
    step: Step,
}

#[derive(Debug)]
enum Step {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    Text,
    Bytes,
    Symbol(Vec<String>),
    Days,
    Micros { each: i64, is_local: bool },
    Decimal { size: Option<usize>, limit: u128 },
    Union(Vec<Plan>),
    Array { items: Box<Plan>, width: usize },
    Map { values: Box<Plan>, width: usize },
    Record(RecordPlan),
    ThroughJson,
}

impl RecordPlan {
    /// `targets` has an entry for each field, and `defaults` is the inside of a JSON object. `None` if two fields vie for
    /// one column.
    pub fn new<'a>(
        schema: &Schema,
        targets: impl Iterator<Item = (&'a Field, Option<&'a str>)>,
        columns: &[Column],
        defaults: &[u8],
    ) -> Option<Self> {
        let place = |name: &str| match names::find(name, columns.iter().map(|column| column.name.as_str()))? {
            Found::Exact(place) | Found::OtherCase(place) => Some(place),
        };
        let mut is_filled = vec![false; columns.len()];
        let mut fields = Vec::new();
        for (field, target) in targets {
            fields.push(match target.and_then(place) {
                Some(column) if std::mem::replace(&mut is_filled[column], true) => return None,
                Some(column) => FieldPlan::Read { column, plan: Plan::new(schema, &field.kind, &columns[column].kind) },
                None => FieldPlan::Skip(field.kind.clone()),
            });
        }
        let defaults = [b"{", defaults.strip_suffix(b",").unwrap_or_default(), b"}"].concat();
        let defaults: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(&defaults).ok()?;
        let default_of =
            |column| defaults.iter().find(|(name, _)| place(name) == Some(column)).map(|(_, json)| json.clone());
        let missing = (0..columns.len()).filter(|column| !is_filled[*column]);
        Some(Self { fields, missing: missing.map(|column| (column, default_of(column))).collect() })
    }

    /// After an error the caller must truncate the columns.
    #[inline]
    pub fn read(&self, datum: &mut Datum<'_>, columns: &mut [Builder], room: &mut Room, depth: usize) -> Result<()> {
        for field in &self.fields {
            match field {
                FieldPlan::Read { column, plan } => plan.read(datum, &mut columns[*column], room, depth)?,
                FieldPlan::Skip(kind) => datum.skip(kind, depth)?,
            }
        }
        for (column, default) in &self.missing {
            match default {
                Some(json) => json::read_value(json.get().as_bytes(), &mut columns[*column], room)?,
                None => columns[*column].push_missing()?,
            }
        }
        Ok(())
    }
}

impl Plan {
    fn new(schema: &Schema, kind: &Type, column: &Kind) -> Self {
        let is_integer = matches!(column, Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt);
        let step = match (schema.resolve(kind), column) {
            (Type::Null, _) => Step::Null,
            (Type::Boolean, Kind::Boolean) => Step::Boolean,
            (Type::Int | Type::Long, _) if is_integer => Step::Integer,
            (Type::Time(_), Kind::Int | Kind::BigInt) => Step::Integer,
            (Type::Float, Kind::Float | Kind::Double) => Step::Float,
            (Type::Double, Kind::Float | Kind::Double) => Step::Double,
            (Type::String | Type::UuidText | Type::Bytes, Kind::String) => Step::Text,
            (Type::String | Type::UuidText | Type::Bytes | Type::Opaque, Kind::Binary) => Step::Bytes,
            (Type::Enum(symbols), Kind::String) => Step::Symbol(symbols.clone()),
            (Type::Time(Time::Date), Kind::Date) => Step::Days,
            (Type::Time(time @ (Time::Instant { nanos_each } | Time::Local { nanos_each })), Kind::Timestamp)
                if *nanos_each > 1 =>
            {
                Step::Micros { each: nanos_each / 1_000, is_local: matches!(time, Time::Local { .. }) }
            }
            (Type::Decimal { size, scale, .. }, Kind::Decimal { precision, scale: wanted })
                if *scale == u64::from(*wanted) =>
            {
                Step::Decimal { size: *size, limit: 10_u128.pow((*precision).into()) }
            }
            (Type::Union(branches), _) => {
                Step::Union(branches.iter().map(|branch| Self::new(schema, branch, column)).collect())
            }
            (Type::Array(items), Kind::Array(item)) => {
                Step::Array { items: Box::new(Self::new(schema, items, item)), width: width(item) }
            }
            (Type::Map(values), Kind::Map(key, value)) => {
                Step::Map { values: Box::new(Self::new(schema, values, value)), width: width(key) + width(value) }
            }
            (Type::Record(_, fields), Kind::Struct(columns)) => {
                let targets: Vec<_> = fields.iter().map(|field| Target::of(field, fields, columns)).collect();
                let names = targets.iter().map(|target| target.as_ref().map(|target| target.column.name.as_str()));
                RecordPlan::new(schema, fields.iter().zip(names), columns, &[]).map_or(Step::ThroughJson, Step::Record)
            }
            _ => Step::ThroughJson,
        };
        Self { kind: kind.clone(), step }
    }

    #[inline]
    fn read(&self, datum: &mut Datum<'_>, column: &mut Builder, room: &mut Room, depth: usize) -> Result<()> {
        let start = datum.rest;
        let is_pushed = match &self.step {
            Step::Text => column.push_utf8(datum.bytes()?),
            Step::Integer => column.push_if_in_range(datum.long()?),
            _ => self.read_other(datum, column, room, depth)?,
        };
        if is_pushed {
            return Ok(());
        }
        datum.rest = start;
        datum.json.clear();
        datum.value(&self.kind, Some(&column.kind), depth)?;
        json::read_value(datum.json, column, room)
    }

    /// Returns whether it has pushed the value.
    fn read_other(&self, datum: &mut Datum<'_>, column: &mut Builder, room: &mut Room, depth: usize) -> Result<bool> {
        match &self.step {
            Step::Text | Step::Integer | Step::ThroughJson => return Ok(false),
            Step::Float => return Ok(column.push_if_float(f32::from_le_bytes(datum.array()?).into())),
            Step::Double => return Ok(column.push_if_float(f64::from_le_bytes(datum.array()?))),
            Step::Null => column.push_null()?,
            Step::Boolean => column.push_text(if datum.array()? == [0] { "false" } else { "true" }, false)?,
            Step::Bytes => column.push_bytes(Some(datum.bytes()?))?,
            Step::Symbol(symbols) => column.push_text(datum.choice(symbols)?, true)?,
            Step::Days => match datum.long()? {
                days if DAYS.contains(&days) => column.push_integer(days),
                _ => return Ok(false),
            },
            Step::Micros { each, is_local } => match datum.long()?.checked_mul(*each) {
                Some(micros) if YEARS.contains(&micros) && !(*is_local && column.times.has_zone()) => {
                    column.push_integer(micros);
                }
                _ => return Ok(false),
            },
            Step::Decimal { size, limit } => {
                let bytes = if let Some(size) = size { datum.take(*size)? } else { datum.bytes()? };
                let unscaled = decimals::widen(bytes).map(i128::from_be_bytes);
                match (unscaled, &mut column.values) {
                    (Some(unscaled), Values::Decimals(values)) if unscaled.unsigned_abs() < *limit => {
                        values.push(unscaled)
                    }
                    _ => return Ok(false),
                }
                column.valid.push(true);
            }
            Step::Union(branches) => datum.choice(branches)?.read(datum, column, room, depth)?,
            Step::Array { items, width } => {
                datum.blocks(|datum| {
                    room.take(*width)?;
                    items.read(datum, &mut column.children()[0], room, depth + 1)
                })?;
                column.close();
            }
            Step::Map { values, width } => {
                datum.blocks(|datum| {
                    room.take(*width)?;
                    let [key, value] = column.children() else { return Err(bad_row!("its column is no map")) };
                    key.push_text(datum.text()?, true)?;
                    values.read(datum, value, room, depth + 1)
                })?;
                column.close();
            }
            Step::Record(plan) => {
                plan.read(datum, column.children(), room, depth + 1)?;
                column.close();
            }
        }
        Ok(true)
    }
}
