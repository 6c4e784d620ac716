//! Dead letters: records that were rejected, on their way to `deadLetter`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use datafusion::{
    arrow::{
        array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray},
        compute::filter_record_batch,
        datatypes::{DataType, Field, Schema, SchemaRef},
        error::ArrowError,
    },
    physical_plan::stream::RecordBatchStreamAdapter,
};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use weir_formats::{
    Record, encode,
    isolate::{Piece, isolate, piece_of},
    printable,
};
use weir_protocol::{Result, block, envelope::Kind, local};

use super::{Sink, SinkContext, SinkReceipt, WritePosition};

/// Letters beyond this wait on the executor's volume.
const MEMORY_BYTES: usize = 1 << 20;

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let texts = ["origin", "position", "error"].map(|name| Field::new(name, DataType::Utf8, true));
    let bytes = ["key", "payload"].map(|name| Field::new(name, DataType::Binary, true));
    Arc::new(Schema::new([&texts[..], &bytes].concat()))
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    /// The name of the source, step or sink that rejected it.
    pub origin: String,
    /// Where it lies in its source.
    pub position: Option<String>,
    pub error: String,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
}

impl Letter {
    pub fn new(origin: &str, Record { position, key, payload }: Record, error: String) -> Self {
        Self { origin: origin.to_owned(), position, error, key, payload }
    }
}

#[derive(Debug)]
pub struct Mailbox {
    folder: PathBuf,
    contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    files: Vec<tempfile::TempPath>,
    letters: Vec<Letter>,
    bytes: usize,
}

impl Mailbox {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), contents: Mutex::default() }
    }

    pub fn post(&self, letter: Letter) -> Result<()> {
        let mut contents = self.contents.lock();
        contents.bytes += [&letter.key, &letter.payload].into_iter().flatten().map(Vec::len).sum::<usize>()
            + letter.error.len()
            + 200;
        contents.letters.push(letter);
        if contents.bytes >= MEMORY_BYTES {
            let mut file = NamedTempFile::new_in(&self.folder)?;
            file.write_all(&block::encode(Kind::Rows, &SCHEMA, &[rows(&contents.letters)?])?)?;
            contents.files.push(file.into_temp_path());
            contents.letters = Vec::new();
            contents.bytes = 0;
        }
        Ok(())
    }

    /// Writes all that has been posted.
    pub async fn empty_into(&self, sink: &dyn Sink, position: WritePosition) -> Result<SinkReceipt> {
        let Contents { files, letters, .. } = std::mem::take(&mut *self.contents.lock());
        if files.is_empty() && letters.is_empty() {
            return Ok(SinkReceipt::default());
        }
        let stored = files.into_iter().map(|file| {
            let batches = block::decode(Kind::Rows, &std::fs::read(&file)?.into());
            batches.ok().and_then(|mut batches| batches.pop()).ok_or_else(|| local!("{} is damaged", file.display()))
        });
        let batches = futures::stream::iter(stored.chain([rows(&letters)]).map(|rows| Ok(rows?)));
        sink.write(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), batches)), position).await
    }
}

fn rows(letters: &[Letter]) -> Result<RecordBatch> {
    let text = |of: fn(&Letter) -> Option<&str>| Arc::new(letters.iter().map(of).collect::<StringArray>()) as ArrayRef;
    let bytes =
        |of: fn(&Letter) -> Option<&[u8]>| Arc::new(letters.iter().map(of).collect::<BinaryArray>()) as ArrayRef;
    let columns = vec![
        text(|letter| Some(&letter.origin)),
        text(|letter| letter.position.as_deref()),
        text(|letter| Some(&letter.error)),
        bytes(|letter| letter.key.as_deref()),
        bytes(|letter| letter.payload.as_deref()),
    ];
    Ok(RecordBatch::try_new(SCHEMA.clone(), columns)?)
}

impl SinkContext {
    /// The rows that can be written. One with a time that is out of range is a bad record, and adds to `rejected`.
    pub(crate) fn printable(&self, batch: RecordBatch, rejected: &mut u64) -> Result<RecordBatch> {
        let faults = printable::faults(&batch)?;
        if faults.is_empty() {
            return Ok(batch);
        }
        for (row, cause) in &faults {
            let record = encode::evidence(&batch.slice(*row, 1))?;
            self.reject(None, record.value(0), &cause.to_string())?;
            *rejected += 1;
        }
        let is_kept: BooleanArray = (0..batch.num_rows()).map(|row| Some(!faults.contains_key(&row))).collect();
        Ok(filter_record_batch(&batch, &is_kept)?)
    }

    /// Encodes the rows that can be, and returns their number too. The others are bad records, and add to `rejected`.
    pub(crate) fn encode<T>(
        &self,
        batch: RecordBatch,
        rejected: &mut u64,
        encode: impl Fn(&RecordBatch) -> Result<T, ArrowError>,
    ) -> Result<(T, usize)> {
        let mut batch = self.printable(batch, rejected)?;
        if let Ok(encoded) = encode(&batch) {
            return Ok((encoded, batch.num_rows()));
        }
        // If it fails without rows too, a column's type is to blame.
        encode(&piece_of(&batch, 0..0)?).map_err(|error| self.error(error))?;
        let mut is_kept = vec![true; batch.num_rows()];
        for piece in isolate(batch.num_rows(), |range| encode(&piece_of(&batch, range)?).map(drop)) {
            let Piece::Bad { row, error } = piece else { continue };
            let cause = match error {
                ArrowError::InvalidArgumentError(cause) => cause,
                error => error.to_string(),
            };
            self.reject(None, encode::evidence(&batch.slice(row, 1))?.value(0), &cause)?;
            *rejected += 1;
            is_kept[row] = false;
        }
        batch = filter_record_batch(&batch, &is_kept.into())?;
        Ok((encode(&batch).map_err(|error| self.error(error))?, batch.num_rows()))
    }
}

/// An executor's way to `deadLetter`.
pub struct DeadLetters {
    /// Emptied at the end of each round, so that these letters are committed with their batch.
    pub of_batch: Mailbox,
    /// What a sink refuses only when it publishes has no batch any more, and is written at once.
    pub of_publishing: Mailbox,
    /// The lock keeps one publisher from going on while another still writes its letters.
    pub at_once: tokio::sync::Mutex<Box<dyn Sink>>,
}
