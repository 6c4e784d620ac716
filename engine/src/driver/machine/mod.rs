//! The driver as a state machine: [`Driver::on`] takes an event and the time, and returns commands.
//!
//! It does no I/O and reads no clock. It writes to the log and to the [`Report`], and reads neither back.
//!
//! ```text
//! Gathering ─▶ Loading ─▶ Opening ─▶ Running ─▶ Closing ─▶ Pausing ─▶ Opening ─▶ …
//!                 ▲          │          │
//!                 └ overtaken┘          └─ drained ─▶ Exited
//! ```
//!
//! - Whatever goes wrong, the answer is the same: end the epoch, commit a new one on top of the last commit, and have
//!   everyone drop what was not committed.
//! - At most one commit is being written, and no epoch opens until its verdict is known.
//! - Nothing is published, acknowledged, freed or deleted on account of a commit that has no verdict yet.
//! - A driver that has once committed, and is then superseded, exits.

mod acknowledge;
mod assign;
mod clock;
mod commits;
mod epoch;
mod evictions;
mod members;
mod messages;
mod pacing;
mod progress;
mod publish;
mod shared;
mod source;
mod state_room;
mod width;

use std::{sync::Arc, time::Duration};

use weir_checkpoint::commit::{Commit, Ledger, Verdict};
use weir_connectors::tracker::Tracker;
use weir_crds::Job;
use weir_protocol::{Error, ErrorKind, Result, refused, unavailable};

pub use self::source::Rates;
pub(super) use self::{
    commits::roll_policies,
    messages::{
        BatchOrder, Command, Event, FileProbe, Finished, Input, LagProbe, Lane, Now, RangeTaken, SessionEvent, Start,
        Taken,
    },
    progress::QueuedBlock,
};
use self::{epoch::Epoch, shared::Shared};
use super::Report;
use crate::pipeline::Pipeline;

/// A drain that is held up by something out of reach is given up after this long.
const DRAIN_PATIENCE: Duration = Duration::from_secs(20);
/// The machine is woken at least this often, since the wall clock may have stepped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A failure is reported in the status, and tried again with backoff.
    Pod,
    /// A failure ends the process. No batch is cut until all readers are there. A job `resumes` if its checkpoint is
    /// kept.
    Local { readers: usize, until_idle: bool, resumes: bool },
}

impl Mode {
    pub(super) fn stops_at_end(self) -> bool {
        matches!(self, Self::Local { until_idle: true, .. })
    }

    fn resumes(self) -> bool {
        !matches!(self, Self::Local { resumes: false, .. })
    }
}

pub(super) struct Setup {
    pub job: Arc<Job>,
    pub pipeline: Arc<Pipeline>,
    /// In the order of the job's sources. The machine calls only `reconcile`.
    pub trackers: Vec<Arc<dyn Tracker>>,
    pub mode: Mode,
    /// Tells this driver's commits from a rival's.
    pub writer: String,
    pub report: Report,
}

enum Phase {
    /// `weir run` waits for all of its readers.
    Gathering,
    Loading,
    /// An epoch's first commit is being written. `notes` is set for the driver's first epoch.
    Opening {
        ledger: Box<Ledger>,
        commit: Box<Commit>,
        notes: Option<Vec<String>>,
    },
    Running(Box<Epoch>),
    /// An epoch has ended while a commit was being written.
    Closing {
        ledger: Box<Ledger>,
        commit: Box<Commit>,
        end: EpochEnd,
    },
    /// Before the next try. Without a `last` commit, that loads the checkpoint.
    Pausing {
        until: Duration,
        last: Option<Box<Commit>>,
        failure: Option<Error>,
    },
    Exited,
}

#[derive(Debug)]
enum EpochEnd {
    Drained,
    /// The job goes on from its last commit at once.
    RollBack(Error),
    /// The job cannot get past something until it, or the world, changes.
    Failed(Error),
    Superseded,
}

impl From<Error> for EpochEnd {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::ReaderLost | ErrorKind::Disconnected => Self::RollBack(error),
            ErrorKind::DiskFull => Self::RollBack(
                error.reword(|message| format!("{message}; free some space, or lower readers.bufferSize")),
            ),
            _ => Self::Failed(error),
        }
    }
}

