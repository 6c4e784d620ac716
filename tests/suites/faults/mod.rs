//! Real faults, one after another, on a job from Kafka to Kafka and to files, with its checkpoint in MinIO.

mod disk;
pub mod judge;
pub mod order;
mod stateful;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde_json::json;

use self::{judge::Judge, order::KeyedTopics};
use crate::support::{
    assert_contains, ids, lost_and_doubled,
    pods::Pods,
    process::Minio,
    proxy::{Proxy, Weather},
    rows_in, s3_options,
    servers::Broker,
    wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillReceiver,
    KillExecutor,
    DestroyReader,
    FreezeReader,
    KillDriver,
    FreezeDriver,
    DrainDriver,
    KillEverything,
    ScaleOut,
    ScaleIn,
    StoreDown,
    StoreLosesAnswers,
    StoreStalls,
    RestartBroker,
}

use Fault::*;

const FAULTS: [Fault; 14] = [
    KillReceiver,
    KillExecutor,
    DestroyReader,
    FreezeReader,
    KillDriver,
    FreezeDriver,
    DrainDriver,
    KillEverything,
    ScaleOut,
    ScaleIn,
    StoreDown,
    StoreLosesAnswers,
    StoreStalls,
    RestartBroker,
];

struct Trial {
    pods: Pods,
    judge: Judge,
    store: Proxy,
    broker: Broker,
    random: fastrand::Rng,
}

impl Trial {
    /// Returns how long output took to flow again, from the fault or, for an outage, from its end.
    fn inflict(&mut self, fault: Fault) -> Duration {
        let pods = &mut self.pods;
        let victim = self.random.choice(pods.names()).unwrap();
        let reader = pods.readers.get_mut(&victim).unwrap();
        let mut zombie = None;
        match fault {
            KillReceiver => reader.receiver.kill(),
            KillExecutor => reader.executor.kill(),
            DestroyReader => pods.destroy_reader(&victim),
            FreezeReader => {
                [&mut reader.executor, &mut reader.receiver].into_iter().for_each(|process| process.signal("STOP"))
            }
            KillDriver => {
                pods.driver.kill();
                pods.replace_driver();
            }
            FreezeDriver => {
                pods.driver.signal("STOP");
                zombie = Some(pods.replace_driver());
            }
            DrainDriver => {
                pods.driver.drain();
                pods.replace_driver();
            }
            KillEverything => {
                pods.driver.kill();
                pods.names().iter().for_each(|name| pods.destroy_reader(name));
                pods.replace_driver();
                (0..self.random.usize(1..4)).for_each(|_| pods.add_reader());
            }
            ScaleOut => pods.add_reader(),
            ScaleIn => pods.drain_reader(&victim),
            StoreDown | StoreLosesAnswers | StoreStalls => {
                self.store.set(match fault {
                    StoreDown => Weather::Down,
                    StoreLosesAnswers => Weather::AnswersLost,
                    _ => Weather::Stalled,
                });
                pods.project.wait_for_trouble("checkpoint: ");
                self.store.set(Weather::Clear);
            }
            RestartBroker => {
                self.broker.process.kill();
                pods.project.wait_for_trouble("Kafka at ");
                self.broker.restart();
                wait("the broker", || {
                    self.broker.client().ends(self.judge.source()["kafka"]["topics"][0].as_str().unwrap()).is_some()
                });
            }
        }
        let began = Instant::now();
        self.judge.wait_for_flow();
        let recovery = began.elapsed();

        match fault {
            KillReceiver => pods.readers.get_mut(&victim).unwrap().receiver = pods.container("receiver", &victim),
            KillExecutor => pods.readers.get_mut(&victim).unwrap().executor = pods.container("executor", &victim),
            FreezeReader => {
                let reader = pods.readers.get_mut(&victim).unwrap();
                [&mut reader.executor, &mut reader.receiver].into_iter().for_each(|process| process.signal("CONT"));
            }
            _ => {}
        }
        if let Some(mut zombie) = zombie {
            zombie.signal("CONT");
            assert_contains(&zombie.end().expect(1).stderr, "another driver has taken over");
        }
        while pods.readers.len() < 2 {
            pods.add_reader();
        }
        if pods.readers.len() > 3 {
            pods.drain_reader(&pods.names()[0]);
        }
        pods.wait_for_readers();
        recovery
    }
}

