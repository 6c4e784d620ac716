//! What an executor holds for one epoch. All of it is dropped when the epoch ends.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use datafusion::{
    common::{Result, exec_datafusion_err},
    execution::SendableRecordBatchStream,
};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use weir_crds::{
    DEAD_LETTER, StepWork,
    columns::{self, Column},
};
use weir_protocol::{scratch, volume::Volume, wire::Tally};

use super::{Executor, intake::Intake, state::Stores, waiting};
use crate::{
    event::Gauge,
    format::Decoder,
    plan::{Receipt, Target, WriteSpec, describe},
    program::Program,
    sink::{self, DeadLetters, Mailbox, Outlet, Sink, Turn},
    state::Store,
};

pub(super) struct Epoch {
    pub number: u64,
    pub ended: CancellationToken,
    pub decoders: HashMap<String, Decoder>,
    pub sinks: HashMap<String, Box<dyn Sink>>,
    pub dead_letters: Option<Arc<DeadLetters>>,
    pub intake: Intake,
    /// By step: the last record that was seen to have no time.
    pub timeless: Mutex<HashMap<String, String>>,
    /// By step, each with the columns that it answers with.
    pub programs: HashMap<String, (Program, Vec<Column>)>,
    pub stores: tokio::sync::Mutex<Stores>,
    volume: Volume,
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
        let volume = Volume::new(executor.scratch.clone(), &in_scratch(&folder), spec.readers.buffer_size.0);
        let mut gauges = Gauge::all_of(spec).map_err(|error| describe(&error))?;
        let decoders = spec.sources.iter().map(|source| {
            let mut decoder = Decoder::new(source, spec).map_err(|cause| format!("source {}: {cause}", source.name))?;
            decoder.gauges = gauges.remove(&source.name).unwrap_or_default();
            Ok((source.name.clone(), decoder))
        });
        let open = |settings: &weir_crds::Sink, dead_letters: Option<Arc<DeadLetters>>, stages: bool| {
            let outlet = Outlet {
                name: settings.name.clone(),
                on_bad_record: spec.on_bad_record,
                dead_letters,
                refusals: Arc::default(),
                is_publishing: false,
                buffer: executor.budgets.sink_buffer as usize,
                troubles: executor.troubles.clone(),
                folder: folder.path().to_owned(),
            };
            let checkpoint = executor.checkpoint.clone().filter(|_| stages);
            sink::open(settings, outlet, checkpoint).map_err(|cause| format!("sink {}: {cause}", settings.name))
        };
        let at_once = spec.dead_letter.as_ref().map(|settings| open(&settings.as_sink(), None, false)).transpose()?;
        let dead_letters = at_once.map(|sink| {
            let [of_batch, of_publishing] = [(); 2].map(|()| Mailbox::new(folder.path()));
            Arc::new(DeadLetters { of_batch, of_publishing, at_once: sink.into() })
        });
        let sinks = spec.outlets().into_iter().map(|settings| {
            let dead_letters = dead_letters.clone().filter(|_| settings.name != DEAD_LETTER);
            Ok((settings.name.clone(), open(&settings, dead_letters, spec.stages(&settings))?))
        });
        let sinks = sinks.collect::<Result<_, String>>()?;
        let (mut programs, mut stores) = (HashMap::new(), Stores::new());
        for step in &spec.steps {
            if let StepWork::Exec(exec) = &step.work {
                let largest_answer = executor.budgets.query_pool as usize / 8;
                let program =
                    Program::new(format!("step {}", step.name), &exec.command, exec.timeout.0, largest_answer);
                programs.insert(step.name.clone(), (program, columns::parse(&exec.schema)?));
            }
            if let Some(settings) = &step.state {
                stores.insert(step.name.clone(), Store::new(settings).map_err(|error| describe(&error))?);
            }
        }
        Ok(Self {
            programs,
            stores: stores.into(),
            number,
            ended: CancellationToken::new(),
            decoders: decoders.collect::<Result<_, String>>()?,
            sinks,
            dead_letters,
            intake: Intake::default(),
            timeless: Mutex::default(),
            batches: Mutex::default(),
            volume,
            folder,
        })
    }

    pub fn count(&self, batch: u64, stream: &str, tally: Tally) {
        self.batches.lock().entry(batch).or_default().tallies.entry(stream.to_owned()).or_default().add(tally);
    }

    /// Where a file of rows lies in the scratch folder. Peers choose `file`, so only its last part counts.
    pub fn local(&self, file: &str) -> String {
        format!("{}/{}", in_scratch(&self.folder), file.rsplit('/').next().unwrap_or_default())
    }

    pub fn save(&self, file: &str, contents: &[u8]) -> std::io::Result<()> {
        self.volume.write(&self.local(file), contents, Instant::now())
    }

    pub fn free(&self, file: &str) {
        self.volume.free(&self.local(file));
    }

    pub fn free_after(&self, batch: u64, file: &str) {
        self.batches.lock().entry(batch).or_default().files.push(file.to_owned());
    }

    /// Also clears what cancelled scans of earlier batches added late.
    pub fn finish(&self, batch: u64, release: &[String]) -> BTreeMap<String, Tally> {
        let mut finished: BTreeMap<u64, Leavings> = self.batches.lock().extract_if(..=batch, |_, _| true).collect();
        let files = finished.values().flat_map(|leavings| &leavings.files).chain(release);
        files.for_each(|file| self.free(file));
        self.volume.remove_old_spares(Instant::now());
        finished.remove(&batch).unwrap_or_default().tallies
    }

    pub async fn write_dead_letters(&self, turn: Turn) -> Result<Receipt> {
        let (letters, sink) = self
            .dead_letters
            .as_ref()
            .zip(self.sinks.get(DEAD_LETTER))
            .ok_or_else(|| exec_datafusion_err!("it is not set"))?;
        letters.of_batch.empty_into(sink.as_ref(), turn).await
    }

    pub async fn write(
        &self,
        executor: &Executor,
        spec: &WriteSpec,
        rows: SendableRecordBatchStream,
    ) -> Result<Receipt> {
        match &spec.target {
            Target::Sink(name) => {
                let sink = self.sinks.get(name).ok_or_else(|| exec_datafusion_err!("unknown sink {name}"))?;
                let reader = spec.readers.iter().position(|reader| *reader == executor.reader).unwrap_or_default();
                let turn = Turn { epoch: spec.epoch, batch: spec.batch, reader, readers: spec.readers.len() };
                let (receipt, waited) = waiting::timed(rows, |rows| sink.write(rows, turn)).await;
                Ok(Receipt { waited, ..receipt? })
            }
            _ => Ok(Receipt { files: self.keep(executor, spec, rows).await?, ..Receipt::default() }),
        }
    }
}

fn in_scratch(folder: &TempDir) -> String {
    format!("{}/{}", scratch::WORK, folder.path().file_name().unwrap_or_default().display())
}
