//! The closed loop's scenarios on real jobs: a socket floods each, and an HTTP sink that sleeps is the bottleneck.

use std::{
    io::Write,
    net::TcpListener,
    sync::{Arc, Mutex, OnceLock},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{batches_of, plot};
use crate::{
    closed_loop::batches::{Batch, delay, late, reaching, throughput},
    support::{free_address, http, process::Project, repository},
};

/// As in Spark's run: a record costs 100 µs, and whatever happens does so from 30 s to 60 s of 88.
const RECORD: f64 = 100e-6;
const FIXED: f64 = 0.1;
const CAPACITY: f64 = (1.0 - FIXED) / RECORD;
const EVENT: std::ops::Range<f64> = 30.0..60.0;
const LENGTH: f64 = 88.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    Noise,
    Slower(f64),
    Stall,
    Burst,
    FixedCost(f64),
}

struct Outcome {
    batches: Vec<Batch>,
    status: Value,
}

impl Outcome {
    fn during(&self, from: f64, to: f64) -> Vec<Batch> {
        self.batches.iter().filter(|batch| (from..to).contains(&batch.time)).copied().collect()
    }
}

fn run(scenario: Scenario) -> Outcome {
    let socket = TcpListener::bind(free_address()).unwrap();
    let address = free_address();
    let began = Arc::new(OnceLock::<Instant>::new());
    let clock = {
        let began = began.clone();
        move || began.get().map_or(0.0, |began| began.elapsed().as_secs_f64())
    };
    // The lock makes the sink do one thing at a time. It holds this batch's noise, and whether the stall is over.
    let desk = Mutex::new((1.0, false, fastrand::Rng::with_seed(1)));
    let now = clock.clone();
    http::Server::start(address, move |request| {
        let (noise, stalled, random) = &mut *desk.lock().unwrap();
        let is_total = request.head.starts_with("post /total");
        let mut seconds = match (scenario, is_total) {
            (Scenario::FixedCost(cost), true) => cost,
            (_, true) => FIXED,
            (Scenario::Slower(factor), _) if EVENT.contains(&now()) => {
                request.body.lines().count() as f64 * RECORD * factor
            }
            _ => request.body.lines().count() as f64 * RECORD,
        } * *noise;
        if scenario == Scenario::Noise && is_total {
            *noise = (1.0 + 0.2 * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).max(0.2);
        }
        if scenario == Scenario::Stall && now() >= EVENT.start && !std::mem::replace(stalled, true) {
            seconds += 10.0;
        }
        sleep(Duration::from_secs_f64(seconds));
        200
    });
    let project = Project::new(json!({
        "sources": [{"name": "lines", "socket": {"address": socket.local_addr().unwrap()}, "format": "Text"}],
        "steps": [{"name": "total", "sql": "SELECT count(*) AS records FROM lines"}],
        "sinks": [
            {"name": "each", "from": "lines", "http": {"url": format!("http://{address}/each")}},
            {"name": "once", "from": "total", "http": {"url": format!("http://{address}/total")}},
        ],
    }));
    let _run = project.start(&[]);
    let mut connection = socket.accept().unwrap().0;
    let origin_ms = weir_protocol::now_ms();
    began.set(Instant::now()).unwrap();
    let now = clock.clone();
    thread::spawn(move || {
        let lines = format!("{:31}\n", "x").repeat(100);
        // The burst's job has seen a short flood, and has long since read it.
        let trickles = || scenario == Scenario::Burst && (10.0..EVENT.end).contains(&now());
        while connection.write_all(&lines.as_bytes()[..if trickles() { 32 } else { lines.len() }]).is_ok() {
            sleep(Duration::from_millis(if trickles() { 200 } else { 0 }));
        }
    });
    sleep(Duration::from_secs_f64(LENGTH));
    Outcome { batches: batches_of(&project, origin_ms), status: project.api("status") }
}

fn sparks_run() -> Vec<Batch> {
    let text = std::fs::read_to_string(repository("tests/vectors/backpressure/cost100us_initial_rate.csv")).unwrap();
    let batch = |line: &str| {
        let fields: Vec<f64> = line.split(',').take(5).map(|field| field.parse().ok()).collect::<Option<_>>()?;
        Some(Batch { time: fields[1] / 1e3, records: fields[2], processing: fields[3] / 1e3, delay: fields[4] / 1e3 })
    };
    text.lines().filter_map(batch).collect()
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn rate_control_behind_a_slow_sink() {
    use Scenario::*;
    let [noise, quarter, tenth, stall, burst, fixed] = [Noise, Slower(4.0), Slower(10.0), Stall, Burst, FixedCost(1.5)]
        .map(|scenario| thread::spawn(move || run(scenario)))
        .map(|thread| thread.join().unwrap());

    let start = quarter.during(0.0, 25.0);
    println!(
        "measured: cold start: peak delay {:.2}, 80% in {} batches",
        delay(&start, 1.0),
        reaching(&start, 0.8 * CAPACITY)
    );
    let steady = noise.during(15.0, LENGTH);
    println!(
        "measured: noise: {:.2} of capacity, p99 delay {:.2}",
        throughput(&steady) / CAPACITY,
        delay(&steady, 0.99)
    );
    let spark = Outcome { batches: sparks_run(), status: Value::Null };
    for (name, outcome) in
        [("a quarter", &quarter), ("a quarter, Spark", &spark), ("a tenth", &tenth), ("stall", &stall)]
    {
        let batches = outcome.during(25.0, LENGTH);
        println!("measured: {name}: peak delay {:.2}, {} late batches", delay(&batches, 1.0), late(&batches));
    }
    assert!(burst.during(EVENT.end - 3.0, EVENT.end - 1.0).iter().all(|batch| batch.records < 20.0), "no trickle");
    println!("measured: burst: 70% in {} batches", reaching(&burst.during(EVENT.end, LENGTH), 0.7 * CAPACITY));
    let share = throughput(&fixed.during(40.0, LENGTH)) * RECORD;
    println!("measured: a fixed cost of 1.5 s: {share:.2} of the sink's speed; {}", fixed.status["bottleneck"]);
    assert_eq!(quarter.status["bottleneck"], json!({"sink": "each"}));

    let picture = plot::draw(&[("Spark 4.3", "#d55e00", &spark.batches), ("weir", "#0072b2", &quarter.batches)], EVENT);
    std::fs::write(repository("docs/slowdown.svg"), picture).unwrap();
}
