//! Reads the first records of files, only for their times. Whatever is wrong with one is said when it is really read.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, future, stream};
use weir_connectors::ranges::{FetchOrder, FetchOutput};
use weir_formats::{Decoded, Rejected};
use weir_protocol::{Millis, Result, Subject, internal};

use super::{
    Executor,
    epoch::{Epoch, SourceInput},
};
use crate::{
    exec::task::{Opening, Preview, PreviewRanges},
    sql::StreamId,
};

const FILES_AT_ONCE: usize = 4;

#[derive(Default)]
struct FirstRecords {
    blocks: Vec<RecordBatch>,
    rows: Vec<RecordBatch>,
}

impl Executor {
    pub(super) async fn preview(&self, epoch: &Epoch, task: PreviewRanges) -> Result<Vec<Preview>> {
        let source = epoch.source(&StreamId::Named(task.source))?;
        let deadline = Instant::now() + task.within;
        let in_time = stream::iter(task.orders).take_while(move |_| future::ready(Instant::now() < deadline));
        let previews = in_time.map(|(partition, order)| async move {
            Preview { partition, openings: self.openings(source, order).await.unwrap_or_default() }
        });
        Ok(previews.buffer_unordered(FILES_AT_ONCE).collect().await)
    }

    async fn openings(&self, source: &Arc<SourceInput>, order: FetchOrder) -> Result<BTreeMap<String, Opening>> {
        let input = source.clone();
        let fetch = move || {
            let mut first = FirstRecords::default();
            let reader = input.range_reader.as_ref().ok_or_else(|| internal!("it is not read by range"))?;
            reader.fetch(order, &mut first).map(|fetched| (fetched, first))
        };
        let (fetched, FirstRecords { blocks, rows }) = tokio::task::spawn_blocking(fetch).await??;
        let mut decoded = Decoded::of_block(None);
        let schema = weir_formats::schema(&source.columns);
        let mut trouble = self.troubles.about(Subject::Source(source.name.clone()));
        for block in &blocks {
            source.decoder.decode(block, &fetched.origin, &schema, &mut decoded, &mut trouble, |_, _| Ok(())).await?;
        }
        decoded.batches.extend(rows);
        let mut openings: BTreeMap<String, Opening> = BTreeMap::new();
        let sampled: Option<Vec<_>> = source.samplers.iter().map(|sampler| sampler.opening(&decoded.batches)).collect();
        for (step, mut opening) in sampled.unwrap_or_default() {
            // It has seen all of a short file, so the order is no matter.
            if !fetched.held_back {
                opening.disorder = Millis::ZERO;
            }
            // A step may read the source twice, by two columns.
            let both = openings.entry(step).or_insert(opening);
            *both = Opening {
                earliest: both.earliest.min(opening.earliest),
                disorder: both.disorder.max(opening.disorder),
            };
        }
        Ok(openings)
    }
}

impl FetchOutput for FirstRecords {
    fn add_block(&mut self, block: RecordBatch) -> Result<()> {
        self.blocks.push(block);
        Ok(())
    }

    fn decode_block(&mut self, block: RecordBatch) -> Result<()> {
        self.add_block(block)
    }

    fn add_rows(&mut self, rows: RecordBatch) -> Result<()> {
        self.rows.push(rows);
        Ok(())
    }

    fn reject(&mut self, _: String, _: Rejected) -> Result<()> {
        Ok(())
    }
}
