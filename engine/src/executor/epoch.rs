//! What an executor holds for one epoch. All of it is dropped when the epoch ends.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
    time::Instant,
};

use datafusion::{arrow::array::RecordBatch, execution::SendableRecordBatchStream};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use weir_checkpoint::Checkpoint;
use weir_connectors::{
    ProgramStep, open_sink,
    ranges::{RangeContext, RangeReader},
    sink::{DeadLetters, Mailbox, Sink, SinkContext, SinkReceipt, WritePosition},
    source_kind,
};
use weir_crds::{DEAD_LETTER, Faults, Source, Step, StepWork, columns::Column};
use weir_formats::{Decoder, settings::Settings};
use weir_protocol::{Error, Result, Subject, Warnings, block, internal, scratch, volume::Volume, wire::Tally};
use weir_state::Files;

use super::{
    Executor, bad_rows::BadRowLog, changes::ChangeStores, held::HeldRows, matches::KeptIndexes, state::Stores, waiting,
};
use crate::{
    exec::{Receipt, TableIndexes, Target, WriteSpec, on_large_stack, task::StoreUse},
    pipeline::Graph,
    sql::StreamId,
    state::changes::Operator,
    time::TimeSampler,
};

pub(super) struct Epoch {
    pub number: u64,
    pub ended: CancellationToken,
    sources: HashMap<String, Arc<SourceInput>>,
    pub sinks: HashMap<String, Box<dyn Sink>>,
    pub dead_letters: Option<Arc<DeadLetters>>,
    /// By step: the last record that was seen to have no time.
    pub timeless: Mutex<HashMap<String, String>>,
    /// By step.
    pub programs: HashMap<String, ProgramStep>,
    /// Its writes end with the epoch.
    checkpoint: Option<Checkpoint>,
    /// The files of keyed state.
    pub runs: Option<Arc<Files>>,
    pub stores: tokio::sync::Mutex<Stores>,
    pub table_indexes: Arc<TableIndexes>,
    /// By step.
    pub kept_indexes: HashMap<String, tokio::sync::Mutex<KeptIndexes>>,
    /// By changing stream.
    pub operators: HashMap<String, Vec<Operator>>,
    pub change_stores: tokio::sync::Mutex<ChangeStores>,
    pub warnings: Arc<Warnings>,
    pub held: Mutex<HeldRows>,
    volume: Volume,
    folder: TempDir,
    batches: Mutex<BTreeMap<u64, BatchScratch>>,
}

/// What turns one source's records into rows.
pub(super) struct SourceInput {
    pub name: String,
    pub columns: Vec<Column>,
    pub decoder: Decoder,
    pub samplers: Vec<TimeSampler>,
    /// For a source that has no receiver.
    pub range_reader: Option<Box<dyn RangeReader>>,
}

/// What a batch leaves on the executor until the driver finishes it.
#[derive(Default)]
struct BatchScratch {
    tallies: BTreeMap<String, Tally>,
    files: Vec<String>,
    bad_rows: BadRowLog,
}

