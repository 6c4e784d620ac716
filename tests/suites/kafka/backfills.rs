//! Where a source begins and ends.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use weir_protocol::Timestamp;

use super::{MODES, console, in_mode, reading, sorted_ids};
use crate::support::{
    assert_contains, assert_each_once, ids,
    kafka::{Kafka, TIMEOUT, send},
    numbers,
    pods::Pods,
    process::{Process, Project},
    rows_in, wait,
};

/// 2026-01-31T09:00:00Z.
const MORNING_MS: i64 = 1_769_850_000_000;

fn backfill(kafka: &Kafka, topic: &str, mode: &str, end: &str) -> Value {
    let mut spec =
        in_mode(mode, reading(kafka, topic, "Earliest", json!({"file": {"path": "out", "rollInterval": "100ms"}})));
    spec["sources"][0]["kafka"]["endAt"] = json!(end);
    spec["checkpoint"] = json!({"path": "state", "interval": "100ms"});
    spec["backpressure"] = json!({"maxRate": 1_000});
    spec
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_backfill_keeps_its_end_through_a_kill_and_an_edit_of_that_moves_it() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 3);
        kafka.produce(&topic, numbers(0..3_000));
        let project = Project::new(backfill(&kafka, &topic, mode, "Latest"));
        let killed = project.start(&[]);
        wait("the first rows", || !rows_in(&project.path("out")).is_empty());
        drop(killed);
        kafka.produce(&topic, numbers(3_000..3_500));
        for readers in ["2", "1"] {
            project.start(&["--readers", readers]).end().expect(0);
            assert_each_once(&ids(&rows_in(&project.path("out"))), 3_000);
        }
        project.edit(backfill(&kafka, &topic, mode, &Timestamp::now().to_string()));
        project.start(&[]).end().expect(0);
        assert_each_once(&ids(&rows_in(&project.path("out"))), 3_500);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_backfill_to_a_time_closes_its_windows_and_says_so_in_its_status() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("in", 2, &[("retention.ms", "-1")]);
    let producer = kafka.producer();
    for (record, second) in numbers(0..300).zip(0..) {
        send(
            &producer,
            BaseRecord::to(&topic).partition(second as i32 % 2).payload(&record).timestamp(MORNING_MS + second * 1_000),
        );
    }
    producer.flush(TIMEOUT).unwrap();
    for mode in MODES {
        let mut spec = backfill(&kafka, &topic, mode, "2026-01-31T09:02:30Z");
        let source = &mut spec["sources"][0];
        source["kafka"]["group"] = json!(format!("{topic}-{mode}"));
        source["schema"] = json!("id BIGINT, _timestamp TIMESTAMP");
        spec["steps"] = json!([{"name": "counts", "window": {"length": "1m", "eventTime": "_timestamp", "lateness": "10m"}, "sql": "SELECT count(*) AS id FROM rows"}]);
        spec["sinks"][0]["from"] = json!("counts");
        let mut pods = Pods::start(spec, 2);
        wait("the end", || pods.project.api("status")["completed"] == true);
        assert_eq!(sorted_ids(&rows_in(&pods.project.path("out"))), [30, 60, 60]);
        // A second line would show that the status had said so too early, however briefly.
        let log = pods.driver.drain().stderr;
        assert_eq!(log.matches("the backfill is complete").count(), 1, "{log}");
    }
}

fn at_second(second: i64) -> String {
    Timestamp(MORNING_MS + second * 1_000).to_string()
}

/// Each record's id is its second of the morning.
fn put_seconds(producer: &BaseProducer, topic: &str, partition: i32, seconds: std::ops::Range<i64>) {
    for (record, second) in numbers(seconds.clone()).zip(seconds) {
        send(
            producer,
            BaseRecord::to(topic).partition(partition).payload(&record).timestamp(MORNING_MS + second * 1_000),
        );
    }
    producer.flush(TIMEOUT).unwrap();
}

