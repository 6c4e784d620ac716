//! `weir state`. `sql::state` compares its tables with DuckDB's answers.

use std::fs;

use serde_json::{Value, json};

use crate::{
    steps::job,
    support::{all_files, assert_contains, copy_folder, process::Project, repository, wait},
};

const TOTALS: &str = "SELECT k, sum(v) AS v FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k";

#[track_caller]
fn query(project: &Project, sql: &str, flags: &[&str]) -> Vec<Value> {
    project.weir(&[&["state", "job.yaml", sql, "--json"], flags].concat()).expect(0).rows()
}

fn stored(steps: Value, schema: &str, fixture: &str) -> Project {
    let first = steps[0]["name"].as_str().unwrap().to_owned();
    let mut spec = job(schema, steps, &[&first]);
    spec["checkpoint"] = json!({"path": "state"});
    let project = Project::new(spec);
    copy_folder(&repository(&format!("tests/fixtures/{fixture}")), &project.path("state"));
    project
}

#[test]
fn the_first_releases_state_is_read_and_left_as_it_is() {
    let window = json!({"length": "10s", "slide": "1s"});
    let mut steps = json!([
        {"name": "totals", "state": {"key": ["k"], "schema": "k STRING, v INT"}, "sql": TOTALS},
        {"name": "middle", "window": window, "sql": "SELECT k, median(v) AS v FROM a GROUP BY k"},
    ]);
    let project = stored(steps.clone(), "k STRING, v BIGINT", "checkpoint-v1-state");
    let contents =
        || Vec::from_iter(all_files(&project.path("")).into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    let before = contents();
    // Each of three batches had 300 keys, with its number as `v`.
    assert_eq!(
        query(&project, "SELECT count(*) AS n, min(v) AS a, max(v) AS b FROM totals", &[]),
        [json!({"n": 300, "a": 6, "b": 6})]
    );
    assert_eq!(
        query(
            &project,
            "SELECT pane_end, m.v, t.v AS total FROM middle m JOIN totals t USING (k) WHERE k = 'k7' ORDER BY 1",
            &[]
        ),
        [1, 2, 3].map(|batch| json!({"pane_end": format!("1970-01-01T00:00:0{batch}Z"), "v": batch, "total": 6}))
    );
    assert_contains(&project.weir(&["state", "job.yaml"]).expect(0).stdout, "table totals (k STRING, v INT)");
    for (sql, expected) in [
        ("SELECT * FROM total", "the state has no table `total`; it has: totals, middle"),
        ("SELECT kk FROM totals", "unknown column `kk`"),
        ("COPY totals TO 'out.csv'", "is not a SELECT"),
    ] {
        assert_contains(&project.weir(&["state", "job.yaml", sql]).expect(2).stderr, expected);
    }
    assert_contains(&project.weir(&["state", "job.yaml", "--checkpoint", "absent"]).expect(1).stderr, "has no commit");
    assert_contains(
        &project.weir(&["state", "job.yaml", "--snapshot", "old"]).expect(1).stderr,
        "has no snapshot `old`",
    );
    assert!(contents() == before && !project.path("absent").exists());

    all_files(&project.path("state/state")).iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_contains(&project.weir(&["state", "job.yaml", "SELECT * FROM totals"]).expect(1).stderr, "is missing");
    steps[0]["state"] = json!({"key": ["k", "v"], "schema": "k STRING, v BIGINT"});
    let edited = stored(steps, "k STRING, v BIGINT", "checkpoint-v1-state");
    assert_contains(
        &edited.weir(&["state", "job.yaml", "SELECT * FROM totals"]).expect(1).stderr,
        "another version of the step",
    );
}

#[test]
fn open_sessions_and_trailing_rows_are_tables() {
    let count = "SELECT k, window_start() AS start, count(*) AS n FROM a GROUP BY k";
    let over = "SELECT t, count(*) OVER (PARTITION BY k ORDER BY t RANGE INTERVAL '6 minutes' PRECEDING) AS n FROM a";
    let steps = json!([
        {"name": "sessions", "window": {"gap": "5m", "eventTime": "t"}, "sql": count},
        {"name": "recent", "continuous": {"eventTime": "t"}, "sql": over},
    ]);
    // It has had rows of the minutes 0, 4 and 8, and the last waits for the watermark.
    let project = stored(steps, "k STRING, t TIMESTAMP, v INT", "checkpoint-v3-event-time");
    let minutes = [0, 4].map(|minute| json!({"k": "x", "minute": minute}));
    assert_eq!(
        query(&project, "SELECT k, extract(minute FROM pane_end) AS minute FROM sessions ORDER BY 2", &[]),
        minutes
    );
    assert_eq!(query(&project, "SELECT k, extract(minute FROM t) AS minute FROM recent ORDER BY 2", &[]), minutes);
    assert_eq!(
        query(&project, "SELECT extract(minute FROM max(t)) AS minute FROM recent_rows_of_a", &[]),
        [json!({"minute": 8})]
    );
}

#[test]
fn beside_a_running_job_all_tables_are_of_one_commit() {
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "backpressure": {"initialRate": 20_000},
        "sources": [{"name": "rows", "generator": {"rate": 20_000}}],
        "steps": [
            {"name": "a", "sql": "SELECT CAST(id % 30000 AS STRING) AS k, CAST(1 AS BIGINT) AS v FROM rows"},
            {"name": "totals", "state": {"key": ["k"], "schema": "k STRING, v BIGINT"}, "sql": TOTALS},
            {"name": "counts", "continuous": {}, "sql": "SELECT k, count(*) AS v FROM a GROUP BY k"},
        ],
        "sinks": [{"name": "out", "from": "totals", "console": {"limit": 0}}],
        "checkpoint": {"path": "state", "interval": "100ms"},
        "snapshot": "first",
    }));
    let mut run = project.start(&["--readers", "2"]);
    wait("a snapshot", || project.api("status")["snapshots"][0]["name"] == "first");
    let both = "SELECT coalesce(sum(t.v), 0) AS total, count(*) FILTER (WHERE t.v IS DISTINCT FROM c.v) AS differing \
                FROM totals t FULL JOIN counts c ON t.k = c.k";
    let total = |flags: &[&str]| {
        let found = query(&project, both, flags).remove(0);
        assert_eq!(found["differing"], 0);
        found["total"].as_i64().unwrap()
    };
    let at_snapshot = total(&["--snapshot", "first"]);
    wait("keys to be written twice", || total(&[]) > at_snapshot + 90_000);
    run.drain();
    assert_eq!(total(&["--snapshot", "first"]), at_snapshot);
    let parts = project.weir(&["state", "job.yaml", "--json"]).expect(0).rows();
    let part = |name: &str| parts.iter().find(|part| part["name"] == name).unwrap();
    assert_eq!((&part("totals")["entries"], &part("first")["part"]), (&json!(30_000), &json!("snapshot")));
    let positions = part("rows")["positions"].as_object().unwrap().values();
    assert_eq!(positions.map(|offset| offset.as_i64().unwrap()).sum::<i64>(), total(&[]));
}

