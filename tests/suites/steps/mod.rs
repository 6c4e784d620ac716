//! Spark's operators, windows, keyed state, tables and programs.

mod edits;
mod habits;
mod large;
mod model;
mod programs;
mod refusals;
mod state;
mod tables;
mod vectors;

use serde_json::{Value, json};
use weir_crds::{Job, Place, Setting};

use crate::support::{
    manifest,
    process::{Ended, Project},
};

/// A job over the sources `a` and `b`, with a sink for each of `outputs`.
pub fn job(schema: &str, steps: Value, outputs: &[&str]) -> Value {
    let kafka = |name| json!({"brokers": ["127.0.0.1:1"], "topics": [name]});
    let source = |name| json!({"name": name, "kafka": kafka(name), "format": "Json", "schema": schema});
    let sinks: Vec<Value> =
        outputs.iter().map(|from| json!({"name": from, "from": from, "console": {}, "format": "Json"})).collect();
    json!({"sources": [source("a"), source("b")], "steps": steps, "sinks": sinks})
}

pub fn parsed(spec: Value) -> Job {
    let setting = Setting { place: Place::ThisMachine, environment: None, streams: weir_engine::check_plans };
    Job::parse(&manifest("job", spec), setting).unwrap_or_else(|faults| panic!("{faults}"))
}

/// Runs a script as the command would: planning needs a large stack.
pub fn block_on<F: Future<Output = ()>>(work: impl FnOnce() -> F + Send) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    weir_engine::on_large_stack(|| runtime.block_on(work()));
}

pub fn weir_test(project: &Project, case: Value, readers: usize) -> Ended {
    project.write("case.json", case.to_string());
    project.weir(&["test", "job.yaml", "case.json", "--readers", &readers.to_string()])
}

#[test]
fn each_reader_of_a_shared_source_finds_the_fields_that_it_names() {
    let schema =
        "k BIGINT, s STRUCT<x: BIGINT, y: STRING, z: STRUCT<p: BIGINT, q: BIGINT>>, t STRUCT<x: BIGINT, y: BIGINT>";
    let records = json!([{"k": 1, "s": {"x": 2, "y": "why", "z": {"p": 3, "q": 4}}, "t": {"x": 5, "y": 6}}, {"k": 7}]);
    let part = ("SELECT s.x AS v FROM a WHERE k > 0", json!([{"v": 2}, {"v": null}]));
    for (sql, rows) in [
        ("SELECT count(*) AS v FROM a", json!([{"v": 2}])),
        ("SELECT s.z.q AS v FROM a WHERE t.y = 6", json!([{"v": 4}])),
        ("SELECT k AS v FROM a WHERE s IS NULL", json!([{"v": 7}])),
        ("SELECT s AS v FROM a WHERE k = 1", json!([{"v": records[0]["s"]}])),
        ("SELECT k AS v FROM a WHERE k + 5 = (SELECT max(t.y) FROM a WHERE s.y = 'why')", json!([{"v": 1}])),
    ] {
        let steps = json!([{"name": "part", "sql": part.0}, {"name": "other", "sql": sql}]);
        let case = json!({"inputs": {"a": [records]}, "expected": {"part": [part.1], "other": [rows]}});
        weir_test(&Project::new(job(schema, steps, &["part", "other"])), case, 2).expect(0);
    }
}

#[test]
fn changing_steps_group_and_order_by_the_fields_of_a_struct() {
    let record = |x, y| json!({"t": "2026-01-01 00:00:00", "s": {"x": x, "y": y}});
    let continuous = |sql| json!({"name": "out", "continuous": {}, "sql": sql});
    let window = json!({"length": "5m", "eventTime": "t", "emit": "Updates"});
    for (step, v) in [
        (continuous("SELECT s.x + sum(s.y) AS v FROM a GROUP BY s.x"), 10),
        (continuous("SELECT count(DISTINCT s.x) AS v FROM a"), 1),
        (continuous("SELECT s.y AS v FROM a QUALIFY row_number() OVER (PARTITION BY s.x ORDER BY s.y DESC) = 1"), 5),
        (json!({"name": "out", "window": window, "sql": "SELECT e.s.y AS v FROM a e ORDER BY e.s.y LIMIT 1"}), 4),
    ] {
        let mut spec = job("t TIMESTAMP, s STRUCT<x: BIGINT, y: BIGINT>", json!([step]), &["out"]);
        spec["checkpoint"] = json!({"path": "checkpoint"});
        let case =
            json!({"inputs": {"a": [[record(1, 4), record(1, 5)]]}, "expected": {"out": [[{"v": v, "_diff": 1}]]}});
        weir_test(&Project::new(spec), case, 1).expect(0);
    }
}

#[test]
fn a_failed_case_prints_the_rows_that_differ() {
    let steps = json!([{"name": "out", "window": {"length": "2s"}, "sql": "SELECT k, v, window_end() AS at FROM a"}]);
    let project = Project::new(job("k STRING, v DOUBLE", steps, &["out"]));
    let inputs = json!({"a": [[{"k": "x", "v": 1}], [{"k": "y"}]]});
    let case = |first: Value, v: f64| {
        let rows = json!([{"k": "y", "at": "1970-01-01 00:00:02"}, {"k": "x", "v": v, "at": "1970-01-01T00:00:02Z"}]);
        json!({"inputs": inputs, "expected": {"out": [first, rows]}})
    };
    let passed = weir_test(&project, case(Value::Null, 1.0), 1).expect(0);
    let rows = r#"[{"k":"x","v":1.0,"at":"1970-01-01T00:00:02Z"},{"k":"y","v":null,"at":"1970-01-01T00:00:02Z"}]"#;
    assert_eq!(passed.stdout, format!("{{\"batch\":2,\"sink\":\"out\",\"rows\":{rows}}}\n"));
    assert_eq!(
        weir_test(&project, case(json!([]), 1.5), 1).expect(1).stderr,
        r#"error: 2 of 2 results differ
batch 1, sink out: its stream did not run; write null for such a batch
batch 2, sink out:
  missing    {"at":"1970-01-01T00:00:02Z","k":"x","v":1.5}
  unexpected {"k":"x","v":1.0,"at":"1970-01-01T00:00:02Z"}
"#
    );
}

#[test]
fn a_malformed_case_is_refused_with_its_place() {
    let project = Project::new(job("v INT", json!([]), &["a"]));
    for (case, expected) in [
        (json!({"input": {}}), "unknown field `input`"),
        (json!({"inputs": {"A": []}}), "case.json: inputs.A: the job has none such; did you mean `a`?"),
        (json!({"inputs": {"a": [[], [{"v": 1}, {"v": "x"}]]}}), "inputs.a[1][1]: `v` is \"x\""),
        (json!({"inputs": {"a": [[], []]}, "expected": {"a": [[]]}}), "expected.a: has 1 batches, and the case 2"),
    ] {
        crate::support::assert_contains(&weir_test(&project, case, 1).expect(2).stderr, expected);
    }
}
