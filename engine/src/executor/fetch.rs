//! Takes records from the sources that have no receiver, and leaves them on the volume.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{Schema, SchemaRef},
    },
    common::runtime::SpawnedTask,
};
use tokio::runtime::Handle;
use tracing::Instrument;
use weir_connectors::{ranges::FetchOutput, sink::Letter};
use weir_formats::{Origin, Rejected, types::conform};
use weir_protocol::{Result, Subject, bad_row, block, envelope::Kind, internal, random_id, wire::Tally};

use super::{
    Executor,
    epoch::{Epoch, SourceInput},
    keep::{Lifetime, RowFileWriter},
    records::Marks,
    scan::{Blocks, DECODERS},
};
use crate::{
    exec::{
        guard::ROW_ID,
        task::{FetchRange, RangeFetched},
    },
    sql::StreamId,
};

impl Executor {
    pub(super) async fn fetch(
        self: &Arc<Self>,
        epoch: &Arc<Epoch>,
        batch: u64,
        task: FetchRange,
    ) -> Result<RangeFetched> {
        let executor = self.clone();
        let epoch = epoch.clone();
        let span = tracing::Span::current();
        tokio::task::spawn_blocking(move || span.in_scope(|| fetch(&executor, &epoch, batch, task))).await?
    }
}

fn fetch(executor: &Arc<Executor>, epoch: &Arc<Epoch>, batch: u64, task: FetchRange) -> Result<RangeFetched> {
    let source = epoch.source(&StreamId::Named(task.source))?;
    let reader = source.range_reader.as_ref().ok_or_else(|| internal!("it is not read by range"))?;
    let mut wanted = source.columns.clone();
    wanted.retain(|column| task.columns.contains(&column.name));
    let mut fields = weir_formats::schema(&wanted).fields().to_vec();
    let mut marks = Marks::None;
    if task.columns.iter().any(|column| column == ROW_ID) {
        marks = Marks::Offsets;
        fields.extend(Marks::offset_fields().map(Arc::new));
    }
    let mut output = VolumeOutput {
        executor,
        epoch,
        batch,
        source,
        wanted: Arc::new(Schema::new(fields)),
        marks,
        blocks: Vec::new(),
        rows: RowFileWriter::new(executor, epoch, batch, Lifetime::Batch),
        decoding: VecDeque::new(),
        waited: Duration::ZERO,
    };
    let fetched = reader.fetch(task.order, &mut output)?;
    output.keep_all_but(0)?;
    if fetched.lost > 0 {
        epoch.count(batch, &source.name, Tally { lost: fetched.lost, ..Tally::default() });
    }
    let rows = output.rows.finish()?.into_iter().map(|kept| kept.file).collect();
    Ok(RangeFetched { fetched, blocks: output.blocks, rows, decoding: output.waited })
}

struct VolumeOutput<'a> {
    executor: &'a Arc<Executor>,
    epoch: &'a Arc<Epoch>,
    batch: u64,
    source: &'a Arc<SourceInput>,
    /// Of blocks that are decoded at once, only these columns go to the volume.
    wanted: SchemaRef,
    marks: Marks,
    blocks: Vec<String>,
    rows: RowFileWriter<'a>,
    /// Oldest first.
    decoding: VecDeque<SpawnedTask<Result<Vec<RecordBatch>>>>,
    waited: Duration,
}

impl FetchOutput for VolumeOutput<'_> {
    fn add_block(&mut self, records: RecordBatch) -> Result<()> {
        let file = format!("{}.block", random_id());
        let contents = block::encode(Kind::Block, &records.schema(), &[records])?;
        self.executor.scratch.write(&self.epoch.local(&file), &contents)?;
        self.blocks.push(file);
        Ok(())
    }

    fn decode_block(&mut self, records: RecordBatch) -> Result<()> {
        let executor = self.executor.clone();
        let epoch = self.epoch.clone();
        let source = self.source.clone();
        let wanted = self.wanted.clone();
        let batch = self.batch;
        let marks = self.marks;
        let decode = async move {
            let blocks = Blocks { records: &[records], origin: &Origin::Source, id: None, marks };
            let rows = executor.decode(&epoch, batch, &source, blocks, &wanted).await?;
            rows.iter().map(|rows| Ok(conform(rows, &wanted)?)).collect()
        };
        self.decoding.push_back(SpawnedTask::spawn(decode.in_current_span()));
        self.keep_all_but(*DECODERS)
    }

    fn add_rows(&mut self, rows: RecordBatch) -> Result<()> {
        self.rows.add(rows)
    }

    fn reject(&mut self, name: String, Rejected { record, error }: Rejected) -> Result<()> {
        let rejection = format!("{name} does not fit: {error}");
        if !self.executor.job.spec.sets_bad_records_aside() {
            return Err(bad_row!("{rejection}; correct the schema, or set deadLetter or onBadRecord: Skip"));
        }
        if let Some(letters) = &self.epoch.dead_letters {
            letters.of_batch.post(Letter::new(&self.source.name, record, error.to_string()))?;
        }
        self.epoch.warnings.warn(
            Subject::Source(self.source.name.clone()),
            1,
            format!("rejected a record; {rejection}"),
        );
        let tally = Tally { records: 1, rejected: 1, first_rejection: Some(rejection), ..Tally::default() };
        self.epoch.count(self.batch, &self.source.name, tally);
        Ok(())
    }
}

impl VolumeOutput<'_> {
    /// Waits until no more than so many blocks are being decoded.
    fn keep_all_but(&mut self, under_way: usize) -> Result<()> {
        let began = Instant::now();
        while self.decoding.len() > under_way
            && let Some(task) = self.decoding.pop_front()
        {
            for rows in Handle::current().block_on(task.join())?? {
                self.rows.add(rows)?;
            }
        }
        self.waited += began.elapsed();
        Ok(())
    }
}
