//! Snapshots, going back to them, starting from another job's, and `weir check`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    all_files, assert_contains, copy_folder, free_address, http, manifest, numbers, process::Project, repository, wait,
};

const TOTAL: &str =
    "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keyed UNION ALL SELECT k, n FROM state) GROUP BY k";

/// Counts the rows of the folder `in`, in the state of a step of this name.
fn counting(step: &str, more: Value) -> Value {
    let mut spec = json!({
        "batchInterval": "50ms",
        "sources": [{"name": "rows", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}],
        "steps": [
            {"name": "keyed", "sql": "SELECT 'all' AS k FROM rows"},
            {"name": step, "state": {"key": ["k"], "schema": "k STRING, n BIGINT"}, "sql": TOTAL},
        ],
        "sinks": [{"name": "out", "from": step, "console": {}, "format": "Json"}],
        "checkpoint": {"path": "state", "interval": "50ms"},
    });
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

/// Adds a file of ten rows, runs the spec, and returns the last total.
#[track_caller]
fn total_after(project: &Project, file: usize, spec: Value) -> Value {
    project.write(&format!("in/{file:02}"), numbers(0..10).map(|line| line + "\n").collect::<String>());
    project.edit(spec);
    project.run_to_end(&["--readers", ["1", "3"][file % 2]]).expect(0).rows().pop().unwrap()["n"].take()
}

#[test]
fn a_snapshot_outlasts_compaction_and_an_edit_that_drops_the_state() {
    let project = Project::new(json!({}));
    assert_eq!(total_after(&project, 1, counting("total", json!({}))), 10);
    for file in 2..8 {
        assert_eq!(total_after(&project, file, counting("total", json!({"snapshot": "ten"}))), 10 * file);
    }
    assert_eq!(total_after(&project, 8, counting("misspelt", json!({}))), 10);
    let back_to = |snapshot: &str| counting("total", json!({"reset": {"id": snapshot, "snapshot": snapshot}}));
    assert_eq!(total_after(&project, 9, back_to("before-2")), 90);
    assert_eq!(total_after(&project, 10, back_to("ten")), 100);
    assert_eq!(total_after(&project, 11, back_to("ten")), 110);

    let pinned = all_files(&project.path("state/state")).len();
    let mut tidy = back_to("ten");
    tidy["snapshots"] = json!({"delete": ["ten", "before-2", "before-3", "before-4"]});
    assert_eq!(total_after(&project, 12, tidy), 120);
    assert!(all_files(&project.path("state/snapshots")).is_empty());
    assert!(all_files(&project.path("state/state")).len() < pinned);
}

#[test]
fn an_unknown_or_damaged_snapshot_is_refused_and_what_it_may_need_is_kept() {
    let project = Project::new(json!({}));
    total_after(&project, 1, counting("total", json!({})));
    total_after(&project, 2, counting("total", json!({"snapshot": "ten"})));
    let file = all_files(&project.path("state/snapshots")).remove(0);
    let whole = fs::read(&file).unwrap();
    let mut needed = all_files(&project.path("state/state"));
    needed.retain(|run| String::from_utf8_lossy(&whole).contains(run.file_name().unwrap().to_str().unwrap()));
    fs::write(&file, &whole[..100]).unwrap();
    let back_to = |snapshot: &str| counting("total", json!({"reset": {"id": "a", "snapshot": snapshot}}));
    for (snapshot, expected) in
        [("tem", "has no snapshot `tem`; did you mean `ten`?"), ("ten", "or go back to another snapshot")]
    {
        project.edit(back_to(snapshot));
        assert_contains(&project.weir(&["check", "job.yaml"]).expect(1).stdout, expected);
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, expected);
    }
    (3..9).for_each(|file| assert_eq!(total_after(&project, file, counting("total", json!({}))), 10 * file));
    fs::write(&file, whole).unwrap();

    let run = fs::read(&needed[0]).unwrap();
    fs::write(&needed[0], &run[..run.len() - 1]).unwrap();
    project.edit(back_to("ten"));
    assert_contains(&project.weir(&["check", "job.yaml"]).expect(1).stdout, "is torn");
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "or go back to another snapshot");
    fs::write(&needed[0], run).unwrap();
    assert_eq!(total_after(&project, 9, back_to("ten")), 90);
}

