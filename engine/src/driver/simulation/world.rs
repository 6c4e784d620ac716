//! The store, the sources and the sinks, and what must hold of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use weir_checkpoint::{
    commit::{Commit, Found, LANES, Pins, Reply, Request, StepState},
    layout,
};
use weir_protocol::{Millis, Timestamp, wire::BlockId};

use super::{Harm, Sabotage};

/// Records below `REPLAYABLE` are offsets of a topic. The rest arrive from a socket, one to a block, through the log.
pub(super) const REPLAYABLE: u64 = 50;
const RECORDS: u64 = 60;
const STEP: Millis = Millis(15);

pub(super) const KAFKA: &str = "kafka";
pub(super) const SOCKET: &str = "socket";
pub(super) const SEEN: &str = "seen";
pub(super) const TOPIC: &str = "topic";
pub(super) const FILES: &str = "files";

/// A lane, as the broker knows it.
#[derive(Clone, Copy, Default)]
pub(super) struct BrokerLane {
    /// Rises with each fence.
    pub holder: u64,
    pub marker: u64,
}

pub(super) struct World {
    pub random: Rng,
    pub is_faulty: bool,
    pub now: Timestamp,
    pub sabotage: Sabotage,
    pub commits: BTreeMap<u64, Commit>,
    /// Requests that timed out, and are still on their way.
    late: Vec<Commit>,
    /// Staged parts, logged blocks and runs of state, with their records.
    pub files: BTreeMap<String, Vec<u64>>,
    /// By file.
    pub snapshots: BTreeMap<String, Commit>,
    /// How many blocks the socket has given.
    pub logged: u64,
    pub group_offset: u64,
    pub is_group_down: bool,
    pub lanes: [BrokerLane; LANES as usize],
    pub topic: Vec<u64>,
    /// By the delivery that names the file.
    pub folder: BTreeMap<u64, Vec<u64>>,
}

pub(super) fn block(sequence: u64) -> BlockId {
    BlockId { source: SOCKET.into(), incarnation: "a".into(), sequence }
}

impl World {
    pub fn new(random: Rng, sabotage: Sabotage) -> Self {
        Self {
            random,
            is_faulty: true,
            now: Timestamp::UNIX_EPOCH,
            sabotage,
            commits: BTreeMap::new(),
            late: Vec::new(),
            files: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            logged: 0,
            group_offset: 0,
            is_group_down: false,
            lanes: Default::default(),
            topic: Vec::new(),
            folder: BTreeMap::new(),
        }
    }

    /// Whether a fault of this likelihood strikes.
    pub fn chance(&mut self, likelihood: f64) -> bool {
        self.is_faulty && self.random.f64() < likelihood
    }

    pub fn tick(&mut self) {
        self.now = self.now + STEP;
        if !self.late.is_empty() && (!self.is_faulty || self.chance(0.02)) {
            let commit = self.late.swap_remove(0);
            self.create(&commit);
        }
        if REPLAYABLE + self.logged < RECORDS && (!self.is_faulty || self.chance(0.01)) {
            self.files.insert(layout::block(layout::LOG, &block(self.logged)), vec![REPLAYABLE + self.logged]);
            self.logged += 1;
        }
        self.is_group_down = self.is_faulty && self.is_group_down != self.chance(0.003);
    }

    fn create(&mut self, commit: &Commit) -> bool {
        let is_free = self.sabotage == Sabotage::CreateIfAbsent || !self.commits.contains_key(&commit.number);
        if is_free {
            self.commits.insert(commit.number, commit.clone());
        }
        is_free
    }

