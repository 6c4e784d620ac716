//! Output that waits in the checkpoint for its commit.
//!
//! A staged part holds output that is already encoded, as pairs of bytes, so that an edit of the job cannot change
//! what a commit publishes. A Kafka pair is a key and a value; a file's pair is a folder and a run of its contents.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{Array, AsArray, BinaryArray, RecordBatch},
    datatypes::{DataType, Field, Schema},
};
use futures::{StreamExt, stream, stream::BoxStream};
use weir_checkpoint::{
    Checkpoint,
    commit::{LANES, Part},
    layout,
};
use weir_protocol::{Result, Subject, Timestamp, block, data_loss, envelope::Kind, wire::PublishRequest};

use super::WritePosition;

const MOST_READS_AT_ONCE: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Pairs {
    pub keys: BinaryArray,
    pub values: BinaryArray,
}

impl Pairs {
    pub fn bytes(&self) -> usize {
        let size = |array: &BinaryArray| (array.value_offsets()[array.len()] - array.value_offsets()[0]) as usize;
        size(&self.keys) + size(&self.values)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)> {
        self.keys.iter().zip(&self.values)
    }
}

/// Stages the output of one partition of one batch.
pub(crate) struct Stager<'a> {
    checkpoint: &'a Checkpoint,
    position: WritePosition,
    /// The most that one part holds, unless a single run of pairs is larger.
    part_bytes: usize,
    schema: Arc<Schema>,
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
        let fields = ["key", "value"].map(|name| Field::new(name, DataType::Binary, true));
        let schema = Arc::new(Schema::new_with_metadata(fields.to_vec(), notes));
        Self { checkpoint, position, part_bytes, schema, gathered: Vec::new(), rows: 0, bytes: 0, parts: Vec::new() }
    }

    /// `rows` is the number of the stream's rows that the pairs stand for.
    pub async fn add(&mut self, pairs: Pairs, rows: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        if self.bytes + pairs.bytes() > self.part_bytes {
            self.store().await?;
        }
        self.bytes += pairs.bytes();
        self.rows += rows as u64;
        self.gathered
            .push(RecordBatch::try_new(self.schema.clone(), vec![Arc::new(pairs.keys), Arc::new(pairs.values)])?);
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
        let contents = block::encode(Kind::Rows, &self.schema, &std::mem::take(&mut self.gathered))?;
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

/// The request's parts, in order. As many as fit in `buffer` are read side by side.
pub(crate) fn read_all<'a>(
    checkpoint: &'a Checkpoint,
    request: &'a PublishRequest,
    buffer: usize,
) -> BoxStream<'a, Result<Contents>> {
    let at_once = (buffer / request.largest_part_bytes.max(1) as usize).clamp(1, MOST_READS_AT_ONCE);
    let reads: Vec<_> = request.parts.iter().map(|file| read(checkpoint, file)).collect();
    stream::iter(reads).buffered(at_once).boxed()
}

async fn read(checkpoint: &Checkpoint, file: &str) -> Result<Contents> {
    let batches = checkpoint.read_rows(Kind::Rows, file).await?;
    let pairs = |batch: &RecordBatch| match batch.columns() {
        [keys, values] => Some(Pairs { keys: keys.as_binary_opt()?.clone(), values: values.as_binary_opt()?.clone() }),
        _ => None,
    };
    let notes = batches.first().map(|batch| batch.schema().metadata().clone()).unwrap_or_default();
    let pairs = batches.iter().map(pairs).collect::<Option<_>>();
    Ok((
        pairs
            .ok_or_else(|| data_loss!("{} is not staged output", checkpoint.locate(file)).about(Subject::Checkpoint))?,
        notes,
    ))
}
