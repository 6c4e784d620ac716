//! Connects to a TCP server and reads lines. What is not read stays in the kernel, which slows the sender.

use std::{
    io::{self, ErrorKind, Read},
    net::{TcpStream, ToSocketAddrs},
    time::{Duration, Instant},
};

use weir_crds::memory::MAX_RECORD_BYTES;
use weir_protocol::{Backoff, block::BlockBuilder, now_ms};

use super::{Connector, Demand, Flow, ReadError};

/// Small, since a drain must process all that was read, whatever the limit.
const READ_BYTES: usize = 16 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Socket {
    address: String,
    until_end: bool,
    stream: Option<TcpStream>,
    lines: Lines,
    connect_at: Instant,
    backoff: Backoff,
}

impl Socket {
    pub(super) fn new(address: &str, until_end: bool) -> Self {
        let (address, connect_at) = (address.to_owned(), Instant::now());
        Self { address, until_end, stream: None, lines: Lines::default(), connect_at, backoff: Backoff::quick() }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
        for address in self.address.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        result
    }

    fn receive(&mut self, patience: Duration) -> io::Result<Flow> {
        let Some(stream) = &mut self.stream else {
            match self.connect_at.checked_duration_since(Instant::now()) {
                Some(wait) => std::thread::sleep(wait.min(patience)),
                None => self.stream = Some(self.connect()?),
            }
            return Ok(Flow::Open);
        };
        stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        let mut chunk = [0; READ_BYTES];
        match stream.read(&mut chunk) {
            Ok(0) => return Ok(Flow::Ended),
            Ok(length) => {
                self.backoff = Backoff::quick();
                self.lines.push(&chunk[..length]);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        Ok(Flow::Open)
    }

    fn disconnect(&mut self) {
        self.stream = None;
        self.lines = Lines::default();
        self.connect_at = Instant::now() + self.backoff.delay();
    }

    fn take_lines(&mut self, block: &mut BlockBuilder, demand: Demand) -> usize {
        let (mut taken, now) = (0, now_ms());
        while demand.allows(taken, block) {
            let Some(line) = self.lines.next() else { break };
            block.value(Some(line)).time(Some(now));
            taken += 1;
        }
        taken
    }
}

impl Connector for Socket {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        if self.take_lines(block, demand) > 0 {
            return Ok(Flow::Open);
        }
        match self.receive(demand.patience) {
            Ok(Flow::Open) => {
                self.take_lines(block, demand);
                Ok(Flow::Open)
            }
            Ok(Flow::Ended) => {
                self.lines.end();
                self.take_lines(block, demand);
                self.disconnect();
                Ok(if self.until_end { Flow::Ended } else { Flow::Open })
            }
            // Half a line of a broken connection is no record.
            Err(error) => {
                self.disconnect();
                Err(ReadError::Passing(format!("{}: {error}", self.address)))
            }
        }
    }

    fn surrender(&mut self, block: &mut BlockBuilder) {
        self.take_lines(block, Demand { records: usize::MAX, block_bytes: usize::MAX, patience: Duration::ZERO });
    }
}

/// Splits bytes into lines, in bounded memory. A line over the limit is cut just past it, which marks it as bad.
#[derive(Default)]
struct Lines {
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
    fn push(&mut self, mut bytes: &[u8]) {
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.buffer.len());
        if self.dropping {
            let Some(newline) = memchr::memchr(b'\n', bytes) else { return };
            (bytes, self.dropping) = (&bytes[newline..], false);
        }
        self.buffer.extend_from_slice(bytes);
        self.dropping = self.buffer.len() > MAX_RECORD_BYTES + 1 && memchr::memchr(b'\n', bytes).is_none();
    }

    /// The last line needs no newline.
    fn end(&mut self) {
        if self.start < self.buffer.len() {
            self.buffer.push(b'\n');
        }
    }

    fn next(&mut self) -> Option<&[u8]> {
        let end = self.searched + memchr::memchr(b'\n', &self.buffer[self.searched..])?;
        let line = &self.buffer[self.start..end];
        (self.start, self.searched) = (end + 1, end + 1);
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(chunks: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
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
