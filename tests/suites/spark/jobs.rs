//! The dialect beside the rest of a job: event time, keyed state, bad rows, edits and messages.

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{checked, spec};
use crate::{
    steps::{block_on, job, parsed, weir_test},
    support::{assert_contains, json_lines, process::Project},
};

fn in_spark(steps: Value, outputs: &[&str]) -> Value {
    let mut spec = job("k STRING, v INT, t TIMESTAMP", steps, outputs);
    spec["dialect"] = json!("Spark");
    spec
}

#[test]
fn every_kind_of_step_takes_it() {
    let timed = |more: Value| {
        Value::Object(
            json!({"eventTime": "t"})
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(more.as_object().unwrap().clone())
                .collect(),
        )
    };
    let halves =
        "SELECT K AS k, second(window_end()) AS ends, sum(v) / 2 AS half, max_by(v, t) AS latest FROM A GROUP BY k";
    let steps = json!([
        {"name": "windows", "window": timed(json!({"length": "10s"})), "sql": halves},
        {"name": "sessions", "window": timed(json!({"gap": "8s"})), "sql": halves},
        {"name": "updates", "window": timed(json!({"length": "10s", "emit": "Updates"})), "sql": format!("{halves} HAVING k = 'x'")},
        {"name": "pairs", "window": timed(json!({"length": "5s", "emit": "New"})), "sql": "SELECT x.v / y.v AS ratio FROM a x JOIN a y USING (k) WHERE x.v < y.v"},
        {"name": "over", "continuous": timed(json!({})), "sql": "SELECT v / lag(v, 1, 4) OVER (PARTITION BY k ORDER BY t) AS ratio FROM a"},
        {"name": "priced", "continuous": timed(json!({})), "sql": "SELECT a.v / r.v AS ratio FROM a JOIN b FOR SYSTEM_TIME AS OF a.t r ON a.k = r.k"},
        {"name": "keyed", "state": {"key": ["k"], "schema": "k STRING, seen ARRAY<INT>"},
         "sql": "SELECT k, sort_array(flatten(collect_list(seen))) AS seen FROM (SELECT * FROM state UNION ALL SELECT k, array(v) FROM a) GROUP BY k HAVING k = 'x'"},
    ]);
    let mut spec = in_spark(steps, &["windows", "sessions", "updates", "pairs", "over", "priced", "keyed"]);
    (spec["sources"][1]["changes"], spec["sources"][1]["key"]) = (json!("Upsert"), json!(["k"]));
    let row = |k: &str, v: i64, t: i64| json!({"k": k, "v": v, "t": t});
    let inputs =
        json!({"a": [[row("x", 1, 1), row("x", 2, 2), row("y", 0, 30)]], "b": [[row("x", 4, 0), row("y", 1, 30)]]});
    let half = json!({"k": "x", "ends": 10, "half": 1.5, "latest": 2});
    let ratios = |ratios: &[f64]| [Value::from_iter(ratios.iter().map(|ratio| json!({"ratio": ratio})))];
    let expected = json!({
        "windows": [[half]],
        "sessions": [[half]],
        "updates": [[{"k": "x", "ends": 10, "half": 1.5, "latest": 2, "_diff": 1}]],
        "pairs": ratios(&[0.5]),
        "over": ratios(&[0.25, 2.0]),
        "priced": ratios(&[0.25, 0.5]),
        "keyed": [[{"k": "x", "seen": [1, 2]}]],
    });
    weir_test(&Project::new(spec), json!({"inputs": inputs, "expected": expected}), 2).expect(0);
}

#[test]
fn a_row_that_fails_in_a_cast_or_a_lambda_is_a_bad_record() {
    let sql = "SELECT int(k) AS n, transform(array(v), x -> 6 div x) AS parts FROM a";
    let mut spec = in_spark(json!([{"name": "out", "sql": sql}]), &["out"]);
    let inputs = json!({"a": [[{"k": "1", "v": 2}, {"k": "x", "v": 2}, {"k": "3", "v": 0}]]});
    let stderr = weir_test(&Project::new(spec.clone()), json!({"inputs": inputs}), 1).expect(1).stderr;
    assert_contains(&stderr, "'x' cannot be cast to INT; use try_cast");
    spec["onBadRecord"] = json!("Skip");
    weir_test(&Project::new(spec), json!({"inputs": inputs, "expected": {"out": [[{"n": 1, "parts": [3]}]]}}), 2)
        .expect(0);
}

