//! How many commits and files a roll gives.

use serde_json::json;

use super::{assert_none_lost_or_doubled, counting, job};
use crate::support::{ids, process::Project, tables::Lake, wait};

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn short_batches_on_many_readers_are_one_commit_of_one_file() {
    let lake = Lake::local();
    let tables = lake.both("t").map(|table| table.with(json!({"rollInterval": "1h"})));
    let mut spec = job(json!({"generator": {"rate": 2_000}}), "SELECT id FROM rows", &tables);
    spec["batchInterval"] = json!("10ms");
    let project = Project::new(spec);
    let mut run = project.start(&["--readers", "4"]);
    // A commit of the checkpoint lists 1,000 parts at most.
    let mut staged = std::collections::HashSet::new();
    wait("many parts", || {
        staged.extend(crate::support::all_files(&project.path("state/staged")));
        staged.len() > 2_500
    });
    run.drain();
    for table in &tables {
        let (ids, described) = (ids(&table.rows()), table.describe());
        assert_none_lost_or_doubled(&ids);
        assert!(ids.len() > 1_000);
        assert_eq!((&described["commits"], described["sizes"].as_array().unwrap().len()), (&json!(1), 1));
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn files_come_near_roll_size_however_well_the_rows_compress() {
    const SIZE: u64 = 512 << 10;
    let lake = Lake::local();
    let tables = lake.both("t").map(|table| table.with(json!({"rollInterval": "1h", "rollSize": SIZE})));
    let sql = "SELECT id, md5(CAST(id AS STRING)) AS hash, repeat('x', 60) AS filler FROM rows";
    let mut spec = job(counting(200_000), sql, &tables);
    spec["backpressure"] = json!({"maxRate": 10_000});
    let project = Project::new(spec);
    project.run_to_end(&["--readers", "2"]).expect(0);
    for table in &tables {
        let mut sizes: Vec<u64> = serde_json::from_value(table.describe()["sizes"].take()).unwrap();
        sizes.sort_unstable();
        let is_near = sizes[sizes.len() / 2] > SIZE * 3 / 4 && sizes[sizes.len() - 1] < SIZE * 7 / 4;
        assert!(sizes.len() >= 5 && is_near, "{} {sizes:?}", table.kind());
    }
}
