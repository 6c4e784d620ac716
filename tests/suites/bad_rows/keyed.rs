//! A bad row leaves its key's state as it was.

use serde_json::json;

use crate::{
    steps::{job, weir_test},
    support::{assert_contains, process::Project},
};

fn totals(text: &str) -> Project {
    let state = json!({"key": ["k"], "schema": "k STRING, total BIGINT"});
    let mut spec = job("k STRING, x BIGINT", json!([{"name": "out", "state": state, "sql": text}]), &["out"]);
    spec["onBadRecord"] = json!("Skip");
    Project::new(spec)
}

#[test]
fn a_key_whose_only_row_is_bad_keeps_its_state_and_gives_no_row() {
    let inputs = json!([[{"k": "a", "x": 10}], [{"k": "a", "x": 0}, {"k": "b", "x": 50}], [{"k": "a", "x": 20}]]);
    let expected = json!([[{"k": "a", "total": 10}], [{"k": "b", "total": 2}], [{"k": "a", "total": 15}]]);
    for text in [
        "SELECT a.k, coalesce(state.total, 0) + 100 / x AS total FROM a LEFT JOIN state USING (k)",
        "SELECT k, sum(q) AS total FROM (SELECT k, 100 / x AS q FROM a UNION ALL SELECT k, total FROM state) GROUP BY k",
    ] {
        for readers in [1, 3] {
            weir_test(&totals(text), json!({"inputs": {"a": inputs}, "expected": {"out": expected}}), readers)
                .expect(0);
        }
    }
}

#[test]
fn a_total_that_overflows_stops_the_job_and_does_not_lose_its_key() {
    let project =
        totals("SELECT k, sum(x) AS total FROM (SELECT k, x FROM a UNION ALL SELECT k, total FROM state) GROUP BY k");
    let batch = json!([{"k": "a", "x": i64::MAX}]);
    let ended = weir_test(&project, json!({"inputs": {"a": [batch, batch]}}), 1).expect(1);
    assert_contains(&ended.stderr, "batch 2: step out: overflow: a sum does not fit");
    assert_contains(&ended.stderr, "No single row is to blame");
}
