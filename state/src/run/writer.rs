//! Builds a run's file in memory.

use bytes::Bytes;
use weir_checkpoint::commit::{Groups, SortedRun};
use weir_protocol::{Timestamp, envelope, envelope::Kind, varint};

use super::{CHECKSUM_BYTES, Footer, checksum};
use crate::{
    entry::{Entries, Entry},
    filter::{Filter, Fingerprint},
};

/// A lookup reads a whole block, and memory holds 8 bytes for each.
const BLOCK_BYTES: usize = 4 << 10;
const TIMERS_IN_A_BLOCK: usize = 512;

pub(crate) struct RunWriter {
    file: String,
    contents: Vec<u8>,
    first_positions: Vec<u32>,
    /// Where each block begins, the open one too.
    offsets: Vec<u32>,
    timers: Vec<(Timestamp, u32)>,
    groups: Groups,
    keys: usize,
    last_position: Option<u32>,
}

impl RunWriter {
    /// Room for `expected_bytes` spares the copies of a buffer that grows.
    pub fn new(file: String, expected_bytes: usize) -> Self {
        let contents = envelope::begin(expected_bytes);
        Self {
            file,
            offsets: vec![contents.len() as u32],
            contents,
            first_positions: Vec::new(),
            timers: Vec::new(),
            groups: Groups::default(),
            keys: 0,
            last_position: None,
        }
    }

    /// Whether the file has this size, and may end before `next`.
    pub fn is_full(&self, bytes: usize, next: &Entry<'_>) -> bool {
        self.contents.len() + size_of_val(&self.timers[..]) >= bytes && self.last_position != Some(next.key.position)
    }

    /// Entries come in the order of their keys.
    pub fn add(&mut self, entry: &Entry<'_>) {
        let position = entry.key.position;
        match self.last_position.replace(position) {
            None => self.first_positions.push(position),
            Some(last) if last != position && self.contents.len() - self.block_start() >= BLOCK_BYTES => {
                self.end_block();
                self.first_positions.push(position);
            }
            Some(_) => {}
        }
        entry.write(&mut self.contents);
        if entry.value.is_some() {
            self.timers.push((entry.touched_at, position));
        }
        self.groups.insert(entry.key.group());
        self.keys += 1;
    }

    fn block_start(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    fn end_block(&mut self) {
        let start = self.block_start();
        let checksum = checksum(&self.file, start as u64, &self.contents[start..]);
        self.contents.extend_from_slice(&checksum);
        self.offsets.push(self.contents.len() as u32);
    }

    /// It has at least one entry.
    pub fn finish(mut self, level: u8, flush: u64) -> (SortedRun, Footer, Bytes) {
        self.end_block();
        let filter = self.filter();
        let mut timers = std::mem::take(&mut self.timers);
        timers.sort_unstable_by_key(|(time, _)| *time);
        let mut first_times = Vec::new();
        for block in timers.chunks(TIMERS_IN_A_BLOCK) {
            let mut before = block[0].0;
            first_times.push(before);
            for (time, position) in block {
                varint::write(&mut self.contents, time.0.abs_diff(before.0));
                self.contents.extend_from_slice(&position.to_le_bytes());
                before = *time;
            }
            self.end_block();
        }

        let footer_at = self.contents.len() as u64;
        let footer = Footer {
            first_positions: self.first_positions.clone(),
            first_times,
            offsets: self.offsets.clone(),
            filter,
        };
        footer.write(&mut self.contents);
        self.end_block();
        let run = SortedRun {
            file: self.file,
            groups: self.groups,
            groups_written: self.groups.iter().count() as u8,
            first_position: self.first_positions[0],
            last_position: self.last_position.unwrap_or_default(),
            bytes: self.contents.len() as u64,
            footer_at,
            level,
            flush,
            next_timer: timers.first().map(|(time, _)| *time),
            newest: timers.last().map_or(Timestamp::UNIX_EPOCH, |(time, _)| *time),
        };
        (run, footer, envelope::seal_as(Kind::Run, 3, self.contents))
    }

    fn filter(&self) -> Filter {
        let mut filter = Filter::for_keys(self.keys);
        for block in self.offsets.windows(2) {
            for entry in Entries(&self.contents[block[0] as usize..block[1] as usize - CHECKSUM_BYTES]) {
                filter.insert(Fingerprint::of(entry.key.bytes));
            }
        }
        filter
    }
}
