//! Writes rows as Protobuf messages. Columns are matched with fields by name, and a null leaves its field unset.

use chrono::{Datelike, NaiveDate};
use prost_reflect::{Cardinality, FieldDescriptor, Kind as Type, MessageDescriptor};
use weir_protocol::{Result, bad_row, refused, varint};

use super::{
    json,
    plan::find_field,
    schema,
    wire::{SIZED, VARINT, wire_type, write_sized, write_tag},
};
use crate::{
    cells::{Cells, Values, Write, always, items},
    decimals,
    names::Found,
    times::{DAYS, YEARS},
};

/// It fails if the columns' types cannot be the message's. The `optional` columns need not have a field.
pub(crate) fn writer<'a>(message: &MessageDescriptor, rows: &'a Cells, optional: &[String]) -> Result<Write<'a>> {
    let Values::Structs(columns) = &rows.values else { return Err(rows.mismatch(message.name())) };
    let all: Vec<FieldDescriptor> = message.fields().collect();
    let mut matched: Vec<(&FieldDescriptor, &Cells)> = Vec::new();
    for column in columns {
        match find_field(&column.name, &all) {
            Some(Found::Exact(place) | Found::OtherCase(place))
                if matched.iter().all(|(field, _)| **field != all[place]) =>
            {
                matched.push((&all[place], column));
            }
            None if optional.contains(&column.path) => {}
            _ => return Err(column.without_field(message.name())),
        }
    }
    let is_unmatched = |field: &&FieldDescriptor| matched.iter().all(|(known, _)| known != field);
    if let Some(field) = all.iter().filter(is_unmatched).find(|field| field.cardinality() == Cardinality::Required) {
        return Err(refused!(
            "the field `{}` of {} is required, and has no column; select one of that name",
            field.name(),
            message.name()
        ));
    }
    matched.sort_by_key(|(field, _)| field.number());
    let members = |oneof: prost_reflect::OneofDescriptor| -> Vec<&'a Cells> {
        let members = matched.iter().filter(|(field, _)| field.containing_oneof().as_ref() == Some(&oneof));
        members.map(|(_, column)| *column).collect()
    };
    let oneofs: Vec<Vec<&Cells>> = message.oneofs().map(members).filter(|members| members.len() > 1).collect();
    let writes = matched.iter().map(|(field, column)| self::field(field, column)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        for members in &oneofs {
            let mut set = members.iter().filter(|member| !member.is_null(row));
            if let (Some(first), Some(second)) = (set.next(), set.next()) {
                return Err(bad_row!("`{}` and `{}` both have a value, and are of one oneof", first.path, second.path));
            }
        }
        writes.iter().try_for_each(|write| write(row, out))
    }))
}

/// With its tag.
fn field<'a>(field: &FieldDescriptor, cells: &'a Cells) -> Result<Write<'a>> {
    let number = field.number();
    let kind = field.kind();
    let wire_type = wire_type(&kind);
    let write: Write<'a> = match (&cells.values, &kind) {
        (Values::Nulls, _) => Box::new(|_, _| Ok(())),
        _ if field.is_group() => return Err(refused!("`{}` is a group, which weir cannot write", field.name())),
        (Values::Maps { ends, keys, values }, Type::Message(entry)) if field.is_map() => {
            let key = present(&entry.map_entry_key_field().kind(), keys)?;
            let value = present(&entry.map_entry_value_field().kind(), values)?;
            let [key_type, value_type] = [entry.map_entry_key_field(), entry.map_entry_value_field()]
                .map(|half| super::wire::wire_type(&half.kind()));
            Box::new(move |row, out| {
                items(ends, row).try_for_each(|entry| {
                    write_tag(out, number, SIZED);
                    write_sized(out, |out| {
                        write_tag(out, 1, key_type);
                        key(entry, out)?;
                        write_tag(out, 2, value_type);
                        value(entry, out)
                    })
                })
            })
        }
        (Values::Lists { ends, items: cells }, _) if field.is_list() => {
            let item = present(&kind, cells)?;
            let is_packed = field.is_packed();
            Box::new(move |row, out| match items(ends, row) {
                mut all if is_packed && !all.is_empty() => {
                    write_tag(out, number, SIZED);
                    write_sized(out, |out| all.try_for_each(|index| item(index, out)))
                }
                mut all => all.try_for_each(|index| {
                    write_tag(out, number, wire_type);
                    item(index, out)
                }),
            })
        }
        _ if field.is_map() => return Err(cells.mismatch("a map")),
        _ if field.is_list() => return Err(cells.mismatch("a repeated field")),
        _ => {
            let value = value(&kind, cells)?;
            let omits_zero = !field.supports_presence();
            Box::new(move |row, out| write_one(out, number, wire_type, omits_zero, |out| value(row, out)))
        }
    };
    let is_required = field.cardinality() == Cardinality::Required;
    Ok(Box::new(move |row, out| match cells.is_null(row) {
        false => write(row, out),
        true if is_required => Err(cells.misfit("null", "and its field is required")),
        true => Ok(()),
    }))
}

