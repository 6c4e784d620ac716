//! Stands in for the driver's shell: it carries out the state machine's commands in the model world, a request at a time.

use std::{
    cell::Cell,
    collections::BTreeMap,
    ops::{
        ControlFlow,
        ControlFlow::{Break, Continue},
    },
    rc::Rc,
    sync::Arc,
};

use async_trait::async_trait;
use weir_checkpoint::{
    commit::{Commit, CommitWrite, Identity, Progress, Step},
    layout,
};
use weir_connectors::tracker::{Bounds, SourceBounds, Tracker};
use weir_protocol::{Result, Timestamp, unavailable, wire::PublishRequest};

use super::{
    Harm, JOB, PIPELINE,
    publisher::{Attempt, Lease, Publisher},
    readers,
    readers::{PARTITION, Readers},
    world::{REPLAYABLE, World},
};
use crate::driver::{
    Mode, Report,
    machine::{BatchOrder, Command, Driver, Event, Lane, Now, Setup, Start},
};

/// Work that the driver has asked for, by what is to happen next.
enum Task {
    ListCommits,
    ReadCommit(u64),
    WriteSnapshots(Box<Commit>),
    WriteCommit(Box<Commit>, CommitWrite),
    RunBatch(Box<BatchOrder>),
    AwaitPublisher(Lane, Rc<Cell<Attempt>>),
    Acknowledge(Option<u64>),
    ListFiles(Box<Commit>),
    DeleteFiles { garbage: Vec<String>, log: Vec<String> },
    Answer(Event),
}

impl Task {
    fn is_of_batch(&self) -> bool {
        matches!(self, Self::RunBatch(_) | Self::Answer(Event::BatchEnded(_)))
    }

    fn outlasts_epoch(&self) -> bool {
        matches!(self, Self::WriteSnapshots(_) | Self::WriteCommit(..) | Self::Answer(Event::Surveyed { .. }))
    }
}

/// A source with one partition.
struct OnePartition;

impl OnePartition {
    fn bounds() -> SourceBounds {
        let bounds = Bounds { start: 0, end: Some(REPLAYABLE as i64), written_at: None };
        SourceBounds { partitions: [(PARTITION.to_owned(), bounds)].into(), ..SourceBounds::default() }
    }
}

#[async_trait]
impl Tracker for OnePartition {
    async fn survey(&self, _: &Progress) -> Result<SourceBounds> {
        Ok(Self::bounds())
    }
}

pub(super) struct Shell {
    driver: Driver,
    name: String,
    began_at: Timestamp,
    readers: Readers,
    tasks: Vec<Task>,
    /// What the executors hold, by the epoch, the lane and the number of the lease.
    leases: BTreeMap<(u64, Lane, u64), Rc<Cell<Lease>>>,
    /// For the schedule to take over.
    pub started: Vec<Publisher>,
    pub has_exited: bool,
}

impl Shell {
    pub fn new(number: usize, world: &World) -> Self {
        let setup = Setup {
            job: JOB.clone(),
            pipeline: PIPELINE.clone(),
            trackers: vec![Arc::new(OnePartition), Arc::new(OnePartition)],
            mode: Mode::Pod,
            writer: number.to_string(),
            report: Report::new(&JOB).unwrap(),
        };
        Self {
            driver: Driver::new(setup),
            name: number.to_string(),
            began_at: world.now,
            readers: Readers::default(),
            tasks: Vec::new(),
            leases: BTreeMap::new(),
            started: Vec::new(),
            has_exited: false,
        }
    }

    pub fn step(&mut self, world: &mut World) {
        self.readers.act(world);
        let event = if world.chance(0.001) {
            Event::StopAsked
        } else if world.random.bool()
            && let Some(event) = self.readers.events.pop_front()
        {
            Event::Session(event)
        } else if self.tasks.is_empty() {
            Event::Woke
        } else {
            let task = self.tasks.swap_remove(world.random.usize(..self.tasks.len()));
            match self.advance(task, world) {
                Break(event) => event,
                Continue(rest) => {
                    self.tasks.push(rest);
                    Event::Woke
                }
            }
        };
        let now = Now { wall: world.now, steady: world.now.duration_since(self.began_at) };
        for command in self.driver.on(event, now) {
            self.execute(command);
        }
    }

