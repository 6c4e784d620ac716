//! Windows, joins and keyed state by event time.

mod cases;
mod clocks;
mod matches;
mod model;
mod replays;
mod running;
mod stored;

use serde_json::{Value, json};

pub fn counts(window: Value, from: &str) -> Value {
    let sql = format!("SELECT window_start() AS start, k, count(*) AS n FROM {from} GROUP BY k");
    json!({"name": "out", "window": window, "sql": sql})
}

/// Each key's sessions in the stream `from`, by its column `t`.
pub fn sessions(name: &str, from: &str, timeout: &str, lateness: &str) -> Value {
    let schema = "k STRING, since TIMESTAMP, until TIMESTAMP, n BIGINT";
    let sql = format!(
        "SELECT k, min(since) AS since, max(until) AS until, sum(n) AS n FROM (SELECT k, t AS since, t AS until, 1 AS n \
         FROM {from} UNION ALL SELECT k, since, until, n FROM state) GROUP BY k"
    );
    let state = json!({"key": ["k"], "schema": schema, "timeout": timeout, "eventTime": "t", "lateness": lateness});
    json!({"name": name, "state": state, "sql": sql})
}
