//! The autoscaler in a closed loop with a model job, under a virtual clock.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Model {
    autoscaler: Autoscaler,
    policy: Autoscale,
    sample: Sample,
    backlog: f64,
    knows_backlog: bool,
    arrivals: f64,
    /// Records a second of one reader, and the most that the sink takes.
    per_reader: f64,
    sink: f64,
    /// The seconds from a step up until its readers join.
    start_time: u64,
    /// Each change, with its time.
    changes: Vec<(u64, i32)>,
    limit: Option<&'static str>,
    now: u64,
}

impl Model {
    fn new(arrivals: f64, backlog: f64) -> Self {
        Self {
            autoscaler: Autoscaler::default(),
            policy: Autoscale { max: 16, ..Autoscale::default() },
            sample: Sample { readers: 1, ..Sample::default() },
            backlog,
            knows_backlog: true,
            arrivals,
            per_reader: 1_000.0,
            sink: f64::MAX,
            start_time: 0,
            changes: Vec::new(),
            limit: None,
            now: 0,
        }
    }

    fn run(&mut self, seconds: u64) -> &mut Self {
        self.run_with(seconds, Ok)
    }

    fn run_with(&mut self, seconds: u64, reading: impl Fn(Sample) -> Result<Sample>) -> &mut Self {
        for _ in 0..seconds {
            self.now += 1;
            let sample = &mut self.sample;
            let capacity = (self.per_reader * f64::from(sample.readers)).min(self.sink);
            let taken = (self.backlog + self.arrivals).min(capacity);
            self.backlog += self.arrivals - taken;
            sample.time = self.now as f64;
            sample.records += taken;
            sample.busy += (taken / capacity).max(0.01);
            sample.processing = sample.busy;
            sample.throttled += f64::from(u8::from(self.backlog > 0.0));
            sample.backlog = self.knows_backlog.then_some(self.backlog);
            if self.now.is_multiple_of(5) {
                let wanted = self.changes.last().map_or(sample.readers, |(_, readers)| *readers);
                let now = SECOND * self.now as u32;
                let decision = self.autoscaler.decide(&self.policy, SECOND, wanted, reading(*sample), now);
                self.changes.extend((decision.readers != wanted).then_some((self.now, decision.readers)));
                self.limit = decision.limit.map(|limit| limit.reason);
            }
            if let Some(&(since, readers)) = self.changes.last()
                && (readers < sample.readers || self.now >= since + self.start_time)
            {
                sample.readers = readers;
            }
        }
        self
    }

    fn counts(&self) -> Vec<i32> {
        self.changes.iter().map(|(_, readers)| *readers).collect()
    }
}

#[test]
fn a_backlog_that_backpressure_hides_adds_readers_and_they_go_when_it_is_cleared() {
    let mut model = Model::new(500.0, 600_000.0);
    // (500 + 590,000 / 300) / (1,000 x 0.8) is just over 3.
    assert_eq!(model.run(25).changes, [(20, 4)]);
    assert_eq!(model.run(280).backlog, 0.0);
    assert_eq!(model.run(300).counts().last(), Some(&1));
    assert!(model.counts().is_sorted_by(|earlier, later| earlier > later));
}

#[test]
fn a_backlog_that_clears_in_time_adds_none() {
    assert_eq!(Model::new(500.0, 100_000.0).run(900).changes, []);
}

#[test]
fn a_delay_above_its_target_adds_readers_without_any_throttling() {
    let mut model = Model::new(900.0, 0.0);
    model.sample.delay = 3.0;
    assert_eq!(model.run(20).counts(), [2]);
}

#[test]
fn an_unknown_backlog_doubles_and_a_known_one_at_most_quadruples() {
    let mut blind = Model::new(7_000.0, 0.0);
    blind.knows_backlog = false;
    assert_eq!(blind.run(70).counts(), [2, 4, 8]);
    assert_eq!(Model::new(7_000.0, 0.0).run(20).counts(), [4]);
}

#[test]
fn a_step_that_brings_nothing_is_taken_back_and_tried_ever_less_often() {
    let mut model = Model::new(2_000.0, 0.0);
    model.sink = 1_000.0;
    model.run(2_300);
    let ups: Vec<u64> = model.changes.iter().filter(|(_, readers)| *readers > 1).map(|(time, _)| *time).collect();
    assert_eq!(ups, [20, 340, 960, 2_180]);
    assert_eq!((model.sample.readers, model.limit), (1, Some("NoGain")));
}

#[test]
fn records_that_become_costly_while_new_readers_start_do_not_hide_their_gain() {
    let mut model = Model::new(2_000.0, 0.0);
    model.start_time = 40;
    model.policy.max = 2;
    assert_eq!(model.run(20).changes, [(20, 2)]);
    model.per_reader = 400.0;
    assert_eq!(model.run(200).changes, [(20, 2)]);
    assert_eq!((model.sample.readers, model.limit), (2, Some("MaxReaders")));
}

#[test]
fn partitions_and_the_maximum_bound_the_count_and_say_so() {
    let mut model = Model::new(50_000.0, 0.0);
    model.sample.partitions = Some(3);
    assert_eq!((model.run(100).counts(), model.limit), (vec![3], Some("Partitions")));
    model.sample.partitions = None;
    model.policy.max = 5;
    assert_eq!((model.run(100).counts(), model.limit), (vec![3, 5], Some("MaxReaders")));
}

#[test]
fn a_limit_outlasts_a_short_relief_and_not_a_long_one() {
    let mut model = Model::new(1_500.0, 0.0);
    model.policy.max = 1;
    assert_eq!(model.run(60).limit, Some("MaxReaders"));
    (model.arrivals, model.backlog) = (500.0, 0.0);
    assert!((0..12).all(|_| model.run(5).limit == Some("MaxReaders")));
    assert_eq!(model.run(60).limit, None);
}

#[test]
fn missing_or_stale_metrics_hold_the_count() {
    for stale in [false, true] {
        let mut model = Model::new(10.0, 0.0);
        model.sample.readers = 6;
        let frozen = model.run(100).sample;
        model.run_with(1_000, |_| if stale { Ok(frozen) } else { Err(unavailable!("down")) });
        assert_eq!((model.counts(), model.limit), (vec![], Some("MetricsUnavailable")));
        assert_eq!(model.run(250).counts(), Vec::<i32>::new());
        assert_eq!(model.run(100).counts(), [1]);
    }
}

#[test]
fn a_slow_start_is_waited_out() {
    let mut model = Model::new(5_000.0, 0.0);
    model.run_with(60, |sample| Ok(Sample { limit: Some(sample.time.exp2()), ..sample }));
    assert_eq!(model.changes, []);
}

#[test]
fn it_scales_down_to_the_busiest_minute() {
    let mut model = Model::new(100.0, 0.0);
    model.sample.readers = 8;
    model.run(100).arrivals = 3_000.0;
    model.run(70).arrivals = 100.0;
    assert_eq!(model.run(140).counts(), [4]);
}

#[test]
fn readers_share_partitions_evenly_where_that_matters_and_max_allows() {
    for (readers, partitions, max, expected) in
        [(4, 6, 8, 6), (4, 6, 5, 4), (3, 4, 8, 4), (3, 8, 8, 3), (7, 100, 8, 7), (6, 6, 8, 6)]
    {
        assert_eq!(evened(readers, Some(partitions), max), expected, "{readers} on {partitions}");
    }
}
