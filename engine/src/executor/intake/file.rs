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
    files::{File, Folder},
    format::{
        Origin,
        csv::Dialect,
        parquet::Parquet,
        records::{self, Records, SAMPLE_BYTES, Text},
    },
    plan::describe,
};

/// Each holds a file open, and perhaps a row group. Any that is dropped is opened again when it is next needed.
const MOST_CURSORS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileOrder {
    pub path: String,
    pub size: u64,
    /// Whether its writer seems to be done with it.
    pub is_settled: bool,
    pub offset: u64,
    pub within: Option<u64>,
    /// The most to take.
    pub records: u64,
    pub bytes: u64,
}

pub(super) struct Cursor {
    size: u64,
    /// In the text's bytes, or in rows.
    position: u64,
    contents: Contents,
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
    dialect: Option<Dialect>,
    /// For a file whose bytes are not its text: the reader of those bytes.
    packed: Option<File>,
}

pub(super) fn fetch(mut sealer: Sealer<'_>, batch: u64, source: &Source, order: &FileOrder) -> Result<Fetched> {
    let (intake, key, position) =
        (&sealer.epoch.intake, (source.name.clone(), order.path.clone()), order.within.unwrap_or(order.offset));
    let failure = |cause: &dyn std::fmt::Display| exec_datafusion_err!("cannot read {}: {cause}", order.path);
    let kept =
        intake.files.lock().remove(&key).filter(|cursor| (cursor.size, cursor.position) == (order.size, position));
    let mut cursor =
        match kept.map_or_else(|| open(&folder(&sealer, source)?, source, order), |cursor| Ok(Some(cursor))) {
            Ok(Some(cursor)) => cursor,
            Ok(None) => return Ok(Fetched::default()),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Fetched::default()),
            Err(error) => return Err(failure(&error)),
        };
    let read = match &mut cursor.contents {
        Contents::Text(lines) => read_lines(&mut sealer, lines, &mut cursor.position, order),
        Contents::Rows { batches, left_over, total } => {
            let batches = left_over.take().map(Ok).into_iter().chain(batches);
            read_rows(&mut sealer, batch, batches, order).map(|rest| {
                (*left_over, cursor.position) = (rest, cursor.position + sealer.fetched.records);
                cursor.position >= *total
            })
        }
    };
    let dialect = if let Contents::Text(lines) = &cursor.contents { lines.dialect.clone() } else { None };
    sealer.fetched.origin = Origin::File { path: order.path.clone(), dialect };
    let is_done = read.map_err(|error| failure(&describe(&error)))?;
    // Until a packed file is done, its offset only tells the backlog.
    let estimate = match &cursor.contents {
        Contents::Text(lines) => lines.packed.as_ref().map(File::bytes_read),
        Contents::Rows { total, .. } => {
            Some((order.size as f64 * cursor.position as f64 / (*total).max(1) as f64) as u64)
        }
    };
    let offset =
        if is_done { order.size } else { estimate.map_or(cursor.position, |offset| offset.min(order.size - 1)) };
    sealer.fetched.offsets.push((order.path.clone(), offset as i64));
    sealer.fetched.within = estimate.map(|_| (order.path.clone(), cursor.position));
    sealer.fetched.held_back = !is_done && (sealer.fetched.held_back || sealer.fetched.records >= order.records);
    if sealer.fetched.held_back {
        let mut cursors = intake.files.lock();
        if cursors.len() >= MOST_CURSORS {
            cursors.clear();
        }
        cursors.insert(key, cursor);
    }
    Ok(sealer.fetched)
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

/// `None` for a file that cannot be read until it is whole.
fn open(folder: &Folder, source: &Source, order: &FileOrder) -> io::Result<Option<Cursor>> {
    let (file, size) = (folder.open(&order.path, order.size)?, order.size);
    let (columns, mut position) = (source.columns().map_err(io::Error::other)?, order.within.unwrap_or(order.offset));
    if source.format == Some(SourceFormat::Parquet) {
        let opened = order.is_settled.then(|| {
            let parquet = Parquet::open(file)?;
            let total = parquet.rows();
            let batches = Box::new(parquet.read(position.min(total)..total, &columns)?);
            Ok::<_, String>(Cursor { size, position, contents: Contents::Rows { batches, left_over: None, total } })
        });
        return opened.transpose().map_err(io::Error::other);
    }
    let head = file.read_at(0, SAMPLE_BYTES)?;
    let is_plain = records::is_plain(&head);
    // A header may be half written too.
    if !order.is_settled && (!is_plain || source.format == Some(SourceFormat::Csv) && position == 0) {
        return Ok(None);
    }
    let mark = if is_plain && head.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
    let (sample, unpacked) = match is_plain {
        true => (head[mark..].to_vec(), None),
        false => {
            records::peek(records::text(file.reader(0))?, SAMPLE_BYTES).map(|(sample, text)| (sample, Some(text)))?
        }
    };
    let detected = (source.format == Some(SourceFormat::Csv)).then(|| {
        let whole = records::whole_lines(&sample, sample.len() + mark >= SAMPLE_BYTES as usize);
        Dialect::detect(whole, &source.csv.clone().unwrap_or_default(), &columns).map_err(io::Error::other)
    });
    let (dialect, first_row) = detected.transpose()?.unzip();
    position = position.max(mark as u64 + first_row.unwrap_or(0));
    let text: Text = match unpacked {
        Some(mut text) => io::copy(&mut text.by_ref().take(position), &mut io::sink()).map(|_| Box::new(text))?,
        None if mark as u64 + sample.len() as u64 == size => {
            Box::new(io::Cursor::new(head.slice((position.min(size)) as usize..)))
        }
        None => Box::new(file.reader(position)),
    };
    let records = Records::new(text, dialect.as_ref().map(|dialect| dialect.delimiter));
    let lines = Lines { records, start: position, dialect, packed: (!is_plain).then_some(file) };
    Ok(Some(Cursor { size, position, contents: Contents::Text(Box::new(lines)) }))
}

/// Returns whether the file is read to its end.
fn read_lines(sealer: &mut Sealer<'_>, lines: &mut Lines, position: &mut u64, order: &FileOrder) -> Result<bool> {
    // Several blocks, so that other readers can share the decoding.
    let block_bytes = (order.size / 16).clamp(64 << 10, sealer.executor.budgets.block.max(64 << 10));
    let mut block = BlockBuilder::default();
    let is_done = loop {
        if lines.records.text().fill_buf()?.is_empty() {
            break true;
        }
        if sealer.fetched.records + block.records() as u64 >= order.records
            || !sealer.seal_if_full(&mut block, block_bytes, order.bytes)?
        {
            break false;
        }
        let Some(record) = lines.records.next()? else { break true };
        if !order.is_settled && !record.is_closed {
            break false;
        }
        block.value(Some(record.bytes)).offset((lines.start + record.offset) as i64);
        *position = lines.start + lines.records.position();
    };
    sealer.seal(&mut block).map(|()| is_done)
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
