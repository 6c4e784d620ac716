//! The blocks on the readers' disks. They are summed at every report of one, so the sums are kept.

use std::collections::BTreeMap;

use weir_protocol::wire::BlockId;

#[derive(Default)]
pub(super) struct BufferedBlocks {
    /// With each one's reader and bytes.
    blocks: BTreeMap<BlockId, (String, u64)>,
    /// The blocks and bytes of each reader that has any.
    sums: BTreeMap<String, (usize, u64)>,
}

impl BufferedBlocks {
    pub fn add(&mut self, id: BlockId, reader: String, bytes: u64) {
        self.remove(&id);
        let sum = self.sums.entry(reader.clone()).or_default();
        *sum = (sum.0 + 1, sum.1 + bytes);
        self.blocks.insert(id, (reader, bytes));
    }

    /// Returns its reader.
    pub fn remove(&mut self, id: &BlockId) -> Option<String> {
        let (reader, bytes) = self.blocks.remove(id)?;
        let sum = self.sums.get_mut(&reader)?;
        *sum = (sum.0 - 1, sum.1 - bytes);
        if sum.0 == 0 {
            self.sums.remove(&reader);
        }
        Some(reader)
    }

    pub fn involves(&self, reader: &str) -> bool {
        self.sums.contains_key(reader)
    }

    pub fn bytes_by_reader(&self) -> impl Iterator<Item = (&str, u64)> {
        self.sums.iter().map(|(reader, (_, bytes))| (reader.as_str(), *bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_counts_once_and_an_empty_one_still_involves_its_reader() {
        let mut held = BufferedBlocks::default();
        let id = |sequence| BlockId { sequence, ..BlockId::default() };
        for (sequence, reader, bytes) in [(0, "a", 5), (1, "a", 0), (2, "b", 7), (2, "b", 7)] {
            held.add(id(sequence), reader.to_owned(), bytes);
        }
        assert_eq!(Vec::from_iter(held.bytes_by_reader()), [("a", 5), ("b", 7)]);
        assert_eq!([0, 2, 2].map(|sequence| held.remove(&id(sequence))), [Some("a".into()), Some("b".into()), None]);
        assert_eq!((held.involves("a"), held.involves("b")), (true, false));
    }
}
