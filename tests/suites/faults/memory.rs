//! Inputs that grow, under a cgroup of 256 MiB. No manifest here has a limit of its own.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, StringArray},
        datatypes::Int64Type,
    },
    parquet::{
        arrow::ArrowWriter,
        basic::Compression,
        file::properties::{WriterProperties, WriterPropertiesBuilder},
    },
};
use serde_json::{Value, json};

use crate::support::{
    assert_contains, ids,
    pods::{MEMORY_MEBIBYTES, Pods},
    process::{Process, Project},
    rows_in, wait,
};

fn job(format: &str, schema: &str, sql: &str) -> Value {
    json!({
        "batchInterval": "100ms",
        "backpressure": {"enabled": false},
        "sources": [{"name": "a", "file": {"path": "in"}, "format": format, "schema": schema}],
        "steps": [{"name": "out", "sql": sql}],
        "sinks": [{"name": "printed", "from": "out", "console": {}, "format": "Json"}],
        "deadLetter": {"file": {"path": "dead"}},
    })
}

/// The sum of the output's ids, and the errors of the dead letters.
fn run(spec: Value, input: impl AsRef<[u8]>) -> (i64, Vec<String>) {
    let project = Project::new(spec);
    project.write("in", input);
    let command = project.command(&["run", "job.yaml", "--until-idle", "--listen", "127.0.0.1:0"]);
    let ended = Process::spawn_confined(&command, MEMORY_MEBIBYTES).end().expect(0);
    assert_contains(&ended.stderr, "that the cgroup leaves");
    let errors = rows_in(&project.path("dead")).iter().map(|letter| letter["error"].to_string()).collect();
    (ids(&ended.rows()).iter().sum(), errors)
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn a_record_of_empty_structs_is_a_bad_record_and_many_small_ones_make_batches_smaller() {
    let fields: Vec<String> = (0..20).map(|number| format!("f{number}: BIGINT")).collect();
    let schema = format!("items ARRAY<STRUCT<{}>>", fields.join(", "));
    let spec = job("Json", &schema, "SELECT coalesce(sum(cardinality(items)), 0) AS id FROM a");
    let record = |items: usize| format!("{{\"items\":[{}]}}\n", vec!["{}"; items].join(","));
    let (items, errors) = run(spec.clone(), [record(2), record(5_000_000), record(3)].concat());
    assert_eq!((items, errors.len()), (5, 1));
    assert_contains(&errors[0], "once decoded");
    assert_eq!(run(spec, record(10_000).repeat(200)), (2_000_000, Vec::new()));
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn an_explode_runs_in_pieces_and_one_that_cannot_fit_is_a_bad_record() {
    let sql = "SELECT coalesce(sum(length(value || word)), 0) AS id FROM (SELECT value, explode(split(value, ' ')) AS word FROM a)";
    let line = |words: usize| vec!["w"; words].join(" ") + "\n";
    let (letters, errors) =
        run(job("Text", "value STRING", sql), [line(2), line(30_000), line(2_000).repeat(50)].concat());
    assert_eq!((letters, errors.len()), (2 * 4 + 50 * 2_000 * 4_000, 1));
    assert_contains(&errors[0], "explode would repeat");
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn a_tiny_parquet_file_of_large_texts_is_read_in_pieces() {
    let texts = Arc::new(StringArray::from(vec!["x".repeat(500_000)]));
    let column = DictionaryArray::new(Int32Array::from(vec![0; 1_024]), texts);
    let rows = RecordBatch::try_from_iter([("text", Arc::new(column) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let spec = job("Parquet", "text STRING", "SELECT coalesce(sum(octet_length(text)), 0) AS id FROM a");
    assert_eq!(run(spec, writer.into_inner().unwrap()), (1_024 * 500_000, Vec::new()));
}

fn parquet(rows: impl Iterator<Item = ArrayRef>, settings: WriterPropertiesBuilder) -> Vec<u8> {
    let mut batches = rows.map(|column| RecordBatch::try_from_iter([("v", column)]).unwrap()).peekable();
    let settings = settings.set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batches.peek().unwrap().schema(), Some(settings)).unwrap();
    batches.for_each(|batch| writer.write(&batch).unwrap());
    writer.into_inner().unwrap()
}

fn large_texts() -> impl Iterator<Item = ArrayRef> {
    (0..1_500).map(|row| Arc::new(StringArray::from(vec![format!("{row:04}").repeat(50_000)])) as ArrayRef)
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn large_rows_of_parquet_are_read_a_few_at_a_time() {
    let spec = job("Parquet", "v STRING", "SELECT coalesce(sum(octet_length(v)), 0) AS id FROM a");
    assert_eq!(run(spec, parquet(large_texts(), WriterProperties::builder())), (1_500 * 200_000, Vec::new()));

    let zeros: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(0); 15_000])]));
    let spec = job("Parquet", "v ARRAY<BIGINT>", "SELECT coalesce(sum(cardinality(v)), 0) AS id FROM a");
    let file = parquet(std::iter::repeat_n(zeros, 2_100), WriterProperties::builder());
    assert_eq!(run(spec, file), (2_100 * 15_000, Vec::new()));
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn parquet_pages_that_cannot_fit_stop_the_job_until_it_has_more_memory() {
    let project = Project::new(job("Parquet", "v STRING", "SELECT count(*) AS id FROM a"));
    let one_page = WriterProperties::builder().set_dictionary_enabled(false).set_data_page_size_limit(1 << 30);
    project.write("in", parquet(large_texts(), one_page));
    let command = project.command(&["run", "job.yaml", "--until-idle", "--listen", "127.0.0.1:0"]);
    let ended = Process::spawn_confined(&command, MEMORY_MEBIBYTES).end().expect(1);
    assert_contains(&ended.stderr, "reading it takes over 144 MiB at a time; raise readers.resources.limits.memory");
    assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()).iter().sum::<i64>(), 1_500);
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn distinct_counts_of_a_window_spill() {
    const ROWS: i64 = 3_000_000;
    let sql = "SELECT count(DISTINCT text) + count(DISTINCT id % 1000) + count(*) AS id FROM timed";
    let mut spec = job("Csv", "id BIGINT", sql);
    spec["sources"][0]["csv"] = json!({"header": false});
    spec["steps"] = json!([
        {"name": "timed", "sql": "SELECT md5(CAST(id AS STRING)) AS text, id, to_timestamp(id % 60) AS t FROM a"},
        {"name": "out", "window": {"length": "1h", "eventTime": "t", "lateness": "1h"}, "sql": sql},
    ]);
    assert_eq!(run(spec, (0..ROWS).map(|id| format!("{id}\n")).collect::<String>()), (2 * ROWS + 1_000, Vec::new()));
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn a_batch_that_kills_its_reader_is_tried_again_smaller() {
    const ROWS: usize = 10_000;
    let mut spec =
        job("Text", "value STRING", "SELECT coalesce(sum(strpos(repeat(value, 100000), 'x')), 0) AS id FROM a");
    spec["sinks"] = json!([{"name": "files", "from": "out", "file": {"path": "out", "rollInterval": "100ms"}}]);
    spec["checkpoint"] = json!({"path": "state", "interval": "100ms"});
    let mut pods = Pods::start_confined(spec, 1);
    pods.project.write("in", "x\n".repeat(ROWS));
    let mut kills = 0;
    wait("every row", || {
        kills += pods.restart_containers();
        ids(&rows_in(&pods.project.path("out"))).iter().sum::<i64>() == ROWS as i64
    });
    assert!(kills >= 2, "{kills}");
}