#[test]
fn another_job_starts_from_a_checkpoint_which_it_neither_changes_nor_needs_afterwards() {
    let project = Project::new(json!({}));
    (1..4).for_each(|file| drop(total_after(&project, file, counting("total", json!({"snapshot": "empty"})))));
    let original = all_files(&project.path("state"));
    let run = |name: &str, reset: Value| {
        let spec = counting("total", json!({"checkpoint": {"path": name}, "reset": reset}));
        project.write("job.yaml", manifest(name, spec).to_string());
        project.run_to_end(&[]).expect(0).rows()
    };
    assert_eq!(run("replay", json!({"id": "a", "from": "state", "snapshot": "empty"})).pop().unwrap()["n"], 30);
    assert_eq!(run("heir", json!({"id": "a", "from": "state"})), [] as [Value; 0]);
    assert_eq!(all_files(&project.path("state")), original);
    fs::remove_dir_all(project.path("state")).unwrap();
    project.write("in/last", "{}\n");
    assert_eq!(run("grandchild", json!({"id": "b", "from": "heir"})), [json!({"k": "all", "n": 31})]);
    assert_eq!(run("heir", json!({"id": "a", "from": "state"})), [json!({"k": "all", "n": 31})]);
    project.edit(counting("total", json!({"reset": {"id": "a", "from": "typo"}})));
    assert_contains(&project.weir(&["check", "job.yaml"]).expect(1).stdout, "there is no folder typo");
}

#[test]
fn snapshots_are_taken_by_the_clock_and_the_oldest_go() {
    let project = Project::new(counting("total", json!({"snapshots": {"every": "1s", "keep": 2}})));
    project.write("in/a", "{}\n");
    let _run = project.start(&[]);
    let mut seen = std::collections::BTreeSet::new();
    wait("three snapshots", || {
        let kept = project.api("status")["snapshots"].as_array().cloned().unwrap_or_default();
        assert!(kept.len() <= 2);
        seen.extend(kept.iter().map(|snapshot| snapshot["name"].to_string()));
        seen.len() >= 3
    });
}

#[test]
fn output_that_can_never_be_published_is_dropped_when_asked() {
    let address = free_address();
    let stuck = json!({"name": "stuck", "from": "rows", "kafka": {"brokers": [address], "topic": "t"}, "delivery": "ExactlyOnce"});
    let mut spec = counting("total", json!({}));
    spec["sinks"].as_array_mut().unwrap().push(stuck);
    let project = Project::new(spec);
    project.write("in/00", "{}\n");
    let killed = project.start(&[]);
    project.wait_for_trouble("sink stuck");
    drop(killed);
    project.edit(counting("total", json!({})));
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "dropOutput: [stuck]");
    assert_eq!(total_after(&project, 1, counting("total", json!({"reset": {"id": "a", "dropOutput": ["stuck"]}}))), 11);
}

#[test]
fn a_check_names_all_that_is_missing_and_moves_no_data() {
    let (up, down) = (free_address(), free_address());
    let server = http::Server::start(up, |_| 200);
    let mut spec = counting("total", json!({}));
    spec["tables"] = json!([{"name": "names", "file": {"path": "names"}, "format": "Text"}]);
    spec["sinks"] = json!([
        {"name": "up", "from": "rows", "http": {"url": format!("http://{up}")}},
        {"name": "down", "from": "rows", "http": {"url": format!("http://{down}/hunter2")}},
        {"name": "program", "from": "rows", "exec": {"command": ["no-such-program"]}},
    ]);
    let project = Project::new(spec);
    project.write("in/a", "{}\n");
    let mut command = project.command(&["check", "job.yaml"]);
    let found = crate::support::process::Process::spawn(command.env_clear()).end().expect(1).stdout;
    let expected = [
        "source rows: ok",
        "table names: ",
        "sink up: ok",
        "sink down: http://",
        "sink program: there is no program",
        "checkpoint: ok",
    ];
    assert!(
        found.lines().count() == 6 && found.lines().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{found}"
    );
    assert!(found.matches(": ok").count() == 3 && !found.contains("hunter2"), "{found}");
    assert!(server.accepted().is_empty() && all_files(&project.path("state")).is_empty());
}

/// Its job began from another's checkpoint, took the snapshot `ten` after ten rows, and has counted twenty.
#[test]
fn a_stored_snapshot_of_copied_state_opens_whole() {
    let sources = json!([{"name": "rows", "generator": {"count": 15}}]);
    let project =
        Project::new(counting("total", json!({"sources": sources, "reset": {"id": "back", "snapshot": "ten"}})));
    copy_folder(&repository("tests/fixtures/checkpoint-v3-snapshots"), &project.path("state"));
    assert_eq!(project.run_to_end(&[]).expect(0).rows().pop(), Some(json!({"k": "all", "n": 15})));
}
