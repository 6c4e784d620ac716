//! Single cases under a virtual clock: what runs in which batch, what is refused, and what is stored.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{counts, sessions};
use crate::{
    steps::{block_on, job, parsed, weir_test},
    support::{all_files, assert_contains, copy_folder, json_lines, process::Project, repository},
};

const SCHEMA: &str = "k STRING, t TIMESTAMP, ms BIGINT";
/// 2026-01-01, in Unix seconds.
const DAY: i64 = 1_767_225_600;

fn rows(seconds: &[i64]) -> Vec<Value> {
    seconds.iter().map(|second| json!({"k": "x", "t": DAY + second})).collect()
}

fn count(start: i64, n: i64) -> Value {
    json!({"start": DAY + start, "k": "x", "n": n})
}

/// A count as a sink writes it.
fn written_count(minute: i64, n: i64) -> Value {
    json!({"start": format!("2026-01-01T00:{minute:02}:00Z"), "k": "x", "n": n})
}

/// Each batch's input for `a` and `b`, and what `output` must give.
fn expect(steps: Value, output: &str, batches: &[(&[i64], &[i64], Value)]) {
    expect_of(job(SCHEMA, steps, &[output]), output, batches);
}

fn expect_of(spec: Value, output: &str, batches: &[(&[i64], &[i64], Value)]) {
    let inputs = json!({
        "a": batches.iter().map(|batch| rows(batch.0)).collect::<Vec<_>>(),
        "b": batches.iter().map(|batch| rows(batch.1)).collect::<Vec<_>>(),
    });
    let expected: Vec<&Value> = batches.iter().map(|batch| &batch.2).collect();
    let project = Project::new(spec);
    weir_test(&project, json!({"inputs": inputs, "expected": {output: expected}}), 2).expect(0);
}

#[test]
fn a_window_runs_once_in_the_batch_whose_watermark_passes_its_end() {
    let years = 5 * 365 * 86_400;
    expect(
        json!([counts(json!({"length": "1m", "eventTime": "t", "lateness": "10s"}), "a")]),
        "out",
        &[
            (&[0, 59, years], &[], Value::Null),
            (&[60, 69, 1], &[], Value::Null),
            (&[70], &[], json!([count(0, 3)])),
            (&[2, 61, 130, 700], &[], json!([count(60, 4), count(120, 1)])),
        ],
    );
}

#[test]
fn a_sink_with_a_key_gets_the_windows_of_a_backlog_one_after_another() {
    let kafka = json!({"kafka": {"brokers": ["broker:9092"], "topic": "out", "key": "k"}});
    let postgres = json!({"postgres": {"url": "postgresql://db/db", "table": "out", "upsertKey": ["k"]}});
    for mut sink in [kafka, postgres] {
        let mut spec = job(SCHEMA, json!([counts(json!({"length": "1m", "eventTime": "t"}), "a")]), &["out"]);
        sink["name"] = json!("out");
        sink["from"] = json!("out");
        spec["sinks"] = json!([sink]);
        block_on(|| async {
            let mut script = Script::start(parsed(spec), 3).await.unwrap();
            let input = [("a".to_owned(), rows(&[0, 60, 120, 180]))];
            let entered = script.enter(1_000, true, input.into()).await.unwrap();
            let rounds = script.run(entered).await.unwrap();
            let rounds: Vec<_> = rounds.iter().map(|round| json_lines(&round.rows.join("\n"))).collect();
            assert_eq!(rounds, [0, 1, 2].map(|minute| [written_count(minute, 1)]));
        });
    }
}

#[test]
fn a_row_of_the_future_does_not_make_the_next_runs_rows_late() {
    let step = counts(json!({"length": "1m", "eventTime": "t"}), "a");
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "sources": [{"name": "a", "file": {"path": "in"}, "format": "Json", "schema": SCHEMA}],
        "steps": [step],
        "sinks": [{"name": "out", "from": "out", "console": {}, "format": "Json"}],
        "checkpoint": {"path": "state"},
    }));
    let run = |file: &str, seconds: &[i64]| {
        project.write(file, rows(seconds).iter().map(|row| format!("{row}\n")).collect::<String>());
        project.run_to_end(&[]).expect(0).rows()
    };
    assert_eq!(run("in/1", &[0, 1, 2, 100 * 365 * 86_400]), [written_count(0, 3)]);
    assert_eq!(run("in/2", &[60, 61]), [written_count(1, 2)]);
}

