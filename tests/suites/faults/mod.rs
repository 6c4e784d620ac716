//! Real faults, one after another, on a job with every kind of state and sink, under limits that the kernel enforces.

mod bad_rows;
mod change_data;
mod disk;
mod event_time;
mod inflict;
pub mod judge;
mod large_state;
mod memory;
pub mod order;
mod stateful;
mod tables;
mod trial;

use std::{collections::BTreeMap, time::Instant};

use self::{
    inflict::{FAULTS, Fault},
    trial::Trial,
};

fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// `WEIR_TEST_FAULTS` is how many faults to inflict; by default, each kind once. `WEIR_TEST_FILTER` keeps the kinds
/// with that in their name, and `WEIR_TEST_MINUTES` ends the faults early.
#[test]
#[ignore = "needs root and servers: tests/run faults"]
fn nothing_is_lost_and_nothing_is_doubled() {
    let mut random = fastrand::Rng::with_seed(number("WEIR_TEST_SEED").unwrap_or(1));
    let mut trial = Trial::start("500ms");
    let began = Instant::now();
    let mut recoveries: BTreeMap<Fault, Vec<f64>> = BTreeMap::new();
    let filter = std::env::var("WEIR_TEST_FILTER").unwrap_or_default();
    let kinds: Vec<Fault> = FAULTS.into_iter().filter(|fault| format!("{fault:?}").contains(&filter)).collect();
    let mut deck = Vec::new();
    for count in 1..=number("WEIR_TEST_FAULTS").unwrap_or(kinds.len() as u64) {
        if number("WEIR_TEST_MINUTES").is_some_and(|minutes| began.elapsed().as_secs() >= 60 * minutes) {
            break;
        }
        if deck.is_empty() {
            deck = kinds.clone();
            random.shuffle(&mut deck);
        }
        trial.change_data.change(&mut random);
        // Faults thus strike at any point of a batch and its commit.
        trial.judge.wait_for_input(random.i64(0..800));
        let fault = deck.pop().unwrap();
        let recovery = trial.inflict(fault, &mut random).as_secs_f64();
        println!("{count}. {fault:?}: {recovery:.1} s");
        recoveries.entry(fault).or_default().push(recovery);
    }

    println!("| fault | times | median | longest |\n| --- | --- | --- | --- |");
    for (fault, mut seconds) in recoveries {
        seconds.sort_by(f64::total_cmp);
        let times = seconds.len();
        println!("| {fault:?} | {times} | {:.1} s | {:.1} s |", seconds[times / 2], seconds[times - 1]);
    }
    trial.judge();
}

/// Minutes are counted in input, of which the judge produces a little under 800 records a second.
#[test]
#[ignore = "needs root and servers: tests/run soak"]
fn memory_is_steady_in_a_soak() {
    let minutes = number("WEIR_TEST_MINUTES").unwrap_or(60) as usize;
    let trial = Trial::start("1s");
    let pods = &trial.pods;
    let mut samples = Vec::new();
    for minute in 1..=minutes {
        trial.judge.wait_for_input(48_000);
        let executor = pods.readers.values().map(|reader| reader.executor.private_mebibytes()).max().unwrap();
        let receiver = pods.readers.values().map(|reader| reader.receiver.private_mebibytes()).max().unwrap();
        let sample = [pods.driver.private_mebibytes(), executor, receiver];
        println!("{minute}. MiB of the driver, an executor and a receiver: {sample:?}");
        samples.push(sample);
    }
    let quarters: Vec<_> = samples.chunks(minutes.div_ceil(4)).collect();
    for process in 0..3 {
        let mean = |samples: &[[u64; 3]]| {
            samples.iter().map(|sample| sample[process] as f64).sum::<f64>() / samples.len() as f64
        };
        let (early, late) = (mean(quarters[1]), mean(quarters[quarters.len() - 1]));
        assert!(late <= early * 1.1 + 2.0, "process {process} has grown from {early:.0} to {late:.0} MiB");
    }
    trial.judge();
}
