//! Goes on with one file from where the last batch left it.

use std::io::{self, BufRead, ErrorKind, Read};

use datafusion::{
    arrow::array::RecordBatch,
    common::{DataFusionError, Result, exec_datafusion_err, exec_err},
};
use serde::{Deserialize, Serialize};
use weir_crds::{Source, SourceConnector, SourceFormat};
use weir_protocol::block::{self, BlockBuilder};

use super::{Fetched, Sealer};
use crate::{
    executor::keep::{Keeper, Lifetime},
    files::{File, Folder, Found, Identity},
    format::{
        Origin,
        parquet::Parquet,
        records::{self, Records, SAMPLE_BYTES, Text},
        rows::Preamble,
        settings::Settings,
    },
    plan::describe,
};

/// Each holds a file open, and perhaps a row group. Any that is dropped is opened again when it is next needed.
const MOST_CURSORS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileOrder {
    pub found: Found,
    /// What the file was when it was last read.
    pub known: Option<Identity>,
    /// Whether its writer seems to be done with it.
    pub is_settled: bool,
    pub offset: u64,
    pub within: Option<u64>,
    /// The most to take.
    pub records: u64,
    pub bytes: u64,
}

pub(super) struct Cursor {
    identity: Identity,
    size: u64,
    is_settled: bool,
    /// In the text's bytes, or in rows.
    position: u64,
    origin: Origin,
    contents: Contents,
}

enum Opened {
    Cursor(Cursor),
    /// It cannot be read until it is whole.
    Unsettled,
    /// It has nothing new.
    Finished(Identity),
    /// Another file has taken its name.
    Replaced(Identity),
}

