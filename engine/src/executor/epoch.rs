//! What an executor holds for one epoch. All of it is dropped when the epoch ends.

use std::collections::{BTreeMap, HashMap};

use datafusion::{
    common::{DataFusionError, Result, exec_datafusion_err},
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use weir_protocol::{block, envelope::Kind, random_id, scratch, wire::Tally};

use super::Executor;
use crate::{
    format::Decoder,
    plan::{Receipt, Target, WriteSpec},
    sink::{self, Outlet, Sink, Turn},
};

pub(super) struct Epoch {
    pub number: u64,
    pub ended: CancellationToken,
    pub decoders: HashMap<String, Decoder>,
    pub sinks: HashMap<String, Box<dyn Sink>>,
    folder: TempDir,
    batches: Mutex<BTreeMap<u64, Leavings>>,
}

/// What a batch leaves on the executor until the driver finishes it.
#[derive(Default)]
struct Leavings {
    tallies: BTreeMap<String, Tally>,
    files: Vec<String>,
}

impl Epoch {
    pub fn begin(executor: &Executor, number: u64) -> Result<Self, String> {
        let spec = &executor.job.spec;
        let folder = TempDir::new_in(executor.scratch.path(scratch::WORK))
            .map_err(|error| format!("the scratch folder: {error}"))?;
        let decoders =
            spec.sources.iter().map(|source| Ok((source.name.clone(), Decoder::new(source, spec.on_bad_record)?)));
        let sinks = spec.sinks.iter().map(|settings| {
            let outlet = Outlet {
                name: settings.name.clone(),
                on_bad_record: spec.on_bad_record,
                buffer: executor.budgets.sink_buffer as usize,
                troubles: executor.troubles.clone(),
                folder: folder.path().to_owned(),
            };
            let checkpoint = executor.checkpoint.clone().filter(|_| spec.stages(settings));
            let sink =
                sink::open(settings, outlet, checkpoint).map_err(|cause| format!("sink {}: {cause}", settings.name))?;
            Ok((settings.name.clone(), sink))
        });
        Ok(Self {
            number,
            ended: CancellationToken::new(),
            decoders: decoders.collect::<Result<_, String>>()?,
            sinks: sinks.collect::<Result<_, String>>()?,
            batches: Mutex::default(),
            folder,
        })
    }

    pub fn count(&self, batch: u64, source: &str, records: u64, rejected: u64) {
        let mut batches = self.batches.lock();
        let tally = batches.entry(batch).or_default().tallies.entry(source.to_owned()).or_default();
        tally.records += records;
        tally.rejected += rejected;
    }

    /// Also clears what cancelled scans of earlier batches added late.
    pub fn finish(&self, executor: &Executor, batch: u64) -> BTreeMap<String, Tally> {
        let mut finished: BTreeMap<u64, Leavings> = self.batches.lock().extract_if(..=batch, |_, _| true).collect();
        finished.values().flat_map(|leavings| &leavings.files).for_each(|file| executor.scratch.remove(file));
        finished.remove(&batch).unwrap_or_default().tallies
    }

    pub async fn write(
        &self,
        executor: &Executor,
        spec: &WriteSpec,
        rows: SendableRecordBatchStream,
    ) -> Result<Receipt> {
        match &spec.target {
            Target::Shared(_) => self.keep(executor, spec.batch, rows).await,
            Target::Sink(name) => {
                let sink = self.sinks.get(name).ok_or_else(|| exec_datafusion_err!("unknown sink {name}"))?;
                let reader = spec.readers.iter().position(|reader| *reader == executor.reader).unwrap_or_default();
                sink.write(rows, Turn { epoch: spec.epoch, batch: spec.batch, reader, readers: spec.readers.len() })
                    .await
            }
        }
    }

    /// Leaves a shared stream on disk, in files small enough to be fetched whole.
    async fn keep(&self, executor: &Executor, batch: u64, mut rows: SendableRecordBatchStream) -> Result<Receipt> {
        let folder = self.folder.path().file_name().unwrap_or_default().display();
        let (mut receipt, mut gathered, mut bytes) = (Receipt::default(), Vec::new(), 0);
        loop {
            let next = rows.try_next().await?;
            let is_last = next.is_none();
            bytes += next.as_ref().map_or(0, block::size_of_rows);
            gathered.extend(next);
            if let Some(first) = gathered.first().filter(|_| is_last || bytes as u64 >= executor.budgets.block) {
                let file = format!("{}/{folder}/{}.rows", scratch::WORK, random_id());
                let contents = block::encode(Kind::Rows, &first.schema(), &gathered)?;
                executor.scratch.write(&file, &contents).map_err(DataFusionError::IoError)?;
                self.batches.lock().entry(batch).or_default().files.push(file.clone());
                receipt.files.push(file);
                (gathered, bytes) = (Vec::new(), 0);
            }
            if is_last {
                return Ok(receipt);
            }
        }
    }
}
