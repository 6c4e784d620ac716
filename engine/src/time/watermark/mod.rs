//! How far event time has come in a step's sources. It does no I/O, and is told the time.
//!
//! Each partition that is not idle has a mark: the latest time that it has credibly reached. The watermark follows the
//! lowest mark, and never goes back.
//!
//! With marks of 10:00 and 10:07 it follows 10:00, however fast the second partition goes on. Only once the first is
//! idle does it follow 10:07.

mod partition;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use weir_checkpoint::commit::Marks;
use weir_crds::IdleTimeout;
use weir_protocol::{Millis, Timestamp};

use self::partition::Partition;

/// No mark is further ahead of the clock than this.
pub const CLOCK_SKEW: Millis = Millis::seconds(1);
/// A partition is idle after this long unless its source says otherwise, and never within so few batches.
const IDLE_AFTER: Millis = Millis::seconds(10);
const IDLE_BATCHES: i64 = 3;
/// A partition is not held back for being ahead by less than this.
const LEAST_LEAD: Millis = Millis::seconds(60);
/// Stands for partitions that are not known yet.
const UNKNOWN: &str = "";

/// What a source still holds, as seen after the batch was cut.
#[derive(Clone, Debug)]
pub enum SourceLag {
    Listed(Vec<PartitionLag>),
    /// Its partitions are its connections, which are known only by their records.
    Unlisted {
        connections: usize,
        /// It is throttled or in trouble, so silence does not mean that it has nothing.
        is_stalled: bool,
    },
    Unreachable,
}

#[derive(Clone, Debug, Default)]
pub struct PartitionLag {
    pub name: String,
    /// In offsets: what is left, and what the batch took.
    pub unread: u64,
    pub taken: u64,
    /// For a file that is read to its end: how long ago it was written. Unlike a Kafka partition, it is not expected to
    /// have more.
    pub finished_for: Option<Millis>,
    /// It is read up to its source's `endAt`.
    pub has_ended: bool,
}

impl PartitionLag {
    /// What the next two batches will clear is only on its way.
    fn is_catching_up(&self) -> bool {
        self.unread > 2 * self.taken + 100
    }
}

/// When a source's quiet partitions stop holding the watermark.
#[derive(Clone, Copy, Debug)]
pub struct Idleness {
    timeout: Option<IdleTimeout>,
    /// A partition that has had nothing for this long is quiet.
    quiet_after: Millis,
}

impl Idleness {
    pub fn new(timeout: Option<IdleTimeout>, interval: Millis) -> Self {
        let asked = match timeout {
            Some(IdleTimeout::After(span)) => span.into(),
            Some(IdleTimeout::Never) | None => IDLE_AFTER,
        };
        Self { timeout, quiet_after: asked.max(interval * IDLE_BATCHES) }
    }
}

/// What one batch has shown of one source.
pub struct Seen<'a> {
    pub source: &'a str,
    pub idleness: Idleness,
    pub lag: &'a SourceLag,
    /// The times of the last records of each partition that had any, in their order, as the executors sent them.
    pub times: Vec<(&'a str, &'a [i64])>,
    /// The first times of some files that have unread records, and seem to be in order.
    pub openings: Vec<(&'a str, Timestamp)>,
    /// Some such files whose first records are out of order.
    pub disordered: Vec<&'a str>,
}

impl Seen<'_> {
    fn listed(&self) -> &[PartitionLag] {
        if let SourceLag::Listed(listed) = self.lag { listed } else { &[] }
    }

    fn has_ended(&self) -> bool {
        !self.listed().is_empty() && self.listed().iter().all(|listed| listed.has_ended)
    }

    fn is_flowing(&self) -> bool {
        !self.times.is_empty() || self.listed().iter().any(|listed| listed.unread > 0)
    }

    fn has_backlog_in(&self, partition: &str) -> bool {
        match self.lag {
            SourceLag::Listed(listed) => {
                listed.iter().any(|listed| listed.name == partition && listed.is_catching_up())
            }
            SourceLag::Unlisted { is_stalled, .. } => *is_stalled,
            SourceLag::Unreachable => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// By a clock that never steps, from any origin. Idleness is measured on it.
    pub steady: Millis,
    /// `None` under a virtual clock, to which no record is in the future.
    pub wall: Option<Timestamp>,
}

/// A source and a partition.
pub type PartitionId = (String, String);

/// The least mark of a step's sources.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Least {
    pub mark: Option<Timestamp>,
    /// `None` while all partitions are idle.
    pub holder: Option<PartitionId>,
    pub standstill: Option<Standstill>,
}

