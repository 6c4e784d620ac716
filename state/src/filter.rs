//! A split-block Bloom filter, with the bits of Parquet's. Its layout is part of the stored format.
//!
//! The library's own would hash a key anew for each run, and so wait for memory one key at a time.

use twox_hash::XxHash64;

/// A little over one lookup in a hundred then reads a block in vain.
const BITS_PER_KEY: usize = 10;
const BLOCK_BYTES: usize = size_of::<Block>();
const SALTS: Block =
    [0x47b6_137b, 0x4497_4d91, 0x8824_ad5b, 0xa2b7_289d, 0x7054_95c7, 0x2df1_424b, 0x9efc_4947, 0x5c6b_fb31];

type Block = [u32; 8];

pub(crate) struct Filter(Vec<Block>);

/// What any filter needs to know of a key.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(XxHash64::oneshot(0, key))
    }

    #[inline]
    fn bits(self) -> Block {
        SALTS.map(|salt| 1 << ((self.0 as u32).wrapping_mul(salt) >> 27))
    }
}

impl Filter {
    pub fn for_keys(keys: usize) -> Self {
        Self(vec![Block::default(); (keys.max(1) * BITS_PER_KEY).div_ceil(8 * BLOCK_BYTES)])
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let block =
            |bytes: &[u8; BLOCK_BYTES]| std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]));
        Some(Self(bytes.as_chunks().0.iter().map(block).collect())).filter(|filter| !filter.0.is_empty())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }

    #[inline]
    fn place_of(&self, key: Fingerprint) -> usize {
        ((key.0 >> 32).wrapping_mul(self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn insert(&mut self, key: Fingerprint) {
        let place = self.place_of(key);
        self.0[place].iter_mut().zip(key.bits()).for_each(|(word, bit)| *word |= bit);
    }

    #[inline]
    pub fn may_have(&self, key: Fingerprint) -> bool {
        self.0[self.place_of(key)].iter().zip(key.bits()).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
    }
}

#[cfg(test)]
mod tests {
    use parquet::bloom_filter::Sbbf;

    use super::*;

    #[test]
    fn it_has_the_bits_of_parquets_filter_and_turns_most_other_keys_away() {
        let mut filter = Filter::for_keys(5_000);
        let mut parquets = Sbbf::new(&vec![0; filter.memory()]);
        for key in (0..5_000_u32).map(u32::to_le_bytes) {
            filter.insert(Fingerprint::of(&key));
            parquets.insert(&key[..]);
        }
        let mut written = [Vec::new(), Vec::new()];
        filter.write(&mut written[0]);
        parquets.write_bitset(&mut written[1]).unwrap();
        assert_eq!(written[0], written[1]);
        let read = Filter::read(&written[1]).unwrap();
        let passes = |key: &u32| read.may_have(Fingerprint::of(&key.to_le_bytes()));
        assert_eq!((0..5_000).filter(passes).count(), 5_000);
        assert!((5_000..15_000).filter(passes).count() < 200);
    }
}
