//! What a driver has committed, and what it will commit next.

use std::collections::{BTreeMap, HashSet, VecDeque};

use weir_protocol::{Millis, Timestamp};

use super::{Commit, Delivery, Outbox, Part, SnapshotPolicy, Sources, States};

/// Lanes are fixed, so that a publisher finds its marker whatever the number of readers.
pub const LANES: u32 = 8;
/// Every commit lists the open parts, so this many force a roll.
const MOST_OPEN_PARTS: usize = 1_000;
/// Past either of these, no more output is staged until some is committed and published.
const MOST_WAITING_PARTS: usize = 2 * MOST_OPEN_PARTS;
const MOST_WAITING_ROLLS: usize = 8;

/// When a sink's open parts become deliveries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RollPolicy {
    /// The kind of sink.
    pub connector: String,
    /// Zero rolls with every commit.
    pub interval: Millis,
    /// The size that forces a roll, and the most that one delivery holds.
    pub size: u64,
    /// Whether parts stay in the lane that staged them, which keeps their order. Otherwise all are merged.
    pub keeps_lanes: bool,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    policies: BTreeMap<String, RollPolicy>,
    committed: Commit,
    /// The last proposal, with all that has happened since.
    draft: Commit,
    /// Positions that are committed, and whose output may not be published yet.
    unacknowledged: VecDeque<(u64, Sources)>,
    /// The files of the open parts that begin a wave.
    wave_starts: HashSet<String>,
}

impl Ledger {
    /// Begins an epoch after `last`, and returns the commit that must be written first.
    ///
    /// Open parts roll, so that no delivery mixes the parts of two versions of a job.
    pub fn begin(
        last: Commit,
        writer: &str,
        sources: Sources,
        policies: BTreeMap<String, RollPolicy>,
        now: Timestamp,
    ) -> (Self, Commit) {
        let mut draft = Commit { epoch: last.number + 1, writer: writer.to_owned(), sources, ..last.clone() };
        // An outbox that was emptied just before a rollback would count as unpublished, and hold up a drain for ever.
        draft.outputs.retain(|_, outbox| outbox.parts().next().is_some());
        let mut ledger =
            Self { policies, committed: last, draft, unacknowledged: VecDeque::new(), wave_starts: HashSet::new() };
        let commit = ledger.propose(now, true);
        (ledger, commit)
    }

    pub fn committed(&self) -> &Commit {
        &self.committed
    }

    /// The last commit, less what has been published since: where a new epoch starts.
    pub fn into_last(self) -> Commit {
        let Self { mut committed, draft, .. } = self;
        let unpublished: HashSet<u64> =
            draft.outputs.values().flat_map(|outbox| &outbox.deliveries).map(|delivery| delivery.sequence).collect();
        for outbox in committed.outputs.values_mut() {
            outbox.deliveries.retain(|delivery| unpublished.contains(&delivery.sequence));
        }
        committed
    }

    /// Notes a batch that has finished, with the positions after it and the output that it staged, by sink.
    pub fn record(&mut self, batch: u64, time: Timestamp, sources: Sources, parts: Vec<(String, Part)>) {
        self.draft.batch = batch;
        self.draft.batch_time = time;
        self.draft.sources = sources;
        for (sink, part) in parts {
            let connector = self.policies.get(&sink).map(|policy| policy.connector.clone()).unwrap_or_default();
            self.draft.outputs.entry(sink).or_insert(Outbox { connector, ..Outbox::default() }).open.push(part);
        }
    }

    /// This part, and those after it, are to be published only after their sink's earlier parts, whatever the lanes.
    /// It is for a sink that rolls with every commit.
    pub fn begin_wave_at(&mut self, part: &Part) {
        self.wave_starts.insert(part.file.clone());
    }

    /// Notes the windows and keyed state that the batch last recorded has left.
    pub fn record_states(&mut self, states: States) {
        self.draft.states = states;
    }

    /// Has the next commit take the snapshots that are due, and let go of the others.
    pub fn tend_snapshots(&mut self, policy: &SnapshotPolicy, now: Timestamp) {
        policy.apply(&mut self.draft.snapshots, now);
    }

    /// Whether a commit would change anything. The passing of empty batches does not count.
    pub fn has_changes(&self) -> bool {
        let draft = &self.draft;
        let committed = &self.committed;
        (&draft.sources, &draft.outputs, &draft.states, &draft.snapshots)
            != (&committed.sources, &committed.outputs, &committed.states, &committed.snapshots)
    }

    /// When open parts must next roll, for their age or their amount.
    pub fn next_roll(&self) -> Option<Timestamp> {
        let rolling = self.draft.outputs.iter().filter_map(|(sink, outbox)| Some((self.policies.get(sink)?, outbox)));
        rolling
            .filter(|(policy, _)| policy.interval > Millis::ZERO)
            .filter_map(|(policy, outbox)| roll_time(policy, outbox))
            .min()
    }

    pub fn has_open_parts(&self) -> bool {
        self.draft.outputs.values().any(|outbox| !outbox.open.is_empty())
    }

    pub fn has_unpublished(&self) -> bool {
        !self.draft.outputs.is_empty()
    }