    /// However long the group refuses acknowledgements, the ledger holds only positions that wait for their output.
    pub fn check(&self) -> Result<(), Harm> {
        match self.driver.ledger() {
            Some(ledger) if ledger.unacknowledged() > 1 && !ledger.has_unpublished() => {
                Err(Harm::LedgerGrows { positions: ledger.unacknowledged() })
            }
            _ => Ok(()),
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Send { session, order } => self.readers.obey(session, order),
            Command::Disconnect { session } => self.readers.close(session),
            Command::Load => self.tasks.push(Task::ListCommits),
            Command::WriteCommit { commit, .. } => self.tasks.push(Task::WriteSnapshots(commit)),
            Command::StartSurveys(_) => {
                let survey = |source| Task::Answer(Event::Surveyed { source, bounds: OnePartition::bounds() });
                self.tasks.extend([0, 1].map(survey));
            }
            Command::RunBatch(order) => self.tasks.push(Task::RunBatch(order)),
            Command::CancelBatch => self.tasks.retain(|task| !task.is_of_batch()),
            Command::Flush { .. } => self.tasks.push(Task::Answer(Event::Flushed(Ok(())))),
            Command::Publish { request, .. } => self.publish(request),
            Command::Acknowledge(positions) | Command::Renew(positions) => {
                let offset = positions.iter().find_map(|(_, progress)| progress.offsets.get(PARTITION));
                self.tasks.push(Task::Acknowledge(offset.map(|offset| *offset as u64)));
            }
            Command::Sweep(commit) => self.tasks.push(Task::ListFiles(commit)),
            Command::Skip(_) => unreachable!("no preview is simulated"),
            Command::CancelEpoch => self.tasks.retain(Task::outlasts_epoch),
            Command::Exit(_) => self.has_exited = true,
        }
    }

    fn publish(&mut self, request: PublishRequest) {
        let lane = Lane { sink: request.sink.clone(), number: request.lane };
        let lease = self.leases.entry((request.epoch, lane.clone(), request.lease)).or_default().clone();
        let attempt = Rc::new(Cell::new(Attempt::UnderWay));
        self.tasks.push(Task::AwaitPublisher(lane, attempt.clone()));
        self.started.push(Publisher { request, lease, attempt, records: None });
    }

    /// Makes one request. Returns the task's answer, or else what is left of it.
    fn advance(&self, task: Task, world: &mut World) -> ControlFlow<Event, Task> {
        let loaded = |last| Event::Loaded(Ok(Box::new(Start { last, lacks_identity: false, notes: Vec::new() })));
        match task {
            Task::ListCommits => match world.commits.last_key_value() {
                Some((number, _)) => Continue(Task::ReadCommit(*number)),
                None => {
                    let identity = Identity { id: self.name.clone(), namespace: String::new(), name: String::new() };
                    Break(loaded(Commit::origin(identity)))
                }
            },
            Task::ReadCommit(number) => match world.commits.get(&number) {
                Some(commit) => Break(loaded(commit.clone())),
                None => Continue(Task::ListCommits),
            },
            Task::WriteSnapshots(commit) => {
                world.snapshots.extend(commit.new_snapshots().map(|new| (new.file.clone(), commit.as_snapshot())));
                let write = CommitWrite::new(commit.number);
                Continue(Task::WriteCommit(commit, write))
            }
            Task::WriteCommit(commit, mut write) => match write.step().clone() {
                Step::Ask(request) => {
                    write.answer(world.perform(&request, &commit));
                    Continue(Task::WriteCommit(commit, write))
                }
                Step::End(verdict) => Break(Event::CommitWritten(verdict)),
            },
            Task::RunBatch(order) => {
                let finished = readers::run_batch(*order, world).map(Box::new);
                let result = if world.chance(0.01) { Err(unavailable!("the batch has failed")) } else { finished };
                Continue(Task::Answer(Event::BatchEnded(result)))
            }
            Task::AwaitPublisher(lane, attempt) => match attempt.get() {
                Attempt::UnderWay => Continue(Task::AwaitPublisher(lane, attempt)),
                Attempt::Failed => Break(Event::Published { lane, outcome: Err(unavailable!("no answer").into()) }),
                Attempt::Done => Break(Event::Published { lane, outcome: Ok(Default::default()) }),
            },
            Task::Acknowledge(offset) if world.is_group_down => Continue(Task::Acknowledge(offset)),
            Task::Acknowledge(offset) => {
                world.group_offset = offset.unwrap_or(world.group_offset);
                Break(Event::Acknowledged)
            }
            Task::ListFiles(commit) => {
                let mut log: Vec<String> = world.files.keys().cloned().collect();
                log.extend(world.snapshots.keys().cloned());
                let garbage = commit.garbage(&log, &world.pins(&commit));
                log.retain(|file| file.starts_with(layout::LOG) && !garbage.contains(file));
                Continue(Task::DeleteFiles { garbage, log })
            }
            Task::DeleteFiles { garbage, log } => {
                world.files.retain(|file, _| !garbage.contains(file));
                world.snapshots.retain(|file, _| !garbage.contains(file));
                Break(Event::Swept(log))
            }
            Task::Answer(event) => Break(event),
        }
    }
}
