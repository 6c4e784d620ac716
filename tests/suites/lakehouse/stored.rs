//! Checkpoints that hold output on its way to Parquet.

use serde_json::{Value, json};

use crate::support::{assert_each_once, copy_folder, ids, process::Project, repository};

/// The checkpoint has committed ten rows for this sink, and has not published them.
fn resume(fixture: &str, sink: Value, folder: &str) -> Vec<Value> {
    let project = Project::new(json!({
        "sources": [{"name": "rows", "generator": {"count": 15}}],
        "steps": [{"name": "result", "sql": "SELECT id, id % 2 AS odd, time FROM rows"}],
        "sinks": [super::with(json!({"name": "out", "from": "result"}), sink)],
        "checkpoint": {"path": "state"},
    }));
    copy_folder(&repository(&format!("tests/fixtures/{fixture}")), &project.path("state"));
    project.run_to_end(&[]).expect(0);
    project.edit(json!({
        "sources": [{"name": "rows", "file": {"path": folder}, "format": "Parquet", "schema": "id BIGINT, odd BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "console": {}, "format": "Json"}],
    }));
    project.run_to_end(&[]).expect(0).rows()
}

#[test]
fn staged_parquet_and_a_tables_staged_rows_are_published_whole() {
    let files = json!({"file": {"path": "out", "partitionBy": ["odd"]}, "format": "Parquet"});
    let table = json!({"delta": {"path": "table", "partitionBy": ["odd"]}});
    for rows in [
        resume("checkpoint-v1-parquet", files.clone(), "out"),
        resume("checkpoint-v3-parquet", files, "out"),
        resume("checkpoint-v3-table", table, "table"),
    ] {
        assert_each_once(&ids(&rows), 15);
        assert!(rows.iter().all(|row| row["odd"] == row["id"].as_i64().unwrap() % 2));
    }
}
