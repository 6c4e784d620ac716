//! Output that waits in the checkpoint for its commit.
//!
//! A staged part holds output that is already encoded, as pairs of bytes, so that an edit of the job cannot change
//! what a commit publishes. A Kafka pair is a key and a value, perhaps with an envelope; a file's pair is a folder and a
//! run of its contents. What becomes Parquet is staged as plain rows, with notes on how to write them.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray},
    datatypes::{Field, Schema},
};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::mpsc;
use weir_checkpoint::{
    Checkpoint,
    commit::{LANES, Part},
    layout,
};
use weir_protocol::{Result, Subject, Timestamp, block, data_loss, envelope::Kind, internal, wire::PublishRequest};

use super::WritePosition;

const MOST_READS_AT_ONCE: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Pairs {
    pub keys: BinaryArray,
    pub values: BinaryArray,
    pub envelopes: Option<Envelopes>,
}

/// The other parts of Kafka messages. Each may be null.
#[derive(Clone, Debug)]
pub(crate) struct Envelopes {
    pub topics: StringArray,
    pub times_ms: Int64Array,
    /// As a record batch has them.
    pub headers: BinaryArray,
}

impl Pairs {
    pub fn new(keys: BinaryArray, values: BinaryArray) -> Self {
        Self { keys, values, envelopes: None }
    }

    pub fn bytes(&self) -> usize {
        let size = |ends: &[i32]| (ends[ends.len() - 1] - ends[0]) as usize;
        let envelopes = self.envelopes.as_ref().map_or(0, |Envelopes { topics, times_ms, headers }| {
            size(topics.value_offsets()) + 8 * times_ms.len() + size(headers.value_offsets())
        });
        size(self.keys.value_offsets()) + size(self.values.value_offsets()) + envelopes
    }

    pub fn iter(&self) -> impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)> {
        self.keys.iter().zip(&self.values)
    }

    fn into_rows(self, notes: HashMap<String, String>) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = vec![Arc::new(self.keys), Arc::new(self.values)];
        if let Some(Envelopes { topics, times_ms, headers }) = self.envelopes {
            columns.extend([Arc::new(topics) as ArrayRef, Arc::new(times_ms), Arc::new(headers)]);
        }
        let names = ["key", "value", "topic", "time", "headers"].into_iter();
        let fields: Vec<Field> =
            names.zip(&columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true)).collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, notes)), columns)?)
    }

    pub fn from_rows(rows: &RecordBatch) -> Result<Self> {
        Self::parse(rows).ok_or_else(|| data_loss!("a staged file holds no output").about(Subject::Checkpoint))
    }

    fn parse(rows: &RecordBatch) -> Option<Self> {
        let ([keys, values], more) = rows.columns().split_first_chunk()?;
        let envelopes = match more {
            [] => None,
            [topics, times_ms, headers] => Some(Envelopes {
                topics: topics.as_string_opt()?.clone(),
                times_ms: times_ms.as_primitive_opt()?.clone(),
                headers: headers.as_binary_opt()?.clone(),
            }),
            _ => return None,
        };
        Some(Self { keys: keys.as_binary_opt()?.clone(), values: values.as_binary_opt()?.clone(), envelopes })
    }
}

/// Stages the output of one partition of one batch.
pub(crate) struct Stager<'a> {
    checkpoint: &'a Checkpoint,
    position: WritePosition,
    /// The most that one part holds, unless a single run of pairs is larger.
    part_bytes: usize,
    notes: HashMap<String, String>,
    gathered: Vec<RecordBatch>,
    rows: u64,
    bytes: usize,
    parts: Vec<Part>,
}

impl<'a> Stager<'a> {
    /// `notes` are stored with every part, for its publisher.
    pub fn new(
        checkpoint: &'a Checkpoint,
        position: WritePosition,
        part_bytes: usize,
        notes: HashMap<String, String>,
    ) -> Self {
        Self { checkpoint, position, part_bytes, notes, gathered: Vec::new(), rows: 0, bytes: 0, parts: Vec::new() }
    }

    /// `rows` is the number of the stream's rows that the pairs stand for.
    pub async fn add(&mut self, pairs: Pairs, rows: usize) -> Result<()> {
        let bytes = pairs.bytes();
        self.gather(pairs.into_rows(self.notes.clone())?, rows, bytes).await
    }

