//! Changes into PostgreSQL and Kafka, and from Kafka into the next job.

use std::collections::BTreeMap;

use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use super::continuous;
use crate::support::{
    assert_contains, free_address, http,
    kafka::{Kafka, TIMEOUT},
    pods::Pods,
    process::Project,
    servers::Postgres,
    wait,
};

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
        let source = json!({"brokers": [kafka.0], "topics": [topic], "group": format!("{topic}-{mode}"), "startFrom": "Earliest", "mode": mode});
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

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_changing_row_with_a_null_key_is_a_bad_record() {
    let kafka = Kafka::shared();
    let sink = json!({"kafka": {"brokers": [kafka.0], "topic": kafka.topic("counts", 3), "key": "k"}});
    assert_contains(&Project::new(counting(COUNTS, sink)).run_to_end(&[]).expect(1).stderr, "its key is null");
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_events_and_keys_in_avro_are_read_by_their_registry() {
    let record = |name: &str, fields: Value| json!({"type": "record", "name": name, "fields": fields});
    let id = json!({"name": "id", "type": "long"});
    let price =
        json!({"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}});
    let event = json!([
        {"name": "before", "type": ["null", record("Value", json!([id, price]))]},
        {"name": "after", "type": ["null", "Value"]},
        {"name": "op", "type": "string"},
    ]);
    let schemas = [record("Key", json!([id])), record("Envelope", event)];
    let address = free_address();
    let _registry = http::Server::answering(address, move |request| {
        (200, json!({"schema": schemas[usize::from(request.head.contains("/ids/2"))].to_string()}).to_string())
    });
    let kafka = Kafka::shared();
    let topic = kafka.topic("events", 1);
    let producer = kafka.producer();
    // Rows 1 and 2 are created, and 1 is deleted by an event that has no `before`.
    for (id, event) in [(2, &[0, 2, 2, 2, 15, 2, b'c'][..]), (4, &[0, 2, 4, 2, 25, 2, b'c']), (2, &[0, 0, 2, b'd'])] {
        let (key, value) = ([0, 0, 0, 0, 1, id], [&[0, 0, 0, 0, 2], event].concat());
        producer.send(BaseRecord::to(&topic).key(&key).payload(&value)).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let source = json!({
        "name": "t", "kafka": {"brokers": [kafka.0], "topics": [topic], "group": topic, "startFrom": "Earliest", "mode": "Direct"},
        "format": "Avro", "avro": {"registry": format!("http://{address}")},
        "changes": "Debezium", "key": ["id"], "schema": "id BIGINT, price DECIMAL(4,1)",
    });
    let spec = json!({"sources": [source], "sinks": [{"name": "out", "from": "t", "console": {}, "format": "Json"}]});
    let rows = Project::new(spec).run_to_end(&[]).expect(0).rows();
    let cents = |row: &Value| (row["price"].as_f64().unwrap() * 100.0) as i64 * row["_diff"].as_i64().unwrap();
    assert_eq!(rows.iter().map(cents).sum::<i64>(), 250);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_tombstone_deletes_a_row_of_csv_or_text() {
    let kafka = Kafka::shared();
    let producer = kafka.producer();
    for (format, column, values) in
        [("Csv", "id", ["a,old", "b,gone", "a,new"]), ("Text", "_key", ["old", "gone", "new"])]
    {
        let schema = format!("{column} STRING, value STRING");
        let topic = kafka.topic("rows", 1);
        for (key, value) in ["a", "b", "a"].into_iter().zip(values) {
            producer.send(BaseRecord::to(&topic).key(key).payload(value)).unwrap();
        }
        producer.send(BaseRecord::<str, str>::to(&topic).key("b")).unwrap();
        producer.flush(TIMEOUT).unwrap();
        for mode in ["Receiver", "Direct"] {
            let source = json!({"brokers": [kafka.0], "topics": [topic], "group": format!("{topic}-{mode}"), "startFrom": "Earliest", "mode": mode});
            let project = Project::new(json!({
                "sources": [{"name": "t", "kafka": source, "format": format, "changes": "Upsert", "key": [column], "schema": schema}],
                "sinks": [{"name": "out", "from": "t", "console": {}, "format": "Json"}],
            }));
            let mut counts = BTreeMap::new();
            for row in project.run_to_end(&[]).expect(0).rows() {
                *counts.entry(format!("{} {}", row[column], row["value"])).or_insert(0) +=
                    row["_diff"].as_i64().unwrap();
            }
            counts.retain(|_, count| *count != 0);
            assert_eq!(Vec::from_iter(counts), [(r#""a" "new""#.to_owned(), 1)], "{format} {mode}");
        }
    }
}
