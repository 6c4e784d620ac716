//! Goes on with one file from where the last batch left it.

use std::{
    collections::HashMap,
    io,
    io::{BufRead, ErrorKind, Read},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_crds::{SourceFormat, memory::Budgets};
use weir_formats::{
    Origin, Record, Rejected,
    avro::container::Container,
    parquet::{Misfit, Parquet, StoredRows},
    records,
    records::{Records, SAMPLE_BYTES, Text},
    rows::Preamble,
    settings::Settings,
};
use weir_protocol::{Error, Result, Subject, block, block::BlockBuilder, internal};

use super::{
    Folder,
    folder::{File, Found},
    identity::Identity,
};
use crate::ranges::{FetchOrder, FetchOutput, Fetched, RangeContext, RangeReader};

/// Each holds a file open, and perhaps a row group. Any that is dropped is opened again when it is next needed.
const MOST_CURSORS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FileOrder {
    pub found: Found,
    /// What the file was when it was last read.
    pub known: Option<Identity>,
    /// Whether its writer seems to be done with it.
    pub is_settled: bool,
    /// No fetch will go on from where this one ends.
    pub is_preview: bool,
    pub offset: u64,
    pub within: Option<u64>,
    /// The most to take.
    pub records: u64,
    pub bytes: u64,
}

struct Cursor {
    identity: Identity,
    size: u64,
    is_settled: bool,
    /// In the text's bytes, or in records.
    position: u64,
    origin: Origin,
    contents: Contents,
}

enum Opened {
    Cursor(Box<Cursor>),
    /// It cannot be read until it is whole.
    Unsettled,
    /// It has nothing new.
    Finished(Identity),
    /// Another file has taken its name.
    Replaced(Identity),
}

enum Contents {
    Text(Box<Lines>),
    /// With the reader of the file's bytes.
    Avro(Box<Container<io::BufReader<File>>>, File),
    Rows {
        batches: Box<dyn Iterator<Item = Result<StoredRows>> + Send>,
        left_over: Option<Box<StoredRows>>,
        total: u64,
    },
}

struct Lines {
    records: Records<Text>,
    /// The position at which `records` began.
    start: u64,
    /// For a file whose bytes are not its text: the reader of those bytes.
    packed: Option<File>,
}

pub(super) struct FileRanges {
    context: RangeContext,
    folder: Folder,
    /// By path.
    cursors: Mutex<HashMap<String, Box<Cursor>>>,
}

impl FileRanges {
    pub fn new(settings: &weir_crds::Files, context: RangeContext) -> Result<Self> {
        let subject = Subject::Source(context.source.name.clone());
        let folder = Folder::new(settings)?.patient(context.troubles.clone(), subject, context.epoch_ended.clone());
        Ok(Self { context, folder, cursors: Mutex::default() })
    }
}

impl RangeReader for FileRanges {
    fn fetch(&self, order: FetchOrder, output: &mut dyn FetchOutput) -> Result<Fetched> {
        let order: FileOrder = order.read()?;
        let path = &order.found.path;
        let failure = |error: Error| error.within(format_args!("cannot read {path}"));
        let goes_on = |cursor: &Cursor| {
            cursor.identity.is_current(&order.found) && cursor.position == order.within.unwrap_or(order.offset)
        };
        let kept = self.cursors.lock().remove(path).filter(|cursor| goes_on(cursor));
        let opened = match kept {
            Some(cursor) => Ok(Opened::Cursor(cursor)),
            None => open(&self.folder, &self.context, &order),
        };
        let known_as =
            |identity: Identity| Fetched { file_id: Some((path.clone(), identity.to_string())), ..Fetched::default() };
        let mut cursor = match opened {
            Ok(Opened::Cursor(cursor)) => cursor,
            Ok(Opened::Unsettled) => return Ok(Fetched::default()),
            Ok(Opened::Finished(identity)) => return Ok(known_as(identity)),
            Ok(Opened::Replaced(identity)) => {
                let offsets = vec![(path.clone(), 0)];
                return Ok(Fetched { offsets, within: Some((path.clone(), 0)), ..known_as(identity) });
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Fetched::default()),
            Err(error) => return Err(failure(error.into())),
        };
        let sealer = Sealer { context: &self.context, output, bytes: 0, fetched: Fetched::default() };
        let fetched = read(sealer, &mut cursor, &order).map_err(failure)?;
        if fetched.held_back && !order.is_preview {
            let mut cursors = self.cursors.lock();
            if cursors.len() >= MOST_CURSORS {
                cursors.clear();
            }
            cursors.insert(path.clone(), cursor);
        }
        Ok(fetched)
    }
}

/// Hands over blocks, and counts what they hold.
struct Sealer<'a> {
    context: &'a RangeContext,
    output: &'a mut dyn FetchOutput,
    bytes: u64,
    fetched: Fetched,
}