/// Why the holder's mark does not move, where that is not for a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standstill {
    /// Its whole source is silent, and has no `idleTimeout`.
    SilentSource,
    /// It is quiet, and its source has `idleTimeout: Never`.
    NeverIdle,
    FutureRecords,
}

/// When a source last had records, and when it last did after a pause.
#[derive(Clone, Copy, Debug)]
struct Activity {
    heard_at: Millis,
    resumed_at: Option<Millis>,
}

#[derive(Clone, Debug, Default)]
pub struct Watermark {
    partitions: BTreeMap<PartitionId, Partition>,
    sources: BTreeMap<String, Activity>,
    /// The least of the marks that partitions have reached by their own records. One that wakes starts here.
    front: Option<Timestamp>,
    /// The highest mark so far.
    latest: Option<Timestamp>,
    /// When any partition last had records.
    heard_at: Option<Millis>,
    /// The mark of the slowest partition that is catching up.
    slowest: Option<Timestamp>,
    /// When the steady clock began, by the wall clock of the first batch.
    steady_origin: Option<Timestamp>,
}

impl Watermark {
    pub fn restore(stored: &Marks) -> Self {
        let partitions = stored.partitions.iter().flat_map(|(source, marks)| {
            marks.iter().map(|(name, mark)| {
                let partition = Partition::at(*mark);
                ((source.clone(), name.clone()), partition)
            })
        });
        Self { partitions: partitions.collect(), front: stored.front, latest: stored.latest, ..Self::default() }
    }

    pub fn marks(&self) -> Marks {
        // Marks on loan are not stored, since every unread file has one. After a restart they are lent anew, from here.
        let front = self.partitions.values().map(|partition| partition.mark).min().unwrap_or(self.front);
        let mut marks = Marks { front, latest: self.latest.max(self.front), ..Marks::default() };
        for ((source, name), partition) in self.partitions.iter().filter(|(_, partition)| partition.is_own) {
            marks.partitions.entry(source.clone()).or_default().extend(partition.mark.map(|mark| (name.clone(), mark)));
        }
        marks
    }

