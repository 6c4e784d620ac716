//! The store, the sources and the sinks, and the publishers that write to the sinks.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use fastrand::Rng;

use super::Sabotage;
use crate::{
    commit::{Commit, Delivery, Found, LANES, LaneStep, LaneWrite, Reply, Request},
    layout,
    wire::BlockId,
};

/// Records below `REPLAYABLE` are offsets of a topic. The rest arrive one to a block, through the log.
pub(super) const REPLAYABLE: u64 = 40;
pub(super) const RECORDS: u64 = 50;
pub(super) const TOPIC: &str = "topic";
pub(super) const FILES: &str = "files";

#[derive(Clone, Copy, Default)]
struct Lane {
    holder: u64,
    marker: u64,
}

pub(super) struct World {
    pub random: Rng,
    pub faulty: bool,
    pub now_ms: i64,
    sabotage: Sabotage,
    pub commits: BTreeMap<u64, Commit>,
    /// Requests that timed out, and are still on their way.
    late: Vec<Commit>,
    /// Staged parts and logged blocks, with their records.
    pub files: BTreeMap<String, Vec<u64>>,
    logged: u64,
    group_offset: u64,
    /// The sinks or the group have changed since the last check.
    changed: bool,
    lanes: [Lane; LANES as usize],
    topic: Vec<u64>,
    folder: BTreeMap<u64, Vec<u64>>,
}

pub(super) fn block(sequence: u64) -> BlockId {
    BlockId { source: "socket".into(), incarnation: "a".into(), sequence }
}

impl World {
    pub fn new(random: Rng, sabotage: Sabotage) -> Self {
        Self {
            random,
            faulty: true,
            now_ms: 0,
            sabotage,
            commits: BTreeMap::new(),
            late: Vec::new(),
            files: BTreeMap::new(),
            logged: 0,
            group_offset: 0,
            changed: false,
            lanes: Default::default(),
            topic: Vec::new(),
            folder: BTreeMap::new(),
        }
    }

    /// Whether a fault of this likelihood strikes.
    pub fn chance(&mut self, likelihood: f64) -> bool {
        self.faulty && self.random.f64() < likelihood
    }

    pub fn tick(&mut self) {
        self.now_ms += 1;
        if !self.late.is_empty() && (!self.faulty || self.chance(0.02)) {
            let commit = self.late.swap_remove(0);
            self.create(&commit);
        }
        if REPLAYABLE + self.logged < RECORDS && (!self.faulty || self.chance(0.02)) {
            self.files.insert(layout::block(layout::LOG, &block(self.logged)), vec![REPLAYABLE + self.logged]);
            self.logged += 1;
        }
    }

    fn create(&mut self, commit: &Commit) -> bool {
        let is_free = self.sabotage == Sabotage::CreateIfAbsent || !self.commits.contains_key(&commit.number);
        self.commits.extend(is_free.then(|| (commit.number, commit.clone())));
        is_free
    }

    pub fn perform(&mut self, request: &Request, commit: &Commit) -> Reply {
        if self.chance(0.05) {
            self.late.extend((*request == Request::Create).then(|| commit.clone()));
            return Reply::Unsure;
        }
        let reply = match request {
            Request::Create if self.create(commit) => Reply::Done,
            Request::Create => Reply::Unsure,
            Request::ReadBack => Reply::Read(match self.commits.get(&commit.number) {
                Some(found) if found == commit => Found::Ours,
                Some(_) => Found::Another,
                None => Found::Nothing,
            }),
            Request::List => {
                let visible = |number: &u64| self.sabotage != Sabotage::DriverFence || *number <= commit.number;
                Reply::Listed(self.commits.keys().copied().filter(visible).collect())
            }
            Request::Delete(numbers) => {
                self.commits.retain(|number, _| !numbers.contains(number));
                Reply::Done
            }
        };
        if self.chance(0.05) { Reply::Unsure } else { reply }
    }

    pub fn acknowledge(&mut self, offset: u64) {
        (self.group_offset, self.changed) = (offset, true);
    }

    fn outputs(&self) -> [(&str, Vec<u64>); 2] {
        [(TOPIC, self.topic.clone()), (FILES, self.folder.values().flatten().copied().collect())]
    }

