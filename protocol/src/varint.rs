//! Numbers of variable length, as Avro, Protobuf and Kafka write them: seven bits to a byte, the lowest first.

/// `None` if it is cut short, or is longer than ten bytes.
#[inline]
pub fn read(rest: &mut &[u8]) -> Option<u64> {
    let first = *rest.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut bits = u64::from(first & 0x7F);
    for shift in (7..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        bits |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(bits);
        }
    }
    None
}

#[inline]
pub fn read_signed(rest: &mut &[u8]) -> Option<i64> {
    read(rest).map(from_zigzag)
}

#[inline]
pub fn from_zigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

#[inline]
pub fn write(out: &mut Vec<u8>, mut bits: u64) {
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

#[inline]
pub fn write_signed(out: &mut Vec<u8>, number: i64) {
    write(out, to_zigzag(number));
}

#[inline]
pub fn to_zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

/// The bytes that [`write`] takes.
#[inline]
pub fn length(bits: u64) -> usize {
    (bits | 1).ilog2() as usize / 7 + 1
}