    pub fn perform(&mut self, request: &Request, commit: &Commit) -> Reply {
        if self.chance(0.05) {
            if *request == Request::Create {
                self.late.push(commit.clone());
            }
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
                let is_visible = |number: &u64| self.sabotage != Sabotage::DriverFence || *number <= commit.number;
                Reply::Listed(self.commits.keys().copied().filter(is_visible).collect())
            }
            Request::Delete(numbers) => {
                self.commits.retain(|number, _| !numbers.contains(number));
                Reply::Done
            }
        };
        if self.chance(0.05) { Reply::Unsure } else { reply }
    }

    /// For each sink, the first record that it lacks.
    fn first_missing(&self) -> Result<[(&'static str, u64); 2], Harm> {
        let of = |sink, records: &mut dyn Iterator<Item = &u64>| {
            let mut seen = 0_u64;
            for &record in records {
                if seen & 1 << record != 0 {
                    return Err(Harm::Duplicated { sink, record });
                }
                seen |= 1 << record;
            }
            Ok((sink, u64::from(seen.trailing_ones())))
        };
        Ok([of(TOPIC, &mut self.topic.iter())?, of(FILES, &mut self.folder.values().flatten())?])
    }

    fn check_all_before(&self, end: u64) -> Result<(), Harm> {
        match self.first_missing()?.into_iter().find(|(_, record)| *record < end) {
            Some((sink, record)) => Err(Harm::Lost { sink, record }),
            None => Ok(()),
        }
    }

    /// Holds at every step: no record is published twice, and none is acknowledged before it is published.
    pub fn check(&self) -> Result<(), Harm> {
        self.check_snapshots().and_then(|()| self.check_all_before(self.group_offset))
    }

    pub fn pins(&self, commit: &Commit) -> Pins {
        let mut pins = Pins::default();
        for snapshot in commit.snapshots.iter().filter(|_| self.sabotage != Sabotage::Pins) {
            match self.snapshots.get(&snapshot.file) {
                Some(kept) => pins.files.extend(kept.state_files().map(str::to_owned)),
                None => pins.all_until = pins.all_until.max(Some(snapshot.made_by)),
            }
        }
        pins
    }

    fn check_snapshots(&self) -> Result<(), Harm> {
        let is_whole = |file: &String| {
            let kept = self.snapshots.get(file)?;
            let runs = kept.state_files().map(|run| self.files.get(run)).collect::<Option<Vec<_>>>()?;
            let from_topic = runs.into_iter().flatten().filter(|record| **record < REPLAYABLE).count();
            let offset = kept.sources.get(KAFKA).and_then(|source| source.offsets.values().next()).unwrap_or(&0);
            (from_topic as i64 == *offset).then_some(())
        };
        let mut listed = self.commits.values().next_back().into_iter().flat_map(|newest| &newest.snapshots);
        let broken = listed.find(|snapshot| is_whole(&snapshot.file).is_none());
        broken.map_or(Ok(()), |broken| Err(Harm::SnapshotBroken { name: broken.name.clone() }))
    }

    /// Whether the only files are the runs that the newest commit names, and those have every record once.
    fn holds_only_the_state(&self) -> bool {
        let state = self.commits.values().next_back().and_then(|commit| commit.states.get(SEEN));
        let mut runs = state.map(StepState::files).unwrap_or_default();
        runs.sort_unstable();
        let mut records: Vec<u64> = self.files.values().flatten().copied().collect();
        records.sort_unstable();
        self.files.keys().eq(runs) && records.into_iter().eq(0..RECORDS)
    }

    /// Everything is published and acknowledged, and the store holds nothing but the state, and commits without output.
    pub fn is_finished(&self) -> bool {
        self.group_offset == REPLAYABLE
            && self.holds_only_the_state()
            && self.check_all_before(RECORDS).is_ok()
            && self.commits.values().all(|commit| commit.outputs.is_empty())
    }

    pub fn why_unfinished(&self) -> Harm {
        self.check_all_before(RECORDS).err().unwrap_or_else(|| Harm::NeverFinished {
            group_offset: self.group_offset,
            files: self.files.keys().cloned().collect(),
            commits: self.commits.values().map(|commit| (commit.number, !commit.outputs.is_empty())).collect(),
        })
    }
}