impl Epoch {
    pub fn begin(executor: &Executor, number: u64) -> Result<Self> {
        let spec = &executor.job.spec;
        let folder = TempDir::new_in(executor.scratch.path(scratch::WORK));
        let folder = folder.map_err(|error| Error::from(error).within("the scratch folder"))?;
        let ended = CancellationToken::new();

        let uploads = executor.budgets.uploads as u32;
        let checkpoint = executor.checkpoint.as_ref().map(|checkpoint| checkpoint.with_own_uploads(uploads));

        let mut samplers = HashMap::new();
        let mut kept_indexes = HashMap::new();
        let mut operators = HashMap::new();
        if spec.has_event_time() || spec.has_changing_stream() || spec.steps.iter().any(Step::emits_new) {
            on_large_stack(|| -> Result<()> {
                let graph = Graph::of(spec, &mut Faults::default());
                samplers = graph.time_samplers()?;
                for stream in &graph.streams {
                    operators.extend(stream.plan.operators().map(|operators| (stream.name.clone(), operators)));
                    kept_indexes.insert(stream.name.clone(), KeptIndexes::new(stream.plan.lookups())?.into());
                }
                Ok(())
            })?;
        }
        let mut sources = HashMap::new();
        for source in &spec.sources {
            let samplers = samplers.remove(&source.name).unwrap_or_default();
            let input = SourceInput::open(executor, source, samplers, &ended);
            let input = input.map_err(|error| error.about(Subject::Source(source.name.clone())))?;
            sources.insert(source.name.clone(), Arc::new(input));
        }

        let warnings = Arc::<Warnings>::default();
        let open = |settings: &weir_crds::Sink, dead_letters: Option<Arc<DeadLetters>>, stages: bool| {
            let context = SinkContext {
                name: settings.name.clone(),
                on_bad_record: spec.on_bad_record,
                dead_letters,
                refusals: Arc::default(),
                is_publishing: false,
                buffer: executor.budgets.sink_buffer as usize,
                troubles: executor.troubles.clone(),
                warnings: warnings.clone(),
                secrets: executor.job.secrets.clone(),
                folder: folder.path().to_owned(),
                reset: spec.reset.as_ref().map(|reset| reset.id.clone()),
            };
            open_sink(settings, context, if stages { checkpoint.clone() } else { None })
        };
        let mut dead_letters = None;
        if let Some(settings) = &spec.dead_letter {
            dead_letters = Some(Arc::new(DeadLetters {
                of_batch: Mailbox::new(folder.path()),
                of_publishing: Mailbox::new(folder.path()),
                at_once: open(&settings.as_sink(), None, false)?.into(),
            }));
        }
        let mut sinks = HashMap::new();
        for settings in spec.outlets() {
            let dead_letters = if settings.name == DEAD_LETTER { None } else { dead_letters.clone() };
            sinks.insert(settings.name.clone(), open(&settings, dead_letters, spec.stages(&settings))?);
        }

        let mut programs = HashMap::new();
        for step in &spec.steps {
            if let StepWork::Exec(exec) = &step.work {
                let largest_answer = executor.budgets.query_pool as usize / 8;
                programs.insert(step.name.clone(), ProgramStep::new(&step.name, exec, largest_answer)?);
            }
        }
        let runs = checkpoint.clone().filter(|_| spec.has_keyed_state());
        let runs = runs.map(|checkpoint| Arc::new(Files::new(executor.run_cache.clone(), checkpoint, number)));
        if let Some(runs) = runs.clone() {
            tokio::spawn(ended.clone().run_until_cancelled_owned(async move { runs.keep_up().await }));
        }
        Ok(Self {
            number,
            ended,
            sources,
            sinks,
            dead_letters,
            timeless: Mutex::default(),
            programs,
            checkpoint,
            runs,
            stores: Stores::new().into(),
            table_indexes: Arc::new(TableIndexes::new(folder.path().to_owned())),
            kept_indexes,
            operators,
            change_stores: ChangeStores::new().into(),
            warnings,
            held: Mutex::new(HeldRows::new(executor.budgets.held_rows as usize)),
            volume: Volume::new(executor.scratch.clone(), &in_scratch(&folder), spec.readers.buffer_size.0),
            folder,
            batches: Mutex::default(),
        })
    }

