//! The thread that moves records from one connector, through the gate, into sealed blocks.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{runtime::Handle, sync::mpsc};
use tokio_util::sync::CancellationToken;
use weir_checkpoint::{Checkpoint, layout};
use weir_protocol::{
    Backoff, Error, Result, Subject, Troubles, block,
    block::BlockBuilder,
    envelope::Kind,
    internal, now_ms, random_id, scratch,
    volume::Volume,
    wire::{Block, BlockId},
};

use crate::{
    gate::{Gate, Pass},
    source::{Acknowledgement, Connector, Demand, Flow, ReadError},
};

/// The most records between two looks at the gate and the clock.
const LONGEST_RUN: u64 = 8_192;
/// The longest that a task waits before it looks whether it should stop.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// A connector that has not failed again for this long is well, even if it has nothing to read.
const QUIET_AFTER_ERROR: Duration = Duration::from_secs(3);
/// A disk takes twice as much from four writers that sync as from one.
const LOGGED_AT_ONCE: usize = 4;
/// After this much silence a new incarnation begins, well before a driver may forget the old one.
const INCARNATION_IDLE: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Hand over everything that was taken.
    Seal,
    /// Drop the open block: it will be read again.
    Discard,
}

pub(crate) enum SourceEvent {
    Sealed(Block, Option<Acknowledgement>),
    Throttled(Duration),
    /// The source has lost this many records.
    Lost(u64),
    /// The last event: whether the source was read to its end, or why the job cannot go on.
    Finished(Result<Flow>),
}

/// What all tasks of a receiver share.
pub(crate) struct ReceiverContext {
    pub gate: Arc<Gate>,
    pub volume: Arc<Volume>,
    /// The write-ahead log, if the job has one.
    pub log: Option<Checkpoint>,
    pub troubles: Troubles,
    pub runtime: Handle,
    pub shutdown_tasks: tokio_util::task::TaskTracker,
    pub events: mpsc::Sender<(u64, SourceEvent)>,
    pub block_interval: Duration,
    pub block_bytes: usize,
}

pub(crate) struct SourceTask {
    pub id: u64,
    pub source: String,
    pub replays: bool,
    pub generation: u64,
    pub stop: Arc<OnceLock<Stop>>,
    pub context: Arc<ReceiverContext>,
}

/// The block in the making, and its name.
struct Open {
    records: BlockBuilder,
    id: BlockId,
    last_sealed: Instant,
}

/// A block on its way to the log and the pod's volume. One without records has no contents.
struct Sealed {
    block: Block,
    contents: Option<Bytes>,
    acknowledgement: Option<Acknowledgement>,
}

impl SourceTask {
    pub fn spawn(self, connect: impl FnOnce() -> Result<Box<dyn Connector>> + Send + 'static) -> std::io::Result<()> {
        let thread = std::thread::Builder::new().name(format!("source-{}", self.source));
        let spawned = thread.spawn(move || match connect() {
            // Closing a client can be slow, so the event goes first.
            Ok(mut connector) => {
                let result = catch_unwind(AssertUnwindSafe(|| self.run(connector.as_mut())));
                self.send(SourceEvent::Finished(
                    result.unwrap_or_else(|_| Err(internal!("the client crashed; see the log"))),
                ));
            }
            Err(failure) => self.send(SourceEvent::Finished(Err(failure))),
        });
        spawned.map(drop)
    }

    /// Several blocks are on their way to the log while the next one fills, and each appears only after the one before.
    /// So a gap in the log is always damage, and never a write that a crash overtook.
    fn run(&self, connector: &mut dyn Connector) -> Result<Flow> {
        let Some(log) = self.log() else {
            return self.read_until_stopped(connector, &mut |sealed| self.store(sealed));
        };
        let runtime = &self.context.runtime;
        let (sender, blocks) = std::sync::mpsc::sync_channel::<(Sealed, CancellationToken)>(LOGGED_AT_ONCE - 2);
        // Each token is cancelled once its block is in the log.
        let mut last = CancellationToken::new();
        last.cancel();
        let mut write_to_log = move |sealed: Sealed| {
            if let Some((id, contents)) = sealed.block.id.as_ref().zip(sealed.contents.clone()) {
                let (log, file) = (log.clone(), layout::block(layout::LOG, id));
                let (before, own) = (std::mem::take(&mut last), last.clone());
                runtime.spawn(async move {
                    log.write_in_turn(&file, contents, || before.cancelled()).await;
                    own.cancel();
                });
            }
            _ = sender.send((sealed, last.clone()));
        };
        std::thread::scope(move |scope| {
            scope.spawn(move || {
                for (sealed, is_logged) in blocks {
                    runtime.block_on(is_logged.cancelled());
                    self.store(sealed);
                }
            });
            self.read_until_stopped(connector, &mut write_to_log)
        })
    }

    fn log(&self) -> Option<&Checkpoint> {
        if self.replays { None } else { self.context.log.as_ref() }
    }

