//! Tells a file from a later one of the same name, by its contents. Copying or touching it changes nothing.

use std::{fmt, io};

use super::folder::{File, Found};

/// How much of each end of a file counts. Commits hold checksums, so this must not change.
const END_BYTES: u64 = 256 << 10;
/// For a file that had changed since it was listed.
const NO_STAMP: u32 = 0;

/// A file as it was when it was last read. Commits hold this as text, one for each file, so it is short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    /// Of the listing. While that stays the same, nobody looks at the contents.
    stamp: u32,
    /// How much of the file `checksum` stands for.
    size: u64,
    checksum: u32,
    /// In Unix seconds, if the last listing lacked the file.
    pub missing_since: Option<i64>,
}

impl Identity {
    pub fn of(file: &File, found: &Found) -> io::Result<Self> {
        let stamp = if file.size() == found.size { found.stamp } else { NO_STAMP };
        Ok(Self { stamp, size: file.size(), checksum: checksum(file, file.size())?, missing_since: None })
    }

    pub fn is_current(&self, found: &Found) -> bool {
        self.stamp == found.stamp && self.size == found.size
    }

    /// Whether `file` is not the one of which `offset` bytes were read, with or without more. It says so in the log.
    pub fn notice_replacement(known: Option<Self>, offset: u64, file: &File, found: &Found) -> io::Result<bool> {
        let known = known.unwrap_or_default();
        let path = &found.path;
        if file.size() < offset.max(known.size) || checksum(file, known.size)? != known.checksum {
            tracing::warn!("{path} was replaced, and is read from its beginning");
            return Ok(true);
        }
        if ![NO_STAMP, found.stamp].contains(&known.stamp) && known.size == file.size() && known.size > 2 * END_BYTES {
            tracing::warn!(
                "{path} was touched or written anew, with the same size, beginning and end, and is not read again; \
                 if it has new contents, give it a new name"
            );
        }
        Ok(false)
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        Some(Self {
            stamp: u32::from_str_radix(parts.next()?, 16).ok()?,
            size: parts.next()?.parse().ok()?,
            checksum: u32::from_str_radix(parts.next()?, 16).ok()?,
            missing_since: parts.next().and_then(|seconds| seconds.parse().ok()),
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}:{}:{:x}", self.stamp, self.size, self.checksum)?;
        self.missing_since.map_or(Ok(()), |seconds| write!(f, ":{seconds}"))
    }
}

/// Of both ends of the file's first `size` bytes, so that an append to a large file stays cheap. That of none is 0.
fn checksum(file: &File, size: u64) -> io::Result<u32> {
    let head = file.read_at(0, size.min(END_BYTES))?;
    let tail_start = size.saturating_sub(END_BYTES).max(head.len() as u64);
    Ok(crc32c::crc32c_append(crc32c::crc32c(&head), &file.read_at(tail_start, size - tail_start)?))
}