fn write_one(
    out: &mut Vec<u8>,
    number: u32,
    wire_type: u8,
    omits_zero: bool,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    write_tag(out, number, wire_type);
    let value = out.len();
    write(out)?;
    if omits_zero && out[value..].iter().all(|byte| *byte == 0) {
        out.truncate(start);
    }
    Ok(())
}

/// In the fields from `first` on.
fn write_numbers(out: &mut Vec<u8>, first: u32, numbers: &[i64]) {
    for (number, field) in numbers.iter().zip(first..).filter(|(number, _)| **number != 0) {
        write_tag(out, field, VARINT);
        varint::write(out, *number as u64);
    }
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::write(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// For an item of a list or a map, which cannot be unset.
fn present<'a>(kind: &Type, cells: &'a Cells) -> Result<Write<'a>> {
    let write = if matches!(cells.values, Values::Nulls) { None } else { Some(value(kind, cells)?) };
    Ok(Box::new(move |row, out| match &write {
        Some(write) if !cells.is_null(row) => write(row, out),
        _ => Err(cells.misfit("null", "which no repeated field or map can hold")),
    }))
}

/// Without a tag.
fn value<'a>(kind: &Type, cells: &'a Cells) -> Result<Write<'a>> {
    Ok(match (kind, &cells.values) {
        (Type::Message(message), _) => {
            let write = self::message(message, cells)?;
            Box::new(move |row, out| write_sized(out, |out| write(row, out)))
        }
        (Type::Bool, Values::Booleans(values)) => always(|row, out| out.push(values.value(row).into())),
        (Type::String | Type::Bytes, Values::Texts(values)) => {
            always(|row, out| write_bytes(out, values.value(row).as_bytes()))
        }
        (Type::Bytes, Values::Bytes(values)) => always(|row, out| write_bytes(out, values.value(row))),
        (Type::Double, Values::Floats { values, .. }) => always(|row, out| out.extend(values.value(row).to_le_bytes())),
        (Type::Float, Values::Floats { values, .. }) => {
            Box::new(|row, out| cells.as_float(values.value(row)).map(|number| out.extend(number.to_le_bytes())))
        }
        (Type::Enum(known), Values::Texts(values)) => {
            let known = known.clone();
            Box::new(move |row, out| {
                // A number is what a value without a name was read as.
                let text = values.value(row);
                let number = known.get_value_by_name(text).map(|value| value.number()).or_else(|| text.parse().ok());
                let unknown =
                    || cells.misfit(format_args!("{text:?}"), format_args!("which is no value of {}", known.name()));
                number.map(|number| varint::write(out, i64::from(number) as u64)).ok_or_else(unknown)
            })
        }
        (Type::Bool | Type::String | Type::Bytes, _) => return Err(cells.mismatch(format_args!("{kind:?}"))),
        (_, Values::Integers { values, .. }) => integer(kind.clone(), cells, |row| values.value(row).into()),
        // That is how a `uint64` is read whole.
        (_, Values::Decimals(values)) if values.scale() == 0 => integer(kind.clone(), cells, |row| values.value(row)),
        _ => return Err(cells.mismatch(format_args!("{kind:?}"))),
    })
}

