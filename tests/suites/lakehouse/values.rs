//! Types, partitions and statistics.

use serde_json::{Value, json};

use super::{job, json_files, lines};
use crate::support::{
    all_files, ids,
    process::{Process, Project},
    rows_in,
    tables::{Lake, Table},
};

const SCHEMA: &str = "id BIGINT, b BOOLEAN, tiny TINYINT, small SMALLINT, i INT, f FLOAT, x DOUBLE, price DECIMAL(9, 2), \
    big DECIMAL(38, 10), s STRING, bin BINARY, d DATE, t TIMESTAMP, list ARRAY<STRUCT<n: INT, t: TIMESTAMP>>, \
    m MAP<STRING, ARRAY<INT>>, o STRUCT<name: STRING, inner: STRUCT<n: BIGINT>>";

fn input() -> [Value; 4] {
    [
        json!({
            "id": 0, "b": true, "tiny": -128, "small": 32767, "i": -2147483648_i64, "f": 1.5, "x": -1e300, "price": "-0.05",
            "big": "1234567890123456789012345678.0123456789", "s": "é😀 ../%41=\"'", "bin": "AP8=", "d": "1969-12-31",
            "t": "1969-12-31T23:59:59.999999Z", "list": [{"n": 1, "t": "2026-01-31T00:00:00Z"}, null, {}],
            "m": {"k": [1, null], "none": null}, "o": {"name": "a", "inner": {"n": 9007199254740993_i64}},
        }),
        json!({"id": 1}),
        json!({
            "id": 2, "b": false, "tiny": 127, "small": -1, "i": 7, "f": -0.25, "x": "NaN", "price": "1234567.89", "big": "-1",
            "s": "z".repeat(300), "bin": "", "d": "2026-02-28", "t": "2026-02-28T12:00:00.000001Z", "list": [], "m": {}, "o": {},
        }),
        json!({"id": 3, "i": 8, "x": 2.5, "s": "__HIVE_DEFAULT_PARTITION__", "t": "2026-02-28T13:00:00Z", "o": {"name": "b"}}),
    ]
}

/// As Python prints them.
fn expected() -> Vec<Value> {
    let mut rows = input().to_vec();
    for row in &mut rows {
        for column in input()[0].as_object().unwrap().keys() {
            row.as_object_mut().unwrap().entry(column).or_insert(Value::Null);
        }
    }
    for (row, column, value) in [
        (0, "bin", json!("b'\\x00\\xff'")),
        (0, "t", json!("1969-12-31 23:59:59.999999+00:00")),
        (0, "list", json!([{"n": 1, "t": "2026-01-31 00:00:00+00:00"}, null, {"n": null, "t": null}])),
        (0, "m", json!([["k", [1, null]], ["none", null]])),
        (2, "big", json!("-1.0000000000")),
        (2, "bin", json!("b''")),
        (2, "t", json!("2026-02-28 12:00:00.000001+00:00")),
        (2, "m", json!([])),
        (2, "o", json!({"name": null, "inner": null})),
        (3, "t", json!("2026-02-28 13:00:00+00:00")),
        (3, "o", json!({"name": "b", "inner": null})),
    ] {
        rows[row][column] = value;
    }
    rows
}

/// In two commits, so that there are files to pass over.
fn write(tables: &[Table]) {
    let project = Project::new(job(json_files(SCHEMA), "SELECT * FROM rows", tables));
    for (file, rows) in input().chunks(2).enumerate() {
        project.write(&format!("in/{file}.jsonl"), lines(rows));
        project.run_to_end(&[]).expect(0);
    }
}

#[track_caller]
fn assert_rows(table: &Table) {
    let mut expected = expected();
    if table.kind() == "iceberg" {
        // pyiceberg reads a null array of structs as an empty one, so Java has to tell them apart.
        let nulls: Vec<bool> = table.call_java("rows").iter().map(|row| row["list"].is_null()).collect();
        assert_eq!(nulls, [false, true, false, true]);
        [1, 3].into_iter().for_each(|row| expected[row]["list"] = json!([]));
    }
    assert_eq!(table.rows(), expected, "{}", table.kind());
}

