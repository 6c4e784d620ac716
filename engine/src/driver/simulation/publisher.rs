//! An executor's attempt to publish one delivery. It goes on when its driver has died.

use std::{cell::Cell, rc::Rc};

use weir_checkpoint::commit::{LaneStep, LaneWrite};
use weir_protocol::wire::PublishRequest;

use super::{
    Sabotage,
    world::{FILES, World},
};

/// A lane as one executor holds it, for one lease.
#[derive(Clone, Copy, Default)]
pub(super) struct Lease {
    write: LaneWrite,
    /// The number under which the broker knows the holder.
    holder: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    UnderWay,
    Failed,
    Done,
}

pub(super) struct Publisher {
    pub request: PublishRequest,
    pub lease: Rc<Cell<Lease>>,
    /// For the driver to pick up.
    pub attempt: Rc<Cell<Attempt>>,
    /// The staged records, once they are read.
    pub records: Option<Vec<u64>>,
}

impl Publisher {
    /// Makes one request, and returns whether it has more to do.
    pub fn step(&mut self, world: &mut World) -> bool {
        let mut lease = self.lease.get();
        let attempt = if world.chance(0.03) { Attempt::Failed } else { self.advance(&mut lease, world) };
        self.lease.set(lease);
        self.attempt.set(if world.chance(0.03) { Attempt::Failed } else { attempt });
        self.attempt.get() == Attempt::UnderWay
    }

    fn advance(&mut self, lease: &mut Lease, world: &mut World) -> Attempt {
        let sequence = self.request.sequence;
        let is_file = self.request.sink == FILES;
        let lane = &mut world.lanes[self.request.lane as usize];
        let step = match is_file {
            true if world.folder.contains_key(&sequence) => LaneStep::Done,
            true => LaneStep::Transact,
            false => lease.write.step(sequence),
        };
        match (step, &self.records) {
            (LaneStep::Fence, _) => {
                lane.holder += 1;
                lease.holder = lane.holder;
                lease.write.fenced();
            }
            (LaneStep::ReadMarker, _) => {
                lease.write.marker_is(if world.sabotage == Sabotage::MarkerCheck { 0 } else { lane.marker });
            }
            (LaneStep::Transact, None) => {
                let parts: Option<Vec<Vec<u64>>> =
                    self.request.parts.iter().map(|part| world.files.get(part).cloned()).collect();
                let Some(parts) = parts else { return Attempt::Failed };
                self.records = Some(parts.concat());
            }
            (LaneStep::Transact, Some(records)) if is_file => {
                world.folder.insert(sequence, records.clone());
            }
            (LaneStep::Transact, Some(_)) if lane.holder != lease.holder && world.sabotage != Sabotage::LaneFence => {
                return Attempt::Failed;
            }
            (LaneStep::Transact, Some(records)) => {
                world.topic.extend(records);
                lane.marker = sequence;
                lease.write.marker_is(sequence);
            }
            (LaneStep::Done, _) => return Attempt::Done,
        }
        Attempt::UnderWay
    }
}
