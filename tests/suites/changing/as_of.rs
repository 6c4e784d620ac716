//! `JOIN … FOR SYSTEM_TIME AS OF`. `sql/event_time.rs` holds it to DuckDB.

use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job, parsed, weir_test},
    support::{assert_contains, process::Project},
};

const JOINED: &str = "SELECT b.v, r.v AS rate FROM b LEFT JOIN a FOR SYSTEM_TIME AS OF b.t AS r ON b.id = r.id";

/// `a` has versions by `id`, and `b` has plain rows.
fn spec(changes: &str, sql: &str) -> Value {
    let steps = json!([{"name": "out", "continuous": {"eventTime": "t"}, "sql": sql}]);
    let mut spec = job("id BIGINT, v BIGINT, t TIMESTAMP", steps, &["out"]);
    spec["sources"][0]["changes"] = json!(changes);
    spec["sources"][0]["key"] = json!(["id"]);
    spec
}

fn row(id: i64, v: i64, t: i64) -> Value {
    json!({"id": id, "v": v, "t": t})
}

fn rates(found: &[(i64, Option<i64>)]) -> Value {
    found.iter().map(|(v, rate)| json!({"v": v, "rate": rate})).collect()
}

#[test]
fn a_delete_takes_effect_at_its_own_time_and_never_removes_a_later_row() {
    let upsert = |row: Value| json!({"op": "c", "after": row});
    let delete = |id: i64, t: i64| json!({"op": "d", "before": {"id": id}, "source": {"ts_ms": t * 1_000}});
    let tombstone = json!({"_key": 2, "_timestamp": "1970-01-01T00:00:20Z"});
    let versions = [
        upsert(row(1, 7, 10)),
        delete(1, 20),
        upsert(row(2, 7, 10)),
        tombstone,
        upsert(row(2, 8, 19)),
        upsert(row(9, 0, 99)),
    ];
    let rows = [row(1, 1, 9), row(1, 2, 10), row(1, 3, 19), row(1, 4, 20), row(2, 5, 18), row(2, 6, 30), row(9, 0, 99)];
    let out = [rates(&[(1, None), (2, Some(7)), (3, Some(7)), (4, None), (5, Some(7)), (6, Some(8))])];
    let case = json!({"inputs": {"a": [versions], "b": [rows]}, "expected": {"out": out}});
    weir_test(&Project::new(spec("Debezium", JOINED)), case, 2).expect(0);
}

#[test]
fn a_late_version_holds_for_the_rows_that_are_still_to_come() {
    let a = json!([[row(9, 0, 49), row(9, 0, 50)], [row(1, 7, 10), row(9, 0, 99)]]);
    let b = json!([[row(1, 1, 20), row(1, 2, 60)], [row(9, 0, 99)]]);
    let out = [rates(&[(1, None)]), rates(&[(2, Some(7))])];
    weir_test(&Project::new(spec("Upsert", JOINED)), json!({"inputs": {"a": a, "b": b}, "expected": {"out": out}}), 1)
        .expect(0);
}

#[test]
fn what_has_no_one_version_is_refused_and_a_quiet_source_draws_a_warning() {
    let validate = |sql: &str, code| {
        let mut spec = spec("Upsert", sql);
        spec["checkpoint"] = json!({"path": "s3://weir/job"});
        Project::new(spec).weir(&["validate", "job.yaml"]).expect(code).stderr
    };
    assert_contains(&validate(JOINED, 0), "gives no row while `a` has no changes; set idleTimeout");
    for (from, to, expected) in [
        ("b.id = r.id", "b.v = r.v", "an equality for each column"),
        ("ON b.id = r.id", "USING (id)", "ON a.key = b.key"),
        ("LEFT", "FULL", "a [LEFT] JOIN"),
        ("b.t", "PROCTIME()", "write a plain JOIN"),
        ("b.t", "b.t - INTERVAL '1 second'", "something other than a column"),
        ("b.t", "r.t", "another time than its eventTime"),
        ("JOIN a", "JOIN b", "needs a source with `changes`"),
    ] {
        assert_contains(&validate(&JOINED.replace(from, to), 2), expected);
    }
}

