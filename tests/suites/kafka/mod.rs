//! The Kafka source and sink, on a real broker.

mod backfills;
mod bulk;
mod harm;
mod login;
mod memory;
mod messages;
mod offsets;
mod order;
mod routine;
mod schemas;
mod selection;
mod wire;

use serde_json::{Value, json};

use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids, kafka::Kafka, numbers, process::Project, wait,
};

const MODES: [&str; 2] = ["Receiver", "Direct"];

/// The properties that choose the bulk client, and librdkafka.
fn clients() -> [Value; 2] {
    [json!({}), json!({"socket.keepalive.enable": true})]
}

fn sorted_ids(rows: &[Value]) -> Vec<i64> {
    let mut ids = ids(rows);
    ids.sort_unstable();
    ids
}

fn in_mode(mode: &str, mut spec: Value) -> Value {
    spec["sources"][0]["kafka"]["mode"] = json!(mode);
    spec
}

/// The group is named after the topic.
fn reading(kafka: &Kafka, topic: &str, start: &str, sink: Value) -> Value {
    let source = json!({"brokers": [kafka.0], "topics": [topic], "group": topic, "startFrom": start});
    let mut spec = json!({"batchInterval": "200ms", "sources": [{"name": "rows", "kafka": source, "format": "Json", "schema": "id BIGINT"}], "sinks": [sink]});
    spec["sinks"][0]["name"] = json!("out");
    spec["sinks"][0]["from"] = json!("rows");
    spec
}

fn console() -> Value {
    json!({"console": {}, "format": "Json"})
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn records_go_from_topic_to_topic_and_a_second_run_resumes_from_the_group() {
    let kafka = Kafka::shared();
    for (mode, delivery) in MODES.into_iter().flat_map(|mode| [(mode, "AtLeastOnce"), (mode, "ExactlyOnce")]) {
        let input = kafka.topic("in", 5);
        let output = kafka.topic("out", 3);
        let sink = json!({"kafka": {"brokers": [kafka.0], "topic": output, "key": "id"}, "delivery": delivery});
        let project = Project::new(in_mode(mode, reading(&kafka, &input, "Earliest", sink)));
        for (ids, readers) in [(0..50_000, "3"), (50_000..60_000, "7")] {
            kafka.produce(&input, numbers(ids.clone()));
            // A temporary checkpoint would leave the group alone, so each run has a new one that is kept.
            let checkpoint = if delivery == "ExactlyOnce" { &["--checkpoint", readers][..] } else { &[] };
            project.run_to_end(&[&["--readers", readers], checkpoint].concat()).expect(0);
            assert_eq!(kafka.committed(&input, &input), ids.end);
        }
        assert_each_once(&ids(&kafka.rows(&output)), 60_000);
        assert!(kafka.messages(&output).iter().all(|(_, key, row)| *key == Some(row["id"].to_string())));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn group_offsets_move_only_once_output_is_written() {
    let kafka = Kafka::shared();
    let address = free_address();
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
fn latest_is_fixed_at_the_first_start_and_new_partitions_are_read_whole() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 1);
        kafka.produce(&topic, numbers(1_000..1_100));
        let project = Project::new(in_mode(mode, reading(&kafka, &topic, "Latest", console())));
        let mut killed = project.start(&["--checkpoint", "state"]);
        wait("the start", || project.api("status")["ready"] == true);
        killed.kill();
        kafka.grow(&topic, 2);
        kafka.produce(&topic, numbers(0..100));
        let mut run = project.start(&["--checkpoint", "state", "--readers", "2"]);
        wait("the first records", || project.metric(&["weir_source_records_total"]) == 100.0);
        kafka.grow(&topic, 4);
        kafka.produce(&topic, numbers(100..400));
        wait("the new partitions", || project.metric(&["weir_source_records_total"]) == 400.0);
        assert_each_once(&ids(&run.drain().rows()), 400);
    }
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
        assert_eq!(project.weir(&["check", "job.yaml"]).expect(1).stdout.matches("has no topic").count(), 2);
        let mut run = project.start(&[]);
        project.wait_for_trouble(&format!("source rows: Kafka at {} has no topic {input}", kafka.0));
        kafka.create(&input, 1);
        kafka.produce(&input, numbers(0..50));
        project.wait_for_trouble(&format!("sink out: Kafka at {} has no topic {output}", kafka.0));
        kafka.create(&output, 1);
        wait("the output", || project.metric(&["weir_sink_records_total"]) == 50.0);
        run.drain();
        project.weir(&["check", "job.yaml"]).expect(0);
        assert_each_once(&ids(&kafka.rows(&output)), 50);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_record_too_large_for_the_sink_stops_the_job_or_is_a_dead_letter_alone() {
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
        spec["deadLetter"] = json!({"console": {}});
        project.edit(spec);
        let letters = project.run_to_end(&["--checkpoint", "state"]).expect(0).rows();
        assert!(letters.len() == 1 && letters[0]["payload"].as_str().unwrap().len() > 2_000_000);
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
