//! The codecs of record batches.

use std::{
    io,
    io::{Read, Write},
};

use bytes::Bytes;

use super::{codec::Get, connection::MOST_BYTES, errors::invalid};

/// In the order of their numbers in a batch.
pub(super) const NAMES: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// Java writes snappy in chunks, after this and two versions.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

pub(super) fn unpack(codec: u8, packed: Bytes) -> io::Result<Bytes> {
    let decoder: Box<dyn Read> = match codec {
        0 => return Ok(packed),
        1 => Box::new(flate2::bufread::MultiGzDecoder::new(&packed[..])),
        2 => return unpack_snappy(&packed).map(Bytes::from),
        3 => Box::new(lz4_flex::frame::FrameDecoder::new(&packed[..])),
        4 => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
        _ => return Err(invalid("a batch has an unknown codec")),
    };
    let mut records = Vec::with_capacity(4 * packed.len());
    if decoder.take(MOST_BYTES as u64).read_to_end(&mut records)? == MOST_BYTES {
        return Err(too_large());
    }
    Ok(records.into())
}

fn too_large() -> io::Error {
    invalid("a batch unpacks to over 100 MB")
}

fn unpack_snappy(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut records = Vec::new();
    let mut append = |chunk: &[u8]| {
        let start = records.len();
        let end = Some(start + snap::raw::decompress_len(chunk)?).filter(|end| *end < MOST_BYTES);
        records.resize(end.ok_or_else(too_large)?, 0);
        io::Result::Ok(snap::raw::Decoder::new().decompress(chunk, &mut records[start..])?)
    };
    match packed.strip_prefix(SNAPPY_MAGIC).and_then(|rest| rest.get(8..)) {
        None => _ = append(packed)?,
        Some(mut chunks) => {
            while !chunks.is_empty() {
                append(&chunks.sized()?)?;
            }
        }
    }
    Ok(records)
}

pub(super) fn pack(codec: u8, records: &[u8]) -> io::Result<Vec<u8>> {
    match codec {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(records).and_then(|()| encoder.finish())
        }
        2 => Ok(snap::raw::Encoder::new().compress_vec(records)?),
        3 => {
            let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
            encoder.write_all(records).and_then(|()| Ok(encoder.finish()?))
        }
        _ => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL),
    }
}