pub(super) struct Driver {
    phase: Phase,
    shared: Shared,
    patience: Duration,
}

impl Driver {
    pub fn new(setup: Setup) -> Self {
        Self { phase: Phase::Gathering, shared: Shared::new(setup), patience: Duration::ZERO }
    }

    pub fn on(&mut self, event: Event, now: Now) -> Vec<Command> {
        self.shared.now = now;
        self.patience = LONGEST_SLEEP;
        let phase = std::mem::replace(&mut self.phase, Phase::Exited);
        let phase = self.react(phase, event);
        self.phase = self.advance(phase);
        self.shared.take_commands()
    }

    /// How long after the last event the next may be, at most.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Names the epoch in log lines.
    pub fn span(&self) -> tracing::Span {
        match &self.phase {
            Phase::Running(epoch) => epoch.span.clone(),
            _ => tracing::Span::none(),
        }
    }

    #[cfg(test)]
    pub fn ledger(&self) -> Option<&Ledger> {
        if let Phase::Running(epoch) = &self.phase { Some(epoch.ledger()) } else { None }
    }

    fn react(&mut self, phase: Phase, event: Event) -> Phase {
        match (phase, event) {
            (Phase::Exited, _) => Phase::Exited,
            (Phase::Running(mut epoch), event) => match epoch.on(event, &mut self.shared) {
                Ok(()) => Phase::Running(epoch),
                Err(end) => self.end_epoch(*epoch, end),
            },
            (Phase::Loading, Event::Loaded(Ok(start))) => {
                self.open(start.last, Some(start.notes), start.lacks_identity)
            }
            (Phase::Loading, Event::Loaded(Err(error))) => self.fail(error, None),
            (Phase::Opening { mut ledger, commit, notes }, Event::CommitWritten(Verdict::Committed)) => {
                ledger.confirm(*commit);
                self.run(*ledger, notes)
            }
            // A new driver may take the checkpoint from one that is still running, and has only come too late.
            (Phase::Opening { notes: Some(_), .. }, Event::CommitWritten(Verdict::Superseded)) => self.load(),
            (Phase::Closing { mut ledger, commit, end }, Event::CommitWritten(Verdict::Committed)) => {
                ledger.confirm(*commit);
                self.after_epoch(ledger.into_last(), end)
            }
            (_, Event::CommitWritten(Verdict::Superseded)) => self.exit(Err(superseded())),
            (phase, event) => {
                self.shared.on(event);
                phase
            }
        }
    }

    /// Takes every step that is due.
    fn advance(&mut self, phase: Phase) -> Phase {
        let now = self.shared.now;
        let is_overdue = self.shared.stop_asked_at.is_some_and(|asked_at| now.steady - asked_at > DRAIN_PATIENCE);
        if is_overdue && self.shared.has_troubles() && !matches!(phase, Phase::Exited) {
            let troubles = self.shared.troubles().join("; ");
            let error = unavailable!("the drain was given up, and the job resumes from its last commit: {troubles}");
            return self.exit(Err(error));
        }
        // Before the first epoch, and after a failure, there is nothing to drain.
        let has_nothing_to_drain = matches!(
            phase,
            Phase::Loading | Phase::Opening { notes: Some(_), .. } | Phase::Pausing { failure: Some(_), .. }
        );
        if has_nothing_to_drain {
            self.shared.members.release(|_, _| true);
        }
        let is_stopping = self.shared.stop_asked_at.is_some();
        match phase {
            Phase::Pausing { failure: Some(failure), .. } if is_stopping => self.exit(Err(failure)),
            Phase::Gathering if is_stopping => self.exit(Ok(())),
            _ if has_nothing_to_drain && is_stopping => self.exit(Ok(())),
            Phase::Gathering if self.shared.has_all_readers() => self.load(),
            Phase::Running(mut epoch) => match epoch.advance(&mut self.shared) {
                Ok(patience) => {
                    self.patience = self.patience.min(patience);
                    Phase::Running(epoch)
                }
                Err(end) => {
                    let phase = self.end_epoch(*epoch, end);
                    self.advance(phase)
                }
            },
            Phase::Pausing { until, last, failure } if until <= now.steady => {
                if failure.is_some() {
                    self.shared.retrying_since = Some(now.steady);
                }
                match last {
                    Some(last) => self.open(*last, None, false),
                    None => self.load(),
                }
            }
            Phase::Pausing { until, .. } => {
                self.patience = self.patience.min(until - now.steady);
                phase
            }
            phase => phase,
        }
    }