impl Sealer<'_> {
    fn seal(&mut self, block: &mut BlockBuilder) -> Result<()> {
        if block.records() == 0 {
            return Ok(());
        }
        self.bytes += block.bytes() as u64;
        self.fetched.records += block.records() as u64;
        self.output.add_block(block.finish()?)
    }

    /// Whether the order allows another record. It seals a block that is full.
    fn has_room(&mut self, block: &mut BlockBuilder, order: &FileOrder) -> Result<bool> {
        if self.fetched.records + block.records() as u64 >= order.records {
            return Ok(false);
        }
        // Several blocks, so that other readers can share the decoding.
        let block_bytes = (order.found.size / 16).clamp(64 << 10, self.context.block_bytes.max(64 << 10));
        if block.bytes() as u64 >= block_bytes {
            self.seal(block)?;
        }
        self.fetched.held_back = self.bytes + block.bytes() as u64 >= order.bytes;
        let is_cancelled = block.records() == 0 && self.context.epoch_ended.is_cancelled();
        Ok(!self.fetched.held_back && !is_cancelled)
    }
}

fn read(mut sealer: Sealer<'_>, cursor: &mut Cursor, order: &FileOrder) -> Result<Fetched> {
    let path = &order.found.path;
    let size = cursor.size;
    // Until a packed file is done, its offset is an estimate that only tells the backlog.
    let (is_done, estimate) = match &mut cursor.contents {
        Contents::Text(lines) => {
            let is_done = read_lines(&mut sealer, lines, &mut cursor.position, cursor.is_settled, order)?;
            (is_done, lines.packed.as_ref().map(File::bytes_read))
        }
        Contents::Avro(container, file) => {
            (read_avro(&mut sealer, container, &mut cursor.position, order)?, Some(file.bytes_read()))
        }
        Contents::Rows { batches, left_over, total } => {
            *left_over = read_rows(
                &mut sealer,
                left_over.take().map(|rows| Ok(*rows)).into_iter().chain(batches),
                cursor.position,
                order,
            )?
            .map(Box::new);
            cursor.position += sealer.fetched.records;
            let share = cursor.position as f64 / (*total).max(1) as f64;
            (cursor.position >= *total, Some((size as f64 * share) as u64))
        }
    };
    let offset = if is_done { size } else { estimate.map_or(cursor.position, |offset| offset.min(size - 1)) };
    let mut fetched = sealer.fetched;
    fetched.origin = cursor.origin.clone();
    fetched.offsets.push((path.clone(), offset as i64));
    fetched.within = estimate.map(|_| (path.clone(), cursor.position));
    fetched.file_id = Some((path.clone(), cursor.identity.to_string()));
    fetched.held_back = !is_done && (fetched.held_back || fetched.records >= order.records);
    Ok(fetched)
}

fn open(folder: &Folder, context: &RangeContext, order: &FileOrder) -> io::Result<Opened> {
    let source = &context.source;
    let file = folder.open(&order.found)?;
    let path = &order.found.path;
    let identity = Identity::of(&file, &order.found)?;
    let size = file.size();
    if Identity::notice_replacement(order.known, order.offset, &file, &order.found)? {
        return Ok(Opened::Replaced(identity));
    }
    if order.offset == size {
        return Ok(Opened::Finished(identity));
    }
    let is_settled = order.is_settled && size == order.found.size;
    let settings = Settings::of_source(source).map_err(io::Error::other)?.for_file(folder.as_spelled(path));
    let position = order.within.unwrap_or(order.offset);
    let is_text = !matches!(source.format, Some(SourceFormat::Parquet | SourceFormat::Avro));
    let is_plain = is_text && records::is_plain(file.head(), settings.encoding);
    // A header may be half written too.
    if !is_settled && (!is_plain || source.format == Some(SourceFormat::Csv) && position == 0) {
        return Ok(Opened::Unsettled);
    }
    let (contents, origin, position) = if source.format == Some(SourceFormat::Parquet) {
        let parquet = Parquet::open(file, Budgets::of(&context.job.spec).pages).map_err(io::Error::other)?;
        let total = parquet.rows();
        let batches = Box::new(parquet.read(position.min(total)..total, &settings).map_err(io::Error::other)?);
        let origin = Origin::File { path: path.clone(), dialect: None, encoding: None, folders: Vec::new() };
        (Contents::Rows { batches, left_over: None, total }, origin, position)
    } else if source.format == Some(SourceFormat::Avro) {
        let container = Box::new(Container::open(file.reader(0), position)?);
        let origin = Origin::File { path: path.clone(), dialect: None, encoding: None, folders: settings.folders };
        (Contents::Avro(container, file), origin, position)
    } else {
        let (lines, origin) = open_text(file, path, is_plain, position, settings)?;
        let start = lines.start;
        (Contents::Text(Box::new(lines)), origin, start)
    };
    Ok(Opened::Cursor(Box::new(Cursor { identity, size, is_settled, position, origin, contents })))
}

