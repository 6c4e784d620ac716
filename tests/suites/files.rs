//! The file sink.

use std::fs::{self, File};

use datafusion::{
    arrow::{array::AsArray, datatypes::Int64Type},
    parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder,
};
use serde_json::{Value, json};

use crate::support::{
    all_files, assert_contains, assert_each_once, ids, output_files, process::Project, rows_in, wait,
};

fn job(count: i64, sql: &str, sink: Value) -> Value {
    let mut spec = json!({
        "batchInterval": "50ms",
        "sources": [{"name": "rows", "generator": {"count": count}}],
        "steps": [{"name": "shaped", "sql": sql}],
        "sinks": [sink],
    });
    spec["sinks"][0]["name"] = json!("out");
    spec["sinks"][0]["from"] = json!("shaped");
    spec
}

fn texts(project: &Project, extension: &str) -> Vec<String> {
    let files = output_files(&project.path("out"));
    assert!(files.iter().all(|file| file.extension().unwrap() == extension), "{files:?}");
    files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn text_and_csv_are_written_with_and_without_a_checkpoint() {
    for flags in [&[][..], &["--checkpoint", "state"]] {
        let text = Project::new(job(
            3,
            "SELECT 'line ' || id AS value FROM rows",
            json!({"file": {"path": "out"}, "format": "Text"}),
        ));
        text.run_to_end(flags).expect(0);
        assert_eq!(texts(&text, "txt"), ["line 0\nline 1\nline 2\n"]);

        let sql = "SELECT id, 'a;\"b' AS note, to_timestamp(id) AS at FROM rows";
        let csv =
            Project::new(job(2, sql, json!({"file": {"path": "out"}, "format": "Csv", "csv": {"delimiter": ";"}})));
        csv.run_to_end(flags).expect(0);
        assert_eq!(
            texts(&csv, "csv"),
            ["id;note;at\n0;\"a;\"\"b\";1970-01-01T00:00:00Z\n1;\"a;\"\"b\";1970-01-01T00:00:01Z\n"]
        );
    }
}

#[test]
fn parquet_is_partitioned_into_one_file_a_folder_whatever_the_values() {
    let sql = "SELECT id, time, CASE id % 3 WHEN 0 THEN '../up' WHEN 1 THEN 'ok' END AS kind FROM rows";
    let project = Project::new(job(
        30_000,
        sql,
        json!({"file": {"path": "out", "partitionBy": ["kind"]}, "format": "Parquet", "delivery": "ExactlyOnce"}),
    ));
    assert_contains(&project.run_to_end(&["--readers", "3"]).expect(0).stderr, "gets a temporary one");
    let files = all_files(&project.path("out"));
    let folders: Vec<_> = files
        .iter()
        .map(|file| file.parent().unwrap().strip_prefix(project.path("out")).unwrap().to_str().unwrap())
        .collect();
    assert_eq!(folders, ["kind=..%2Fup", "kind=__HIVE_DEFAULT_PARTITION__", "kind=ok"]);
    let mut ids = Vec::new();
    for batch in files
        .iter()
        .flat_map(|file| ParquetRecordBatchReaderBuilder::try_new(File::open(file).unwrap()).unwrap().build().unwrap())
    {
        let batch = batch.unwrap();
        assert_eq!((batch.num_columns(), batch.column(1).data_type().to_string().contains("UTC")), (2, true));
        ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
    }
    assert_each_once(&ids, 30_000);
}

#[test]
fn files_roll_by_size() {
    let project =
        Project::new(job(20_000, "SELECT id FROM rows", json!({"file": {"path": "out", "rollSize": "32Ki"}})));
    project.run_to_end(&["--checkpoint", "state"]).expect(0);
    let sizes: Vec<usize> = texts(&project, "jsonl").iter().map(String::len).collect();
    assert!(sizes.iter().all(|size| *size <= 32 << 10) && sizes.len() < 25, "{sizes:?}");
    assert_each_once(&ids(&rows_in(&project.path("out"))), 20_000);
}

#[test]
fn files_roll_by_time_while_the_job_runs() {
    for flags in [&[][..], &["--checkpoint", "state"]] {
        let project =
            Project::new(job(100, "SELECT id FROM rows", json!({"file": {"path": "out", "rollInterval": "300ms"}})));
        let _run = project.start(flags);
        wait("the files", || rows_in(&project.path("out")).len() >= 100);
        assert_each_once(&ids(&rows_in(&project.path("out"))), 100);
    }
}

#[test]
fn a_job_that_is_killed_again_and_again_writes_each_row_once_and_no_half_file() {
    let mut spec = job(
        40_000,
        "SELECT id, id % 2 AS half FROM rows",
        json!({"file": {"path": "out", "partitionBy": ["half"], "rollInterval": "100ms"}}),
    );
    spec["checkpoint"] = json!({"path": "state", "interval": "50ms"});
    spec["backpressure"] = json!({"maxRate": 2_000, "initialRate": 2_000});
    let project = Project::new(spec.clone());
    for readers in ["1", "3", "2", "1", "3", "2"] {
        let before = rows_in(&project.path("out")).len();
        let _killed = project.start(&["--readers", readers]);
        // Reading fails on half a line.
        wait("more rows", || rows_in(&project.path("out")).len() >= (before + 700).min(40_000));
    }
    spec["backpressure"] = json!({});
    project.edit(spec);
    project.run_to_end(&[]).expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), 40_000);
    assert_eq!(all_files(&project.path("state/staged")), Vec::<std::path::PathBuf>::new());
}
