//! The status page, and the figures behind it.

use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    browser::Browser,
    free_address, http,
    process::{Process, Project},
    wait,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// The page as Chromium has drawn it.
pub fn rendered(url: &str) -> String {
    let mut browser = Browser::open(url, 1_440);
    browser.wait_for("#readers", "<td>");
    browser.html("html")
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

/// Its step `costly` cannot keep up.
fn overloaded() -> Value {
    let costly =
        format!("SELECT id, {}CAST(id AS STRING){} AS hash -- {MARKUP}\nFROM rows", "md5(".repeat(12), ")".repeat(12));
    json!({
        "batchInterval": "200ms",
        "sources": [{"name": "rows", "generator": {"rate": 50_000_000}}],
        "steps": [
            {"name": "costly", "sql": costly},
            {"name": "rare", "sql": "SELECT id FROM costly WHERE hash LIKE '00%'"},
            {"name": "sample", "sql": "SELECT hash FROM costly WHERE id % 1000 = 0"},
            {"name": "counts", "continuous": {}, "sql": "SELECT id % 10 AS digit, count(*) AS n FROM rare GROUP BY 1"},
        ],
        "sinks": [
            {"name": "out", "from": "counts", "console": {"limit": 0}},
            {"name": "api", "from": "sample", "console": {"limit": 0}},
        ],
        "checkpoint": {"path": "state"},
        "snapshot": "first",
    })
}

#[test]
#[ignore = "needs Chromium: tests/run monitoring"]
fn the_slow_step_is_marked_and_a_click_shows_a_nodes_details_at_any_width() {
    let project = Project::new(overloaded());
    let _process = project.start(&[]);
    wait("the driver", || !project.api("status").is_null());
    for width in [1_440, 390] {
        let mut browser = Browser::open(&format!("http://{}/", project.address), width);
        browser.wait_for(".slow", r#"data-node="costly""#);
        browser.wait_for("#details", "most of the time goes to computing");
        browser.wait_for("#details pre", "&lt;img src=x");
        browser.wait_for("#sources", "the fullest of 64 partitions has 1.0 times the mean");
        browser.wait_for("#commits", "<td>first</td>");
        browser.wait_for("#commits", " ago</td>");
        browser.click(r#"[data-node="counts"]"#);
        for text in ["step counts", "GROUP BY 1", "10 keys and rows", "Time a batch"] {
            browser.wait_for("#details", text);
        }
        browser.click(r#"[data-node="sample"]"#);
        browser.wait_for("#details", "in one query with sink api");
        browser.screenshot(&format!("slow-{width}"));
        let overflowing = "[...document.querySelectorAll('html, section, #graph')].filter((each) => each.scrollWidth > each.clientWidth).length";
        assert_eq!(browser.evaluate(overflowing), 0);
        let page = browser.html("html");
        assert!(!page.contains("<img") && !page.contains("NaN") && !page.contains("undefined"), "{page}");
    }
    assert!(project.api("overview")["sources"][0]["lagSeconds"].as_f64().unwrap() > 0.0);
}

#[test]
#[ignore = "needs Chromium: tests/run monitoring"]
fn an_unreachable_sink_is_marked_as_broken() {
    let mut spec = overloaded();
    spec["sinks"][1] =
        json!({"name": "api", "from": "sample", "http": {"url": format!("http://me:hunter22@{}/", free_address())}});
    let project = Project::new(spec);
    let _process = project.start(&[]);
    project.wait_for_trouble("sink api");
    for width in [1_440, 390] {
        let mut browser = Browser::open(&format!("http://{}/", project.address), width);
        browser.wait_for(".broken", r#"data-node="sink/api""#);
        browser.wait_for("#details", "sink api: ");
        browser.screenshot(&format!("broken-{width}"));
        assert_eq!(browser.evaluate("document.querySelectorAll('.broken').length"), 1);
    }
    assert!(!project.api("overview").to_string().contains("hunter22"));
}
