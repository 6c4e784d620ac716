//! One epoch: cuts and runs batches until the job is drained, or must roll back.
//!
//! - At most one batch runs and one waits. While one waits no other is cut, so a late batch takes in more records
//!   instead of a queue growing.
//! - A block is in exactly one place: queued in its source's progress, in a batch, or waiting for a commit. Its reader
//!   keeps it until then, and may not leave.
//! - After a failure no batch starts, but those that had finished are still committed and published.
//!
//! With an interval of 1 s, a batch that is cut at 10.0 and runs until 12.3 has the next cut at 11.0. That one waits, so
//! none is cut at 12.0; it starts with a scheduling delay of 1.3 s, and the tick at 13.0 takes two seconds of blocks.

mod batches;
mod buffered;
mod ending;
mod readers;
mod resting;

use std::{collections::BTreeMap, time::Duration};

use weir_checkpoint::{
    commit::{Commit, Ledger, Verdict},
    layout,
};
use weir_protocol::{
    Error, ErrorKind, Result, Subject, Timestamp, data_loss, reader_lost, wire,
    wire::{Block, BlockId, BlockIds, to_driver::Message as Up, to_reader::Message as Down},
};

use self::{
    batches::{Batch, Running},
    buffered::BufferedBlocks,
};
use super::{
    Command, EpochEnd, Event, QueuedBlock,
    clock::BatchClock,
    commits::{Commits, Urgency},
    members::MemberEvent,
    progress::SourceProgress,
    shared::Shared,
    source::Source,
};
use crate::{
    edit::{Handover, Stored},
    pipeline::PipelineState,
};

/// How long a job that has failed goes on committing and publishing the batches that finished before.
const SETTLE: Duration = Duration::from_secs(5);

struct Failure {
    end: EpochEnd,
    settles_until: Duration,
}

/// What the early parts of the coming batch have taken.
struct EarlyParts {
    /// By source.
    records: Vec<u64>,
    processing: Duration,
}

pub(super) struct Epoch {
    number: u64,
    pub span: tracing::Span,
    clock: BatchClock,
    /// In the order of the job's sources.
    progress: Vec<SourceProgress>,
    buffered: BufferedBlocks,
    waiting: Option<Batch>,
    running: Option<Running>,
    /// `None` while a batch has it, and once one has failed.
    state: Option<PipelineState>,
    /// Until a batch has had records.
    handover: Option<Handover>,
    /// When the sources were first seen to be read and processed to their end.
    exhausted_at: Option<Timestamp>,
    /// Nothing is left of a job that stops at the end of its sources, but what waits for a watermark.
    is_closing: bool,
    /// A backfill has taken its last records.
    has_closed: bool,
    /// Its output is published too. A later clean-up does not take that back.
    is_complete: bool,
    early: EarlyParts,
    /// Changes with each tick's cut, which renews the receivers' quotas.
    open_batch: u64,
    failure: Option<Failure>,
    commits: Commits,
    /// By step, as far as the metrics have it.
    compacted_bytes: BTreeMap<String, u64>,
}

