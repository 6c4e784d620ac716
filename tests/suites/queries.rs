//! SQL steps, spread over the readers.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, Int64Array, RecordBatch},
        json::{WriterBuilder, writer::LineDelimited},
    },
    prelude::SessionContext,
};
use serde_json::{Value, json};

use crate::support::{assert_contains, json_lines, process::Project};

/// Over `a` and `b`, each with `k` and `v`. Among them are the shapes that a planner cannot spread.
const SHAPES: [&str; 16] = [
    "SELECT k, v * 2 AS w FROM a WHERE v % 7 = 0",
    "SELECT k, count(*) AS n, sum(v) AS total FROM a GROUP BY k",
    "SELECT count(*) AS n, count(DISTINCT k) AS keys, max(v) AS top FROM a",
    "SELECT DISTINCT k FROM a",
    "SELECT a.k, count(*) AS n FROM a JOIN b ON a.v = b.v GROUP BY a.k",
    "SELECT a.v, b.k FROM a LEFT JOIN b ON a.v = b.v WHERE a.v < 300",
    "SELECT count(*) AS n FROM a LEFT ANTI JOIN b ON a.v = b.v",
    "SELECT count(*) AS n FROM a WHERE k NOT IN (SELECT k FROM b WHERE k > 5)",
    "SELECT count(*) AS n FROM (SELECT v FROM a WHERE v < 99) x FULL JOIN (SELECT v FROM b WHERE v < 99) y ON x.v < y.v - 50",
    "SELECT k, count(*) AS n FROM (SELECT k FROM a UNION ALL SELECT 99 AS k UNION ALL SELECT k FROM b) GROUP BY k",
    "SELECT v FROM a WHERE v < 50 UNION ALL SELECT v FROM b WHERE v < 50",
    "SELECT v FROM a ORDER BY v DESC LIMIT 5",
    "SELECT k, v FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v) AS place FROM a) WHERE place = 1",
    "SELECT count(*) AS n FROM a WHERE v > (SELECT avg(v) FROM b)",
    "SELECT count(*) AS n, sum(top) AS total FROM a CROSS JOIN (SELECT max(k) AS top FROM b)",
    "SELECT k FROM a INTERSECT SELECT k + 3 FROM b",
];

fn sorted(rows: impl Iterator<Item = Value>) -> Vec<String> {
    let mut rows: Vec<String> = rows.map(|row| row.to_string()).collect();
    rows.sort();
    rows
}

#[tokio::test]
async fn any_number_of_readers_gives_the_rows_of_one_plain_query() {
    let mut random = fastrand::Rng::with_seed(7);
    let plain = SessionContext::new();
    let mut files = BTreeMap::new();
    for name in ["a", "b"] {
        // Large enough to be cut into a piece for each reader.
        let rows: Vec<(Option<i64>, i64)> =
            (0..12_000).map(|_| (Some(random.i64(0..10)).filter(|k| *k > 0), random.i64(0..20_000))).collect();
        files.insert(name, rows.iter().map(|(k, v)| format!("{}\n", json!({"k": k, "v": v}))).collect::<String>());
        let keys: ArrayRef = Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>());
        let values: ArrayRef = Arc::new(rows.iter().map(|row| row.1).collect::<Int64Array>());
        plain.register_batch(name, RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap()).unwrap();
    }
    let source = |name| json!({"name": name, "file": {"path": name}, "format": "Json", "schema": "k BIGINT, v BIGINT"});
    // Empty batches give rows too, so `gate` tells which batch held the input.
    let mut steps = vec![
        json!({"name": "gate", "sql": "SELECT batch_time() AS at, count(*) AS records FROM a HAVING count(*) > 0"}),
    ];
    let mut sinks = vec![json!({"name": "gate", "from": "gate", "console": {}, "format": "Json"})];
    for (index, sql) in SHAPES.iter().enumerate() {
        steps.push(json!({"name": format!("shape{index}"), "sql": sql}));
        steps.push(
            json!({"name": format!("tagged{index}"), "sql": format!("SELECT batch_time() AS at, {index} AS shape, * FROM shape{index}")}),
        );
        sinks.push(
            json!({"name": format!("out{index}"), "from": format!("tagged{index}"), "console": {}, "format": "Json"}),
        );
    }
    for readers in ["1", "2", "3"] {
        let project = Project::new(
            json!({"sources": [source("a"), source("b")], "steps": steps, "sinks": sinks, "backpressure": {"enabled": false}}),
        );
        files.iter().for_each(|(name, text)| project.write(name, text));
        let mut rows = project.run_to_end(&["--readers", readers]).expect(0).rows();
        let at = rows.iter().find(|row| row["records"] == 12_000).unwrap()["at"].clone();
        rows.retain_mut(|row| row.as_object_mut().unwrap().remove("at").unwrap() == at);
        for (index, sql) in SHAPES.iter().enumerate() {
            let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
            let batches =
                plain.sql(&format!("SELECT {index} AS shape, * FROM ({sql})")).await.unwrap().collect().await.unwrap();
            batches.iter().for_each(|batch| writer.write(batch).unwrap());
            let expected = sorted(json_lines(std::str::from_utf8(&writer.into_inner()).unwrap()).into_iter());
            assert!(!expected.is_empty(), "{sql}");
            assert_eq!(
                sorted(rows.iter().filter(|row| row["shape"] == index).cloned()),
                expected,
                "{readers} readers: {sql}"
            );
        }
    }
}

fn counting(count: i64, steps: Value, sinks: &[&str]) -> Project {
    let sinks: Vec<Value> = sinks
        .iter()
        .enumerate()
        .map(|(index, from)| json!({"name": format!("out{index}"), "from": from, "console": {}, "format": "Json"}))
        .collect();
    Project::new(
        json!({"batchInterval": "100ms", "sources": [{"name": "rows", "generator": {"count": count}}], "steps": steps, "sinks": sinks}),
    )
}

#[test]
fn a_stream_that_is_read_twice_is_computed_once() {
    let project =
        counting(500, json!([{"name": "drawn", "sql": "SELECT id, random() AS luck FROM rows"}]), &["drawn", "drawn"]);
    let rows = sorted(project.run_to_end(&["--readers", "2"]).expect(0).rows().into_iter());
    assert_eq!(rows.len(), 1_000);
    assert!(rows.chunks(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn steps_run_for_empty_batches_and_know_their_time() {
    let sql =
        "SELECT count(*) AS rowCount, now() = batch_time() AS same, CAST(batch_time() AS BIGINT) AS nanos FROM rows";
    let project = counting(0, json!([{"name": "Counted", "sql": sql}]), &["Counted"]);
    let mut run = project.start(&[]);
    crate::support::wait("three batches", || run.stdout().lines().count() >= 3);
    let rows = run.drain().rows();
    assert!(
        rows.iter().all(|row| row["rowCount"] == 0
            && row["same"] == true
            && row["nanos"].as_i64().unwrap() % 100_000_000 == 0)
    );
    assert!(rows.is_sorted_by(|a, b| a["nanos"].as_i64() < b["nanos"].as_i64()));
}

#[test]
fn a_query_that_fails_on_a_row_stops_the_job_and_is_named() {
    let project = counting(10, json!([{"name": "risky", "sql": "SELECT 1 / (id - 5) AS x FROM rows"}]), &["risky"]);
    assert_contains(
        &project.run_to_end(&["--readers", "2"]).expect(1).stderr,
        "step risky: Divide by zero error: a divisor is 0; write x / nullif(y, 0)",
    );
}
