//! Keyed state and windows in a job that really runs.

use serde_json::{Value, json};

use super::{job, weir_test};
use crate::support::{all_files, assert_contains, assert_each_once, ids, pods::Pods, process::Project, rows_in, wait};

fn counting(generator: Value, key: &str) -> Value {
    let sql = "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keys UNION ALL SELECT k, n FROM state) GROUP BY k";
    json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": generator}],
        "steps": [
            {"name": "keys", "sql": format!("SELECT {key} AS k FROM rows")},
            {"name": "counts", "state": {"key": ["k"], "schema": "k BIGINT, n BIGINT"}, "sql": sql},
        ],
        "sinks": [{"name": "out", "from": "counts", "file": {"path": "out", "rollInterval": "200ms"}}],
        "checkpoint": {"path": "checkpoint", "interval": "100ms"},
    })
}

fn total(project: &Project) -> i64 {
    let mut latest = std::collections::BTreeMap::new();
    for row in rows_in(&project.path("out")) {
        let n = latest.entry(row["k"].as_i64().unwrap()).or_insert(0);
        *n = row["n"].as_i64().unwrap().max(*n);
    }
    latest.values().sum()
}

#[test]
fn state_moves_while_the_job_runs_and_restores_at_another_reader_count() {
    let mut pods = Pods::start(counting(json!({"rate": 2_000}), "id % 500"), 1);
    let flow = |pods: &Pods| {
        pods.wait_for_readers();
        let read = pods.project.metric(&["weir_source_records_total"]);
        wait("more batches", || pods.project.metric(&["weir_source_records_total"]) > read + 600.0);
    };
    flow(&pods);
    pods.add_reader();
    pods.add_reader();
    flow(&pods);
    pods.drain_reader("reader-1");
    flow(&pods);
    assert_eq!(pods.project.metric(&["weir_state_keys", "step=\"counts\""]), 500.0);
    assert!(pods.project.metric(&["weir_state_bytes"]) > 500.0 * 16.0);
    assert!(!pods.driver.drain().stderr.contains("rolling back"));

    let count = total(&pods.project) + 1_000;
    pods.project.edit(counting(json!({"count": count}), "id % 500"));
    pods.project.run_to_end(&["--readers", "4"]).expect(0);
    assert_eq!(total(&pods.project), count);
    assert!(all_files(&pods.project.path("checkpoint/state")).len() < 100);
}

#[test]
fn a_result_that_breaks_the_key_stops_the_job() {
    for (schema, sql, expected) in [
        ("k STRING", "SELECT k FROM a", "step out: the result has two rows for the key k = X"),
        (
            "k STRING",
            "SELECT DISTINCT lower(k) AS k FROM a",
            "step out: the result has the key k = x, which is not in the batch",
        ),
        ("k STRING, v INT NOT NULL", "SELECT DISTINCT k, NULL AS v FROM a", "step out: `v` is NOT NULL"),
        ("k STRING, v TINYINT", "SELECT k, sum(100) AS v FROM a GROUP BY k", "200"),
    ] {
        let steps = json!([{"name": "out", "state": {"key": ["k"], "schema": schema}, "sql": sql}]);
        let case = json!({"inputs": {"a": [[{"k": "X"}, {"k": "X"}]]}});
        assert_contains(
            &weir_test(&Project::new(job("k STRING", steps, &["out"])), case, 2).expect(1).stderr,
            expected,
        );
    }
}

#[test]
fn every_type_comes_back_from_state() {
    let schema = "a BOOLEAN, b SMALLINT, c DECIMAL(9,2), d DATE, e TIMESTAMP, f BINARY, g FLOAT, h ARRAY<STRING>, \
                  i STRUCT<x: INT, y: ARRAY<INT>>, j MAP<STRING, INT>";
    let row = json!({"a": true, "b": -2, "c": 1.25, "d": "2026-01-31", "e": "2026-01-31T09:00:00Z", "f": "AP8=", "g": 0.5,
        "h": ["x", null], "i": {"x": 1, "y": [2]}, "j": {"one": 1}});
    let state = json!({"key": ["a", "b", "c", "d", "e", "f"], "schema": schema, "scope": "AllKeys", "timeout": "2s"});
    let steps = json!([{"name": "out", "state": state, "sql": "SELECT * FROM a UNION ALL SELECT * FROM state"}]);
    let rows = json!([row, {}]);
    let case =
        json!({"inputs": {"a": [rows, [], []]}, "expected": {"out": [rows, rows, []], "out_expired": [[], [], rows]}});
    weir_test(&Project::new(job(schema, steps, &["out", "out_expired"])), case, 3).expect(0);
}

#[test]
fn a_run_to_the_end_waits_for_the_last_window_unless_it_is_far_off() {
    let spec = |length: &str| {
        json!({
            "batchInterval": "100ms",
            "sources": [{"name": "rows", "generator": {"count": 300}}],
            "steps": [{"name": "held", "window": {"length": length}, "sql": "SELECT id FROM rows"}],
            "sinks": [{"name": "out", "from": "held", "console": {}, "format": "Json"}],
        })
    };
    assert_each_once(&ids(&Project::new(spec("2s")).run_to_end(&["--readers", "2"]).expect(0).rows()), 300);
    let ended = Project::new(spec("3650d")).run_to_end(&[]).expect(0);
    assert_contains(&ended.stderr, "some rows wait for a window");
    assert_eq!(ended.stdout, "");
}

#[test]
fn a_query_that_fails_on_a_row_loses_nothing() {
    let mut spec =
        counting(json!({"rate": 1_000, "count": 600}), "CAST(CASE WHEN id = 400 THEN 'bad' ELSE '1' END AS INT)");
    let project = Project::new(spec.clone());
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "step keys: Cast error: Cannot cast string 'bad'");
    spec["steps"][0]["sql"] = json!("SELECT 1 AS k FROM rows");
    project.edit(spec);
    project.run_to_end(&[]).expect(0);
    assert_eq!(total(&project), 600);
}
