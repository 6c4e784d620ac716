//! Cuts an Avro container file into its records.

use std::{
    collections::HashMap,
    io,
    io::{BufRead, ErrorKind, Read},
    sync::Arc,
};

use datafusion::arrow::array::RecordBatch;
use weir_crds::{AvroOptions, columns::Column};
use weir_protocol::{Error, Result, bad_row, varint};

use super::{Avro, Schema, datum::Datum};
use crate::{
    column::Matched,
    rows::{Rows, Unmatched},
    settings::Settings,
};

const MAGIC: &[u8; 4] = b"Obj\x01";
/// Writers end a block after some tens of kilobytes.
const LARGEST_BLOCK: u64 = 64 << 20;
const LARGEST_HEADER: u64 = 16 << 20;
/// A record may take no bytes at all, so a count has no other bound.
const MOST_EMPTY_RECORDS: u64 = 1 << 20;

enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

pub struct Container<R> {
    file: R,
    /// The text of the schema that its records were written with.
    pub schema_text: Arc<str>,
    schema: Schema,
    codec: Codec,
    marker: [u8; 16],
    /// Unpacked.
    block: Vec<u8>,
    /// Where the next record begins in it.
    at: usize,
    /// The records that it has left.
    left: u64,
}

impl<R: BufRead> Container<R> {
    /// It passes over the first `skipped` records.
    pub fn open(mut file: R, skipped: u64) -> io::Result<Self> {
        let mut magic = Vec::new();
        file.by_ref().take(4).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Err(damage("it is not an Avro container file; unpack it, or correct format"));
        }
        let mut metadata = read_metadata(&mut file.by_ref().take(LARGEST_HEADER))?;
        let text = metadata.remove(&b"avro.schema"[..]).and_then(|text| String::from_utf8(text).ok());
        let text = text.ok_or_else(|| damage("it has no schema"))?;
        let schema = Schema::parse(&text, &[]).map_err(|cause| damage(format!("its schema is not valid: {cause}")))?;
        let codec = match metadata.get(&b"avro.codec"[..]).map_or(&b"null"[..], Vec::as_slice) {
            b"null" => Codec::Null,
            b"deflate" => Codec::Deflate,
            b"snappy" => Codec::Snappy,
            b"zstandard" => Codec::Zstandard,
            other => {
                let name = String::from_utf8_lossy(&other[..other.len().min(20)]);
                return Err(damage(format!("its codec is {name:?}; write it with deflate, snappy or zstandard")));
            }
        };
        let marker = read_marker(&mut file)?;
        let mut container =
            Self { file, schema_text: text.into(), schema, codec, marker, block: Vec::new(), at: 0, left: 0 };
        container.skip(skipped)?;
        Ok(container)
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        self.schema.columns()
    }

    /// Whole blocks are not unpacked.
    fn skip(&mut self, mut records: u64) -> io::Result<()> {
        while records > 0
            && let Some((count, packed)) = self.next_block()?
        {
            if count > records {
                self.unpack(count, packed)?;
                return (0..records).try_for_each(|_| self.next_record().map(drop));
            }
            records -= count;
        }
        Ok(())
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        while self.left == 0 {
            if self.at < self.block.len() {
                return Err(damage("a block holds more than its records"));
            }
            let Some((count, packed)) = self.next_block()? else { return Ok(true) };
            self.unpack(count, packed)?;
        }
        Ok(false)
    }

    /// Nothing marks where a record ends, so one that is damaged takes the file with it.
    pub fn next_record(&mut self) -> io::Result<Option<&[u8]>> {
        if self.is_at_end()? {
            return Ok(None);
        }
        let rest = &self.block[self.at..];
        let mut unused = Vec::new();
        let mut datum = Datum::new(rest, &self.schema, &mut unused);
        datum.skip(&self.schema.root, 0).map_err(|cause| damage(format!("a record is damaged: {cause}")))?;
        let record = &rest[..rest.len() - datum.rest.len()];
        self.at += record.len();
        self.left -= 1;
        Ok(Some(record))
    }

    /// With the number of its records.
    fn next_block(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let count = u64::try_from(read_long(&mut self.file)?).map_err(|_| damage("a block's count is damaged"))?;
        let packed = read_sized(&mut self.file)?;
        if read_marker(&mut self.file)? != self.marker {
            return Err(damage("a block is damaged, since the file's marker does not follow it"));
        }
        Ok(Some((count, packed)))
    }

    fn unpack(&mut self, count: u64, packed: Vec<u8>) -> io::Result<()> {
        let failure = |cause| damage(format!("a block does not unpack: {cause}"));
        self.block = match self.codec {
            Codec::Null => packed,
            Codec::Deflate => read_block(flate2::read::DeflateDecoder::new(&packed[..])).map_err(failure)?,
            Codec::Zstandard => zstd::Decoder::new(&packed[..]).and_then(read_block).map_err(failure)?,
            Codec::Snappy => unpack_snappy(&packed).map_err(failure)?,
        };
        if count > MOST_EMPTY_RECORDS.max(self.block.len() as u64) {
            return Err(damage("a block's count is damaged"));
        }
        (self.at, self.left) = (0, count);
        Ok(())
    }
}

