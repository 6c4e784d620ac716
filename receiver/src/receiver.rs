//! Follows the driver's orders: starts and stops tasks, sets their limits, and reports their blocks.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use weir_checkpoint::Checkpoint;
use weir_connectors::source_kind;
use weir_crds::{Job, memory::Budgets};
use weir_protocol::{
    JobKey, Subject, Troubles,
    link::{Joined, Link, Session},
    scratch,
    scratch::Scratch,
    volume::Volume,
    wire::{Assignment, Empty, Hello, Slot, Usage, to_driver::Message as Up, to_reader::Message as Down},
};

use crate::{
    gate::Gate,
    sealed_blocks::SealedBlocks,
    source::{Context as Connection, Flow},
    source_task::{ReceiverContext, SourceEvent, SourceTask, Stop},
};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What a reader's receiver and executor are both told.
#[derive(Clone, Debug)]
pub struct ReaderOptions {
    /// Pairs the two, and names them in the driver's log.
    pub reader: String,
    /// `host:port`.
    pub driver: String,
    pub key: JobKey,
    pub scratch: PathBuf,
    /// Asks for a drain.
    pub leave: CancellationToken,
    pub joined: Joined,
}

/// Returns once the receiver has been asked to leave, and the driver has let it go or is gone.
pub async fn run(job: Arc<Job>, options: ReaderOptions) -> anyhow::Result<()> {
    let troubles = Troubles::default();
    let (events, mut source_events) = mpsc::channel(64);
    let mut receiver = Receiver::new(job, &options, events, &troubles)?;
    let mut link =
        Link::new(&options.driver, &options.key, troubles, options.joined.clone()).context("the driver's address")?;
    while !options.leave.is_cancelled() {
        let mut session = tokio::select! {
            session = link.join(receiver.hello(&options.reader)) => session,
            () = options.leave.cancelled() => break,
        };
        let mut leaving = false;
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            tokio::select! {
                message = session.next() => match message {
                    Some(Down::Released(_)) | None => break,
                    Some(message) => receiver.obey(message, &mut session)?,
                },
                Some((task, event)) = source_events.recv() => receiver.note(task, event, Some(&mut session)),
                _ = sweeps.tick() => receiver.context.volume.remove_old_spares(Instant::now()),
                () = options.leave.cancelled(), if !leaving => {
                    leaving = true;
                    session.send(Up::Leaving(Empty {}));
                }
            }
        }
        receiver.reset();
    }

    // What was taken still reaches the log, or the pod's volume for the next receiver.
    receiver.stop_where(|_| true);
    while receiver.tasks.values().any(|task| task.slot.is_some()) {
        let Some((task, event)) = source_events.recv().await else { break };
        receiver.note(task, event, None);
    }
    let shutdown_tasks = receiver.context.shutdown_tasks.clone();
    drop((receiver, source_events));
    shutdown_tasks.close();
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, shutdown_tasks.wait()).await;
    Ok(())
}

struct Running {
    source: String,
    /// Set where the source cannot be read again. Such a task outlives epochs and drivers.
    slot: Option<String>,
    stop: Arc<OnceLock<Stop>>,
}

struct Receiver {
    job: Arc<Job>,
    context: Arc<ReceiverContext>,
    blocks: SealedBlocks,
    tasks: HashMap<u64, Running>,
    started: u64,
    /// The driver waits to hear that all tasks have stopped.
    owes_stopped: bool,
}

impl Receiver {
    fn new(
        job: Arc<Job>,
        options: &ReaderOptions,
        events: mpsc::Sender<(u64, SourceEvent)>,
        troubles: &Troubles,
    ) -> anyhow::Result<Self> {
        let spec = &job.spec;
        let block_bytes = Budgets::of(&job.spec).block;
        let scratch = Scratch::open(&options.scratch).context("the scratch folder")?;
        let volume = Arc::new(Volume::new(scratch, scratch::REPLAYABLE, spec.readers.buffer_size.0));
        let gate = Arc::new(Gate::new(spec.batch_interval.0, spec.readers.buffer_size.0 - block_bytes));
        let context = ReceiverContext {
            gate: gate.clone(),
            volume: volume.clone(),
            log: if spec.logs_blocks() { Checkpoint::of(&job, troubles)? } else { None },
            troubles: troubles.clone(),
            runtime: tokio::runtime::Handle::current(),
            shutdown_tasks: Default::default(),
            events,
            block_interval: spec.block_interval(),
            block_bytes: block_bytes as usize,
        };
        let blocks = SealedBlocks::open(volume, gate);
        Ok(Self { job, context: Arc::new(context), blocks, tasks: HashMap::new(), started: 0, owes_stopped: false })
    }

    fn hello(&self, reader: &str) -> Hello {
        let live = self.tasks.values().filter(|task| task.stop.get().is_none());
        let slots = live.filter_map(|task| Some(Slot { source: task.source.clone(), partition: task.slot.clone()? }));
        let fingerprint = self.job.fingerprint.clone();
        Hello { reader: reader.to_owned(), fingerprint, executor_url: None, slots: slots.collect() }
    }

    /// Stops intake, and drops all that can be read again.
    fn reset(&mut self) {
        self.context.gate.pause();
        self.discard_where(|_| true);
        self.blocks.free_replayable();
        self.owes_stopped = false;
    }

