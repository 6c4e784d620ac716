//! Values as bytes that sort as the values do. This encoding is part of the stored format.
//!
//! A null is the byte 0 or 2, and any other value begins with 1. A whole number follows as a byte for its sign and its
//! length, and then big-endian; a float as the whole number of its rank. Bytes follow with 255 after each 0, and end in
//! two zeros. For a descending order, all after the first byte is inverted.

use datafusion::arrow::{compute::SortOptions, datatypes::DataType};

use crate::state::fields::{next_field, read_whole};

pub fn has_order(data_type: &DataType) -> bool {
    !data_type.is_nested()
}

/// `field` is a value as [`fields`](crate::state::fields) has it, and a float in it is canonical.
pub(super) fn write(mut field: &[u8], data_type: &DataType, options: SortOptions, out: &mut Vec<u8>) {
    let Some(value) = next_field(&mut field) else { return out.push(if options.nulls_first { 0 } else { 2 }) };
    out.push(1);
    let start = out.len();
    match data_type {
        DataType::Utf8 | DataType::Binary => {
            for byte in value {
                if *byte == 0 { out.extend([0, 255]) } else { out.push(*byte) }
            }
            out.extend([0, 0]);
        }
        DataType::Float32 | DataType::Float64 => {
            let bits = read_whole(value) as i64;
            write_whole(i128::from(bits ^ ((bits >> 63) as u64 >> 1) as i64), out);
        }
        _ => write_whole(read_whole(value), out),
    }
    if options.descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn write_whole(number: i128, out: &mut Vec<u8>) {
    let length = (i128::BITS - (number ^ number >> 127).leading_zeros()).div_ceil(8) as u8;
    out.push(if number < 0 { 0x7f - length } else { 0x80 + length });
    out.extend_from_slice(&number.to_be_bytes()[16 - usize::from(length)..]);
}

/// Ends a row that began at `start` with its order, and has had its fields from `fields_at` on.
pub(super) fn end_row(start: usize, fields_at: usize, out: &mut Vec<u8>) {
    out.extend(((fields_at - start) as u32).to_le_bytes());
}

/// The fields of such a row.
pub(super) fn fields_of(row: &[u8]) -> &[u8] {
    let fields = row.split_last_chunk().and_then(|(row, length)| row.get(u32::from_le_bytes(*length) as usize..));
    fields.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Decimal128Array, Float64Array, StringArray};

    use super::*;
    use crate::state::fields::Column;

    #[test]
    fn bytes_sort_as_their_values_do_whatever_follows_them() {
        let wholes = [i128::MIN, -65_537, -257, -256, -255, -2, -1, 0, 1, 127, 128, 255, 256, i128::MAX];
        let floats = [f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 5e-324, 1.0, f64::INFINITY, f64::NAN];
        let rising: [ArrayRef; 3] = [
            Arc::new(Decimal128Array::from_iter([None].into_iter().chain(wholes.map(Some)))),
            Arc::new(Float64Array::from_iter([None].into_iter().chain(floats.map(Some)))),
            Arc::new(StringArray::from_iter(
                [None].into_iter().chain(["", "\0", "\0\0", "\0a", "a", "a\0", "ab", "ü"].map(Some)),
            )),
        ];
        for values in rising {
            for descending in [false, true] {
                let encode = |row: usize, next: u8| {
                    let (mut field, mut out) = (Vec::new(), Vec::new());
                    Column::new(&values).unwrap().write(row, &mut field);
                    write(&field, values.data_type(), SortOptions { descending, nulls_first: !descending }, &mut out);
                    out.push(next);
                    out
                };
                for (row, next) in (1..values.len()).flat_map(|row| [(row, 0), (row, 255)]) {
                    assert_eq!(encode(row - 1, next) > encode(row, !next), descending, "{values:?} at {row}");
                }
            }
        }
    }
}
