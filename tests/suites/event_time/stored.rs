//! The state of sessions, outer joins, zoned windows and functions over time opens later, and only as what it is.

use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job, parsed},
    support::{assert_contains, copy_folder, json_lines, repository},
};

/// It has run [`steps`] on rows of the minutes 0, 4 and 8, some of which still wait in every step.
const FIXTURE: &str = "tests/fixtures/checkpoint-v3-event-time";

fn steps() -> Value {
    let count = "SELECT k, window_start() AS start, count(*) AS n FROM a GROUP BY k";
    let over = "SELECT t, count(*) OVER (PARTITION BY k ORDER BY t RANGE INTERVAL '6 minutes' PRECEDING) AS n FROM a";
    let last = "SELECT a.t FROM a LEFT JOIN a next ON a.k = next.k AND next.t > a.t WHERE next.k IS NULL";
    json!([
        {"name": "sessions", "window": {"gap": "5m", "eventTime": "t"}, "sql": count},
        {"name": "days", "window": {"length": "1d", "timeZone": "Europe/Paris", "eventTime": "t"}, "sql": count},
        {"name": "recent", "continuous": {"eventTime": "t"}, "sql": over},
        {"name": "last", "window": {"length": "5m", "emit": "New", "eventTime": "t"}, "sql": last},
    ])
}

fn spec(steps: Value) -> weir_crds::Job {
    parsed(job("k STRING, t TIMESTAMP, v INT", steps, &["sessions", "days", "recent", "last"]))
}

async fn run(script: &mut Script, second: i64, minutes: [i64; 3]) -> Value {
    let rows = minutes.map(|minute| json!({"k": "x", "t": 1_767_225_600 + 60 * minute})).to_vec();
    let entered = script.enter(second * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
    let emitted = script.run(entered).await.unwrap();
    script.commit().await;
    let sorted = |rows: &[String]| {
        let mut rows = rows.to_vec();
        rows.sort();
        json_lines(&rows.join("\n"))
    };
    emitted.iter().map(|emitted| (emitted.sink.clone(), json!(sorted(&emitted.rows)))).collect()
}

#[test]
fn the_stored_state_of_version_3_opens_whole_and_refuses_edits_of_what_it_keeps() {
    block_on(|| async {
        let mut script = Script::start(spec(steps()), 1).await.unwrap();
        std::fs::remove_dir_all(script.checkpoint_path()).unwrap();
        copy_folder(&repository(FIXTURE), &script.checkpoint_path());
        for (from, to) in [
            (r#""gap":"5m""#, r#""gap":"6m""#),
            ("Paris", "London"),
            ("next.t > a.t", "next.t > a.t AND next.v > 0"),
            ("6 minutes", "7 minutes"),
            (r#""length":"5m""#, r#""length":"4m""#),
        ] {
            let edited = serde_json::from_str(&steps().to_string().replace(from, to)).unwrap();
            assert_contains(
                &script.edit(spec(edited), 1).await.unwrap_err().to_string(),
                "cannot be read after this edit",
            );
        }
        script.edit(spec(steps()), 2).await.unwrap();
        let at = |time: &str| format!("2026-01-01T{time}:00Z");
        let expected = json!({
            "sessions": [{"k": "x", "start": at("00:00"), "n": 4}, {"k": "x", "start": at("03:20"), "n": 1}],
            "days": [{"k": "x", "start": "2025-12-31T23:00:00Z", "n": 5}],
            "recent": [{"t": at("00:08"), "n": 2}, {"t": at("00:09"), "n": 3}, {"t": at("03:20"), "n": 1}],
            "last": [{"t": at("00:09")}, {"t": at("03:20")}],
        });
        assert_eq!(run(&mut script, 2, [9, 200, 1_400]).await, expected);
    });
}
