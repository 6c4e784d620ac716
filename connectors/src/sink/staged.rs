//! Output that waits in the checkpoint for its commit.
//!
//! A staged part holds output that is already encoded, as pairs of bytes, so that an edit of the job cannot change
//! what a commit publishes. A Kafka pair is a key and a value, perhaps with an envelope; a file's pair is a folder and a
//! run of its contents.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray},
    datatypes::{Field, Schema},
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

    fn from_rows(rows: &RecordBatch) -> Option<Self> {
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
        if rows == 0 {
            return Ok(());
        }
        if self.bytes + pairs.bytes() > self.part_bytes {
            self.store().await?;
        }
        self.bytes += pairs.bytes();
        self.rows += rows as u64;
        self.gathered.push(pairs.into_rows(self.notes.clone())?);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Part>> {
        self.store().await?;
        Ok(self.parts)
    }

    async fn store(&mut self) -> Result<()> {
        let Some(schema) = self.gathered.first().map(RecordBatch::schema) else { return Ok(()) };
        let file = layout::staged(self.position.epoch, self.position.batch);
        let contents = block::encode(Kind::Rows, &schema, &std::mem::take(&mut self.gathered))?;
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
    let notes = batches.first().map(|batch| batch.schema().metadata().clone()).unwrap_or_default();
    let pairs = batches.iter().map(Pairs::from_rows).collect::<Option<_>>();
    Ok((
        pairs
            .ok_or_else(|| data_loss!("{} is not staged output", checkpoint.locate(file)).about(Subject::Checkpoint))?,
        notes,
    ))
}