#[test]
fn a_quiet_source_closes_its_windows_by_the_clock_only_with_an_idle_timeout() {
    let steps = json!([counts(json!({"length": "1m", "eventTime": "t", "lateness": "5s"}), "a")]);
    let mut spec = job(SCHEMA, steps, &["out"]);
    let mut batches: Vec<(&[i64], &[i64], Value)> = vec![(&[], &[], Value::Null); 20];
    batches[0].0 = &[50];
    batches[19] = (&[51, 65], &[], json!([count(0, 2)]));
    expect_of(spec.clone(), "out", &batches);

    spec["sources"][0]["idleTimeout"] = json!("10s");
    batches[15].2 = json!([count(0, 1)]);
    expect_of(spec, "out", &batches[..17]);
}

#[test]
fn a_match_comes_once_and_at_once_though_one_side_lags_by_hours() {
    let sql = "SELECT a.t AS ordered, b.t AS paid FROM a JOIN b ON a.k = b.k AND b.t >= a.t";
    let paid = |ordered: i64, paid: i64| json!({"ordered": DAY + ordered, "paid": DAY + paid});
    expect(
        json!([{"name": "out", "window": {"length": "10m", "eventTime": "t", "emit": "New"}, "sql": sql}]),
        "out",
        &[
            (&[0, 7_000, 20_000], &[], json!([])),
            (&[], &[600, 601], json!([paid(0, 600)])),
            (&[], &[7_001, 30_010], json!([paid(7_000, 7_001)])),
            (&[30_000], &[], json!([paid(30_000, 30_010)])),
            (&[], &[], json!([])),
        ],
    );
}

#[test]
fn sessions_are_the_same_in_one_batch_as_in_many() {
    let session =
        |since: i64, until: i64, n: i64| json!({"k": "x", "since": DAY + since, "until": DAY + until, "n": n});
    let steps = json!([sessions("out", "a", "30s", "0s")]);
    let finished = [session(0, 29, 2), session(59, 59, 1)];
    expect(steps.clone(), "out_expired", &[(&[0, 29, 59, 500], &[], json!(finished))]);
    let live: [(&[i64], &[i64], Value); 3] =
        [(&[0, 29], &[], json!([])), (&[59], &[], json!([finished[0]])), (&[500], &[], json!([finished[1]]))];
    expect(steps, "out_expired", &live);
}

#[test]
fn a_bad_row_is_in_no_session_and_no_frame_and_a_bad_result_is_left_out() {
    let gap = json!({"gap": "2s", "eventTime": "t"});
    let steps = json!([
        {"name": "sessions", "window": gap, "sql": "SELECT sum(10 / ms) AS x FROM a"},
        {"name": "results", "window": gap, "sql": "SELECT 10 / min(ms) AS x FROM a"},
        {"name": "frames", "continuous": {"eventTime": "t"}, "sql": "SELECT lag(10 / ms) OVER (ORDER BY t) AS x FROM a"},
        {"name": "lags", "continuous": {"eventTime": "t"}, "sql": "SELECT 10 / lag(ms) OVER (ORDER BY t) AS x FROM a"},
    ]);
    let mut spec = job(SCHEMA, steps, &["sessions", "results", "frames", "lags"]);
    spec["onBadRecord"] = json!("Skip");
    let rows = [(0, 5), (2, 0), (4, 10), (20, 1), (40, 1)].map(|(second, ms)| json!({"t": DAY + second, "ms": ms}));
    let batch = |values: Value| json!([values.as_array().unwrap().iter().map(|x| json!({"x": x})).collect::<Vec<_>>()]);
    let expected = json!({
        "sessions": batch(json!([2, 1, 10])),
        "results": batch(json!([10])),
        "frames": batch(json!([null, 2, 1])),
        "lags": batch(json!([null, 2, 1])),
    });
    weir_test(&Project::new(spec), json!({"inputs": {"a": [rows]}, "expected": expected}), 1).expect(0);
}

