//! The autoscaler on real jobs from Kafka, with its defaults. Readers are local processes, and it reads the driver's
//! metrics as the operator does. A sink that sleeps lets each reader do 1,000 records a second.

use std::{
    f64::consts::TAU,
    sync::Mutex,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};
use weir_crds::{Autoscale, Span};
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

#[derive(Clone, Copy, Debug)]
struct Scenario {
    name: &'static str,
    backlog: i64,
    /// Records a second at a time, and the partitions that they go to.
    arrivals: fn(f64) -> f64,
    partitions: i32,
    hides_backlog: bool,
    /// The sink does one request at a time, whatever the readers.
    is_sink_bound: bool,
    scale_down_after: Option<Span>,
    seconds: f64,
}

const PLAIN: Scenario = Scenario {
    name: "",
    backlog: 0,
    arrivals: |_| 2_000.0,
    partitions: PARTITIONS,
    hides_backlog: false,
    is_sink_bound: false,
    scale_down_after: None,
    seconds: 380.0,
};

fn run_together<const N: usize>(scenarios: [Scenario; N]) {
    scenarios.map(|scenario| thread::spawn(move || run(scenario))).into_iter().for_each(|run| run.join().unwrap());
}

fn run(scenario: Scenario) {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", PARTITIONS);
    let address = free_address();
    let desk = Mutex::new(());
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
    let mut policy = Autoscale::default();
    policy.scale_down_after = scenario.scale_down_after.unwrap_or(policy.scale_down_after);
    let began = Instant::now();
    let now = || began.elapsed().as_secs_f64();
    thread::scope(|scope| {
        scope.spawn(|| {
            let producer = kafka.producer();
            let record = "x".to_owned();
            let mut sent = 0;
            let mut due = 0.0;
            let mut last = 0.0;
            while last < scenario.seconds {
                sleep(Duration::from_millis(200));
                let time = now();
                due += (time - last) * (scenario.arrivals)(time);
                last = time;
                while f64::from(sent) < due {
                    send(&producer, BaseRecord::to(&topic).partition(sent % scenario.partitions).payload(&record));
                    sent += 1;
                }
                while producer.in_flight_count() > 0 {
                    producer.poll(Duration::from_millis(10));
                }
            }
        });
        let mut autoscaler = Autoscaler::default();
        let mut changes = Vec::new();
        let mut behind_until = 0.0;
        let mut limit = None;
        let mut used = 0.0;
        let mut ideal = 0.0;
        while now() < scenario.seconds {
            sleep(Duration::from_secs(3));
            let mut sample = Sample::from_exposition(&http::get(pods.project.address, "/metrics").unwrap()).unwrap();
            let current = pods.readers.len() as i32;
            let arrivals = (scenario.arrivals)(now());
            used += f64::from(current);
            ideal += (arrivals / 1e3).ceil();
            // A record waits for its batch, for that to run, and for its commit.
            if sample.backlog > Some(3.0 * arrivals) {
                behind_until = now();
            }
            sample.backlog.take_if(|_| scenario.hides_backlog);
            let decision = autoscaler.decide(&policy, Duration::from_secs(1), current, Ok(sample), began.elapsed());
            changes.extend((decision.readers != current).then(|| (now() as u64, decision.readers)));
            limit = decision.limit.map(|limit| limit.reason).or(limit);
            (current..decision.readers).for_each(|_| pods.add_reader());
            (decision.readers..current).for_each(|_| pods.drain_reader(&pods.names()[0]));
        }
        println!(
            "measured: {}: (second, readers) {changes:?}; last behind at {behind_until:.0} s of {}; {:.2} of the ideal \
             reader-seconds; limit {limit:?}; {}",
            scenario.name,
            scenario.seconds,
            used / ideal,
            pods.project.api("status")["bottleneck"],
        );
    });
    assert!(pods.driver.is_running());
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn the_autoscaler_on_a_rise_and_on_a_backlog() {
    let arrivals = |time| if time < 30.0 { 700.0 } else { 2_800.0 };
    let rise = Scenario { name: "fourfold at 30 s", arrivals, seconds: 210.0, ..PLAIN };
    run_together([
        rise,
        Scenario { name: "fourfold at 30 s, backlog unknown", hides_backlog: true, ..rise },
        Scenario { name: "large backlog", backlog: 600_000, arrivals: |_| 500.0, ..PLAIN },
    ]);
}

/// Twenty minutes stand in for the hour and for the day.
#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn the_autoscaler_over_twenty_minutes() {
    let long = Scenario { seconds: 1_200.0, ..PLAIN };
    let wave = |time: f64| 3_000.0 - 2_400.0 * (TAU * time / 1_200.0).cos();
    run_together([
        Scenario { name: "sink-bound", is_sink_bound: true, ..long },
        Scenario { name: "hot partition", partitions: 1, ..long },
        Scenario { name: "sine wave", arrivals: wave, scale_down_after: Some(Span::seconds(30)), ..long },
    ]);
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn rescaling_a_job_with_state() {
    let sql = "SELECT k, sum(v) AS v FROM (SELECT k, v FROM keyed UNION ALL SELECT k, v FROM state) GROUP BY k";
    let mut pods = Pods::start(
        json!({
            "sources": [{"name": "rows", "generator": {"rate": 10_000}}],
            "steps": [
                {"name": "keyed", "sql": "SELECT id % 100000 AS k, 1 AS v FROM rows"},
                {"name": "totals", "state": {"key": ["k"], "schema": "k BIGINT, v BIGINT"}, "sql": sql},
            ],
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
