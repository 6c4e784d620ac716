use weir_crds::Span;

use super::{partition::WITNESSES, *};

const NOW: i64 = 1_800_000_000_000;
const HOUR_MS: i64 = 3_600_000;
const YEAR: i64 = 365 * 24 * HOUR_MS;

/// One source, whose partitions each come with their times and what is left of them.
#[derive(Default)]
struct Run {
    watermark: Watermark,
    timeout: Option<IdleTimeout>,
    second: i64,
    /// How far the wall clock has stepped.
    step_ms: i64,
    ahead: Vec<String>,
    standstill: Option<Standstill>,
}

fn ten_seconds() -> Option<IdleTimeout> {
    Some(IdleTimeout::After(Span::seconds(10)))
}

impl Run {
    fn with(timeout: Option<IdleTimeout>) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// The true time of the next batch.
    fn next_ms(&self) -> i64 {
        NOW + (self.second + 1) * 1_000
    }

    /// The mark after so many batches that are alike.
    fn repeat(&mut self, batches: usize, partitions: &[(&str, &[i64], u64)]) -> Option<i64> {
        let mut mark_ms = None;
        for _ in 0..batches {
            mark_ms = self.batch(partitions).0;
        }
        mark_ms
    }

    fn batch(&mut self, partitions: &[(&str, &[i64], u64)]) -> (Option<i64>, Option<String>) {
        let listed = partitions.iter().map(|(name, times, unread)| PartitionLag {
            name: (*name).to_owned(),
            unread: *unread,
            taken: times.len() as u64,
            ..PartitionLag::default()
        });
        let times = partitions.iter().filter(|(_, times, _)| !times.is_empty());
        self.see(&SourceLag::Listed(listed.collect()), times.map(|(name, times, _)| (*name, *times)).collect())
    }