impl Epoch {
    pub fn new(shared: &mut Shared, ledger: Ledger) -> Result<Self> {
        let commit = ledger.committed();
        shared.note_commit(commit);
        let spec = &shared.job.spec;
        let checkpoint = if spec.checkpoint.is_some() { commit.identity.id.clone() } else { String::new() };
        shared.members.set_epoch(Some(wire::Epoch { epoch: commit.epoch, checkpoint }));
        shared.last_batch = shared.last_batch.max(commit.batch);
        shared.last_batch_time = shared.last_batch_time.max(commit.batch_time);
        let mut progress = Vec::new();
        for source in &mut shared.sources {
            source.paused.clear();
            let committed = commit.sources.get(&source.name).cloned().unwrap_or_default();
            progress.push(SourceProgress::new(committed, source.intake.replays(), spec.logs_blocks()));
        }

        let graph = &shared.pipeline.graph;
        shared.report.stores(Stored::of(&shared.job, commit, &commit.states, graph, false));
        let handover = Handover::new(&commit.states, graph)?;
        shared.state_room.measure(&handover.adopted);
        shared.gone_steps = handover.gone_steps();
        let clock = BatchClock::new(spec.batch_interval.into(), shared.last_batch_time, shared.now.wall);
        Ok(Self {
            number: commit.epoch,
            span: tracing::error_span!(parent: None, "driver", epoch = commit.epoch),
            clock: clock.for_slide(shared.pipeline.shortest_slide()),
            early: EarlyParts { records: vec![0; progress.len()], processing: Duration::ZERO },
            progress,
            buffered: BufferedBlocks::default(),
            waiting: None,
            running: None,
            state: Some(shared.pipeline.begin(handover.adopted.clone(), commit.batch_time)),
            handover: Some(handover),
            exhausted_at: None,
            is_closing: false,
            has_closed: false,
            is_complete: false,
            open_batch: 0,
            failure: None,
            compacted_bytes: BTreeMap::new(),
            commits: Commits::new(shared, ledger),
        })
    }

    #[cfg(test)]
    pub fn ledger(&self) -> &Ledger {
        &self.commits.ledger
    }

    /// Returns the ledger, and the commit that is being written, if one is.
    pub fn close(self) -> (Ledger, Option<Commit>) {
        self.commits.close()
    }

    pub fn on(&mut self, event: Event, shared: &mut Shared) -> Result<(), EpochEnd> {
        match event {
            Event::BatchEnded(Ok(finished)) => self.finish(shared, *finished),
            Event::BatchEnded(Err(error)) | Event::Crashed(error) => self.fail(error, shared)?,
            Event::Flushed(Ok(())) => self.commits.write(shared),
            // The output is lost with the flush, and the batches have to run again.
            Event::Flushed(Err(error)) if error.kind() == ErrorKind::Unavailable => {
                return Err(EpochEnd::RollBack(error));
            }
            Event::Flushed(Err(error)) => return Err(error.into()),
            Event::CommitWritten(Verdict::Committed) => self.committed(shared),
            Event::CommitWritten(Verdict::Superseded) => return Err(EpochEnd::Superseded),
            Event::Published { lane, outcome } => self.commits.published(&lane, outcome, shared)?,
            Event::Acknowledged => self.commits.acknowledged(),
            Event::Swept(log) => self.swept(&log, shared),
            event => match shared.on(event) {
                Some(MemberEvent::Lost { reader }) => self.fail(reader_lost!("the reader {reader} is lost"), shared)?,
                Some(MemberEvent::Report { reader, report }) => self.hear(reader, report, shared)?,
                None => {}
            },
        }
        Ok(())
    }

