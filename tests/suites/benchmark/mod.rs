//! Measures, and asserts nothing about speed: `tests/run benchmark`.

mod memory;
mod plot;
mod rates;
mod scaling;
mod steps;

use serde_json::json;

use crate::{
    closed_loop::batches::Batch,
    support::{kafka::Kafka, process::Project, wait},
};

/// A job's batches, timed from `origin_ms`.
fn batches_of(project: &Project, origin_ms: i64) -> Vec<Batch> {
    let batches = project.api("batches");
    let batches = batches.as_array().unwrap().iter().map(|batch| {
        let [time, records, delay, processing] =
            ["timeMs", "records", "schedulingDelayMs", "processingMs"].map(|field| batch[field].as_f64().unwrap());
        Batch { time: (time - origin_ms as f64) / 1e3, records, delay: delay / 1e3, processing: processing / 1e3 }
    });
    batches.collect()
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn one_reader_from_kafka_to_kafka() {
    const RECORDS: i64 = 8_000_000;
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("events", 6), kafka.topic("views", 1));
    let event = |id: i64| {
        let kind = ["view", "click"][id as usize % 2];
        format!(
            r#"{{"id": {id}, "country": "c{}", "kind": "{kind}", "url": "https://example.com/articles/{}"}}"#,
            id % 200,
            id % 9_973
        )
    };
    kafka.produce(&input, (0..RECORDS).map(event));
    let project = Project::new(json!({
        "sources": [{"name": "events", "kafka": {"brokers": [kafka.0], "topics": [input], "startFrom": "Earliest"},
            "format": "Json", "schema": "id BIGINT, country STRING, kind STRING, url STRING"}],
        "steps": [{"name": "views", "sql": "SELECT country, count(*) AS views FROM events WHERE kind = 'view' GROUP BY country"}],
        "sinks": [{"name": "out", "from": "views", "kafka": {"brokers": [kafka.0], "topic": output}}],
    }));
    let mut run = project.start(&[]);
    wait("the backlog to clear", || project.metric(&["weir_source_records_total"]) == RECORDS as f64);
    let batches = project.api("batches");
    run.drain();
    assert_eq!(kafka.rows(&output).iter().map(|row| row["views"].as_i64().unwrap()).sum::<i64>(), RECORDS / 2);

    // The first three batches are the slow start, and the last is not full.
    let full: Vec<_> = batches.as_array().unwrap().iter().filter(|batch| batch["records"] != 0).collect();
    let steady = &full[2..full.len() - 1];
    let seconds = (steady[steady.len() - 1]["timeMs"].as_f64().unwrap() - steady[0]["timeMs"].as_f64().unwrap()) / 1e3;
    let records: f64 = steady[1..].iter().map(|batch| batch["records"].as_f64().unwrap()).sum();
    println!("measured: {:.0} records a second on one reader, over {seconds} s", records / seconds);
}