    fn see(&mut self, lag: &SourceLag, times: Vec<(&str, &[i64])>) -> (Option<i64>, Option<String>) {
        self.second += 1;
        let seen = [Seen {
            source: "in",
            idleness: Idleness::new(self.timeout, Millis::seconds(1)),
            lag,
            times,
            openings: Vec::new(),
            disordered: Vec::new(),
        }];
        let steady = Millis::seconds(self.second);
        let moment = Moment { steady, wall: Some(Timestamp(NOW + self.step_ms) + steady) };
        let Least { mark, holder, standstill } = self.watermark.advance(&seen, moment, true);
        self.standstill = standstill;
        self.ahead = self.watermark.ahead(&seen).into_iter().map(|(_, name)| name).collect();
        (mark.map(|mark| mark.0), holder.map(|(_, name)| name))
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
fn with_a_timeout_time_goes_on_in_a_quiet_source_and_not_in_one_that_is_out_of_reach() {
    for (lag, expected) in [
        (SourceLag::Listed(Vec::new()), 60_009),
        (SourceLag::Unlisted { connections: 1, is_stalled: false }, 60_009),
        (SourceLag::Unlisted { connections: 1, is_stalled: true }, 9),
        (SourceLag::Unreachable, 9),
    ] {
        let mut run = Run::with(ten_seconds());
        run.batch(&[("a", &[5, 9], 0)]);
        assert_eq!((0..60).map(|_| run.see(&lag, Vec::new()).0).last(), Some(Some(expected)), "{lag:?}");
    }
}

#[test]
fn a_record_years_ahead_is_not_believed_wherever_it_stands_and_a_real_gap_is() {
    for (start, stray) in [(NOW - 9 * YEAR, NOW - 5 * YEAR), (NOW - 100, NOW + YEAR), (NOW - 100, NOW + HOUR_MS)] {
        for place in 0..=3 {
            let mut run = Run::default();
            let mut times = vec![start, start + 1, start + 2];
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
    let marks = (1..100)
        .map(|at| run.batch(&[("busy", &[at as i64], 0), (&names[at - 1], &[at as i64], 0), (&names[at], &[], 1)]).0);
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
    run.watermark = Watermark::restore(&run.watermark.marks());
    run.second = 86_400;
    assert_eq!(run.batch(&[("a", &[], 0), ("b", &[20], 0)]), (Some(9), Some("a".into())));
}

#[test]
fn each_timeout_treats_a_quiet_partition_and_a_silent_source_in_its_own_way() {
    let never = Some(IdleTimeout::Never);
    for (timeout, beside_a_flowing_one, in_silence, standstill) in [
        (None, 9, 3, Some(Standstill::SilentSource)),
        (ten_seconds(), 9, 60_009, None),
        (Some(IdleTimeout::After(Span::seconds(61))), 3, 3, None),
        (never, 3, 3, Some(Standstill::NeverIdle)),
    ] {
        let [mut flowing, mut silent] = [Run::with(timeout), Run::with(timeout)];
        for run in [&mut flowing, &mut silent] {
            run.batch(&[("a", &[5, 9], 0), ("b", &[1, 3], 0)]);
        }
        assert_eq!(flowing.repeat(9, &[("a", &[9], 0), ("b", &[], 0)]), Some(3), "{timeout:?}");
        assert_eq!(flowing.repeat(1, &[("a", &[9], 0), ("b", &[], 0)]), Some(beside_a_flowing_one), "{timeout:?}");
        assert_eq!(silent.repeat(60, &[("a", &[], 0), ("b", &[], 0)]), Some(in_silence), "{timeout:?}");
        assert_eq!(silent.standstill, standstill);
    }
}

#[test]
fn after_a_stall_every_partition_has_its_full_time_to_come_back() {
    for stall in 6..30 {
        let mut run = Run::default();
        run.batch(&[("a", &[5, 9], 0), ("b", &[1, 3], 0)]);
        run.repeat(stall, &[]);
        run.batch(&[("a", &[50], 0)]);
        assert_eq!(run.repeat(9, &[("a", &[50], 0)]), Some(3), "{stall}");
        assert_eq!(run.batch(&[("a", &[50], 0)]).0, Some(50), "{stall}");
    }
}

#[test]
fn a_file_that_lands_after_a_silence_releases_the_one_before_it() {
    let mut run = Run::default();
    run.batch(&[("first", &[5, 9], 0)]);
    run.repeat(300, &[]);
    run.batch(&[("second", &[20, 30], 0)]);
    assert_eq!(run.repeat(300, &[]), Some(30));
}

#[test]
fn a_silent_source_holds_beside_one_that_flows_unless_it_has_a_timeout() {
    for (timeout, expected) in [(None, 3), (Some(IdleTimeout::Never), 3), (ten_seconds(), 59)] {
        let mut watermark = Watermark::default();
        let lag = SourceLag::Listed(Vec::new());
        let mut least = Least::default();
        for second in 0..60 {
            let orders = [second, second];
            let payments = [3, 3];
            let seen = |source, timeout, times| Seen {
                openings: Vec::new(),
                disordered: Vec::new(),
                source,
                idleness: Idleness::new(timeout, Millis::seconds(1)),
                lag: &lag,
                times,
            };
            let paid = if second == 0 { vec![("0", &payments[..])] } else { Vec::new() };
            let seen = [seen("orders", ten_seconds(), vec![("0", &orders[..])]), seen("payments", timeout, paid)];
            least = watermark.advance(&seen, Moment { steady: Millis::seconds(second), wall: None }, true);
        }
        assert_eq!(least.mark, Some(Timestamp(expected)), "{timeout:?}");
    }
}

#[test]
fn a_partition_that_is_gone_does_not_hold_for_ever() {
    let mut run = Run::with(Some(IdleTimeout::Never));
    run.batch(&[("a", &[5, 9], 0), ("b", &[1, 3], 0)]);
    assert_eq!(run.batch(&[("a", &[], 0)]).0, Some(9));
    let one_connection = SourceLag::Unlisted { connections: 1, is_stalled: false };
    assert_eq!(run.see(&one_connection, vec![("c", &[20])]).0, Some(20));
}

#[test]
fn a_burst_from_the_future_moves_nothing_wherever_it_stands() {
    for (start, ahead) in [(NOW - 100, 70 * YEAR), (NOW - 100, 3_000_000), (NOW - 9 * YEAR, 3_000_000)] {
        let mut run = Run::default();
        assert_eq!(run.repeat(3, &[("a", &[NOW + ahead; 16], 0)]), None);
        assert_eq!(run.batch(&[("a", &[start, start], 0)]).0, Some(start));
        assert_eq!(run.repeat(3, &[("a", &[NOW + ahead; 16], 0)]), Some(start));
        assert_eq!(run.repeat(60, &[("a", &[NOW + ahead; 16], 9_000)]), Some(start));
    }
}

#[test]
fn a_producer_whose_clock_is_ahead_freezes_nothing() {
    for (ahead, most_behind) in [(5_000, 0), (HOUR_MS, 11_000), (70 * YEAR, 11_000)] {
        let mut run = Run::default();
        let mut mark_ms = None;
        for _ in 0..30 {
            let now = run.next_ms();
            mark_ms = run.batch(&[("right", &[now, now], 0), ("ahead", &[now + ahead; 4], 0)]).0;
        }
        let now = run.next_ms() - 1_000;
        assert!((Some(now - most_behind)..=Some(now)).contains(&mark_ms), "{ahead}: {mark_ms:?}");
    }
}

#[test]
fn a_step_of_the_clock_neither_moves_marks_nor_stops_them() {
    for step_ms in [HOUR_MS, -HOUR_MS] {
        let mut run = Run::with(ten_seconds());
        run.batch(&[("a", &[NOW, NOW], 0)]);
        run.step_ms = step_ms;
        assert_eq!(run.repeat(3, &[]), Some(NOW));
        assert_eq!(run.batch(&[("a", &[NOW + 4_000], 0)]).0, Some(NOW + 4_000));
        assert_eq!(run.repeat(20, &[]), Some(NOW + 24_000));
    }
}

#[test]
fn no_mark_passes_the_clock_whatever_the_records_and_the_stored_marks_say() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = Run::with([None, ten_seconds(), Some(IdleTimeout::Never)][random.usize(..3)]);
        let poisoned = Timestamp(NOW + random.i64(0..HOUR_MS));
        let partitions = [("in".to_owned(), [("a".to_owned(), poisoned)].into())].into();
        run.watermark = Watermark::restore(&Marks { partitions, front: Some(poisoned), latest: Some(poisoned) });
        for _ in 0..30 {
            let time_ms = run.next_ms() + [-YEAR, -500, 900, 5_000, HOUR_MS, YEAR][random.usize(..6)];
            let times = vec![time_ms; random.usize(..17)];
            let name = ["a", "b"][random.usize(..2)];
            for _ in 0..random.usize(1..15) {
                let limit_ms = run.next_ms() + CLOCK_SKEW.0;
                assert!(run.batch(&[(name, &times, 0)]).0 <= Some(limit_ms), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_folder_in_time_order_moves_file_by_file_and_a_file_of_unknown_order_holds() {
    let mut watermark = Watermark::default();
    let mut second = 0;
    // Each file comes with its times, and with its age if it is finished.
    let mut batch = |files: &[(&str, &[i64], Option<i64>)], openings: &[(&'static str, i64)]| {
        second += 1;
        let listed = files.iter().map(|(name, times, age)| PartitionLag {
            name: (*name).to_owned(),
            unread: u64::from(age.is_none()),
            taken: times.len() as u64,
            finished_for: age.map(Millis::seconds),
            has_ended: false,
        });
        let seen = Seen {
            source: "in",
            idleness: Idleness::new(None, Millis::seconds(1)),
            lag: &SourceLag::Listed(listed.collect()),
            times: files.iter().filter(|file| !file.1.is_empty()).map(|file| (file.0, file.1)).collect(),
            openings: openings.iter().map(|(name, time)| (*name, Timestamp(*time))).collect(),
            disordered: Vec::new(),
        };
        let moment = Moment { steady: Millis::seconds(second), wall: Some(Timestamp(NOW)) };
        watermark.advance(&[seen], moment, true).mark.map(|mark| mark.0)
    };
    assert_eq!(batch(&[("a", &[1, 5], None), ("b", &[], None), ("c", &[], None)], &[("b", 10), ("c", 20)]), None);
    assert_eq!(batch(&[("a", &[7], None), ("b", &[], None), ("c", &[], None)], &[("a", 1)]), Some(7));
    assert_eq!(batch(&[("a", &[9], Some(60)), ("b", &[13], None), ("c", &[], None)], &[]), Some(13));
    assert_eq!(batch(&[("b", &[19], Some(0)), ("c", &[25], None)], &[]), Some(19), "its writer may go on");
}

#[test]
fn a_source_holds_the_watermark_until_all_of_its_partitions_have_ended() {
    for timeout in [None, ten_seconds(), Some(IdleTimeout::Never)] {
        let mut watermark = Watermark::default();
        let mut mark_after = |second: i64, short_times: &[i64], ended: [bool; 2]| {
            let listed =
                |name: &str, has_ended| PartitionLag { name: name.into(), has_ended, ..PartitionLag::default() };
            let lags = [vec![listed("a", ended[0]), listed("b", ended[1])], vec![listed("a", false)]];
            let [short, long] = lags.map(SourceLag::Listed);
            let seen = |source, lag, times| Seen {
                source,
                idleness: Idleness::new(timeout, Millis::seconds(1)),
                lag,
                times,
                openings: Vec::new(),
                disordered: Vec::new(),
            };
            let long_times = [second * 100; 2];
            let of_short = ["a", "b"].map(|name| (name, short_times)).into_iter().filter(|_| !short_times.is_empty());
            let seen = [seen("short", &short, of_short.collect()), seen("long", &long, vec![("a", &long_times[..])])];
            let steady = Millis::seconds(second);
            watermark.advance(&seen, Moment { steady, wall: Some(Timestamp(NOW) + steady) }, true).mark
        };
        assert_eq!(mark_after(1, &[1, 2], [true, false]), Some(Timestamp(2)));
        assert_eq!(mark_after(2, &[3], [true, true]), Some(Timestamp(200)));
        assert_eq!(mark_after(3, &[], [true, true]), Some(Timestamp(300)));
    }
}
