//! How far event time has come in a step's sources. It does no I/O, and is told the time.
//!
//! Each partition that is not idle has a mark: the latest time that it has credibly reached.

mod partition;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use weir_crds::IdleTimeout;
use weir_protocol::commit::Marks;

use self::partition::Partition;

/// No mark is further ahead of the clock than this.
pub(super) const CLOCK_SKEW_MS: i64 = 1_000;
/// A partition is idle after this long unless its source says otherwise, and never within so few batches.
const IDLE_MS: i64 = 10_000;
const IDLE_BATCHES: i64 = 3;
/// A partition is not held back for being ahead by less than this.
const LEAST_LEAD_MS: i64 = 60_000;
/// Stands for partitions that are not known yet.
const UNKNOWN: &str = "";

/// What a source still holds, as seen after the batch was cut.
#[derive(Clone, Debug)]
pub enum Standing {
    Listed(Vec<Listed>),
    /// Its partitions are its connections, which are known only by their records.
    Unlisted {
        connections: usize,
        /// It is throttled or in trouble, so silence does not mean that it has nothing.
        is_stalled: bool,
    },
    Unreachable,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    /// In offsets: what is left, and what the batch took.
    pub unread: u64,
    pub taken: u64,
    /// A file that is read to its end. Unlike a Kafka partition, it is not expected to have more.
    pub is_finished: bool,
}

impl Listed {
    /// What the next two batches will clear is only on its way.
    fn is_catching_up(&self) -> bool {
        self.unread > 2 * self.taken + 100
    }
}

/// When a source's quiet partitions stop holding the watermark.
#[derive(Clone, Copy, Debug)]
pub(super) struct Idleness {
    timeout: Option<IdleTimeout>,
    /// A partition that has had nothing for this long is quiet.
    after_ms: i64,
}

impl Idleness {
    pub fn new(timeout: Option<IdleTimeout>, interval_ms: i64) -> Self {
        let asked_ms = match timeout {
            Some(IdleTimeout::After(span)) => span.as_millis(),
            Some(IdleTimeout::Never) | None => IDLE_MS,
        };
        Self { timeout, after_ms: asked_ms.max(IDLE_BATCHES * interval_ms) }
    }
}

/// What one batch has shown of one source.
pub(super) struct Seen<'a> {
    pub source: &'a str,
    pub idleness: Idleness,
    pub standing: &'a Standing,
    /// The times of the last records of each partition that had any, in their order.
    pub times: Vec<(&'a str, &'a [i64])>,
}

