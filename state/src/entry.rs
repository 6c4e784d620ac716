//! One key with its value, and the bytes that stand for it in a run or a memtable.

use std::ops::RangeInclusive;

use twox_hash::XxHash64;
use weir_checkpoint::commit::{Groups, KEY_GROUPS};
use weir_protocol::{Timestamp, varint};

/// The low bits of a position, which are of the key's hash. The others are its group.
pub(crate) const HASH_BITS: u32 = u32::BITS - KEY_GROUPS.ilog2();
/// About what a run spends on an entry beside its key and value. Commits count sizes with it, so it cannot change.
const OVERHEAD: usize = 20;

/// Keys are ordered by position, and then by their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'a> {
    pub position: u32,
    pub bytes: &'a [u8],
}

impl<'a> Key<'a> {
    pub fn new(group: u8, bytes: &'a [u8]) -> Self {
        // The filter hashes with the seed 0.
        let hash = XxHash64::oneshot(1, bytes) >> (u64::BITS - HASH_BITS);
        Self { position: u32::from(group) << HASH_BITS | hash as u32, bytes }
    }

    /// For an index, which one reader holds whole.
    pub(crate) fn ungrouped(bytes: &'a [u8]) -> Self {
        Self { position: (XxHash64::oneshot(1, bytes) >> u32::BITS) as u32, bytes }
    }

    #[inline]
    pub fn group(self) -> usize {
        group_at(self.position)
    }
}

#[inline]
pub(crate) fn group_at(position: u32) -> usize {
    (position >> HASH_BITS) as usize
}

pub(crate) fn groups_in(positions: &RangeInclusive<u32>) -> Groups {
    (group_at(*positions.start())..=group_at(*positions.end())).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: Key<'a>,
    /// `None` for a removal.
    pub value: Option<&'a [u8]>,
    /// When the key last had input. A removal has no time.
    pub touched_at: Timestamp,
}

impl<'a> Entry<'a> {
    pub fn removal(key: Key<'a>) -> Self {
        Self { key, value: None, touched_at: Timestamp::UNIX_EPOCH }
    }

    /// What it adds to the size of the state, which is 0 for a removal and for nothing else.
    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.value.map_or(0, |value| self.key.bytes.len() + value.len() + OVERHEAD)
    }

    /// The position, the lengths of the key and of the rest, the key, and unless it is a removal the time and the value.
    /// A search thus passes over an entry without reading its time.
    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let time = varint::to_zigzag(self.touched_at.0);
        let time_bytes = varint::length(time);
        out.extend_from_slice(&self.key.position.to_le_bytes());
        varint::write(out, self.key.bytes.len() as u64);
        varint::write(out, self.value.map_or(0, |value| time_bytes + value.len()) as u64);
        out.extend_from_slice(self.key.bytes);
        if let Some(value) = self.value {
            varint::write(out, time);
            out.extend_from_slice(value);
        }
    }
}

/// An entry of which only the key has been read.
#[derive(Clone, Copy)]
pub(crate) struct Unread<'a> {
    pub key: Key<'a>,
    rest: &'a [u8],
}

impl<'a> Unread<'a> {
    #[inline]
    pub fn read(mut self) -> Entry<'a> {
        match varint::read(&mut self.rest) {
            Some(time) => {
                let touched_at = Timestamp(varint::from_zigzag(time));
                Entry { key: self.key, value: Some(self.rest), touched_at }
            }
            None => Entry::removal(self.key),
        }
    }
}

/// Entries one after another. They have passed a checksum, or have never left memory.
#[derive(Clone, Copy)]
pub(crate) struct Entries<'a>(pub &'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = Unread<'a>;

    #[inline]
    fn next(&mut self) -> Option<Unread<'a>> {
        let (position, mut bytes) = self.0.split_first_chunk()?;
        let key_length = varint::read(&mut bytes)? as usize;
        let rest_length = varint::read(&mut bytes)? as usize;
        let (key, bytes) = bytes.split_at_checked(key_length)?;
        let (rest, bytes) = bytes.split_at_checked(rest_length)?;
        self.0 = bytes;
        Some(Unread { key: Key { position: u32::from_le_bytes(*position), bytes: key }, rest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_and_an_empty_value_come_back() {
        let key = Key::new(127, b"");
        let times = [i64::MIN, -65, -64, -1, 0, 63, 64, 1 << 41, i64::MAX];
        let mut entries = times.map(|time| Entry { key, value: Some(b""), touched_at: Timestamp(time) }).to_vec();
        entries.insert(3, Entry::removal(key));
        let mut bytes = Vec::new();
        entries.iter().for_each(|entry| entry.write(&mut bytes));
        assert_eq!(Entries(&bytes).map(Unread::read).collect::<Vec<_>>(), entries);
    }
}
