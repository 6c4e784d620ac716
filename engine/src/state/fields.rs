//! Values as bytes. This encoding is part of the stored format.
//!
//! A field is its length plus one as a varint, and then its bytes; a null is the length 0. A row, a struct, an array and
//! a map's entries are fields one after another, and fields that are missing at the end of a row are null.
//!
//! Whole numbers (booleans, days, microseconds and unscaled decimals too) are little-endian two's complement, in as few
//! bytes as they need, and 0 in none. Floats are 8 bytes. So widening a column's type changes no stored byte.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{
            Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray,
            StringArray, StructArray, new_null_array,
        },
        buffer::{BooleanBuffer, NullBuffer, OffsetBuffer},
        datatypes::{DataType, Decimal128Type, Float64Type, Int64Type},
    },
    common::Result,
};
use weir_formats::types::convert;
use weir_protocol::varint;

/// A column, ready to be written row by row.
pub(super) struct Column {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Whole(Int64Array),
    Decimal(Decimal128Array),
    Float(Float64Array),
    Bytes(BinaryArray),
    Struct(Vec<Column>),
    List(OffsetBuffer<i32>, Box<Column>),
}

impl Column {
    /// `array` has one of the types that a schema can give.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let values = match array.data_type() {
            DataType::Utf8 | DataType::Binary => Values::Bytes(convert(array, &DataType::Binary)?.as_binary().clone()),
            DataType::Decimal128(..) => Values::Decimal(array.as_primitive::<Decimal128Type>().clone()),
            DataType::Float32 | DataType::Float64 => {
                Values::Float(convert(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
            }
            DataType::Struct(_) => {
                Values::Struct(array.as_struct().columns().iter().map(Self::new).collect::<Result<_>>()?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.offsets().clone(), Box::new(Self::new(list.values())?))
            }
            DataType::Map(..) => {
                let entries: ArrayRef = Arc::new(array.as_map().entries().clone());
                Values::List(array.as_map().offsets().clone(), Box::new(Self::new(&entries)?))
            }
            _ => Values::Whole(convert(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone()),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return write_null(out);
        }
        match &self.values {
            Values::Whole(numbers) => write_long(numbers.value(row), out),
            Values::Decimal(numbers) => write_whole(numbers.value(row), out),
            Values::Float(numbers) => write_bytes(&numbers.value(row).to_le_bytes(), out),
            Values::Bytes(texts) => write_bytes(texts.value(row), out),
            Values::Struct(columns) => {
                let mut inner = Vec::new();
                columns.iter().for_each(|column| column.write(row, &mut inner));
                write_bytes(&inner, out);
            }
            Values::List(offsets, items) => {
                let mut inner = Vec::new();
                (offsets[row]..offsets[row + 1]).for_each(|item| items.write(item as usize, &mut inner));
                write_bytes(&inner, out);
            }
        }
    }
}

pub(super) fn write_null(out: &mut Vec<u8>) {
    out.push(0);
}

#[inline]
pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    varint::write(out, bytes.len() as u64 + 1);
    out.extend_from_slice(bytes);
}

#[inline]
pub(super) fn write_whole(number: i128, out: &mut Vec<u8>) {
    if let Ok(number) = i64::try_from(number) {
        return write_long(number, out);
    }
    let bits_with_sign = i128::BITS + 1 - (number ^ number >> 127).leading_zeros();
    write_bytes(&number.to_le_bytes()[..bits_with_sign.div_ceil(8) as usize], out);
}

/// A copy of a fixed length needs no call.
#[inline]
fn write_long(number: i64, out: &mut Vec<u8>) {
    let bits_with_sign = i64::BITS + 1 - (number ^ number >> 63).leading_zeros();
    let length = if number == 0 { 0 } else { bits_with_sign.div_ceil(8) as usize };
    let mut field = [length as u8 + 1; 9];
    field[1..].copy_from_slice(&number.to_le_bytes());
    let end = out.len() + 1 + length;
    out.extend_from_slice(&field);
    out.truncate(end);
}

/// Of a longer number, the lowest 64 bits.
#[inline]
fn read_long(bytes: &[u8]) -> i64 {
    let sign = bytes.last().map_or(0, |highest| -i64::from(highest >> 7));
    bytes.iter().rev().fold(sign, |number, byte| number << 8 | i64::from(*byte))
}

#[inline]
pub(super) fn read_whole(bytes: &[u8]) -> i128 {
    if bytes.len() <= size_of::<i64>() {
        return read_long(bytes).into();
    }
    let sign = bytes.last().map_or(0, |highest| -i128::from(highest >> 7));
    bytes.iter().rev().fold(sign, |number, byte| number << 8 | i128::from(*byte))
}

/// Takes the next field off each row.
pub(super) fn next_fields<'a>(rows: &mut [&'a [u8]]) -> Vec<Option<&'a [u8]>> {
    rows.iter_mut().map(next_field).collect()
}

#[inline]
pub(super) fn next_field<'a>(row: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint::read(row)?.checked_sub(1)?;
    row.split_off(..length as usize)
}

