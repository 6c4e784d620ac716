//! The file of a sorted run. This layout is part of the stored format, and all numbers in it are little-endian.
//!
//! ```text
//! header        the line that every file of weir's begins with
//! entry blocks  about 4 KiB each, in the order of the keys; no position lies in two of them
//! timer blocks  the time and position of each entry that has a value, in the order of time
//! footer        the number of each kind of block; each entry block's first position; each timer block's first time;
//!               where each block begins; a split-block Bloom filter of the keys, as Parquet has it
//! ```
//!
//! Each block, and the footer, ends in a checksum of its own, so any of them can be read alone.

mod footer;
mod writer;

use bytes::Bytes;
use weir_checkpoint::layout;
use weir_protocol::{Timestamp, envelope::FileDamage, varint};

pub(crate) use self::{footer::Footer, writer::RunWriter};

const CHECKSUM_BYTES: usize = 4;

/// It covers the file's name and the block's place too, so that a whole block from elsewhere does not pass.
pub(crate) fn checksum(file: &str, offset: u64, block: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(layout::name_checksum(file) ^ offset as u32);
    hasher.update(block);
    hasher.finalize().to_le_bytes()
}

/// The block that was read at `offset`, without its checksum.
pub(crate) fn verified(file: &str, offset: u64, block: Bytes) -> Result<Bytes, FileDamage> {
    match block.split_last_chunk() {
        Some((contents, stored)) if checksum(file, offset, contents) == *stored => Ok(block.slice(..contents.len())),
        _ => Err(FileDamage::Corrupt(format!("the checksum of its block at byte {offset} does not match"))),
    }
}

/// The times and positions in a timer block. Each time is stored as the step from the one before.
pub(crate) fn timers(mut time: Timestamp, mut block: &[u8]) -> impl Iterator<Item = (Timestamp, u32)> {
    std::iter::from_fn(move || {
        time.0 = time.0.wrapping_add_unsigned(varint::read(&mut block)?);
        let (position, rest) = block.split_first_chunk()?;
        block = rest;
        Some((time, u32::from_le_bytes(*position)))
    })
}
