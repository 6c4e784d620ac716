//! `emit: Updates`. `event_time/model.rs` holds its sums to the plain query.

use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job, parsed, weir_test},
    support::{assert_contains, process::Project},
};

const COUNTS: &str = "SELECT window_start() AS start, k, count(*) AS n FROM a GROUP BY k";

fn spec(sql: &str) -> Value {
    let window = json!({"length": "1m", "eventTime": "t", "emit": "Updates"});
    job("k STRING, t TIMESTAMP", json!([{"name": "out", "window": window, "sql": sql}]), &["out"])
}

#[test]
fn an_open_window_shows_its_rows_so_far_and_a_closed_one_stays_as_it_is() {
    let rows = |times: &[i64]| Value::from_iter(times.iter().map(|t| json!({"k": "x", "t": t})));
    let change = |minute: i64, n: i64, diff: i64| json!({"start": format!("1970-01-01T00:0{minute}:00Z"), "k": "x", "n": n, "_diff": diff});
    let out = json!([
        [change(0, 2, 1)],
        [change(0, 2, -1), change(0, 3, 1), change(1, 1, 1)],
        [change(1, 1, -1), change(1, 2, 1)]
    ]);
    let case = json!({"inputs": {"a": [rows(&[1, 2]), rows(&[3, 60]), rows(&[4, 61])]}, "expected": {"out": out}});
    weir_test(&Project::new(spec(COUNTS)), case, 2).expect(0);
}

#[test]
fn a_sinks_key_needs_a_bound_of_the_window() {
    for (sql, key, code) in [
        (COUNTS, &["start", "k"][..], 0),
        (COUNTS, &["k"], 2),
        (&format!("{COUNTS}, window_start()"), &["start", "k"], 0),
        ("SELECT window_end() AS ends, count(*) AS n FROM a", &["ends"], 0),
    ] {
        let mut spec = spec(sql);
        spec["checkpoint"] = json!({"path": "s3://weir/job"});
        spec["sinks"] = json!([{"name": "out", "from": "out", "postgres": {"url": "postgres://127.0.0.1:1/db", "table": "t", "upsertKey": key}}]);
        let message = Project::new(spec).weir(&["validate", "job.yaml"]).expect(code).stderr;
        assert_eq!(message.contains("two rows of `out` may have the same"), code == 2, "{sql}: {message}");
    }
}

#[test]
fn closed_windows_leave_the_state_and_an_edit_of_the_query_is_refused() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec(COUNTS)), 1).await.unwrap();
        let mut sizes = Vec::new();
        for minute in 1..=20 {
            let rows = (0..100).map(|k| json!({"k": k.to_string(), "t": 60 * minute})).collect();
            let entered = script.enter(minute * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
            script.run(entered).await.unwrap();
            script.commit().await;
            sizes.push(script.state_entries("out"));
        }
        assert!(sizes.iter().all(|size| (100..=300).contains(size)), "{sizes:?}");
        let error = script.edit(parsed(spec(&COUNTS.replace("count(*)", "count(k)"))), 1).await.unwrap_err();
        assert_contains(&error.to_string(), "by another query");
    });
}

#[test]
fn an_inner_total_is_refused_since_it_would_lack_its_row_of_zero() {
    let sql = "SELECT n, m FROM (SELECT count(*) AS n FROM a) x, (SELECT count(*) AS m FROM a WHERE k = 'x') y";
    let message = Project::new(spec(sql)).weir(&["validate", "job.yaml"]).expect(2).stderr;
    assert_contains(&message, "an inner aggregate without GROUP BY");
}
