//! Protobuf's wire format.

use prost_reflect::Kind;
use weir_protocol::{Error, Result, bad_row, varint};

pub(super) const VARINT: u8 = 0;
pub(super) const FIXED64: u8 = 1;
pub(super) const SIZED: u8 = 2;
const GROUP_START: u8 = 3;
const GROUP_END: u8 = 4;
pub(super) const FIXED32: u8 = 5;

/// A field's value, as far as it can be told without a schema.
#[derive(Clone, Copy, Debug)]
pub(super) struct Raw<'a> {
    pub wire_type: u8,
    /// Of a number.
    pub bits: u64,
    /// Of anything else.
    pub bytes: &'a [u8],
}

impl Raw<'_> {
    /// What a field of this wire type is unless it is set.
    pub fn zero(wire_type: u8) -> Self {
        Self { wire_type, bits: 0, bytes: &[] }
    }
}

pub(super) fn wire_type(kind: &Kind) -> u8 {
    match kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => FIXED64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => FIXED32,
        Kind::String | Kind::Bytes | Kind::Message(_) => SIZED,
        _ => VARINT,
    }
}

#[cold]
fn malformed() -> Error {
    bad_row!("it is not Protobuf, or is cut short")
}

/// The next field's number and value. `rest` is not empty.
#[inline]
pub(super) fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Raw<'a>)> {
    let (number, wire_type) = tag(rest).ok_or_else(malformed)?;
    Ok((number, value(rest, wire_type)?))
}

#[inline]
fn tag(rest: &mut &[u8]) -> Option<(u32, u8)> {
    let tag = u32::try_from(varint::read(rest)?).ok().filter(|tag| *tag >= 8)?;
    Some((tag >> 3, tag as u8 & 7))
}

#[inline]
pub(super) fn value<'a>(rest: &mut &'a [u8], wire_type: u8) -> Result<Raw<'a>> {
    let zero = Raw::zero(wire_type);
    let fixed = |bytes: &[u8]| Raw { bits: bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte)), ..zero };
    let raw = match wire_type {
        SIZED => sized(rest).map(|bytes| Raw { bytes, ..zero }),
        VARINT => varint::read(rest).map(|bits| Raw { bits, ..zero }),
        FIXED64 => rest.split_off(..8).map(fixed),
        FIXED32 => rest.split_off(..4).map(fixed),
        GROUP_START => skip_group(rest).map(|()| zero),
        _ => None,
    };
    raw.ok_or_else(malformed)
}

#[inline]
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(varint::read(rest)?).ok()?;
    rest.split_off(..length)
}

/// Without recursion, since groups can be nested without end.
#[cold]
fn skip_group(rest: &mut &[u8]) -> Option<()> {
    let mut depth = 1_usize;
    while depth > 0 {
        match tag(rest)?.1 {
            GROUP_START => depth += 1,
            GROUP_END => depth -= 1,
            wire_type => drop(value(rest, wire_type).ok()?),
        }
    }
    Some(())
}

/// The last value of each of the first fields of a small message, which have these wire types.
pub(super) fn first_fields<const N: usize>(mut message: &[u8], wire_types: [u8; N]) -> Result<[Raw<'_>; N]> {
    let mut fields = wire_types.map(Raw::zero);
    while !message.is_empty() {
        let (number, raw) = next_field(&mut message)?;
        match fields.get_mut(number as usize - 1) {
            Some(field) if field.wire_type == raw.wire_type => *field = raw,
            Some(_) => return Err(malformed()),
            None => {}
        }
    }
    Ok(fields)
}

pub(super) fn write_tag(out: &mut Vec<u8>, number: u32, wire_type: u8) {
    varint::write(out, u64::from(number) << 3 | u64::from(wire_type));
}

/// Puts their length before the bytes that `write` appends.
pub(super) fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    write(out)?;
    let length = out.len() - start;
    varint::write(out, length as u64);
    let length_bytes = out.len() - start - length;
    out[start..].rotate_right(length_bytes);
    Ok(())
}
