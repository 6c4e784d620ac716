//! The Kafka source and sink, on a real broker.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids,
    kafka::{Kafka, TIMEOUT, send},
    process::Project,
    wait,
};

fn numbers(ids: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    ids.map(|id| json!({"id": id}).to_string())
}

/// The group is named after the topic.
fn reading(kafka: &Kafka, topic: &str, start: &str, sink: Value) -> Value {
    let source = json!({"brokers": [kafka.0], "topics": [topic], "group": topic, "startFrom": start});
    let mut spec = json!({"batchInterval": "200ms", "sources": [{"name": "rows", "kafka": source, "format": "Json", "schema": "id BIGINT"}], "sinks": [sink]});
    (spec["sinks"][0]["name"], spec["sinks"][0]["from"]) = (json!("out"), json!("rows"));
    spec
}

fn console() -> Value {
    json!({"console": {}, "format": "Json"})
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn records_go_from_topic_to_topic_and_a_second_run_resumes_from_the_group() {
    let kafka = Kafka::shared();
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        let (input, output) = (kafka.topic("in", 5), kafka.topic("out", 3));
        let sink = json!({"kafka": {"brokers": [kafka.0], "topic": output, "key": "id"}, "delivery": delivery});
        let project = Project::new(reading(&kafka, &input, "Earliest", sink));
        for (ids, readers) in [(0..50_000, "3"), (50_000..60_000, "7")] {
            kafka.produce(&input, numbers(ids.clone()));
            project.run_to_end(&["--readers", readers]).expect(0);
            assert_eq!(kafka.committed(&input, &input), ids.end);
        }
        assert_each_once(&ids(&kafka.rows(&output)), 60_000);
        assert!(kafka.messages(&output).iter().all(|(_, key, row)| *key == Some(row["id"].to_string())));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn group_offsets_move_only_once_output_is_written() {
    let (kafka, address) = (Kafka::shared(), free_address());
    let topic = kafka.topic("in", 2);
    kafka.produce(&topic, numbers(0..500));
    let project =
        Project::new(reading(&kafka, &topic, "Earliest", json!({"http": {"url": format!("http://{address}")}})));
    let mut killed = project.start(&[]);
    project.wait_for_trouble("sink out");
    wait("many ticks", || project.metric(&["weir_scheduling_delay_seconds"]) > 3.0);
    killed.kill();
    assert_eq!(kafka.committed(&topic, &topic), 0);
    let server = http::Server::start(address, |_| 200);
    project.run_to_end(&[]).expect(0);
    assert_each_once(&ids(&server.rows()), 500);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn latest_is_fixed_at_the_first_start_and_a_new_partition_is_read_whole() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    kafka.produce(&topic, numbers(1_000..1_100));
    let project = Project::new(reading(&kafka, &topic, "Latest", console()));
    let mut killed = project.start(&[]);
    wait("the start", || project.api("status")["ready"] == true);
    killed.kill();
    kafka.produce(&topic, numbers(0..100));
    let mut run = project.start(&[]);
    wait("the first records", || project.metric(&["weir_source_records_total"]) == 100.0);
    kafka.grow(&topic, 3);
    kafka.produce(&topic, numbers(100..400));
    wait("the new partitions", || project.metric(&["weir_source_records_total"]) == 400.0);
    assert_each_once(&ids(&run.drain().rows()), 400);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_checkpoint_outranks_start_from_and_the_group() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 2);
    kafka.produce(&topic, numbers(0..100));
    let project = Project::new(reading(&kafka, &topic, "2020-01-01T00:00:00Z", console()));
    let mut rows = project.run_to_end(&["--checkpoint", "state"]).expect(0).rows();
    kafka.produce(&topic, numbers(100..200));
    assert_eq!(project.run_to_end(&[]).expect(0).rows().len(), 100);
    project.edit(reading(&kafka, &topic, "Latest", console()));
    rows.extend(project.run_to_end(&["--checkpoint", "state"]).expect(0).rows());
    assert_each_once(&ids(&rows), 200);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn transaction_markers_and_aborted_records_are_passed_over() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let producer: BaseProducer = kafka.config().set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for (ids, commit) in [(100..110, false), (0..10, true), (110..120, false)] {
        producer.begin_transaction().unwrap();
        numbers(ids).for_each(|record| send(&producer, BaseRecord::to(&topic).payload(&record).key(&"k".to_owned())));
        producer.flush(TIMEOUT).unwrap();
        if commit { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    wait("the last marker", || kafka.ends(&topic) == Some(vec![33]));
    let mut spec = reading(&kafka, &topic, "Earliest", console());
    spec["sources"][0]["schema"] = json!("id BIGINT, _key STRING, _offset BIGINT, _topic STRING");
    let rows = Project::new(spec).run_to_end(&[]).expect(0).rows();
    assert_each_once(&ids(&rows), 10);
    assert_eq!(
        (&rows[0], kafka.committed(&topic, &topic)),
        (&json!({"id": 0, "_key": "k", "_offset": 11, "_topic": topic}), 33)
    );
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn missing_topics_are_named_and_waited_for() {
    let kafka = Kafka::shared();
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        let [input, output] = ["in", "out"].map(|prefix| format!("{prefix}-{}", fastrand::u32(..)));
        let project = Project::new(reading(
            &kafka,
            &input,
            "Earliest",
            json!({"kafka": {"brokers": [kafka.0], "topic": output}, "delivery": delivery}),
        ));
        let mut run = project.start(&[]);
        project.wait_for_trouble(&format!("source rows: Kafka at {} has no topic {input}", kafka.0));
        kafka.create(&input, 1);
        kafka.produce(&input, numbers(0..50));
        project.wait_for_trouble(&format!("sink out: Kafka at {} has no topic {output}", kafka.0));
        kafka.create(&output, 1);
        wait("the output", || project.metric(&["weir_sink_records_total"]) == 50.0);
        run.drain();
        assert_each_once(&ids(&kafka.rows(&output)), 50);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_record_too_large_for_the_sink_stops_the_job_or_is_skipped_alone() {
    let kafka = Kafka::shared();
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        let topic = kafka.topic("out", 1);
        let mut spec = json!({
            "sources": [{"name": "rows", "generator": {"count": 11}}],
            "steps": [{"name": "padded", "sql": "SELECT id, repeat('x', id / 10 * 2000000) AS padding FROM rows"}],
            "sinks": [{"name": "out", "from": "padded", "kafka": {"brokers": [kafka.0], "topic": topic}, "delivery": delivery}],
        });
        let project = Project::new(spec.clone());
        assert_contains(
            &project.run_to_end(&["--checkpoint", "state"]).expect(1).stderr,
            "larger than the property message.max.bytes",
        );
        spec["onBadRecord"] = json!("Skip");
        project.edit(spec);
        project.run_to_end(&["--checkpoint", "state"]).expect(0);
        let (lost, doubled) = crate::support::lost_and_doubled(&ids(&kafka.rows(&topic)), 10);
        assert!(lost == 0 && (doubled == 0 || delivery == "AtLeastOnce"), "{lost} lost, {doubled} doubled");
    }
}

#[test]
fn an_unreachable_broker_is_named_and_retried() {
    let broker = Kafka(free_address().to_string());
    let project = Project::new(reading(&broker, "in", "Earliest", console()));
    let mut run = project.start(&[]);
    project.wait_for_trouble(&format!("source rows: Kafka at {}", broker.0));
    assert_contains(&run.drain().stderr, "Connection refused; retrying");
}
