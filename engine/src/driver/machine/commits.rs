//! Carries finished batches through their commit, and on to publishing, acknowledgement and clean-up.
//!
//! ```text
//! record ─▶ propose ─▶ flush, if a sink has gathered output ─▶ write ─▶ free blocks, publish ─▶ acknowledge
//!                                                                   └─▶ sweep
//! ```
//!
//! Batches go on meanwhile, and join the next proposal. With batches of 200 ms and commits every second, the first batch
//! to finish in each second is proposed at once, together with the four before it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use weir_checkpoint::commit::{Commit, Ledger, Part, RollPolicy, Sources};
use weir_connectors::{
    sink::{PublishError, Published},
    sink_kind,
};
use weir_crds::{Job, JobSpec};
use weir_protocol::{ErrorKind, Millis, Result, Timestamp, wire::BlockId};

use super::{
    Command, Lane,
    acknowledge::Acknowledger,
    publish::{Delivered, Publisher},
    shared::Shared,
};
use crate::pipeline::Output;

/// Each sweep lists the store, which costs money, so it is done no more often than this.
const SWEEP_INTERVAL: Millis = Millis::seconds(5);
/// Changes that no batch follows, such as a publication, are committed this long after their interval.
const STRAGGLER: Millis = Millis::seconds(1);

/// For the sinks whose output is staged.
pub(in crate::driver) fn roll_policies(spec: &JobSpec) -> BTreeMap<String, RollPolicy> {
    let staging = spec.outlets().into_iter().filter(|sink| spec.stages(sink));
    staging.filter_map(|sink| Some((sink.name.clone(), sink_kind(&sink).roll_policy(&sink)?))).collect()
}

/// What finished batches hold on the readers until they are committed.
#[derive(Debug, Default)]
struct Uncommitted {
    blocks: Vec<BlockId>,
    /// The readers that have output to flush.
    gatherers: BTreeSet<String>,
}

struct Proposal {
    commit: Commit,
    holds: Uncommitted,
    /// From then on it is in the store's hands, and must not be abandoned.
    is_being_written: bool,
}

/// What calls for a commit ahead of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    None,
    /// A reader waits to leave, or its buffer fills.
    Commit,
    /// The job stops, so open files roll too.
    Everything,
}

/// Output that at-least-once sinks hold on the executors. No commit may pass it until it is flushed.
#[derive(Clone, Copy, Debug)]
struct Gathered {
    flush_at: Timestamp,
    bytes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Sweep {
    commit: u64,
    has_snapshots: bool,
    at: Timestamp,
    is_under_way: bool,
}

/// What a finished batch adds to the next commit.
pub(super) struct BatchRecord<'a> {
    pub id: u64,
    pub time: Timestamp,
    pub sources: Sources,
    pub outputs: &'a [Output],
    pub blocks: Vec<BlockId>,
}

pub(super) struct Commits {
    job: Arc<Job>,
    sinks: Vec<weir_crds::Sink>,
    pub ledger: Ledger,
    uncommitted: Uncommitted,
    proposal: Option<Proposal>,
    gathered: BTreeMap<String, Gathered>,
    /// The starts of the commit intervals in which the last finished batch, and the last proposed one, lie.
    finished_slot: Timestamp,
    proposed_slot: Timestamp,
    proposed_at: Timestamp,
    publisher: Publisher,
    acknowledger: Acknowledger,
    /// False under a temporary checkpoint, whose run must leave no trace for the next one.
    acknowledges: bool,
    /// The time of the last call of `advance`.
    last_advance: Timestamp,
    /// Set by a step back of the clock, after which the age of open parts cannot be told.
    rolls_all: bool,
    last_sweep: Option<Sweep>,
}

impl Commits {
    pub fn new(shared: &Shared, ledger: Ledger) -> Self {
        Self {
            job: shared.job.clone(),
            sinks: shared.job.spec.outlets(),
            ledger,
            uncommitted: Uncommitted::default(),
            proposal: None,
            gathered: BTreeMap::new(),
            finished_slot: Timestamp::UNIX_EPOCH,
            proposed_slot: Timestamp::UNIX_EPOCH,
            proposed_at: shared.now.wall,
            publisher: Publisher::default(),
            acknowledger: Acknowledger::new(shared.now.steady),
            acknowledges: shared.job.spec.checkpoint.is_none() || shared.mode.resumes(),
            last_advance: shared.now.wall,
            rolls_all: false,
            last_sweep: None,
        }
    }

    fn interval(&self) -> Millis {
        Millis::from(self.job.spec.commit_interval()).max(Millis::ONE)
    }