impl Seen<'_> {
    fn listed(&self) -> &[Listed] {
        if let Standing::Listed(listed) = self.standing { listed } else { &[] }
    }

    fn is_flowing(&self) -> bool {
        !self.times.is_empty() || self.listed().iter().any(|listed| listed.unread > 0)
    }

    fn has_backlog_in(&self, partition: &str) -> bool {
        match self.standing {
            Standing::Listed(listed) => listed.iter().any(|listed| listed.name == partition && listed.is_catching_up()),
            Standing::Unlisted { is_stalled, .. } => *is_stalled,
            Standing::Unreachable => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// By a clock that never steps, from any origin. Idleness is measured on it.
    pub steady_ms: i64,
    /// `None` under a virtual clock, to which no record is in the future.
    pub wall_ms: Option<i64>,
}

/// A source and a partition.
pub type Name = (String, String);

/// The least mark of a step's sources.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Least {
    pub mark_ms: Option<i64>,
    /// `None` while all partitions are idle.
    pub holder: Option<Name>,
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
    heard_ms: i64,
    resumed_ms: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Watermark {
    partitions: BTreeMap<Name, Partition>,
    sources: BTreeMap<String, Activity>,
    /// The least of the marks that partitions have reached by their own records. One that wakes starts here.
    front_ms: Option<i64>,
    /// The highest mark so far.
    latest_ms: Option<i64>,
    /// When any partition last had records.
    heard_ms: Option<i64>,
    /// The mark of the slowest partition that is catching up.
    slowest_ms: Option<i64>,
    /// The wall clock less the steady one, at the first batch.
    first_offset_ms: Option<i64>,
}

impl Watermark {
    pub(super) fn restore(stored: &Marks) -> Self {
        let partitions = stored.partitions.iter().flat_map(|(source, marks)| {
            marks.iter().map(|(name, mark_ms)| {
                let partition = Partition::at(*mark_ms);
                ((source.clone(), name.clone()), partition)
            })
        });
        Self {
            partitions: partitions.collect(),
            front_ms: stored.front_ms,
            latest_ms: stored.latest_ms,
            ..Self::default()
        }
    }

    pub(super) fn marks(&self) -> Marks {
        // Marks on loan are not stored, since every unread file has one. After a restart they are lent anew, from here.
        let front_ms = self.partitions.values().map(|partition| partition.mark_ms).min().unwrap_or(self.front_ms);
        let mut marks = Marks { front_ms, latest_ms: self.latest_ms.max(self.front_ms), ..Marks::default() };
        for ((source, name), partition) in self.partitions.iter().filter(|(_, partition)| partition.is_own) {
            marks
                .partitions
                .entry(source.clone())
                .or_default()
                .extend(partition.mark_ms.map(|mark| (name.clone(), mark)));
        }
        marks
    }

    /// Time goes on by the clock if something `waits` for it, and all partitions are idle by their `idleTimeout`.
    pub(super) fn advance(&mut self, seen: &[Seen<'_>], moment: Moment, waits: bool) -> Least {
        let (now_ms, present_ms) = (moment.steady_ms, self.present_ms(moment));
        self.partitions.retain(|(source, _), _| seen.iter().any(|seen| seen.source == source));
        self.forget_marks_after(present_ms.saturating_add(CLOCK_SKEW_MS));
        for seen in seen {
            self.hear(seen, now_ms, present_ms);
            self.wake_unread(seen, now_ms);
            self.note_activity(seen, now_ms);
        }
        for partition in self.partitions.values_mut() {
            partition.believe_what_has_come_true(self.front_ms, present_ms);
            self.heard_ms = self.heard_ms.max(Some(*partition.heard_ms.get_or_insert(now_ms)));
            self.latest_ms = self.latest_ms.max(partition.own_mark_ms());
        }
        for seen in seen {
            self.release_idle(seen, now_ms, present_ms);
        }

        let flows = waits && seen.iter().all(|seen| matches!(seen.idleness.timeout, Some(IdleTimeout::After(_))));
        let quiet_ms = self.heard_ms.filter(|_| flows).map_or(0, |heard_ms| now_ms - heard_ms);
        let flowing_ms = self.latest_ms.map(|latest_ms| (latest_ms + quiet_ms).min(present_ms.max(latest_ms)));
        self.front_ms =
            self.partitions.values().filter_map(Partition::own_mark_ms).min().or(flowing_ms.max(self.front_ms));
        self.least(seen, now_ms)
    }

    /// A wall clock that steps back does not put records in the future that would have been in the past without it.
    fn present_ms(&mut self, Moment { steady_ms, wall_ms }: Moment) -> i64 {
        let Some(wall_ms) = wall_ms else { return i64::MAX };
        let offset_ms = *self.first_offset_ms.get_or_insert(wall_ms - steady_ms);
        wall_ms.max(steady_ms + offset_ms)
    }

    /// Such marks come from a clock that was ahead, or from a checkpoint that an earlier release wrote.
    fn forget_marks_after(&mut self, limit_ms: i64) {
        self.front_ms.take_if(|front_ms| *front_ms > limit_ms);
        self.latest_ms.take_if(|latest_ms| *latest_ms > limit_ms);
        for partition in self.partitions.values_mut().filter(|partition| partition.mark_ms > Some(limit_ms)) {
            partition.borrow_mark(self.front_ms);
        }
    }

    fn hear(&mut self, seen: &Seen<'_>, now_ms: i64, present_ms: i64) {
        let front_ms = self.front_ms;
        for (name, times) in &seen.times {
            let partition = self.wake(seen.source, name, now_ms);
            partition.hear(times, front_ms, now_ms, present_ms);
            if partition.has_been_in_future_for(seen.idleness.after_ms, now_ms) && !seen.has_backlog_in(name) {
                partition.stop_waiting(front_ms, present_ms - seen.idleness.after_ms);
            }
        }
    }

    /// A partition is not quiet while it has unread records, or may have.
    fn wake_unread(&mut self, seen: &Seen<'_>, now_ms: i64) {
        let is_first = !self.sources.contains_key(seen.source);
        for listed in seen.listed() {
            if listed.unread > 0 || is_first && !listed.is_finished {
                self.wake(seen.source, &listed.name, now_ms);
            }
        }
        let (expected, is_blind) = match seen.standing {
            Standing::Listed(_) => (1, false),
            Standing::Unlisted { connections, is_stalled } => (*connections, *is_stalled && seen.times.is_empty()),
            Standing::Unreachable => (1, true),
        };
        if is_blind {
            self.partitions_of(seen.source).for_each(|partition| partition.wake(now_ms));
            self.wake(seen.source, UNKNOWN, now_ms);
        } else if self.known(seen.source).count() >= expected.max(1) {
            self.partitions.remove(&(seen.source.to_owned(), UNKNOWN.to_owned()));
        } else if is_first {
            self.wake(seen.source, UNKNOWN, now_ms);
        }
    }

    /// Without an `idleTimeout`, it is the records of other partitions that make a quiet one idle.
    fn note_activity(&mut self, seen: &Seen<'_>, now_ms: i64) {
        let after_ms = seen.idleness.after_ms;
        let activity =
            self.sources.entry(seen.source.to_owned()).or_insert(Activity { heard_ms: now_ms, resumed_ms: None });
        if !seen.is_flowing() {
            return;
        }
        if now_ms - activity.heard_ms > after_ms / 2 {
            activity.resumed_ms = Some(now_ms);
        }
        activity.heard_ms = now_ms;
        // A producer that has stalled does not reach all of its partitions in the same batch.
        let idle_at_ms = activity.resumed_ms.map_or(now_ms, |resumed_ms| resumed_ms + after_ms);
        for partition in self.partitions_of(seen.source).filter(|partition| partition.is_quiet(after_ms, now_ms)) {
            partition.idle_at_ms.get_or_insert(idle_at_ms);
        }
    }

    fn release_idle(&mut self, seen: &Seen<'_>, now_ms: i64, present_ms: i64) {
        let Idleness { timeout, after_ms } = seen.idleness;
        self.partitions.retain(|(source, _), partition| {
            if source != seen.source || !partition.is_quiet(after_ms, now_ms) {
                return true;
            }
            partition.settle_doubts(self.latest_ms, present_ms);
            self.latest_ms = self.latest_ms.max(partition.own_mark_ms());
            match timeout {
                None => partition.idle_at_ms.is_none_or(|idle_at_ms| now_ms < idle_at_ms),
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
    fn gone(&self, seen: &Seen<'_>) -> Vec<Name> {
        let mut known: Vec<(&Name, &Partition)> = self.known(seen.source).collect();
        match seen.standing {
            Standing::Listed(listed) if !listed.is_empty() => {
                let present: BTreeSet<&String> = listed.iter().map(|listed| &listed.name).collect();
                known.retain(|((_, name), _)| !present.contains(name));
            }
            Standing::Unlisted { connections, .. } => {
                known.sort_by_key(|(_, partition)| partition.heard_ms);
                known.truncate(known.len().saturating_sub((*connections).max(1)));
            }
            Standing::Listed(_) | Standing::Unreachable => known.clear(),
        }
        known.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn least(&self, seen: &[Seen<'_>], now_ms: i64) -> Least {
        let Some((name, partition)) = self.partitions.iter().min_by_key(|(_, partition)| partition.mark_ms) else {
            return Least { mark_ms: self.front_ms, holder: None, standstill: None };
        };
        let standstill = seen.iter().find(|seen| seen.source == name.0).and_then(|seen| {
            let Idleness { timeout, after_ms } = seen.idleness;
            let is_silent = now_ms - self.sources.get(seen.source)?.heard_ms >= after_ms;
            match timeout {
                None if is_silent && partition.is_quiet(after_ms, now_ms) => Some(Standstill::SilentSource),
                Some(IdleTimeout::Never) if partition.is_quiet(after_ms, now_ms) => Some(Standstill::NeverIdle),
                _ if partition.has_been_in_future_for(after_ms, now_ms) => Some(Standstill::FutureRecords),
                _ => None,
            }
        });
        Least { mark_ms: partition.mark_ms, holder: Some(name.clone()), standstill }
    }

    fn known<'a>(&'a self, source: &'a str) -> impl Iterator<Item = (&'a Name, &'a Partition)> {
        self.partitions.iter().filter(move |((of, name), _)| of == source && name != UNKNOWN)
    }

    fn partitions_of<'a>(&'a mut self, source: &'a str) -> impl Iterator<Item = &'a mut Partition> {
        self.partitions.iter_mut().filter(move |((of, _), _)| of == source).map(|(_, partition)| partition)
    }

    fn wake(&mut self, source: &str, name: &str, now_ms: i64) -> &mut Partition {
        let new = || Partition::on_loan(self.front_ms);
        let partition = self.partitions.entry((source.to_owned(), name.to_owned())).or_insert_with(new);
        partition.wake(now_ms);
        partition
    }

    /// The partitions that are so far ahead of one with a backlog that reading them would only open more windows.
    pub(super) fn ahead(&mut self, seen: &[Seen<'_>]) -> BTreeSet<Name> {
        let listed = seen.iter().flat_map(|seen| seen.listed().iter().map(|listed| (seen.source, listed)));
        let catching_up = listed.filter(|(_, listed)| listed.is_catching_up());
        let marks =
            catching_up.filter_map(|(source, listed)| self.partitions.get(&(source.to_owned(), listed.name.clone())));
        let Some(slowest_ms) = marks.map(|partition| partition.mark_ms).min() else { return BTreeSet::new() };
        let stride_ms =
            slowest_ms.zip(std::mem::replace(&mut self.slowest_ms, slowest_ms)).map_or(0, |(now, was)| now - was);
        let limit_ms = slowest_ms.map(|slowest_ms| slowest_ms + LEAST_LEAD_MS.max(2 * stride_ms));
        let ahead = self.partitions.iter().filter(|(_, partition)| partition.is_own && partition.mark_ms > limit_ms);
        ahead.map(|(name, _)| name.clone()).collect()
    }
}
