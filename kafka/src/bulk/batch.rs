//! Record batches, in the format that Kafka has had since 0.11.

use std::{collections::HashSet, io};

use bytes::{Buf, BufMut, Bytes};
use weir_protocol::varint;

use super::{compression, errors::invalid};
use crate::positions;

const HEADER_BYTES: usize = 61;
pub const SIZE_BYTES: usize = 12;
/// The most that a record without headers takes beside its key and value.
pub(super) const RECORD_OVERHEAD: usize = 36;
/// The checksum ends here, and covers all that follows.
const CHECKED_FROM: usize = 21;
const MAGIC: u8 = 2;
const CODEC: u8 = 0b111;
const APPEND_TIME: u8 = 1 << 3;
const TRANSACTIONAL: u8 = 1 << 4;
const CONTROL: u8 = 1 << 5;
/// The key of the control record that ends a transaction without committing it: a version and a type.
const ABORT: &[u8] = &[0; 4];

/// One that is to be written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// `None` for the sink's own.
    pub topic: Option<&'a str>,
    /// `None` for the time at which it is sent.
    pub time_ms: Option<i64>,
    /// As [`write_headers`] gives them. Empty if it has none.
    pub headers: &'a [u8],
}

impl Message<'_> {
    pub fn bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.len()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub time_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

/// The records of a fetched batch that have not been read yet.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The offset after the batch. Its last records may have been compacted away.
    pub end: i64,
    pub leader_epoch: Option<i32>,
    first_offset: i64,
    first_ms: i64,
    append_ms: Option<i64>,
    codec: u8,
    left: i32,
    records: Bytes,
}

/// The size of the batch that `bytes` begin with, which its first [`SIZE_BYTES`] tell.
pub(super) fn size(bytes: &[u8]) -> Option<usize> {
    bytes.get(8..SIZE_BYTES).map(|mut length| SIZE_BYTES + length.get_u32() as usize)
}

/// Takes the batches out of one partition's part of a response, and leaves a last one that is cut short. Markers, and
/// the records of the `aborted` transactions, each a producer and a first offset, come out as batches without records.
pub(super) fn split(bytes: &mut Bytes, mut aborted: Vec<(i64, i64)>) -> io::Result<Vec<Batch>> {
    aborted.sort_by_key(|(_, first_offset)| std::cmp::Reverse(*first_offset));
    let mut batches = Vec::new();
    let mut aborting = HashSet::new();
    while let Some(length) = size(bytes).filter(|length| *length <= bytes.len()) {
        let mut records = bytes.split_to(length);
        if length < HEADER_BYTES || records[16] != MAGIC {
            return Err(invalid("a batch is of another format"));
        }
        let computed = crc32c::crc32c(&records[CHECKED_FROM..]);
        let first_offset = records.get_i64();
        let _length = records.get_i32();
        let leader_epoch = positions::known(records.get_i32());
        let _magic = records.get_u8();
        if records.get_u32() != computed {
            return Err(invalid(format!("the batch at offset {first_offset} fails its CRC check")));
        }
        // Attributes that are not in use.
        records.advance(1);
        let attributes = records.get_u8();
        let last_delta = records.get_i32();
        let first_ms = records.get_i64();
        let last_ms = records.get_i64();
        let producer = records.get_i64();
        // The producer's epoch and sequence.
        records.advance(6);
        let left = records.get_i32();
        let end = first_offset.saturating_add(i64::from(last_delta) + 1);
        let append_ms = (attributes & APPEND_TIME != 0).then_some(last_ms);
        let codec = attributes & CODEC;
        let mut batch = Batch { end, leader_epoch, first_offset, first_ms, append_ms, codec, left, records };

        while let Some((producer, _)) = aborted.pop_if(|(_, first_offset)| *first_offset < end) {
            aborting.insert(producer);
        }
        if attributes & CONTROL != 0 {
            batch.read(|marker| {
                if marker.key == Some(ABORT) {
                    aborting.remove(&producer);
                }
                Ok(true)
            })?;
        } else if attributes & TRANSACTIONAL != 0 && aborting.contains(&producer) {
            batch.left = 0;
        }
        batches.push(batch);
    }
    Ok(batches)
}

impl Batch {
    pub fn bytes(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    pub fn is_read(&self) -> bool {
        self.left <= 0
    }

    /// Hands over records until `take` returns false. After an error the batch is of no more use.
    pub fn read(&mut self, mut take: impl FnMut(&Record<'_>) -> io::Result<bool>) -> io::Result<()> {
        if !self.is_read() {
            self.records = compression::unpack(std::mem::take(&mut self.codec), std::mem::take(&mut self.records))?;
        }
        let mut rest = &self.records[..];
        let mut goes_on = true;
        while self.left > 0 && goes_on {
            let record = self.record(&mut rest).ok_or_else(|| invalid("a record is malformed"))?;
            self.left -= 1;
            goes_on = take(&record)?;
        }
        self.records.advance(self.records.len() - rest.len());
        Ok(())
    }

    #[inline(always)]
    fn record<'a>(&self, rest: &mut &'a [u8]) -> Option<Record<'a>> {
        // Its first byte is not in use.
        let mut record = sized(rest)??.get(1..)?;
        let time_ms = self.first_ms.wrapping_add(varint::read_signed(&mut record)?);
        let time_ms = Some(self.append_ms.unwrap_or(time_ms)).filter(|time_ms| *time_ms != -1);
        let offset =
            self.first_offset.checked_add(varint::read_signed(&mut record)?).filter(|offset| *offset < self.end)?;
        Some(Record { offset, time_ms, key: sized(&mut record)?, value: sized(&mut record)?, headers: record })
    }
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        read_headers(self.headers)
    }
}

