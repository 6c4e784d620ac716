//! `weir preview`.

use serde_json::{Value, json};

use super::{blank, init, preview, sorted};
use crate::support::{
    all_files, assert_contains, assert_each_once, ids, kafka::Kafka, numbers, process::Project, servers::Emulator,
};

/// Its batches take an hour, its sink's variable is not set, and nothing answers for its other source.
fn slow_job() -> Project {
    let project = Project::new(json!({
        "batchInterval": "1h",
        "backpressure": {"maxRate": 1},
        "sources": [
            {"name": "rows", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"},
            {"name": "other", "kafka": {"brokers": ["127.0.0.1:1"], "topics": ["t"]}, "format": "Text"},
        ],
        "tables": [{"name": "names", "inline": "id,name\n1,one", "format": "Csv", "schema": "id BIGINT, name STRING"}],
        "steps": [
            {"name": "timed", "sql": "SELECT id, to_timestamp(id) AS at FROM rows"},
            {"name": "total", "continuous": {}, "sql": "SELECT count(*) AS n FROM rows"},
            {"name": "named", "sql": "SELECT name FROM rows JOIN names USING (id)"},
            {"name": "daily", "window": {"length": "1d"}, "sql": "SELECT count(*) AS n FROM rows"},
            {"name": "hourly", "window": {"length": "1h", "eventTime": "at"}, "sql": "SELECT count(*) AS n FROM timed"},
        ],
        "sinks": [
            {"name": "out", "from": "hourly", "file": {"path": "out"}},
            {"name": "api", "from": "other", "http": {"url": "${WEIR_TEST_UNSET}"}},
        ],
        "deadLetter": {"file": {"path": "dead"}},
        "checkpoint": {"path": "state"},
    }));
    project.write("in", numbers(0..10_000).chain(["junk".to_owned()]).collect::<Vec<_>>().join("\n"));
    project
}

#[test]
fn any_stream_is_shown_at_once_and_nothing_is_left_behind() {
    let project = slow_job();
    let before = all_files(&project.path(""));
    let step = |name| project.weir(&["preview", "job.yaml", "--json", "--for", "3m", "--step", name]).expect(0).rows();
    assert_eq!(sorted(preview(&project)), [2_800, 3_600, 3_600].map(|n| json!({"n": n})));
    assert_eq!(ids(&step("rows")), Vec::from_iter(0..20));
    assert_eq!(step("named"), [json!({"name": "one"})]);
    assert_eq!(step("names"), [json!({"id": 1, "name": "one"})]);
    assert!(step("total").contains(&json!({"n": 10_000, "_diff": 1})));
    assert_eq!(step("daily"), [json!({"n": 10_000})]);
    assert_eq!(
        project.weir(&["preview", "job.yaml", "--step", "rows", "--limit", "1", "--for", "3m"]).expect(0).stdout,
        "+----+\n| id |\n+----+\n| 0  |\n+----+\n"
    );
    assert_eq!(all_files(&project.path("")), before);
}

#[test]
fn an_unknown_step_and_an_unreachable_source_are_named() {
    let project = slow_job();
    let unknown = project.weir(&["preview", "job.yaml", "--step", "hourli"]).expect(2).stderr;
    assert_contains(&unknown, "no stream `hourli`; it has: rows, other, names, timed, total, named, daily, hourly");
    assert_contains(
        &project.weir(&["preview", "job.yaml", "--step", "other"]).expect(1).stderr,
        "error: source other: ",
    );
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_topic_is_sampled_and_previewed_and_no_offset_moves() {
    let (kafka, project) = (Kafka::shared(), blank());
    let topic = kafka.topic("orders", 3);
    let address = format!("kafka://{}/{topic}", kafka.0);
    assert_contains(&project.weir(&["init", &address]).expect(1).stderr, "its 3 partitions hold no message");
    assert_contains(&project.weir(&["init", &format!("{address}-absent")]).expect(1).stderr, "has no topic");
    kafka.produce(&topic, numbers(0..5_000));
    kafka.produce(&topic, [json!({"id": 5_000, "newest": true, "_id": "hidden"}).to_string()].into_iter());
    let printed = init(&project, &[&address, "-X", "client.id=mine"]);
    assert_contains(&printed.stdout, "schema: id BIGINT, newest BOOLEAN\n");
    assert_contains(&printed.stderr, "`_id` is left out");
    project.write("job.yaml", printed.stdout.replace("startFrom: Earliest", &format!("group: {topic}")));

    assert_each_once(&ids(&preview(&project)), 5_001);
    assert_eq!(kafka.committed(&topic, &topic), 0);
    // Nor does a preview go by the offsets of the job itself.
    project.run_to_end(&[]).expect(0);
    assert_eq!(kafka.committed(&topic, &topic), 5_001);
    assert_each_once(&ids(&preview(&project)), 5_001);
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn on_pubsub_a_preview_hands_its_messages_back() {
    let emulator = Emulator::start();
    emulator.create("peeked");
    emulator.publish("peeked", numbers(0..500).map(Emulator::message));
    let pubsub = json!({"project": "test", "subscription": "peeked", "endpoint": emulator.address});
    let project = Project::new(json!({
        "sources": [{"name": "rows", "pubsub": pubsub, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "console": {}, "format": "Json"}],
    }));
    assert_each_once(&ids(&preview(&project)), 500);
    // The emulator would go on dealing messages to the preview's stream.
    emulator.refuse_streams("peeked", true);
    let run = project.start(&[]);
    project.wait_for_trouble("source rows: ");
    emulator.refuse_streams("peeked", false);
    crate::support::wait("all messages", || run.stdout().lines().count() >= 500);
    let rows: Vec<Value> = crate::support::json_lines(&run.stdout());
    assert_each_once(&ids(&rows), 500);
}
