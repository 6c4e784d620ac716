//! Reads a message straight into columns.

use prost_reflect::Kind as Type;
use weir_crds::columns::Kind;
use weir_protocol::{Error, Result, bad_row, varint};

use super::{
    json,
    plan::{Absent, FieldPlan, MessagePlan, Shape, Step, Value},
    wire,
    wire::{Raw, SIZED, VARINT},
};
use crate::{column::Builder, decimals, json::read_value, room::Room, times::YEARS};

impl MessagePlan {
    /// Appends row number `row`. If none of the fields has a column, it lists them. After an error the caller must
    /// truncate the columns.
    #[inline]
    pub fn read_row(
        &self,
        message: &[u8],
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
    ) -> Result<Option<&str>> {
        self.read(message, columns, row, room).map(|()| self.unmatched.as_deref())
    }

    pub fn to_json(&self, message: &[u8]) -> Result<Vec<u8>> {
        json::of_message(&self.descriptor, message)
    }

    #[inline]
    fn read(&self, message: &[u8], columns: &mut [Builder], row: usize, room: &mut Room) -> Result<()> {
        if self.read_fields(message, columns, row, room, false)? {
            return self.finish(message, columns, row, room);
        }
        columns.iter_mut().for_each(|column| column.truncate(row));
        let merged = json::merge(&self.descriptor, message)?;
        self.read_fields(&merged, columns, row, room, true)?;
        self.finish(&merged, columns, row, room)
    }

    /// It gives up at a second value for one field or `oneof`, as in two messages that were joined.
    #[inline]
    fn read_fields(
        &self,
        mut rest: &[u8],
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
        is_merged: bool,
    ) -> Result<bool> {
        let mut oneofs = 0;
        let mut next = 0;
        while !rest.is_empty() {
            let (number, raw) = wire::next_field(&mut rest)?;
            // Fields mostly come in the order of their numbers.
            if self.fields.get(next).is_none_or(|field| field.number != number) {
                let Ok(place) = self.fields.binary_search_by_key(&number, |field| field.number) else { continue };
                next = place;
            }
            let FieldPlan { oneof, column, shape, .. } = &self.fields[next];
            next += 1;
            if oneofs & oneof != 0 && !is_merged {
                return Ok(false);
            }
            oneofs |= oneof;
            match shape {
                Shape::One { .. } if columns[*column].len() > row => return Ok(false),
                Shape::One { value, .. } => value.push(raw, &mut columns[*column], room)?,
                Shape::Many { item, width } => {
                    push_items(item, *width, raw, &mut columns[*column].children()[0], room)?
                }
                Shape::Map { key, value, width } => {
                    if raw.wire_type != SIZED {
                        return Err(other_schema(&columns[*column]));
                    }
                    room.take(*width)?;
                    let entry = wire::first_fields(raw.bytes, [key.wire_type, value.wire_type])?;
                    key.push(entry[0], &mut columns[*column].children()[0], room)?;
                    value.push(entry[1], &mut columns[*column].children()[1], room)?;
                }
                Shape::Unread | Shape::Json(_) => {}
            }
        }
        Ok(true)
    }

    #[inline]
    fn finish(&self, message: &[u8], columns: &mut [Builder], row: usize, room: &mut Room) -> Result<()> {
        for FieldPlan { column, shape, .. } in &self.fields {
            let Some(column) = columns.get_mut(*column) else { continue };
            match shape {
                Shape::Unread => {}
                Shape::One { .. } if column.len() > row => {}
                Shape::One { absent: Absent::Null, .. } => column.push_null()?,
                Shape::One { value, absent: Absent::Zero } => value.push(Raw::zero(value.wire_type), column, room)?,
                Shape::One { value, absent: Absent::Default(field) } => {
                    value.push(wire::next_field(&mut &field[..])?.1, column, room)?;
                }
                Shape::Many { .. } | Shape::Map { .. } => column.close(),
                Shape::Json(field) => push_json(&json::of_field(field, message)?, column, room)?,
            }
        }
        self.missing.iter().try_for_each(|column| columns[*column].push_null())
    }
}

/// Numbers may come one by one, or packed together.
fn push_items(item: &Value, width: usize, raw: Raw<'_>, items: &mut Builder, room: &mut Room) -> Result<()> {
    if raw.wire_type != SIZED || item.wire_type == SIZED {
        return room.take(width).and_then(|()| item.push(raw, items, room));
    }
    let mut rest = raw.bytes;
    while !rest.is_empty() {
        room.take(width)?;
        item.push(wire::value(&mut rest, item.wire_type)?, items, room)?;
    }
    Ok(())
}

