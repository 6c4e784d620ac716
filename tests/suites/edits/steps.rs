//! Edits of steps that hold state, as the driver judges them and as the operator does beforehand.

use std::ops::Range;

use serde_json::{Value, json};
use weir_engine::{check_edit, script::Script};

use super::{counting, last_total, run};
use crate::{
    steps::{block_on, job, parsed},
    support::{assert_contains, json_lines, process::Project, wait},
};

const DROPPED: &str = "no step `total` any more, so its state is dropped";

#[test]
fn state_outlasts_an_edit_until_that_has_committed_records() {
    let spec = counting(json!({"name": "rows", "file": {"path": "in"}, "format": "Text"}));
    let mut renamed = spec.clone();
    renamed["steps"][1]["name"] = json!("sum");
    renamed["sinks"][0]["from"] = json!("sum");
    let mut failing = renamed.clone();
    failing["steps"][0]["sql"] = json!("SELECT CAST(CAST(value AS INT) AS STRING) AS k FROM rows");
    let project = Project::new(spec.clone());
    project.write("in/1", "a\nb\n");
    assert_eq!(last_total(run(&project, &spec)), Some(2));

    project.edit(failing);
    let mut failed = project.start(&[]);
    wait("some empty batches", || project.metric(&["weir_batch_processing_seconds_count"]) >= 5.0);
    project.write("in/2", "c\n");
    let stderr = failed.end().expect(1).stderr;
    assert!(stderr.contains("undoing the edit finds it") && !stderr.contains(DROPPED), "{stderr}");
    assert_eq!(last_total(run(&project, &spec)), Some(3));

    project.write("in/3", "d\n");
    project.edit(renamed);
    let mut running = project.start(&[]);
    wait("the notice", || project.api("status")["stateDropped"].to_string().contains(DROPPED));
    assert_eq!(last_total(running.drain()), Some(1));
    project.write("in/4", "e\n");
    assert_eq!(last_total(run(&project, &spec)), Some(1));
}

fn windowed(window: Value, sql: &str) -> Value {
    job("k STRING, t TIMESTAMP", json!([{"name": "out", "window": window, "sql": sql}]), &["out"])
}

/// The first window's rows, where the job is edited after `a` has had three rows and `b` one, all in the first second.
async fn first_window(before: Value, after: Value) -> Result<Vec<Value>, String> {
    let mut script = Script::start(parsed(before), 2).await.unwrap();
    let rows = |keys: &[&str]| keys.iter().map(|key| json!({"k": key, "t": 0})).collect();
    let inputs = [("a".to_owned(), rows(&["x", "x", "y"])), ("b".to_owned(), rows(&["x"]))];
    let entered = script.enter(1_000, true, inputs.into()).await.unwrap();
    script.run(entered).await.unwrap();
    script.commit().await;
    script.edit(parsed(after), 1).await.map_err(|failure| failure.to_string())?;
    let entered = script.enter(60_000, true, Default::default()).await.unwrap();
    Ok(json_lines(&script.run(entered.last()).await.unwrap()[0].rows.join("\n")))
}

#[test]
fn a_window_changes_only_to_bounds_that_lie_between_its_stored_panes() {
    block_on(|| async {
        for event_time in [Value::Null, json!("t")] {
            let spec = |length: &str, slide: &str| {
                let window = json!({"length": length, "slide": slide, "eventTime": event_time});
                windowed(window, "SELECT to_unixtime(window_end()) AS until, count(*) AS n FROM a")
            };
            for (length, slide, until) in [("20s", "20s", 20), ("10s", "10s", 10), ("30s", "10s", 10)] {
                let rows = first_window(spec("20s", "10s"), spec(length, slide)).await;
                assert_eq!(rows.unwrap()[0], json!({"until": until, "n": 3}));
            }
            for (length, slide) in [("5s", "5s"), ("20s", "5s"), ("15s", "10s")] {
                let refusal = first_window(spec("20s", "10s"), spec(length, slide)).await.unwrap_err();
                assert_contains(&refusal, "its rows are stored in panes of 10s, and window.length and window.slide");
            }
        }
    });
}

