//! Rate control and the autoscaler in a closed loop, held to their targets in both modes and under many seeds.

pub mod batches;
mod model;

use std::{f64::consts::TAU, fmt::Debug};

use weir_crds::{Autoscale, Backpressure};
use weir_engine::rate::RateControl;

use self::{
    batches::{delay, late, reaching, throughput},
    model::{INTERVAL, Mode, Model, Source},
};

const ENDLESS: f64 = 1e12;

/// Prints the worst value of each figure over all runs, and holds it to its target. A negative target is a least value.
fn hold<const N: usize>(
    what: impl Debug,
    seeds: u64,
    targets: [(&str, f64); N],
    scenario: impl Fn(Mode, u64) -> [f64; N],
) {
    let runs = [Mode::Receiver, Mode::Direct].into_iter().flat_map(|mode| (0..seeds).map(move |seed| (mode, seed)));
    let results: Vec<_> = runs.map(|(mode, seed)| (scenario(mode, seed), mode, seed)).collect();
    let mut missed = Vec::new();
    for (index, (name, target)) in targets.into_iter().enumerate() {
        let badness = |figures: &[f64; N]| figures[index] * target.signum();
        let (figures, mode, seed) = results.iter().max_by(|a, b| badness(&a.0).total_cmp(&badness(&b.0))).unwrap();
        let line = format!("{what:?}: {name} {:.2} (target {}; {mode:?}, seed {seed})", figures[index], target.abs());
        println!("measured: {line}");
        missed.extend((badness(figures) > target).then_some(line));
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

fn saturated(mode: Mode, seed: u64) -> Model {
    let mut model = Model::new(mode, seed, Source::new(0.0, ENDLESS));
    model.run(60);
    model
}

/// The second source is idle.
fn beside_a_flood(mode: Mode, seed: u64) -> Model {
    let mut model = Model::new(mode, seed, Source::new(0.0, ENDLESS));
    model.sources.push(Source::new(0.0, 0.0));
    model.run(60);
    model
}

fn scaling(mode: Mode, seed: u64, source: Source) -> Model {
    let mut model = Model::new(mode, seed, source);
    model.autoscale = Some(Autoscale::default());
    model
}

/// Seconds until under two seconds of arrivals wait, for good.
fn clearing(model: &mut Model, seconds: u64) -> f64 {
    let behind = |_: &u64| {
        model.run(1);
        model.sources[0].backlog() > 2.0 * model.sources[0].arrivals
    };
    (1..=seconds).filter(behind).fold(0, u64::max) as f64
}

#[test]
fn a_cold_start_on_an_endless_backlog() {
    hold("cold start", 20, [("peak delay", 3.0), ("batches to 80%", 12.0)], |mode, seed| {
        let model = saturated(mode, seed);
        [delay(&model.batches, 1.0), reaching(&model.batches, 0.8 * model.capacity()) as f64]
    });
}

#[test]
fn a_cold_start_under_a_cpu_limit() {
    for cores in [0.05, 0.1, 0.5] {
        hold(("cores", cores), 20, [("peak delay", 1.5), ("batches to 80%", 12.0)], |mode, seed| {
            let mut model = Model::new(mode, seed, Source::new(0.0, ENDLESS));
            (model.fixed_cost, model.speed) = (0.001, 1e6 * cores);
            model.limit_cpu(cores);
            // A first batch is slow, and that sets the size of the second.
            model.stall = 0.002 * seed as f64;
            model.run(30);
            [delay(&model.batches, 1.0), reaching(&model.batches, 0.8 * model.capacity()) as f64]
        });
    }
}

#[test]
fn a_saturated_job_with_much_noise() {
    hold("20% noise", 20, [("share of capacity", -0.85), ("p99 delay", 2.0)], |mode, seed| {
        let mut model = saturated(mode, seed);
        model.noise = 0.2;
        let batches = model.run(1_000);
        [throughput(&batches) / model.capacity(), delay(&batches, 0.99)]
    });
}

#[test]
fn capacity_falls() {
    for (factor, peak) in [(4.0, 6.0), (10.0, 15.0)] {
        let targets = [("peak delay", peak), ("late batches", 6.0), ("share of capacity after", -0.85)];
        hold(("slower by", factor), 20, targets, |mode, seed| {
            let mut model = saturated(mode, seed);
            model.speed /= factor;
            let batches = model.run(90);
            [delay(&batches, 1.0), late(&batches) as f64, throughput(&model.run(60)) / model.capacity()]
        });
    }
}

#[test]
fn a_stall() {
    hold("a stall of 10", 20, [("peak delay", 12.0), ("share of capacity after", -0.85)], |mode, seed| {
        let mut model = saturated(mode, seed);
        model.stall = 10.0;
        [delay(&model.run(20), 1.0), throughput(&model.run(60)) / model.capacity()]
    });
}

#[test]
fn a_trickle_and_then_a_burst() {
    hold("burst", 20, [("batches to 70%", 3.0)], |mode, seed| {
        let mut model = saturated(mode, seed);
        model.sources[0].arrivals = 5.0;
        model.sources[0].lags = Default::default();
        model.run(300);
        model.sources[0].lags.fill(ENDLESS);
        [reaching(&model.run(30), 0.7 * model.capacity()) as f64]
    });
}

#[test]
fn a_fixed_cost_above_the_interval_keeps_the_throughput_and_is_forgotten_once_it_ends() {
    for (cost, from_the_start) in [(1.2, true), (1.2, false), (3.0, true), (3.0, false), (10.0, false)] {
        let targets = [("share of the speed", -0.6), ("error of the cost", 0.4), ("late batches after", 0.0)];
        hold(("fixed cost", cost, from_the_start), 10, targets, |mode, seed| {
            let mut model = Model::new(mode, seed, Source::new(0.0, ENDLESS));
            model.run(if from_the_start { 0 } else { 60 });
            model.fixed_cost = cost;
            model.run(60 * cost as u64);
            let share = throughput(&model.run(600 * cost as u64)) / model.speed;
            let error = model.governor.excessive_fixed_cost().map_or(1.0, |found| found.as_secs_f64() / cost - 1.0);
            model.fixed_cost = 0.1;
            model.run(240 * cost as u64);
            assert_eq!(model.governor.excessive_fixed_cost(), None);
            [share, error.abs(), late(&model.run(60)) as f64]
        });
    }
}

#[test]
fn records_that_are_too_slow_for_the_lowest_rate_are_no_fixed_cost() {
    hold("20 records a second", 20, [("longest batch", 12.0)], |mode, seed| {
        let mut model = Model::new(mode, seed, Source::new(0.0, ENDLESS));
        model.speed = 20.0;
        [model.run(2_000).iter().map(|batch| batch.processing).fold(0.0, f64::max)]
    });
}

#[test]
fn a_source_beside_a_flood_keeps_up_and_the_flood_gets_the_rest() {
    hold("two sources", 20, [("seconds behind", 2.0), ("share of capacity", -0.85)], |mode, seed| {
        let mut model = beside_a_flood(mode, seed);
        model.sources[1].arrivals = 1_500.0;
        model.run(300);
        let batches = model.run(300);
        [model.sources[1].backlog() / 1_500.0, throughput(&batches) / model.capacity()]
    });
}

#[test]
fn a_second_flood_does_not_starve() {
    hold("two floods", 20, [("the later one's share", -0.25)], |mode, seed| {
        let mut model = beside_a_flood(mode, seed);
        model.sources[1].lags.fill(ENDLESS);
        model.run(60);
        model.sources[1].processed = 0;
        let all: f64 = model.run(60).iter().map(|batch| batch.records).sum();
        [model.sources[1].processed as f64 / all]
    });
}

#[test]
fn a_hot_partition_gets_what_the_others_leave() {
    hold(
        "hot partition",
        20,
        [("share of its reader", -0.8), ("the least that another got", -1_000.0)],
        |mode, seed| {
            let mut model = Model::new(mode, seed, Source::new(3_200.0, 0.0));
            model.readers = 4;
            model.sources[0].lags[0] = 5e6;
            model.run(60);
            let before = model.sources[0].lags;
            model.run(120);
            let read = |partition: usize| before[partition] + 12_000.0 - model.sources[0].lags[partition];
            [read(0) / 120.0 / (model.capacity() / 4.0), (1..32).map(read).fold(f64::MAX, f64::min)]
        },
    );
}

#[test]
fn the_load_rises_fourfold() {
    for (knows_backlog, steps) in [(true, 2.0), (false, 4.0)] {
        hold(("fourfold, known", knows_backlog), 10, [("steps", steps), ("cleared after", 120.0)], |mode, seed| {
            let mut model = scaling(mode, seed, Source::new(7_000.0, 0.0));
            model.knows_backlog = knows_backlog;
            model.run(400 + seed);
            assert_eq!(model.changes, []);
            model.sources[0].arrivals *= 4.0;
            let cleared = clearing(&mut model, 300);
            assert!(model.changes.iter().all(|(from, to)| to > from), "{:?}", model.changes);
            let steps = model.changes.len() as f64;
            model.run(900);
            assert!(model.changes.iter().skip(steps as usize).all(|(from, to)| to < from), "{:?}", model.changes);
            [steps, cleared]
        });
    }
}

#[test]
fn new_readers_are_not_judged_by_the_long_batches_that_were_cut_before_they_came() {
    hold("too high an initial rate", 40, [("steps taken back", 0.0)], |mode, seed| {
        let mut model = scaling(mode, seed, Source::new(50_000.0, 1e6));
        let initial_rate = Some(model.speed * (5 + seed) as f64);
        let settings = Backpressure { initial_rate, ..Backpressure::default() };
        model.sources[0].control = RateControl::new(&settings, INTERVAL);
        model.run(300);
        assert_ne!(model.changes, []);
        [model.changes.iter().filter(|(from, to)| to < from).count() as f64]
    });
}

#[test]
fn records_that_become_costly_before_or_during_a_step_do_not_bar_more_readers() {
    for (factor, arrivals) in [(4.0, 8_000.0), (20.0, 8_000.0), (4.0, 12_000.0)] {
        hold(("slower by", factor, arrivals), 30, [("seconds held for no gain", 75.0)], |mode, seed| {
            let mut model = scaling(mode, seed, Source::new(8_000.0, 0.0));
            model.run(400);
            model.sources[0].arrivals = arrivals;
            model.run(2 * seed);
            model.speed /= factor;
            let held = (0..400).filter(|_| {
                model.run(1);
                model.limited == Some("NoGain")
            });
            let seconds = held.count();
            assert!(model.readers >= 4, "{:?}", model.changes);
            [seconds as f64]
        });
    }
}

#[test]
fn a_days_sine_wave() {
    hold("sine wave", 1, [("share of the ideal", 1.4), ("most seconds behind", 60.0)], |mode, seed| {
        let mut model = scaling(mode, seed, Source::new(0.0, 0.0));
        let mut ideal = 0.0;
        let mut behind = 0.0_f64;
        for second in (0..86_400).step_by(10) {
            let arrivals = 30_000.0 - 24_000.0 * (TAU * f64::from(second) / 86_400.0).cos();
            model.sources[0].arrivals = arrivals;
            model.run(10);
            // The fewest readers that keep up, busy all the time.
            ideal += 10.0 * (arrivals / (model.capacity() / model.readers as f64)).ceil();
            behind = behind.max(model.sources[0].backlog() / arrivals);
        }
        [model.reader_seconds / ideal, behind]
    });
}

#[test]
fn a_start_on_a_large_backlog() {
    for backlog in [3e6, 6e6, 12e6] {
        hold(("backlog", backlog), 10, [("cleared after", 375.0)], |mode, seed| {
            [clearing(&mut scaling(mode, seed, Source::new(5_000.0, backlog)), 900)]
        });
    }
}

#[test]
fn a_job_that_more_readers_cannot_help_settles_and_says_why() {
    for hot in [false, true] {
        hold(
            ("no gain, hot", hot),
            5,
            [("changes an hour", 12.0), ("share of the time explained", -0.8)],
            |mode, seed| {
                let mut model = scaling(mode, seed, Source::new(20_000.0, 0.0));
                (model.sink, model.sources[0].hot_share) = if hot { (f64::MAX, 0.9) } else { (10_000.0, 0.0) };
                let explained =
                    (0..360).filter(|_| !model.run(10).is_empty() && model.limited == Some("NoGain")).count();
                [model.changes.len() as f64, explained as f64 / 360.0]
            },
        );
    }
}
