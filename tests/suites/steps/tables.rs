//! Static tables.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{block_on, job, parsed, weir_test};
use crate::support::{assert_contains, process::Project};

fn listing(mut table: Value) -> Value {
    let mut spec = job("k STRING", json!([{"name": "out", "sql": "SELECT * FROM t"}]), &["out"]);
    table["name"] = json!("t");
    table["schema"] = json!("id BIGINT");
    spec["tables"] = json!([table]);
    spec
}

#[test]
fn a_table_is_read_once_until_its_refresh_and_keeps_its_rows_if_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.csv");
    let spec = listing(json!({"file": {"path": file}, "format": "Csv", "refresh": "3s"}));
    block_on(|| async {
        let mut script = Script::start(parsed(spec), 2).await.unwrap();
        let mut seen = Vec::new();
        for second in 1..=10 {
            fs::write(&file, if second == 7 { "id\nbroken".to_owned() } else { format!("id\n{second}") }).unwrap();
            let entered = script.enter(second * 1_000, true, BTreeMap::new()).await.unwrap();
            seen.extend(script.run(entered).await.unwrap().remove(0).rows);
        }
        assert_eq!(seen, [1, 1, 1, 4, 4, 4, 4, 4, 4, 10].map(|id| format!("{{\"id\":{id}}}")));
    });
}

#[test]
fn a_table_reads_folders_globs_and_what_a_sink_wrote() {
    let writer = Project::new(json!({
        "sources": [{"name": "rows", "generator": {"count": 2}}],
        "sinks": (["Json", "Csv", "Parquet"].map(|format| json!({"name": format, "from": "rows", "file": {"path": format}, "format": format}))),
    }));
    writer.run_to_end(&[]).expect(0);
    let case = json!({"inputs": {}, "expected": {"out": [[{"id": 0}, {"id": 1}]]}});
    for (path, format) in [("Json", "Json"), ("Csv/*.csv", "Csv"), ("Parquet", "Parquet")] {
        let project = Project::new(listing(json!({"file": {"path": writer.path(path)}, "format": format})));
        weir_test(&project, case.clone(), 2).expect(0);
    }
}

#[test]
fn a_table_that_cannot_be_read_is_named_with_its_line() {
    for (table, expected) in [
        (json!({"file": {"path": "absent.csv"}, "format": "Csv"}), "table t: absent.csv does not exist"),
        (
            json!({"inline": "{\"id\": 1}\n\n{\"id\": \"x\"}", "format": "Json"}),
            "table t: line 3 does not decode: `id` is \"x\"",
        ),
        (json!({"file": {"path": "job.yaml"}, "format": "Parquet"}), "job.yaml: it is not a whole Parquet file"),
    ] {
        assert_contains(
            &weir_test(&Project::new(listing(table)), json!({"inputs": {"a": [[]]}}), 1).expect(1).stderr,
            expected,
        );
    }
}
