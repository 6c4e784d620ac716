//! Tables that others have made, changed or dropped.

use serde_json::json;

use super::{counting, job, json_files, lines};
use crate::support::{
    all_files, assert_contains, assert_each_once, ids, process::Project, rows_in, tables::Lake, wait,
};

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn an_edit_adds_columns_at_any_depth_and_its_revert_leaves_them_null() {
    let lake = Lake::local();
    let tables = lake.both("t");
    let narrow = "SELECT id, named_struct('a', id) AS o, [named_struct('a', id)] AS l FROM rows";
    let wide = "SELECT 'x' AS note, named_struct('b', 'y', 'a', id) AS o, [named_struct('a', id, 'b', true)] AS l, id FROM rows";
    let project = Project::new(json!({}));
    for (id, sql) in [narrow, wide, narrow].into_iter().enumerate() {
        project.edit(job(json_files("id BIGINT"), sql, &tables));
        project.write(&format!("in/{id}.jsonl"), lines(&[json!({"id": id})]));
        project.run_to_end(&["--readers", "3"]).expect(0);
    }
    let plain = |id: i64| json!({"id": id, "o": {"a": id, "b": null}, "l": [{"a": id, "b": null}], "note": null});
    let full = json!({"id": 1, "o": {"a": 1, "b": "y"}, "l": [{"a": 1, "b": true}], "note": "x"});
    for table in &tables {
        assert_eq!(table.rows(), [plain(0), full.clone(), plain(2)], "{}", table.kind());
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_null_in_a_required_column_is_a_bad_record_and_narrower_types_are_widened() {
    let lake = Lake::local();
    for table in lake.both("t") {
        table.call("create", json!([{"ID": "int64", "name": "string!", "other": "double"}, {}]));
        let mut spec = job(json_files("id INT, name STRING"), "SELECT * FROM rows", std::slice::from_ref(&table));
        let project = Project::new(spec.clone());
        project.write("in/a.jsonl", lines(&[json!({"id": 0, "name": "a"}), json!({"id": 1})]));
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, "`name` is null, and NOT NULL in the table");
        spec["deadLetter"] = json!({"file": {"path": "letters"}});
        project.edit(spec);
        project.run_to_end(&[]).expect(0);
        assert_eq!(table.rows(), [json!({"ID": 0, "name": "a", "other": null})]);
        assert_eq!(rows_in(&project.path("letters")).len(), 1);
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_table_that_does_not_fit_stops_the_job_and_stays_as_it_was() {
    let lake = Lake::local();
    let id = json!({"id": "int64"});
    let mut cases = vec![
        (lake.delta("mapped"), id.clone(), json!({"delta.columnMapping.mode": "name"}), "column mapping"),
        (lake.delta("checked"), id.clone(), json!({"delta.constraints.small": "id < 5"}), "the CHECK constraint small"),
        (lake.iceberg("old"), id.clone(), json!({"format-version": "1"}), "set its property format-version to 2"),
        (lake.iceberg("new"), id.clone(), json!({"format-version": "3"}), "weir writes only 2"),
        (lake.delta("fed"), id.clone(), json!({"delta.enableChangeDataFeed": "true"}), "keeps the name `_change_type`"),
        (
            lake.iceberg("keyed").with(json!({"upsertKey": ["id"]})),
            json!({"key": "int64"}),
            json!({}),
            "no column `id`",
        ),
    ];
    for (name, columns, settings, cause) in [
        ("narrow", json!({"id": "int32"}), json!({}), "`id` is INT, and does not take the stream's BIGINT"),
        ("strict", json!({"id": "int64", "name": "string!"}), json!({}), "`name` is NOT NULL, and the stream lacks it"),
        ("flat", id, json!({"partitionBy": ["id"]}), "it is partitioned by []"),
    ] {
        cases.extend(lake.both(name).map(|table| (table.with(settings.clone()), columns.clone(), json!({}), cause)));
    }
    for (table, columns, properties, cause) in cases {
        table.call("create", json!([columns, properties]));
        let before = all_files(lake.folder.path());
        let project = Project::new(job(counting(10), "SELECT *, 1 AS _change_type FROM rows", &[table]));
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, cause);
        assert_eq!((all_files(lake.folder.path()), all_files(&project.path("state/staged"))), (before, Vec::new()));
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_table_that_is_dropped_stops_the_job_until_a_reset_fills_a_new_one() {
    let lake = Lake::local();
    for table in lake.both("t").map(|table| table.with(json!({"rollInterval": "100ms"}))) {
        let mut spec = job(json_files("id BIGINT"), "SELECT id FROM rows", std::slice::from_ref(&table));
        let project = Project::new(spec.clone());
        project.write("in/0.jsonl", lines(&[json!({"id": 0})]));
        let mut run = project.start(&[]);
        wait("a commit", || project.metric(&["weir_sink_records_total"]) == 1.0);
        table.call("drop", json!([]));
        project.write("in/1.jsonl", lines(&[json!({"id": 1})]));
        assert_contains(&run.end().expect(1).stderr, "it has been dropped, and the rows so far with it");

        table.call("create", json!([{"id": "int64"}, {}]));
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, "dropped and recreated");
        assert_eq!(table.describe()["version"], 0);

        spec["reset"] = json!({"id": "anew", "startFrom": "Earliest", "dropOutput": [table.kind()]});
        project.edit(spec);
        project.run_to_end(&[]).expect(0);
        assert_each_once(&ids(&table.rows()), 2);
    }
}
