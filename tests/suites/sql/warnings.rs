//! `weir validate` warns of steps that are probably not what was meant, and of no others.

use serde_json::{Value, json};

use crate::{steps::job, support::process::Project};

fn warnings(step: Value) -> String {
    let mut spec = job("k STRING, t TIMESTAMP", json!([step]), &["out"]);
    spec["dialect"] = json!("DataFusion");
    spec["checkpoint"] = json!({"path": "s3://bucket/job"});
    spec["tables"] = json!([{"name": "rates", "inline": "{}", "format": "Json", "schema": "k STRING, t TIMESTAMP"}]);
    Project::new(spec).weir(&["validate", "job.yaml"]).expect(0).stderr
}

const ROLLING: &str = "SELECT count(*) OVER (ORDER BY t RANGE INTERVAL '10 minutes' PRECEDING) AS n FROM a";
const NEARBY: &str = "SELECT a.k FROM a JOIN b ON a.k = b.k AND b.t BETWEEN a.t AND a.t + INTERVAL '1 minute'";

#[test]
fn time_in_a_step_that_sees_one_batch_is_doubted() {
    for (sql, expected) in [
        (ROLLING, "has OVER (ORDER BY a time), and sees one batch"),
        ("SELECT lag(k) OVER (PARTITION BY k ORDER BY t) AS before FROM a", "has OVER"),
        (NEARBY, "joins streams by time, and sees one batch"),
        ("SELECT a.k FROM a, b WHERE a.k = b.k AND b.t - a.t < INTERVAL '1 minute'", "joins streams by time"),
        ("SELECT k FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.t > a.t)", "joins streams by time"),
        (
            "SELECT CAST(t AT TIME ZONE 'Asia/Tokyo' AS DATE) AS day FROM a",
            "AT TIME ZONE 'Asia/Tokyo' takes a UTC time",
        ),
    ] {
        let stderr = warnings(json!({"name": "out", "sql": sql}));
        assert!(stderr.starts_with(&format!("warning: spec.steps[0].sql: {expected}")), "{sql}: {stderr}");
    }
}

#[test]
fn sound_steps_are_not() {
    for sql in [
        "SELECT rank() OVER (ORDER BY k) AS place FROM a",
        "SELECT a.k FROM a JOIN b ON a.k = b.k WHERE a.t > now()",
        "SELECT a.k FROM a JOIN rates ON a.k = rates.k AND a.t >= rates.t",
        "SELECT t AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo' AS local FROM a",
    ] {
        assert_eq!(warnings(json!({"name": "out", "sql": sql})), "", "{sql}");
    }
    for sql in [ROLLING, NEARBY] {
        assert_eq!(warnings(json!({"name": "out", "window": {"length": "1h"}, "sql": sql})), "", "{sql}");
    }
}
