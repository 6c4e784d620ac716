//! Steps of the wall clock, by event time and by batch time.

use std::{collections::BTreeMap, io::Write, net::TcpListener};

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{counts, sessions};
use crate::{
    steps::{block_on, job, parsed},
    support::{
        json_lines,
        process::{Process, Project},
        rows_in, wait,
    },
};

const SCHEMA: &str = "k STRING, t TIMESTAMP";
/// 2026-01-01, in Unix seconds.
const DAY: i64 = 1_767_225_600;
const HOUR: i64 = 3_600;

type Outputs = BTreeMap<String, Vec<Value>>;

/// Runs a batch with rows of `a` and `b` at these seconds of the day, while the wall clock shows `wall`.
async fn batch(script: &mut Script, steady: i64, wall: i64, seconds: &[i64], outputs: &mut Outputs) {
    let rows: Vec<Value> = seconds.iter().map(|second| json!({"k": "x", "t": DAY + second})).collect();
    let inputs = [("a".to_owned(), rows.clone()), ("b".to_owned(), rows)].into();
    let entered = script.enter(steady * 1_000, true, inputs).await.unwrap();
    for emitted in script.run(entered.at_wall_time((DAY + wall) * 1_000)).await.unwrap() {
        outputs.entry(emitted.sink).or_default().extend(json_lines(&emitted.rows.join("\n")));
    }
}

fn column(rows: &[Value], name: &str) -> Vec<i64> {
    rows.iter().map(|row| row[name].as_i64().unwrap()).collect()
}

#[test]
fn a_watermark_that_is_ahead_of_the_clock_gives_way_to_the_present() {
    let by_time = |length: &str| json!({"length": length, "eventTime": "t"});
    let steps = json!([
        counts(by_time("10s"), "a"),
        {"name": "timed", "sql": "SELECT start AS t, n FROM out"},
        {"name": "large", "window": by_time("20s"), "sql": "SELECT sum(n) AS n FROM timed"},
        sessions("visits", "a", "5s", "0s"),
        {"name": "pairs", "window": {"length": "1s", "eventTime": "t", "emit": "New"}, "sql": "SELECT k FROM a JOIN b USING (k)"},
    ]);
    let spec = job(SCHEMA, steps, &["out", "large", "visits_expired", "pairs"]);
    block_on(|| async {
        for restarts in [false, true] {
            let mut script = Script::start(parsed(spec.clone()), 2).await.unwrap();
            let mut outputs = Outputs::new();
            // The rows are stamped by the same clock, so nothing shows that it is wrong.
            batch(&mut script, 1, HOUR, &[0, 2, HOUR], &mut outputs).await;
            assert_eq!(column(&outputs["out"], "n"), [2]);
            if restarts {
                script.commit().await;
                script.crash(1).await.unwrap();
            }
            outputs.clear();
            batch(&mut script, 2, 45, &[40, 42, 44], &mut outputs).await;
            batch(&mut script, 3, 80, &[70], &mut outputs).await;
            assert_eq!(script.watermark_ms("out"), Some((DAY + 70) * 1_000));
            assert_eq!(["out", "large"].map(|sink| column(&outputs[sink], "n")), [[3], [3]]);
            assert_eq!(outputs["pairs"].len(), 4);
            assert_eq!(column(&outputs["visits_expired"], "n"), [3]);
        }
    });
}

#[test]
fn a_clock_that_is_behind_for_a_while_neither_stops_nor_repeats_a_window() {
    let steps = json!([counts(json!({"length": "4s", "slide": "2s", "eventTime": "t"}), "a")]);
    block_on(|| async {
        let mut script = Script::start(parsed(job(SCHEMA, steps, &["out"])), 1).await.unwrap();
        let mut outputs = Outputs::new();
        for second in 0..=10 {
            let wall = if second > 3 { second - HOUR } else { second };
            let late = Some(0).filter(|_| second == 7);
            let seconds: Vec<i64> = late.into_iter().chain([second]).collect();
            batch(&mut script, second, wall, &seconds, &mut outputs).await;
        }
        assert_eq!(column(&outputs["out"], "n"), [2, 4, 4, 4, 4]);
    });
}

