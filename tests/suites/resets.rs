//! `reset`, for sources that need no server.

use serde_json::{Value, json};

use crate::support::{assert_contains, process::Project};

/// The last running total that a run to the end prints, if any.
fn total_after(project: &Project, source: &Value, reset: Value) -> Option<i64> {
    let sql = "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keyed UNION ALL SELECT k, n FROM state) GROUP BY k";
    project.edit(json!({
        "batchInterval": "100ms",
        "sources": [source],
        "steps": [
            {"name": "keyed", "sql": "SELECT 'all' AS k FROM rows"},
            {"name": "total", "state": {"key": ["k"], "schema": "k STRING, n BIGINT"}, "sql": sql},
        ],
        "sinks": [{"name": "out", "from": "total", "console": {}, "format": "Json"}],
        "checkpoint": {"path": "checkpoint"},
        "reset": reset,
    }));
    project.run_to_end(&[]).expect(0).rows().last().map(|row| row["n"].as_i64().unwrap())
}

fn files() -> Value {
    json!({"name": "rows", "file": {"path": "in"}, "format": "Text"})
}

#[test]
fn a_reset_happens_once_for_each_id() {
    for source in [files(), json!({"name": "rows", "generator": {"count": 3}})] {
        let project = Project::new(json!({}));
        project.write("in/a", "1\n2\n3\n");
        let rewind = |id: &str, state: &str| json!({"id": id, "startFrom": "Earliest", "state": state});
        let resets = [Value::Null, rewind("a", "Keep"), rewind("a", "Keep"), rewind("b", "Drop"), rewind("a", "Keep")];
        assert_eq!(resets.map(|reset| total_after(&project, &source, reset)), [Some(3), Some(6), None, Some(3), None]);
    }
}

#[test]
fn a_reset_can_pass_over_a_backlog_or_drop_state_alone() {
    let project = Project::new(json!({}));
    let after = |file: &str, reset: Value| {
        project.write(&format!("in/{file}"), "1\n2\n");
        total_after(&project, &files(), reset)
    };
    assert_eq!(after("a", Value::Null), Some(2));
    assert_eq!(after("b", json!({"id": "skip", "startFrom": "Latest"})), None);
    assert_eq!(after("c", json!({"id": "skip", "startFrom": "Latest"})), Some(4));
    assert_eq!(after("d", json!({"id": "forget", "state": "Drop"})), Some(2));
}

#[test]
fn a_reset_that_cannot_work_is_refused() {
    let socket = json!({"name": "rows", "socket": {"address": "localhost:1"}, "format": "Text"});
    for (source, reset, expected) in [
        (files(), json!({"id": "a"}), "spec.reset: would change nothing"),
        (files(), json!({"id": "", "state": "Drop"}), "spec.reset.id: must have 1 to 63 characters"),
        (files(), json!({"id": "a", "startFrom": "earliest"}), "is not Latest, Earliest or a time"),
        (files(), json!({"id": "a", "startFrom": "2026-01-31T09:00:00Z"}), "the source rows has no times"),
        (files(), json!({"id": "a", "startFrom": "Latest"}), "the source rows keeps no position"),
        (socket, json!({"id": "a", "startFrom": "Earliest"}), "the job has none"),
    ] {
        let spec =
            json!({"sources": [source], "sinks": [{"name": "out", "from": "rows", "console": {}}], "reset": reset});
        assert_contains(&Project::new(spec).weir(&["validate", "job.yaml"]).expect(2).stderr, expected);
    }
}
