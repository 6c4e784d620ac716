//! The order of a key's rows in a topic, in both deliveries and both clients.

use serde_json::json;

use super::clients;
use crate::{
    faults::order::behind_newer,
    support::{
        assert_each_once, free_address, ids,
        kafka::Kafka,
        numbers,
        process::Project,
        proxy::{Proxy, Weather},
        servers::Broker,
        wait,
    },
};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_commit_of_many_batches_from_many_readers_keeps_each_keys_order() {
    let kafka = Kafka::shared();
    for properties in clients() {
        let topic = kafka.topic("out", 2);
        let sink = json!({"brokers": [kafka.0], "topic": topic, "key": "k", "properties": properties});
        let spec = json!({
            "batchInterval": "100ms",
            "sources": [{"name": "rows", "generator": {"rate": 1_000, "count": 2_000}}],
            "steps": [{"name": "stamped", "sql": "SELECT id, id % 7 AS k, CAST(date_part('epoch', now()) * 1000 AS BIGINT) AS at FROM rows"}],
            "sinks": [{"name": "out", "from": "stamped", "kafka": sink, "delivery": "ExactlyOnce"}],
            "checkpoint": {"path": "checkpoint", "interval": "1s"},
        });
        Project::new(spec).run_to_end(&["--readers", "3"]).expect(0);
        let rows = kafka.rows(&topic);
        assert_each_once(&ids(&rows), 2_000);
        assert!(rows.iter().any(|row| row["at"] != rows[0]["at"]));
        assert_eq!(behind_newer(&rows, "at"), 0);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_partitions_rows_keep_their_order_across_keys_too() {
    let kafka = Kafka::shared();
    let input = kafka.topic("in", 1);
    let output = kafka.topic("out", 1);
    kafka.produce(&input, numbers(0..3_000));
    let sink = json!({"kafka": {"brokers": [kafka.0], "topic": output, "key": "id"}, "delivery": "ExactlyOnce"});
    Project::new(super::reading(&kafka, &input, "Earliest", sink)).run_to_end(&["--readers", "3"]).expect(0);
    assert!(ids(&kafka.rows(&output)).into_iter().eq(0..3_000));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_request_that_arrives_late_or_loses_its_answer_is_not_written_again() {
    let proxy = Proxy::start(free_address());
    let broker = Broker::start(|[address, _]| {
        proxy.point_at(address);
        format!("advertised.listeners=PLAINTEXT://{}", proxy.address)
    });
    let kafka = broker.client();
    for properties in clients() {
        let topic = kafka.topic("out", 1);
        let sink = json!({"brokers": [proxy.address], "topic": topic, "key": "k", "properties": properties});
        let project = Project::new(json!({
            "batchInterval": "100ms",
            "sources": [{"name": "rows", "generator": {"rate": 50}}],
            "steps": [{"name": "keyed", "sql": "SELECT 'the only key' AS k, id FROM rows"}],
            "sinks": [{"name": "out", "from": "keyed", "kafka": sink}],
        }));
        let flow = || {
            let before = project.metric(&["weir_source_records_total"]);
            wait("more rows", || project.metric(&["weir_sink_records_total"]) > before + 30.0);
        };
        for is_late in [true, false] {
            let before = kafka.rows(&topic).len();
            let mut run = project.start(&[]);
            flow();
            if is_late {
                proxy.hold_back("the only key");
            } else {
                proxy.set(Weather::AnswersLost);
            }
            project.wait_for_trouble("sink out: Kafka at ");
            proxy.set(Weather::Clear);
            flow();
            if is_late {
                proxy.release();
            }
            run.drain();
            let written = ids(&kafka.rows(&topic)[before..]);
            assert_eq!(written, (0..written.len() as i64).collect::<Vec<_>>(), "{properties}");
        }
    }
}
