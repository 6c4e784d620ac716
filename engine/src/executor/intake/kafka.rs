//! Fetches ranges of Kafka, and decodes each block while it is still in the CPU's cache. Only the columns that the job
//! reads then go to the volume.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    common::{DataFusionError, Result, exec_err, runtime::SpawnedTask},
};
use tokio::runtime::Handle;
use weir_crds::{Source, SourceConnector};
use weir_protocol::{block::BlockBuilder, wire::Tally};
use weir_receiver::source::{
    ReadError,
    kafka::{Direct, Range},
};

use super::Fetched;
use crate::{
    executor::{
        Executor,
        epoch::Epoch,
        keep::{Keeper, Lifetime},
        scan::DECODERS,
    },
    format::{self, Origin, types::conform},
};

pub(super) struct Fetch<'a> {
    executor: &'a Arc<Executor>,
    epoch: &'a Arc<Epoch>,
    batch: u64,
    source: &'a Source,
    wanted: SchemaRef,
    decoding: VecDeque<SpawnedTask<Result<Vec<RecordBatch>>>>,
    keeper: Keeper<'a>,
    /// Of the blocks that are sealed.
    bytes: u64,
    fetched: Fetched,
}

impl<'a> Fetch<'a> {
    pub fn new(
        executor: &'a Arc<Executor>,
        epoch: &'a Arc<Epoch>,
        batch: u64,
        source: &'a Source,
        columns: &[String],
    ) -> Result<Self> {
        let mut wanted = source.columns().map_err(DataFusionError::Execution)?;
        wanted.retain(|column| columns.contains(&column.name));
        let (wanted, keeper) = (format::schema(&wanted), Keeper::new(executor, epoch, batch, Lifetime::Lasting));
        let (decoding, bytes, fetched) = Default::default();
        Ok(Self { executor, epoch, batch, source, wanted, decoding, keeper, bytes, fetched })
    }

    /// It blocks, and takes about `most_bytes` at most.
    pub fn run(mut self, ranges: &[Range], brokers: u32, most_bytes: u64) -> Result<Fetched> {
        let (executor, source, consumers) = (self.executor, self.source, &self.epoch.intake.consumers);
        let SourceConnector::Kafka(settings) = &source.connector else { return exec_err!("it is not Kafka") };
        let kept = consumers.lock().remove(&source.name);
        let (mut direct, mut trouble) = match kept.filter(|(direct, _)| direct.continues(ranges)) {
            Some(kept) => kept,
            None if ranges.is_empty() => return Ok(Fetched::default()),
            None => (
                Direct::connect(&executor.job, source, settings, ranges, brokers)
                    .map_err(DataFusionError::Execution)?,
                executor.troubles.about(format!("source {}", source.name)),
            ),
        };
        let (mut block, mut sealed) = (BlockBuilder::default(), Ok(()));
        let result = direct.fetch(ranges, &mut block, |block| {
            let mut goes_on = true;
            if block.bytes() as u64 >= executor.budgets.block {
                sealed = self.seal(block);
                goes_on = sealed.is_ok() && !self.epoch.ended.is_cancelled();
            }
            self.fetched.held_back = self.bytes + block.bytes() as u64 >= most_bytes;
            goes_on && !self.fetched.held_back
        });
        match result {
            Ok(()) => trouble.clear(),
            Err(ReadError::Passing(cause)) => trouble.raise(cause),
            Err(ReadError::Fatal(failure)) => return Err(DataFusionError::Execution(failure)),
        }
        sealed.and_then(|()| self.seal(&mut block)).and_then(|()| self.keep_all_but(0))?;
        self.fetched.rows = self.keeper.finish()?.into_iter().map(|kept| kept.file).collect();
        for (partition, position) in direct.positions() {
            self.fetched.leader_epochs.extend(position.leader_epoch.map(|epoch| (partition.clone(), epoch)));
            self.fetched.offsets.push((partition, position.offset));
        }
        if let lost @ 1.. = direct.take_lost() {
            self.epoch.count(self.batch, &source.name, Tally { lost, ..Tally::default() });
        }
        consumers.lock().insert(source.name.clone(), (direct, trouble));
        Ok(self.fetched)
    }

    fn seal(&mut self, block: &mut BlockBuilder) -> Result<()> {
        if block.records() > 0 {
            self.bytes += block.bytes() as u64;
            self.fetched.records += block.records() as u64;
            let (executor, epoch, wanted) = (self.executor.clone(), self.epoch.clone(), self.wanted.clone());
            let (blocks, batch, source) = ([block.finish()?], self.batch, self.source.name.clone());
            self.decoding.push_back(SpawnedTask::spawn(async move {
                let rows = executor.decode(&epoch, (batch, &source), &blocks, (&Origin::Source, None), &wanted).await?;
                rows.iter().map(|rows| conform(rows, &wanted)).collect()
            }));
        }
        self.keep_all_but(*DECODERS)
    }

    fn keep_all_but(&mut self, under_way: usize) -> Result<()> {
        let began = Instant::now();
        while self.decoding.len() > under_way
            && let Some(task) = self.decoding.pop_front()
        {
            let rows = Handle::current().block_on(task.join());
            let rows = rows.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            rows.into_iter().try_for_each(|rows| self.keeper.add(rows))?;
        }
        self.fetched.decoding += began.elapsed();
        Ok(())
    }
}
