//! A file of blocks of entries, on the reader's volume. It has no name, and goes with its handle.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::Bytes;

use crate::run::{checksum, verified};

const BLOCK_BYTES: usize = 4 << 10;
const WRITE_BYTES: usize = 64 << 10;
const NAME: &str = "index";

pub(super) struct Blocks {
    file: File,
    /// Unlike in a run, the entries of one position may fill any number of blocks.
    pub first_positions: Vec<u32>,
    /// Where each block begins, and where the last whole one ends.
    offsets: Vec<u64>,
    unwritten: Vec<u8>,
    /// The size of the open block, which ends `unwritten`.
    open_bytes: usize,
}

impl Blocks {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        Ok(Self { file, first_positions: Vec::new(), offsets: vec![0], unwritten: Vec::new(), open_bytes: 0 })
    }

    pub fn len(&self) -> usize {
        self.first_positions.len()
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.first_positions[..]) + size_of_val(&self.offsets[..])
    }

    pub fn add(&mut self, position: u32, entry: &[u8]) -> io::Result<()> {
        if self.open_bytes == 0 {
            self.first_positions.push(position);
        }
        self.unwritten.extend_from_slice(entry);
        self.open_bytes += entry.len();
        if self.open_bytes >= BLOCK_BYTES {
            self.end_block();
            if self.unwritten.len() >= WRITE_BYTES {
                self.file.write_all(&self.unwritten)?;
                self.unwritten.clear();
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        let start = self.offsets[self.offsets.len() - 1];
        let checksum = checksum(NAME, start, &self.unwritten[self.unwritten.len() - self.open_bytes..]);
        self.unwritten.extend_from_slice(&checksum);
        self.offsets.push(start + (std::mem::take(&mut self.open_bytes) + checksum.len()) as u64);
    }

    /// Ends the open block. All blocks can then be read.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.open_bytes > 0 {
            self.end_block();
        }
        self.file.write_all(&std::mem::take(&mut self.unwritten))
    }

    pub fn read(&self, number: usize) -> io::Result<Bytes> {
        let start = self.offsets[number];
        let mut block = vec![0; (self.offsets[number + 1] - start) as usize];
        self.file.read_exact_at(&mut block, start)?;
        verified(NAME, start, block.into())
            .map_err(|damage| io::Error::other(format!("its index on the reader's volume {damage}")))
    }
}
