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
