//! Steps that are refused before anything starts, and what `weir explain` says of sound ones.

use serde_json::{Value, json};

use super::job;
use crate::support::{assert_contains, process::Project};

fn project(steps: Value) -> Project {
    let mut spec = job("k STRING, v BIGINT", steps, &["out"]);
    spec["checkpoint"] = json!({"path": "state"});
    spec["tables"] = json!([{"name": "t", "inline": "x", "format": "Text"}]);
    Project::new(spec)
}

fn windowed(name: &str, length: &str, slide: &str, sql: &str) -> Value {
    json!({"name": name, "window": {"length": length, "slide": slide}, "sql": sql})
}

fn keyed(key: &str, schema: &str, sql: &str) -> Value {
    json!([{"name": "out", "state": {"key": [key], "schema": schema}, "sql": sql}])
}

#[test]
fn bad_steps_are_refused_with_their_field() {
    let all = "SELECT * FROM a";
    let kv = "k STRING, v BIGINT";
    let plain = |name: &str, sql: &str| json!({"name": name, "sql": sql});
    let exec = |from: &str| json!([{"name": "out", "exec": {"command": ["cat"], "from": from, "schema": kv}}]);
    for (steps, expected) in [
        (
            json!([windowed("out", "1500ms", "1s", all)]),
            "steps[0].window.length: 1500ms is not a multiple of batchInterval (1s)",
        ),
        (json!([windowed("out", "2s", "0s", all)]), "steps[0].window.slide: must be longer than zero"),
        (json!([windowed("out", "2s", "1s", "SELECT * FROM t")]), "steps[0].window: the step reads no stream"),
        (
            json!([windowed("w", "4s", "2s", all), windowed("out", "6s", "3s", "SELECT * FROM w")]),
            "steps[1].window.slide: 3s is not a multiple of the slide of `w` (2s)",
        ),
        (
            json!([windowed("w", "4s", "2s", all), plain("out", "SELECT w.k FROM w JOIN b ON w.k = b.k")]),
            "steps[1].sql: reads `b`, which slides by 1s, and `w`, which slides by 2s",
        ),
        (
            json!([plain("x", "SELECT * FROM out"), plain("out", "SELECT * FROM x")]),
            "steps[0].sql: reads `out`, which comes later",
        ),
        (json!([plain("out", "SELECT window_end() AS at FROM a")]), "calls window_end(), and has no window"),
        (json!([plain("out", "SELECT * FROM state")]), "reads `state`, and has none"),
        (json!([plain("x", all), plain("out", "SELECT * FROM x_expired")]), "give `x` a state.timeout"),
        (keyed("key", kv, all), "steps[0].state.key[0]: the schema has no column `key`"),
        (keyed("v", "k STRING, v DOUBLE", all), "steps[0].state.key[0]: `v` is a float or nested"),
        (keyed("k", kv, "SELECT k, sum(v) FROM a GROUP BY k"), "gives no column `v`, which state.schema has"),
        (keyed("k", kv, "SELECT k, avg(v) AS v FROM a GROUP BY k"), "gives `v` as DOUBLE, and state.schema has BIGINT"),
        (keyed("k", "k STRING", all), "gives the column `v`, which state.schema lacks"),
        (keyed("id", "id STRING", "SELECT k AS id FROM a"), "reads `a`, which has no column `id`"),
        (exec("out"), "steps[0].exec.from: reads its own result"),
        (exec("t"), "steps[0].exec.from: `t` is a table"),
        (json!([{"name": "out"}]), "steps[0]: needs one of: sql, exec"),
    ] {
        let ended = project(steps).weir(&["run", "job.yaml"]).expect(2);
        assert_contains(&ended.stderr, expected);
        assert_eq!(ended.errors().len(), 1, "{}", ended.stderr);
    }
}

#[test]
fn a_cluster_needs_a_checkpoint_for_state_and_this_machine_does_not() {
    let project = Project::new(job("k STRING", keyed("k", "k STRING", "SELECT DISTINCT k FROM a"), &["out"]));
    assert_contains(
        &project.weir(&["validate", "job.yaml"]).expect(2).stderr,
        "spec.steps[0].state: needs a checkpoint",
    );
    project.weir(&["explain", "job.yaml"]).expect(0);
}

#[test]
fn explain_shows_columns_what_windows_keep_guarantees_and_memory() {
    let steps = json!([
        windowed("sums", "10m", "1s", "SELECT window_start() AS at, k, sum(v) AS v FROM a GROUP BY at, k"),
        windowed("peaks", "10m", "1s", "SELECT max(v) AS v FROM a"),
        windowed("out", "1m", "1s", "SELECT median(sums.v) AS v FROM sums, peaks"),
    ]);
    let explained = project(steps).weir(&["explain", "job.yaml"]).expect(0).stdout;
    for expected in [
        "sums: a window of 10m, every 1s; keeps partial aggregates with running totals\n    at TIMESTAMP, k STRING, v BIGINT\n",
        "peaks: a window of 10m, every 1s; keeps partial aggregates\n",
        "out: a window of 1m, every 1s; keeps the rows of sums, and the rows of peaks\n",
        "TableScan: a projection=[k, v]",
        "out: at least once; rows since the last commit may repeat",
        "1024 MiB  executor: queries",
    ] {
        assert_contains(&explained, expected);
    }
}