    fn obey(&mut self, message: Down, session: &mut Session<'_>) -> anyhow::Result<()> {
        match message {
            Down::Epoch(_) => {
                self.reset();
                self.blocks.blocks().for_each(|block| session.send(Up::Block(block.clone())));
            }
            Down::Assignment(assignment) => self.assign(assignment)?,
            Down::Limit(limit) => self.context.gate.set_limit(limit),
            Down::Free(blocks) => blocks.ids.iter().for_each(|id| self.blocks.free(id)),
            Down::Stop(_) => {
                self.stop_where(|_| true);
                self.owes_stopped = true;
                self.report_stopped(session);
            }
            Down::Released(_) => {}
        }
        Ok(())
    }

    fn assign(&mut self, assignment: Assignment) -> anyhow::Result<()> {
        let source = &assignment.source;
        let index = self.job.spec.sources.iter().position(|known| known.name == *source);
        let index = index.with_context(|| format!("the driver assigned the unknown source {source}"))?;
        if self.job.spec.sources[index].connector.replays() {
            self.discard_where(|task| task.source == *source);
            return if assignment.partitions.is_empty() { Ok(()) } else { self.start(index, None, assignment) };
        }
        let assigned = |task: &Running| task.slot.as_ref().is_some_and(|slot| assignment.partitions.contains_key(slot));
        self.stop_where(|task| task.source == *source && !assigned(task));
        for slot in assignment.partitions.keys() {
            let holds = |task: &Running| task.source == *source && task.slot.as_ref() == Some(slot);
            if !self.tasks.values().any(|task| holds(task) && task.stop.get().is_none()) {
                self.start(index, Some(slot.clone()), assignment.clone())?;
            }
        }
        Ok(())
    }

    fn start(&mut self, index: usize, slot: Option<String>, assignment: Assignment) -> anyhow::Result<()> {
        self.started += 1;
        let task = SourceTask {
            id: self.started,
            source: assignment.source.clone(),
            replays: slot.is_none(),
            generation: assignment.generation,
            stop: Arc::default(),
            context: self.context.clone(),
        };
        self.tasks
            .insert(task.id, Running { source: task.source.clone(), slot: slot.clone(), stop: task.stop.clone() });
        let job = self.job.clone();
        let context = self.context.clone();
        let connect = move || {
            let source = &job.spec.sources[index];
            let slot = slot.as_deref();
            let ReceiverContext { runtime, shutdown_tasks, .. } = &*context;
            source_kind(source).connect(&Connection {
                job: &job,
                source,
                assignment: &assignment,
                slot,
                runtime,
                shutdown_tasks,
            })
        };
        task.spawn(connect).context("starting a source")
    }

    fn stop_where(&self, chosen: impl Fn(&Running) -> bool) {
        for task in self.tasks.values().filter(|task| chosen(task)) {
            let _ = task.stop.set(Stop::Seal);
        }
        self.context.gate.wake();
    }

    /// Forgets chosen tasks of replayable sources. Blocks that they still seal are thrown away.
    fn discard_where(&mut self, chosen: impl Fn(&Running) -> bool) {
        for (_, task) in self.tasks.extract_if(|_, task| task.slot.is_none() && chosen(task)) {
            let _ = task.stop.set(Stop::Discard);
        }
        self.context.gate.wake();
    }

    fn note(&mut self, id: u64, event: SourceEvent, session: Option<&mut Session<'_>>) {
        let Some(task) = self.tasks.get(&id) else {
            if let SourceEvent::Sealed(block, _) = event {
                let id = block.id.clone().unwrap_or_default();
                self.blocks.add(block, true);
                self.blocks.free(&id);
            }
            return;
        };
        let source = task.source.clone();
        let slot = task.slot.clone();
        let report = match event {
            SourceEvent::Sealed(block, acknowledgement) => {
                if let Some((id, acknowledgement)) = block.id.clone().zip(acknowledgement) {
                    self.blocks.acknowledge_when_freed(id, acknowledgement);
                }
                self.blocks.add(block.clone(), slot.is_none());
                Some(Up::Block(block))
            }
            SourceEvent::Throttled(time) => {
                Some(Up::Usage(Usage { source, throttled_seconds: time.as_secs_f64(), lost: 0 }))
            }
            SourceEvent::Lost(lost) => Some(Up::Usage(Usage { source, throttled_seconds: 0.0, lost })),
            SourceEvent::Finished(result) => {
                self.tasks.remove(&id);
                match result {
                    Ok(Flow::Open) => None,
                    Ok(Flow::Ended) => slot.map(|partition| Up::Ended(Slot { source, partition })),
                    Err(failure) => Some(Up::Failure(failure.about(Subject::Source(source)).encode())),
                }
            }
        };
        // Blocks that are sealed outside an epoch are reported when the next one begins.
        if let Some(session) = session.filter(|session| session.in_epoch()) {
            report.into_iter().for_each(|report| session.send(report));
            self.report_stopped(session);
        }
    }

    fn report_stopped(&mut self, session: &mut Session<'_>) {
        if self.tasks.is_empty() && std::mem::take(&mut self.owes_stopped) {
            session.send(Up::Stopped(Empty {}));
        }
    }
}