/// `WEIR_TEST_FAULTS` is how many faults to inflict; by default, each kind once.
#[test]
#[ignore = "needs Kafka and MinIO: tests/run faults"]
fn nothing_is_lost_and_nothing_is_doubled() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let count = number("WEIR_TEST_FAULTS").unwrap_or(FAULTS.len() as u64);
    let seed = number("WEIR_TEST_SEED").unwrap_or(1);
    let broker = Broker::start(|_| String::new());
    let minio = Minio::start();
    let judge = Judge::start(&broker.client());
    let store = Proxy::start(minio.address);
    let kafka = broker.client();
    let loose = kafka.topic("loose", 1);
    let mut direct = judge.source();
    direct["name"] = json!("direct");
    direct["kafka"]["mode"] = json!("Direct");
    direct["kafka"]["group"] = json!("direct");
    let mut spec = json!({
        // A commit then holds several batches, whose keys could pass each other.
        "batchInterval": "500ms",
        "sources": [judge.source(), direct],
        "steps": stateful::steps(),
        "sinks": [
            judge.sink(),
            {"name": "files", "from": "direct", "file": {"path": "out", "rollInterval": "2s"}},
            {"name": "at-least-once", "from": "numbers", "kafka": {"brokers": [kafka.0], "topic": loose}},
        ],
        "checkpoint": {"path": "s3://weir/judge", "options": s3_options(store.address)},
    });
    spec["sinks"].as_array_mut().unwrap().extend(stateful::sinks());
    let keyed = KeyedTopics::create(&kafka);
    spec["steps"].as_array_mut().unwrap().push(KeyedTopics::step());
    spec["sinks"].as_array_mut().unwrap().extend(keyed.sinks());
    let mut trial = Trial { pods: Pods::start(spec, 2), judge, store, broker, random: fastrand::Rng::with_seed(seed) };
    trial.judge.wait_for_flow();

    let mut recoveries: BTreeMap<Fault, Vec<f64>> = BTreeMap::new();
    let mut deck = Vec::new();
    for _ in 0..count {
        if deck.is_empty() {
            deck = FAULTS.to_vec();
            trial.random.shuffle(&mut deck);
        }
        // Lets more input pass, so that faults strike at any point of a batch and its commit.
        let strike_at = trial.judge.produced() + trial.random.i64(0..800);
        wait("more input", || trial.judge.produced() >= strike_at);
        let fault = deck.pop().unwrap();
        let recovery = trial.inflict(fault).as_secs_f64();
        println!("{fault:?}: {recovery:.1} s");
        recoveries.entry(fault).or_default().push(recovery);
    }
    let produced = trial.judge.stop_input();
    wait("the windows to empty", || stateful::windows_are_empty(&trial.pods.project));
    trial.pods.driver.drain();

    println!("| fault | times | median | longest |\n| --- | --- | --- | --- |");
    for (fault, mut seconds) in recoveries {
        seconds.sort_by(f64::total_cmp);
        println!(
            "| {fault:?} | {} | {:.1} s | {:.1} s |",
            seconds.len(),
            seconds[seconds.len() / 2],
            seconds[seconds.len() - 1]
        );
    }
    let in_topic = lost_and_doubled(&trial.judge.output_ids(), produced);
    let in_files = lost_and_doubled(&ids(&rows_in(&trial.pods.project.path("out"))), produced);
    println!(
        "{count} faults, {produced} records; lost and doubled: {in_topic:?} in the topic, {in_files:?} in the files"
    );
    assert_eq!((in_topic, in_files), ((0, 0), (0, 0)));
    stateful::judge(&trial.pods.project, produced);
    keyed.judge(produced);
    let (lost, doubled) = lost_and_doubled(&ids(&kafka.rows(&loose)), produced);
    println!("the at-least-once sink lost {lost} and doubled {doubled}");
    assert_eq!(lost, 0);
}
