//! Columns in `name=value` folders.

use serde_json::{Value, json};

use super::{printing, printing_table, rows};
use crate::support::{assert_contains, process::Project};

const SCHEMA: &str = "_kind STRING, value STRING, day DATE, at TIMESTAMP, n INT, raw BINARY";

#[test]
fn sources_and_tables_read_back_what_partition_by_wrote() {
    let written = [
        json!({"_kind": "a/b=c %2F+é", "value": "one", "day": "2026-01-31", "at": "2026-01-31T09:00:00.500Z", "n": -1, "raw": "/wA="}),
        json!({"_kind": "__HIVE_DEFAULT_PARTITION__", "value": "three", "day": "0001-01-01", "at": null, "n": 0, "raw": null}),
        json!({"_kind": null, "value": "two", "day": null, "at": null, "n": null, "raw": null}),
    ];
    let formats = ["Json", "Csv", "Text", "Parquet"].map(|format| json!({"format": format}));
    for format in formats.into_iter().chain([json!({"format": "Csv", "csv": {"header": false}})]) {
        let mut spec = printing(json!({"file": {"path": "first"}, "format": "Json", "schema": SCHEMA}));
        let mut sink = format.clone();
        sink["name"] = json!("out");
        sink["from"] = json!("rows");
        sink["file"] = json!({"path": "in", "partitionBy": ["_kind", "day", "at", "n", "raw"]});
        spec["sinks"] = json!([sink]);
        let project = Project::new(spec);
        project.write("first", written.each_ref().map(Value::to_string).join("\n"));
        project.run_to_end(&[]).expect(0);

        let settings = json!({"format": format["format"], "schema": SCHEMA});
        for spec in [printing(settings.clone()), printing_table(settings)] {
            project.edit(spec);
            let mut read = project.run_to_end(&[]).expect(0).rows();
            read.sort_by_key(|row| row["value"].to_string());
            assert_eq!(read, written, "{format}");
        }
    }
}

#[test]
fn a_files_own_value_outranks_its_folders_and_a_bad_folder_is_named() {
    for (format, text) in [("Json", r#"{"id": 1, "n": 5}"#), ("Csv", "n,id\n5,1\n"), ("Csv", "1,5,\n")] {
        let schema = if text.ends_with(",\n") { "id INT, n INT, s STRING" } else { "id INT, n INT" };
        let project = Project::new(printing(json!({"format": format, "schema": schema})));
        project.write("in/n=7/a", text);
        assert_eq!(rows(project.run_to_end(&[]))[0]["n"], 5);
    }
    let project = Project::new(printing(json!({"format": "Json", "schema": "id INT, n INT"})));
    project.write("in/n=6/N=7/n=8/a", "{\"id\": 1}");
    assert_eq!(rows(project.run_to_end(&[])), json!([{"id": 1, "n": 8}]));
    project.write("in/N=many/a", "{\"id\": 1}");
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "in its folder's name, `n` is \"many\"");
    project.edit(printing(json!({"format": "Text", "schema": "value STRING, day DATE"})));
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "it lies in no folder `day=…`");
}

#[test]
fn each_row_is_read_once_though_it_has_only_nulls_and_a_glob_matches_its_folder_too() {
    let project =
        Project::new(printing(json!({"file": {"path": "in/**/*"}, "format": "Csv", "schema": "a INT, b INT, k INT"})));
    project.write("in/k=1/a", "a,b\n,\n\n");
    assert_eq!(rows(project.run_to_end(&[])), json!([{"a": null, "b": null, "k": 1}]));
}