enum Contents {
    Text(Box<Lines>),
    Rows {
        batches: Box<dyn Iterator<Item = Result<RecordBatch, String>> + Send>,
        left_over: Option<RecordBatch>,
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

pub(super) fn fetch(sealer: Sealer<'_>, batch: u64, source: &Source, order: &FileOrder) -> Result<Fetched> {
    let (intake, path) = (&sealer.epoch.intake, &order.found.path);
    let key = (source.name.clone(), path.clone());
    let failure = |cause: &dyn std::fmt::Display| exec_datafusion_err!("cannot read {path}: {cause}");
    let goes_on = |cursor: &Cursor| {
        cursor.identity.is_current(&order.found) && cursor.position == order.within.unwrap_or(order.offset)
    };
    let kept = intake.files.lock().remove(&key).filter(goes_on);
    let opened = match kept {
        Some(cursor) => Ok(Opened::Cursor(cursor)),
        None => folder(&sealer, source).and_then(|folder| open(&folder, source, order)),
    };
    let known_as =
        |identity: Identity| Fetched { file_id: Some((path.clone(), identity.to_string())), ..Fetched::default() };
    let mut cursor = match opened {
        Ok(Opened::Cursor(cursor)) => cursor,
        Ok(Opened::Unsettled) => return Ok(Fetched::default()),
        Ok(Opened::Finished(identity)) => return Ok(known_as(identity)),
        Ok(Opened::Replaced(identity)) => {
            let (offsets, within) = (vec![(path.clone(), 0)], Some((path.clone(), 0)));
            return Ok(Fetched { offsets, within, ..known_as(identity) });
        }
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Fetched::default()),
        Err(error) => return Err(failure(&error)),
    };
    let fetched = read(sealer, batch, &mut cursor, order).map_err(|error| failure(&describe(&error)))?;
    if fetched.held_back {
        let mut cursors = intake.files.lock();
        if cursors.len() >= MOST_CURSORS {
            cursors.clear();
        }
        cursors.insert(key, cursor);
    }
    Ok(fetched)
}

fn read(mut sealer: Sealer<'_>, batch: u64, cursor: &mut Cursor, order: &FileOrder) -> Result<Fetched> {
    let (path, size) = (&order.found.path, cursor.size);
    // Until a packed file is done, its offset is an estimate that only tells the backlog.
    let (is_done, estimate) = match &mut cursor.contents {
        Contents::Text(lines) => {
            let is_done = read_lines(&mut sealer, lines, &mut cursor.position, cursor.is_settled, order)?;
            (is_done, lines.packed.as_ref().map(File::bytes_read))
        }
        Contents::Rows { batches, left_over, total } => {
            *left_over = read_rows(&mut sealer, batch, left_over.take().map(Ok).into_iter().chain(batches), order)?;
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

/// One for each source, so that its connections last.
fn folder(sealer: &Sealer<'_>, source: &Source) -> io::Result<Folder> {
    let mut folders = sealer.epoch.intake.folders.lock();
    if let (false, SourceConnector::File(files)) = (folders.contains_key(&source.name), &source.connector) {
        let folder = Folder::new(files).map_err(io::Error::other)?;
        let subject = format!("source {}", source.name);
        folders.insert(
            source.name.clone(),
            folder.patient(sealer.executor.troubles.clone(), subject, sealer.epoch.ended.clone()),
        );
    }
    folders.get(&source.name).cloned().ok_or_else(|| io::Error::other("the source has no files"))
}

fn open(folder: &Folder, source: &Source, order: &FileOrder) -> io::Result<Opened> {
    let (file, path) = (folder.open(&order.found)?, &order.found.path);
    let (identity, size) = (Identity::of(&file, &order.found)?, file.size());
    if Identity::notice_replacement(order.known, order.offset, &file, &order.found)? {
        return Ok(Opened::Replaced(identity));
    }
    if order.offset == size {
        return Ok(Opened::Finished(identity));
    }
    let is_settled = order.is_settled && size == order.found.size;
    let settings = Settings::of_source(source).map_err(io::Error::other)?.for_file(folder.as_spelled(path));
    let position = order.within.unwrap_or(order.offset);
    let is_plain = source.format != Some(SourceFormat::Parquet) && records::is_plain(file.head(), settings.encoding);
    // A header may be half written too.
    if !is_settled && (!is_plain || source.format == Some(SourceFormat::Csv) && position == 0) {
        return Ok(Opened::Unsettled);
    }
    let (contents, origin, position) = if source.format == Some(SourceFormat::Parquet) {
        let parquet = Parquet::open(file).map_err(io::Error::other)?;
        let total = parquet.rows();
        let batches = Box::new(parquet.read(position.min(total)..total, &settings).map_err(io::Error::other)?);
        let origin = Origin::File { path: path.clone(), dialect: None, encoding: None, folders: Vec::new() };
        (Contents::Rows { batches, left_over: None, total }, origin, position)
    } else {
        let (lines, origin) = open_text(file, path, is_plain, position, settings)?;
        let start = lines.start;
        (Contents::Text(Box::new(lines)), origin, start)
    };
    Ok(Opened::Cursor(Cursor { identity, size, is_settled, position, origin, contents }))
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
    // Several blocks, so that other readers can share the decoding.
    let block_bytes = (order.found.size / 16).clamp(64 << 10, sealer.executor.budgets.block.max(64 << 10));
    let mut block = BlockBuilder::default();
    let is_done = loop {
        let Some(is_at_end) = unless_gone(lines.records.text().fill_buf().map(<[u8]>::is_empty))? else { break false };
        if is_at_end {
            break true;
        }
        if sealer.fetched.records + block.records() as u64 >= order.records
            || !sealer.seal_if_full(&mut block, block_bytes, order.bytes)?
        {
            break false;
        }
        let Some(Some(record)) = unless_gone(lines.records.next())? else { break false };
        if !is_settled && !record.is_closed {
            break false;
        }
        block.value(Some(record.bytes)).offset((lines.start + record.offset) as i64);
        *position = lines.start + lines.records.position();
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

/// Returns the rest of a batch of which only some rows were taken.
fn read_rows(
    sealer: &mut Sealer<'_>,
    batch: u64,
    batches: impl Iterator<Item = Result<RecordBatch, String>>,
    order: &FileOrder,
) -> Result<Option<RecordBatch>> {
    let (mut keeper, mut rest) = (Keeper::new(sealer.executor, sealer.epoch, batch, Lifetime::Lasting), None);
    for rows in batches {
        let rows = rows.map_err(DataFusionError::Execution)?;
        let taken = (rows.num_rows() as u64).min(order.records - sealer.fetched.records) as usize;
        (sealer.bytes, sealer.fetched.records) =
            (sealer.bytes + block::size_of_rows(&rows) as u64, sealer.fetched.records + taken as u64);
        keeper.add(rows.slice(0, taken))?;
        if sealer.epoch.ended.is_cancelled() {
            return exec_err!("the epoch has ended");
        }
        if sealer.fetched.records >= order.records || sealer.bytes >= order.bytes {
            (rest, sealer.fetched.held_back) = (Some(rows.slice(taken, rows.num_rows() - taken)), true);
            break;
        }
    }
    sealer.fetched.rows = keeper.finish()?.into_iter().map(|kept| kept.file).collect();
    Ok(rest)
}
