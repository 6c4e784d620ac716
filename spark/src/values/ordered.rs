//! Any value as bytes that sort as Spark's values do. `max_by`, and `max` of a struct, store these bytes, so the encoding is
//! part of the stored format.
//!
//! A null is the byte 0, and any other value begins with 1. A number follows big-endian with its sign flipped: a decimal
//! in sixteen bytes, and any other in eight. Text has 255 after each 0, and ends in two zeros. A struct is its fields. An
//! array has each item as if it were text, after a 1, and ends in a 0.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{
            Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Decimal128Array, Float64Array, Int64Array,
            StructArray, new_null_array,
        },
        compute::cast,
        datatypes::{DataType, Decimal128Type, Float64Type, Int64Type},
    },
    common::Result,
};

use super::lists::{Lists, members};
use crate::types::{self, BIGINT, BINARY, DATE, DOUBLE, INT, YEAR_MONTH};

/// The result has no nulls.
pub fn encode(values: &ArrayRef) -> Result<BinaryArray> {
    let nulls = values.logical_nulls();
    let each = |write: &dyn Fn(usize, &mut Vec<u8>)| {
        let mut encoded = BinaryBuilder::new();
        let mut bytes = Vec::new();
        for row in 0..values.len() {
            bytes.clear();
            bytes.push(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).into());
            if bytes[0] == 1 {
                write(row, &mut bytes);
            }
            encoded.append_value(&bytes);
        }
        encoded.finish()
    };
    Ok(match values.data_type() {
        DataType::Utf8 | DataType::Binary => {
            let texts = cast(values, &BINARY)?;
            let texts = texts.as_binary::<i32>();
            each(&|row, out| write_text(texts.value(row), out))
        }
        DataType::Decimal128(..) => {
            let numbers = values.as_primitive::<Decimal128Type>();
            each(&|row, out| out.extend((numbers.value(row) ^ i128::MIN).to_be_bytes()))
        }
        DataType::Struct(_) => {
            let parts = members(values)?.iter().map(encode).collect::<Result<Vec<_>>>()?;
            each(&|row, out| parts.iter().for_each(|part| out.extend_from_slice(part.value(row))))
        }
        DataType::List(_) | DataType::Map(..) => {
            let lists = Lists::of(values)?;
            let items = encode(&lists.items)?;
            each(&|row, out| {
                for place in lists.rows[row].clone().unwrap_or_default() {
                    out.push(1);
                    write_text(items.value(place), out);
                }
                out.push(0);
            })
        }
        kind => {
            let wholes: Int64Array = if kind.is_floating() {
                let rank = |float: f64| {
                    flip_if_negative(if float.is_nan() { f64::NAN } else { float + 0.0 }.to_bits().cast_signed())
                };
                cast(values, &DOUBLE)?.as_primitive::<Float64Type>().unary(rank)
            } else {
                cast(values, &BIGINT)?.as_primitive::<Int64Type>().clone()
            };
            each(&|row, out| out.extend((wholes.value(row) ^ i64::MIN).to_be_bytes()))
        }
    })
}

/// Takes one value off each of `rows`. An empty one gives a null.
pub fn decode(rows: &mut [&[u8]], kind: &DataType) -> Result<ArrayRef> {
    let count = rows.len();
    let is_valid: Vec<bool> = rows.iter_mut().map(|row| row.split_off_first() == Some(&1)).collect();
    let valid = rows.iter_mut().zip(&is_valid).map(|(row, is_valid)| is_valid.then_some(row));
    Ok(match kind {
        DataType::Null => new_null_array(kind, count),
        DataType::Utf8 | DataType::Binary => cast(&valid.map(|row| row.map(read_text)).collect::<BinaryArray>(), kind)?,
        DataType::Decimal128(..) => {
            let numbers: Decimal128Array =
                valid.map(|row| Some(i128::from_be_bytes(read_fixed(row?)?) ^ i128::MIN)).collect();
            Arc::new(numbers.with_data_type(kind.clone()))
        }
        DataType::Struct(fields) => {
            let mut own: Vec<&[u8]> = valid.map(|row| row.map_or(&[][..], |row| *row)).collect();
            let parts = fields.iter().map(|field| decode(&mut own, field.data_type())).collect::<Result<_>>()?;
            (0..count).filter(|row| is_valid[*row]).for_each(|row| rows[row] = own[row]);
            Arc::new(StructArray::try_new(fields.clone(), parts, Some(is_valid.into()))?)
        }
        DataType::List(_) | DataType::Map(..) => {
            let mut items = Vec::new();
            let mut read = |row: &mut &[u8]| {
                let start = items.len();
                while row.split_off_first() == Some(&1) {
                    items.push(read_text(row));
                }
                start..items.len()
            };
            let rows = valid.map(|row| row.map(&mut read)).collect();
            let items = decode(&mut items.iter().map(Vec::as_slice).collect::<Vec<_>>(), &types::item_of(kind))?;
            Lists { items: items.clone(), rows }.with_items(items, kind)?
        }
        _ => {
            let wholes: Int64Array = valid.map(|row| Some(i64::from_be_bytes(read_fixed(row?)?) ^ i64::MIN)).collect();
            if kind.is_floating() {
                let floats: Float64Array = wholes.unary(|rank| f64::from_bits(flip_if_negative(rank).cast_unsigned()));
                cast(&floats, kind)?
            } else if [DATE, YEAR_MONTH].contains(kind) {
                cast(&cast(&wholes, &INT)?, kind)?
            } else {
                cast(&wholes, kind)?
            }
        }
    })
}

/// The bits of negative floats rise as the floats fall.
fn flip_if_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        if *byte == 0 { out.extend([0, 255]) } else { out.push(*byte) }
    }
    out.extend([0, 0]);
}

fn read_text(row: &mut &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(byte) = row.split_off_first()
        && (*byte != 0 || row.split_off_first() == Some(&255))
    {
        text.push(*byte);
    }
    text
}

fn read_fixed<const N: usize>(row: &mut &[u8]) -> Option<[u8; N]> {
    row.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ListArray, StringArray};

    use super::*;

    #[test]
    fn the_stored_bytes_are_as_documented_and_read_back() {
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![None]), None]);
        let parts: [ArrayRef; 3] = [
            Arc::new(Float64Array::from(vec![-2.0, 0.0])),
            Arc::new(StringArray::from(vec![Some("a\0"), None])),
            Arc::new(lists),
        ];
        let kind = types::structure(["a", "b", "c"].into_iter().zip(parts.iter().map(|part| part.data_type().clone())));
        let values: ArrayRef = Arc::new(StructArray::new(types::fields_of(&kind), parts.to_vec(), None));
        let bytes = encode(&values).unwrap();
        assert_eq!(bytes.value(0), b"\x01\x01\x3f\xff\xff\xff\xff\xff\xff\xff\x01a\0\xff\0\0\x01\x01\0\xff\0\0\0");
        assert_eq!(&decode(&mut [bytes.value(0), bytes.value(1)], &kind).unwrap(), &values);
    }
}
