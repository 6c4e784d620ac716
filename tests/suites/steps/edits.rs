//! State that an earlier run has stored, read by the same job and by edited ones.

use std::{fs, path::Path};

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{block_on, job, parsed};
use crate::support::{all_files, assert_contains, copy_folder, json_lines, process::Project, repository};

/// The checkpoint of `spec()` on two readers, after three batches at 1, 2 and 3 s. Each had the keys `k0` to `k299`,
/// with the batch's number as `v`.
const FIXTURE: &str = "tests/fixtures/checkpoint-v1-state";
const TOTALS: &str = "SELECT k, sum(v) AS v FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k";

fn spec() -> Value {
    let window = json!({"length": "10s", "slide": "1s"});
    let sums =
        "SELECT k, sum(v) AS v, avg(v) AS mean, count(DISTINCT v % 2) FILTER (WHERE v > 0) AS kinds FROM a GROUP BY k";
    let steps = json!([
        {"name": "totals", "state": {"key": ["k"], "schema": "k STRING, v INT"}, "sql": TOTALS},
        {"name": "sums", "window": window, "sql": sums},
        {"name": "middle", "window": window, "sql": "SELECT k, median(v) AS v FROM a GROUP BY k"},
    ]);
    job("k STRING, v BIGINT, extra STRING", steps, &["totals", "sums", "middle"])
}

fn copy_fixture(to: &Path) {
    copy_folder(&repository(FIXTURE), to);
}

/// Each sink's rows for a fourth batch, with `v` 6 for every key, after an edit of one step.
async fn after_edit(step: usize, edit: Value) -> Result<Vec<Vec<Value>>, String> {
    let mut spec = spec();
    spec["steps"][step].as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
    spec["sinks"][step]["from"] = spec["steps"][step]["name"].clone();
    let mut script = Script::start(parsed(spec), 1).await.unwrap();
    copy_fixture(&script.checkpoint_path());
    script.crash(3).await.map_err(|failure| failure.to_string())?;
    let rows = (0..300).map(|key| json!({"k": format!("k{key}"), "v": 6, "extra": "new"})).collect();
    let entered = script.enter(4_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
    Ok(script.run(entered).await.unwrap().iter().map(|emitted| json_lines(&emitted.rows.join("\n"))).collect())
}

#[track_caller]
fn assert_every_key(rows: &[Value], expected: Value) {
    assert_eq!(rows.len(), 300);
    for row in rows {
        let mut row = row.clone();
        row.as_object_mut().unwrap().remove("k");
        assert_eq!(row, expected);
    }
}

#[test]
fn the_stored_state_of_version_1_opens_whole() {
    block_on(|| async {
        let sinks = after_edit(0, json!({})).await.unwrap();
        assert_every_key(&sinks[0], json!({"v": 12}));
        assert_every_key(&sinks[1], json!({"v": 12, "mean": 3.0, "kinds": 2}));
        assert_every_key(&sinks[2], json!({"v": 2.5}));
    });
}

/// On two readers, over four batches at 1 to 4 s, the keys `k0` to `k299` came with `v` 1. Then `k0` was removed, and `k1`
/// came again at 5 s.
const FIXTURE_3: &str = "tests/fixtures/checkpoint-v3";

fn of_every_type(without: &str) -> Value {
    let columns = [
        ("v INT", "sum(v) AS v"),
        ("price DECIMAL(9,2)", "CAST(-1.25 AS DECIMAL(9,2)) AS price"),
        ("share FLOAT", "CAST(0.5 AS FLOAT) AS share"),
        ("seen TIMESTAMP", "TIMESTAMP '2026-01-31 09:00:00' AS seen"),
        ("tags ARRAY<STRING>", "make_array(k, NULL) AS tags"),
    ];
    let (schema, values): (Vec<&str>, Vec<&str>) =
        columns.into_iter().filter(|(column, _)| !column.starts_with(without)).unzip();
    let state = json!({"key": ["k"], "schema": format!("k STRING, {}", schema.join(", ")), "timeout": "1m"});
    let sql = format!(
        "SELECT k, {} FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k HAVING sum(v) > 0",
        values.join(", ")
    );
    job("k STRING, v BIGINT", json!([{"name": "out", "state": state, "sql": sql}]), &["out_expired"])
}

async fn run_at(script: &mut Script, second: i64, rows: impl IntoIterator<Item = (i64, i64)>) -> Vec<Value> {
    let rows = rows.into_iter().map(|(key, v)| json!({"k": format!("k{key}"), "v": v})).collect();
    let entered = script.enter(second * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
    let emitted = script.run(entered).await.unwrap();
    script.commit().await;
    json_lines(&emitted[0].rows.join("\n"))
}

#[test]
fn the_stored_state_of_version_3_opens_whole_and_a_dropped_column_comes_back() {
    block_on(|| async {
        let mut script = Script::start(parsed(of_every_type("none")), 2).await.unwrap();
        copy_folder(&repository(FIXTURE_3), &script.checkpoint_path());
        script.edit(parsed(of_every_type("price")), 3).await.unwrap();
        assert_eq!(run_at(&mut script, 63, [(2, 1)]).await.len(), 0);
        script.edit(parsed(of_every_type("none")), 1).await.unwrap();
        let row = |key: i64, v: i64, price: Option<f64>| {
            let k = format!("k{key}");
            json!({"k": k, "v": v, "price": price, "share": 0.5, "seen": "2026-01-31T09:00:00Z", "tags": [k, null]})
        };
        let expired = run_at(&mut script, 64, []).await;
        assert!(expired.len() == 297 && (3..300).all(|key| expired.contains(&row(key, 4, Some(-1.25)))), "{expired:?}");
        assert_eq!(run_at(&mut script, 65, []).await, [row(1, 5, Some(-1.25))]);
        assert_eq!(run_at(&mut script, 123, []).await, [row(2, 5, None)]);
    });
}

#[test]
fn the_state_of_version_1_is_whole_after_its_migration_is_committed() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec()), 1).await.unwrap();
        copy_fixture(&script.checkpoint_path());
        script.crash(3).await.unwrap();
        run_at(&mut script, 100, []).await;
        script.sweep().await;
        let files = all_files(&script.checkpoint_path().join("state"));
        assert!(files.iter().all(|file| file.extension().unwrap() == "run"), "{files:?}");
        script.crash(2).await.unwrap();
        assert_every_key(&run_at(&mut script, 101, (0..300).map(|key| (key, 6))).await, json!({"v": 12}));
    });
}