    fn load(&mut self) -> Phase {
        self.shared.command(Command::Load);
        Phase::Loading
    }

    fn open(&mut self, last: Commit, notes: Option<Vec<String>>, with_identity: bool) -> Phase {
        let sources = last.sources.clone();
        let policies = roll_policies(&self.shared.job.spec);
        let (ledger, commit) = Ledger::begin(last, &self.shared.writer, sources, policies, self.shared.now.wall);
        let commit = Box::new(commit);
        self.shared.command(Command::WriteCommit { commit: commit.clone(), with_identity });
        Phase::Opening { ledger: Box::new(ledger), commit, notes }
    }

    fn run(&mut self, ledger: Ledger, notes: Option<Vec<String>>) -> Phase {
        if let Some(notes) = notes {
            for note in notes {
                tracing::info!("{note}");
            }
            self.shared.report.begun_midway(&ledger.committed().begun_midway);
            self.shared.command(Command::StartSurveys(ledger.committed().sources.clone()));
        }
        match Epoch::new(&mut self.shared, ledger) {
            Ok(epoch) => Phase::Running(Box::new(epoch)),
            Err(error) => self.exit(Err(error)),
        }
    }

    fn end_epoch(&mut self, epoch: Epoch, end: EpochEnd) -> Phase {
        let (ledger, writing) = epoch.close();
        if let EpochEnd::RollBack(_) | EpochEnd::Failed(_) = end {
            self.shared.command(Command::CancelEpoch);
            self.shared.members.set_epoch(None);
            self.shared.report.between_epochs(self.shared.now.wall);
            if let Some(commit) = writing {
                return Phase::Closing { ledger: Box::new(ledger), commit: Box::new(commit), end };
            }
        }
        self.after_epoch(ledger.into_last(), end)
    }

    fn after_epoch(&mut self, last: Commit, end: EpochEnd) -> Phase {
        match end {
            EpochEnd::Drained => self.exit(Ok(())),
            EpochEnd::Superseded => self.exit(Err(superseded())),
            EpochEnd::Failed(error) => self.fail(error, Some(Box::new(last))),
            EpochEnd::RollBack(cause) => {
                let cause = self.shared.evict_if_unreachable(cause);
                tracing::warn!("{cause}; rolling back to the last commit");
                self.shared.report.lost(&cause.to_string());
                // A job that drained because it had read all has that to do again.
                self.shared.is_draining = self.shared.stop_asked_at.is_some();
                // A cause that lasts, such as a full disk, would otherwise make a tight loop.
                let until = self.shared.now.steady + self.shared.after_loss.delay();
                Phase::Pausing { until, last: Some(Box::new(last)), failure: None }
            }
        }
    }

    fn fail(&mut self, error: Error, last: Option<Box<Commit>>) -> Phase {
        if self.shared.mode != Mode::Pod || self.shared.is_draining {
            return self.exit(Err(error));
        }
        let delay = self.shared.after_failure.delay();
        tracing::error!("{error}; trying again in {:.0} s", delay.as_secs_f64());
        self.shared.report.failed(Some(error.to_string()));
        Phase::Pausing { until: self.shared.now.steady + delay, last, failure: Some(error) }
    }

    fn exit(&mut self, result: Result<()>) -> Phase {
        self.shared.members.release(|_, _| true);
        self.shared.command(Command::Exit(result));
        Phase::Exited
    }
}

fn superseded() -> Error {
    refused!("another driver has taken over the checkpoint, so this one stops")
}