    pub fn record(&mut self, batch: BatchRecord<'_>, now: Timestamp) {
        let mut parts: Vec<(String, Part)> = Vec::new();
        for output in batch.outputs {
            let Some(sink) = self.sinks.iter().find(|sink| sink.name == output.sink) else { continue };
            let staged = || output.receipts.iter().flat_map(|receipt| &receipt.sink.staged);
            // An executor's clock may be ahead, and the parts would wait for the driver's to get there.
            let in_time = |part: &Part| Part { staged_at: part.staged_at.min(now), ..part.clone() };
            parts.extend(staged().map(|part| (sink.name.clone(), in_time(part))));
            if !sink_kind(sink).key().is_empty()
                && let Some(first) = staged().next()
            {
                self.ledger.begin_wave_at(first);
            }
            for receipt in output.receipts.iter().filter(|receipt| receipt.sink.gathered > 0) {
                self.uncommitted.gatherers.insert(receipt.reader.clone());
                let Some(policy) = sink_kind(sink).roll_policy(sink) else { continue };
                let first = Gathered { flush_at: now + policy.interval, bytes: 0 };
                let gathered = self.gathered.entry(sink.name.clone()).or_insert(first);
                gathered.bytes += receipt.sink.gathered;
                if gathered.bytes >= policy.size {
                    gathered.flush_at = now;
                }
            }
        }
        let mut sources = self.ledger.committed().sources.clone();
        sources.extend(batch.sources);
        self.ledger.record(batch.id, batch.time, sources, parts);
        self.finished_slot = batch.time.round_down(self.interval());
        self.uncommitted.blocks.extend(batch.blocks);
    }

    fn has_work(&self) -> bool {
        self.ledger.has_changes() || !self.gathered.is_empty()
    }

    fn rolls_all(&self, urgency: Urgency) -> bool {
        urgency == Urgency::Everything || self.rolls_all
    }

    /// Nothing waits for a clock that has stepped back to reach the time at which it was due.
    fn follow_clock(&mut self, now: Timestamp) {
        if now < std::mem::replace(&mut self.last_advance, now) {
            self.rolls_all = self.ledger.has_open_parts();
            self.proposed_at = now;
            self.last_sweep.iter_mut().for_each(|sweep| sweep.at = now);
            self.gathered.values_mut().for_each(|gathered| gathered.flush_at = now);
        }
    }

    /// When the next commit is due, if there is anything to commit.
    fn commit_at(&self, urgency: Urgency, now: Timestamp) -> Option<Timestamp> {
        if self.proposal.is_some() {
            return None;
        }
        if self.rolls_all(urgency) && self.ledger.has_open_parts() {
            return Some(now);
        }
        let for_changes = self.has_work().then(|| {
            if urgency > Urgency::None {
                now
            } else if let Some(flush_at) = self.gathered.values().map(|gathered| gathered.flush_at).min() {
                flush_at
            } else if self.finished_slot != self.proposed_slot || self.ledger.is_congested() {
                now
            } else {
                self.proposed_at + self.interval() + STRAGGLER
            }
        });
        for_changes.into_iter().chain(self.ledger.next_roll()).min()
    }

    fn sweep_at(&self, urgency: Urgency, now: Timestamp) -> Option<Timestamp> {
        let spec = &self.job.spec;
        spec.checkpoint.as_ref()?;
        let Some(last) = self.last_sweep else { return Some(now) };
        let has_committed_since = last.commit != self.ledger.committed().number;
        let has_snapshots = last.has_snapshots || !self.ledger.committed().snapshots.is_empty();
        let leaves_files = has_snapshots || spec.remembers() || self.sinks.iter().any(|sink| spec.stages(sink));
        if last.is_under_way {
            None
        } else if has_committed_since && urgency == Urgency::Everything {
            Some(now)
        } else if spec.logs_blocks() || leaves_files && has_committed_since {
            // The log is listed even when nothing happens, for blocks whose reader died before it reported them.
            Some(last.at + SWEEP_INTERVAL)
        } else {
            None
        }
    }

