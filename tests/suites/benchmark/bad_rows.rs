use serde_json::json;

use crate::support::{process::Project, wait};

const ROWS: u64 = 500_000;

/// The seconds that batches take, where each row whose id is a multiple of `every` divides by zero.
fn processing_seconds(step: &serde_json::Value, every: u64) -> f64 {
    let project = Project::new(json!({
        "backpressure": {"enabled": false},
        "sources": [{"name": "a", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT, k BIGINT, x BIGINT"}],
        "steps": [step],
        "sinks": [{"name": "printed", "from": "out", "console": {"limit": 0}}],
        "deadLetter": {"file": {"path": "dead"}},
    }));
    let row = |id: u64| format!("{}\n", json!({"id": id, "k": id % 1_000, "x": id % every}));
    project.write("in", (1..=ROWS).map(row).collect::<String>());
    let _run = project.start(&[]);
    wait("every row", || project.metric(&["weir_source_records_total"]) == ROWS as f64);
    assert_eq!(project.metric(&["weir_rejected_records_total"]), (ROWS / every) as f64);
    project.metric(&["weir_batch_processing_seconds_sum"])
}

#[test]
#[ignore = "measures: tests/run benchmark"]
fn one_bad_row_in_a_hundred() {
    let sums = "SELECT k, sum(100 / x) AS n FROM a GROUP BY k";
    let totals = "SELECT k, sum(n) AS n FROM (SELECT k, 100 / x AS n FROM a UNION ALL SELECT * FROM state) GROUP BY k";
    let numbered = "SELECT 100 / x + row_number() OVER (PARTITION BY k ORDER BY id) AS n FROM a";
    for (name, step) in [
        ("a projection", json!({"name": "out", "sql": "SELECT id, 100 / x AS n FROM a"})),
        ("an aggregate", json!({"name": "out", "sql": sums})),
        ("a window", json!({"name": "out", "window": {"length": "1m"}, "sql": sums})),
        ("row_number()", json!({"name": "out", "sql": numbered})),
        ("keyed state", json!({"name": "out", "state": {"key": ["k"], "schema": "k BIGINT, n BIGINT"}, "sql": totals})),
    ] {
        let [good, bad] =
            [ROWS + 1, 100].map(|every| (0..3).map(|_| processing_seconds(&step, every)).fold(f64::MAX, f64::min));
        println!("measured: {name} takes {good:.2} s, and {bad:.2} s with bad rows: {:.1} times", bad / good);
    }
}