/// Decodes a whole file, and fails at its first bad record.
pub fn read_file(
    file: impl BufRead,
    settings: &Settings,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<Unmatched> {
    let mut container = Container::open(file, 0).map_err(Error::bad_row)?;
    let avro = Avro::new(&AvroOptions { registry: None, schema: None }, &settings.columns)?;
    let writer = avro.writer(&container.schema_text, &[])?;
    let mut rows = Rows::of_file(settings);
    let mut scratch = Vec::new();
    let mut number = 0;
    while let Some(record) = container.next_record().map_err(Error::bad_row)? {
        number += 1;
        let mut fields = None;
        let pushed = rows.push_with(record.len(), |columns, row, room| {
            fields = writer.read(record, columns, row, room, &mut scratch)?;
            Ok(if fields.is_some() { Matched::No } else { Matched::Yes })
        });
        if pushed.map_err(|cause| bad_row!("record {number} does not decode: {cause}"))? {
            rows.unmatched.note(|| fields.unwrap_or_default().to_owned());
        }
        if rows.is_full() {
            emit(rows.take()?)?;
        }
    }
    emit(rows.take()?)?;
    Ok(rows.unmatched)
}

fn damage(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

fn read_metadata(file: &mut impl Read) -> io::Result<HashMap<Vec<u8>, Vec<u8>>> {
    let mut metadata = HashMap::new();
    while let count @ (..=-1 | 1..) = read_long(file)? {
        // A negative count is followed by the block's size.
        if count < 0 {
            read_long(file)?;
        }
        for _ in 0..count.unsigned_abs() {
            let (name, value) = (read_sized(file)?, read_sized(file)?);
            metadata.extend(matches!(&name[..], b"avro.schema" | b"avro.codec").then_some((name, value)));
        }
    }
    Ok(metadata)
}

fn read_exactly(file: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(length).read_to_end(&mut bytes)? as u64 == length { Ok(bytes) } else { Err(damage("it is cut short")) }
}

fn read_marker(file: &mut impl Read) -> io::Result<[u8; 16]> {
    read_exactly(file, 16).map(|bytes| std::array::from_fn(|index| bytes[index]))
}

fn read_long(file: &mut impl Read) -> io::Result<i64> {
    let mut bytes = read_exactly(file, 1)?;
    while bytes.len() < 10 && bytes[bytes.len() - 1] >= 0x80 {
        bytes.extend(read_exactly(file, 1)?);
    }
    varint::read_signed(&mut &bytes[..]).ok_or_else(|| damage("it has a number that is not Avro's"))
}

fn read_sized(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = u64::try_from(read_long(file)?).ok().filter(|length| *length <= LARGEST_BLOCK);
    read_exactly(file, length.ok_or_else(|| damage("a block is damaged, or larger than 64 MiB"))?)
}

fn read_block(unpacked: impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    let length = unpacked.take(LARGEST_BLOCK + 1).read_to_end(&mut block)?;
    if length as u64 > LARGEST_BLOCK { Err(damage("it is larger than 64 MiB")) } else { Ok(block) }
}

/// The checksum of what it unpacks to follows it.
fn unpack_snappy(packed: &[u8]) -> io::Result<Vec<u8>> {
    let (packed, checksum) = packed.split_last_chunk().ok_or_else(|| damage("it is cut short"))?;
    if snap::raw::decompress_len(packed)? as u64 > LARGEST_BLOCK {
        return Err(damage("it is larger than 64 MiB"));
    }
    let block = snap::raw::Decoder::new().decompress_vec(packed)?;
    if crc32fast::hash(&block) == u32::from_be_bytes(*checksum) {
        Ok(block)
    } else {
        Err(damage("it fails its checksum"))
    }
}
