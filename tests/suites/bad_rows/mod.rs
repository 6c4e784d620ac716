//! Rows that break a query, a sink or a schema.

mod keyed;
mod messages;
mod neighbours;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{process::Project, rows_in};

const SCHEMA: &str = "id BIGINT, k STRING, x BIGINT, s STRING, tags ARRAY<STRING>, t TIMESTAMP";

/// Reads the file `in.jsonl` in one batch, and prints the stream `out`. The table `names` has the keys `k0` and `k1`.
fn job(steps: Value) -> Value {
    json!({
        "batchInterval": "100ms",
        "backpressure": {"enabled": false},
        "sources": [{"name": "a", "file": {"path": "in.jsonl"}, "format": "Json", "schema": SCHEMA}],
        "tables": [{"name": "names", "file": {"path": "names.jsonl"}, "format": "Json", "schema": "k STRING, weight BIGINT"}],
        "steps": steps,
        "sinks": [{"name": "printed", "from": "out", "console": {}, "format": "Json"}],
    })
}

fn sql(text: &str) -> Value {
    json!([{"name": "out", "sql": text}])
}

fn project(spec: Value, rows: &[Value]) -> Project {
    let project = Project::new(spec);
    project.write("in.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    project.write("names.jsonl", "{\"k\": \"k0\", \"weight\": 2}\n{\"k\": \"k1\", \"weight\": 3}\n");
    project
}

fn with_dead_letter(mut spec: Value) -> Value {
    spec["deadLetter"] = json!({"file": {"path": "dead"}});
    spec
}

/// Each with its payload decoded.
fn letters(project: &Project) -> Vec<Value> {
    let mut letters = rows_in(&project.path("dead"));
    for letter in &mut letters {
        let payload = letter["payload"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
        letter["payload"] = payload.map_or(Value::Null, |payload| serde_json::from_slice(&payload).unwrap());
    }
    letters
}

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_cached_key(Value::to_string);
    rows
}
