//! What is tried with pyarrow and jsonschema.

use std::fs;

use serde_json::{Value, json};

use super::{blank, preview};
use crate::support::{
    all_files, assert_contains, assert_each_once, ids,
    process::{Process, Project},
    repository, rows_in,
};

/// Maps `sql` over so many ids through a program with `format: Arrow`.
pub fn through(arguments: &[&str], sql: &str, schema: &str, count: i64) -> Value {
    let python = [repository("tests/testbed/servers").display().to_string(), "python".to_owned()];
    let command = Value::from_iter(python.iter().map(String::as_str).chain(arguments.iter().copied()));
    json!({
        "batchInterval": "100ms",
        "backpressure": {"initialRate": 100_000},
        "sources": [{"name": "rows", "generator": {"count": count}}],
        "steps": [
            {"name": "given", "sql": sql},
            {"name": "mine", "exec": {"command": command, "format": "Arrow", "from": "given", "schema": schema}},
        ],
        "sinks": [{"name": "out", "from": "mine", "file": {"path": "out"}}],
    })
}

/// A program that answers each table `t` with this expression, in batches of 7 rows.
fn answering(table: &str) -> String {
    format!(
        "import sys, pyarrow as pa\nwhile sys.stdin.buffer.peek(1):\n t = pa.ipc.open_stream(sys.stdin.buffer).read_all()\n t = {table}\n \
         with pa.ipc.new_stream(sys.stdout.buffer, t.schema) as s: s.write_table(t, 7)\n sys.stdout.buffer.flush()"
    )
}

#[test]
#[ignore = "needs pyarrow: tests/run lakehouse"]
fn the_example_maps_each_row_once_on_several_readers() {
    let script = repository("examples/distances.py").display().to_string();
    let points = "SELECT id, 3e0 * id AS x, 4e0 * nullif(id, 7) AS y FROM rows";
    let project = Project::new(through(&[&script], points, "id BIGINT, distance DOUBLE", 100_000));
    project.run_to_end(&["--readers", "2"]).expect(0);
    let rows = rows_in(&project.path("out"));
    assert_each_once(&ids(&rows), 100_000);
    assert!(
        rows.iter()
            .all(|row| row["distance"].as_f64() == row["id"].as_f64().filter(|id| *id != 7.0).map(|id| 5.0 * id))
    );
}

#[test]
#[ignore = "needs pyarrow: tests/run lakehouse"]
fn every_type_comes_back_and_a_wrong_answer_is_named() {
    let sql = "SELECT id, md5(CAST(id AS STRING)) AS s, to_timestamp(id) AS t, CAST(id AS DECIMAL(9,2)) AS d, [nullif(id, 3)] AS l, \
               named_struct('b', id > 3) AS r, map(['k'], [id]) AS m FROM rows";
    let schema =
        "id BIGINT, s STRING, t TIMESTAMP, d DECIMAL(9,2), l ARRAY<BIGINT>, r STRUCT<b BOOLEAN>, m MAP<STRING, BIGINT>";
    let echo =
        Project::new(through(&["-c", &answering("pa.Table.from_pylist(t.to_pylist(), t.schema)")], sql, schema, 20));
    let given = echo.weir(&["preview", "job.yaml", "--json", "--step", "given", "--for", "3m"]).expect(0).rows();
    assert_eq!((given.len(), preview(&echo)), (20, given));

    let run = |program: &str| {
        Project::new(through(&["-c", program], "SELECT id FROM rows", "id INT NOT NULL", 20)).run_to_end(&[])
    };
    run(&answering("pa.table({})")).expect(0);
    for (program, expected) in [
        (answering("t.rename_columns(['di'])"), "it has no column `id`, and the field `di`"),
        (answering("pa.table({'id': ['a']})"), "its column `id` is STRING"),
        (answering("pa.table({'id': [1 << 40]})"), "1099511627776"),
        (answering("pa.table({'id': [1, None]})"), "`id` is NOT NULL"),
        (answering("print('hi', flush=True) or t"), "something other than an Arrow IPC stream"),
        (answering("1 / 0"), "ZeroDivisionError"),
    ] {
        assert_contains(run(&program).expect(1).stderr.split("error: step mine: ").nth(1).unwrap(), expected);
    }
}

#[test]
#[ignore = "needs jsonschema: tests/run lakehouse"]
fn the_json_schema_takes_every_example_and_no_misspelled_field() {
    let examples =
        all_files(&repository("examples")).into_iter().filter(|file| file.extension().is_some_and(|end| end == "yaml"));
    let mut jobs =
        Vec::from_iter(examples.map(|file| weir_crds::manifest::read(&fs::read(file).unwrap(), "job").unwrap()));
    let valid = jobs.len();
    for (field, value) in [("fromat", json!("Json")), ("format", json!("Jsno")), ("name", json!(1))] {
        jobs.push(jobs[0].clone());
        jobs.last_mut().unwrap()["spec"]["sources"][0][field] = value;
    }
    let project = blank();
    project.write("jobs.json", json!(jobs).to_string());
    let script = "import json, sys\nfrom jsonschema import Draft7Validator as V\nschema, jobs = (json.load(open(f)) for f in sys.argv[1:])\n\
                  V.check_schema(schema)\nfor job in jobs: print(json.dumps(V(schema).is_valid(job)))";
    let files =
        [repository("docs/streamingjob.schema.json"), project.path("jobs.json")].map(|file| file.display().to_string());
    let verdicts = Process::server(&["python", "-c", script, &files[0], &files[1]]).end().expect(0).rows();
    assert_eq!(verdicts, [vec![true; valid], vec![false; 3]].concat());
}
