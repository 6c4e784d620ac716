//! The status page, and the figures behind it.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    assert_contains, http,
    process::{Process, Project},
    wait,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// The page as headless Chromium has drawn it. It can resolve no name, so the page must need nothing else.
pub fn rendered(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .args(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-logging=stderr"])
        .args([
            &format!("--user-data-dir={}", profile.path().display()),
            "--virtual-time-budget=3000",
            "--dump-dom",
            url,
        ]);
    let ended = Process::spawn(&mut chromium).end().expect(0);
    assert!(!ended.stderr.contains(":CONSOLE"), "{}", ended.stderr);
    ended.stdout
}

/// Of 100 good lines, 50 are even, 25 of those have a name, and each is doubled.
fn start(readers: &str) -> (Project, Process) {
    let project = Project::new(json!({
        "batchInterval": "200ms",
        "sources": [{"name": "lines", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}],
        "tables": [{"name": "names", "inline": "0,zero\n1,one", "format": "Csv", "csv": {"header": false}, "schema": "rest BIGINT, name STRING"}],
        "steps": [
            {"name": "even", "sql": "SELECT id FROM lines WHERE id % 2 = 0"},
            {"name": "named", "sql": "SELECT id, name FROM even JOIN names ON id % 4 = rest"},
            {"name": "doubled", "sql": "SELECT explode([id, id]) AS id FROM named"},
            {"name": "few", "sql": "SELECT id FROM doubled WHERE id < 20"},
            {"name": "held", "window": {"length": "400ms"}, "sql": "SELECT id FROM named"},
            {"name": "seen", "state": {"key": ["id"], "schema": "id BIGINT"}, "sql": "SELECT id FROM held"},
        ],
        "sinks": [{"name": "few", "from": "few", "console": {}}, {"name": "out", "from": "seen", "console": {}}],
        "onBadRecord": "Skip",
    }));
    project.write(
        "in/a",
        crate::support::numbers(0..100).chain([json!({"id": MARKUP}).to_string()]).collect::<Vec<_>>().join("\n"),
    );
    let process = project.start(&["--readers", readers]);
    wait("the last rows", || {
        project.metric(&["sink_records_total", "out"]) == 25.0 && project.metric(&["source_records_total"]) == 101.0
    });
    (project, process)
}

#[test]
fn rows_are_counted_through_every_step() {
    for readers in ["1", "3"] {
        let (project, _process) = start(readers);
        let graph = project.api("overview")["graph"].take();
        let line = |node: &Value| format!("{} {} {}", node["id"], node["rows"], node["reads"]).replace('"', "");
        assert_eq!(
            graph.as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
            [
                "lines 101 []",
                "names 2 []",
                "even 50 [lines]",
                "named 25 [even,names]",
                "doubled 50 [named]",
                "few 10 [doubled]",
                "held 25 [named]",
                "seen 25 [held]",
                "sink/few 10 [few]",
                "sink/out 25 [seen]",
            ]
        );
        assert_eq!(project.metric(&["weir_step_records_total", "doubled"]), 50.0);
        assert!(http::send(project.address, "POST", "/api/overview", &json!({})).is_none());
        assert_contains(&project.weir(&["wait", &project.address.to_string()]).expect(0).stdout, "is ready");
    }
    let absent = Project::new(json!({}));
    assert_contains(
        &absent.weir(&["wait", &absent.address.to_string(), "--timeout=50ms"]).expect(1).stderr,
        "not ready after 50ms",
    );
}

#[test]
#[ignore = "needs Chromium: tests/run monitoring"]
fn chromium_draws_the_job_and_takes_no_record_for_markup() {
    let (project, _process) = start("2");
    wait("the job to keep up", || project.api("status")["throttled"] == json!([]));
    let page = rendered(&format!("http://{}/", project.address));
    for text in [
        ">default/job<",
        ">Ready<",
        "The job keeps up, so only its sources limit it.",
        "<title>doubled: 50 rows</title>",
        ">window step<",
        "<td>reader-1</td><td>working</td>",
        "source lines: rejected a record",
        "&lt;img src=x",
    ] {
        assert_contains(&page, text);
    }
    assert!(!page.contains("<img") && !page.contains("NaN") && !page.contains("undefined"), "{page}");
    assert_eq!((page.matches("role=\"img\"").count(), page.matches("data-node=").count()), (3, 10));
}
