//! How a sink's open parts become deliveries, and in which order those are done.
//!
//! A table's roll is two deliveries. Any executor writes its files, beside those of other rolls, and one lane commits
//! them in order.

use std::collections::HashSet;

use weir_protocol::{Millis, Timestamp};

use super::{Delivery, Outbox, Part, Preparation};
use crate::layout;

/// Lanes are fixed, so that a publisher finds its marker whatever the number of readers.
pub const LANES: u32 = 8;
/// A table's commits wait behind no write.
const COMMIT_LANE: u32 = LANES;
/// Every commit lists the open parts, so this many force a roll.
pub(super) const MOST_OPEN_PARTS: usize = 1_000;
/// From this many on, a table's small parts are merged, so that short batches force no roll.
const MERGED_FROM_PARTS: usize = 250;
const LEAST_PARTS_IN_MERGE: usize = 8;
const MOST_MERGED_BYTES: u64 = 8 << 20;
/// A table's roll stages at most this many times the size of its files, however well they compress.
const MOST_COMPRESSION: u64 = 8;

/// When a sink's open parts become deliveries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RollPolicy {
    /// The kind of sink.
    pub connector: String,
    /// Zero rolls with every commit.
    pub interval: Millis,
    /// The size that forces a roll, and the most that one delivery holds. For a table, that of its files.
    pub size: u64,
    pub order: Order,
    /// Whether its parts hold plain rows.
    pub stages_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Parts stay in the lane that staged them, which keeps their order.
    ByLane,
    /// The parts of all lanes are published together.
    Any,
    /// Each roll is one commit of a table.
    Table,
}

/// When the open parts must roll. `bytes` takes the place of the policy's size.
pub(super) fn time(policy: &RollPolicy, bytes: Option<u64>, outbox: &Outbox) -> Option<Timestamp> {
    let oldest = outbox.open.first()?.staged_at;
    let open: u64 = outbox.open.iter().map(|part| part.bytes).sum();
    let full = open >= bytes.unwrap_or(policy.size) || outbox.open.len() >= MOST_OPEN_PARTS;
    Some(if full { Timestamp::MIN } else { oldest + policy.interval })
}

/// What to stage for a file of `size`, if `staged` bytes have given one of `file_bytes`.
pub(super) fn bytes_for_file(size: u64, staged: u64, file_bytes: u64) -> u64 {
    let compression = staged as f64 / file_bytes.max(1) as f64;
    (size as f64 * compression.clamp(1.0, MOST_COMPRESSION as f64)) as u64
}

pub(super) fn oldest_wave(outbox: &Outbox) -> Vec<&Delivery> {
    let mut waves = outbox.deliveries.chunk_by(|one, next| (one.commit, one.wave) == (next.commit, next.wave));
    waves.next().into_iter().flatten().collect()
}

/// The oldest delivery, and each preparation whose parts have been made.
pub(super) fn free_in_table(outbox: &Outbox) -> Vec<&Delivery> {
    let mut unmade = HashSet::new();
    let mut free = Vec::new();
    for (place, delivery) in outbox.deliveries.iter().enumerate() {
        let has_parts = delivery.parts.iter().all(|part| !unmade.contains(part.file.as_str()));
        if place == 0 || has_parts && delivery.preparation.is_some() {
            free.push(delivery);
        }
        unmade.extend(delivery.preparation.as_ref().map(Preparation::file));
    }
    free
}

/// Adds one commit's deliveries to an outbox.
pub(super) struct Dispatch<'a> {
    pub commit: u64,
    pub now: Timestamp,
    pub last_delivery: &'a mut u64,
    pub outbox: &'a mut Outbox,
}

impl Dispatch<'_> {
    pub fn roll(&mut self, policy: &RollPolicy, wave_starts: &mut HashSet<String>) {
        let open = std::mem::take(&mut self.outbox.open);
        if open.is_empty() {
            return;
        }
        if policy.order == Order::Table {
            let list = self.prepare(open, Preparation::Write);
            let sequence = self.next_sequence();
            return self.add(sequence, COMMIT_LANE, 0, vec![list], None);
        }
        let keeps_lanes = policy.order == Order::ByLane;
        for (parts, wave) in waves(open, wave_starts).into_iter().zip(0..) {
            for parts in group(parts, policy.size, keeps_lanes) {
                let sequence = self.next_sequence();
                let lane = if keeps_lanes { parts[0].lane } else { (sequence % u64::from(LANES)) as u32 };
                self.add(sequence, lane, wave, parts, None);
            }
        }
    }

    pub fn merge_small_parts(&mut self) {
        if self.outbox.open.len() < MERGED_FROM_PARTS {
            return;
        }
        for parts in group(std::mem::take(&mut self.outbox.open), MOST_MERGED_BYTES, false) {
            let is_worthwhile = parts.len() >= LEAST_PARTS_IN_MERGE;
            let parts = if is_worthwhile { vec![self.prepare(parts, Preparation::Merge)] } else { parts };
            self.outbox.open.extend(parts);
        }
    }

    /// Returns the part that takes the place of these.
    fn prepare(&mut self, parts: Vec<Part>, preparation: fn(String) -> Preparation) -> Part {
        let sequence = self.next_sequence();
        let file = layout::prepared(self.commit, sequence);
        let sum = |of: fn(&Part) -> u64| parts.iter().map(of).sum();
        // The first is the oldest, by which positions are acknowledged.
        let made =
            Part { file: file.clone(), rows: sum(|part| part.rows), bytes: sum(|part| part.bytes), ..parts[0].clone() };
        let load = |lane: &u32| self.outbox.deliveries.iter().filter(|delivery| delivery.lane == *lane).count();
        let lane = (0..LANES).min_by_key(load).unwrap_or(0);
        self.add(sequence, lane, 0, parts, Some(preparation(file)));
        made
    }

    /// Following the clock keeps sequences above the markers even after a restore from a backup.
    fn next_sequence(&mut self) -> u64 {
        *self.last_delivery = (*self.last_delivery + 1).max(self.now.0.max(0) as u64);
        *self.last_delivery
    }

    fn add(&mut self, sequence: u64, lane: u32, wave: u32, parts: Vec<Part>, preparation: Option<Preparation>) {
        self.outbox.deliveries.push(Delivery { sequence, lane, commit: self.commit, wave, parts, preparation });
    }
}

/// Splits parts where waves begin. Waves that all lie in one lane keep their order anyway, and stay together.
fn waves(parts: Vec<Part>, starts: &mut HashSet<String>) -> Vec<Vec<Part>> {
    let mut waves: Vec<Vec<Part>> = Vec::new();
    for wave in parts.chunk_by(|_, next| !starts.contains(&next.file)) {
        match waves.last_mut() {
            Some(last) if last.iter().chain(wave).all(|part| part.lane == wave[0].lane) => last.extend_from_slice(wave),
            _ => waves.push(wave.to_vec()),
        }
    }
    for part in &parts {
        starts.remove(&part.file);
    }
    waves
}

/// Splits parts into groups of up to `size`, in order. No group is empty.
fn group(mut parts: Vec<Part>, size: u64, keeps_lanes: bool) -> Vec<Vec<Part>> {
    if keeps_lanes {
        parts.sort_by_key(|part| part.lane);
    }
    let mut groups: Vec<Vec<Part>> = Vec::new();
    let mut bytes = 0;
    for part in parts {
        bytes += part.bytes;
        match groups.last_mut() {
            Some(group) if bytes <= size && (!keeps_lanes || group[0].lane == part.lane) => group.push(part),
            _ => {
                bytes = part.bytes;
                groups.push(vec![part]);
            }
        }
    }
    groups
}