    /// Holds at every step.
    pub fn check(&mut self) -> Result<(), String> {
        if !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        for (sink, records) in self.outputs() {
            let seen = records.iter().fold(0_u64, |seen, record| seen | 1 << record);
            if seen.count_ones() as usize != records.len() {
                return Err(format!("a record is doubled in {sink}: {records:?}"));
            }
            if u64::from(seen.trailing_ones()) < self.group_offset {
                return Err(format!("record {} is acknowledged, and lost to {sink}", seen.trailing_ones()));
            }
        }
        Ok(())
    }

    /// Everything is published and acknowledged, and the store holds one commit and nothing else.
    pub fn is_finished(&self) -> bool {
        self.group_offset == REPLAYABLE
            && self.files.is_empty()
            && self.outputs().iter().all(|(_, records)| records.len() as u64 == RECORDS)
            && self.commits.values().all(|commit| commit.outputs.is_empty())
    }

    pub fn describe(&self) -> String {
        let lost = |(sink, records): (&str, Vec<u64>)| {
            let missing: BTreeSet<u64> = (0..RECORDS).filter(|record| !records.contains(record)).collect();
            (!missing.is_empty()).then(|| format!("{sink} lost {missing:?}; "))
        };
        format!(
            "{}the store holds {:?}",
            self.outputs().into_iter().filter_map(lost).collect::<String>(),
            self.files.keys()
        )
    }
}

/// A lane as one executor holds it, with the number under which the broker knows the holder.
pub(super) type Hold = (LaneWrite, u64);

/// How a publication ended, for the driver to pick up.
#[derive(Clone, Copy)]
pub(super) enum Errand {
    UnderWay,
    Failed,
    Done(Hold),
}

/// It goes on when its driver has died.
pub(super) struct Publisher {
    pub sink: String,
    pub delivery: Delivery,
    pub hold: Hold,
    pub errand: Rc<Cell<Errand>>,
    /// The staged records, once they are read.
    pub records: Option<Vec<u64>>,
}

impl Publisher {
    /// Returns whether it has more to do.
    pub fn step(&mut self, world: &mut World) -> bool {
        let outcome = if world.chance(0.03) { Errand::Failed } else { self.advance(world) };
        self.errand.set(if world.chance(0.03) { Errand::Failed } else { outcome });
        matches!(self.errand.get(), Errand::UnderWay)
    }

    fn advance(&mut self, world: &mut World) -> Errand {
        let (sequence, (write, holder)) = (self.delivery.sequence, &mut self.hold);
        let lane = &mut world.lanes[self.delivery.lane as usize];
        let step = match self.sink.as_str() {
            TOPIC => write.step(sequence),
            _ if world.folder.contains_key(&sequence) => LaneStep::Done,
            _ => LaneStep::Transact,
        };
        world.changed |= step == LaneStep::Transact;
        match (step, &self.records) {
            (LaneStep::Fence, _) => {
                lane.holder += 1;
                *holder = lane.holder;
                write.fenced();
            }
            (LaneStep::ReadMarker, _) => {
                write.marker_is(if world.sabotage == Sabotage::MarkerCheck { 0 } else { lane.marker })
            }
            (LaneStep::Transact, None) => {
                let parts: Option<Vec<Vec<u64>>> =
                    self.delivery.parts.iter().map(|part| world.files.get(&part.file).cloned()).collect();
                let Some(parts) = parts else { return Errand::Failed };
                self.records = Some(parts.concat());
            }
            (LaneStep::Transact, Some(records)) if self.sink == FILES => {
                drop(world.folder.insert(sequence, records.clone()))
            }
            (LaneStep::Transact, Some(_)) if lane.holder != *holder && world.sabotage != Sabotage::LaneFence => {
                return Errand::Failed;
            }
            (LaneStep::Transact, Some(records)) => {
                world.topic.extend(records);
                lane.marker = sequence;
                write.marker_is(sequence);
            }
            (LaneStep::Done, _) => return Errand::Done(self.hold),
        }
        Errand::UnderWay
    }
}
