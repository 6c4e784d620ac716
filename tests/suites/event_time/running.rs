//! Event time in a job that runs: on files, a socket, a real broker and the Pub/Sub emulator.

use std::{collections::BTreeMap, io::Write, net::TcpListener};

use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use super::{counts, sessions};
use crate::support::{
    assert_contains,
    kafka::{Kafka, TIMEOUT, send},
    process::Project,
    rows_in,
    servers::Emulator,
    until, wait,
};

/// 2020-01-01, in Unix seconds.
const DAY: i64 = 1_577_836_800;

fn spec(source: Value, length: &str) -> Value {
    let mut source = source;
    source["name"] = json!("rows");
    source["format"] = json!("Json");
    source["schema"] = json!("k STRING, t TIMESTAMP");
    json!({
        "batchInterval": "200ms",
        "sources": [source],
        "steps": [counts(json!({"length": length, "eventTime": "t", "lateness": "2s"}), "rows")],
        "sinks": [{"name": "out", "from": "out", "console": {}, "format": "Json"}],
    })
}

fn lines(seconds: impl IntoIterator<Item = i64>) -> String {
    seconds.into_iter().map(|second| format!("{}\n", json!({"k": "x", "t": DAY + second}))).collect()
}

fn sizes(rows: &[Value]) -> Vec<i64> {
    let by_start: BTreeMap<_, _> =
        rows.iter().map(|row| (row["start"].to_string(), row["n"].as_i64().unwrap())).collect();
    assert_eq!(by_start.len(), rows.len(), "a window ran twice");
    by_start.into_values().collect()
}

#[test]
fn files_that_each_cover_the_day_make_none_of_the_others_late() {
    let project = Project::new(spec(json!({"file": {"path": "in"}}), "1h"));
    (0..3).for_each(|file| project.write(&format!("in/{file}"), lines((file..86_400).step_by(10))));
    assert_eq!(sizes(&project.run_to_end(&["--readers", "2"]).expect(0).rows()), [1_080; 24]);
}

#[test]
fn a_run_to_the_end_leaves_open_only_the_windows_that_a_later_run_may_add_to() {
    let project = Project::new(spec(json!({"file": {"path": "in"}}), "3650d"));
    let now = weir_protocol::now_ms() / 1_000;
    project.write("in/a", lines([-3_650 * 86_400, now - DAY]));
    assert_eq!(sizes(&project.run_to_end(&[]).expect(0).rows()), [1, 1]);
    assert_eq!(sizes(&project.run_to_end(&["--checkpoint", "state"]).expect(0).rows()), [1]);

    let mut rewound = spec(json!({"file": {"path": "in"}}), "3650d");
    rewound["reset"] = json!({"id": "again", "startFrom": "Earliest"});
    project.edit(rewound.clone());
    assert_contains(&project.run_to_end(&["--checkpoint", "state"]).expect(1).stderr, "set reset.state: Drop");
    rewound["reset"]["state"] = json!("Drop");
    project.edit(rewound);
    assert_eq!(sizes(&project.run_to_end(&["--checkpoint", "state"]).expect(0).rows()), [1]);
}

