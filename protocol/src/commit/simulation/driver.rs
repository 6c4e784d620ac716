//! A driver's shell around the pure parts, cut into single requests.

use std::{cell::Cell, collections::BTreeMap, rc::Rc};

use super::world::{Errand, FILES, Hold, Publisher, REPLAYABLE, TOPIC, World, block};
use crate::{
    commit::{
        Commit, CommitWrite, Consumed, Identity, LANES, Ledger, Part, Progress, RollPolicy, Sources, Step, Verdict,
    },
    layout,
};

pub(super) struct Driver {
    writer: String,
    /// It has committed an epoch, and so must exit if it is superseded.
    established: bool,
    state: State,
}

enum State {
    Listing,
    Reading(Option<u64>),
    InEpoch(Box<Epoch>),
}

/// The next offset of the topic, and the next block of the log.
type Position = (u64, u64);
/// A sink, and one of its lanes.
type Lane = (String, u32);

struct Epoch {
    ledger: Ledger,
    number: u64,
    writing: Option<(Commit, CommitWrite)>,
    batch: u64,
    position: Position,
    /// A batch whose output is staged, with the position after it.
    running: Option<(Position, Vec<(String, Part)>)>,
    errands: BTreeMap<Lane, (u64, Rc<Cell<Errand>>)>,
    holds: BTreeMap<Lane, Hold>,
    acknowledging: Option<u64>,
    /// A sweep's commit, and then what it is still to delete.
    sweeping: Option<(Commit, Option<Vec<String>>)>,
}

fn sources((offset, next): Position) -> Sources {
    let topic = Progress { offsets: [("0".into(), offset as i64)].into(), ..Progress::default() };
    let socket = Progress { blocks: [("a".into(), Consumed { next, at_ms: 0 })].into(), ..Progress::default() };
    [("kafka".into(), topic), ("socket".into(), socket)].into()
}

fn position(sources: &Sources) -> Position {
    sources.get("kafka").map_or((0, 0), |topic| (topic.offsets["0"] as u64, sources["socket"].blocks["a"].next))
}

impl Driver {
    pub fn new(number: usize) -> Self {
        Self { writer: number.to_string(), established: false, state: State::Listing }
    }

    fn begin(&mut self, last: Commit, world: &World) {
        let policy =
            |interval_ms, keeps_lanes| RollPolicy { connector: String::new(), interval_ms, size: 6, keeps_lanes };
        let policies = [(TOPIC.into(), policy(0, true)), (FILES.into(), policy(60, false))].into();
        let (batch, position) = (last.batch, position(&last.sources));
        let (ledger, commit) = Ledger::begin(last, &self.writer, sources(position), policies, world.now_ms);
        self.state = State::InEpoch(Box::new(Epoch {
            ledger,
            number: commit.epoch,
            writing: Some((commit.clone(), CommitWrite::new(commit.number))),
            batch,
            position,
            running: None,
            errands: BTreeMap::new(),
            holds: BTreeMap::new(),
            acknowledging: None,
            sweeping: None,
        }));
    }

    /// Returns whether the driver lives on.
    pub fn step(&mut self, world: &mut World, started: &mut Vec<Publisher>) -> bool {
        match std::mem::replace(&mut self.state, State::Listing) {
            State::Listing => self.state = State::Reading(world.commits.keys().next_back().copied()),
            State::Reading(None) => {
                self.begin(
                    Commit::origin(Identity { id: self.writer.clone(), namespace: String::new(), name: String::new() }),
                    world,
                );
            }
            State::Reading(Some(number)) => {
                if let Some(commit) = world.commits.get(&number) {
                    self.begin(commit.clone(), world);
                }
            }
            // A reader is lost.
            State::InEpoch(epoch) if epoch.writing.is_none() && world.chance(0.01) => {
                self.begin(epoch.ledger.into_last(), world)
            }
            State::InEpoch(mut epoch) => {
                if epoch.step(world, started) == Some(Verdict::Superseded) {
                    return !self.established;
                }
                self.established |= epoch.has_begun();
                self.state = State::InEpoch(epoch);
            }
        }
        true
    }
}

impl Epoch {
    fn has_begun(&self) -> bool {
        self.ledger.committed().number >= self.number
    }

