//! The changes since the last flush: entries in one buffer, and an index of each key's newest.

use std::{cmp::Reverse, collections::BinaryHeap, hash::BuildHasher};

use foldhash::fast::RandomState;
use hashbrown::{HashTable, hash_table};
use weir_protocol::Timestamp;

use crate::entry::{Entries, Entry, Key, Unread};

/// The index and the timers are brought up to date only when they are asked, which most batches never do.
#[derive(Default)]
pub(crate) struct Memtable {
    entries: Vec<u8>,
    count: usize,
    hasher: RandomState,
    /// Offsets in `entries`, of all up to `indexed`.
    index: HashTable<usize>,
    indexed: usize,
    /// Likewise up to `timed`, the earliest first.
    timers: BinaryHeap<Reverse<(Timestamp, usize)>>,
    timed: usize,
    /// A buffer that grows by doubling leaves as much behind as it takes.
    expected_bytes: usize,
}

fn at(entries: &[u8], offset: usize) -> Unread<'_> {
    Entries(&entries[offset..]).next().expect("an offset is that of an entry")
}

/// Those from `start` on, each with its offset.
fn from(entries: &[u8], start: usize) -> impl Iterator<Item = (usize, Unread<'_>)> {
    let mut rest = Entries(&entries[start..]);
    std::iter::from_fn(move || Some((entries.len() - rest.0.len(), rest.next()?)))
}

impl Memtable {
    pub fn bytes(&self) -> usize {
        self.entries.len()
    }

    /// With what a flush needs to sort it.
    pub fn memory(&self) -> usize {
        self.entries.len() + self.count * size_of::<Entry<'_>>() + self.index.allocation_size()
    }

    /// Leaves an empty one, for about as many changes.
    pub fn take(&mut self) -> Self {
        let expected_bytes = self.bytes() + self.bytes() / 8;
        std::mem::replace(self, Self { expected_bytes, ..Self::default() })
    }

    pub fn put(&mut self, entry: Entry<'_>) {
        if self.entries.is_empty() {
            self.entries.reserve(self.expected_bytes);
        }
        entry.write(&mut self.entries);
        self.count += 1;
    }

    /// Must come between [`Self::put`] and [`Self::get`].
    pub fn index(&mut self) {
        let Self { entries, hasher, index, .. } = self;
        for (offset, entry) in from(entries, self.indexed) {
            let is_same = |known: &usize| at(entries, *known).key == entry.key;
            let rehash = |known: &usize| hasher.hash_one(at(entries, *known).key.bytes);
            match index.entry(hasher.hash_one(entry.key.bytes), is_same, rehash) {
                hash_table::Entry::Occupied(known) => *known.into_mut() = offset,
                hash_table::Entry::Vacant(vacant) => _ = vacant.insert(offset),
            }
        }
        self.indexed = self.entries.len();
    }

    fn offset_of(&self, key: Key<'_>) -> Option<usize> {
        debug_assert_eq!(self.indexed, self.entries.len());
        if self.index.is_empty() {
            return None;
        }
        self.index.find(self.hasher.hash_one(key.bytes), |known| at(&self.entries, *known).key == key).copied()
    }

    pub fn get(&self, key: Key<'_>) -> Option<Entry<'_>> {
        Some(at(&self.entries, self.offset_of(key)?).read())
    }

    /// Copies out the live entries of this time or earlier, once each.
    pub fn take_due(&mut self, until: Timestamp) -> Vec<u8> {
        self.index();
        let new = from(&self.entries, self.timed).map(|(offset, entry)| (offset, entry.read()));
        let live = new.filter(|(_, entry)| entry.value.is_some());
        self.timers.extend(live.map(|(offset, entry)| Reverse((entry.touched_at, offset))));
        self.timed = self.entries.len();

        let mut due = Vec::new();
        while let Some(&Reverse((time, offset))) = self.timers.peek()
            && time <= until
        {
            self.timers.pop();
            let entry = at(&self.entries, offset);
            if self.offset_of(entry.key) == Some(offset) {
                entry.read().write(&mut due);
            }
        }
        due
    }

    /// Each key's newest entry, in the order of the keys.
    pub fn sorted(&self) -> Vec<Entry<'_>> {
        let mut order: Vec<(u32, usize)> = Vec::with_capacity(self.count);
        order.extend(from(&self.entries, 0).map(|(offset, entry)| (entry.key.position, offset)));
        order.sort_unstable_by_key(|(position, _)| *position);
        let mut sorted: Vec<Entry<'_>> = Vec::with_capacity(self.count);
        for same_position in order.chunk_by_mut(|a, b| a.0 == b.0) {
            same_position.sort_unstable_by_key(|(_, offset)| (at(&self.entries, *offset).key, Reverse(*offset)));
            sorted.extend(same_position.iter().map(|(_, offset)| at(&self.entries, *offset).read()));
        }
        sorted.dedup_by_key(|entry| entry.key);
        sorted
    }
}