/// Each value is found by a filter, for which the reader opens no more than so many files.
#[track_caller]
fn assert_found(table: &Table, columns: &[&str], most_files: u64) {
    let lookups = table.call("look_up", json!(columns));
    assert!(lookups.len() >= 2 * columns.len());
    for lookup in lookups {
        assert_eq!(lookup["missed"], json!([]), "{} {lookup}", table.kind());
        assert!(
            lookup["value"].is_null() || lookup["files"].as_u64().unwrap() <= most_files,
            "{} {lookup}",
            table.kind()
        );
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn every_type_is_read_back_and_statistics_pass_over_only_files_without_the_value() {
    for lake in [Lake::local(), Lake::on_s3()] {
        let tables = lake.both("types");
        write(&tables);
        for table in &tables {
            assert_rows(table);
            assert_found(table, &["id", "tiny", "small", "i", "f", "price", "d", "t"], 1);
            assert_found(table, &["b", "x", "big", "s", "bin", "o"], 2);
        }
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn any_value_names_a_partition_and_stays_inside_the_table() {
    for lake in [Lake::local(), Lake::on_s3()] {
        let columns = ["s", "b", "tiny", "i", "d", "t"];
        let tables = lake.both("parts").map(|table| table.with(json!({"partitionBy": columns})));
        write(&tables);
        for table in &tables {
            assert_rows(table);
            assert_found(table, &columns, 1);
        }
        for file in
            all_files(lake.folder.path()).iter().filter(|file| file.extension().is_some_and(|end| end == "parquet"))
        {
            assert_eq!(file.iter().filter(|folder| folder.to_string_lossy().contains('=')).count(), columns.len());
        }
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn transforms_give_the_partitions_that_pyiceberg_looks_in() {
    let lake = Lake::local();
    for (name, partition_by) in [
        ("a", ["year(t)", "month(d)", "bucket(1000, id)", "truncate(16, i)", "truncate(s, 2)", "bucket(1000, price)"]),
        ("b", ["hour(t)", "days(d)", "bucket(1000, s)", "truncate(50, price)", "bucket(1000, i)", "bucket(1000, bin)"]),
        ("c", ["bucket(1000, t)", "bucket(1000, d)", "price", "truncate(1, bin)", "truncate(3, id)", "big"]),
    ] {
        let table = lake.iceberg(name).with(json!({"partitionBy": partition_by}));
        write(std::slice::from_ref(&table));
        assert_found(&table, &["id", "i", "s", "price", "big", "d", "t", "bin"], 1);
        assert_eq!(ids(&table.call_java("rows")), [0, 1, 2, 3]);
    }
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_partition_value_that_delta_would_change_is_a_bad_record() {
    let lake = Lake::local();
    let table = lake.delta("t").with(json!({"partitionBy": ["s", "d"]}));
    let sql = "SELECT id, s, CAST(days AS DATE) AS d FROM rows";
    let mut spec = job(json_files("id BIGINT, s STRING, days INT"), sql, std::slice::from_ref(&table));
    spec["deadLetter"] = json!({"file": {"path": "letters"}});
    let project = Project::new(spec);
    let rows = [json!({"id": 0, "s": ""}), json!({"id": 1, "s": "a", "days": 1}), json!({"id": 2, "days": 9_000_000})];
    project.write("in/a.jsonl", lines(&rows));
    project.run_to_end(&[]).expect(0);
    assert_eq!(table.rows(), [json!({"id": 1, "s": "a", "d": "1970-01-02"})]);
    let letters = json!(rows_in(&project.path("letters"))).to_string();
    assert!(letters.contains("`s` is an empty string") && letters.contains("`d` is not within the years"), "{letters}");
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_decimal_that_is_truncated_out_of_its_range_is_a_bad_record() {
    let lake = Lake::local();
    let table = lake.iceberg("t").with(json!({"partitionBy": ["truncate(100, c)"]}));
    let mut spec = job(json_files("id BIGINT, c DECIMAL(5,2)"), "SELECT * FROM rows", std::slice::from_ref(&table));
    spec["onBadRecord"] = json!("Skip");
    let project = Project::new(spec);
    project.write("in/a.jsonl", lines(&[json!({"id": 0, "c": 1}), json!({"id": 1, "c": -999.99})]));
    project.run_to_end(&[]).expect(0);
    assert_eq!(ids(&table.rows()), [0]);
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn no_footer_has_bounds_that_leave_a_nan_out() {
    let lake = Lake::local();
    let mut spec = job(json_files("id BIGINT, x DOUBLE, y DOUBLE"), "SELECT * FROM rows", &lake.both("t"));
    let plain = json!({"name": "plain", "from": "result", "format": "Parquet", "file": {"path": lake.folder.path().join("plain")}});
    spec["sinks"].as_array_mut().unwrap().push(plain);
    let project = Project::new(spec);
    project.write("in/a.jsonl", lines(&[json!({"id": 0, "x": 1, "y": 1}), json!({"id": 1, "x": "NaN", "y": 2})]));
    project.run_to_end(&[]).expect(0);
    let script = "import json, sys, pyarrow.parquet as pq\nf = pq.ParquetFile(sys.argv[1])\ng = f.metadata.row_group(0)\n\
                  print(json.dumps([str(f.read()['x'].to_pylist()), [[g.column(i).is_stats_set, g.column(i).has_column_index] for i in (1, 2)]]))";
    let files = all_files(lake.folder.path()).into_iter().filter(|file| file.extension() == Some("parquet".as_ref()));
    let read = files
        .flat_map(|file| Process::server(&["python", "-c", script, file.to_str().unwrap()]).end().expect(0).rows());
    assert_eq!(Vec::from_iter(read), vec![json!(["[1.0, nan]", [[false, false], [true, true]]]); 3]);
}
