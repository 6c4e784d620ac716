//! Sources that are renamed, and renamed back.

use serde_json::{Value, json};

use super::{counting, last_total, run};
use crate::support::{
    assert_contains, copy_folder,
    kafka::Kafka,
    numbers,
    process::{Process, Project},
    repository,
};

const NAMES: [&str; 3] = ["events", "renamed", "events"];

#[test]
fn files_and_a_generator_are_counted_once_under_any_name() {
    let [files, generator] = [(); 2].map(|()| Project::new(json!({})));
    for (turn, name) in (1..).zip(NAMES) {
        files.write(&format!("in/{turn}"), "a\nb\n");
        let source = json!({"name": name, "file": {"path": "in"}, "format": "Text"});
        assert_eq!(last_total(run(&files, &counting(source))), Some(2 * turn));
        let source = json!({"name": name, "generator": {"count": 70 * turn}});
        assert_eq!(last_total(run(&generator, &counting(source))), Some(70 * turn));
    }
}

#[test]
fn files_are_not_read_again_when_their_path_comes_back() {
    let project = Project::new(json!({}));
    for (turn, path) in (1..).zip(["in", "other", "in"]) {
        project.write(&format!("{path}/{turn}"), "a\n");
        let source = json!({"name": "rows", "file": {"path": path}, "format": "Text"});
        assert_eq!(last_total(run(&project, &counting(source))), Some(turn));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_topic_is_counted_once_under_any_name() {
    let kafka = Kafka::shared();
    for mode in ["Receiver", "Direct"] {
        let topic = kafka.topic("in", 2);
        let project = Project::new(json!({}));
        for (turn, name) in (1..).zip(NAMES) {
            kafka.produce(&topic, numbers(0..20));
            // The group has no part in it.
            let group = format!("{topic}-{turn}");
            let settings =
                json!({"brokers": [kafka.0], "topics": [topic], "group": group, "startFrom": "Earliest", "mode": mode});
            let source = json!({"name": name, "kafka": settings, "format": "Text"});
            assert_eq!(last_total(run(&project, &counting(source))), Some(20 * turn), "{mode}");
        }
    }
}

/// The job that wrote `tests/fixtures/checkpoint-v2-labelled`, with the name `rows` and 10 rows. It has lost a source
/// `gone`, and its windows are still open.
fn fixture_job(name: &str, count: i64, length: &str, [first, second]: [&str; 2]) -> Value {
    let window = json!({"length": length, "eventTime": "time"});
    let part = |filter: &str| format!("(SELECT count(*) FROM {name} WHERE {filter})");
    let shares = format!("SELECT {} AS first, {} AS second", part(first), part(second));
    json!({
        "batchInterval": "100ms",
        "sources": [{"name": name, "generator": {"count": count}}],
        "steps": [
            {"name": "shares", "window": window, "sql": shares},
            {"name": "middle", "window": window, "sql": format!("SELECT median(id) AS id FROM {name}")},
        ],
        "sinks": [
            {"name": "shares", "from": "shares", "console": {}, "format": "Json"},
            {"name": "middle", "from": "middle", "console": {}, "format": "Json"},
        ],
        "checkpoint": {"path": "state"},
    })
}

#[test]
fn a_stored_checkpoint_follows_a_rename_and_a_swap_and_refuses_a_shorter_window() {
    let project = Project::new(json!({}));
    copy_folder(&repository("tests/fixtures/checkpoint-v2-labelled"), &project.path("state"));
    let refusal = run(&project, &fixture_job("rows", 10, "1d", ["id < 3", "id >= 3"])).expect(1).stderr;
    assert_contains(&refusal, "stored in panes of");

    // Ten years ahead, the window ends.
    project.edit(fixture_job("renamed", 10, "3650d", ["id >= 3", "id < 3"]));
    let mut command = project.command_with_clock(&["run", "job.yaml", "--listen", "127.0.0.1:0", "--until-idle"]);
    project.set_clock(3_650 * 86_400);
    let mut rows = Process::spawn(&mut command).end().expect(0).rows();
    rows.sort_by_key(Value::to_string);
    assert_eq!(json!(rows), json!([{"first": 7, "second": 3}, {"id": 4.5}]));
}
