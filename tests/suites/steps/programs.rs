//! `exec` steps.

use serde_json::{Value, json};

use super::{job, weir_test};
use crate::support::{assert_contains, assert_each_once, ids, pods::Pods, process::Project, rows_in, wait};

fn through(script: &str, count: i64) -> Value {
    let exec = json!({"command": ["sh", "-c", script], "from": "rows", "schema": "id BIGINT"});
    json!({
        "batchInterval": "100ms",
        "backpressure": {"initialRate": 100_000},
        "sources": [{"name": "rows", "generator": {"count": count}}],
        "steps": [{"name": "mine", "exec": exec}],
        "sinks": [{"name": "out", "from": "mine", "file": {"path": "out", "rollInterval": "100ms"}}],
        "checkpoint": {"path": "checkpoint"},
    })
}

#[test]
fn one_program_on_each_executor_maps_all_its_batches() {
    let project = Project::new(through("echo started >> starts; exec cat", 50_000));
    project.run_to_end(&["--readers", "2"]).expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), 50_000);
    assert!(std::fs::read_to_string(project.path("starts")).unwrap().lines().count() <= 2);
}

#[test]
fn a_program_that_fails_is_named_with_its_standard_error() {
    for (script, expected) in [
        (
            "read row; echo no such module >&2; exit 3",
            "ended before it had answered (exit status: 3); its standard error ends: no such module",
        ),
        ("while read row; do echo \"${row:+hello}\"; done", "its program printed \"hello\""),
        ("printf '\\n\\n'; exec sleep 600", "wrote on after an empty line"),
        ("exec cat /dev/zero", "answered one chunk with over 128 MiB"),
    ] {
        let stderr = Project::new(through(script, 10)).run_to_end(&[]).expect(1).stderr;
        assert_contains(stderr.split("error: step mine: ").nth(1).unwrap_or_else(|| panic!("{stderr}")), expected);
    }
    let mut stuck = through("exec sleep 600", 10);
    stuck["steps"][0]["exec"]["timeout"] = json!("1s");
    assert_contains(
        &Project::new(stuck).run_to_end(&[]).expect(1).stderr,
        "step mine: sh gave no answer within 1s; it must end each answer with an empty line and flush",
    );
    let steps = json!([{"name": "out", "exec": {"command": ["no such; program"], "from": "a", "schema": "v INT"}}]);
    let ended = weir_test(&Project::new(job("v INT", steps, &["out"])), json!({"inputs": {"a": [[{}]]}}), 1);
    assert_contains(&ended.expect(1).stderr, "step out: cannot start no such; program");
}

#[test]
fn what_a_program_has_started_ends_when_weir_is_killed() {
    let project = Project::new(through("sleep 600 & echo $! > new; mv new pid; wait", 10));
    let mut run = project.start(&[]);
    wait("the program", || project.path("pid").exists());
    let status = format!("/proc/{}/status", std::fs::read_to_string(project.path("pid")).unwrap().trim());
    let is_alive = || std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie"));
    assert!(is_alive());
    run.kill();
    wait("its child to end", || !is_alive());
}

#[test]
fn a_program_that_dies_halfway_is_started_again_and_doubles_nothing() {
    let project = Project::new(through("if mkdir once; then exec head -n 3; else exec cat; fi", 2_000));
    assert_contains(&project.run_to_end(&[]).expect(0).stderr, "starting it again");
    assert_each_once(&ids(&rows_in(&project.path("out"))), 2_000);
}

#[test]
fn a_job_in_pods_fails_with_its_program_and_goes_on_once_that_is_mended() {
    let pods = Pods::start(through("test -e mended || { echo not yet >&2; exit 1; }; exec cat", 500), 1);
    wait("the failure", || {
        pods.project.api("status")["failure"].as_str().is_some_and(|failure| failure.contains("not yet"))
    });
    pods.project.write("mended", "");
    wait("the rows", || rows_in(&pods.project.path("out")).len() >= 500);
    assert_each_once(&ids(&rows_in(&pods.project.path("out"))), 500);
}
