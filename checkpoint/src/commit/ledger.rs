//! What a driver has committed, and what it will commit next.

use std::collections::{BTreeMap, HashSet, VecDeque};

use weir_protocol::{Millis, Timestamp};

use super::{
    Commit, Delivery, Order, Outbox, Part, Preparation, RollPolicy, SnapshotPolicy, Sources, States,
    rolls::{self, Dispatch, MOST_OPEN_PARTS},
};

/// Past either of these, no more output is staged until some is committed and published.
const MOST_WAITING_PARTS: usize = 2 * MOST_OPEN_PARTS;
const MOST_WAITING_ROLLS: usize = 8;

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
    /// By sink that writes a table: the staged bytes that are likely to give a file of the policy's size.
    roll_bytes: BTreeMap<String, u64>,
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
        let (unacknowledged, wave_starts, roll_bytes) = Default::default();
        let mut ledger = Self { policies, committed: last, draft, unacknowledged, wave_starts, roll_bytes };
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
            let policy = self.policies.get(&sink);
            let connector = policy.map(|policy| policy.connector.clone()).unwrap_or_default();
            let outbox = self.draft.outputs.entry(sink).or_insert(Outbox { connector, ..Outbox::default() });
            outbox.has_rows |= policy.is_some_and(|policy| policy.stages_rows);
            outbox.open.push(part);
        }
    }

    /// This part, and those after it, are to be published only after their sink's earlier parts, whatever the lanes.
    /// It is for a sink that rolls with every commit. A table's parts keep their order anyway.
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
        let roll_time = |(sink, outbox): (&String, &Outbox)| {
            let policy = self.policies.get(sink).filter(|policy| policy.interval > Millis::ZERO)?;
            rolls::time(policy, self.roll_bytes.get(sink).copied(), outbox)
        };
        self.draft.outputs.iter().filter_map(roll_time).min()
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
            let mut dispatch = Dispatch { commit: *number, now, last_delivery, outbox };
            if policy.order == Order::Table {
                dispatch.outbox.open.iter().for_each(|part| _ = self.wave_starts.remove(&part.file));
                dispatch.merge_small_parts();
            }
            let due = rolls::time(policy, self.roll_bytes.get(sink).copied(), dispatch.outbox);
            if roll_all || policy.interval == Millis::ZERO || due.is_some_and(|due| due <= now) {
                dispatch.roll(policy, &mut self.wave_starts);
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

    /// What may be published or prepared now, by sink: at most one delivery in each lane.
    pub fn publishable(&self) -> Vec<(&str, &Delivery)> {
        let mut ready = Vec::new();
        for (sink, outbox) in &self.draft.outputs {
            let is_table = self.policies.get(sink).is_some_and(|policy| policy.order == Order::Table);
            let free = if is_table { rolls::free_in_table(outbox) } else { rolls::oldest_wave(outbox) };
            let mut lanes = HashSet::new();
            let committed = free.into_iter().filter(|delivery| delivery.commit <= self.committed.number);
            let first_in_lane = committed.filter(|delivery| lanes.insert(delivery.lane));
            ready.extend(first_in_lane.map(|delivery| (sink.as_str(), delivery)));
        }
        ready
    }

    /// Learns how well a table's rows compress, from a delivery whose largest partition has given `file_bytes`.
    pub fn measure(&mut self, sink: &str, sequence: u64, file_bytes: u64) {
        let mut deliveries = self.draft.outputs.get(sink).into_iter().flat_map(|outbox| &outbox.deliveries);
        if let Some(delivery) = deliveries.find(|delivery| delivery.sequence == sequence)
            && let (Some(Preparation::Write(_)), Some(policy)) = (&delivery.preparation, self.policies.get(sink))
        {
            let staged = delivery.parts.iter().map(|part| part.bytes).sum();
            self.roll_bytes.insert(sink.to_owned(), rolls::bytes_for_file(policy.size, staged, file_bytes));
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::{Identity, Progress};

    fn ledger(interval: Millis) -> Ledger {
        let identity = Identity { id: "id".into(), namespace: "ns".into(), name: "job".into() };
        let policy =
            RollPolicy { connector: "file".into(), interval, size: 10_000, order: Order::Any, stages_rows: false };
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
        let policy = RollPolicy {
            connector: "kafka".into(),
            interval: Millis::ZERO,
            size: 3,
            order: Order::ByLane,
            stages_rows: false,
        };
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

    fn table(interval: Millis, size: u64) -> Ledger {
        let mut ledger = ledger(interval);
        let policy = RollPolicy { connector: "delta".into(), interval, size, order: Order::Table, stages_rows: true };
        ledger.policies.insert("out".into(), policy);
        ledger
    }

    /// Stages 200 parts a second for five minutes, and does the deliveries in any order, with sweeps in between.
    #[test]
    fn a_table_gets_one_commit_a_roll_with_its_parts_in_order() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut ledger = table(Millis(60_000), 1 << 30);
        let mut files: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        let mut commits: Vec<Vec<u64>> = Vec::new();
        let mut acknowledged = 0;
        for second in 0..320 {
            let now = Timestamp(second * 1_000);
            let ids = (second as u64 * 200..).take(if second < 300 { 200 } else { 0 });
            let part = |id| {
                let file = crate::layout::staged(1, second as u64 + 1);
                files.insert(file.clone(), vec![id]);
                ("out".to_owned(), Part { file, rows: 1, bytes: 100, lane: 0, staged_at: now, commit: 0 })
            };
            ledger.record(second as u64 + 1, now, at((second + 1).min(300)), ids.map(part).collect());
            let earlier = ledger.committed().clone();
            let commit = ledger.propose(now, second == 300);
            ledger.confirm(commit);
            while (ledger.is_congested() || second >= 300 || random.u8(..4) > 0)
                && let Some(delivery) = random.choice(ledger.publishable()).map(|(_, delivery)| delivery.clone())
            {
                let rows: Vec<u64> = delivery.parts.iter().flat_map(|part| files[&part.file].clone()).collect();
                match &delivery.preparation {
                    Some(preparation) => drop(files.insert(preparation.file().to_owned(), rows)),
                    None => commits.push(rows),
                }
                ledger.published(delivery.sequence);
            }
            for garbage in earlier.garbage(&files.keys().cloned().collect::<Vec<_>>(), &Default::default()) {
                files.remove(&garbage);
            }
            acknowledged = ledger.take_acknowledgeable().map_or(acknowledged, |sources| sources["in"].offsets["0"]);
            assert!(acknowledged as usize * 200 <= commits.iter().map(Vec::len).sum());
        }
        assert_eq!((commits.len(), acknowledged, files.len()), (5, 300, 0));
        assert!(commits.concat().into_iter().eq(0..60_000));
    }

    #[test]
    fn rolls_of_a_table_are_written_side_by_side_and_grow_until_their_files_have_the_size() {
        let mut ledger = table(Millis(600_000), 10_000);
        (1..=6).for_each(|second| run_batch(&mut ledger, second, 4_000));
        let writes: Vec<Delivery> = ledger.publishable().into_iter().map(|(_, delivery)| delivery.clone()).collect();
        assert_eq!(writes.iter().map(|write| (write.lane, write.parts.len())).collect::<Vec<_>>(), [(0, 3), (1, 3)]);
        ledger.measure("out", writes[1].sequence, 3_000);
        ledger.published(writes[1].sequence);
        assert_eq!(ledger.publishable().len(), 1, "the second commit waits for the first");
        (7..=15).for_each(|second| run_batch(&mut ledger, second, 4_000));
        assert!(ledger.has_open_parts());
        run_batch(&mut ledger, 16, 4_000);
        assert!(!ledger.has_open_parts() && ledger.committed().version() == 3);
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
