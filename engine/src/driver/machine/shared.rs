//! What outlasts an epoch, and is shared by all phases.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use weir_checkpoint::commit::{Commit, SnapshotPolicy};
use weir_crds::{Job, memory::Budgets};
use weir_protocol::{Backoff, Error, Subject, Timestamp};

use super::{
    Command, Event, Mode, Now, Setup,
    evictions::Evictions,
    members::{MemberEvent, Members},
    pacing::Pacing,
    source::Source,
    state_room::StateRoom,
    width::Width,
};
use crate::{driver::Report, pipeline::Pipeline, rate::BatchCeiling};

const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const AFTER_LOSS: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
/// A retry's first batches may not reach what it failed on, so it counts as mended only after this long.
const LEAST_PROOF: Duration = Duration::from_secs(10);

pub(super) struct Shared {
    pub job: Arc<Job>,
    pub pipeline: Arc<Pipeline>,
    pub mode: Mode,
    pub writer: String,
    pub report: Report,
    /// The time of the present event.
    pub now: Now,
    pub members: Members,
    pub evictions: Evictions,
    pub state_room: StateRoom,
    /// In the job's order.
    pub sources: Vec<Source>,
    pub pacing: Pacing,
    pub width: Width,
    pub snapshots: SnapshotPolicy,
    ceiling: BatchCeiling,
    /// No more records are taken in. That is asked for, or follows the end of the sources.
    pub is_draining: bool,
    pub stop_asked_at: Option<Duration>,
    pub last_batch: u64,
    pub last_batch_time: Timestamp,
    /// The steps that an edit has removed, and whose state the checkpoint still holds.
    pub gone_steps: Vec<String>,
    /// When the present try after a failure began.
    pub retrying_since: Option<Duration>,
    pub after_failure: Backoff,
    pub after_loss: Backoff,
    own_troubles: Vec<String>,
    commands: Vec<Command>,
}

impl Shared {
    pub fn new(Setup { job, pipeline, trackers, mode, writer, report }: Setup) -> Self {
        let spec = &job.spec;
        Self {
            members: Members::new(spec.has_receivers()),
            evictions: Evictions::new(spec.batch_interval.0),
            state_room: StateRoom::new(Budgets::of(spec).state),
            sources: spec
                .sources
                .iter()
                .zip(trackers)
                .map(|(source, tracker)| Source::new(spec, source, tracker))
                .collect(),
            pacing: Pacing::new(spec.batch_interval.0),
            width: Width::new(spec.batch_interval.0),
            snapshots: SnapshotPolicy::of(spec),
            ceiling: BatchCeiling::default(),
            job,
            pipeline,
            mode,
            writer,
            report,
            now: Now { wall: Timestamp::UNIX_EPOCH, steady: Duration::ZERO },
            is_draining: false,
            stop_asked_at: None,
            last_batch: 0,
            last_batch_time: Timestamp::UNIX_EPOCH,
            gone_steps: Vec::new(),
            retrying_since: None,
            after_failure: AFTER_FAILURE,
            after_loss: AFTER_LOSS,
            own_troubles: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// Applies an event that means the same in every phase. Returns what it means for an epoch, if one runs.
    pub fn on(&mut self, event: Event) -> Option<MemberEvent> {
        match event {
            Event::Session(event) => {
                let event = self.members.apply(event);
                if let Some(MemberEvent::Lost { reader }) = &event {
                    self.evictions.forget(reader);
                }
                // Reports are many, and change nothing that is shown of a reader.
                if !matches!(event, Some(MemberEvent::Report { .. })) {
                    self.report.readers(self.members.figures());
                }
                return event;
            }
            Event::Surveyed { source, bounds } => {
                self.sources[source].survey = Some(Arc::new(bounds));
                self.report.readers(self.members.figures());
            }
            Event::RatesEdited(rates) => {
                self.sources.iter_mut().for_each(|source| source.reconfigure(&rates));
                self.snapshots = rates.snapshots;
            }
            Event::Troubles(troubles) => self.own_troubles = troubles,
            Event::StopAsked => {
                self.stop_asked_at.get_or_insert(self.now.steady);
                self.is_draining = true;
            }
            Event::Woke
            | Event::Crashed(_)
            | Event::Loaded(_)
            | Event::CommitWritten(_)
            | Event::BatchEnded(_)
            | Event::Flushed(_)
            | Event::Published { .. }
            | Event::Acknowledged
            | Event::Swept(_) => {}
        }
        None
    }

    pub fn command(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let mut commands = self.members.take_commands();
        commands.append(&mut self.commands);
        commands
    }

    pub fn has_all_readers(&self) -> bool {
        match self.mode {
            Mode::Local { readers, .. } => self.members.whole() >= readers,
            Mode::Pod => true,
        }
    }

    /// Whether the driver or any reader is retrying something.
    pub fn has_troubles(&self) -> bool {
        !self.own_troubles.is_empty() || self.members.troubles().next().is_some()
    }

    pub fn troubles(&self) -> Vec<&str> {
        let all: BTreeSet<&String> = self.own_troubles.iter().chain(self.members.troubles()).collect();
        all.into_iter().map(String::as_str).collect()
    }

    /// Changes the ceiling on batches, and holds the sources to it.
    pub fn with_ceiling<T>(&mut self, change: impl FnOnce(&mut BatchCeiling) -> T) -> T {
        let answer = change(&mut self.ceiling);
        self.sources.iter_mut().for_each(|source| source.rate.set_batch_ceiling(self.ceiling.records()));
        answer
    }

    /// Takes the cause of a rollback, and adds what it has done about it.
    pub fn evict_if_unreachable(&mut self, cause: Error) -> Error {
        let Some(Subject::Reader(reader)) = cause.subject().filter(|_| self.members.whole() > 1) else { return cause };
        let Some(pause) = self.evictions.note_unreachable(reader, self.now.steady) else { return cause };
        self.members.evict(reader.clone());
        cause.reword(|message| format!("{message}; it is left out for {} s, so check its node", pause.as_secs()))
    }

    pub fn note_finished_batch(&mut self) {
        self.after_loss = AFTER_LOSS;
        let proof = LEAST_PROOF.max(2 * self.job.spec.batch_interval.0);
        if self.retrying_since.take_if(|since| self.now.steady - *since >= proof).is_some() {
            self.after_failure = AFTER_FAILURE;
            self.report.failed(None);
            self.state_room.is_well_again();
        }
    }

    pub fn note_commit(&mut self, commit: &Commit) {
        self.report.committed(commit, self.now.wall);
        let dropped: Vec<String> = self.gone_steps.extract_if(.., |step| !commit.states.contains_key(step)).collect();
        self.report.state_dropped(&dropped);
    }
}