    /// Starts all that is due, and returns when it should be called again at the latest.
    pub fn advance(&mut self, urgency: Urgency, shared: &mut Shared) -> Option<Timestamp> {
        let now = shared.now.wall;
        self.follow_clock(now);
        if self.job.spec.checkpoint.is_some() {
            self.ledger.tend_snapshots(&shared.snapshots, now);
        }
        if self.commit_at(urgency, now).is_some_and(|due| due <= now) {
            self.propose(urgency, shared);
        }

        let mut publishers = shared.members.staying();
        if publishers.is_empty() {
            publishers = shared.members.peers(|_, _| true);
        }
        for command in self.publisher.start(&self.ledger, &publishers) {
            shared.command(command);
        }

        if let Some(sources) = self.ledger.take_acknowledgeable()
            && self.acknowledges
        {
            self.acknowledger.offer(sources);
        }
        if let Some(command) =
            self.acknowledger.start(&self.job.spec, urgency == Urgency::Everything, shared.now.steady)
        {
            shared.command(command);
        }

        if self.sweep_at(urgency, now).is_some_and(|due| due <= now) {
            let commit = self.ledger.committed();
            self.last_sweep = Some(Sweep {
                commit: commit.number,
                has_snapshots: !commit.snapshots.is_empty(),
                at: now,
                is_under_way: true,
            });
            shared.command(Command::Sweep(Box::new(commit.clone())));
        }
        self.commit_at(urgency, now).into_iter().chain(self.sweep_at(urgency, now)).min()
    }

    fn propose(&mut self, urgency: Urgency, shared: &mut Shared) {
        let commit = self.ledger.propose(shared.now.wall, self.rolls_all(urgency));
        let epoch = commit.epoch;
        let holds = std::mem::take(&mut self.uncommitted);
        let peers = shared.members.peers(|name, _| holds.gatherers.contains(name));
        self.rolls_all = false;
        self.proposed_slot = self.finished_slot;
        self.proposed_at = shared.now.wall;
        self.proposal = Some(Proposal { commit, holds, is_being_written: false });
        if std::mem::take(&mut self.gathered).is_empty() {
            self.write(shared);
        } else {
            shared.command(Command::Flush { epoch, peers });
        }
    }

    /// Writes the proposal, once all output that it covers is staged or flushed.
    pub fn write(&mut self, shared: &mut Shared) {
        if let Some(proposal) = &mut self.proposal {
            proposal.is_being_written = true;
            shared.command(Command::WriteCommit { commit: Box::new(proposal.commit.clone()), with_identity: false });
        }
    }

    /// The proposal is committed. Returns the blocks that can be freed.
    pub fn confirm(&mut self) -> Vec<BlockId> {
        let Some(Proposal { commit, holds, .. }) = self.proposal.take() else { return Vec::new() };
        self.ledger.confirm(commit);
        holds.blocks
    }

    pub fn published(
        &mut self,
        lane: &Lane,
        outcome: Result<Published, PublishError>,
        shared: &mut Shared,
    ) -> Result<()> {
        match outcome {
            Ok(Published { rejected, file_bytes }) => {
                if let Some(Delivered { sequence, rows }) = self.publisher.finish(lane) {
                    self.ledger.measure(&lane.sink, sequence, file_bytes);
                    self.ledger.published(sequence);
                    shared.report.wrote(&lane.sink, rows.saturating_sub(rejected), rejected);
                }
            }
            Err(PublishError::Failed(error)) if error.kind() != ErrorKind::Unavailable => return Err(error),
            Err(PublishError::Failed(_) | PublishError::NeedsLease) => {
                if let Some(command) = self.publisher.retry(lane) {
                    shared.command(command);
                }
            }
        }
        Ok(())
    }

    pub fn acknowledged(&mut self) {
        self.acknowledger.finish();
    }

    pub fn swept(&mut self) {
        self.last_sweep.iter_mut().for_each(|sweep| sweep.is_under_way = false);
    }

    /// Whether a finished batch is still to be committed.
    pub fn is_behind(&self) -> bool {
        self.proposal.is_some() || self.has_work()
    }

    /// Whether work that is not committed or not published depends on the reader.
    pub fn involves(&self, reader: &str) -> bool {
        let mut holdings = self.proposal.iter().map(|proposal| &proposal.holds).chain([&self.uncommitted]);
        holdings.any(|holds| holds.gatherers.contains(reader)) || self.publisher.involves(reader)
    }

    /// Whether the log has been listed since the epoch began, where there is one.
    pub fn has_listed_log(&self) -> bool {
        self.job.spec.checkpoint.is_none() || self.last_sweep.is_some_and(|sweep| !sweep.is_under_way)
    }

    /// Whether everything is committed and published.
    pub fn is_published(&self) -> bool {
        !self.is_behind() && !self.ledger.has_unpublished()
    }

    /// Whether no acknowledgement or clean-up is under way.
    pub fn is_tidy(&self) -> bool {
        self.acknowledger.is_idle() && self.last_sweep.is_none_or(|sweep| !sweep.is_under_way)
    }

    /// Returns the ledger, and the commit that is being written, if one is.
    pub fn close(self) -> (Ledger, Option<Commit>) {
        let writing = self.proposal.filter(|proposal| proposal.is_being_written);
        (self.ledger, writing.map(|proposal| proposal.commit))
    }
}
