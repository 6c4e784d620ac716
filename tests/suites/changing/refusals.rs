//! What has no right answer over changes is refused before anything starts.

use serde_json::{Value, json};

use super::{continuous, spec};
use crate::support::{assert_contains, process::Project};

fn validate(mut spec: Value, code: i32) -> String {
    spec["checkpoint"] = json!({"path": "s3://weir/job"});
    Project::new(spec).weir(&["validate", "job.yaml"]).expect(code).stderr
}

#[test]
fn steps_are_refused_with_the_way_out() {
    let plain = |sql: &str| json!({"name": "out", "sql": sql});
    for (step, expected) in [
        (plain("SELECT count(*) AS n FROM a"), "give the step `continuous: {}`"),
        (plain("SELECT a.v FROM a JOIN b USING (id)"), "has a join of streams"),
        (plain("SELECT * FROM b_changes"), "`b` is no changing stream"),
        (json!({"name": "out", "window": {"length": "1s"}, "sql": "SELECT * FROM a"}), "window: takes plain rows"),
        (json!({"name": "out", "exec": {"command": ["cat"], "from": "a", "schema": "v INT"}}), "read `a_changes`"),
        (continuous("out", "SELECT k FROM b WHERE random() < 0.5"), "no incremental form"),
        (continuous("out", "SELECT DISTINCT ON (k) k, v FROM b ORDER BY k, v"), "write QUALIFY row_number()"),
        (
            continuous("out", "SELECT b.k FROM b JOIN a FOR SYSTEM_TIME AS OF b.v ON a.id = b.id"),
            "continuous: {eventTime",
        ),
        (json!({"name": "out", "continuous": null, "sql": "SELECT k FROM b"}), "write `continuous: {}`"),
        (continuous("out", "SELECT k FROM b LIMIT 1"), "add ORDER BY"),
        (continuous("out", "SELECT k, _diff FROM a_changes"), "the column `_diff`"),
        (plain("SELECT * FROM TABLE(TUMBLE(TABLE b, DESCRIPTOR(t), INTERVAL '1' MINUTE))"), "write {window: {length"),
        (plain("SELECT count(*) FROM b GROUP BY window(t, '1 minute')"), "calls window(…)"),
    ] {
        assert_contains(&validate(spec(json!([step]), &["out"]), 2), expected);
    }
}

#[test]
fn a_sinks_key_must_be_one_of_the_result() {
    let totals = "(SELECT k, sum(v) AS total FROM a GROUP BY k) t";
    for (sql, key, is_one) in [
        ("SELECT id AS renamed, k FROM a WHERE v > 0", &["renamed"][..], true),
        ("SELECT id, k FROM a", &["k"], false),
        (&format!("SELECT * FROM {totals}"), &["k"], true),
        ("SELECT k, v, count(*) AS n FROM a GROUP BY k, v", &["k"], false),
        (&format!("SELECT id, total FROM a LEFT JOIN {totals} USING (k)"), &["id"], true),
        (&format!("SELECT t.k, total FROM a JOIN {totals} USING (k)"), &["k"], false),
        ("SELECT k, v FROM b QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) = 1", &["k"], true),
        ("SELECT k FROM b QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) = 1", &["k"], true),
        ("SELECT k FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY v) n FROM b) WHERE n = 1", &["k"], true),
        ("SELECT k, v FROM b QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2", &["k"], false),
        (
            "SELECT * FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v) AS n FROM b) WHERE n < 3",
            &["k", "n"],
            true,
        ),
        ("SELECT id FROM a UNION ALL SELECT id FROM a", &["id"], false),
    ] {
        let mut spec = spec(json!([continuous("out", sql)]), &[]);
        let postgres = json!({"url": "postgres://127.0.0.1:1/db", "table": "t", "upsertKey": key});
        spec["sinks"] = json!([{"name": "out", "from": "out", "postgres": postgres}]);
        let message = validate(spec, if is_one { 0 } else { 2 });
        assert_eq!(message.contains("spec.sinks[0].postgres: two rows of `out` may have the same"), !is_one, "{sql}");
    }
}