fn integer<'a>(kind: Type, cells: &'a Cells, value: impl Fn(usize) -> i128 + 'a) -> Write<'a> {
    Box::new(move |row, out| {
        let number = value(row);
        let written = match kind {
            Type::Int32 | Type::Enum(_) => i32::try_from(number).map(|_| varint::write(out, number as u64)),
            Type::Uint32 => u32::try_from(number).map(|_| varint::write(out, number as u64)),
            Type::Uint64 => u64::try_from(number).map(|number| varint::write(out, number)),
            Type::Sint32 => i32::try_from(number).map(|number| varint::write_signed(out, number.into())),
            Type::Sint64 => i64::try_from(number).map(|number| varint::write_signed(out, number)),
            Type::Fixed32 => u32::try_from(number).map(|number| out.extend(number.to_le_bytes())),
            Type::Fixed64 => u64::try_from(number).map(|number| out.extend(number.to_le_bytes())),
            Type::Sfixed32 => i32::try_from(number).map(|number| out.extend(number.to_le_bytes())),
            Type::Sfixed64 => i64::try_from(number).map(|number| out.extend(number.to_le_bytes())),
            Type::Float => i64::try_from(number).map(|number| out.extend((number as f32).to_le_bytes())),
            Type::Double => i64::try_from(number).map(|number| out.extend((number as f64).to_le_bytes())),
            _ => i64::try_from(number).map(|number| varint::write(out, number as u64)),
        };
        written.map_err(|_| cells.misfit(number, format_args!("which does not fit {kind:?}")))
    })
}

/// Without its length.
fn message<'a>(message: &MessageDescriptor, cells: &'a Cells) -> Result<Write<'a>> {
    Ok(match (message.full_name(), &cells.values) {
        (_, Values::Structs(_)) if !schema::is_dynamic(message) => writer(message, cells, &[])?,
        (schema::TIMESTAMP, Values::Times { values, nanos_each }) => Box::new(|row, out| {
            let nanos = i128::from(values.value(row)) * i128::from(*nanos_each);
            if !i64::try_from(nanos.div_euclid(1_000)).is_ok_and(|micros| YEARS.contains(&micros)) {
                return Err(cells.misfit("a time", "outside the years 1 to 9999"));
            }
            write_numbers(out, 1, &[nanos.div_euclid(1_000_000_000) as i64, nanos.rem_euclid(1_000_000_000) as i64]);
            Ok(())
        }),
        (schema::DATE, Values::Dates(values)) => Box::new(|row, out| {
            let date =
                NaiveDate::from_epoch_days(values.value(row)).filter(|_| DAYS.contains(&values.value(row).into()));
            let date = date.ok_or_else(|| cells.misfit("a date", "outside the years 1 to 9999"))?;
            write_numbers(out, 1, &[date.year().into(), date.month().into(), date.day().into()]);
            Ok(())
        }),
        (schema::DECIMAL, Values::Decimals(values)) => always(|row, out| {
            write_tag(out, 1, SIZED);
            write_bytes(out, &decimals::to_bytes(values.value(row)));
            write_numbers(out, 2, &[values.precision().into(), values.scale().into()]);
        }),
        ("google.type.Decimal", Values::Decimals(values)) => always(|row, out| {
            write_tag(out, 1, SIZED);
            write_bytes(out, values.value_as_string(row).as_bytes());
        }),
        _ if let Some(kind) = schema::wrapped(message) => {
            let write = value(&kind, cells)?;
            Box::new(move |row, out| write_one(out, 1, wire_type(&kind), true, |out| write(row, out)))
        }
        (_, Values::Texts(values)) => {
            let message = message.clone();
            Box::new(move |row, out| {
                // The JSON of some types, such as `Duration`, is a string, which was read without its quotes.
                let text = values.value(row);
                let quoted = || json::to_message(&message, &serde_json::Value::from(text).to_string());
                let bytes = json::to_message(&message, text).or_else(|error| quoted().map_err(|_| error));
                let cause = |error| format!("which is not the JSON of a {}: {error}", message.name());
                bytes
                    .map(|bytes| out.extend(bytes))
                    .map_err(|error| cells.misfit(format_args!("{text:?}"), cause(error)))
            })
        }
        _ => return Err(cells.mismatch(message.full_name())),
    })
}
