//! Edits and restarts that must lose, double and miscount nothing.

mod groups;
mod sources;
mod steps;

use serde_json::{Value, json};

use crate::support::process::{Ended, Project};

/// A job that prints how many rows its source has had in all.
fn counting(source: Value) -> Value {
    let keyed = format!("SELECT 'all' AS k FROM {}", source["name"].as_str().unwrap());
    let sql = "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keyed UNION ALL SELECT k, n FROM state) GROUP BY k";
    json!({
        "batchInterval": "100ms",
        "sources": [source],
        "steps": [
            {"name": "keyed", "sql": keyed},
            {"name": "total", "state": {"key": ["k"], "schema": "k STRING, n BIGINT"}, "sql": sql},
        ],
        "sinks": [{"name": "out", "from": "total", "console": {}, "format": "Json"}],
        "checkpoint": {"path": "state"},
    })
}

fn run(project: &Project, spec: &Value) -> Ended {
    project.edit(spec.clone());
    project.run_to_end(&[])
}

#[track_caller]
fn last_total(ended: Ended) -> Option<i64> {
    ended.expect(0).rows().last().map(|row| row["n"].as_i64().unwrap())
}
