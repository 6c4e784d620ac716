//! Hashes that are the same in every build.

/// Stands for a text that is only ever compared. Checkpoints and Kafka groups store these.
pub fn digest(text: &str) -> String {
    format!("{:016x}", fnv1a(text))
}

/// Which of `count` places a name belongs to.
pub fn place_of(name: &str, count: usize) -> usize {
    (fnv1a(name) % count as u64) as usize
}

fn fnv1a(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// MurmurHash3 in 32 bits.
pub fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().map(|word| u32::from_le_bytes(*word)).fold(seed, mix);
    let last = rest.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
    avalanche(hash ^ scramble(last) ^ bytes.len() as u32)
}

/// As Spark has it: each byte after the last whole word counts as a word with its sign.
pub fn spark_murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().map(|byte| i32::from(byte.cast_signed()).cast_unsigned());
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(rest);
    avalanche(words.fold(seed, mix) ^ bytes.len() as u32)
}

fn scramble(word: u32) -> u32 {
    word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
}

fn mix(hash: u32, word: u32) -> u32 {
    (hash ^ scramble(word)).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

fn avalanche(hash: u32) -> u32 {
    let steps = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)];
    steps.into_iter().fold(hash, |hash, (shift, factor)| (hash ^ hash >> shift).wrapping_mul(factor))
}