fn transactional(kafka: &Kafka, topic: &str) -> BaseProducer {
    let mut config = kafka.config();
    config.set("transactional.id", topic).set("transaction.timeout.ms", "600000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer
}

/// Prints its rows, and has a group of its own.
fn between(kafka: &Kafka, topic: &str, mode: &str, start: &str, end: &str) -> Value {
    let mut spec = in_mode(mode, reading(kafka, topic, start, console()));
    spec["sources"][0]["kafka"]["endAt"] = json!(end);
    spec["sources"][0]["kafka"]["group"] = json!(format!("{topic}-{}", fastrand::u32(..)));
    spec
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn times_go_by_committed_records_and_not_by_markers_or_aborted_ones() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("in", 3, &[("retention.ms", "-1")]);
    let producer = transactional(&kafka, &topic);
    let transactions =
        [(0, 900..902, false), (0, 0..10, true), (1, 10..20, true), (0, 20..30, true), (1, 30..40, true)];
    for (partition, seconds, commit) in transactions {
        producer.begin_transaction().unwrap();
        put_seconds(&producer, &topic, partition, seconds);
        if commit { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    wait("the last marker", || kafka.ends(&topic) == Some(vec![25, 22, 0]));
    for (mode, seconds) in MODES.into_iter().flat_map(|mode| [(mode, 0..60), (mode, 25..35), (mode, 50..60)]) {
        let spec = between(&kafka, &topic, mode, &at_second(seconds.start), &at_second(seconds.end));
        let ended = Project::new(spec).start(&[]).end().expect(0);
        assert_eq!(sorted_ids(&ended.rows()), Vec::from_iter(seconds.start..seconds.end.min(40)), "{mode}");
        assert_contains(&ended.stderr, "the backfill is complete");
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_time_waits_for_the_transaction_that_is_open_before_it_and_for_no_later_one() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic_with("in", 1, &[("retention.ms", "-1")]);
        let (plain, open) = (kafka.producer(), transactional(&kafka, &topic));
        put_seconds(&plain, &topic, 0, 0..10);
        open.begin_transaction().unwrap();
        put_seconds(&open, &topic, 0, 10..20);
        put_seconds(&plain, &topic, 0, 20..30);
        let earlier = Project::new(between(&kafka, &topic, mode, "Earliest", &at_second(5))).start(&[]).end();
        assert_each_once(&ids(&earlier.expect(0).rows()), 5);

        let project = Project::new(between(&kafka, &topic, mode, "Earliest", &at_second(60)));
        let mut run = project.start(&[]);
        project.wait_for_trouble("has an open transaction at offset 10");
        let starting = Project::new(between(&kafka, &topic, mode, &at_second(25), &at_second(28)));
        let mut run_of_part = starting.start(&[]);
        starting.wait_for_trouble("has an open transaction at offset 10");
        let later = transactional(&kafka, &format!("{topic}-later"));
        later.begin_transaction().unwrap();
        put_seconds(&later, &topic, 0, 30..40);
        open.commit_transaction(TIMEOUT).unwrap();
        assert_each_once(&ids(&run.end().expect(0).rows()), 30);
        assert_eq!(sorted_ids(&run_of_part.end().expect(0).rows()), [25, 26, 27]);
        later.abort_transaction(TIMEOUT).unwrap();
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_time_is_found_though_the_first_segment_that_had_it_is_deleted() {
    let kafka = Kafka::shared();
    // A segment is rolled by its records' timestamps, so each hundred seconds get one.
    let topic = kafka.topic_with("in", 1, &[("retention.ms", "-1"), ("segment.ms", "1000")]);
    let producer = kafka.producer();
    (0..6).for_each(|hundred| put_seconds(&producer, &topic, 0, hundred * 100..hundred * 100 + 100));
    // The index stays wrong until the broker removes the segment, some minutes later.
    kafka.delete_before(&topic, 150);
    for (start, end, expected) in [(0, 160, 150..160), (0, 50, 0..0), (590, 900, 590..600), (700, 900, 0..0)] {
        let spec = between(&kafka, &topic, "Direct", &at_second(start), &at_second(end));
        let rows = Project::new(spec).start(&[]).end().expect(0).rows();
        assert_eq!(sorted_ids(&rows), Vec::from_iter(expected), "from {start} to {end}");
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn an_end_that_the_job_has_passed_is_named_and_one_in_the_future_does_not_hold_up_a_preview() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("in", 1, &[("retention.ms", "-1")]);
    put_seconds(&kafka.producer(), &topic, 0, 0..10);
    let project = Project::new(backfill(&kafka, &topic, "Direct", "9000-01-01T00:00:00Z"));
    assert_contains(&project.weir(&["preview", "job.yaml"]).expect(0).stdout, "9");
    for (end, is_passed) in [(8, false), (5, true)] {
        project.edit(backfill(&kafka, &topic, "Direct", &at_second(end)));
        let log = project.start(&[]).end().expect(0).stderr;
        assert_eq!(log.contains("already past endAt"), is_passed, "{log}");
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_job_from_latest_to_a_future_time_gets_what_came_while_it_waited() {
    let kafka = Kafka::shared();
    for checkpoint in [Some(json!({"path": "state"})), None] {
        let topic = kafka.topic("in", 1);
        kafka.produce(&topic, numbers(100..110));
        let end = Timestamp::now() + weir_protocol::Millis::hours(1);
        let mut spec = between(&kafka, &topic, "Direct", "Latest", &end.to_string());
        spec.as_object_mut().unwrap().extend(checkpoint.map(|checkpoint| ("checkpoint".to_owned(), checkpoint)));
        let project = Project::new(spec);
        let mut run = Process::spawn(&mut project.command_with_clock(&["run", "job.yaml", "--listen", "127.0.0.1:0"]));
        run.wait_for_log("waits until that has passed");
        kafka.produce(&topic, numbers(0..10));
        project.set_clock(2 * 3_600);
        assert_each_once(&ids(&run.end().expect(0).rows()), 10);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_source_that_has_ended_lets_the_windows_of_an_endless_one_close() {
    let kafka = Kafka::shared();
    let [short, long] = ["short", "long"].map(|name| kafka.topic_with(name, 2, &[("retention.ms", "-1")]));
    let producer = kafka.producer();
    put_seconds(&producer, &short, 0, 0..10);
    (0..2).for_each(|partition| put_seconds(&producer, &long, partition, 0..130));
    for mode in MODES {
        let mut spec = between(&kafka, &short, mode, "Earliest", "Latest");
        spec["sources"][0]["schema"] = json!("_timestamp TIMESTAMP");
        let mut endless = spec["sources"][0].clone();
        (endless["name"], endless["kafka"]["topics"]) = (json!("more"), json!([long]));
        endless["kafka"].as_object_mut().unwrap().remove("endAt");
        spec["sources"].as_array_mut().unwrap().push(endless);
        let sql = "SELECT count(*) AS id FROM (SELECT * FROM rows UNION ALL SELECT * FROM more)";
        spec["steps"] = json!([{"name": "counts", "window": {"length": "1m", "eventTime": "_timestamp"}, "sql": sql}]);
        spec["sinks"][0]["from"] = json!("counts");
        let project = Project::new(spec);
        let mut run = project.start(&[]);
        wait("two windows", || run.stdout().lines().count() == 2);
        assert_eq!(sorted_ids(&run.drain().rows()), [120, 130]);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_run_whose_last_batch_is_rolled_back_does_not_end_without_it() {
    const ROWS: i64 = 400_000;
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    kafka.produce(&topic, numbers(0..ROWS));
    let mut spec = between(&kafka, &topic, "Receiver", "Earliest", "Latest");
    // All is received before the first tick, and is too much for one batch.
    (spec["batchInterval"], spec["backpressure"]) = (json!("3s"), json!({"enabled": false}));
    spec["readers"] = json!({"resources": {"limits": {"memory": "64Mi"}}});
    spec["steps"] = json!([
        {"name": "wide", "sql": "SELECT id, repeat(CAST(id AS STRING), 30) AS text FROM rows"},
        {"name": "count", "sql": "SELECT count(l.text) AS id, count(r.text) AS other FROM wide l JOIN wide r USING (id)"},
    ]);
    spec["sinks"][0]["from"] = json!("count");
    let ended = Project::new(spec).start(&[]).end().expect(0);
    assert_contains(&ended.stderr, "batches will be smaller");
    assert_eq!(ids(&ended.rows()).iter().sum::<i64>(), ROWS);
}
