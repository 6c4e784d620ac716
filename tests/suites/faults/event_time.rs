//! The judged job's steps by event time, and the verdict on their output. A record's id is its time in milliseconds.

use serde_json::{Value, json};

use super::stateful::KEYS;
use crate::support::{ids, process::Project, rows_in};

const LATENESS_SECONDS: i64 = 20;
/// The last windows and sessions are still open when the input ends.
const OPEN_SECONDS: i64 = LATENESS_SECONDS + 4;
const STREAMS: [&str; 3] = ["seconds", "sessions_expired", "pairs"];

pub fn steps() -> Vec<Value> {
    let lateness = format!("{LATENESS_SECONDS}s");
    let state = json!({"key": ["id"], "schema": "id BIGINT, n BIGINT", "timeout": "2s", "eventTime": "t", "lateness": lateness});
    vec![
        json!({"name": "timed", "sql": "SELECT id / 1000 AS id, k, to_timestamp_millis(id) AS t FROM keyed"}),
        json!({
            "name": "seconds",
            "window": {"length": "1s", "eventTime": "t", "lateness": lateness},
            "sql": "SELECT max(id) AS id, count(*) AS n, count(DISTINCT k) AS keys FROM timed",
        }),
        json!({
            "name": "sessions",
            "state": state,
            "sql": "SELECT id, sum(n) AS n FROM (SELECT id, 1 AS n FROM timed UNION ALL SELECT * FROM state) GROUP BY id",
        }),
        json!({"name": "sample", "sql": "SELECT id, to_timestamp_millis(id) AS t FROM keyed WHERE k = 0"}),
        json!({
            "name": "pairs",
            "window": {"length": "1s", "eventTime": "t", "lateness": lateness, "emit": "New"},
            "sql": format!("SELECT a.id / {KEYS} AS id FROM sample a JOIN sample b ON b.id = a.id + {KEYS}"),
        }),
    ]
}

pub fn sinks() -> Vec<Value> {
    let sink = |from: &str| json!({"name": from.replace('_', "-"), "from": from, "file": {"path": from, "rollInterval": "2s"}});
    STREAMS.map(sink).to_vec()
}

pub fn judge(project: &Project, produced: i64) {
    let [seconds, sessions, pairs] = STREAMS.map(|stream| rows_in(&project.path(stream)));
    for (rows, least) in [
        (&seconds, produced / 1_000 - OPEN_SECONDS),
        (&sessions, produced / 1_000 - OPEN_SECONDS),
        (&pairs, (produced - 1) / KEYS),
    ] {
        let mut ids = ids(rows);
        ids.sort_unstable();
        assert!(
            ids.len() as i64 >= least && ids.iter().copied().eq(0..ids.len() as i64),
            "{} rows, not {least}, or with gaps",
            ids.len()
        );
    }
    assert!(seconds.iter().all(|row| row["n"] == 1_000 && row["keys"] == KEYS), "a window by event time is wrong");
    assert!(sessions.iter().all(|row| row["n"] == 1_000), "a session is wrong");
    println!(
        "{} windows by event time, {} sessions and {} matches are right",
        seconds.len(),
        sessions.len(),
        pairs.len()
    );
}
