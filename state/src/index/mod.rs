//! Values by key, any number for each, built once and then only read. It lies on the reader's volume, and never in the
//! checkpoint. Every call blocks.

mod blocks;
mod builder;

use std::io;

use bytes::Bytes;

use self::blocks::Blocks;
pub use self::builder::IndexBuilder;
use crate::{
    entry::{Entries, Key},
    filter::{Filter, Fingerprint},
};

pub struct Index {
    blocks: Blocks,
    filter: Filter,
}

/// The keys to find, each once, in the order in which any index has them.
pub struct Search<'a> {
    keys: Vec<(Key<'a>, Fingerprint)>,
    /// The first value of each will do.
    needs_one: bool,
}

/// Where a search goes on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    key: usize,
    block: usize,
}

impl<'a> Search<'a> {
    pub fn new(keys: impl Iterator<Item = &'a [u8]>, needs_one: bool) -> Self {
        let mut keys: Vec<Key<'_>> = keys.map(Key::ungrouped).collect();
        keys.sort_unstable();
        keys.dedup();
        Self { keys: keys.into_iter().map(|key| (key, Fingerprint::of(key.bytes))).collect(), needs_one }
    }
}

impl Index {
    pub fn memory(&self) -> usize {
        self.blocks.memory() + self.filter.memory()
    }

    /// Gives each key with each of its values, in their order. It stops within a block of `most_bytes`, and then returns
    /// where to go on.
    pub fn find(
        &self,
        search: &Search<'_>,
        from: Bookmark,
        most_bytes: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> io::Result<Option<Bookmark>> {
        let firsts = &self.blocks.first_positions;
        let mut loaded = (usize::MAX, Bytes::new());
        let mut bytes = 0;
        'keys: for (place, (key, fingerprint)) in search.keys.iter().enumerate().skip(from.key) {
            if !self.filter.may_have(*fingerprint) {
                continue;
            }
            let first = firsts.partition_point(|first| *first < key.position).saturating_sub(1);
            let first = if place == from.key { first.max(from.block) } else { first };
            for block in (first..firsts.len()).take_while(|block| firsts[*block] <= key.position) {
                if bytes >= most_bytes {
                    return Ok(Some(Bookmark { key: place, block }));
                }
                if loaded.0 != block {
                    loaded = (block, self.blocks.read(block)?);
                }
                let near = Entries(&loaded.1).take_while(|entry| entry.key.position <= key.position);
                for entry in near.filter(|entry| entry.key == *key).map(|entry| entry.read()) {
                    visit(key.bytes, entry.value.unwrap_or_default());
                    bytes += entry.live_bytes();
                    if search.needs_one {
                        continue 'keys;
                    }
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn colliding_keys() -> [u32; 2] {
        let mut seen = std::collections::HashMap::new();
        (1_u32..).find_map(|key| Some([seen.insert(Key::ungrouped(&key.to_be_bytes()).position, key)?, key])).unwrap()
    }

    #[test]
    fn each_key_has_all_its_values_in_order_however_the_search_is_paged() {
        const ROWS: u32 = 400_000;
        let [hot, twin] = colliding_keys();
        let key_for = |row: u32| [hot, twin].get(row as usize % 5).copied().unwrap_or(u32::MAX - row % 50_000);
        let folder = tempfile::tempdir().unwrap();
        let mut builder = IndexBuilder::new(folder.path()).unwrap();
        (0..ROWS).for_each(|row| builder.add(&key_for(row).to_be_bytes(), &row.to_be_bytes()).unwrap());
        let index = builder.finish().unwrap();

        let mut asked = [u32::MAX - 7, hot, u32::MAX - 49_999, hot, twin, 0];
        let encoded = asked.map(u32::to_be_bytes);
        asked.sort_unstable();
        for (most_bytes, needs_one) in [(usize::MAX, false), (1, false), (20_000, false), (1, true)] {
            let search = Search::new(encoded.iter().map(|key| &key[..]), needs_one);
            let mut found = Vec::new();
            let mut bookmark = Some(Bookmark::default());
            while let Some(from) = bookmark {
                let before = found.len();
                let note = |key: &[u8], value: &[u8]| {
                    found.push([key, value].map(|bytes| u32::from_be_bytes(bytes.try_into().unwrap())));
                };
                bookmark = index.find(&search, from, most_bytes, note).unwrap();
                assert!(found.len() - before <= most_bytes / 28 + 300);
            }
            found.sort_by_key(|[key, _]| *key);
            let rows_of = |same: &[u32]| {
                let key = same[0];
                let rows = (0..ROWS).filter(move |row| key_for(*row) == key).map(move |row| [key, row]);
                rows.take(if needs_one { 1 } else { usize::MAX })
            };
            assert!(found.into_iter().eq(asked.chunk_by(u32::eq).flat_map(rows_of)), "{most_bytes} {needs_one}");
        }
    }
}