    /// Time goes on by the clock if something `waits` for it, and all partitions are idle by their `idleTimeout`.
    pub fn advance(&mut self, seen: &[Seen<'_>], moment: Moment, waits: bool) -> Least {
        let now = moment.steady;
        let present = self.present(moment);
        self.partitions.retain(|(source, _), _| seen.iter().any(|seen| seen.source == source));
        self.forget_marks_after(present.saturating_add(CLOCK_SKEW));
        for seen in seen {
            self.hear(seen, now, present);
            self.wake_unread(seen, now);
            self.follow_replay(seen, now, present);
            self.note_activity(seen, now);
        }
        for partition in self.partitions.values_mut() {
            partition.believe_what_has_come_true(self.front, present);
            self.heard_at = self.heard_at.max(Some(*partition.heard_at.get_or_insert(now)));
            self.latest = self.latest.max(partition.own_mark());
        }
        for seen in seen {
            self.release_idle(seen, now, present);
        }

        let flows = waits && seen.iter().all(|seen| matches!(seen.idleness.timeout, Some(IdleTimeout::After(_))));
        let quiet = match self.heard_at {
            Some(heard_at) if flows => now - heard_at,
            _ => Millis::ZERO,
        };
        let flowing = self.latest.map(|latest| (latest + quiet).min(present.max(latest)));
        self.front = self.partitions.values().filter_map(Partition::own_mark).min().or(flowing.max(self.front));
        self.least(seen, now)
    }

    /// A wall clock that steps back does not put records in the future that would have been in the past without it.
    fn present(&mut self, Moment { steady, wall }: Moment) -> Timestamp {
        let Some(wall) = wall else { return Timestamp::MAX };
        let origin = *self.steady_origin.get_or_insert(wall - steady);
        wall.max(origin + steady)
    }

    /// Such marks come from a clock that was ahead, or from a checkpoint that an earlier release wrote.
    fn forget_marks_after(&mut self, limit: Timestamp) {
        self.front.take_if(|front| *front > limit);
        self.latest.take_if(|latest| *latest > limit);
        for partition in self.partitions.values_mut().filter(|partition| partition.mark > Some(limit)) {
            partition.borrow_mark(self.front);
        }
    }

    fn hear(&mut self, seen: &Seen<'_>, now: Millis, present: Timestamp) {
        let front = self.front;
        let has_unread = |name: &str| seen.listed().iter().any(|listed| listed.name == name && listed.unread > 0);
        for name in seen.disordered.iter().filter(|name| has_unread(name)) {
            self.wake(seen.source, name, now).is_disordered = true;
        }
        for (name, times) in &seen.times {
            let partition = self.wake(seen.source, name, now);
            partition.is_disordered = partition.is_disordered && has_unread(name);
            if partition.is_disordered {
                continue;
            }
            partition.hear(times, front, now, present);
            if partition.has_been_in_future_for(seen.idleness.quiet_after, now) && !seen.has_backlog_in(name) {
                partition.stop_waiting(front, present - seen.idleness.quiet_after);
            }
        }
    }

    /// A partition is not quiet while it has unread records, or may have.
    fn wake_unread(&mut self, seen: &Seen<'_>, now: Millis) {
        let is_first = !self.sources.contains_key(seen.source);
        for listed in seen.listed() {
            if listed.unread > 0 || is_first && listed.finished_for.is_none() {
                self.wake(seen.source, &listed.name, now);
            }
        }
        let (expected, is_blind) = match seen.lag {
            SourceLag::Listed(_) => (1, false),
            SourceLag::Unlisted { connections, is_stalled } => (*connections, *is_stalled && seen.times.is_empty()),
            SourceLag::Unreachable => (1, true),
        };
        if is_blind {
            self.partitions_of(seen.source).for_each(|partition| partition.wake(now));
            self.wake(seen.source, UNKNOWN, now);
        } else if self.known(seen.source).count() >= expected.max(1) {
            self.partitions.remove(&(seen.source.to_owned(), UNKNOWN.to_owned()));
        } else if is_first {
            self.wake(seen.source, UNKNOWN, now);
        }
    }

    /// In a backlog of files that are each in order, neither those still to come nor those that are done hold time back.
    fn follow_replay(&mut self, seen: &Seen<'_>, now: Millis, present: Timestamp) {
        let id = |name: &str| (seen.source.to_owned(), name.to_owned());
        for (name, opens_at) in &seen.openings {
            if let Some(partition) = self.partitions.get_mut(&id(name)) {
                partition.opens_at = Some(present.min(*opens_at));
            }
        }
        let mut unread = seen.listed().iter().filter(|listed| listed.unread > 0).peekable();
        let is_in_order = |name: &str| self.partitions.get(&id(name)).is_some_and(|file| file.opens_at.is_some());
        if unread.peek().is_none() || !unread.all(|listed| is_in_order(&listed.name)) {
            return;
        }
        for listed in seen.listed() {
            let Some(file) = self.partitions.get_mut(&id(&listed.name)) else { continue };
            match listed.finished_for {
                Some(quiet_for) => file.heard_at = file.heard_at.min(Some(now - quiet_for)),
                None if !file.is_own => file.borrow_mark(file.mark.max(file.opens_at)),
                None => {}
            }
        }
    }

    /// Without an `idleTimeout`, it is the records of other partitions that make a quiet one idle.
    fn note_activity(&mut self, seen: &Seen<'_>, now: Millis) {
        let quiet_after = seen.idleness.quiet_after;
        let activity =
            self.sources.entry(seen.source.to_owned()).or_insert(Activity { heard_at: now, resumed_at: None });
        if !seen.is_flowing() {
            return;
        }
        if now - activity.heard_at > quiet_after / 2 {
            activity.resumed_at = Some(now);
        }
        activity.heard_at = now;
        // A producer that has stalled does not reach all of its partitions in the same batch.
        let idle_at = activity.resumed_at.map_or(now, |resumed_at| resumed_at + quiet_after);
        for partition in self.partitions_of(seen.source).filter(|partition| partition.is_quiet(quiet_after, now)) {
            partition.idle_at.get_or_insert(idle_at);
        }
    }

    fn release_idle(&mut self, seen: &Seen<'_>, now: Millis, present: Timestamp) {
        let Idleness { timeout, quiet_after } = seen.idleness;
        let has_source_ended = seen.has_ended();
        self.partitions.retain(|(source, _), partition| {
            if source != seen.source || !has_source_ended && !partition.is_quiet(quiet_after, now) {
                return true;
            }
            partition.settle_doubts(self.latest, present);
            self.latest = self.latest.max(partition.own_mark());
            match timeout {
                _ if has_source_ended => false,
                None => partition.idle_at.is_none_or(|idle_at| now < idle_at),
                Some(IdleTimeout::After(_)) => false,
                Some(IdleTimeout::Never) => true,
            }
        });
        if timeout == Some(IdleTimeout::Never) {
            for name in self.gone(seen) {
                self.partitions.remove(&name);
            }
        }
    }

    /// The partitions that the source no longer has: deleted files, dropped topics, and replaced connections.
    fn gone(&self, seen: &Seen<'_>) -> Vec<PartitionId> {
        let mut known: Vec<(&PartitionId, &Partition)> = self.known(seen.source).collect();
        match seen.lag {
            SourceLag::Listed(listed) if !listed.is_empty() => {
                let present: BTreeSet<&String> = listed.iter().map(|listed| &listed.name).collect();
                known.retain(|((_, name), _)| !present.contains(name));
            }
            SourceLag::Unlisted { connections, .. } => {
                known.sort_by_key(|(_, partition)| partition.heard_at);
                known.truncate(known.len().saturating_sub((*connections).max(1)));
            }
            SourceLag::Listed(_) | SourceLag::Unreachable => known.clear(),
        }
        known.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn least(&self, seen: &[Seen<'_>], now: Millis) -> Least {
        let Some((name, partition)) = self.partitions.iter().min_by_key(|(_, partition)| partition.mark) else {
            return Least { mark: self.front, holder: None, standstill: None };
        };
        let standstill = seen.iter().find(|seen| seen.source == name.0).and_then(|seen| {
            let Idleness { timeout, quiet_after } = seen.idleness;
            let is_silent = now - self.sources.get(seen.source)?.heard_at >= quiet_after;
            match timeout {
                None if is_silent && partition.is_quiet(quiet_after, now) => Some(Standstill::SilentSource),
                Some(IdleTimeout::Never) if partition.is_quiet(quiet_after, now) => Some(Standstill::NeverIdle),
                _ if partition.has_been_in_future_for(quiet_after, now) => Some(Standstill::FutureRecords),
                _ => None,
            }
        });
        Least { mark: partition.mark, holder: Some(name.clone()), standstill }
    }

    fn known<'a>(&'a self, source: &'a str) -> impl Iterator<Item = (&'a PartitionId, &'a Partition)> {
        self.partitions.iter().filter(move |((of, name), _)| of == source && name != UNKNOWN)
    }

    fn partitions_of<'a>(&'a mut self, source: &'a str) -> impl Iterator<Item = &'a mut Partition> {
        self.partitions.iter_mut().filter(move |((of, _), _)| of == source).map(|(_, partition)| partition)
    }

    fn wake(&mut self, source: &str, name: &str, now: Millis) -> &mut Partition {
        let new = || Partition::on_loan(self.front);
        let partition = self.partitions.entry((source.to_owned(), name.to_owned())).or_insert_with(new);
        partition.wake(now);
        partition
    }

    /// The partitions that are so far ahead of one with a backlog that reading them would only open more windows.
    pub fn ahead(&mut self, seen: &[Seen<'_>]) -> BTreeSet<PartitionId> {
        let listed = seen.iter().flat_map(|seen| seen.listed().iter().map(|listed| (seen.source, listed)));
        let catching_up = listed.filter(|(_, listed)| listed.is_catching_up());
        let marks =
            catching_up.filter_map(|(source, listed)| self.partitions.get(&(source.to_owned(), listed.name.clone())));
        let Some(slowest) = marks.map(|partition| partition.mark).min() else { return BTreeSet::new() };
        let stride =
            slowest.zip(std::mem::replace(&mut self.slowest, slowest)).map_or(Millis::ZERO, |(now, was)| now - was);
        let limit = slowest.map(|slowest| slowest + LEAST_LEAD.max(stride * 2));
        let ahead = self.partitions.iter().filter(|(_, partition)| partition.is_own && partition.mark > limit);
        ahead.map(|(name, _)| name.clone()).collect()
    }
}
