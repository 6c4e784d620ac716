//! The autoscaler on real jobs from Kafka, with its defaults. Readers are local processes, and it reads the driver's
//! metrics as the operator does. A sink that sleeps lets each reader do 1,000 records a second.

use std::{
    sync::Mutex,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use weir_crds::Autoscale;
use weir_operator::autoscale::{Autoscaler, Sample};

use super::batches_of;
use crate::support::{
    free_address, http,
    kafka::{Kafka, send},
    numbers,
    pods::Pods,
    wait,
};

const PARTITIONS: i32 = 24;

#[derive(Clone, Copy, Debug, Default)]
struct Scenario {
    name: &'static str,
    backlog: i64,
    /// Records a second before `rises_at`, and after it.
    arrivals: [f64; 2],
    rises_at: f64,
    hides_backlog: bool,
    /// The sink does one request at a time, whatever the readers.
    is_sink_bound: bool,
    seconds: f64,
}

fn run(scenario: Scenario) {
    let kafka = Kafka::shared();
    let (topic, address, desk) = (kafka.topic("in", PARTITIONS), free_address(), Mutex::new(()));
    kafka.produce(&topic, numbers(0..scenario.backlog));
    http::Server::start(address, move |request| {
        let _turn = scenario.is_sink_bound.then(|| desk.lock());
        sleep(Duration::from_millis(request.body.lines().count() as u64));
        200
    });
    let mut pods = Pods::start(
        json!({
            "sources": [{"name": "rows", "kafka": {"brokers": [kafka.0], "topics": [topic], "startFrom": "Earliest"}, "format": "Text"}],
            "sinks": [{"name": "out", "from": "rows", "http": {"url": format!("http://{address}"), "concurrency": 1}}],
        }),
        1,
    );
    let began = Instant::now();
    let now = || began.elapsed().as_secs_f64();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (producer, mut sent, record) = (kafka.producer(), 0, "x".to_owned());
            while now() < scenario.seconds {
                let risen = (now() - scenario.rises_at).max(0.0);
                while f64::from(sent) < (now() - risen) * scenario.arrivals[0] + risen * scenario.arrivals[1] {
                    send(&producer, BaseRecord::to(&topic).partition(sent % PARTITIONS).payload(&record));
                    sent += 1;
                }
                producer.poll(Duration::ZERO);
                sleep(Duration::from_millis(200));
            }
        });
        let (mut autoscaler, mut changes, mut behind_until, mut limit) = (Autoscaler::default(), Vec::new(), 0.0, None);
        while now() < scenario.seconds {
            sleep(Duration::from_secs(3));
            let mut sample = Sample::from_exposition(&http::get(pods.project.address, "/metrics").unwrap()).unwrap();
            // A record waits for its batch, for that to run, and for its commit.
            if sample.backlog > Some(3.0 * scenario.arrivals[1]) {
                behind_until = now();
            }
            sample.backlog.take_if(|_| scenario.hides_backlog);
            let current = pods.readers.len() as i32;
            let decision =
                autoscaler.decide(&Autoscale::default(), Duration::from_secs(1), current, Ok(sample), began.elapsed());
            changes.extend((decision.readers != current).then(|| (now() as u64, decision.readers)));
            limit = decision.limit.map(|limit| limit.reason).or(limit);
            (current..decision.readers).for_each(|_| pods.add_reader());
            (decision.readers..current).for_each(|_| pods.drain_reader(&pods.names()[0]));
        }
        println!(
            "measured: {}: (second, readers) {changes:?}; behind for {:.0} s of {:.0}; limit {limit:?}; {}",
            scenario.name,
            behind_until - scenario.rises_at,
            scenario.seconds - scenario.rises_at,
            pods.project.api("status")["bottleneck"],
        );
    });
    assert!(pods.driver.is_running());
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn the_autoscaler_behind_a_slow_sink() {
    let plain = Scenario { seconds: 380.0, ..Scenario::default() };
    let rise = Scenario { name: "fourfold", arrivals: [700.0, 2_800.0], rises_at: 30.0, seconds: 210.0, ..plain };
    let scenarios = [
        rise,
        Scenario { name: "fourfold, backlog unknown", hides_backlog: true, ..rise },
        Scenario { name: "large backlog", backlog: 600_000, arrivals: [500.0; 2], ..plain },
        Scenario { name: "sink-bound", arrivals: [2_000.0; 2], is_sink_bound: true, ..plain },
    ];
    scenarios.map(|scenario| thread::spawn(move || run(scenario))).into_iter().for_each(|run| run.join().unwrap());
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn rescaling_a_job_with_state() {
    let sql = "SELECT k, sum(v) AS v FROM (SELECT id % 100000 AS k, 1 AS v FROM rows UNION ALL SELECT k, v FROM state) GROUP BY k";
    let mut pods = Pods::start(
        json!({
            "sources": [{"name": "rows", "generator": {"rate": 10_000}}],
            "steps": [{"name": "totals", "state": {"key": ["k"], "schema": "k BIGINT, v BIGINT"}, "sql": sql}],
            "sinks": [{"name": "out", "from": "totals", "console": {"limit": 0}}],
            "checkpoint": {"path": "checkpoint"},
        }),
        1,
    );
    wait("the state to fill", || pods.project.metric(&["weir_source_records_total"]) > 120_000.0);
    let origin_ms = weir_protocol::now_ms();
    let count = |pods: &Pods| pods.project.api("batches").as_array().map_or(0, Vec::<Value>::len);
    for grows in [true, true, true, false, false, false] {
        if grows {
            pods.add_reader()
        } else {
            pods.drain_reader(&pods.names()[0])
        }
        pods.wait_for_readers();
        let before = count(&pods);
        wait("more batches", || count(&pods) >= before + 3);
    }
    let batches: Vec<_> = batches_of(&pods.project, origin_ms).into_iter().filter(|batch| batch.time > -1.0).collect();
    let gap = batches.windows(2).map(|pair| pair[1].end() - pair[0].end()).fold(0.0, f64::max);
    println!("measured: 1 to 4 readers and back, with 100,000 keys: output is {:.2} s late at most", gap - 1.0);
    assert!(!pods.driver.stderr().contains("rolling back"));
}