#[test]
fn state_survives_edits_that_leave_it_readable() {
    let wider = json!({
        "state": {"key": ["k"], "schema": "extra STRING, v BIGINT, k STRING", "scope": "AllKeys", "timeout": "1h"},
        "sql": "SELECT a.k, a.v + state.v AS v, coalesce(state.extra, a.extra) AS extra FROM a JOIN state ON a.k = state.k",
    });
    let filtered = "SELECT k, sum(x.v) + 1 AS v, count(DISTINCT v % 2) FILTER (WHERE v > 0) AS kinds FROM a x WHERE v < 5 GROUP BY k";
    let more_columns = "SELECT k, median(v) AS v, count(extra) AS extras FROM a GROUP BY k";
    block_on(|| async {
        for (step, edit, expected) in [
            (0, wider, json!({"v": 12, "extra": "new"})),
            (0, json!({"name": "renamed"}), json!({"v": 6})),
            (1, json!({"sql": filtered}), json!({"v": 7, "kinds": 2})),
            (1, json!({"window": {"length": "2s"}}), json!({"v": 9, "mean": 4.5, "kinds": 2})),
            (2, json!({"sql": more_columns}), json!({"v": 2.5, "extras": 1})),
        ] {
            assert_every_key(&after_edit(step, edit).await.unwrap()[step], expected);
        }
    });
}

#[test]
fn any_other_edit_is_refused_with_the_ways_out() {
    let keyed =
        |key: &str, schema: &str| json!({"state": {"key": [key], "schema": schema}, "sql": "SELECT k, v FROM a"});
    let one_more = "SELECT k, max(v) AS v, count(DISTINCT v % 2) FILTER (WHERE v > 0) AS kinds FROM a GROUP BY k";
    block_on(|| async {
        for (step, edit, expected) in [
            (0, keyed("v", "k STRING, v INT"), "its key was (k) and is now (v)"),
            (0, keyed("k", "k STRING, v DOUBLE"), "`v` was INT and is now DOUBLE"),
            (0, json!({"state": null, "sql": "SELECT k FROM a"}), "it has lost its `window`, `state`"),
            (1, json!({"sql": one_more}), "`max(v)` was not stored"),
            (1, json!({"sql": "SELECT k, v FROM a"}), "it needs the rows of a, which are not stored"),
        ] {
            let refusal = after_edit(step, edit).await.unwrap_err();
            [expected, "undo the edit, or rename the step"].iter().for_each(|part| assert_contains(&refusal, part));
        }
    });
}

#[test]
fn a_job_stops_at_an_unreadable_edit_or_a_damaged_file_and_changes_nothing() {
    let mut spec = spec();
    let source = |name| json!({"name": name, "file": {"path": "in"}, "format": "Json", "schema": "k STRING, v BIGINT"});
    spec["sources"] = json!([source("a")]);
    spec["checkpoint"] = json!({"path": "checkpoint"});
    let project = Project::new(spec.clone());
    project.write("in", "{}\n");
    copy_fixture(&project.path("checkpoint"));
    let stored = all_files(&project.path("checkpoint/state"));
    stored.iter().for_each(|file| fs::write(file, &fs::read(file).unwrap()[..100]).unwrap());
    let stderr = project.run_to_end(&[]).expect(1).stderr;
    ["checkpoint/state/", "is torn", "restore it from a backup"].iter().for_each(|part| assert_contains(&stderr, part));

    spec["steps"][0]["state"]["schema"] = json!("k STRING, v SMALLINT");
    project.edit(spec);
    assert_contains(
        &project.run_to_end(&[]).expect(1).stderr,
        "step totals: its stored state cannot be read after this edit",
    );
    assert_eq!(all_files(&project.path("checkpoint/state")), stored);
}
