//! Writes rows as Avro datums. Columns are matched with fields by name.

use weir_protocol::{Result, refused, varint::write_signed};

use super::{
    defaults,
    schema::{Field, Schema, Time, Type},
};
use crate::{
    cells::{Cells, Values, Write, always, items},
    decimals, names,
    names::Found,
};

/// It fails if the columns' types cannot be the schema's. The `optional` columns need not have a field.
pub(crate) fn writer<'a>(schema: &'a Schema, rows: &'a Cells, optional: &[String]) -> Result<Write<'a>> {
    Planner { schema, optional }.nullable(&schema.root, rows)
}

struct Planner<'a, 'k> {
    schema: &'a Schema,
    optional: &'k [String],
}

impl<'a> Planner<'a, '_> {
    fn nullable(&self, kind: &'a Type, cells: &'a Cells) -> Result<Write<'a>> {
        let null = self.null(kind);
        let write = match self.schema.resolve(kind) {
            _ if null.is_some() && matches!(cells.values, Values::Nulls) => Box::new(|_, _: &mut _| Ok(())),
            Type::Union(branches) => self.union(branches, cells)?,
            kind => self.value(kind, cells)?,
        };
        Ok(Box::new(move |row, out| match &null {
            _ if !cells.is_null(row) => write(row, out),
            Some(null) => {
                out.extend_from_slice(null);
                Ok(())
            }
            None => Err(cells.misfit("null", "which the schema does not allow")),
        }))
    }

    /// The bytes of a null, if the type has one.
    fn null(&self, kind: &Type) -> Option<Vec<u8>> {
        defaults::encode(self.schema, kind, &serde_json::Value::Null)
    }

    /// A value takes the first branch that holds it, and one that would round it comes last.
    fn union(&self, branches: &'a [Type], cells: &'a Cells) -> Result<Write<'a>> {
        let mut branches: Vec<(&Type, i64)> =
            branches.iter().map(|branch| self.schema.resolve(branch)).zip(0..).collect();
        branches.retain(|(branch, _)| !matches!(branch, Type::Null));
        branches.sort_by_key(|(branch, _)| match (branch, &cells.values) {
            (Type::Float, Values::Floats { is_wide: false, .. }) | (Type::Bytes, Values::Bytes(_)) => 0,
            (Type::Float, _) => 2,
            (Type::Double | Type::Bytes, _) | (Type::Time(_), Values::Integers { .. }) => 1,
            _ => 0,
        });
        let mut mismatch = None;
        let fitting = branches.into_iter().filter_map(|(branch, index)| {
            Some((index, self.value(branch, cells).map_err(|error| mismatch.get_or_insert(error).clone()).ok()?))
        });
        let fitting: Vec<(i64, Write<'a>)> = fitting.collect();
        if fitting.is_empty() {
            return Err(mismatch.unwrap_or_else(|| cells.mismatch("null")));
        }
        Ok(Box::new(move |row, out| {
            let start = out.len();
            let mut result = Ok(());
            for (index, write) in &fitting {
                out.truncate(start);
                write_signed(out, *index);
                result = write(row, out);
                if result.is_ok() {
                    break;
                }
            }
            result
        }))
    }

    fn value(&self, kind: &'a Type, cells: &'a Cells) -> Result<Write<'a>> {
        Ok(match (kind, &cells.values) {
            (Type::Boolean, Values::Booleans(values)) => always(|row, out| out.push(values.value(row).into())),
            (
                Type::Int | Type::Time(Time::Date | Time::OfDay { nanos_each: 1_000_000 }),
                Values::Integers { values, .. },
            ) => Box::new(|row, out| {
                let number = values.value(row);
                i32::try_from(number)
                    .map(|_| write_signed(out, number))
                    .map_err(|_| cells.misfit(number, "too large for an int"))
            }),
            (Type::Long | Type::Time(_), Values::Integers { values, .. }) => {
                always(|row, out| write_signed(out, values.value(row)))
            }
            (Type::Double, Values::Integers { values, .. }) => {
                always(|row, out| out.extend((values.value(row) as f64).to_le_bytes()))
            }
            (Type::Float, Values::Integers { values, .. }) => {
                always(|row, out| out.extend((values.value(row) as f32).to_le_bytes()))
            }
            (Type::Double, Values::Floats { values, .. }) => {
                always(|row, out| out.extend(values.value(row).to_le_bytes()))
            }
            (Type::Float, Values::Floats { values, .. }) => {
                Box::new(|row, out| cells.as_float(values.value(row)).map(|number| out.extend(number.to_le_bytes())))
            }
            (Type::String | Type::Bytes, Values::Texts(values)) => {
                always(|row, out| write_sized(out, values.value(row).as_bytes()))
            }
            (Type::Bytes | Type::Opaque, Values::Bytes(values)) => {
                always(|row, out| write_sized(out, values.value(row)))
            }
            (Type::Fixed(_) | Type::Uuid, Values::Bytes(values)) => {
                let size = if let Type::Fixed(size) = kind { *size } else { 16 };
                Box::new(move |row, out| match values.value(row) {
                    bytes if bytes.len() == size => {
                        out.extend_from_slice(bytes);
                        Ok(())
                    }
                    bytes => {
                        Err(cells
                            .misfit(format_args!("{} bytes", bytes.len()), format_args!("and the schema has {size}")))
                    }
                })
            }
            (Type::Uuid | Type::UuidText, Values::Texts(values)) => Box::new(move |row, out| {
                let text = values.value(row);
                match (uuid::Uuid::try_parse(text), kind) {
                    (Ok(id), Type::Uuid) => out.extend(id.into_bytes()),
                    (Ok(id), _) => write_sized(out, id.to_string().as_bytes()),
                    (Err(_), _) => return Err(cells.misfit(format_args!("{text:?}"), "which is no UUID")),
                }
                Ok(())
            }),
            (Type::Enum(symbols), Values::Texts(values)) => Box::new(|row, out| {
                let text = values.value(row);
                let index =
                    symbols.iter().position(|symbol| symbol == text).map(|index| write_signed(out, index as i64));
                index.ok_or_else(|| cells.misfit(format_args!("{text:?}"), "which is no symbol of the schema's enum"))
            }),
            (Type::Time(Time::Date), Values::Dates(values)) => {
                always(|row, out| write_signed(out, values.value(row).into()))
            }
            (
                Type::Time(Time::Instant { nanos_each: unit } | Time::Local { nanos_each: unit }),
                Values::Times { values, nanos_each },
            ) => Box::new(|row, out| {
                let count = (i128::from(values.value(row)) * i128::from(*nanos_each)).div_euclid((*unit).into());
                i64::try_from(count)
                    .map(|count| write_signed(out, count))
                    .map_err(|_| cells.misfit("a time", "beyond the schema's range"))
            }),
            (Type::Decimal { size, precision, scale }, Values::Decimals(values)) => Box::new(|row, out| {
                let unscaled = rescale(values.value(row), values.scale() as u64, *scale, *precision);
                write_decimal(out, unscaled, *size)
                    .ok_or_else(|| cells.misfit(values.value_as_string(row), too_precise(*precision, *scale)))
            }),
            (Type::Decimal { size, precision, scale }, Values::Integers { values, .. }) => Box::new(|row, out| {
                let unscaled = rescale(values.value(row).into(), 0, *scale, *precision);
                write_decimal(out, unscaled, *size)
                    .ok_or_else(|| cells.misfit(values.value(row), too_precise(*precision, *scale)))
            }),
            (Type::Array(kind), Values::Lists { ends, items: cells }) => {
                let item = self.nullable(kind, cells)?;
                Box::new(move |row, out| write_block(out, items(ends, row), &item))
            }
            (Type::Map(kind), Values::Maps { ends, keys, values }) => {
                let key = match &keys.values {
                    Values::Integers { values, .. } => {
                        always(|row, out| write_sized(out, values.value(row).to_string().as_bytes()))
                    }
                    _ => self.value(&Type::String, keys)?,
                };
                let value = self.nullable(kind, values)?;
                Box::new(move |row, out| {
                    write_block(out, items(ends, row), |entry, out| key(entry, out).and_then(|()| value(entry, out)))
                })
            }
            (Type::Record(name, fields), Values::Structs(columns)) => self.record(name, fields, columns)?,
            _ => return Err(cells.mismatch(describe(kind))),
        })
    }

    fn record(&self, name: &str, fields: &'a [Field], columns: &'a [Cells]) -> Result<Write<'a>> {
        let mut sources: Vec<Option<&Cells>> = vec![None; fields.len()];
        for column in columns {
            let by_alias = || fields.iter().position(|field| field.aliases.contains(&column.name));
            let place = match names::find(&column.name, fields.iter().map(|field| field.name.as_str())) {
                Some(Found::Exact(place) | Found::OtherCase(place)) => Some(place),
                None => by_alias(),
            };
            match place {
                Some(place) if sources[place].is_none() => sources[place] = Some(column),
                None if self.optional.contains(&column.path) => {}
                _ => return Err(column.without_field(name)),
            }
        }
        let write = |(field, source): (&'a Field, Option<&'a Cells>)| -> Result<Write<'a>> {
            if let Some(column) = source {
                return self.nullable(&field.kind, column);
            }
            let default =
                field.default.as_ref().and_then(|default| defaults::encode(self.schema, &field.kind, default));
            let bytes = default.or_else(|| self.null(&field.kind)).ok_or_else(|| {
                refused!(
                    "the field `{}` of the schema's {name} has no default, and no column; select one of that name",
                    field.name
                )
            })?;
            Ok(Box::new(move |_, out| {
                out.extend_from_slice(&bytes);
                Ok(())
            }))
        };
        let writes = fields.iter().zip(sources).map(write).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, out| writes.iter().try_for_each(|write| write(row, out))))
    }
}