    /// All must have one schema.
    pub async fn add_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let schema = Schema::new_with_metadata(rows.schema_ref().fields().clone(), self.notes.clone());
        let rows = RecordBatch::try_new(Arc::new(schema), rows.columns().to_vec())?;
        let count = rows.num_rows();
        let row_bytes = block::size_of_rows(&rows).div_ceil(count.max(1)).max(1);
        let most = (self.part_bytes / row_bytes).max(1);
        for start in (0..count).step_by(most) {
            let length = most.min(count - start);
            self.gather(rows.slice(start, length), length, length * row_bytes).await?;
        }
        Ok(())
    }

    async fn gather(&mut self, batch: RecordBatch, rows: usize, bytes: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        if self.bytes + bytes > self.part_bytes {
            self.store().await?;
        }
        self.bytes += bytes;
        self.rows += rows as u64;
        self.gathered.push(batch);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Part>> {
        self.store().await?;
        Ok(self.parts)
    }

    async fn store(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let file = layout::staged(self.position.epoch, self.position.batch);
        let contents = block::encode_rows(&std::mem::take(&mut self.gathered))?;
        self.checkpoint.write_behind(file.clone(), contents).await;
        let rows = std::mem::take(&mut self.rows);
        let bytes = std::mem::take(&mut self.bytes) as u64;
        self.parts.push(Part {
            file,
            rows,
            bytes,
            lane: self.position.reader as u32 % LANES,
            staged_at: Timestamp::now(),
            commit: 0,
        });
        Ok(())
    }
}

/// A staged part's pairs, and its notes.
type Contents = (Vec<Pairs>, HashMap<String, String>);

/// The pairs of the request's parts, in order.
pub(crate) fn read_all<'a>(
    checkpoint: &'a Checkpoint,
    request: &'a PublishRequest,
    buffer: usize,
) -> BoxStream<'a, Result<Contents>> {
    let contents = |batches: Vec<RecordBatch>| {
        let notes = batches.first().map(|batch| batch.schema().metadata().clone()).unwrap_or_default();
        Ok((batches.iter().map(Pairs::from_rows).collect::<Result<_>>()?, notes))
    };
    read_rows(checkpoint, request, buffer).map(move |batches| contents(batches?)).boxed()
}

/// As many parts as fit in `buffer` are read side by side.
fn read_rows<'a>(
    checkpoint: &'a Checkpoint,
    request: &'a PublishRequest,
    buffer: usize,
) -> BoxStream<'a, Result<Vec<RecordBatch>>> {
    let at_once = (buffer / request.largest_part_bytes.max(1) as usize).clamp(1, MOST_READS_AT_ONCE);
    let reads: Vec<_> = request.parts.iter().map(|file| checkpoint.read_rows(Kind::Rows, file)).collect();
    stream::iter(reads).buffered(at_once).boxed()
}

/// Stores the request's parts as one.
pub(crate) async fn merge(checkpoint: &Checkpoint, request: &PublishRequest, buffer: usize, into: &str) -> Result<()> {
    let rows = read_rows(checkpoint, request, buffer).try_concat().await?;
    // There are none only if the user has given up every part.
    let contents =
        if rows.is_empty() { block::encode(Kind::Rows, &Schema::empty(), &[]) } else { block::encode_rows(&rows) };
    checkpoint.write(into, contents?).await;
    Ok(())
}

/// The batches of a request's parts, for a thread that may block.
pub(crate) struct Batches {
    /// `None` is the end. Without it, the request has been given up.
    parts: mpsc::Receiver<Option<Vec<RecordBatch>>>,
    current: std::vec::IntoIter<RecordBatch>,
}

impl Batches {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.current.next() {
                return Ok(Some(batch));
            }
            let part = self.parts.blocking_recv().ok_or_else(|| internal!("the delivery was given up"))?;
            let Some(batches) = part else { return Ok(None) };
            self.current = batches.into_iter();
        }
    }
}

/// Runs `build` on a thread of its own, while the parts are read.
pub(crate) async fn build_from<T: Send + 'static>(
    checkpoint: &Checkpoint,
    request: &PublishRequest,
    buffer: usize,
    build: impl FnOnce(Batches) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, parts) = mpsc::channel(1);
    let built = tokio::task::spawn_blocking(move || build(Batches { parts, current: Vec::new().into_iter() }));
    let mut read = read_rows(checkpoint, request, buffer);
    loop {
        let part = read.try_next().await?;
        let is_end = part.is_none();
        if sender.send(part).await.is_err() || is_end {
            return built.await?;
        }
    }
}
