//! How far event time has come in a step's sources. It does no I/O, and is told the time.
//!
//! Each partition that is not idle has a mark: the latest time that it has credibly reached.

use std::collections::{BTreeMap, BTreeSet};

use weir_protocol::commit::Marks;

const HOUR_MS: i64 = 3_600_000;
/// One record is believed if it moves its partition on by no more than this, and is not in the future.
const LEAP_MS: i64 = 24 * HOUR_MS;
const CLOCK_SKEW_MS: i64 = 1_000;
/// This many records in a row are believed about more. A partition's first mark takes only two.
const WITNESSES: usize = 8;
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
}

/// What one batch has shown of one source.
pub(super) struct Seen<'a> {
    pub source: &'a str,
    pub standing: &'a Standing,
    /// The times of the last records of each partition that had any, in their order.
    pub times: Vec<(&'a str, &'a [i64])>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub batch_ms: i64,
    /// `None` under a virtual clock, to which no record is in the future.
    pub wall_ms: Option<i64>,
    /// A partition with nothing to read is idle after this long.
    pub idle_ms: i64,
}

/// A source and a partition.
pub type Name = (String, String);

#[derive(Debug, Default)]
pub struct Watermark {
    partitions: BTreeMap<Name, Partition>,
    met: BTreeSet<String>,
    /// The least of the marks that partitions have reached by their own records. One that wakes starts here.
    front_ms: Option<i64>,
    /// The highest mark so far.
    latest_ms: Option<i64>,
    /// When any partition last had records.
    heard_ms: Option<i64>,
    /// The mark of the slowest partition that is catching up.
    slowest_ms: Option<i64>,
}

#[derive(Debug, Default)]
struct Partition {
    mark_ms: Option<i64>,
    /// Otherwise the mark is on loan, until its records come.
    is_own: bool,
    /// The times of its last records, if those were all too far ahead.
    doubted: Vec<i64>,
    heard_ms: Option<i64>,
}

impl Partition {
    fn hear(&mut self, time_ms: i64, front_ms: Option<i64>, present_ms: i64) {
        let base_ms = self.mark_ms.max(front_ms);
        if base_ms.is_some_and(|base_ms| time_ms <= base_ms || time_ms <= present_ms.min(base_ms + LEAP_MS)) {
            return self.reach(time_ms);
        }
        self.doubted.push(time_ms);
        let least_ms = self.doubted.iter().copied().min().unwrap_or(time_ms);
        let is_past = least_ms <= present_ms;
        if self.doubted.len() >= if base_ms.is_none() && is_past { 2 } else { WITNESSES } {
            let mut doubted = std::mem::take(&mut self.doubted);
            // A clock may be somewhat ahead, or have been from the start.
            if is_past || base_ms.is_none_or(|base_ms| least_ms <= base_ms + HOUR_MS) {
                doubted.retain(|time_ms| *time_ms <= present_ms.min(least_ms + LEAP_MS));
                self.reach(doubted.into_iter().max().unwrap_or(least_ms));
            }
        }
    }

    fn reach(&mut self, time_ms: i64) {
        self.mark_ms = self.mark_ms.filter(|_| self.is_own).max(Some(time_ms));
        self.is_own = true;
        self.doubted.clear();
    }
}

