//! The keys of one group in memory: a log of entries in one buffer, and an index of the live ones.
//!
//! Nothing is changed in place, so the log's tail is what has changed, and its order is that of the last input.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use weir_protocol::{Millis, Timestamp};

/// An entry is its kind, the lengths of its key and value, and its time, then the key and the value.
const HEADER: usize = 1 + 4 + 4 + 8;
const LIVE: u8 = 0;
const REPLACED: u8 = 1;
const REMOVAL: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    /// `None` for a removal.
    pub value: Option<&'a [u8]>,
    /// When the key last had input.
    pub touched_at: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    entries: Vec<u8>,
    index: HashTable<u32>,
    hasher: RandomState,
    live_bytes: usize,
    /// Where the changes that are not stored yet begin.
    stored: usize,
    /// No live entry lies before this.
    oldest: usize,
    /// The latest time so far, and the most by which an entry came before one that lies ahead of it in the log.
    newest: Option<Timestamp>,
    disorder: Millis,
}

/// The entry at an offset, its kind, and the offset of the next.
#[inline]
fn read(entries: &[u8], at: usize) -> (Entry<'_>, u8, usize) {
    fn field<const N: usize>(entries: &[u8], at: usize) -> [u8; N] {
        entries[at..].first_chunk().copied().expect("an entry has a whole header")
    }
    let value = at + HEADER + u32::from_ne_bytes(field(entries, at + 1)) as usize;
    let end = value + u32::from_ne_bytes(field(entries, at + 5)) as usize;
    let key = &entries[at + HEADER..value];
    let touched_at = Timestamp(i64::from_ne_bytes(field(entries, at + 9)));
    (Entry { key, value: (entries[at] != REMOVAL).then_some(&entries[value..end]), touched_at }, entries[at], end)
}

fn note_time(newest: &mut Option<Timestamp>, disorder: &mut Millis, time: Timestamp) {
    let newest = newest.insert(newest.unwrap_or(time).max(time));
    *disorder = (*newest - time).max(*disorder);
}

impl Log {
    /// Offsets have 32 bits. Whoever adds entries must stop well before.
    pub const LARGEST: usize = 3 << 30;

    pub fn with_room_for(keys: usize) -> Self {
        Self { index: HashTable::with_capacity(keys), ..Self::default() }
    }

    /// Brings the entries of a few keys into the CPU's cache. Looking a key up waits for memory three times in a row;
    /// here the waits of many keys overlap.
    pub fn warm<'a>(keys: impl Iterator<Item = (&'a Self, &'a [u8])>) {
        let hashes: Vec<(&Self, u64)> = keys.map(|(log, key)| (log, log.hasher.hash_one(key))).collect();
        let slot = |(log, hash): &(&'a Self, u64)| Some((*log, log.index.iter_hash(*hash).next()?));
        let slots: Vec<(&Self, &u32)> = hashes.iter().filter_map(slot).collect();
        let entries: Vec<&[u8]> = slots.iter().map(|(log, at)| &log.entries[**at as usize..]).collect();
        let ends = |entry: &&[u8]| entry[0] ^ entry[(HEADER + 40).min(entry.len() - 1)];
        std::hint::black_box(entries.iter().map(ends).fold(0, u8::wrapping_add));
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    pub fn unstored_bytes(&self) -> usize {
        self.entries.len() - self.stored
    }

    pub fn memory(&self) -> usize {
        self.entries.capacity() + self.index.allocation_size()
    }

    /// The index takes an offset and a byte of its own for each key.
    pub fn least_memory(&self) -> usize {
        self.live_bytes + self.len() * (size_of::<u32>() + 1)
    }

    pub fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        let entry = |at: &u32| read(&self.entries, *at as usize).0;
        self.index.find(self.hasher.hash_one(key), |at| entry(at).key == key).map(entry)
    }

    /// Leaves a key out of [`Self::live`], though it is still found. Returns whether that had been done before, and
    /// the key's time.
    pub fn tick_off(&mut self, key: &[u8]) -> Option<(bool, Timestamp)> {
        let at = self.index.find(self.hasher.hash_one(key), |at| read(&self.entries, *at as usize).0.key == key)?;
        let touched_at = read(&self.entries, *at as usize).0.touched_at;
        Some((std::mem::replace(&mut self.entries[*at as usize], REPLACED) == REPLACED, touched_at))
    }