/// A name that is not UTF-8, which the protocol forbids, is left out.
pub fn read_headers(mut rest: &[u8]) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
    let count = varint::read_signed(&mut rest).unwrap_or(0);
    (0..count)
        .map_while(move |_| Some((sized(&mut rest)??, sized(&mut rest)?)))
        .filter_map(|(name, value)| Some((std::str::from_utf8(name).ok()?, value)))
}

pub fn write_headers<'a>(out: &mut Vec<u8>, headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)>) {
    varint::write_signed(out, headers.len() as i64);
    for (name, value) in headers {
        put_sized(out, Some(name));
        put_sized(out, value);
    }
}

/// The inner `None` is a null.
#[inline(always)]
fn sized<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::read_signed(rest)?) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// Who writes a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Author {
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub is_in_transaction: bool,
}

/// Appends one batch of `messages`, which are not none.
pub(super) fn write(out: &mut Vec<u8>, messages: &[Message<'_>], now_ms: i64, codec: u8, author: Author) {
    let start = out.len();
    out.put_bytes(0, HEADER_BYTES);
    let first_ms = messages[0].time_ms.unwrap_or(now_ms);
    let mut latest_ms = first_ms;
    for (Message { key, value, time_ms, headers, .. }, offset) in messages.iter().zip(0..) {
        let time_ms = time_ms.unwrap_or(now_ms);
        latest_ms = latest_ms.max(time_ms);
        let headers = if headers.is_empty() { &[0] } else { *headers };
        let sized = |part: &Option<&[u8]>| part.map_or(1, |part| varint_bytes(part.len() as i64) + part.len());
        let length = 1 + varint_bytes(time_ms - first_ms) + varint_bytes(offset) + sized(key) + sized(value);
        varint::write_signed(out, (length + headers.len()) as i64);
        // Attributes that are not in use.
        out.push(0);
        varint::write_signed(out, time_ms - first_ms);
        varint::write_signed(out, offset);
        put_sized(out, *key);
        put_sized(out, *value);
        out.extend_from_slice(headers);
    }
    let records = start + HEADER_BYTES;
    let mut attributes = if author.is_in_transaction { TRANSACTIONAL } else { 0 };
    let packed = (codec != 0).then(|| compression::pack(codec, &out[records..]).ok()).flatten();
    if let Some(packed) = packed.filter(|packed| packed.len() < out.len() - records) {
        out.truncate(records);
        out.extend_from_slice(&packed);
        attributes |= codec;
    }
    let Author { producer, epoch, sequence, .. } = author;
    let length = out.len() - start - SIZE_BYTES;
    let mut header = &mut out[start + 8..];
    header.put_i32(length as i32);
    header.put_i32(-1);
    header.put_slice(&[MAGIC, 0, 0, 0, 0, 0, attributes]);
    header.put_i32(messages.len() as i32 - 1);
    [first_ms, latest_ms, producer].into_iter().for_each(|field| header.put_i64(field));
    header.put_i16(epoch);
    header.put_i32(sequence);
    header.put_i32(messages.len() as i32);
    seal(&mut out[start..]);
}

fn seal(batch: &mut [u8]) {
    let checksum = crc32c::crc32c(&batch[CHECKED_FROM..]);
    batch[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
}

#[inline]
fn varint_bytes(number: i64) -> usize {
    varint::length(varint::to_zigzag(number))
}

#[inline]
fn put_sized(out: &mut Vec<u8>, part: Option<&[u8]>) {
    varint::write_signed(out, part.map_or(-1, |part| part.len() as i64));
    out.extend_from_slice(part.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;

    type Owned = (Option<Vec<u8>>, Option<Vec<u8>>);

    fn read_all(bytes: Vec<u8>) -> io::Result<Vec<Owned>> {
        let mut found = Vec::new();
        for mut batch in split(&mut bytes.into(), Vec::new())? {
            while !batch.is_read() {
                batch.read(|record| {
                    record.headers().count();
                    found.push((record.key.map(Vec::from), record.value.map(Vec::from)));
                    Ok(found.len() % 7 != 0)
                })?;
            }
        }
        Ok(found)
    }

    #[test]
    fn a_batch_reads_back_in_every_codec_and_no_damage_to_it_panics() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut refused = 0;
        for round in 0..1_500 {
            let count = random.usize(1..150);
            let mut part = || random.bool().then(|| vec![random.u8(..3); [0, 1, 63, 64, 200][random.usize(..5)]]);
            let owned: Vec<Owned> = (0..count).map(|_| (part(), part())).collect();
            let messages: Vec<Message<'_>> = owned
                .iter()
                .map(|(key, value)| Message { key: key.as_deref(), value: value.as_deref(), ..Message::default() })
                .collect();
            let mut bytes = Vec::new();
            let author = Author { producer: 1, epoch: 0, sequence: 0, is_in_transaction: false };
            write(&mut bytes, &messages, 5, (round % 5) as u8, author);
            let cut_short = &bytes[..random.usize(..bytes.len())];
            assert_eq!(read_all([&bytes, cut_short].concat()).unwrap(), owned);
            let mut flipped = bytes.clone();
            flipped[random.usize(CHECKED_FROM..bytes.len())] ^= 1 << random.u8(..8);
            assert!(read_all(flipped).unwrap_err().to_string().contains("CRC"));
            // A producer can seal nonsense too.
            let at = random.usize(..bytes.len().min(100));
            bytes[at] = random.u8(..);
            seal(&mut bytes);
            refused += usize::from(read_all(bytes).is_err());
        }
        assert!(refused > 200, "{refused}");
    }
}