#[test]
fn bad_steps_are_refused_with_their_field() {
    let by = |column: &str| json!({"length": "1m", "eventTime": column});
    let step = |name: &str, window: Value, sql: &str| json!({"name": name, "window": window, "sql": sql});
    let new = json!({"length": "1m", "emit": "New"});
    let timed = json!({"length": "1m", "emit": "New", "eventTime": "t"});
    let over = |sql: &str| json!([{"name": "out", "continuous": {"eventTime": "t"}, "sql": sql}]);
    let first = step("first", by("t"), "SELECT k, t FROM a");
    let mut keyed = sessions("out", "a", "1m", "1s");
    keyed["state"]["eventTime"] = json!("k");
    for (steps, expected) in [
        (json!([counts(by("ms"), "a")]), "steps[0].window.eventTime: `ms` is BIGINT in `a`, not TIMESTAMP"),
        (over("SELECT lead(k) OVER (ORDER BY t) AS next FROM a"), "lead(…) OVER later rows"),
        (over("SELECT sum(ms) OVER (ORDER BY t ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS s FROM a"), "later rows"),
        (over("SELECT lag(k) OVER (ORDER BY t DESC) AS next FROM a"), "write ORDER BY t"),
        (
            over("SELECT lag(k) OVER (ORDER BY t) AS last FROM (SELECT k, to_timestamp(ms) AS t FROM a)"),
            "write ORDER BY t",
        ),
        (over("SELECT count(*) AS n FROM a"), "continuous.eventTime gives each row once"),
        (json!([counts(json!({"gap": "1m"}), "a")]), "window.gap: needs eventTime"),
        (json!([counts(json!({"gap": "1m", "length": "1m", "eventTime": "t"}), "a")]), "does not go with gap"),
        (json!([step("out", json!({"gap": "1m", "eventTime": "t"}), "SELECT k FROM a")]), "needs one GROUP BY"),
        (json!([counts(json!({"length": "1d", "timeZone": "Paris", "eventTime": "t"}), "a")]), "window.timeZone: "),
        (json!([counts(json!({"length": "1m", "timeZone": "UTC", "eventTime": "t"}), "a")]), "of whole hours"),
        (over("SELECT count(*) OVER (ORDER BY t RANGE 60 PRECEDING) AS n FROM a"), "without a unit"),
        (
            json!([{"name": "out", "continuous": {"eventTime": "t", "retention": "1m"},
                "sql": "SELECT count(*) OVER (ORDER BY t RANGE INTERVAL '2 minutes' PRECEDING) AS n FROM a"}]),
            "longer than continuous.retention",
        ),
        (json!([keyed]), "steps[0].state.eventTime: `k` is STRING in `a`"),
        (json!([counts(json!({"length": "1d", "slide": "1ms", "eventTime": "t"}), "a")]), "over a million windows"),
        (json!([counts(by("T"), "a")]), "`a` has no column `T`"),
        (json!([counts(json!({"length": "1m", "lateness": "1s"}), "a")]), "window.lateness: needs eventTime"),
        (json!([counts(json!({"length": "0s", "eventTime": "t"}), "a")]), "window.length: must be longer than zero"),
        (
            json!([{"name": "c", "sql": "SELECT k, now() AS t FROM a"}, counts(by("t"), "c")]),
            "does not depend on the record alone",
        ),
        (
            json!([step("c", json!({"length": "5s"}), "SELECT k, t FROM a"), counts(by("t"), "c")]),
            "reads a window by batch time",
        ),
        (json!([first, counts(json!({"length": "5s"}), "first")]), "steps[1].window: counts batch time"),
        (json!([first, {"name": "out", "sql": "SELECT k FROM first JOIN b USING (k)"}]), "and `b`, which does not"),
        (json!([counts(new.clone(), "a")]), "steps[0].sql: has an aggregate, and emit: New"),
        (json!([step("out", new, "SELECT a.k FROM a LEFT JOIN b ON a.k = b.k")]), "set window.eventTime"),
        (json!([step("out", timed.clone(), "SELECT k FROM a WHERE k NOT IN (SELECT k FROM b)")]), "write NOT EXISTS"),
        (
            json!([step("out", timed, "SELECT a.k FROM a LEFT JOIN (b LEFT JOIN a c ON b.k = c.k) ON a.k = b.k")]),
            "make them a chain of LEFT JOINs",
        ),
        (
            json!([step("out", json!({"length": "1m", "slide": "5s", "emit": "New"}), "SELECT k FROM a")]),
            "window.slide: with emit: New",
        ),
    ] {
        let mut spec = job(SCHEMA, steps, &["out"]);
        spec["checkpoint"] = json!({"path": "state"});
        assert_contains(&Project::new(spec).weir(&["validate", "job.yaml"]).expect(2).stderr, expected);
    }
}