    /// A lost reader or connection ends the epoch at once. After any other error, it settles first.
    fn fail(&mut self, mut error: Error, shared: &mut Shared) -> Result<(), EpochEnd> {
        let size = self.running.as_ref().map_or(0, |running| running.size);
        let shrinks = shared.with_ceiling(|ceiling| match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::DiskFull => ceiling.out_of_room(size),
            ErrorKind::ReaderLost => ceiling.reader_lost(size),
            _ => false,
        });
        if shrinks {
            shared.sources.iter_mut().for_each(|source| source.rate.slow_down());
            error = error.reword(|message| format!("{message}; batches will be smaller"));
        }
        if let (ErrorKind::StateTooLarge, Some(running)) = (error.kind(), &self.running) {
            shared.state_room.outgrew(running.peers.len());
            shared.report.readers_for_state(shared.state_room.wanted());
        }
        if matches!(error.kind(), ErrorKind::ReaderLost | ErrorKind::Disconnected) {
            return Err(self.failure.take().map_or(EpochEnd::RollBack(error), |failure| failure.end));
        }
        let end = match error.kind() {
            ErrorKind::OutOfMemory if shrinks => EpochEnd::RollBack(error),
            _ => EpochEnd::from(error),
        };
        shared.command(Command::CancelBatch);
        self.waiting = None;
        self.running = None;
        self.failure.get_or_insert(Failure { end, settles_until: shared.now.steady + SETTLE });
        Ok(())
    }

    fn hear(&mut self, reader: String, report: Up, shared: &mut Shared) -> Result<(), EpochEnd> {
        let place_of = |name: &str| shared.sources.iter().position(|source| source.name == name);
        match report {
            Up::Failure(failure) => self.fail(Error::decode(&failure), shared)?,
            Up::Usage(usage) if let Some(source) = place_of(&usage.source) => {
                shared.sources[source].usage(&reader).throttled_seconds += usage.throttled_seconds;
                shared.report.records_lost(&usage.source, usage.lost);
            }
            Up::Ended(slot) if let Some(source) = place_of(&slot.source) => {
                shared.sources[source].ended.insert(slot.partition);
            }
            Up::Block(block) => self.offer(reader, block, shared),
            _ => {}
        }
        Ok(())
    }

    fn offer(&mut self, reader: String, block: Block, shared: &mut Shared) {
        let Some(id) = block.id.clone() else { return };
        let Some(source) = shared.sources.iter().position(|source| source.name == id.source) else { return };
        let Block { records, bytes, .. } = block;
        if !self.commits.ledger.committed().has_consumed(&id) && self.progress[source].offer(&reader, block) {
            shared.sources[source].usage(&reader).records += records;
            self.buffered.add(id, reader, bytes);
        } else {
            shared.members.tell_receiver(&reader, Down::Free(BlockIds { ids: vec![id] }));
        }
    }

    fn committed(&mut self, shared: &mut Shared) {
        let mut by_reader: BTreeMap<String, Vec<BlockId>> = BTreeMap::new();
        for id in self.commits.confirm() {
            if let Some(reader) = self.buffered.remove(&id) {
                by_reader.entry(reader).or_default().push(id);
            }
        }
        for (reader, ids) in by_reader {
            shared.members.tell_receiver(&reader, Down::Free(BlockIds { ids }));
        }
        shared.note_commit(self.commits.ledger.committed());
    }

    fn swept(&mut self, log: &[String], shared: &Shared) {
        self.commits.swept();
        let log: Vec<BlockId> = log.iter().filter_map(|file| layout::parse_block(layout::LOG, file)).collect();
        for (source, progress) in shared.sources.iter().zip(&mut self.progress) {
            if !source.intake.replays() {
                let own: Vec<BlockId> = log.iter().filter(|id| id.source == source.name).cloned().collect();
                progress.discover(&own, shared.now.wall);
            }
        }
    }

    /// Takes every step that is due, and returns how long it is until the next.
    pub fn advance(&mut self, shared: &mut Shared) -> Result<Duration, EpochEnd> {
        let now = shared.now.wall;
        self.reconcile(shared)?;
        self.is_closing = (shared.mode.stops_at_end() || shared.job.spec.is_backfill())
            && !shared.is_draining
            && !self.has_closed
            && self.is_read_to_end(shared)
            && self.has_shown_all(shared);
        if self.is_closing && !shared.job.spec.has_event_time() {
            self.close_job(shared);
        }
        self.place_readers(shared);
        if let Some(tick) = self.clock.tick(now) {
            self.tick(shared, tick);
        }
        if self.is_idle() && self.failure.is_none() && self.needs_early_part(shared) {
            let time = self.clock.coming_time();
            self.cut(shared, time, None);
        }
        self.start(shared);
        let commit_at = self.commits.advance(self.urgency(shared), shared);
        self.release_readers(shared);
        self.report_figures(shared);
        if let Some(end) = self.end(shared) {
            return Err(end);
        }
        let next = commit_at.into_iter().fold(self.clock.next_tick(), Timestamp::min);
        Ok(next.duration_since(now).min(readers::until_slots_open(shared).unwrap_or(Duration::MAX)))
    }

    /// A position that has lost its meaning is replaced before anything is read from it, in a new epoch if need be.
    fn reconcile(&mut self, shared: &Shared) -> Result<(), EpochEnd> {
        for (source, progress) in shared.sources.iter().zip(&mut self.progress) {
            let Some(survey) = &source.survey else { continue };
            let reconciled = source.tracker.reconcile(&progress.processed, survey);
            match reconciled.map_err(|error| error.about(Subject::Source(source.name.clone())))? {
                Some(_) if progress.is_in_use => {
                    return Err(EpochEnd::RollBack(data_loss!("a topic of the source {} was recreated", source.name)));
                }
                Some(position) => {
                    tracing::warn!("source {}: a topic was recreated, and is read from its beginning", source.name);
                    *progress = SourceProgress::new(position, source.intake.replays(), false);
                }
                None => {}
            }
            progress.is_in_use = true;
        }
        Ok(())
    }

    /// Whether queued blocks cannot wait for the tick: they keep a reader from leaving or from taking more, or are more
    /// than a batch may hold.
    fn needs_early_part(&self, shared: &Shared) -> bool {
        let mut queued = self.progress.iter().flat_map(|progress| &progress.waiting);
        if shared.is_draining || self.has_closed {
            return !shared.members.any_stopping() && queued.next().is_some();
        }
        let is_overfull = |(progress, source): (&SourceProgress, &Source)| {
            let records = || progress.waiting.iter().map(QueuedBlock::records_or_guess).sum::<u64>();
            source.rate.batch_ceiling().is_some_and(|ceiling| records() > ceiling)
        };
        if self.progress.iter().zip(&shared.sources).any(is_overfull) {
            return true;
        }
        // A full buffer is first relieved by committing what has finished, or every block would be a batch.
        let crowded = self.crowded_readers(shared);
        let crowded = if crowded.is_empty() || self.commits.is_behind() { &[] } else { &crowded[..] };
        let mut holders = queued.filter_map(|block| block.reader.as_deref());
        holders.any(|reader| shared.members.has_stopped(reader) || crowded.contains(&reader))
    }

    fn urgency(&self, shared: &Shared) -> Urgency {
        let leaving = shared.members.peers(|_, reader| reader.leaving);
        let is_last =
            shared.is_draining || self.has_closed || !leaving.is_empty() && shared.members.staying().is_empty();
        if self.failure.is_some() || is_last && self.is_quiet(shared) {
            Urgency::Everything
        } else if !self.crowded_readers(shared).is_empty() || leaving.iter().any(|peer| self.depends_on(&peer.reader)) {
            Urgency::Commit
        } else {
            Urgency::None
        }
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.running.is_none()
    }

    fn report_sources(&self, shared: &Shared) {
        let readers = shared.members.staying().len();
        for (source, progress) in shared.sources.iter().zip(&self.progress) {
            let backlog = source.backlog(&progress.processed.offsets);
            shared.report.source(&source.name, source.limit(readers), backlog, source.partitions());
            let partitions = || source.partition_figures(&progress.processed.offsets);
            shared.report.partitions(&source.name, shared.now.wall, partitions);
        }
    }

    /// Only once an event has been taken in whole: other threads read the report, and the operator acts on it.
    fn report_figures(&mut self, shared: &Shared) {
        self.report_sources(shared);
        self.report_work(shared);
        shared.report.readers_for_state(shared.state_room.wanted());
        self.is_complete |= self.has_closed && self.is_quiet(shared) && self.is_settled(shared);
        shared.report.completed(self.is_complete);
        let readers = shared.members.staying().len();
        let waiting_since = self.waiting.as_ref().and_then(|batch| batch.tick_at);
        let buffered = self.buffered.bytes_by_reader().map(|(_, bytes)| bytes).sum();
        shared.report.epoch(readers, buffered, waiting_since, self.running.is_some(), shared.now.wall);
    }
}