    /// Whether so much output waits that no further batch may start.
    pub fn is_congested(&self) -> bool {
        self.draft.outputs.values().any(|outbox| {
            let rolls: HashSet<u64> = outbox.deliveries.iter().map(|delivery| delivery.commit).collect();
            rolls.len() >= MOST_WAITING_ROLLS || outbox.parts().count() >= MOST_WAITING_PARTS
        })
    }

    /// The next commit. Only one may be under way, and it must end in [`Self::confirm`] or in the driver's exit.
    pub fn propose(&mut self, now: Timestamp, roll_all: bool) -> Commit {
        self.draft.number = self.committed.number + 1;
        self.draft.fix_snapshots();
        let Commit { number, outputs, last_delivery, .. } = &mut self.draft;
        for (sink, outbox) in outputs {
            outbox.open.iter_mut().filter(|part| part.commit == 0).for_each(|part| part.commit = *number);
            let Some(policy) = self.policies.get(sink) else { continue };
            if !roll_all && policy.interval > Millis::ZERO && roll_time(policy, outbox).is_none_or(|due| due > now) {
                continue;
            }
            let waves = waves(std::mem::take(&mut outbox.open), &mut self.wave_starts);
            for (parts, wave) in waves.into_iter().zip(0..) {
                for parts in group(parts, policy) {
                    // Following the clock keeps sequences above the markers even after a restore from a backup.
                    *last_delivery = (*last_delivery + 1).max(now.0.max(0) as u64);
                    let lane =
                        if policy.keeps_lanes { parts[0].lane } else { (*last_delivery % u64::from(LANES)) as u32 };
                    outbox.deliveries.push(Delivery { sequence: *last_delivery, lane, commit: *number, wave, parts });
                }
            }
        }
        self.draft.clone()
    }

    /// The proposal is in the store, and no later commit was.
    pub fn confirm(&mut self, commit: Commit) {
        // Positions behind which no new output waits can stand in for the ones before them.
        if !commit.parts().any(|part| part.commit == commit.number)
            && let Some(last) = self.unacknowledged.back_mut()
        {
            last.1 = commit.sources.clone();
        } else {
            self.unacknowledged.push_back((commit.number, commit.sources.clone()));
        }
        self.committed = commit;
    }

    /// What may be published now, by sink: the first delivery of each lane, from the oldest wave that has any.
    pub fn publishable(&self) -> Vec<(&str, &Delivery)> {
        let mut ready = Vec::new();
        for (sink, outbox) in &self.draft.outputs {
            let Some(oldest) = outbox.deliveries.first().filter(|first| first.commit <= self.committed.number) else {
                continue;
            };
            let mut lanes = HashSet::new();
            let is_as_old = |delivery: &&Delivery| (delivery.commit, delivery.wave) == (oldest.commit, oldest.wave);
            let deliveries = outbox.deliveries.iter().take_while(is_as_old);
            ready.extend(
                deliveries.filter(|delivery| lanes.insert(delivery.lane)).map(|delivery| (sink.as_str(), delivery)),
            );
        }
        ready
    }

    pub fn published(&mut self, sequence: u64) {
        self.draft.outputs.retain(|_, outbox| {
            outbox.deliveries.retain(|delivery| delivery.sequence != sequence);
            outbox.parts().next().is_some()
        });
    }

    /// How many commits' positions it holds for [`Self::take_acknowledgeable`].
    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.len()
    }

    /// The newest positions whose output is all published, once each. A job that starts from them loses nothing.
    pub fn take_acknowledgeable(&mut self) -> Option<Sources> {
        let waiting = self.draft.parts().map(|part| part.commit).filter(|commit| *commit > 0).min();
        let done = self.unacknowledged.iter().take_while(|(number, _)| waiting.is_none_or(|first| *number < first));
        let done = done.count();
        self.unacknowledged.drain(..done).next_back().map(|(_, sources)| sources)
    }
}