#[test]
fn stray_rows_far_ahead_do_not_make_state_grow_with_the_backlog() {
    let steps = json!([{"name": "out", "window": {"length": "1m", "eventTime": "t"}, "sql": "SELECT k, t FROM a"}]);
    block_on(|| async {
        let mut script = Script::start(parsed(job(SCHEMA, steps, &["out"])), 1).await.unwrap();
        let mut emitted = 0;
        for batch in 0..40 {
            let seconds: Vec<i64> = [1 << 30].into_iter().chain(batch * 500..(batch + 1) * 500).collect();
            let entered = script.enter(batch * 1_000, true, [("a".to_owned(), rows(&seconds))].into()).await.unwrap();
            emitted += script.run(entered).await.unwrap().iter().map(|emitted| emitted.rows.len()).sum::<usize>();
        }
        assert_eq!((emitted, script.watermark_ms("out")), (19_980, Some((DAY + 19_999) * 1_000)));
        script.commit().await;
        script.sweep().await;
        assert!(all_files(&script.checkpoint_path().join("state")).len() <= 6);
    });
}

/// Holds the checkpoint of `stored_steps` after one batch, in which `a` had rows at 0, 50, 70 and 75 s, and `b` at 70
/// and 80 s.
const FIXTURE: &str = "tests/fixtures/checkpoint-v2";

fn stored_steps() -> Value {
    let matches = "SELECT a.t, b.t AS other FROM a JOIN b USING (k)";
    json!([
        counts(json!({"length": "1m", "eventTime": "t", "lateness": "10s"}), "a"),
        sessions("session", "a", "30s", "10s"),
        {"name": "near", "window": {"length": "5s", "eventTime": "t", "lateness": "10s", "emit": "New"}, "sql": matches},
    ])
}

async fn resume(steps: Value) -> Result<BTreeMap<String, Vec<Value>>, String> {
    let mut script = Script::start(parsed(job(SCHEMA, steps, &["out", "session_expired", "near"])), 2).await.unwrap();
    copy_folder(&repository(FIXTURE), &script.checkpoint_path());
    script.crash(2).await.map_err(|failure| failure.to_string())?;
    let entered = script.enter(2_000, true, [("a".to_owned(), rows(&[3, 84]))].into()).await.unwrap();
    let mut output: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for emitted in script.run(entered.last()).await.unwrap() {
        output.entry(emitted.sink).or_default().extend(json_lines(&emitted.rows.join("\n")));
    }
    Ok(output)
}

#[test]
fn the_stored_state_of_version_2_opens_whole_and_only_as_what_it_is() {
    let at = |time: &str| format!("2026-01-01T00:{time}Z");
    block_on(|| async {
        let expected = json!({
            "out": [{"start": at("01:00"), "k": "x", "n": 3}],
            "session_expired": [{"k": "x", "since": at("00:50"), "until": at("01:24"), "n": 4}],
            "near": [{"t": at("01:24"), "other": at("01:20")}],
        });
        assert_eq!(json!(resume(stored_steps()).await.unwrap()), expected);
        let mut edited = stored_steps();
        edited[0]["window"]["length"] = json!("2m");
        assert_eq!(resume(edited.clone()).await.unwrap()["out"][0]["start"], at("00:00"));
        for length in ["10s", "90s"] {
            edited[0]["window"]["length"] = json!(length);
            assert_contains(&resume(edited.clone()).await.unwrap_err(), "stored in panes of 1m");
        }
        edited[0]["window"] = json!({"length": "1m"});
        assert_contains(
            &resume(edited).await.unwrap_err(),
            "it had a window by event time, and has a window by batch time",
        );
    });
}
