//! Changing streams: change data in, `continuous` steps, and changes out. `sql/continuous.rs` holds queries to DuckDB.

mod as_of;
mod edits;
mod refusals;
mod servers;
mod sources;
mod updates;

use serde_json::{Value, json};

use crate::{
    steps::{job, weir_test},
    support::{assert_contains, process::Project},
};

const SCHEMA: &str = "id BIGINT, k STRING, v BIGINT";

/// `a` has changes by `id`, and `b` has plain rows.
fn spec(steps: Value, outputs: &[&str]) -> Value {
    let mut spec = job(SCHEMA, steps, outputs);
    spec["sources"][0]["changes"] = json!("Upsert");
    spec["sources"][0]["key"] = json!(["id"]);
    spec
}

fn continuous(name: &str, sql: &str) -> Value {
    json!({"name": name, "continuous": {}, "sql": sql})
}

#[test]
fn a_plain_step_filters_changes_and_another_counts_them_as_rows() {
    let steps = json!([
        {"name": "large", "sql": "SELECT k FROM a WHERE v > 1"},
        {"name": "counted", "sql": "SELECT count(*) AS n, sum(_diff) AS net FROM large_changes"},
    ]);
    let row = |id: i64, v: i64| json!({"id": id, "k": "x", "v": v});
    let inputs = json!({"a": [[row(1, 2), row(2, 2), row(3, 0)], [row(1, 5)], [row(1, 0), {"_key": 2}, {"_key": 9}]]});
    let [comes, goes] = [1, -1].map(|diff| json!({"k": "x", "_diff": diff}));
    let expected = json!({
        "large": [[comes, comes], [], [goes, goes]],
        "counted": [[{"n": 2, "net": 2}], [{"n": 0, "net": null}], [{"n": 2, "net": -2}]],
    });
    weir_test(&Project::new(spec(steps, &["large", "counted"])), json!({"inputs": inputs, "expected": expected}), 2)
        .expect(0);
}

#[test]
fn a_key_that_has_not_changed_for_the_retention_is_forgotten() {
    let mut step = continuous("out", "SELECT k, count(DISTINCT v) AS n FROM b GROUP BY k");
    step["continuous"]["retention"] = json!("3s");
    let row = |k: &str, v: i64| json!({"k": k, "v": v});
    let inputs = json!({"b": [[row("x", 1), row("y", 1)], [], [row("y", 2)], [], [row("x", 1), row("y", 1)]]});
    let change = |k: &str, n: i64, diff: i64| json!({"k": k, "n": n, "_diff": diff});
    let out = json!([
        [change("x", 1, 1), change("y", 1, 1)],
        [],
        [change("y", 1, -1), change("y", 2, 1)],
        [],
        [change("x", 1, 1)]
    ]);
    weir_test(&Project::new(spec(json!([step]), &["out"])), json!({"inputs": inputs, "expected": {"out": out}}), 2)
        .expect(0);
}

#[test]
fn a_row_that_breaks_the_query_is_left_out_as_it_comes_and_as_it_goes() {
    let mut spec = spec(json!([continuous("out", "SELECT sum(10 / v) AS total FROM a")]), &["out"]);
    spec["onBadRecord"] = json!("Skip");
    let inputs = json!({"a": [[{"id": 1, "v": 0}, {"id": 2, "v": 5}], [{"id": 1, "v": 1}]]});
    let out = json!([[{"total": 2, "_diff": 1}], [{"total": 2, "_diff": -1}, {"total": 12, "_diff": 1}]]);
    weir_test(&Project::new(spec), json!({"inputs": inputs, "expected": {"out": out}}), 1).expect(0);
}

#[test]
fn explain_says_what_each_operator_keeps_and_validate_warns_of_what_has_no_bound() {
    let steps = json!([
        continuous("top", "SELECT k, v FROM b ORDER BY v LIMIT 3"),
        continuous("firsts", "SELECT * FROM b QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) = 1"),
        {"name": "totals", "continuous": {"retention": "1d"}, "sql": "SELECT k, sum(v) AS v FROM a GROUP BY k"},
    ]);
    let mut spec = spec(steps, &["top", "firsts", "totals"]);
    spec["checkpoint"] = json!({"path": "checkpoint"});
    let project = Project::new(spec);
    let explained = project.weir(&["explain", "job.yaml"]).expect(0).stdout;
    assert_contains(&explained, "keeps the first 3 rows: bounded");
    assert_contains(&explained, "keeps the first 1 rows by b.k: without bound");
    let warnings = project.weir(&["validate", "job.yaml"]).expect(0).stderr;
    assert_contains(&warnings, "spec.steps[1].sql: keeps state without bound");
    assert_contains(&warnings, "spec.steps[2].sql: has a retention, and totals of rows that can go");
    assert!(!warnings.contains("steps[0].sql: keeps"), "{warnings}");
}

#[test]
fn a_result_that_breaks_the_query_is_left_out_while_it_does() {
    let mut spec = spec(json!([continuous("out", "SELECT 10 / sum(v) AS x FROM a GROUP BY k")]), &["out"]);
    spec["onBadRecord"] = json!("Skip");
    let inputs = json!({"a": [[{"id": 1, "v": 5}], [{"id": 1, "v": 0}], [{"id": 1, "v": 1}]]});
    let out = json!([[{"x": 2, "_diff": 1}], [{"x": 2, "_diff": -1}], [{"x": 10, "_diff": 1}]]);
    weir_test(&Project::new(spec), json!({"inputs": inputs, "expected": {"out": out}}), 1).expect(0);
}