impl Watermark {
    pub(super) fn restore(stored: &Marks) -> Self {
        let partitions = stored.partitions.iter().flat_map(|(source, marks)| {
            marks.iter().map(|(name, mark_ms)| {
                let partition = Partition { mark_ms: Some(*mark_ms), is_own: true, ..Partition::default() };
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

    /// Returns the least mark, and whose it is. Once all partitions are idle, time goes on by the clock if it `flows`.
    pub(super) fn advance(&mut self, seen: &[Seen<'_>], moment: Moment, flows: bool) -> (Option<i64>, Option<Name>) {
        let present_ms = moment.wall_ms.map_or(i64::MAX, |wall_ms| wall_ms + CLOCK_SKEW_MS);
        self.partitions.retain(|(source, _), _| seen.iter().any(|seen| seen.source == source));
        seen.iter().for_each(|seen| self.note(seen, moment.batch_ms, present_ms));
        for partition in self.partitions.values_mut() {
            self.heard_ms = self.heard_ms.max(Some(*partition.heard_ms.get_or_insert(moment.batch_ms)));
            self.latest_ms = self.latest_ms.max(partition.mark_ms.filter(|_| partition.is_own));
        }
        let is_idle = |partition: &Partition| partition.heard_ms <= Some(moment.batch_ms - moment.idle_ms);
        for (_, idle) in self.partitions.extract_if(.., |_, partition| is_idle(partition)) {
            // A last record that nothing has confirmed is believed if it is recent, or if it is all there is.
            let is_credible = |time_ms: &i64| {
                *time_ms <= present_ms && (self.latest_ms.is_none() || *time_ms >= present_ms - HOUR_MS)
            };
            self.latest_ms = self.latest_ms.max(idle.doubted.into_iter().filter(is_credible).min());
        }

        let own = self.partitions.values().filter(|partition| partition.is_own);
        let quiet_ms = self.heard_ms.filter(|_| flows).map_or(0, |heard_ms| moment.batch_ms - heard_ms);
        let flowing = self.latest_ms.map(|latest_ms| latest_ms + quiet_ms).max(self.front_ms);
        self.front_ms = own.filter_map(|partition| partition.mark_ms).min().or(flowing);
        match self.partitions.iter().min_by_key(|(_, partition)| partition.mark_ms) {
            Some((name, partition)) => (partition.mark_ms, Some(name.clone())),
            None => (self.front_ms, None),
        }
    }

    fn note(&mut self, seen: &Seen<'_>, now_ms: i64, present_ms: i64) {
        let (is_first, front_ms) = (self.met.insert(seen.source.to_owned()), self.front_ms);
        for (name, times) in &seen.times {
            let partition = self.wake(seen.source, name, now_ms);
            times.iter().for_each(|time_ms| partition.hear(*time_ms, front_ms, present_ms));
        }
        let (expected, is_blind) = match seen.standing {
            Standing::Listed(listed) => {
                for listed in listed.iter().filter(|listed| is_first || listed.unread > 0) {
                    self.wake(seen.source, &listed.name, now_ms);
                }
                (1, false)
            }
            Standing::Unlisted { connections, is_stalled } => (*connections, *is_stalled && seen.times.is_empty()),
            Standing::Unreachable => (1, true),
        };
        let is_known = |(source, name): &Name| source == seen.source && name != UNKNOWN;
        if is_blind {
            let known = self.partitions.iter_mut().filter(|(name, _)| is_known(name));
            known.for_each(|(_, partition)| partition.heard_ms = Some(now_ms));
            self.wake(seen.source, UNKNOWN, now_ms);
        } else if self.partitions.keys().filter(|name| is_known(name)).count() >= expected.max(1) {
            self.partitions.remove(&(seen.source.to_owned(), UNKNOWN.to_owned()));
        } else if is_first {
            self.wake(seen.source, UNKNOWN, now_ms);
        }
    }

    fn wake(&mut self, source: &str, name: &str, now_ms: i64) -> &mut Partition {
        let new = || Partition { mark_ms: self.front_ms, ..Partition::default() };
        let partition = self.partitions.entry((source.to_owned(), name.to_owned())).or_insert_with(new);
        partition.heard_ms = Some(now_ms);
        partition
    }

    /// The partitions that are so far ahead of one with a backlog that reading them would only open more windows.
    pub(super) fn ahead(&mut self, seen: &[Seen<'_>]) -> BTreeSet<Name> {
        let listed = seen.iter().flat_map(|seen| {
            let listed = if let Standing::Listed(listed) = seen.standing { &listed[..] } else { &[] };
            listed.iter().map(|listed| (seen.source.to_owned(), listed))
        });
        // What the next two batches will clear is only on its way.
        let catching_up = listed.filter(|(_, listed)| listed.unread > 2 * listed.taken + 100);
        let marks = catching_up.filter_map(|(source, listed)| self.partitions.get(&(source, listed.name.clone())));
        let Some(slowest_ms) = marks.map(|partition| partition.mark_ms).min() else { return BTreeSet::new() };
        let stride_ms =
            slowest_ms.zip(std::mem::replace(&mut self.slowest_ms, slowest_ms)).map_or(0, |(now, was)| now - was);
        let limit_ms = slowest_ms.map(|slowest_ms| slowest_ms + LEAST_LEAD_MS.max(2 * stride_ms));
        let ahead = self.partitions.iter().filter(|(_, partition)| partition.is_own && partition.mark_ms > limit_ms);
        ahead.map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000;
    const YEAR: i64 = 365 * 24 * HOUR_MS;

    /// One source, whose partitions each come with their times and what is left of them.
    #[derive(Default)]
    struct Run {
        watermark: Watermark,
        second: i64,
        ahead: Vec<String>,
    }

    impl Run {
        fn batch(&mut self, partitions: &[(&str, &[i64], u64)]) -> (Option<i64>, Option<String>) {
            let listed = partitions.iter().map(|(name, times, unread)| Listed {
                name: (*name).to_owned(),
                unread: *unread,
                taken: times.len() as u64,
            });
            let times = partitions.iter().filter(|(_, times, _)| !times.is_empty());
            self.see(&Standing::Listed(listed.collect()), times.map(|(name, times, _)| (*name, *times)).collect())
        }

        fn see(&mut self, standing: &Standing, times: Vec<(&str, &[i64])>) -> (Option<i64>, Option<String>) {
            self.second += 1;
            let (seen, batch_ms) = ([Seen { source: "in", standing, times }], NOW + self.second * 1_000);
            let moment = Moment { batch_ms, wall_ms: Some(batch_ms), idle_ms: 10_000 };
            let (mark_ms, holder) = self.watermark.advance(&seen, moment, true);
            self.ahead = self.watermark.ahead(&seen).into_iter().map(|(_, name)| name).collect();
            (mark_ms, holder.map(|(_, name)| name))
        }
    }

    #[test]
    fn a_partition_that_is_behind_holds_for_good_and_a_quiet_one_for_a_while() {
        let mut run = Run::default();
        assert_eq!(run.batch(&[("a", &[5, 9], 0), ("b", &[], 7), ("c", &[], 0)]), (None, Some("b".into())));
        run.batch(&[("a", &[], 0), ("b", &[1, 2], 5)]);
        let marks: Vec<_> = (0..30).map(|_| run.batch(&[("a", &[20], 0), ("b", &[], 5)])).collect();
        assert_eq!([&marks[7], &marks[8], &marks[29]].map(|(mark, _)| *mark), [None, Some(2), Some(2)]);
        assert_eq!(marks[29].1.as_deref(), Some("b"));
    }

    #[test]
    fn time_goes_on_in_a_quiet_source_and_not_in_one_that_is_out_of_reach() {
        for (standing, expected) in [
            (Standing::Listed(Vec::new()), 60_009),
            (Standing::Unlisted { connections: 1, is_stalled: false }, 60_009),
            (Standing::Unlisted { connections: 1, is_stalled: true }, 9),
            (Standing::Unreachable, 9),
        ] {
            let mut run = Run::default();
            run.batch(&[("a", &[5, 9], 0)]);
            assert_eq!((0..60).map(|_| run.see(&standing, Vec::new()).0).last(), Some(Some(expected)), "{standing:?}");
        }
    }

    #[test]
    fn a_record_years_ahead_is_not_believed_wherever_it_stands_and_a_real_gap_is() {
        for (start, stray) in [(NOW - 9 * YEAR, NOW - 5 * YEAR), (NOW - 100, NOW + YEAR), (NOW - 100, NOW + HOUR_MS)] {
            for place in 0..=3 {
                let (mut run, mut times) = (Run::default(), vec![start, start + 1, start + 2]);
                times.insert(place, stray);
                let marks: Vec<_> = times.iter().map(|time| run.batch(&[("a", &[*time], 0)]).0).collect();
                assert_eq!(marks.into_iter().max(), Some(Some(start + 2)), "{stray} at {place}");
                assert!((0..20).all(|_| run.batch(&[]).0 < Some(start + 30_000)));
            }
        }
        let mut run = Run::default();
        run.batch(&[("a", &[1, 2], 0)]);
        assert_eq!(run.batch(&[("a", &[NOW + YEAR; 16], 0)]).0, Some(2));
        assert_eq!(run.batch(&[("a", &[YEAR; WITNESSES], 0)]).0, Some(YEAR));
    }

    #[test]
    fn partitions_that_wake_in_turn_neither_stop_time_nor_lose_a_burst() {
        let mut run = Run::default();
        (0..12).for_each(|_| _ = run.batch(&[("busy", &[0, 0], 0)]));
        let names: Vec<String> = (0..100).map(|index| index.to_string()).collect();
        let marks = (1..100).map(|at| {
            run.batch(&[("busy", &[at as i64], 0), (&names[at - 1], &[at as i64], 0), (&names[at], &[], 1)]).0
        });
        assert!(marks.last() >= Some(Some(88)));
        let (before, _) = (0..11).map(|_| run.batch(&[("busy", &[100], 0)])).last().unwrap();
        assert_eq!(run.batch(&[("busy", &[HOUR_MS], 0), ("0", &[], 500)]), (before, Some("0".into())));
    }

    #[test]
    fn only_a_partition_far_ahead_of_one_with_a_backlog_is_held_back() {
        let mut run = Run::default();
        run.batch(&[("slow", &[0, 0], 9_000), ("near", &[0, 50_000], 9_000), ("far", &[0, HOUR_MS], 9_000)]);
        assert_eq!(run.ahead, ["far"]);
        run.batch(&[("slow", &[0], 50), ("near", &[], 0), ("far", &[], 9_000)]);
        assert!(run.ahead.is_empty());
    }

    #[test]
    fn a_partition_that_has_not_been_begun_still_holds_after_a_restart() {
        let mut run = Run::default();
        run.batch(&[("a", &[5, 9], 0), ("b", &[], 7)]);
        run.watermark = Watermark::restore(&run.watermark.marks());
        assert_eq!(run.batch(&[("a", &[], 0), ("b", &[], 7)]), (None, Some("b".into())));
    }

    #[test]
    fn marks_survive_a_restart_and_the_time_that_the_job_was_down_does_not_count() {
        let mut run = Run::default();
        run.batch(&[("a", &[5, 9], 0), ("b", &[1, 3], 0)]);
        (run.watermark, run.second) = (Watermark::restore(&run.watermark.marks()), 86_400);
        assert_eq!(run.batch(&[("a", &[], 0), ("b", &[20], 0)]), (Some(9), Some("a".into())));
    }
}