/// The text may be far larger than the bytes that it came from.
fn push_json(json: &[u8], column: &mut Builder, room: &mut Room) -> Result<()> {
    room.take(json.len())?;
    read_value(json, column, room)
}

#[cold]
fn other_schema(column: &Builder) -> Error {
    bad_row!("the field of `{}` does not have the type that its schema gives it, so it has another schema", column.path)
}

impl Value {
    #[inline]
    fn push(&self, raw: Raw<'_>, column: &mut Builder, room: &mut Room) -> Result<()> {
        match &self.step {
            _ if raw.wire_type != self.wire_type => Err(other_schema(column)),
            Step::Text if column.push_utf8(raw.bytes) => Ok(()),
            Step::Text => column.push_bytes(Some(raw.bytes)),
            Step::Scalar(kind) => push_scalar(kind, raw, column),
            _ => self.push_message(raw.bytes, column, room),
        }
    }

    fn push_message(&self, message: &[u8], column: &mut Builder, room: &mut Room) -> Result<()> {
        match &self.step {
            Step::Text | Step::Scalar(_) => Err(other_schema(column)),
            Step::Wrapper(inner) => inner.push(wire::first_fields(message, [inner.wire_type])?[0], column, room),
            Step::Message(plan) => {
                let row = column.len();
                plan.read(message, column.children(), row, room).map(|()| column.close())
            }
            Step::Json(descriptor) => push_json(&json::of_message(descriptor, message)?, column, room),
            Step::Timestamp => {
                let [seconds, nanos] = wire::first_fields(message, [VARINT; 2])?.map(|raw| raw.bits as i64);
                let micros = seconds.checked_mul(1_000_000).and_then(|micros| micros.checked_add(nanos / 1_000));
                let micros = micros.filter(|micros| YEARS.contains(micros) && (0..1_000_000_000).contains(&nanos));
                let outside = || {
                    bad_row!("`{}` is {seconds} s and {nanos} ns, which is no time in the years 1 to 9999", column.path)
                };
                micros.ok_or_else(outside).map(|micros| column.push_integer(micros))
            }
            Step::Date => match wire::first_fields(message, [VARINT; 3])?.map(|raw| raw.bits as i32) {
                [0, 0, 0] => column.push_null(),
                [year, month, day] => column.push_text(&format!("{year:04}-{month:02}-{day:02}"), true),
            },
            Step::Decimal => {
                let [unscaled, _precision, scale] = wire::first_fields(message, [SIZED, VARINT, VARINT])?;
                let text = decimals::to_text(unscaled.bytes, (scale.bits as i32).into());
                column.push_text(&text.ok_or_else(|| bad_row!("`{}` has over 76 digits", column.path))?, true)
            }
        }
    }
}

/// A value whose type is not its column's own is read from its text, as in JSON.
#[inline]
fn push_scalar(kind: &Type, Raw { bits, bytes, .. }: Raw<'_>, column: &mut Builder) -> Result<()> {
    let integer = match kind {
        Type::Int64 | Type::Sfixed64 => bits as i64,
        Type::Int32 | Type::Sfixed32 => (bits as i32).into(),
        Type::Uint32 | Type::Fixed32 => (bits as u32).into(),
        Type::Sint64 => varint::from_zigzag(bits),
        Type::Sint32 => varint::from_zigzag((bits as u32).into()),
        Type::Uint64 | Type::Fixed64 if let Ok(number) = i64::try_from(bits) => number,
        Type::Uint64 | Type::Fixed64 => return column.push_text(&bits.to_string(), false),
        // A number that a later schema has added has no name here.
        Type::Enum(values)
            if column.kind == Kind::String
                && let Some(value) = values.get_value(bits as i32) =>
        {
            return column.push_text(value.name(), true);
        }
        Type::Enum(_) => (bits as i32).into(),
        Type::Bool => return column.push_text(if bits == 0 { "false" } else { "true" }, false),
        Type::Float => return push_float(f32::from_bits(bits as u32), column),
        Type::Double => return push_float(f64::from_bits(bits), column),
        _ if matches!(column.kind, Kind::String | Kind::Binary) => return column.push_bytes(Some(bytes)),
        // An empty string is what one that was never set reads as.
        _ if bytes.is_empty() => return column.push_null(),
        _ => return column.push_text(&String::from_utf8_lossy(bytes), true),
    };
    if column.push_if_in_range(integer) { Ok(()) } else { column.push_text(&integer.to_string(), false) }
}

fn push_float(number: impl Into<f64> + Copy + std::fmt::Debug, column: &mut Builder) -> Result<()> {
    if column.push_if_float(number.into()) {
        return Ok(());
    }
    column.push_text(&format!("{number:?}").replace("inf", "Infinity"), false)
}
