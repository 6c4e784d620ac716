//! What memory holds of a run: where its blocks lie, and which keys it may have.

use std::ops::{Range, RangeInclusive};

use weir_protocol::Timestamp;

use crate::filter::Filter;

/// Blocks are numbered through both kinds.
pub(crate) struct Footer {
    pub first_positions: Vec<u32>,
    pub first_times: Vec<Timestamp>,
    /// Where each block begins, and where the last one ends.
    pub offsets: Vec<u32>,
    pub filter: Filter,
}

impl Footer {
    pub fn write(&self, out: &mut Vec<u8>) {
        let counts = [self.first_positions.len() as u32, self.first_times.len() as u32];
        out.extend(counts.iter().chain(&self.first_positions).flat_map(|number| number.to_le_bytes()));
        out.extend(self.first_times.iter().flat_map(|time| time.0.to_le_bytes()));
        out.extend(self.offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        self.filter.write(out);
    }

    pub fn read(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize, T>(bytes: &mut &[u8], count: usize, parse: fn([u8; N]) -> T) -> Option<Vec<T>> {
            let (numbers, _) = bytes.split_off(..count * N)?.as_chunks();
            Some(numbers.iter().copied().map(parse).collect())
        }
        let counts = take(&mut bytes, 2, |count| u32::from_le_bytes(count) as usize)?;
        let first_positions = take(&mut bytes, counts[0], u32::from_le_bytes)?;
        let first_times = take(&mut bytes, counts[1], |time| Timestamp(i64::from_le_bytes(time)))?;
        let offsets = take(&mut bytes, counts[0] + counts[1] + 1, u32::from_le_bytes)?;
        Some(Self { first_positions, first_times, offsets, filter: Filter::read(bytes)? })
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.first_positions[..])
            + size_of_val(&self.first_times[..])
            + size_of_val(&self.offsets[..])
            + self.filter.memory()
    }

    /// The only entry block that can have this position.
    pub fn block_at(&self, position: u32) -> usize {
        self.first_positions.partition_point(|first| *first <= position).saturating_sub(1)
    }

    pub fn blocks_in(&self, positions: &RangeInclusive<u32>) -> Vec<usize> {
        (self.block_at(*positions.start())..=self.block_at(*positions.end())).collect()
    }

    /// The timer blocks that can have any of these times.
    pub fn timer_blocks_in(&self, times: &RangeInclusive<Timestamp>) -> Range<usize> {
        let first = self.first_times.partition_point(|first| first < times.start()).saturating_sub(1);
        let end = self.first_times.partition_point(|first| first <= times.end());
        self.first_positions.len() + first..self.first_positions.len() + end
    }

    /// `None` past the last block.
    pub fn first_time(&self, timer_block: usize) -> Option<Timestamp> {
        self.first_times.get(timer_block - self.first_positions.len()).copied()
    }

    pub fn bytes_of(&self, block: usize) -> Range<u64> {
        u64::from(self.offsets[block])..u64::from(self.offsets[block + 1])
    }
}