    fn step(&mut self, world: &mut World, started: &mut Vec<Publisher>) -> Option<Verdict> {
        match if self.has_begun() { world.random.u8(..8) } else { 0 } {
            0..=3 => return self.commit(world),
            4 => self.run_batch(world),
            5 => self.publish(world, started),
            6 => match self.acknowledging.take() {
                Some(offset) => world.acknowledge(offset),
                None => self.acknowledging = self.ledger.take_acknowledgeable().map(|sources| position(&sources).0),
            },
            _ => self.sweep(world),
        }
        None
    }

    fn commit(&mut self, world: &mut World) -> Option<Verdict> {
        let Some((commit, mut write)) = self.writing.take() else {
            if self.ledger.has_changes() || self.ledger.next_roll_ms().is_some_and(|due| due <= world.now_ms) {
                let commit = self.ledger.propose(world.now_ms, false);
                self.writing = Some((commit.clone(), CommitWrite::new(commit.number)));
            }
            return None;
        };
        match write.step().clone() {
            Step::Ask(request) => {
                write.answer(world.perform(&request, &commit));
                self.writing = Some((commit, write));
            }
            Step::End(Verdict::Committed) => self.ledger.confirm(commit),
            Step::End(superseded) => return Some(superseded),
        }
        None
    }

    /// Each batch takes another amount, and runs on another number of readers, so a replay never looks the same.
    fn run_batch(&mut self, world: &mut World) {
        if let Some((position, parts)) = self.running.take() {
            self.position = position;
            return self.ledger.record(self.batch, world.now_ms, sources(position), parts);
        }
        if self.ledger.is_congested() {
            return;
        }
        self.batch += 1;
        let (offset, next) = self.position;
        let until = (offset + world.random.u64(..4)).min(REPLAYABLE);
        let logged = world.files.get(&layout::block(layout::LOG, &block(next))).cloned().unwrap_or_default();
        let records: Vec<u64> = (offset..until).chain(logged.iter().copied()).collect();
        let readers = world.random.usize(1..12);
        let mut parts = Vec::new();
        for (sink, share) in
            [TOPIC, FILES].into_iter().flat_map(|sink| records.chunks(2).map(move |share| (sink, share)))
        {
            let (file, lane) = (layout::staged(self.number, self.batch), world.random.usize(..readers) as u32 % LANES);
            world.files.insert(file.clone(), share.to_vec());
            let rows = share.len() as u64;
            parts.push((sink.to_owned(), Part { file, rows, bytes: rows, lane, staged_ms: world.now_ms, commit: 0 }));
        }
        self.running = Some(((until, next + logged.len() as u64), parts));
    }

    fn publish(&mut self, world: &mut World, started: &mut Vec<Publisher>) {
        for (lane, (sequence, errand)) in
            self.errands.extract_if(.., |_, (_, errand)| !matches!(errand.get(), Errand::UnderWay))
        {
            if let Errand::Done(hold) = errand.get() {
                self.ledger.published(sequence);
                self.holds.insert(lane, hold);
            }
        }
        for (sink, delivery) in self.ledger.publishable() {
            let lane = (sink.to_owned(), delivery.lane);
            if !self.errands.contains_key(&lane) {
                // Rescaling moves the lane to an executor that does not hold it.
                let hold = self.holds.remove(&lane).filter(|_| !world.chance(0.2)).unwrap_or_default();
                let errand = Rc::new(Cell::new(Errand::UnderWay));
                self.errands.insert(lane, (delivery.sequence, errand.clone()));
                started.push(Publisher {
                    sink: sink.to_owned(),
                    delivery: delivery.clone(),
                    hold,
                    errand,
                    records: None,
                });
            }
        }
    }

    fn sweep(&mut self, world: &mut World) {
        self.sweeping = match self.sweeping.take() {
            None => Some((self.ledger.committed().clone(), None)),
            Some((commit, None)) => {
                let garbage = commit.garbage(&world.files.keys().cloned().collect::<Vec<_>>());
                Some((commit, Some(garbage)))
            }
            Some((_, Some(garbage))) => {
                world.files.retain(|file, _| !garbage.contains(file));
                None
            }
        };
    }
}
