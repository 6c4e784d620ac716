//! Cuts a byte stream into records.

use weir_crds::memory::MAX_RECORD_BYTES;
use weir_protocol::{block::BlockBuilder, now_ms};

use crate::source::Demand;

/// Small, since a drain must process all that was read, whatever the limit.
pub(crate) const READ_BYTES: usize = 16 << 10;

/// Splits bytes into lines, in bounded memory. A line over the limit is cut just past it, which marks it as bad.
#[derive(Default)]
pub(crate) struct Lines {
    buffer: Vec<u8>,
    /// Where the next line begins.
    start: usize,
    /// There is no newline from `start` up to here.
    searched: usize,
    /// The rest of an overlong line is being dropped.
    dropping: bool,
}

impl Lines {
    /// Call only when `next` has nothing.
    pub fn push(&mut self, mut bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.start = 0;
        self.searched = self.buffer.len();
        if self.dropping {
            let Some(newline) = memchr::memchr(b'\n', bytes) else { return };
            bytes = &bytes[newline..];
            self.dropping = false;
        }
        self.buffer.extend_from_slice(bytes);
        self.dropping = self.buffer.len() > MAX_RECORD_BYTES + 1 && memchr::memchr(b'\n', bytes).is_none();
    }

    /// The last line needs no newline.
    pub fn end(&mut self) {
        if self.start < self.buffer.len() {
            self.buffer.push(b'\n');
        }
    }

    /// Appends whole lines, each with the time of its arrival, and returns how many.
    pub fn take(&mut self, block: &mut BlockBuilder, demand: Demand) -> usize {
        let mut taken = 0;
        let now = now_ms();
        while demand.allows(taken, block) {
            let Some(line) = self.next() else { break };
            block.value(Some(line)).time(Some(now));
            taken += 1;
        }
        taken
    }

    fn next(&mut self) -> Option<&[u8]> {
        let end = self.searched + memchr::memchr(b'\n', &self.buffer[self.searched..])?;
        let line = &self.buffer[self.start..end];
        self.start = end + 1;
        self.searched = end + 1;
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(chunks: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        let mut lines = Lines::default();
        let mut found = Vec::new();
        for chunk in chunks.map(Some).chain([None]) {
            match chunk {
                Some(chunk) => lines.push(&chunk),
                None => lines.end(),
            }
            assert!(lines.buffer.len() <= MAX_RECORD_BYTES + 3 * READ_BYTES);
            while let Some(line) = lines.next() {
                found.push(line.to_vec());
            }
        }
        found
    }

    #[test]
    fn lines_do_not_depend_on_how_bytes_arrive() {
        let text = b"one\r\n\ntwo\nthree";
        for size in 1..=text.len() {
            assert_eq!(split(text.chunks(size).map(<[u8]>::to_vec)), [&b"one"[..], b"", b"two", b"three"], "{size}");
        }
    }

    #[test]
    fn an_endless_line_is_cut_and_its_neighbours_survive() {
        let flood = std::iter::repeat_n(vec![b'x'; READ_BYTES], 3 * MAX_RECORD_BYTES / READ_BYTES);
        let lines = split([b"a\n".to_vec()].into_iter().chain(flood).chain([b"x\nb\n".to_vec()]));
        assert_eq!((lines.len(), &lines[0][..], &lines[2][..]), (3, &b"a"[..], &b"b"[..]));
        assert!(lines[1].len() > MAX_RECORD_BYTES);
    }
}