#[test]
fn by_batch_time_every_row_has_all_its_windows_and_its_timeout_however_the_clock_steps() {
    let count = |name: &str, length: &str, slide: &str, sql: &str| json!({"name": name, "window": {"length": length, "slide": slide}, "sql": sql});
    let steps = json!([
        count("sliding", "4s", "2s", "SELECT count(*) AS n FROM a"),
        count("long", "10s", "2s", "SELECT count(*) AS n FROM a"),
        count("plain", "3s", "3s", "SELECT 1 AS n FROM a"),
        count("chained", "6s", "6s", "SELECT sum(n) AS n FROM plain"),
        {"name": "keys", "state": {"key": ["k"], "schema": "k STRING, n BIGINT", "timeout": "3s"}, "sql": "SELECT k, 1 AS n FROM a"},
    ]);
    let spec = job(SCHEMA, steps, &["sliding", "long", "plain", "chained", "keys_expired"]);
    block_on(|| async {
        for seed in 0..3 {
            let (mut random, mut totals) = (fastrand::Rng::with_seed(seed), BTreeMap::<String, i64>::new());
            let mut script = Script::start(parsed(spec.clone()), 2).await.unwrap();
            let mut second = DAY;
            for batch in 0..24 {
                second += match batch {
                    3 => 24 * HOUR + random.i64(0..6),
                    6 | 10 => -12 * HOUR - random.i64(0..6),
                    _ => 1,
                };
                let rows = Vec::from_iter((batch < 12).then(|| json!({"k": batch.to_string()})));
                let entered = script.enter(second * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
                for emitted in script.run(entered).await.unwrap() {
                    let rows = json_lines(&emitted.rows.join("\n"));
                    *totals.entry(emitted.sink).or_default() +=
                        rows.iter().filter_map(|row| row["n"].as_i64()).sum::<i64>();
                }
                if random.u8(..5) == 0 || batch == 5 && seed == 0 {
                    script.commit().await;
                    script.sweep().await;
                    script.crash(random.usize(1..3)).await.unwrap();
                }
            }
            let expected = json!({"sliding": 24, "long": 60, "plain": 12, "chained": 12, "keys_expired": 12});
            assert_eq!(json!(totals), expected, "seed {seed}");
        }
    });
}

#[test]
fn a_running_job_commits_and_publishes_its_windows_after_each_step_of_its_clock() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(json!({
        "batchInterval": "200ms",
        "sources": [{"name": "rows", "socket": {"address": listener.local_addr().unwrap()}, "format": "Text"}],
        "steps": [{"name": "out", "window": {"length": "1s"}, "sql": "SELECT value, to_unixtime(window_end()) AS at FROM rows"}],
        "sinks": [{"name": "out", "from": "out", "file": {"path": "out", "rollInterval": "1s"}}],
        "checkpoint": {"path": "state"},
    }));
    let mut run = Process::spawn(&mut project.command_with_clock(&["run", "job.yaml", "--listen", "127.0.0.1:0"]));
    let mut connection = listener.accept().unwrap().0;
    for (sent, ahead) in [0, 24 * HOUR, 0, -HOUR].into_iter().enumerate() {
        project.set_clock(ahead);
        let present = weir_protocol::now_ms() / 1_000 + ahead;
        writeln!(connection, "{sent}").unwrap();
        wait("the row's window", || rows_in(&project.path("out")).len() > sent);
        let rows = rows_in(&project.path("out"));
        let row = rows.iter().find(|row| row["value"].as_str() == Some(&sent.to_string())).unwrap();
        assert!((row["at"].as_i64().unwrap() - present).abs() < 600, "{row} at {present}");
    }
    assert!(run.drain().stderr.contains("batch time goes back"));
    assert_eq!(rows_in(&project.path("out")).len(), 4);
}
