//! Decimals as Avro, Kafka Connect and Confluent's Protobuf write them: the unscaled number, in big-endian two's
//! complement.

use datafusion::arrow::datatypes::{Decimal256Type, DecimalType, i256};

/// `None` for one of over 76 digits.
pub(crate) fn to_text(bytes: &[u8], scale: i64) -> Option<String> {
    let scale = i8::try_from(scale).ok().filter(|scale| scale.unsigned_abs() <= 76)?;
    Some(Decimal256Type::format_decimal(i256::from_be_bytes(widen(bytes)?), u8::MAX, scale))
}

pub(crate) fn widen<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut wide = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xFF } else { 0 }; N];
    wide[N.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(wide)
}

/// The fewest bytes that hold it.
pub(crate) fn to_bytes(unscaled: i128) -> Vec<u8> {
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}
