//! Hands committed deliveries to executors, one at a time in each lane.
//!
//! An executor fences a lane once for each lease. The lease rises when the lane moves to another executor, and after
//! every attempt that fails: its outcome is unknown, so the next one has to fence and read the lane's marker again.

use std::{collections::BTreeMap, time::Duration};

use weir_checkpoint::commit::{Ledger, Preparation};
use weir_protocol::{
    Backoff,
    wire::{PublishRequest, publish_request},
};

use super::{Command, Lane};
use crate::exec::Peer;

const BETWEEN_ATTEMPTS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

#[derive(Debug, Default)]
struct LaneState {
    lease: u64,
    /// The executor that has the lease.
    holder: Option<Peer>,
    under_way: Option<Attempt>,
}

#[derive(Debug)]
struct Attempt {
    request: PublishRequest,
    rows: u64,
    backoff: Backoff,
}

#[derive(Debug, Default)]
pub(super) struct Publisher {
    lanes: BTreeMap<Lane, LaneState>,
}

pub(super) struct Delivered {
    pub sequence: u64,
    pub rows: u64,
}

impl Publisher {
    /// Starts the deliveries that can start now.
    pub fn start(&mut self, ledger: &Ledger, peers: &[Peer]) -> Vec<Command> {
        if peers.is_empty() {
            return Vec::new();
        }
        let mut commands = Vec::new();
        for (sink, delivery) in ledger.publishable() {
            let lane = self.lanes.entry(Lane { sink: sink.to_owned(), number: delivery.lane }).or_default();
            if lane.under_way.is_some() {
                continue;
            }
            let peer = &peers[delivery.lane as usize % peers.len()];
            if lane.holder.replace(peer.clone()).as_ref() != Some(peer) {
                lane.lease += 1;
            }
            let request = PublishRequest {
                epoch: ledger.committed().epoch,
                checkpoint: ledger.committed().identity.id.clone(),
                sink: sink.to_owned(),
                lane: delivery.lane,
                lease: lane.lease,
                sequence: delivery.sequence,
                parts: delivery.parts.iter().map(|part| part.file.clone()).collect(),
                largest_part_bytes: delivery.parts.iter().map(|part| part.bytes).max().unwrap_or(0),
                bytes: delivery.parts.iter().map(|part| part.bytes).sum(),
                preparation: delivery.preparation.clone().map(|preparation| match preparation {
                    Preparation::Merge(file) => publish_request::Preparation::MergeInto(file),
                    Preparation::Write(file) => publish_request::Preparation::WriteInto(file),
                }),
            };
            commands.push(Command::Publish { peer: peer.clone(), request: request.clone(), delay: Duration::ZERO });
            let rows = delivery.parts.iter().filter(|_| delivery.preparation.is_none()).map(|part| part.rows).sum();
            lane.under_way = Some(Attempt { request, rows, backoff: BETWEEN_ATTEMPTS });
        }
        commands
    }

    pub fn retry(&mut self, lane: &Lane) -> Option<Command> {
        let lane = self.lanes.get_mut(lane)?;
        let attempt = lane.under_way.as_mut()?;
        lane.lease += 1;
        let request = PublishRequest { lease: lane.lease, ..attempt.request.clone() };
        Some(Command::Publish { peer: lane.holder.clone()?, request, delay: attempt.backoff.delay() })
    }

    pub fn finish(&mut self, lane: &Lane) -> Option<Delivered> {
        let attempt = self.lanes.get_mut(lane)?.under_way.take()?;
        Some(Delivered { sequence: attempt.request.sequence, rows: attempt.rows })
    }

    pub fn involves(&self, reader: &str) -> bool {
        let mut busy = self.lanes.values().filter(|lane| lane.under_way.is_some());
        busy.any(|lane| lane.holder.as_ref().is_some_and(|holder| holder.reader == reader))
    }
}
