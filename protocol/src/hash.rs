//! Hashes of text that are the same in every build.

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