    /// On the volume, for files that end with the epoch.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn checkpoint(&self) -> Result<&Checkpoint> {
        self.checkpoint.as_ref().ok_or_else(|| internal!("the job has none").about(Subject::Checkpoint))
    }

    pub async fn finish_writes(&self) -> Result<StoreUse> {
        let checkpoint = self.checkpoint()?;
        checkpoint.finish_writes().await;
        let fetched_bytes = self.runs.as_ref().map_or(0, |runs| runs.take_fetched_bytes());
        Ok(StoreUse { waited: checkpoint.take_waited(), fetched_bytes })
    }

    pub fn source(&self, stream: &StreamId) -> Result<&Arc<SourceInput>> {
        stream.name().and_then(|name| self.sources.get(name)).ok_or_else(|| internal!("unknown source {stream}"))
    }

    pub fn count(&self, batch: u64, stream: &str, tally: Tally) {
        self.batches.lock().entry(batch).or_default().tallies.entry(stream.to_owned()).or_default().add(tally);
    }

    pub fn with_bad_rows<T>(&self, batch: u64, work: impl FnOnce(&mut BadRowLog) -> T) -> T {
        work(&mut self.batches.lock().entry(batch).or_default().bad_rows)
    }

    /// Where a file of rows lies in the scratch folder. Peers choose `file`, so only its last part counts.
    pub fn local(&self, file: &str) -> String {
        format!("{}/{}", in_scratch(&self.folder), file.rsplit('/').next().unwrap_or_default())
    }

    pub fn save(&self, file: &str, rows: &[RecordBatch]) -> Result<()> {
        Ok(self.volume.write(&self.local(file), &block::encode_rows(rows)?, Instant::now())?)
    }

    /// For rows that are read within the batch.
    pub fn hold_or_save(&self, file: &str, rows: &[RecordBatch]) -> Result<()> {
        if self.held.lock().hold(file, rows) { Ok(()) } else { self.save(file, rows) }
    }

    pub fn free(&self, file: &str) {
        if !self.held.lock().free(file) {
            self.volume.free(&self.local(file));
        }
    }

    pub fn free_after(&self, batch: u64, file: &str) {
        self.batches.lock().entry(batch).or_default().files.push(file.to_owned());
    }

    /// Also clears what cancelled scans of earlier batches added late.
    pub fn finish(&self, batch: u64, release: &[String]) -> BTreeMap<String, Tally> {
        let mut finished: BTreeMap<u64, BatchScratch> = self.batches.lock().extract_if(..=batch, |_, _| true).collect();
        let files = finished.values().flat_map(|leavings| &leavings.files).chain(release);
        files.for_each(|file| self.free(file));
        self.volume.remove_old_spares(Instant::now());
        let tallies = finished.remove(&batch).unwrap_or_default().tallies;
        for (step, Tally { failed, first_failure, .. }) in &tallies {
            if let Some(first) = first_failure {
                let noun = if *failed == 1 { "row" } else { "rows" };
                let fate = if self.dead_letters.is_some() { "sent to deadLetter" } else { "skipped" };
                let message = format!("failed on {failed} {noun}, {fate}; on the first, {first}");
                self.warnings.warn(Subject::Step(step.clone()), *failed, message);
            }
        }
        self.warnings.sum_up_ended();
        tallies
    }

    pub async fn write_dead_letters(&self, position: WritePosition) -> Result<SinkReceipt> {
        let (letters, sink) =
            self.dead_letters.as_ref().zip(self.sinks.get(DEAD_LETTER)).ok_or_else(|| internal!("it is not set"))?;
        letters.of_batch.empty_into(sink.as_ref(), position).await
    }

    pub async fn write(
        &self,
        executor: &Executor,
        spec: &WriteSpec,
        rows: SendableRecordBatchStream,
    ) -> Result<Receipt> {
        match &spec.target {
            Target::Sink(name) => {
                let sink = self.sinks.get(name).ok_or_else(|| internal!("unknown sink {name}"))?;
                let reader = spec.readers.iter().position(|reader| *reader == executor.reader);
                let reader =
                    reader.ok_or_else(|| internal!("the reader {} is not part of the batch", executor.reader))?;
                let position =
                    WritePosition { epoch: spec.epoch, batch: spec.batch, reader, readers: spec.readers.len() };
                let (receipt, waited) = waiting::timed(rows, |rows| sink.write(rows, position)).await;
                Ok(Receipt { sink: SinkReceipt { waited, ..receipt? }, ..Receipt::default() })
            }
            _ => Ok(Receipt { files: self.keep(executor, spec, rows).await?, ..Receipt::default() }),
        }
    }
}

impl SourceInput {
    fn open(
        executor: &Executor,
        source: &Source,
        samplers: Vec<TimeSampler>,
        ended: &CancellationToken,
    ) -> Result<Self> {
        let mut range_reader = None;
        if !source.connector.needs_receiver() {
            range_reader = Some(source_kind(source).range_reader(RangeContext {
                job: executor.job.clone(),
                source: source.clone(),
                troubles: executor.troubles.clone(),
                epoch_ended: ended.clone(),
                block_bytes: executor.budgets.block,
            })?);
        }
        Ok(Self {
            name: source.name.clone(),
            columns: Settings::of_source(source)?.columns,
            decoder: Decoder::new(source, &executor.job.spec)?,
            samplers,
            range_reader,
        })
    }
}

fn in_scratch(folder: &TempDir) -> String {
    format!("{}/{}", scratch::WORK, folder.path().file_name().unwrap_or_default().display())
}