pub(super) fn read(fields: &[Option<&[u8]>], data_type: &DataType) -> Result<ArrayRef> {
    let nulls = || {
        let valid = BooleanBuffer::collect_bool(fields.len(), |row| fields[row].is_some());
        Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
    };
    let values = fields.iter().map(|field| field.unwrap_or_default());
    let joined = || {
        let offsets = OffsetBuffer::<i32>::from_lengths(values.clone().map(<[u8]>::len));
        let mut bytes = Vec::with_capacity(offsets[fields.len()] as usize);
        values.clone().for_each(|value| bytes.extend_from_slice(value));
        (offsets, bytes.into())
    };
    Ok(match data_type {
        DataType::Binary | DataType::Utf8 => match joined() {
            (offsets, bytes) if *data_type == DataType::Utf8 => {
                Arc::new(StringArray::try_new(offsets, bytes, nulls())?)
            }
            (offsets, bytes) => Arc::new(BinaryArray::try_new(offsets, bytes, nulls())?),
        },
        DataType::Decimal128(..) => {
            Arc::new(Decimal128Array::new(values.map(read_whole).collect(), nulls()).with_data_type(data_type.clone()))
        }
        DataType::Float32 | DataType::Float64 => {
            let numbers = fields.iter().map(|field| (*field)?.first_chunk().copied().map(f64::from_le_bytes));
            convert(&(Arc::new(numbers.collect::<Float64Array>()) as ArrayRef), data_type)?
        }
        DataType::Struct(inner) => {
            let mut rows: Vec<&[u8]> = fields.iter().map(|field| field.unwrap_or_default()).collect();
            let columns = inner.iter().map(|inner| read(&next_fields(&mut rows), inner.data_type()));
            Arc::new(StructArray::try_new_with_length(
                inner.clone(),
                columns.collect::<Result<_>>()?,
                nulls(),
                fields.len(),
            )?)
        }
        DataType::List(item) => {
            let (offsets, items) = read_items(fields, item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls())?)
        }
        DataType::Map(entry, is_sorted) => {
            let (offsets, entries) = read_items(fields, entry.data_type())?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls(), *is_sorted)?)
        }
        DataType::Null => new_null_array(data_type, fields.len()),
        _ => {
            let numbers = Int64Array::new(values.map(read_long).collect(), nulls());
            convert(&(Arc::new(numbers) as ArrayRef), data_type)?
        }
    })
}

fn read_items(fields: &[Option<&[u8]>], item: &DataType) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let mut items = Vec::new();
    let mut lengths = Vec::with_capacity(fields.len());
    for field in fields {
        let before = items.len();
        let mut rest = field.unwrap_or_default();
        while !rest.is_empty() {
            items.push(next_field(&mut rest));
        }
        lengths.push(items.len() - before);
    }
    Ok((OffsetBuffer::from_lengths(lengths), read(&items, item)?))
}

#[cfg(test)]
mod tests {
    use weir_crds::columns;
    use weir_formats::rows::Rows;

    use super::*;

    #[test]
    fn whole_numbers_take_the_documented_bytes() {
        let expected: [(i128, &[u8]); 8] = [
            (i64::MIN.into(), &[9, 0, 0, 0, 0, 0, 0, 0, 128]),
            (1 << 63, &[10, 0, 0, 0, 0, 0, 0, 0, 128, 0]),
            (0, &[1]),
            (-1, &[2, 255]),
            (127, &[2, 127]),
            (128, &[3, 128, 0]),
            (-128, &[2, 128]),
            (-129, &[3, 127, 255]),
        ];
        for (number, bytes) in expected {
            let mut written = Vec::new();
            write_whole(number, &mut written);
            assert_eq!((&written[..], read_whole(&bytes[1..])), (bytes, number));
        }
    }

    #[test]
    fn every_type_comes_back_with_its_extremes_and_its_nulls_at_any_depth() {
        let schema = "a BOOLEAN, b TINYINT, c BIGINT, d DECIMAL(38,2), e DATE, f TIMESTAMP, g BINARY, h FLOAT, i DOUBLE, \
                      j STRING, k ARRAY<ARRAY<STRING>>, l STRUCT<x: INT, y: ARRAY<INT>>, m MAP<STRING, STRUCT<z: INT>>";
        let mut rows = Rows::json(&columns::parse(schema).unwrap());
        for record in [
            r#"{"a": true, "c": 1, "k": [["skipped by the slice"]], "m": {"x": {"z": 1}}}"#,
            r#"{"a": false, "b": 0, "c": 0, "d": 0, "g": "", "h": -0.0, "j": "", "k": [], "l": {}, "m": {}}"#,
            r#"{"a": null}"#,
            r#"{"a": true, "b": -128, "c": -9223372036854775808, "d": -999999999999999999999999999999999999.99,
                "e": "0001-01-01", "f": "9999-12-31T23:59:59.999999Z", "g": "AP8=", "h": 0.1, "i": "-Infinity", "j": "ü\u0000",
                "k": [null, [], ["", null]], "l": {"y": [null, 2]}, "m": {"": null, "b": {}, "c": {"z": -1}}}"#,
        ] {
            rows.push(record.as_bytes()).unwrap();
        }
        for array in rows.take().unwrap().slice(1, 3).columns() {
            let column = Column::new(array).unwrap();
            let mut written = [Vec::new(), Vec::new(), Vec::new()];
            written.iter_mut().enumerate().for_each(|(row, out)| column.write(row, out));
            let fields = next_fields(&mut written.each_ref().map(Vec::as_slice));
            assert_eq!(&read(&fields, array.data_type()).unwrap(), array);
        }
    }
}
