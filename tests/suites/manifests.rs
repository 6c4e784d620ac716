//! `weir validate` and `weir crds`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    all_files, assert_contains,
    process::{Ended, Process, Project},
    repository,
};

fn weir(project: &Project, arguments: &[&str]) -> Ended {
    Process::spawn(&mut project.command(arguments)).end()
}

fn job(steps: &[&str], sink: Value) -> Value {
    let steps: Vec<Value> =
        steps.iter().enumerate().map(|(index, sql)| json!({"name": format!("step{index}"), "sql": sql})).collect();
    let mut spec = json!({"sources": [{"name": "rows", "generator": {}}], "steps": steps, "sinks": [{"name": "out", "from": "step0"}]});
    spec["sinks"][0].as_object_mut().unwrap().extend(sink.as_object().unwrap().clone());
    spec
}

#[test]
fn the_crd_files_are_what_the_types_give() {
    let printed = weir(&Project::new(json!({})), &["crds"]).expect(0).stdout;
    for file in ["crds/streamingjobs.yaml", "charts/weir/files/streamingjobs.yaml"] {
        assert!(fs::read_to_string(repository(file)).unwrap() == printed, "run: cargo run -- crds > {file}");
    }
}

#[test]
fn every_example_is_valid() {
    let examples = all_files(&repository("examples"));
    assert!(!examples.is_empty());
    for example in examples {
        assert_contains(
            &weir(&Project::new(json!({})), &["validate", example.to_str().unwrap()]).expect(0).stdout,
            "is valid",
        );
    }
}

#[test]
fn bad_sql_is_refused_with_its_path_and_a_suggestion() {
    let long_sum = format!("SELECT ids{} FROM rows", "+1".repeat(20_000));
    for (sql, expected) in [
        ("SELECT * FROM row", "unknown stream `row`; did you mean `rows`?"),
        ("SELECT ID FROM rows", "unknown column `ID`; did you mean `id`?"),
        ("SELECT * FROM step1", "reads `step1`, which comes later"),
        ("SELECT * FROM step0", "reads its own result"),
        ("SELECT 1; SELECT 2", "holds 2 statements"),
        ("COPY rows TO 'stolen.csv'", "is not a SELECT"),
        ("SELECT * INTO other FROM rows", "is not a plain SELECT"),
        ("SELECT * FROM '/etc/passwd'", "unknown stream"),
        ("SELECT a.id, b.id FROM rows a, rows b", "gives two columns named `id`"),
        ("SELECT id + true FROM rows", "Int64 + Boolean"),
        ("SELECT lenght('a')", "length"),
        ("SELEC 1", "a step is one SELECT"),
        (&long_sum, "unknown column `ids`"),
    ] {
        let project = Project::new(job(&[sql, "SELECT 1 AS one"], json!({"console": {}})));
        for command in ["validate", "run"] {
            let ended = weir(&project, &[command, "job.yaml"]).expect(2);
            assert!(
                ended.stderr.starts_with("error: spec.steps[0].sql: ") && ended.stderr.lines().count() == 1,
                "{}",
                ended.stderr
            );
            assert_contains(&ended.stderr, expected);
        }
    }
}

#[test]
fn a_sink_that_cannot_write_its_stream_is_refused() {
    let topic = |key| json!({"brokers": ["b:1"], "topic": "t", "key": key});
    for (sink, expected) in [
        (json!({"kafka": topic("idd")}), "spec.sinks[0].kafka.key: `step0` has no column `idd`; did you mean `id`?"),
        (
            json!({"console": {}, "format": "Text"}),
            "spec.sinks[0].format: cannot write `step0`: Text writes one column",
        ),
        (json!({"file": {"path": "o"}, "format": "Csv"}), "spec.sinks[0].format: cannot write `step0`"),
        (json!({"file": {"path": "o", "partitionBy": ["id", "list"]}}), "partitionBy takes every column"),
        (
            json!({"file": {"path": "s3://b", "options": {"endpont": "x"}}}),
            "spec.sinks[0].file.options.endpont: unknown option",
        ),
        (
            json!({"http": {"url": "http://h", "headers": {"X": "a\r\nY: b"}}}),
            "spec.sinks[0].http.headers.X: holds a line break",
        ),
    ] {
        let project = Project::new(job(&["SELECT id, [id] AS list FROM rows"], sink));
        assert_contains(&weir(&project, &["validate", "job.yaml"]).expect(2).stderr, expected);
    }
}

#[test]
fn all_faults_are_reported_at_once() {
    let mut spec =
        job(&["SELECT nothing FROM rows", "SELECT * FROM step0", "SELECT * FROM nowhere"], json!({"console": {}}));
    spec["batchInterval"] = json!("1x");
    let stderr = weir(&Project::new(spec), &["validate", "job.yaml"]).expect(2).stderr;
    let paths: Vec<&str> = stderr.lines().map(|line| line.split(": ").nth(1).unwrap()).collect();
    assert_eq!(paths, ["spec.batchInterval", "spec.steps[0].sql", "spec.steps[2].sql"]);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let project = Project::new(job(&["SELECT 1 AS one"], json!({"http": {"url": "${WEIR_TEST_UNSET}"}})));
    weir(&project, &["validate", "job.yaml"]).expect(0);
    assert_contains(&weir(&project, &["run", "job.yaml"]).expect(2).stderr, "WEIR_TEST_UNSET is not set");
    assert_contains(&weir(&project, &["run", "absent.yaml"]).expect(2).stderr, "absent.yaml: cannot be read");
    assert_contains(&weir(&project, &["run", "job.yaml", "--for", "5"]).expect(2).stderr, "not a duration");
}