fn write_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    write_signed(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

fn write_block(
    out: &mut Vec<u8>,
    mut items: std::ops::Range<usize>,
    write: impl Fn(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if !items.is_empty() {
        write_signed(out, items.len() as i64);
    }
    items.try_for_each(|item| write(item, out)).map(|()| out.push(0))
}

/// `None` if a digit would be lost.
fn rescale(unscaled: i128, from: u64, to: u64, precision: u64) -> Option<i128> {
    let power = |exponent: u64| 10_i128.checked_pow(exponent.try_into().ok()?);
    let factor = power(from.abs_diff(to))?;
    let rescaled =
        if to >= from { unscaled.checked_mul(factor)? } else { (unscaled % factor == 0).then(|| unscaled / factor)? };
    power(precision).is_none_or(|limit| rescaled.unsigned_abs() < limit.unsigned_abs()).then_some(rescaled)
}

fn too_precise(precision: u64, scale: u64) -> String {
    format!("which has more digits than the schema's decimal({precision},{scale}); round it in a step")
}

/// `size` is that of a `fixed`.
fn write_decimal(out: &mut Vec<u8>, unscaled: Option<i128>, size: Option<usize>) -> Option<()> {
    let bytes = decimals::to_bytes(unscaled?);
    match size {
        None => write_sized(out, &bytes),
        Some(size) => {
            let padding = size.checked_sub(bytes.len()).filter(|padding| *padding < 1_024)?;
            out.extend(std::iter::repeat_n(if unscaled? < 0 { 0xFF } else { 0 }, padding).chain(bytes));
        }
    }
    Some(())
}

fn describe(kind: &Type) -> &'static str {
    match kind {
        Type::Null | Type::Named(_) => "null",
        Type::Boolean => "a boolean",
        Type::Int => "an int",
        Type::Long => "a long",
        Type::Float => "a float",
        Type::Double => "a double",
        Type::String => "a string",
        Type::Bytes | Type::Opaque | Type::Fixed(_) => "bytes",
        Type::Uuid | Type::UuidText => "a uuid",
        Type::Enum(_) => "an enum",
        Type::Array(_) => "an array",
        Type::Map(_) => "a map",
        Type::Union(_) => "a union",
        Type::Record(..) => "a record",
        Type::Decimal { .. } => "a decimal",
        Type::Time(Time::Date) => "a date",
        Type::Time(Time::OfDay { .. }) => "a time of day",
        Type::Time(_) => "a timestamp",
    }
}