    /// Sets or removes a key, and returns whether it was there.
    pub fn put(&mut self, Entry { key, value, touched_at }: Entry<'_>) -> bool {
        if value.is_some() {
            note_time(&mut self.newest, &mut self.disorder, touched_at);
        }
        let Self { entries, index, hasher, live_bytes, .. } = self;
        let hash = hasher.hash_one(key);
        let at = entries.len();
        let old = match index.find_entry(hash, |at| read(entries, *at as usize).0.key == key) {
            Ok(slot) if value.is_some() => Some(std::mem::replace(slot.into_mut(), at as u32) as usize),
            Ok(slot) => Some(slot.remove().0 as usize),
            Err(_) if value.is_none() => return false,
            Err(_) => None,
        };
        if let Some(old) = old {
            *live_bytes -= read(entries, old).2 - old;
            entries[old] = REPLACED;
        }
        let bytes = value.unwrap_or_default();
        let size = HEADER + key.len() + bytes.len();
        // Doubling would leave up to half of the budget unused.
        if entries.capacity() - at < size {
            entries.reserve_exact(size + at / 8);
        }
        let mut header = [if value.is_some() { LIVE } else { REMOVAL }; HEADER];
        header[1..5].copy_from_slice(&(key.len() as u32).to_ne_bytes());
        header[5..9].copy_from_slice(&(bytes.len() as u32).to_ne_bytes());
        header[9..].copy_from_slice(&touched_at.0.to_ne_bytes());
        entries.extend_from_slice(&header);
        entries.extend_from_slice(key);
        entries.extend_from_slice(bytes);
        *live_bytes += if value.is_some() { size } else { 0 };
        if old.is_none() {
            index.insert_unique(hash, at as u32, |at| hasher.hash_one(read(entries, *at as usize).0.key));
        }
        old.is_some()
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.put(Entry { key, value: None, touched_at: Timestamp::UNIX_EPOCH });
    }

    fn from(&self, start: usize) -> impl Iterator<Item = (Entry<'_>, u8, usize)> {
        let next = |at: usize| (at < self.entries.len()).then(|| read(&self.entries, at));
        std::iter::successors(next(start), move |(_, _, end)| next(*end))
    }

    /// In the order in which they were put.
    pub fn live(&self) -> impl Iterator<Item = Entry<'_>> {
        self.from(self.oldest).filter(|(_, kind, _)| *kind == LIVE).map(|(entry, ..)| entry)
    }

    /// The live entries of this time or earlier. It reads only as far as the log's disorder makes necessary.
    pub fn until(&self, last: Timestamp) -> impl Iterator<Item = Entry<'_>> {
        let near = self.live().take_while(move |entry| entry.touched_at - self.disorder <= last);
        near.filter(move |entry| entry.touched_at <= last)
    }

    /// Gives the entries that are later than this time that time.
    pub fn turn_back(&mut self, time: Timestamp) {
        if self.newest <= Some(time) {
            return;
        }
        let mut later = Self::default();
        for entry in self.live().filter(|entry| entry.touched_at > time) {
            later.put(Entry { touched_at: time, ..entry });
        }
        for entry in later.live() {
            self.put(entry);
        }
        self.compact();
    }

    pub fn changes(&self) -> impl Iterator<Item = Entry<'_>> {
        self.from(self.stored).filter(|(_, kind, _)| *kind != REPLACED).map(|(entry, ..)| entry)
    }

    pub fn mark_stored(&mut self) {
        self.stored = self.entries.len();
        self.oldest =
            self.from(self.oldest).take_while(|(_, kind, _)| *kind != LIVE).last().map_or(self.oldest, |last| last.2);
    }

    /// Frees what is neither live nor still to be stored.
    pub fn compact(&mut self) {
        if self.entries.len() == self.live_bytes {
            return;
        }
        let mut entries = Vec::with_capacity(self.live_bytes);
        let mut index = HashTable::with_capacity(self.len());
        let mut at = 0;
        let mut stored = 0;
        let mut newest = None;
        let mut disorder = Millis::ZERO;
        for (entry, kind, end) in self.from(0) {
            if kind == LIVE {
                note_time(&mut newest, &mut disorder, entry.touched_at);
                let rehash = |at: &u32| self.hasher.hash_one(read(&entries, *at as usize).0.key);
                index.insert_unique(self.hasher.hash_one(entry.key), entries.len() as u32, rehash);
            }
            if kind == LIVE || kind == REMOVAL && at >= self.stored {
                entries.extend_from_slice(&self.entries[at..end]);
            }
            stored = if end <= self.stored { entries.len() } else { stored };
            at = end;
        }
        self.entries = entries;
        self.index = index;
        self.stored = stored;
        self.oldest = 0;
        self.newest = newest;
        self.disorder = disorder;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_a_map_would_and_its_changes_rebuild_it() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut log = Log::default();
        let mut copy = Log::default();
        let mut model = BTreeMap::new();
        for time in (0..20_000).map(Timestamp) {
            let key = vec![random.u8(..40); random.usize(..3)];
            let value = vec![random.u8(..); random.usize(..20)];
            match random.u8(..20) {
                0 => log.compact(),
                1 => {
                    log.changes().for_each(|change| _ = copy.put(change));
                    log.mark_stored();
                    assert!(log.live().eq(copy.live()) && log.live().is_sorted_by_key(|entry| entry.touched_at));
                }
                2..8 => {
                    log.remove(&key);
                    model.remove(&key);
                }
                _ => {
                    let was_there = log.put(Entry { key: &key, value: Some(&value), touched_at: time });
                    assert_eq!(was_there, model.insert(key.clone(), value).is_some());
                }
            }
            assert_eq!(
                (log.get(&key).and_then(|entry| entry.value), log.len()),
                (model.get(&key).map(Vec::as_slice), model.len())
            );
        }
    }
}
