//! The readers of one driver: their sessions, and the batches that they run.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use weir_checkpoint::{
    commit::{Groups, KeyedFiles, LANES, Part, Shape, SortedRun, States, StepState},
    layout,
};
use weir_connectors::sink::SinkReceipt;
use weir_protocol::{
    Result, Timestamp, data_loss, internal,
    wire::{Block, Empty, Hello, ToDriver, to_driver::Message as Up, to_reader::Message as Down},
};

use super::world::{FILES, REPLAYABLE, SEEN, TOPIC, World, block};
use crate::{
    driver::machine::{BatchOrder, Finished, RangeTaken, SessionEvent, Taken},
    exec::Receipt,
    pipeline::{BatchPlan, Output},
};

pub(super) const PARTITION: &str = "in/0";
/// Three parts fill a file.
const PART_BYTES: u64 = 300 << 10;

#[derive(Default)]
pub(super) struct Readers {
    /// The epoch that each open session was last told of. A reader has an even one for its executor, and the next for
    /// its receiver.
    sessions: BTreeMap<u64, u64>,
    opened: u64,
    reported_blocks: u64,
    /// What the driver has yet to hear, in order.
    pub events: VecDeque<SessionEvent>,
}

impl Readers {
    pub fn act(&mut self, world: &mut World) {
        if self.sessions.is_empty() || self.sessions.len() < 6 && world.chance(0.02) {
            self.join();
        }
        let Some(&session) = world.random.choice(self.sessions.keys()) else { return };
        if world.chance(0.004) {
            self.close(session);
        } else if world.chance(0.006) {
            self.say(session & !1, Up::Leaving(Empty {}));
        } else if self.reported_blocks < world.logged {
            // The driver must find in the log a block whose report is lost.
            let id = Some(block(std::mem::replace(&mut self.reported_blocks, world.logged)));
            self.say(session | 1, Up::Block(Block { id, records: 1, bytes: 1, ..Block::default() }));
        }
    }

    fn join(&mut self) {
        let reader = format!("reader-{}", self.opened);
        for executor_url in [Some(reader.clone()), None] {
            let hello = Hello { reader: reader.clone(), executor_url, ..Hello::default() };
            self.events.push_back(SessionEvent::Opened { session: self.opened, hello });
            self.sessions.insert(self.opened, 0);
            self.opened += 1;
        }
    }

    pub fn close(&mut self, session: u64) {
        for session in [session, session ^ 1] {
            if self.sessions.remove(&session).is_some() {
                self.events.push_back(SessionEvent::Closed { session });
            }
        }
    }

    pub fn obey(&mut self, session: u64, order: Down) {
        match order {
            Down::Epoch(told) if let Some(epoch) = self.sessions.get_mut(&session) => *epoch = told.epoch,
            Down::Stop(_) => self.say(session, Up::Stopped(Empty {})),
            _ => {}
        }
    }

    fn say(&mut self, session: u64, message: Up) {
        if let Some(&epoch) = self.sessions.get(&session) {
            self.events.push_back(SessionEvent::Said { session, message: ToDriver { epoch, message: Some(message) } });
        }
    }
}

/// Each batch takes another amount, and spreads it in another way, so a replay never looks the same.
pub(super) fn run_batch(BatchOrder { plan, inputs, mut state, .. }: BatchOrder, world: &mut World) -> Result<Finished> {
    let mut records = Vec::new();
    let mut taken = Vec::new();
    for input in inputs {
        let before = records.len();
        let ranged = input.ranges.map(|request| {
            let mut progress = request.from;
            let from = progress.offsets.get(PARTITION).map_or(0, |offset| *offset as u64);
            let until = (from + world.random.u64(..4)).min(REPLAYABLE);
            records.extend(from..until);
            progress.offsets.insert(PARTITION.to_owned(), until as i64);
            RangeTaken { progress, records: until - from, held_back: false }
        });
        for queued in &input.blocks {
            let file = layout::block(layout::LOG, &queued.id);
            records.extend(world.files.get(&file).ok_or_else(|| data_loss!("{file} is missing"))?);
        }
        taken.push(Taken { records: (records.len() - before) as u64, rejected: 0, fetching: Duration::ZERO, ranged });
    }

    if !records.is_empty() {
        keep(records.clone(), &plan, &mut state.states, world)?;
    }

    let mut outputs = Vec::new();
    for sink in [TOPIC, FILES] {
        let mut receipts = Vec::new();
        for share in records.chunks(2) {
            let peer = world.random.usize(..plan.peers.len());
            let file = layout::staged(plan.epoch, plan.batch);
            world.files.insert(file.clone(), share.to_vec());
            let rows = share.len() as u64;
            let part =
                Part { file, rows, bytes: PART_BYTES, lane: peer as u32 % LANES, staged_at: world.now, commit: 0 };
            let sink = SinkReceipt { staged: vec![part], ..SinkReceipt::default() };
            receipts.push(Receipt { reader: plan.peers[peer].reader.clone(), sink, files: Vec::new() });
        }
        outputs.push(Output { sink: sink.to_owned(), time: plan.time, receipts });
    }
    Ok(Finished {
        processing: Duration::from_millis(10),
        taken,
        tallies: BTreeMap::new(),
        outputs,
        store: Default::default(),
        timings: Default::default(),
        state,
    })
}

/// Adds the records to the keyed state, in a run that takes the place of some of the newest.
fn keep(mut records: Vec<u64>, plan: &BatchPlan, states: &mut States, world: &mut World) -> Result<()> {
    let blank = || {
        let shape = Shape { key: vec!["value".into()], columns: [("value".into(), "STRING".into())].into() };
        StepState::Keyed(KeyedFiles { shape, ..KeyedFiles::default() })
    };
    let StepState::Keyed(KeyedFiles { manifest, .. }) = states.entry(SEEN.to_owned()).or_insert_with(blank) else {
        return Err(internal!("the state is not keyed"));
    };
    let flush = manifest.next_flush();
    for SortedRun { file, .. } in manifest.runs.split_off(world.random.usize(..=manifest.runs.len())) {
        records.extend(world.files.get(&file).ok_or_else(|| data_loss!("{file} is missing"))?);
    }
    let file = layout::run(plan.epoch, plan.batch);
    world.files.insert(file.clone(), records);
    manifest.runs.push(SortedRun {
        file,
        groups: Groups::ALL,
        groups_written: 128,
        first_position: 0,
        last_position: u32::MAX,
        bytes: 0,
        footer_at: 0,
        level: 0,
        flush,
        next_timer: None,
        newest: Timestamp::UNIX_EPOCH,
    });
    Ok(())
}
