//! `weir validate` and `weir crds`.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::{
    all_files, assert_contains,
    process::{Process, Project, WEIR},
    repository, wait,
};

fn job(steps: &[&str], sink: Value) -> Value {
    let steps: Vec<Value> =
        steps.iter().enumerate().map(|(index, sql)| json!({"name": format!("step{index}"), "sql": sql})).collect();
    let mut spec = json!({"sources": [{"name": "rows", "generator": {}}], "steps": steps, "sinks": [{"name": "out", "from": "step0"}]});
    spec["sinks"][0].as_object_mut().unwrap().extend(sink.as_object().unwrap().clone());
    spec
}

#[test]
fn the_crd_files_are_what_the_types_give() {
    let printed = Project::new(json!({})).weir(&["crds"]).expect(0).stdout;
    for file in ["crds/streamingjobs.yaml", "charts/weir/files/streamingjobs.yaml"] {
        assert!(fs::read_to_string(repository(file)).unwrap() == printed, "run: cargo run -- crds > {file}");
    }
}

#[test]
fn the_json_schema_is_what_the_types_give() {
    let printed = Project::new(json!({})).weir(&["crds", "--json-schema"]).expect(0).stdout;
    let written = fs::read_to_string(repository("docs/streamingjob.schema.json")).unwrap();
    assert!(written == printed, "run: cargo run -- crds --json-schema > docs/streamingjob.schema.json");
}

#[test]
fn the_reference_is_what_the_types_give() {
    let printed = Project::new(json!({})).weir(&["crds", "--reference"]).expect(0).stdout;
    let written = fs::read_to_string(repository("docs/reference.md")).unwrap();
    assert!(written == printed, "run: cargo run -- crds --reference > docs/reference.md");
}

#[test]
fn every_example_is_valid_and_runs_as_it_stands() {
    check_examples(&repository(""));
}

/// Each example's comments give its commands. Those of one that prints to the console are run.
pub fn check_examples(root: &Path) {
    let examples =
        all_files(&root.join("examples")).into_iter().filter(|file| file.extension().is_some_and(|end| end == "yaml"));
    let mut runs = Vec::new();
    for example in examples {
        assert_contains(
            &Project::new(json!({})).weir(&["validate", example.to_str().unwrap()]).expect(0).stdout,
            "is valid",
        );
        let text = fs::read_to_string(&example).unwrap();
        let commands = text.lines().filter_map(|line| line.strip_prefix("#   weir "));
        for command in commands.filter(|_| text.contains("console:")) {
            let arguments = command.split(' ').chain(command.starts_with("run").then_some("--listen=127.0.0.1:0"));
            runs.push((command.to_owned(), Process::spawn(Command::new(WEIR).current_dir(root).args(arguments))));
        }
    }
    assert!(runs.len() >= 9);
    for (command, mut run) in runs {
        wait(&command, || !run.stdout().is_empty() || !run.is_running());
        let ended = if command.contains("--for") { run.drain() } else { run.end().expect(0) };
        assert!(!ended.stdout.is_empty(), "{command}");
    }
}

#[test]
fn bad_sql_is_refused_with_its_path_and_a_suggestion() {
    let long_sum = format!("SELECT ids{} FROM rows", "+1".repeat(20_000));
    let too_long = long_sum.repeat(2);
    let too_deep = format!("SELECT {}1{}", "(".repeat(51), ")".repeat(51));
    for (sql, expected) in [
        (too_long.as_str(), "is longer than 64 KiB"),
        (&too_deep, "is nested more than 50 levels deep"),
        ("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'job.yaml'", "is not a SELECT"),
        ("SELECT * FROM read_csv('job.yaml')", "unknown stream"),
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
            let ended = project.weir(&[command, "job.yaml"]).expect(2);
            assert!(
                ended.stderr.starts_with("error: spec.steps[0].sql: ") && ended.errors().len() == 1,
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
        assert_contains(&project.weir(&["validate", "job.yaml"]).expect(2).stderr, expected);
    }
}

#[test]
fn all_faults_are_reported_at_once() {
    let mut spec =
        job(&["SELECT nothing FROM rows", "SELECT * FROM step0", "SELECT * FROM nowhere"], json!({"console": {}}));
    spec["batchInterval"] = json!("1x");
    let ended = Project::new(spec).weir(&["validate", "job.yaml"]).expect(2);
    let paths: Vec<&str> = ended.errors().into_iter().map(|line| line.split(": ").nth(1).unwrap()).collect();
    assert_eq!(paths, ["spec.batchInterval", "spec.steps[0].sql", "spec.steps[2].sql"]);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let project = Project::new(job(&["SELECT 1 AS one"], json!({"http": {"url": "${WEIR_TEST_UNSET}"}})));
    project.weir(&["validate", "job.yaml"]).expect(0);
    assert_contains(&project.weir(&["run", "job.yaml"]).expect(2).stderr, "WEIR_TEST_UNSET is not set");
    assert_contains(&project.weir(&["run", "absent.yaml"]).expect(2).stderr, "absent.yaml: cannot be read");
    assert_contains(&project.weir(&["run", "job.yaml", "--for", "5"]).expect(2).stderr, "not a duration");
}
