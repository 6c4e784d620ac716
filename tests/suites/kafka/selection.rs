//! Which records a source reads: topics by a pattern, and a backfill's end.

use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};
use weir_protocol::Timestamp;

use super::{MODES, console, in_mode, reading};
use crate::support::{
    assert_contains, assert_each_once, ids,
    kafka::{Kafka, TIMEOUT, send},
    numbers,
    pods::Pods,
    process::Project,
    rows_in, wait,
};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn topics_that_come_to_match_are_read_whole_and_one_that_goes_stops_nothing() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let prefix = format!("pattern{}", fastrand::u32(..));
        let fill = |suffix: &str, ids| {
            let topic = format!("{prefix}{suffix}");
            kafka.create(&topic, 2);
            kafka.produce(&topic, numbers(ids));
            topic
        };
        let mut spec = in_mode(mode, reading(&kafka, &prefix, "Latest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(format!("{prefix}-[a-z]"));
        let project = Project::new(spec);
        let first = fill("-a", 5_000..5_100);
        let mut run = project.start(&["--checkpoint", "state", "--readers", "2"]);
        wait("the start", || project.api("status")["ready"] == true);
        fill("-too-long", 6_000..6_100);
        kafka.produce(&first, numbers(0..100));
        fill("-b", 100..200);
        wait("the commits", || {
            [&first, &format!("{prefix}-b")].map(|topic| kafka.committed(&prefix, topic)) == [200, 100]
        });
        kafka.delete(&first);
        fill("-c", 200..300);
        wait("the third topic", || project.metric(&["weir_source_records_total"]) >= 300.0);
        let mut rows = run.drain().rows();
        fill("-a", 300..350);
        fill("-d", 350..400);
        rows.extend(project.run_to_end(&["--checkpoint", "state"]).expect(0).rows());
        assert_each_once(&ids(&rows), 400);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_matching_topic_that_goes_unread_while_the_job_is_down_stops_it() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("unread", 1);
        kafka.produce(&topic, numbers(0..10_000));
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(topic);
        spec["backpressure"] = json!({"maxRate": 100});
        let project = Project::new(spec);
        let mut run = project.start(&["--checkpoint", "state"]);
        wait("the first records", || project.metric(&["weir_source_records_total"]) > 0.0);
        run.drain();
        kafka.delete(&topic);
        assert_contains(&project.run_to_end(&["--checkpoint", "state"]).expect(1).stderr, "to 9999 unread");
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_pattern_that_matches_nothing_waits_for_a_topic() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = format!("later{}", fastrand::u32(..));
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Latest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(format!("{topic}.*"));
        let project = Project::new(spec);
        let mut run = project.start(&[]);
        run.wait_for_log("topicPattern");
        kafka.create(&topic, 1);
        kafka.produce(&topic, numbers(0..50));
        wait("the records", || project.metric(&["weir_source_records_total"]) >= 50.0);
        assert_each_once(&ids(&run.drain().rows()), 50);
    }
}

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
            BaseRecord::to(&topic)
                .partition(second as i32 % 2)
                .payload(&record)
                .timestamp(1_769_850_000_000 + second * 1_000),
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
        let mut counts = ids(&rows_in(&pods.project.path("out")));
        counts.sort_unstable();
        assert_eq!(counts, [30, 60, 60]);
        // A second line would show that the status had said so too early, however briefly.
        let log = pods.driver.drain().stderr;
        assert_eq!(log.matches("the backfill is complete").count(), 1, "{log}");
    }
}
