//! What a case of `weir test` can expect, and how it is written from a run.

use serde_json::{Value, json};

use crate::{
    steps::{job, weir_test},
    support::{assert_contains, process::Project},
};

fn project() -> Project {
    let count = "SELECT k, count(*) AS n FROM kept GROUP BY k";
    let steps = json!([
        {"name": "kept", "sql": "SELECT k, t FROM a WHERE k <> 'no'"},
        {"name": "minutes", "window": {"length": "1m", "eventTime": "t"}, "sql": count},
        {"name": "hours", "window": {"length": "1h"}, "sql": count},
        {"name": "totals", "continuous": {}, "sql": count},
    ]);
    Project::new(job("k STRING, t TIMESTAMP", steps, &["minutes"]))
}

fn inputs() -> Value {
    json!({"a": [[{"k": "x", "t": 0}, {"k": "no", "t": 1}], [{"k": "x", "t": 2}, {"k": "x", "t": 61}]]})
}

fn last() -> Value {
    let n = |n| json!({"k": "x", "n": n});
    json!({"minutes": [n(1), n(2)], "hours": [n(3)], "totals": [n(3)]})
}

#[test]
fn a_case_expects_any_step_by_batch_or_only_at_the_end() {
    let project = project();
    let kept = json!([[{"k": "x", "t": 0}], [{"k": "x", "t": 2}, {"k": "x", "t": 61}]]);
    for readers in [1, 3] {
        let case = json!({"inputs": inputs(), "expected": {"kept": kept}, "final": last()});
        assert_contains(&weir_test(&project, case, readers).expect(0).stderr, "5 of 5");
    }
    let wrong =
        weir_test(&project, json!({"inputs": inputs(), "final": {"totals": [{"k": "x", "n": 1}]}}), 1).expect(1);
    assert_contains(
        &wrong.stderr,
        "at the end, step totals:\n  missing    {\"k\":\"x\",\"n\":1}\n  unexpected {\"k\":\"x\",\"n\":3}",
    );
    let unknown = weir_test(&project, json!({"inputs": inputs(), "final": {"total": []}}), 1).expect(2);
    assert_contains(&unknown.stderr, "final.total: the job has none such; did you mean `totals`?");
}

#[test]
fn a_run_writes_what_the_case_names_or_else_each_sinks_final_rows() {
    let project = project();
    let written = |case: String| {
        project.write("case.json", case);
        project.weir(&["test", "job.yaml", "case.json", "--write"]).expect(0);
        project.weir(&["test", "job.yaml", "case.json"]).expect(0);
        std::fs::read_to_string(project.path("case.json")).unwrap()
    };
    let spaced = format!("{:#}", inputs());
    let text = written(format!("\u{feff}{{\"inputs\": {spaced}}}"));
    assert_contains(&text, &spaced);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["final"], json!({"minutes": last()["minutes"]}));
    assert_eq!(written(text.clone()), text);

    let named = json!({"inputs": inputs(), "expected": {"hours": []}, "final": {"totals": [{"k": "stale"}]}});
    assert_eq!(
        serde_json::from_str::<Value>(&written(named.to_string())).unwrap(),
        json!({"inputs": inputs(), "expected": {"hours": [null, null]}, "final": {"totals": last()["totals"]}})
    );
}

#[test]
fn a_decimal_keeps_every_digit() {
    let steps = json!([{"name": "same", "sql": "SELECT * FROM a"}]);
    let project = Project::new(job("d DECIMAL(38,18), x DOUBLE", steps, &["same"]));
    let row = |digits: &str| format!(r#"{{"d": {digits}, "x": 0.1234567890123456789012}}"#);
    for (given, expected, status) in [
        ("1.123456789012345678", "1.123456789012345678", 0),
        ("1.123456789012345678", "\"1.123456789012345678\"", 0),
        ("1.123456789012345678", "1.123456789012345679", 1),
        ("12345678901234567890", "12345678901234567890.0", 0),
        ("1e-7", "0.00000010", 0),
    ] {
        let case = format!(r#"{{"inputs": {{"a": [[{}]]}}, "final": {{"same": [{}]}}}}"#, row(given), row(expected));
        project.write("case.json", case);
        project.weir(&["test", "job.yaml", "case.json"]).expect(status);
    }
}

#[test]
fn a_misspelled_field_and_a_late_row_are_mentioned() {
    let batches = json!([[{"k": "x", "t": 61}, {"k": "x", "t": 62}], [{"k": "x", "t": 1}, {"kk": "x", "t": 63}]]);
    let stderr = weir_test(&project(), json!({"inputs": {"a": batches}}), 1).expect(0).stderr;
    assert_contains(&stderr, "no column `kk`");
    assert_contains(&stderr, "batch 2, step minutes: late rows are left out: 1");
}
