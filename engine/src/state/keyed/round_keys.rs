//! The keys that one round of a step is about, and what is known of each.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use weir_protocol::Timestamp;
use weir_state::{Entry, Key};

#[derive(Default)]
pub(super) struct RoundKeys {
    /// Keys, and with `AllKeys` their stored values.
    bytes: Vec<u8>,
    pub slots: Vec<Slot>,
    /// Each key's tag and place. With the tag, the table is searched and grown without a look at any key.
    index: HashTable<(u32, u32)>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    key_at: u32,
    key_length: u32,
    value_at: u32,
    value_length: u32,
    position: u32,
    /// The size of its stored entry, or 0 if it has none.
    pub stored_bytes: u32,
    /// Of its last input if it `has_input`, and else of its stored entry.
    pub touched_at: Timestamp,
    /// By event time: that of its first row in the round.
    pub first_input: Timestamp,
    /// Its rows of any other session are over within the round.
    pub open_session: Option<u32>,
    pub has_input: bool,
    pub is_answered: bool,
}

impl RoundKeys {
    /// Offsets have 32 bits. Whoever adds keys must stop well before.
    pub const LARGEST: usize = 3 << 30;
    /// What a key takes here beyond the size that the store counts for it.
    pub const EXTRA_BYTES: u64 = 40;

    pub fn memory(&self) -> usize {
        // Pages that a vector has not reached are not memory yet.
        self.bytes.len() + size_of_val(&self.slots[..]) + self.index.allocation_size()
    }

    /// Its keys, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.slots.len(), self.bytes.len())
    }

    /// A buffer that grows by doubling leaves as much behind as it takes.
    pub fn of_about((keys, bytes): (usize, usize)) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes + bytes / 8),
            slots: Vec::with_capacity(keys + keys / 8),
            index: HashTable::with_capacity(keys),
            hasher: RandomState::default(),
        }
    }

    /// Growing would hold the old buffer and the new one at once.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    pub fn key(&self, slot: &Slot) -> Key<'_> {
        Key { position: slot.position, bytes: key_of(&self.bytes, slot) }
    }

    #[inline]
    fn tag(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let tag = self.tag(key);
        let is_same = |known: &(u32, u32)| known.0 == tag && key_of(&self.bytes, &self.slots[known.1 as usize]) == key;
        self.index.find(spread(tag), is_same).map(|(_, place)| *place as usize)
    }

    /// As [`Self::find`] for each. A key takes three reads that miss the cache, and in passes of their own those overlap.
    pub fn find_all(&self, keys: &[&[u8]]) -> Vec<Option<usize>> {
        let tags: Vec<u32> = keys.iter().map(|key| self.tag(key)).collect();
        let likely = |tag: &u32| Some(self.index.find(spread(*tag), |known| known.0 == *tag)?.1 as usize);
        let mut places: Vec<Option<usize>> = tags.iter().map(likely).collect();
        let known: Vec<&[u8]> =
            places.iter().map(|place| place.map_or(&[][..], |place| key_of(&self.bytes, &self.slots[place]))).collect();
        let ends: Vec<[Option<u8>; 2]> = known.iter().map(|key| ends_of(key)).collect();
        for (((place, key), known), ends) in places.iter_mut().zip(keys).zip(known).zip(ends) {
            if place.is_some() && (ends != ends_of(key) || known != *key) {
                *place = self.find(key);
            }
        }
        places
    }

    /// `key` is not here yet. Returns its place.
    pub fn add(&mut self, key: Key<'_>, touched_at: Timestamp) -> usize {
        let tag = self.tag(key.bytes);
        let Self { bytes, slots, index, .. } = self;
        let place = slots.len();
        slots.push(Slot {
            key_at: bytes.len() as u32,
            key_length: key.bytes.len() as u32,
            value_at: 0,
            value_length: 0,
            position: key.position,
            stored_bytes: 0,
            touched_at,
            first_input: Timestamp::MIN,
            open_session: Some(0),
            has_input: false,
            is_answered: false,
        });
        bytes.extend_from_slice(key.bytes);
        index.insert_unique(spread(tag), (tag, place as u32), |(tag, _)| spread(*tag));
        place
    }

    /// Keeps a stored entry, so that a result which leaves it as it is writes nothing.
    pub fn remember(&mut self, entry: &Entry<'_>) {
        let place = self.find(entry.key.bytes).unwrap_or_else(|| self.add(entry.key, entry.touched_at));
        let value = entry.value.unwrap_or_default();
        let slot = &mut self.slots[place];
        slot.stored_bytes = entry.live_bytes() as u32;
        slot.value_at = self.bytes.len() as u32;
        slot.value_length = value.len() as u32;
        self.bytes.extend_from_slice(value);
    }

    pub fn remembered(&self, slot: &Slot) -> Option<&[u8]> {
        (slot.stored_bytes > 0).then(|| &self.bytes[slot.value_at as usize..][..slot.value_length as usize])
    }

    /// The places of the keys, in the store's order.
    pub fn sorted(&self) -> Vec<u32> {
        let mut order: Vec<(u32, u32)> =
            self.slots.iter().zip(0..).map(|(slot, place)| (slot.position, place)).collect();
        order.sort_unstable_by_key(|(position, _)| *position);
        for same_position in order.chunk_by_mut(|a, b| a.0 == b.0) {
            same_position.sort_unstable_by_key(|(_, place)| key_of(&self.bytes, &self.slots[*place as usize]));
        }
        order.into_iter().map(|(_, place)| place).collect()
    }
}

#[inline]
fn key_of<'a>(bytes: &'a [u8], slot: &Slot) -> &'a [u8] {
    &bytes[slot.key_at as usize..][..slot.key_length as usize]
}

#[inline]
fn ends_of(key: &[u8]) -> [Option<u8>; 2] {
    [key.first().copied(), key.last().copied()]
}

/// The table uses both ends of a hash.
#[inline]
fn spread(tag: u32) -> u64 {
    u64::from(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Among so many, some dozens share a tag.
    #[test]
    fn keys_that_share_a_tag_are_told_apart() {
        let all: Vec<[u8; 4]> = (0..600_000_u32).map(u32::to_le_bytes).collect();
        let mut keys = RoundKeys::default();
        all[..400_000].iter().for_each(|key| _ = keys.add(Key::new(0, key), Timestamp::UNIX_EPOCH));
        let found = keys.find_all(&all.iter().map(|key| &key[..]).collect::<Vec<_>>());
        assert!(found.into_iter().eq((0..all.len()).map(|place| (place < 400_000).then_some(place))));
    }
}
