//! Cuts a file's text into records, whatever its compression, encoding and line ends.

use std::{
    borrow::Cow,
    io,
    io::{BufRead, BufReader, Cursor, Read},
};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use weir_crds::memory::MAX_RECORD_BYTES;
use weir_protocol::{Result, bad_row};

/// How much of a file shows its encoding and its dialect.
pub const SAMPLE_BYTES: u64 = 256 << 10;

pub(crate) const NOT_UTF8: &str = "for a file, set encoding, as in encoding: windows-1252";

pub type Text = Box<dyn BufRead + Send>;
/// `None` for UTF-8, or for what a byte-order mark says.
pub type Declared = Option<&'static Encoding>;
type Rewound<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// The file as UTF-8 with newlines, unpacked and without a byte-order mark.
pub fn text(file: impl Read + Send + 'static) -> io::Result<Text> {
    open(file, None).map(|(text, _)| text)
}

/// As `text`, for a file in the `declared` encoding. Also returns the encoding that its records are still in.
pub fn open(file: impl Read + Send + 'static, declared: Declared) -> io::Result<(Text, Declared)> {
    let (head, file) = peek(file, 4)?;
    let unpacked: Box<dyn Read + Send> = match head[..] {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
        [0x28, 0xB5, 0x2F, 0xFD] => Box::new(zstd::Decoder::new(file)?),
        [b'P', b'K', 3, 4] => return Err(refusal("it is a zip archive or a workbook; unpack it, or save it as CSV")),
        [0xFD, b'7', b'z', b'X'] => return Err(refusal("it is compressed with xz; unpack it, or use gzip or zstd")),
        [b'P', b'A', b'R', b'1'] => return Err(refusal("it is Parquet; set format: Parquet")),
        [b'O', b'b', b'j', 1] => return Err(refusal("it is Avro; set format: Avro")),
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => return Err(refusal("it is UTF-32; save it as UTF-8")),
        _ => Box::new(file),
    };
    let (head, unpacked) = peek(unpacked, 4)?;
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoded = decoder.encoding(of_stream(&head, declared)).utf8_passthru(true).strip_bom(true).build(unpacked);
    let left = of_records(&head, declared);
    let (head, decoded) = peek(decoded, SAMPLE_BYTES)?;
    let text: Box<dyn Read + Send> =
        if has_bare_returns(&head) { Box::new(Newlines(decoded)) } else { Box::new(decoded) };
    Ok((Box::new(BufReader::with_capacity(64 << 10, text)), left))
}

/// The encoding of a file that must be decoded before it can be cut into lines.
fn of_stream(head: &[u8], declared: Declared) -> Declared {
    let is_marked = Encoding::for_bom(head).is_some();
    declared.filter(|encoding| !encoding.is_ascii_compatible() && !is_marked).or_else(|| utf16(head))
}

/// Most encodings are decoded record by record, so that positions stay bytes, and a fault spoils one record.
pub fn of_records(head: &[u8], declared: Declared) -> Declared {
    if Encoding::for_bom(head).is_some() || of_stream(head, declared).is_some() { None } else { declared }
}

pub(crate) fn to_utf8(record: &[u8], encoding: Declared) -> Result<Cow<'_, [u8]>> {
    let Some(encoding) = encoding else { return Ok(record.into()) };
    match encoding.decode_without_bom_handling_and_without_replacement(record) {
        Some(Cow::Borrowed(text)) => Ok(text.as_bytes().into()),
        Some(Cow::Owned(text)) => Ok(text.into_bytes().into()),
        None => Err(bad_row!("it is not {}; correct encoding", encoding.name())),
    }
}

/// The first bytes, and a reader that still has them.
pub fn peek<R: Read>(mut reader: R, bytes: u64) -> io::Result<(Vec<u8>, Rewound<R>)> {
    let mut head = Vec::new();
    reader.by_ref().take(bytes).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(reader)))
}

/// A sample without the line that its end may have cut.
pub fn whole_lines(sample: &[u8], is_cut: bool) -> &[u8] {
    if !is_cut {
        return sample;
    }
    memchr::memrchr(b'\n', sample).map_or(sample, |newline| &sample[..=newline])
}

/// Whether the bytes of a file that begins so are its text, so that it can be read from any line on.
pub fn is_plain(head: &[u8], declared: Declared) -> bool {
    let signatures: [&[u8]; 6] =
        [b"\x1F\x8B", b"\x28\xB5\x2F\xFD", b"PK\x03\x04", b"PAR1", b"Obj\x01", b"\0\0\xFE\xFF"];
    !signatures.iter().any(|signature| head.starts_with(signature))
        && of_stream(head, declared).is_none()
        && !has_bare_returns(head)
}

