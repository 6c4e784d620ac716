//! Follows the driver's orders: starts and stops pumps, sets their limits, and reports their blocks.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use weir_crds::{Job, memory::Budgets};
use weir_protocol::{
    Checkpoint, JobKey, Troubles,
    link::{Joined, Link, Session},
    scratch::{self, Scratch},
    volume::Volume,
    wire::{Assignment, Empty, Hello, Slot, Usage, to_driver::Message as Up, to_reader::Message as Down},
};

use crate::{
    gate::Gate,
    pump::{Plumbing, Pump, PumpEvent, Stop},
    shelf::Shelf,
    source::{self, Context as Connection, Flow},
};

const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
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
    let (events, mut pump_events) = mpsc::channel(64);
    let mut receiver = Receiver::new(job, &options, events, &troubles)?;
    let mut link =
        Link::new(&options.driver, &options.key, troubles, options.joined.clone()).context("the driver's address")?;
    while !options.leave.is_cancelled() {
        let mut session = tokio::select! {
            session = link.join(receiver.hello(&options.reader)) => session,
            () = options.leave.cancelled() => break,
        };
        let (mut leaving, mut sweeps) = (false, tokio::time::interval(SWEEP_INTERVAL));
        loop {
            tokio::select! {
                message = session.next() => match message {
                    Some(Down::Released(_)) | None => break,
                    Some(message) => receiver.obey(message, &mut session)?,
                },
                Some((pump, event)) = pump_events.recv() => receiver.note(pump, event, Some(&mut session)),
                _ = sweeps.tick() => receiver.plumbing.volume.remove_old_spares(Instant::now()),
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
    while receiver.pumps.values().any(|pump| pump.slot.is_some()) {
        let Some((pump, event)) = pump_events.recv().await else { break };
        receiver.note(pump, event, None);
    }
    let farewells = receiver.plumbing.farewells.clone();
    drop((receiver, pump_events));
    farewells.close();
    let _ = tokio::time::timeout(FAREWELL_TIMEOUT, farewells.wait()).await;
    Ok(())
}

struct Running {
    source: String,
    /// Set where the source cannot be read again. Such a pump outlives epochs and drivers.
    slot: Option<String>,
    stop: Arc<OnceLock<Stop>>,
}

struct Receiver {
    job: Arc<Job>,
    plumbing: Arc<Plumbing>,
    shelf: Shelf,
    pumps: HashMap<u64, Running>,
    started: u64,
    /// The driver waits to hear that all pumps have stopped.
    owes_stopped: bool,
}

impl Receiver {
    fn new(
        job: Arc<Job>,
        options: &ReaderOptions,
        events: mpsc::Sender<(u64, PumpEvent)>,
        troubles: &Troubles,
    ) -> anyhow::Result<Self> {
        let (spec, block_bytes) = (&job.spec, Budgets::of(&job.spec).block);
        let scratch = Scratch::open(&options.scratch).context("the scratch folder")?;
        let volume = Arc::new(Volume::new(scratch, scratch::REPLAYABLE, spec.readers.buffer_size.0));
        let gate = Arc::new(Gate::new(spec.batch_interval.0, spec.readers.buffer_size.0 - block_bytes));
        let plumbing = Plumbing {
            gate: gate.clone(),
            volume: volume.clone(),
            log: if spec.logs_blocks() { Checkpoint::of(&job, troubles)? } else { None },
            troubles: troubles.clone(),
            runtime: tokio::runtime::Handle::current(),
            farewells: Default::default(),
            events,
            block_interval: spec.block_interval(),
            block_bytes: block_bytes as usize,
        };
        let shelf = Shelf::open(volume, gate);
        Ok(Self { job, plumbing: Arc::new(plumbing), shelf, pumps: HashMap::new(), started: 0, owes_stopped: false })
    }

    fn hello(&self, reader: &str) -> Hello {
        let live = self.pumps.values().filter(|pump| pump.stop.get().is_none());
        let slots = live.filter_map(|pump| Some(Slot { source: pump.source.clone(), partition: pump.slot.clone()? }));
        let fingerprint = self.job.fingerprint.clone();
        Hello { reader: reader.to_owned(), fingerprint, executor_url: None, slots: slots.collect() }
    }

    /// Stops intake, and drops all that can be read again.
    fn reset(&mut self) {
        self.plumbing.gate.pause();
        self.discard_where(|_| true);
        self.shelf.free_replayable();
        self.owes_stopped = false;
    }

    fn obey(&mut self, message: Down, session: &mut Session<'_>) -> anyhow::Result<()> {
        match message {
            Down::Epoch(_) => {
                self.reset();
                self.shelf.blocks().for_each(|block| session.send(Up::Block(block.clone())));
            }
            Down::Assignment(assignment) => self.assign(assignment)?,
            Down::Limit(limit) => self.plumbing.gate.set_limit(limit),
            Down::Free(blocks) => blocks.ids.iter().for_each(|id| self.shelf.free(id)),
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
            self.discard_where(|pump| pump.source == *source);
            return if assignment.partitions.is_empty() { Ok(()) } else { self.start(index, None, assignment) };
        }
        let assigned = |pump: &Running| pump.slot.as_ref().is_some_and(|slot| assignment.partitions.contains_key(slot));
        self.stop_where(|pump| pump.source == *source && !assigned(pump));
        for slot in assignment.partitions.keys() {
            let holds = |pump: &Running| pump.source == *source && pump.slot.as_ref() == Some(slot);
            if !self.pumps.values().any(|pump| holds(pump) && pump.stop.get().is_none()) {
                self.start(index, Some(slot.clone()), assignment.clone())?;
            }
        }
        Ok(())
    }

    fn start(&mut self, index: usize, slot: Option<String>, assignment: Assignment) -> anyhow::Result<()> {
        self.started += 1;
        let pump = Pump {
            id: self.started,
            source: assignment.source.clone(),
            replays: slot.is_none(),
            generation: assignment.generation,
            stop: Arc::default(),
            plumbing: self.plumbing.clone(),
        };
        self.pumps
            .insert(pump.id, Running { source: pump.source.clone(), slot: slot.clone(), stop: pump.stop.clone() });
        let (job, plumbing) = (self.job.clone(), self.plumbing.clone());
        let connect = move || {
            let (source, slot, Plumbing { runtime, farewells, .. }) =
                (&job.spec.sources[index], slot.as_deref(), &*plumbing);
            source::connect(&Connection { job: &job, source, assignment: &assignment, slot, runtime, farewells })
        };
        pump.spawn(connect).context("starting a source")
    }

    fn stop_where(&self, chosen: impl Fn(&Running) -> bool) {
        for pump in self.pumps.values().filter(|pump| chosen(pump)) {
            let _ = pump.stop.set(Stop::Seal);
        }
        self.plumbing.gate.wake();
    }

    /// Forgets chosen pumps of replayable sources. Blocks that they still seal are thrown away.
    fn discard_where(&mut self, chosen: impl Fn(&Running) -> bool) {
        for (_, pump) in self.pumps.extract_if(|_, pump| pump.slot.is_none() && chosen(pump)) {
            let _ = pump.stop.set(Stop::Discard);
        }
        self.plumbing.gate.wake();
    }

    fn note(&mut self, id: u64, event: PumpEvent, session: Option<&mut Session<'_>>) {
        let Some(pump) = self.pumps.get(&id) else {
            if let PumpEvent::Sealed(block, _) = event {
                let id = block.id.clone().unwrap_or_default();
                self.shelf.add(block, true);
                self.shelf.free(&id);
            }
            return;
        };
        let (source, slot) = (pump.source.clone(), pump.slot.clone());
        let report = match event {
            PumpEvent::Sealed(block, acknowledgement) => {
                if let Some((id, acknowledgement)) = block.id.clone().zip(acknowledgement) {
                    self.shelf.acknowledge_when_freed(id, acknowledgement);
                }
                self.shelf.add(block.clone(), slot.is_none());
                Some(Up::Block(block))
            }
            PumpEvent::Throttled(time) => {
                Some(Up::Usage(Usage { source, throttled_seconds: time.as_secs_f64(), lost: 0 }))
            }
            PumpEvent::Lost(lost) => Some(Up::Usage(Usage { source, throttled_seconds: 0.0, lost })),
            PumpEvent::Finished(result) => {
                self.pumps.remove(&id);
                match result {
                    Ok(Flow::Open) => None,
                    Ok(Flow::Ended) => slot.map(|partition| Up::Ended(Slot { source, partition })),
                    Err(failure) => Some(Up::Failure(format!("source {source}: {failure}"))),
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
        if self.pumps.is_empty() && std::mem::take(&mut self.owes_stopped) {
            session.send(Up::Stopped(Empty {}));
        }
    }
}
