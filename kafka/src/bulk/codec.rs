//! The protocol's primitive types, in the versions that have no tagged fields.

use std::{io, io::Read};

use bytes::BufMut;

pub(super) fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

pub(super) fn check(code: i16) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::other(format!("the broker's error {code}"))) }
}

pub(super) trait Put: BufMut {
    fn put_count(&mut self, count: usize) {
        self.put_i32(count as i32);
    }

    fn put_string(&mut self, text: &str) {
        self.put_i16(text.len() as i16);
        self.put_slice(text.as_bytes());
    }

    fn put_optional(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.put_string(text),
            None => self.put_i16(-1),
        }
    }
}

impl Put for Vec<u8> {}

pub(super) trait Get: Read + Sized {
    fn fixed<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn i16(&mut self) -> io::Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> io::Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> io::Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// Null is empty.
    fn string(&mut self) -> io::Result<String> {
        let length = self.i16()?;
        String::from_utf8(self.run(length.into())?).map_err(|_| invalid("a name is not UTF-8"))
    }

    fn sized(&mut self) -> io::Result<Vec<u8>> {
        let length = self.i32()?;
        self.run(length)
    }

    fn run(&mut self, length: i32) -> io::Result<Vec<u8>> {
        let length = length.max(0) as usize;
        // The length is only a claim so far.
        let mut bytes = Vec::with_capacity(length.min(8 << 20));
        self.take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.i32()?).map(|_| item(self)).collect()
    }
}

impl<R: Read> Get for R {}