#[test]
fn a_change_of_dialect_keeps_state_that_means_the_same_and_is_refused_otherwise() {
    let window = json!({"window": {"length": "2s"}});
    for (fields, sql, total) in [
        (&window, "SELECT k, count(*) AS n, sum(v) AS total FROM a GROUP BY k", Some(6)),
        (&window, "SELECT k, sum(v / 2) AS total FROM a GROUP BY k", None),
        (&json!({"continuous": {}}), "SELECT k, sum(v) AS total FROM a GROUP BY k", None),
    ] {
        let mut step = fields.clone();
        (step["name"], step["sql"]) = (json!("out"), json!(sql));
        let edited = in_spark(json!([step]), &["out"]);
        let mut before = edited.clone();
        before["dialect"] = Value::Null;
        block_on(|| async {
            let rows = || [("a".to_owned(), vec![json!({"k": "x", "v": 3})])].into();
            let mut script = Script::start(parsed(before.clone()), 1).await.unwrap();
            let entered = script.enter(1_000, true, rows()).await.unwrap();
            script.run(entered).await.unwrap();
            script.commit().await;
            let edit = script.edit(parsed(edited.clone()), 1).await;
            let Some(total) = total else {
                return assert_contains(&edit.unwrap_err().to_string(), "cannot be read after this edit");
            };
            edit.unwrap();
            let entered = script.enter(2_000, true, rows()).await.unwrap();
            assert_eq!(json_lines(&script.run(entered).await.unwrap()[0].rows[0])[0]["total"], total);
        });
    }
}

#[test]
fn a_function_that_is_not_there_gets_a_real_equivalent_or_none() {
    for (dialect, call, expected) in [
        (None, "to_xml(w)", "unknown function `to_xml`; see docs/functions.md"),
        (None, "json_value(js, '$.a')", "use get_json_object"),
        (None, "posexplode(arr)", "set dialect: Spark"),
        (None, "element_at(arr, 1)", "write items[place], or set dialect: Spark"),
        (None, "from_json(js, 'a INT').a", "write ['field'], or set dialect: Spark"),
        (Some("Spark"), "uper(w)", "did you mean `upper`?"),
        (Some("Spark"), "to_timestamp_millis(ms)", "use timestamp_millis"),
        (Some("Spark"), "_cast(w, 1)", "unknown function `_cast`"),
        (Some("Spark"), "year(arr)", "year cannot take (ARRAY<INT>), as `arr` are; write year(date DATE)"),
        (Some("Spark"), "window_start()", "has no window"),
    ] {
        assert_contains(
            &checked(spec(dialect, &json!({}), &[&format!("SELECT {call} AS v FROM t")])).unwrap_err(),
            expected,
        );
    }
}

#[test]
fn only_a_job_without_a_dialect_is_warned_and_once_for_each_construct() {
    let warnings = |dialect| {
        weir_engine::warnings(
            &checked(spec(dialect, &json!({}), &["SELECT n / k AS a, k / n AS b, d / 2 AS c FROM t"])).unwrap().spec,
        )
        .to_string()
    };
    assert_eq!(warnings(None).matches("dialect: Spark").count(), 1);
    assert_eq!([warnings(Some("DataFusion")), warnings(Some("Spark"))], ["", ""]);
}

#[test]
fn a_short_query_that_would_grow_without_bound_is_refused() {
    let doubled: String = (1..40).map(|place| format!(", a{0} + a{0} AS a{place}", place - 1)).collect();
    let tables: String = (1..40)
        .map(|place| format!(", t{place} AS (SELECT n FROM t{0} UNION ALL SELECT n FROM t{0})", place - 1))
        .collect();
    for sql in
        [format!("SELECT n AS a0{doubled} FROM t"), format!("WITH t0 AS (SELECT n FROM t){tables} SELECT * FROM t39")]
    {
        assert_contains(&checked(spec(Some("Spark"), &json!({}), &[&sql])).unwrap_err(), "is too large");
    }
}
