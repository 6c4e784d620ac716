//! Changes into PostgreSQL and Kafka, and from Kafka into the next job.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::continuous;
use crate::support::{kafka::Kafka, pods::Pods, process::Project, servers::Postgres, wait};

const ROWS: i64 = 3_000;
/// Each key's count passes through multiples of 3 again and again, and its row is then deleted. One key is null.
const COUNTS: &str = "SELECT nullif(id % 71, 0) AS k, count(*) AS n FROM rows GROUP BY 1 HAVING count(*) % 3 > 0";

fn counting(sql: &str, sink: Value) -> Value {
    let mut sink = sink;
    sink["name"] = json!("out");
    sink["from"] = json!("counts");
    json!({
        "batchInterval": "100ms",
        "backpressure": {"initialRate": 700, "maxRate": 700},
        "sources": [{"name": "rows", "generator": {"count": ROWS}}],
        "steps": [continuous("counts", sql)],
        "sinks": [sink],
        "checkpoint": {"path": "state"},
    })
}

/// The job is killed twice on its way.
fn run_through_faults(spec: Value) {
    let mut pods = Pods::start(spec, 2);
    wait("some rows", || pods.project.metric(&["weir_sink_records_total"]) > 100.0);
    pods.destroy_reader(&pods.names()[0]);
    pods.add_reader();
    wait("more rows", || pods.project.metric(&["weir_source_records_total"]) > 1_500.0);
    pods.driver.kill();
    pods.names().iter().for_each(|name| pods.destroy_reader(name));
    pods.project.run_to_end(&["--readers", "3"]).expect(0);
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn postgres_as_sink_of_changes_ends_equal_to_its_own_answer() {
    let server = Postgres::start();
    server.run(&format!("CREATE TABLE counts (k bigint UNIQUE, n bigint); CREATE TABLE rows AS SELECT generate_series(0, {ROWS} - 1) AS id"));
    let sink = json!({"postgres": {"url": Postgres::url(server.address), "table": "counts", "upsertKey": ["k"]}});
    run_through_faults(counting(COUNTS, sink));
    let expected = server.rows(&format!("{COUNTS} ORDER BY k"));
    assert_eq!((server.rows("SELECT * FROM counts ORDER BY k"), expected.len()), (expected, 18));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_delete_is_a_tombstone_and_the_next_job_reads_the_changes() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("counts", 3);
    let sink = json!({"kafka": {"brokers": [kafka.0], "topic": topic, "key": "k"}});
    run_through_faults(counting(&COUNTS.replace("nullif(id % 71, 0)", "id % 71"), sink));
    let mut last = BTreeMap::new();
    for (_, key, row) in kafka.messages(&topic) {
        let before = last.insert(key.unwrap(), row.clone());
        assert!(!row.is_null() || before.is_some_and(|before| !before.is_null()), "a tombstone without a row");
    }
    assert_eq!(last.values().filter(|row| row["n"] == 43).count(), 18);
    assert_eq!(last.values().filter(|row| row.is_null()).count(), 53);

    for mode in ["Receiver", "Direct"] {
        let source = json!({"brokers": [kafka.0], "topics": [topic], "startFrom": "Earliest", "mode": mode});
        let next = Project::new(json!({
            "backpressure": {"enabled": false},
            "sources": [{"name": "counts", "kafka": source, "format": "Json", "changes": "Upsert", "key": ["k"], "schema": "k BIGINT, n BIGINT"}],
            "steps": [continuous("total", "SELECT sum(n) AS n FROM counts")],
            "sinks": [{"name": "out", "from": "total", "console": {}, "format": "Json"}],
        }));
        let rows = next.run_to_end(&["--readers", "2"]).expect(0).rows();
        let signed = rows.iter().map(|row| row["n"].as_i64().unwrap_or(0) * row["_diff"].as_i64().unwrap());
        assert_eq!(signed.sum::<i64>(), 18 * 43, "{mode}");
    }
}