#[test]
fn a_shorter_slide_runs_the_windows_that_the_watermark_had_passed_between_two_of_the_old_one() {
    let spec = |length: &str, slide: &str| {
        let window = json!({"length": length, "slide": slide, "eventTime": "t"});
        parsed(windowed(window, "SELECT to_unixtime(window_end()) AS until, count(*) AS n FROM a"))
    };
    block_on(|| async {
        let mut script = Script::start(spec("15s", "10s"), 1).await.unwrap();
        let rows = [11, 12, 17].map(|second| json!({"t": second})).into();
        let entered = script.enter(1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
        assert_eq!(script.run(entered).await.unwrap(), []);
        script.commit().await;
        script.edit(spec("5s", "5s"), 1).await.unwrap();
        let entered = script.enter(2_000, true, Default::default()).await.unwrap();
        let rows: Vec<String> =
            script.run(entered.last()).await.unwrap().into_iter().flat_map(|run| run.rows).collect();
        let mut rows = json_lines(&rows.join("\n"));
        rows.sort_by_key(|row| row["until"].as_i64());
        assert_eq!(json!(rows), json!([{"until": 15, "n": 2}, {"until": 20, "n": 1}]));
    });
}

/// Each window's end and count, of a row in every second. Each batch has a length of window, and the seconds that it brings.
async fn windows_through_edits(batches: &[(&str, Range<i64>)]) -> Vec<(i64, i64)> {
    let spec = |length: &str| {
        let sql = "SELECT to_unixtime(window_end()) AS until, count(*) AS n FROM a";
        parsed(windowed(json!({"length": length, "eventTime": "t"}), sql))
    };
    let mut script = Script::start(spec(batches[0].0), 1).await.unwrap();
    let mut rows = Vec::new();
    for ((length, seconds), batch) in batches.iter().zip(1..) {
        script.edit(spec(length), 1).await.unwrap();
        let input = seconds.clone().map(|second| json!({"t": second})).collect();
        let entered = script.enter(batch * 1_000, true, [("a".to_owned(), input)].into()).await.unwrap();
        rows.extend(script.run(entered).await.unwrap().into_iter().flat_map(|run| run.rows));
        script.commit().await;
    }
    let window = |row: &Value| (row["until"].as_i64().unwrap(), row["n"].as_i64().unwrap());
    let mut windows: Vec<_> = json_lines(&rows.join("\n")).iter().map(window).collect();
    windows.sort_unstable();
    windows
}

#[test]
fn an_edit_and_its_revert_run_no_window_twice_and_a_longer_one_has_just_the_rows_that_were_kept() {
    block_on(|| async {
        for longer in ["20s", "60s"] {
            let windows = windows_through_edits(&[("10s", 0..35), (longer, 0..0), ("10s", 35..51)]).await;
            assert_eq!(windows, [10, 20, 30, 40, 50].map(|until| (until, 10)), "{longer}");
        }
        let windows = windows_through_edits(&[("10s", 0..35), ("40s", 35..81)]).await;
        assert_eq!(windows, [(10, 10), (20, 10), (30, 10), (40, 10), (80, 40)]);
    });
}

#[test]
fn subqueries_keep_their_own_counts_wherever_they_stand() {
    let spec = |inputs: &[&str]| {
        let counts: Vec<String> = inputs.iter().map(|input| format!("(SELECT count(*) FROM {input})")).collect();
        windowed(json!({"length": "10s"}), &format!("SELECT [{}] AS counts", counts.join(", ")))
    };
    let (x, y, not_x) = ("a WHERE k = 'x'", "a WHERE k = 'y'", "a z WHERE z.k <> 'x'");
    block_on(|| async {
        for (before, after, expected) in [
            (["a", "b"], &["b", "a"][..], json!([1, 3])),
            (["a", "b"], &["b"], json!([1])),
            ([x, y], &[y, x], json!([1, 2])),
            ([x, y], &[not_x, x], json!([1, 2])),
        ] {
            assert_eq!(first_window(spec(&before), spec(after)).await.unwrap()[0]["counts"], expected, "{after:?}");
        }
        let refusal = first_window(spec(&[x, y]), spec(&["b", x])).await.unwrap_err();
        assert_contains(&refusal, "it needs partial aggregates of b, which are not stored");
        for after in [&["a WHERE k > 'x'", "a WHERE k < 'y'"][..], &[not_x]] {
            let refusal = first_window(spec(&[x, y]), spec(after)).await.unwrap_err();
            assert_contains(&refusal, "it cannot be told which of the stored aggregates of a");
        }
    });
}

#[test]
fn columns_of_one_name_from_two_sides_of_a_join_do_not_swap_their_stored_values() {
    let spec = |alias: &str, [first, second]: [&str; 2]| {
        let sql = format!("SELECT max({first}.k) AS one, max({second}.k) AS other FROM a CROSS JOIN t {alias}");
        let mut spec = windowed(json!({"length": "10s"}), &sql);
        spec["tables"] = json!([{"name": "t", "schema": "k STRING", "format": "Json", "inline": r#"{"k": "table"}"#}]);
        spec
    };
    block_on(|| async {
        let rows = first_window(spec("t", ["a", "t"]), spec("renamed", ["a", "renamed"])).await;
        assert_eq!(rows.unwrap(), [json!({"one": "y", "other": "table"})]);
        let refusal = first_window(spec("t", ["a", "t"]), spec("t", ["t", "a"])).await.unwrap_err();
        assert_contains(&refusal, "`max(k)` was stored from another side of a join");
    });
}

#[test]
fn the_outline_of_a_checkpoint_tells_an_edit_that_fits_from_one_that_does_not() {
    let spec = |source: &str, length: &str, [first, second]: [&str; 2]| {
        let count = |filter| format!("(SELECT count(*) FROM {source} WHERE {filter})");
        let sql = format!("SELECT {} AS x, {} AS y, median(id) AS z FROM {source}", count(first), count(second));
        json!({
            "batchInterval": "100ms",
            "sources": [{"name": source, "generator": {"rate": 50}}],
            "steps": [{"name": "out", "window": {"length": length}, "sql": sql}],
            "sinks": [{"name": "out", "from": "out", "console": {}}],
            "checkpoint": {"path": "state"},
        })
    };
    let filters = ["id < 3", "id > 3"];
    let swapped = ["id > 3", "id < 3"];
    let project = Project::new(spec("rows", "1h", filters));
    let _run = project.start(&[]);
    wait("records", || project.metric(&["weir_state_keys"]) > 0.0);
    let outline = project.api("status")["stored"].take();

    // The first release says less, and the operator adds the spec.
    let mut older = outline.clone();
    older.as_object_mut().unwrap().remove("reads");
    for store in older["states"]["out"]["window"]["stores"].as_object_mut().unwrap().values_mut() {
        *store = json!({"shape": store["shape"], "runs": []});
    }
    older["runningSpec"] = json!(parsed(spec("rows", "1h", filters)).spec);

    let faults = |edited: Value, outline: &Value| check_edit(&parsed(edited), outline).to_string();
    for outline in [&outline, &older] {
        assert_eq!(faults(spec("renamed", "2h", filters), outline), "");
        let refusal = faults(spec("rows", "5m", filters), outline);
        ["spec.steps[0]", "stored in panes of 1h"].iter().for_each(|part| assert_contains(&refusal, part));
    }
    assert_eq!(faults(spec("rows", "1h", swapped), &outline), "");
    assert_contains(&faults(spec("rows", "1h", swapped), &older), "first suspend and resume the job");
}