#[test]
fn a_null_time_is_a_bad_record() {
    let mut spec = spec(json!({"file": {"path": "in"}}), "1m");
    let project = Project::new(spec.clone());
    project.write("in", format!("{}\n{{\"k\": \"lost\"}}\n", lines([0])));
    let failure = project.run_to_end(&[]).expect(1).stderr;
    [r#"step out: the row {"k":"lost","t":null} has no time"#, "the line at byte 26 of ", "onBadRecord: Skip"]
        .iter()
        .for_each(|part| assert_contains(&failure, part));
    spec["onBadRecord"] = json!("Skip");
    project.edit(spec);
    assert_eq!(sizes(&project.run_to_end(&[]).expect(0).rows()), [1]);
}

#[test]
fn late_rows_are_counted_and_go_to_dead_letters_and_a_quiet_source_closes_its_window() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut spec = spec(json!({"socket": {"address": listener.local_addr().unwrap()}}), "10s");
    spec["sources"][0]["idleTimeout"] = json!("2s");
    spec["deadLetter"] = json!({"file": {"path": "dead", "rollInterval": "1s"}});
    let project = Project::new(spec);
    let mut run = project.start(&[]);
    let mut connection = listener.accept().unwrap().0;
    connection.write_all(lines([0, 1, 13]).as_bytes()).unwrap();
    wait("the watermark", || project.metric(&["weir_watermark_timestamp_seconds"]) == (DAY + 11) as f64);
    assert_eq!(project.metric(&["weir_watermark_holder", r#"source="rows""#]), 1.0);
    connection.write_all((lines([9, 10]) + "{}\n").as_bytes()).unwrap();
    wait("the second window", || project.metric(&["weir_sink_records_total", "\"out\""]) == 2.0);
    let rejected = ["Late", "NoEventTime"].map(|reason| project.metric(&["weir_rejected_records_total", reason]));
    assert_eq!((rejected, &project.api("overview")["watermarks"][0]["lateRows"]), ([1.0, 1.0], &json!(1)));
    assert_eq!(sizes(&run.drain().rows()), [2, 2]);
    let late = json!({
        "origin": "out",
        "position": null,
        "error": "it is late: `t` is 2020-01-01T00:00:09Z, and all before 2020-01-01T00:00:10Z has run",
        "key": null,
        "payload": "eyJrIjoieCIsInQiOiIyMDIwLTAxLTAxVDAwOjAwOjA5WiJ9",
    });
    assert!(matches!(&rows_in(&project.path("dead"))[..], [first, _] if *first == late));
}

#[test]
fn a_producer_that_stalls_loses_nothing_and_the_status_says_what_the_watermark_waits_for() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(spec(json!({"socket": {"address": listener.local_addr().unwrap()}}), "5s"));
    let mut run = project.start(&[]);
    let mut connection = listener.accept().unwrap().0;
    connection.write_all(lines(0..3).as_bytes()).unwrap();
    let held = until("the silence", || project.api("status")["watermarkHeld"].as_str().map(str::to_owned));
    assert_contains(&held, "the step out waits for the source rows, which is silent; set its idleTimeout");
    assert_contains(project.api("overview")["verdict"].as_str().unwrap(), &held);
    connection.write_all(lines(3..13).as_bytes()).unwrap();
    wait("two windows", || project.metric(&["weir_sink_records_total"]) == 2.0);
    assert_eq!(project.api("status")["watermarkHeld"], Value::Null);
    assert_eq!(sizes(&run.drain().rows()), [5, 5]);
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn on_pubsub_a_throttled_backlog_in_no_order_fills_its_windows_and_a_later_row_of_theirs_is_late() {
    let emulator = Emulator::start();
    emulator.create("times");
    let publish = |seconds: Vec<i64>| emulator.publish("times", lines(seconds).lines().map(Emulator::message));
    let mut hour = Vec::from_iter(0..3_600);
    fastrand::Rng::with_seed(1).shuffle(&mut hour);
    publish(hour);
    let mut spec =
        spec(json!({"pubsub": {"project": "test", "subscription": "times", "endpoint": emulator.address}}), "10m");
    spec["sources"][0]["idleTimeout"] = json!("10s");
    spec["steps"][0]["window"]["lateness"] = json!("1h");
    spec["backpressure"] = json!({"maxRate": 600});
    let project = Project::new(spec);
    let mut run = project.start(&["--readers", "2"]);
    wait("the backlog", || project.metric(&["weir_source_records_total"]) == 3_600.0);
    publish(vec![7_200]);
    wait("the hour's windows", || project.metric(&["weir_sink_records_total"]) == 6.0);
    publish(vec![3_599]);
    wait("the late row", || project.metric(&["weir_rejected_records_total", "Late"]) == 1.0);
    assert_eq!(sizes(&run.drain().rows()), [600; 6]);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_day_of_skewed_partitions_replays_exactly_and_in_few_open_windows() {
    // Each has keys of its own. At equal rates, the sparse ones would open the whole day's windows early on.
    const EVERY: [usize; 4] = [1, 4, 8, 8];
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 5);
    let producer = kafka.producer();
    let mut expected: BTreeMap<(i64, String), i64> = BTreeMap::new();
    for (partition, every) in (0..).zip(EVERY) {
        for second in (0..86_400).step_by(every).map(|second| second ^ 1) {
            let key = format!("{partition}-{}", second / 8 % 10);
            send(
                &producer,
                BaseRecord::to(&topic).partition(partition).payload(&json!({"k": key, "t": DAY + second}).to_string()),
            );
            *expected.entry((second / 300, key)).or_default() += 1;
        }
    }
    producer.flush(TIMEOUT).unwrap();
    let expected: Vec<i64> = expected.into_values().collect();

    for (mode, properties) in
        [("Receiver", json!({})), ("Direct", json!({})), ("Receiver", json!({"check.crcs": true}))]
    {
        let group = fastrand::u64(..).to_string();
        let source = json!({"brokers": [kafka.0], "topics": [topic], "group": group, "startFrom": "Earliest", "mode": mode, "properties": properties});
        let mut spec = spec(json!({"kafka": source}), "5m");
        spec["sinks"][0] = json!({"name": "out", "from": "out", "file": {"path": "out"}});
        // Slow enough for the empty partition to go idle early on.
        spec["backpressure"] = json!({"maxRate": 1_500, "initialRate": 1_500});
        spec["checkpoint"] = json!({"path": "state"});
        let project = Project::new(spec.clone());
        let mut killed = project.start(&["--readers", "2"]);
        let mut peak = 0.0_f64;
        wait("half of the day", || {
            peak = peak.max(project.metric(&["weir_state_keys"]));
            project.metric(&["weir_watermark_timestamp_seconds"]) > (DAY + 43_200) as f64
        });
        killed.kill();
        println!("measured: {mode}: at most {peak} of {} groups were open", expected.len());
        assert!(peak < expected.len() as f64 * 0.5, "{mode}: {peak}");

        spec["backpressure"] = json!({"initialRate": 20_000});
        project.edit(spec);
        project.run_to_end(&["--readers", "3"]).expect(0);
        let mut rows = rows_in(&project.path("out"));
        rows.sort_by_key(|row| (row["start"].to_string(), row["k"].to_string()));
        assert!(
            rows.iter().map(|row| row["n"].as_i64().unwrap()).eq(expected.iter().copied()),
            "{mode}: {} rows",
            rows.len()
        );
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_lagging_side_matches_once_and_a_quiet_topic_ends_its_windows_and_sessions_despite_a_stray_record() {
    const ORDERS: i64 = 200;
    let kafka = Kafka::shared();
    let [orders, payments] = ["orders", "payments"].map(|name| kafka.topic(name, 2));
    let record = |key: &str, second: i64| json!({"k": key, "t": DAY + second}).to_string();
    let ordered = |order: i64| order * 60 + 8;
    let mut placed: Vec<String> = (0..ORDERS).map(|order| record(&order.to_string(), ordered(order))).collect();
    placed.insert(3, record("stray", 100 * 365 * 86_400));
    kafka.produce(&orders, placed.into_iter());
    // Odd orders are paid too late. The payments of others make this side take far longer to read.
    let mut paid: Vec<(i64, String)> =
        (0..ORDERS).map(|order| (ordered(order) + 600 + order % 2, order.to_string())).collect();
    paid.extend((0..ORDERS * 30).map(|other| (other * 2, "other".to_owned())));
    paid.sort();
    kafka.produce(&payments, paid.iter().map(|(second, key)| record(key, *second)));

    for mode in ["Receiver", "Direct"] {
        let source = |name: &str, topic: &str| {
            let settings =
                json!({"brokers": [kafka.0], "topics": [topic], "group": mode, "startFrom": "Earliest", "mode": mode});
            json!({"name": name, "kafka": settings, "format": "Json", "schema": "k STRING, t TIMESTAMP", "idleTimeout": "10s"})
        };
        let sink = |name: &str, from: &str| json!({"name": name, "from": from, "console": {}, "format": "Json"});
        let join = "SELECT CAST(k AS BIGINT) AS paid FROM orders JOIN payments USING (k)";
        let project = Project::new(json!({
            "batchInterval": "200ms",
            "backpressure": {"maxRate": 500, "initialRate": 500},
            "sources": [source("orders", &orders), source("payments", &payments)],
            "steps": [
                counts(json!({"length": "10s", "eventTime": "t"}), "orders"),
                sessions("visits", "orders", "2s", "0s"),
                {"name": "paid", "window": {"length": "10m", "eventTime": "t", "emit": "New"}, "sql": join},
            ],
            "sinks": [sink("windows", "out"), sink("ended", "visits_expired"), sink("matches", "paid")],
        }));
        let mut run = project.start(&["--readers", "2"]);
        wait("the last window, session and match", || {
            project.metric(&["weir_sink_records_total"]) >= (2 * ORDERS + ORDERS / 2) as f64
        });
        assert_eq!(project.metric(&["weir_rejected_records_total"]), 0.0, "{mode}");
        let rows = run.drain().rows();
        let numbers = |having: &str, column: &str| {
            let rows = rows.iter().filter(|row| row.get(having).is_some());
            let mut numbers: Vec<i64> =
                rows.map(|row| row[column].to_string().trim_matches('"').parse().unwrap()).collect();
            numbers.sort();
            numbers
        };
        assert_eq!(numbers("start", "k"), Vec::from_iter(0..ORDERS), "{mode}: windows");
        assert_eq!(numbers("since", "k"), Vec::from_iter(0..ORDERS), "{mode}: sessions");
        assert_eq!(numbers("paid", "paid"), Vec::from_iter((0..ORDERS).step_by(2)), "{mode}: matches");
    }
}
