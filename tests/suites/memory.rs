//! Jobs under a small memory limit, on this machine.

use serde_json::json;

use crate::support::{assert_contains, process::Project};

#[test]
fn a_batch_that_runs_out_of_memory_is_tried_again_smaller() {
    const ROWS: u64 = 400_000;
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "backpressure": {"enabled": false},
        "readers": {"resources": {"limits": {"memory": "64Mi"}}},
        "sources": [{"name": "a", "file": {"path": "in.txt"}, "format": "Text"}],
        "steps": [
            {"name": "wide", "sql": "SELECT value, repeat(value, 30) AS text FROM a"},
            {"name": "out", "sql": "SELECT count(l.text) AS n, count(r.text) AS m FROM wide l JOIN wide r USING (value)"},
        ],
        "sinks": [{"name": "printed", "from": "out", "console": {}, "format": "Json"}],
    }));
    project.write("in.txt", (0..ROWS).map(|id| format!("{id:06}\n")).collect::<String>());
    let ended = project.run_to_end(&[]).expect(0);
    assert_contains(&ended.stderr, "batches will be smaller");
    assert_eq!(ended.rows().iter().map(|row| row["n"].as_u64().unwrap()).sum::<u64>(), ROWS);
}