#[test]
fn a_join_that_would_lack_earlier_versions_or_their_columns_is_refused() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec("Upsert", JOINED)), 1).await.unwrap();
        let entered = script.enter(1_000, true, [("a".to_owned(), vec![row(1, 7, 10)])].into()).await.unwrap();
        script.run(entered).await.unwrap();
        script.commit().await;
        let edited = |from: &str, to: &str| {
            parsed(serde_json::from_str(&spec("Upsert", JOINED).to_string().replace(from, to)).unwrap())
        };
        for (from, to, expected) in
            [("\"out\"", "\"new\"", "would miss the rows"), ("r.v", "r.id", "cannot be read after this edit")]
        {
            assert_contains(&script.edit(edited(from, to), 1).await.unwrap_err().to_string(), expected);
        }
        script.edit(edited("r.v", "2 * r.v"), 2).await.unwrap();
    });
}

#[test]
fn a_bad_version_is_still_deleted_and_a_row_that_comes_back_with_an_old_time_holds_again() {
    let mut spec = spec("Debezium", &JOINED.replace("JOIN a", "JOIN inverse"));
    spec["steps"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"name": "inverse", "sql": "SELECT id, 100 / v AS v, t FROM a"}));
    spec["onBadRecord"] = json!("Skip");
    let upsert = |id: i64, v: i64, t: i64| json!({"op": "c", "after": row(id, v, t)});
    let delete = |id: i64| json!({"op": "d", "before": {"id": id}, "ts_ms": 30_000});
    let bad = [upsert(1, 1, 10), upsert(1, 0, 20), delete(1)];
    let back = [upsert(2, 1, 10), upsert(2, 2, 20), delete(2), upsert(2, 4, 10), upsert(9, 1, 99)];
    let versions = [&bad[..], &back].concat();
    let inputs = json!({"a": [versions], "b": [[row(1, 1, 25), row(1, 2, 35), row(2, 3, 35), row(9, 0, 99)]]});
    let out = [rates(&[(1, Some(100)), (2, None), (3, Some(25))])];
    weir_test(&Project::new(spec), json!({"inputs": inputs, "expected": {"out": out}}), 1).expect(0);
}

#[test]
fn times_of_any_precision_meet_their_versions_and_their_frames() {
    let in_digits = |name: &str, from: &str, digits: u8| json!({"name": name, "sql": format!("SELECT id, v, CAST(t AS TIMESTAMP({digits})) AS t FROM {from}")});
    let timed = |name: &str, sql: &str| json!({"name": name, "continuous": {"eventTime": "t"}, "sql": sql});
    let counted = "SELECT v, count(*) OVER (ORDER BY t RANGE INTERVAL '25 seconds' PRECEDING) AS n FROM x";
    for [rows, versions] in [[0, 6], [3, 3], [6, 0]] {
        let joined = JOINED.replace("FROM b LEFT JOIN a", "FROM x b LEFT JOIN y");
        let mut spec = spec("Upsert", JOINED);
        spec["steps"] = json!([
            in_digits("x", "b", rows),
            in_digits("y", "a", versions),
            timed("out", &joined),
            timed("n", counted)
        ]);
        spec["sinks"].as_array_mut().unwrap().push(json!({"name": "n", "from": "n", "console": {}, "format": "Json"}));
        let a = json!([[row(1, 7, 10), row(1, 8, 20), row(1, 9, 30), row(9, 0, 98)], [row(9, 0, 99)]]);
        let b = json!([[row(1, 1, 5), row(1, 2, 15), row(1, 3, 25), row(1, 4, 35)], [row(9, 0, 99)]]);
        let out = [rates(&[(1, None), (2, Some(7)), (3, Some(8))]), rates(&[(4, Some(9))])];
        let n = json!([[{"v": 1, "n": 1}, {"v": 2, "n": 2}, {"v": 3, "n": 3}], [{"v": 4, "n": 3}]]);
        weir_test(&Project::new(spec), json!({"inputs": {"a": a, "b": b}, "expected": {"out": out, "n": n}}), 1)
            .expect(0);
    }
}