fn roll_time(policy: &RollPolicy, outbox: &Outbox) -> Option<Timestamp> {
    let oldest = outbox.open.first()?.staged_at;
    let bytes: u64 = outbox.open.iter().map(|part| part.bytes).sum();
    let full = bytes >= policy.size || outbox.open.len() >= MOST_OPEN_PARTS;
    Some(if full { Timestamp::MIN } else { oldest + policy.interval })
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

/// Splits parts into deliveries, in order. No group is empty.
fn group(mut parts: Vec<Part>, policy: &RollPolicy) -> Vec<Vec<Part>> {
    if policy.keeps_lanes {
        parts.sort_by_key(|part| part.lane);
    }
    let mut groups: Vec<Vec<Part>> = Vec::new();
    let mut bytes = 0;
    for part in parts {
        bytes += part.bytes;
        match groups.last_mut() {
            Some(group) if bytes <= policy.size && (!policy.keeps_lanes || group[0].lane == part.lane) => {
                group.push(part)
            }
            _ => {
                bytes = part.bytes;
                groups.push(vec![part]);
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::{Identity, Progress};

    fn ledger(interval: Millis) -> Ledger {
        let identity = Identity { id: "id".into(), namespace: "ns".into(), name: "job".into() };
        let policy = RollPolicy { connector: "file".into(), interval, size: 10_000, keeps_lanes: false };
        let (mut ledger, first) =
            Ledger::begin(Commit::origin(identity), "w", at(0), [("out".into(), policy)].into(), Timestamp::UNIX_EPOCH);
        ledger.confirm(first);
        ledger
    }

    fn at(offset: i64) -> Sources {
        [("in".into(), Progress { offsets: [("0".into(), offset)].into(), ..Progress::default() })].into()
    }

    fn run_batch(ledger: &mut Ledger, second: i64, bytes: u64) {
        let part =
            Part { file: second.to_string(), rows: 1, bytes, lane: 0, staged_at: Timestamp(second * 1_000), commit: 0 };
        ledger.record(second as u64, Timestamp(second * 1_000), at(second), vec![("out".into(), part)]);
        let commit = ledger.propose(Timestamp(second * 1_000), false);
        ledger.confirm(commit);
    }

    #[test]
    fn empty_batches_give_nothing_to_commit() {
        let mut ledger = ledger(Millis::ZERO);
        ledger.record(1, Timestamp(1_000), at(0), Vec::new());
        assert!(!ledger.has_changes());
    }

    #[test]
    fn parts_roll_by_time_and_positions_wait_for_their_output() {
        let mut ledger = ledger(Millis(60_000));
        assert_eq!(ledger.take_acknowledgeable(), Some(at(0)));
        (1..=60).for_each(|second| run_batch(&mut ledger, second, 1));
        assert!(ledger.publishable().is_empty());
        (61..=62).for_each(|second| run_batch(&mut ledger, second, 1));
        let delivery = ledger.publishable()[0].1.clone();
        assert_eq!((delivery.parts.len(), ledger.take_acknowledgeable()), (61, None));
        ledger.published(delivery.sequence);
        assert_eq!(ledger.take_acknowledgeable(), Some(at(61)));
    }

    #[test]
    fn size_forces_a_roll_and_bounds_each_delivery() {
        let mut ledger = ledger(Millis(60_000));
        (1..=3).for_each(|second| run_batch(&mut ledger, second, 4_000));
        let sizes: Vec<usize> = ledger.publishable().iter().map(|(_, delivery)| delivery.parts.len()).collect();
        assert_eq!(sizes, [2, 1]);
    }

    /// Publishes rounds of parts in random lanes, in any order that the ledger allows. Returns each part's round.
    fn publish_rounds(random: &mut fastrand::Rng, has_waves: bool) -> Vec<u64> {
        let mut ledger = ledger(Millis::ZERO);
        let policy = RollPolicy { connector: "kafka".into(), interval: Millis::ZERO, size: 3, keeps_lanes: true };
        ledger.policies.insert("out".into(), policy);
        for round in 0..20 {
            let readers = random.u32(1..4);
            let part = |index: u32| {
                let file = format!("{round}-{index}");
                let lane = index % readers;
                Part { file, rows: round, bytes: 1, lane, staged_at: Timestamp::UNIX_EPOCH, commit: 0 }
            };
            if has_waves {
                ledger.begin_wave_at(&part(0));
            }
            ledger.record(
                round,
                Timestamp::UNIX_EPOCH,
                at(0),
                (0..5).map(|index| ("out".into(), part(index))).collect(),
            );
            if round % 5 == 4 {
                let commit = ledger.propose(Timestamp::UNIX_EPOCH, false);
                ledger.confirm(commit);
            }
        }
        assert!(ledger.wave_starts.is_empty());
        let mut rounds = Vec::new();
        while let Some(delivery) = random.choice(ledger.publishable()).map(|(_, delivery)| delivery.clone()) {
            rounds.extend(delivery.parts.iter().map(|part| part.rows));
            ledger.published(delivery.sequence);
            // Another driver knows only what is stored.
            let policies = ledger.policies.clone();
            let stored = serde_json::to_vec(&ledger.into_last()).unwrap();
            let (next, first) =
                Ledger::begin(serde_json::from_slice(&stored).unwrap(), "w", at(0), policies, Timestamp::UNIX_EPOCH);
            ledger = next;
            ledger.confirm(first);
        }
        assert_eq!(rounds.len(), 100);
        rounds
    }

    #[test]
    fn waves_are_published_in_order_through_restarts_and_lanes_alone_are_not() {
        let mut random = fastrand::Rng::with_seed(4);
        assert!((0..10).all(|_| publish_rounds(&mut random, true).is_sorted()));
        assert!(!publish_rounds(&mut random, false).is_sorted());
    }

    #[test]
    fn too_many_parts_force_a_roll_and_then_stop_intake() {
        let mut ledger = ledger(Millis(i64::from(u32::MAX)));
        (1..=MOST_OPEN_PARTS as i64).for_each(|second| run_batch(&mut ledger, second, 1));
        assert!(!ledger.has_open_parts() && !ledger.is_congested());
        (1..=MOST_OPEN_PARTS as i64).for_each(|second| run_batch(&mut ledger, 1_000 + second, 1));
        assert!(ledger.is_congested());
    }
}