fn open_text(file: File, path: &str, is_plain: bool, position: u64, settings: Settings) -> io::Result<(Lines, Origin)> {
    let head = file.head().clone();
    let mark = if is_plain && head.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
    let (sample, unpacked, encoding) = if is_plain {
        (head[mark..].to_vec(), None, records::of_records(&head, settings.encoding))
    } else {
        let (text, encoding) = records::open(file.reader(0), settings.encoding)?;
        let (sample, text) = records::peek(text, SAMPLE_BYTES)?;
        (sample, Some(text), encoding)
    };
    let is_cut = sample.len() + mark >= SAMPLE_BYTES as usize;
    let Preamble { dialect, start } = Preamble::of(&sample, is_cut, encoding, &settings).map_err(io::Error::other)?;
    let start = position.max(mark as u64 + start);
    let text: Text = match unpacked {
        Some(mut text) => io::copy(&mut text.by_ref().take(start), &mut io::sink()).map(|_| Box::new(text))?,
        None => Box::new(file.reader(start)),
    };
    let records = Records::new(text, dialect.as_ref().map(|dialect| dialect.delimiter));
    let encoding = encoding.map(|encoding| encoding.name().to_owned());
    let origin = Origin::File { path: path.to_owned(), dialect, encoding, folders: settings.folders };
    Ok((Lines { records, start, packed: (!is_plain).then_some(file) }, origin))
}

/// Returns whether the file is read to its end.
fn read_lines(
    sealer: &mut Sealer<'_>,
    lines: &mut Lines,
    position: &mut u64,
    is_settled: bool,
    order: &FileOrder,
) -> Result<bool> {
    let mut block = BlockBuilder::default();
    let is_done = loop {
        let Some(is_at_end) = unless_gone(lines.records.text().fill_buf().map(<[u8]>::is_empty))? else { break false };
        if is_at_end {
            break true;
        }
        if !sealer.has_room(&mut block, order)? {
            break false;
        }
        let Some(Some(record)) = unless_gone(lines.records.next_record())? else { break false };
        if !is_settled && !record.is_closed {
            break false;
        }
        block.value(Some(record.bytes)).offset((lines.start + record.offset) as i64);
        *position = lines.start + lines.records.position();
    };
    sealer.seal(&mut block).map(|()| is_done)
}

/// Likewise. A record's offset is its number, from 1.
fn read_avro(
    sealer: &mut Sealer<'_>,
    container: &mut Container<impl BufRead>,
    position: &mut u64,
    order: &FileOrder,
) -> Result<bool> {
    let schema = container.schema_text.clone();
    let mut block = BlockBuilder::default();
    let is_done = loop {
        match unless_gone(container.is_at_end())? {
            Some(false) if sealer.has_room(&mut block, order)? => {}
            is_at_end => break is_at_end == Some(true),
        }
        let Some(Some(record)) = unless_gone(container.next_record())? else { break false };
        *position += 1;
        block.value(Some(record)).schema(Some(&schema)).offset(*position as i64);
    };
    sealer.seal(&mut block).map(|()| is_done)
}

/// `None` if the file was replaced or removed meanwhile. The next batch finds out which.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Returns the rest of a batch of which only some rows were taken. `first_row` is where they begin in the file.
fn read_rows(
    sealer: &mut Sealer<'_>,
    batches: impl Iterator<Item = Result<StoredRows>>,
    first_row: u64,
    order: &FileOrder,
) -> Result<Option<StoredRows>> {
    let mut rest = None;
    for rows in batches {
        let rows = rows?;
        let taken = (rows.rows() as u64).min(order.records - sealer.fetched.records) as usize;
        let (fitting, misfits) = rows.part(0..taken)?.sort_out()?;
        for Misfit { row, error, values } in misfits {
            let number = first_row + sealer.fetched.records + row as u64 + 1;
            let record =
                Record { position: Some(format!("{}:{number}", order.found.path)), key: None, payload: values };
            sealer.output.reject(format!("row {number}"), Rejected { record, error })?;
        }
        sealer.bytes += block::size_of_rows(&fitting) as u64;
        sealer.fetched.records += taken as u64;
        sealer.output.add_rows(fitting)?;
        if sealer.context.epoch_ended.is_cancelled() {
            return Err(internal!("the epoch has ended"));
        }
        if sealer.fetched.records >= order.records || sealer.bytes >= order.bytes {
            rest = Some(rows.part(taken..rows.rows())?);
            sealer.fetched.held_back = true;
            break;
        }
    }
    Ok(rest)
}