/// The number of the line at an offset of a local file: of its bytes if it is plain, or else of its text.
pub fn line_at(path: &str, offset: u64, declared: Declared) -> io::Result<usize> {
    let (head, file) = peek(std::fs::File::open(path)?, SAMPLE_BYTES)?;
    let mut before =
        if is_plain(&head, declared) { Box::new(BufReader::new(file)) } else { open(file, declared)?.0 }.take(offset);
    let mut line = 1;
    while before.skip_until(b'\n')? > 0 {
        line += 1;
    }
    Ok(line)
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn utf16(head: &[u8]) -> Declared {
    match head {
        [0xFF, 0xFE, ..] | [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn has_bare_returns(head: &[u8]) -> bool {
    !head.contains(&b'\n') && head.strip_suffix(b"\r").unwrap_or(head).contains(&b'\r')
}

struct Newlines<R>(R);

impl<R: Read> Read for Newlines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        buffer[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}

pub struct Record<'a> {
    pub offset: u64,
    /// One that is too long is cut just past the limit, so that decoding refuses it.
    pub bytes: &'a [u8],
    /// False if more text could still change it: it has no newline, or a quote that is open.
    pub is_closed: bool,
}

/// Lines; or, with a delimiter, CSV records, whose quoted fields may hold newlines.
pub struct Records<R> {
    text: R,
    delimiter: Option<u8>,
    record: Vec<u8>,
    /// Lines that were read in search of a closing quote, and turned out to be records of their own.
    returned: Cursor<Vec<u8>>,
    position: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(text: R, delimiter: Option<u8>) -> Self {
        Self { text, delimiter, record: Vec::new(), returned: Cursor::default(), position: 0 }
    }

    /// The offset in the text of the next record.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn text(&mut self) -> impl BufRead {
        (&mut self.returned).chain(&mut self.text)
    }

    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        let offset = self.position;
        let mut is_closed = true;
        self.record.clear();
        if self.append_line()? == 0 {
            return Ok(None);
        }
        if self.record.len() > MAX_RECORD_BYTES && !self.record.ends_with(b"\n") {
            let skipped = self.text().skip_until(b'\n')?;
            self.position += skipped as u64;
        } else if let Some(delimiter) = self.delimiter
            && memchr::memchr(b'"', &self.record).is_some()
        {
            is_closed = self.close_quotes(delimiter)?;
        }
        is_closed &= self.record.ends_with(b"\n");
        let record = self.record.strip_suffix(b"\n").unwrap_or(&self.record);
        Ok(Some(Record { offset, bytes: record.strip_suffix(b"\r").unwrap_or(record), is_closed }))
    }

    /// A quote that is never closed properly spoils its own line, and no other.
    fn close_quotes(&mut self, delimiter: u8) -> io::Result<bool> {
        const LONGEST_SEARCH: usize = 1 << 20;
        let first_line = self.record.len();
        let mut state = Quoting::FieldStart.after(&self.record, delimiter);
        while state == Quoting::Quoted && self.record.len() < first_line + LONGEST_SEARCH {
            let scanned = self.record.len();
            if self.append_line()? == 0 {
                break;
            }
            state = state.after(&self.record[scanned..], delimiter);
        }
        if matches!(state, Quoting::Quoted | Quoting::Broken) && self.record.len() > first_line {
            let mut returned = self.record.split_off(first_line);
            self.position -= returned.len() as u64;
            self.returned.read_to_end(&mut returned)?;
            self.returned = Cursor::new(returned);
        }
        Ok(state != Quoting::Quoted)
    }

    fn append_line(&mut self) -> io::Result<usize> {
        let mut text = (&mut self.returned).chain(&mut self.text).take(MAX_RECORD_BYTES as u64 + 2);
        let length = text.read_until(b'\n', &mut self.record)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// Where a scan of a record stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quoting {
    FieldStart,
    Bare,
    Quoted,
    /// Just after a quote inside a quoted field: the field's end, or the first of a pair.
    Quote,
    /// Text follows a closing quote.
    Broken,
}

impl Quoting {
    pub fn after(self, bytes: &[u8], delimiter: u8) -> Self {
        bytes.iter().fold(self, |state, byte| match (state, *byte) {
            (Self::Broken, _) => Self::Broken,
            (Self::Quoted, b'"') => Self::Quote,
            (Self::Quoted, _) | (Self::FieldStart | Self::Quote, b'"') => Self::Quoted,
            (_, byte) if byte == delimiter || byte == b'\n' || byte == b'\r' => Self::FieldStart,
            (Self::FieldStart, b' ') => Self::FieldStart,
            (Self::Quote, _) => Self::Broken,
            _ => Self::Bare,
        })
    }
}