    fn read_until_stopped(&self, connector: &mut dyn Connector, store: &mut dyn FnMut(Sealed)) -> Result<Flow> {
        let ReceiverContext { gate, block_interval, block_bytes, .. } = &*self.context;
        let mut trouble = self.context.troubles.about(Subject::Source(self.source.clone()));
        let id = BlockId { source: self.source.clone(), incarnation: random_id(), sequence: 0 };
        let mut open = Open { records: BlockBuilder::default(), id, last_sealed: Instant::now() };
        let mut seal_at = Instant::now() + until_next_seal(now_ms(), *block_interval);
        let mut throttling = Throttling::default();
        let mut failed_at = Instant::now();
        let mut flow = Flow::Open;

        while self.stop.get().is_none() && flow == Flow::Open && !self.context.events.is_closed() {
            let began = Instant::now();
            let patience = seal_at.saturating_duration_since(began).min(LONGEST_WAIT);
            let pass = gate.pass(&self.source, patience);
            if let Pass::Take(allowed) = pass {
                let demand = Demand { records: allowed.min(LONGEST_RUN) as usize, block_bytes: *block_bytes, patience };
                connector.hold(&gate.held(&self.source));
                let before = open.records.records();
                let result = connector.read(&mut open.records, demand);
                let taken = open.records.records() - before;
                gate.spend(&self.source, taken as u64);
                if let lost @ 1.. = connector.take_lost() {
                    self.send(SourceEvent::Lost(lost));
                }
                throttling.has_more = taken == demand.records || open.records.bytes() >= *block_bytes;
                match result {
                    Ok(state) if taken > 0 || failed_at.elapsed() > QUIET_AFTER_ERROR => {
                        trouble.clear();
                        flow = state;
                    }
                    Ok(state) => flow = state,
                    Err(ReadError::Passing(cause)) => {
                        failed_at = Instant::now();
                        trouble.raise(cause);
                    }
                    Err(ReadError::Fatal(failure)) => return Err(Error::refused(failure)),
                }
            }
            throttling.account(pass, began.elapsed());

            let due = Instant::now() >= seal_at;
            if due || open.records.bytes() >= *block_bytes {
                self.seal(connector, &mut open)?.into_iter().for_each(&mut *store);
            }
            if due {
                seal_at = Instant::now() + until_next_seal(now_ms(), *block_interval);
                if let Some(time) = throttling.take() {
                    self.send(SourceEvent::Throttled(time));
                }
            }
        }
        if self.stop.get() != Some(&Stop::Discard) {
            connector.surrender(&mut open.records);
            self.seal(connector, &mut open)?.into_iter().for_each(store);
        }
        Ok(flow)
    }

    fn seal(&self, connector: &mut dyn Connector, open: &mut Open) -> Result<Option<Sealed>> {
        let spans = connector.take_spans();
        let records = open.records.records() as u64;
        if records == 0 && spans.is_empty() {
            return Ok(None);
        }
        if std::mem::replace(&mut open.last_sealed, Instant::now()).elapsed() > INCARNATION_IDLE {
            open.id.incarnation = random_id();
            open.id.sequence = 0;
        }
        let encode = || open.records.finish().and_then(|batch| block::encode(Kind::Block, &batch.schema(), &[batch]));
        let contents =
            (records > 0).then(encode).transpose().map_err(|error| internal!("cannot seal a block: {error}"))?;
        let bytes = contents.as_ref().map_or(0, |contents| contents.len() as u64);
        self.context.gate.fill(bytes);
        let block = Block { id: Some(open.id.clone()), generation: self.generation, records, bytes, spans };
        open.id.sequence += 1;
        Ok(Some(Sealed { block, contents, acknowledgement: connector.take_acknowledgement() }))
    }

    /// Waits out a disk that is full; intake stops meanwhile.
    fn store(&self, Sealed { block, contents, mut acknowledgement }: Sealed) {
        if let Some((id, contents)) = block.id.as_ref().zip(contents) {
            let file = layout::block(scratch::block_folder(self.replays), id);
            let mut backoff = Backoff::quick();
            let mut trouble = self.context.troubles.about(Subject::Source(self.source.clone()));
            while let Err(error) = self.context.volume.write(&file, &contents, Instant::now())
                && self.stop.get() != Some(&Stop::Discard)
            {
                trouble.raise(format_args!("cannot write {error}; free some space, or lower readers.bufferSize"));
                std::thread::sleep(backoff.delay());
            }
            trouble.clear();
        }
        if let Some(acknowledge) = acknowledgement.take_if(|_| self.context.log.is_some()) {
            acknowledge();
        }
        self.send(SourceEvent::Sealed(block, acknowledgement));
    }

    fn send(&self, event: SourceEvent) {
        let _ = self.context.events.blocking_send((self.id, event));
    }
}

/// Measures the time in which the source had more records than its limit let through.
#[derive(Default)]
struct Throttling {
    /// The last read got all that it asked for.
    has_more: bool,
    /// The gate has held the source back since the last report.
    held: bool,
    time: Duration,
}

impl Throttling {
    fn account(&mut self, pass: Pass, elapsed: Duration) {
        if self.has_more && pass != Pass::Paused {
            self.held |= matches!(pass, Pass::Throttled(_));
            self.time += elapsed;
        }
    }

    fn take(&mut self) -> Option<Duration> {
        let time = std::mem::take(&mut self.time);
        std::mem::take(&mut self.held).then_some(time)
    }
}

/// Blocks are sealed just ahead of the multiples of their interval, so that a batch's last block is in time for it.
fn until_next_seal(now_ms: i64, interval: Duration) -> Duration {
    let interval = (interval.as_millis() as i64).max(1);
    let lead = (interval / 4).min(20);
    Duration::from_millis((interval - (now_ms + lead).rem_euclid(interval)) as u64)
}
