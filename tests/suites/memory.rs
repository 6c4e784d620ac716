//! Jobs under a small memory limit, on this machine.

use serde_json::json;

use crate::support::{assert_contains, pods::Pods, process::Project, wait};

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

#[test]
fn state_of_all_keys_is_never_drained_or_started_onto_too_few_readers() {
    const KEYS: u64 = 8_000;
    let state = json!({"key": ["id"], "schema": "id BIGINT, padding STRING", "scope": "AllKeys"});
    let mut pods = Pods::start(
        json!({
            "batchInterval": "250ms",
            "backpressure": {"initialRate": 4_000, "minRate": 4_000, "maxRate": 4_000},
            "readers": {"resources": {"limits": {"memory": "64Mi"}}},
            "sources": [{"name": "rows", "generator": {"count": KEYS}}],
            "steps": [
                {"name": "long", "sql": "SELECT id, repeat(md5(CAST(id AS STRING)), 100) AS padding FROM rows"},
                {"name": "totals", "state": state, "sql": "SELECT * FROM long UNION ALL SELECT * FROM state"},
            ],
            "sinks": [{"name": "out", "from": "totals", "console": {"limit": 0}}],
            "checkpoint": {"path": "state", "interval": "100ms"},
        }),
        2,
    );
    let holds_all_keys = |pods: &Pods| pods.project.metric(&["weir_state_keys"]) == KEYS as f64;
    wait("all keys", || holds_all_keys(&pods));
    assert_eq!(pods.project.api("status")["readersForState"], 2);

    // The reader that is asked to leave stays until its successor is there.
    let mut leaving = pods.readers.remove("reader-1").unwrap();
    leaving.executor.signal("TERM");
    pods.wait_for_readers();
    let batches = || pods.project.metric(&["weir_batch_processing_seconds_count"]);
    let before = batches();
    wait("more batches", || batches() > before + 10.0);
    assert!(leaving.executor.is_running());
    pods.add_reader();
    leaving.executor.end().expect(0);
    drop(leaving);

    let first_log = pods.driver.drain().stderr;
    pods.destroy_reader("reader-2");
    pods.replace_driver();
    pods.project.wait_for_trouble("needs 2 readers, and the job has 1");
    pods.add_reader();
    wait("all keys again", || holds_all_keys(&pods));
    let logs = first_log + &pods.driver.stderr();
    assert!(!logs.contains("has outgrown"), "{logs}");
}
