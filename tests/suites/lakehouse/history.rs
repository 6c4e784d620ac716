//! A table's metadata over many commits.

use serde_json::json;

use super::{assert_none_lost_or_doubled, job};
use crate::support::{
    ids,
    process::{Process, Project},
    tables::{Lake, Table},
    wait,
};

/// Each row is a batch, and as far as the tables keep up, a commit.
pub fn commit_often(tables: &[Table]) -> (Project, Process) {
    let tables: Vec<Table> = tables.iter().map(|table| table.with(json!({"rollInterval": "1ms"}))).collect();
    let mut spec = job(json!({"generator": {"rate": 100}}), "SELECT id FROM rows", &tables);
    spec["batchInterval"] = json!("10ms");
    spec["checkpoint"]["interval"] = json!("10ms");
    spec["backpressure"] = json!({"maxRate": 100});
    let project = Project::new(spec);
    let run = project.start(&[]);
    (project, run)
}

/// Of the table `t`.
fn iceberg_sequence(lake: &Lake) -> u64 {
    let table = crate::support::http::get_json(lake.catalog, "/v1/namespaces/shop/tables/t");
    table["metadata"]["last-sequence-number"].as_u64().unwrap_or(0)
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn metadata_stays_bounded_beside_others_who_write_and_compact() {
    let lake = Lake::local();
    let tables = lake.both("t");
    let properties = json!({
        "weir.history.max-commits": "20",
        "commit.manifest.min-count-to-merge": "10",
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "5",
    });
    tables.iter().for_each(|table| drop(table.call("create", json!([{"id": "int64"}, properties]))));
    let (project, mut run) = commit_often(&tables);
    for round in 1..=3 {
        wait("commits", || iceberg_sequence(&lake) >= 60 * round);
        run.drain();
        if round < 3 {
            for table in &tables {
                table.call("append", json!([[{"id": -1}]]));
                table.maintain();
            }
            run = project.start(&[]);
        }
    }
    for table in &tables {
        let described = table.describe();
        let number = |name: &str| described[name].as_u64().unwrap_or(0);
        assert!(number("version") > 100 && number("metadata") < 80 && number("manifests") < 15, "{described}");
        assert_eq!(described["orphans"], json!([]));
        let ids = ids(&table.rows());
        assert_eq!(ids[..2], [-1, -1]);
        assert_none_lost_or_doubled(&ids[2..]);
    }
    assert_eq!(tables[1].call_java("rows"), tables[0].rows());
}
