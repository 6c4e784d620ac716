//! The header of every file that weir stores.
//!
//! A file is one line of 64 bytes, then its payload. The line is `weir KIND vVERSION LENGTH CRC32`, padded
//! with spaces, so that `head -1` explains a file and an Arrow payload stays aligned.

use bytes::Bytes;

/// The newest format version that this build reads. A file gets the oldest that can hold it, so that a job which uses
/// nothing new can go back to an earlier release.
pub const VERSION: u32 = 3;
const HEADER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Identity,
    Commit,
    Positions,
    Block,
    Rows,
    Run,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Commit => "commit",
            Self::Positions => "positions",
            Self::Block => "block",
            Self::Rows => "rows",
            Self::Run => "run",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileDamage {
    #[error("is missing")]
    Missing,
    #[error("is torn: it has {found} of {expected} bytes")]
    Torn { found: usize, expected: usize },
    #[error("is corrupt: {0}")]
    Corrupt(String),
    #[error("has format version {0}, and this weir reads up to {VERSION}")]
    Newer(u32),
}

/// A buffer with room for the header. Append the payload, then [`seal`] it.
pub fn begin(capacity: usize) -> Vec<u8> {
    let mut file = Vec::with_capacity(HEADER_BYTES + capacity);
    file.resize(HEADER_BYTES, b' ');
    file
}

pub fn seal(kind: Kind, file: Vec<u8>) -> Bytes {
    seal_as(kind, 1, file)
}

pub fn seal_as(kind: Kind, version: u32, mut file: Vec<u8>) -> Bytes {
    let (header, payload) = file.split_at_mut(HEADER_BYTES);
    header.copy_from_slice(header_line(kind, version, payload).as_bytes());
    file.into()
}

pub fn wrap(kind: Kind, payload: &[u8]) -> Bytes {
    wrap_as(kind, 1, payload)
}

pub fn wrap_as(kind: Kind, version: u32, payload: &[u8]) -> Bytes {
    let mut file = begin(payload.len());
    file.extend_from_slice(payload);
    seal_as(kind, version, file)
}

fn header_line(kind: Kind, version: u32, payload: &[u8]) -> String {
    let line = format!("weir {} v{version} {} {:08x}", kind.word(), payload.len(), crc32fast::hash(payload));
    format!("{line:<width$}\n", width = HEADER_BYTES - 1)
}

/// Returns the payload of a file that is whole.
pub fn open(kind: Kind, file: &Bytes) -> Result<Bytes, FileDamage> {
    let foreign = || FileDamage::Corrupt(format!("it does not begin as a weir {} does", kind.word()));
    let Some((header, payload)) = file.split_at_checked(HEADER_BYTES) else {
        return Err(FileDamage::Torn { found: file.len(), expected: HEADER_BYTES });
    };
    let words: Vec<&str> = std::str::from_utf8(header).map_err(|_| foreign())?.split_whitespace().collect();
    // Only the first three words are fixed for all versions.
    let ["weir", word, version, rest @ ..] = &words[..] else { return Err(foreign()) };
    let version: u32 = version.strip_prefix('v').and_then(|number| number.parse().ok()).ok_or_else(foreign)?;
    if version > VERSION {
        return Err(FileDamage::Newer(version));
    }
    let length = rest.first().and_then(|length| length.parse::<usize>().ok());
    if *word != kind.word() {
        return Err(foreign());
    }
    let length = length.ok_or_else(foreign)?;
    if payload.len() < length {
        return Err(FileDamage::Torn { found: file.len(), expected: length.saturating_add(HEADER_BYTES) });
    }
    if header != header_line(kind, version.max(1), payload).as_bytes() {
        return Err(FileDamage::Corrupt("its checksum does not match".to_owned()));
    }
    Ok(file.slice(HEADER_BYTES..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let file = wrap(Kind::Commit, b"{\"number\": 7}");
        assert_eq!(open(Kind::Commit, &file).unwrap(), "{\"number\": 7}");
        for length in 0..file.len() {
            assert!(matches!(open(Kind::Commit, &file.slice(..length)), Err(FileDamage::Torn { .. })), "{length}");
        }
        for bit in 0..file.len() * 8 {
            let mut flipped = file.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            // The version only keeps older releases out, so another known one does no harm.
            let is_harmless = flipped.starts_with(b"weir commit v3");
            assert_eq!(open(Kind::Commit, &flipped.into()).is_ok(), is_harmless, "{bit}");
        }
    }

    #[test]
    fn a_newer_version_and_another_kind_are_told_apart() {
        let newer = Bytes::from(format!("{:<63}\n", "weir commit v4 any layout"));
        assert_eq!(open(Kind::Commit, &newer), Err(FileDamage::Newer(4)));
        assert!(matches!(open(Kind::Block, &wrap(Kind::Commit, b"")), Err(FileDamage::Corrupt(_))));
    }
}