#[test]
fn what_a_backlog_has_closed_is_in_no_table() {
    let count = "SELECT k, count(*) AS n FROM a GROUP BY k";
    let mut spec = json!({
        "batchInterval": "100ms",
        "sources": [{"name": "a", "file": {"path": "in"}, "format": "Csv", "schema": "k STRING, t TIMESTAMP"}],
        "steps": [
            {"name": "hours", "window": {"length": "1h", "eventTime": "t"}, "sql": count},
            {"name": "visits", "window": {"gap": "5m", "eventTime": "t"}, "sql": count},
        ],
        "sinks": [{"name": "x", "from": "hours", "console": {}}, {"name": "y", "from": "visits", "console": {}}],
        "checkpoint": {"path": "state"},
    });
    let project = Project::new(spec.clone());
    project.write("in", String::from_iter((10..14).map(|hour| format!("x,2026-01-31T{hour}:05:00\n"))));
    let mut run = project.start(&[]);
    wait("three windows", || project.metric(&["weir_sink_records_total"]) == 6.0);
    run.drain();
    for table in ["hours", "visits_rows_of_a"] {
        assert_eq!(query(&project, &format!("SELECT count(*) AS n FROM {table}"), &[]), [json!({"n": 1})]);
    }
    spec["steps"][0]["name"] = json!("renamed");
    spec["sinks"][0]["from"] = json!("renamed");
    project.edit(spec);
    let ended = project.weir(&["state", "job.yaml", "SELECT * FROM renamed"]).expect(0);
    assert_contains(&ended.stderr, "no state of a step `renamed`");
}
