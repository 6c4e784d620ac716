//! Spark's own answers, through `weir test`.

use std::fs;

use serde_json::{Value, json};

use super::{job, weir_test};
use crate::support::{all_files, process::Project, repository};

const BY_KEY: &str = "(SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k";
const WORDS: &str = "(SELECT explode(split(k, ' ')) AS k, v FROM a) WHERE k <> ''";

/// The steps for a Spark operator. The last is named `out`.
fn steps(operator: &str, params: &Value) -> Value {
    let window =
        |length: &str| json!({"length": format!("{}s", params[length]), "slide": format!("{}s", params["slide"])});
    let plain = |sql: String| json!([{"name": "out", "sql": sql}]);
    let windowed = |sql: String| json!([{"name": "out", "window": window("window"), "sql": sql}]);
    let join = |left: &str, right: &str, w: &str| {
        let kind = params["type"].as_str().unwrap();
        format!("SELECT coalesce(l.k, r.k) AS k, l.v, r.{w} AS w FROM {left} l {kind} JOIN {right} r ON l.k = r.k")
    };
    let reduce = || format!("SELECT k, {}(v) AS v FROM a GROUP BY k", params["reduce"].as_str().unwrap());
    match operator {
        "map_filter" => plain(format!(
            "SELECT * FROM (SELECT k, v * {} + {} AS v FROM a) WHERE v >= {}",
            params["multiply"], params["add"], params["keepAtLeast"]
        )),
        "flat_map" => plain(format!("SELECT k, v FROM {WORDS}")),
        "word_count" => plain(format!("SELECT k, count(*) AS count FROM {WORDS} GROUP BY k")),
        "union" => plain("SELECT k, v FROM a UNION ALL SELECT k, v FROM b".into()),
        "count" => plain("SELECT count(*) AS count FROM a".into()),
        "count_by_value" => plain("SELECT k, count(*) AS count FROM a GROUP BY k".into()),
        "reduce_by_key" => plain(reduce()),
        "join" => plain(join("a", "b", "v")),
        "transform_join_static" => plain(join("a", "static", "w")),
        "cogroup" => plain(
            "SELECT k, coalesce(array_sort(array_agg(v) FILTER (WHERE is_a)), []) AS v, \
             coalesce(array_sort(array_agg(v) FILTER (WHERE NOT is_a)), []) AS w \
             FROM (SELECT k, v, true AS is_a FROM a UNION ALL SELECT k, v, false FROM b) GROUP BY k"
                .into(),
        ),
        "window" => windowed("SELECT k, v FROM a".into()),
        "count_by_window" => windowed("SELECT count(*) AS count FROM a".into()),
        "count_by_value_and_window" => windowed("SELECT k, count(*) AS count FROM a GROUP BY k".into()),
        "reduce_by_key_and_window" => {
            windowed(reduce() + if params["dropZero"] == true { " HAVING sum(v) <> 0" } else { "" })
        }
        "window_join" => json!([
            {"name": "wa", "window": window("windowA"), "sql": "SELECT k, v FROM a"},
            {"name": "wb", "window": window("windowB"), "sql": "SELECT k, v FROM b"},
            {"name": "out", "sql": join("wa", "wb", "v")},
        ]),
        "update_state_by_key" => {
            let kept = if params["dropNonPositive"] == true { "v > 0" } else { "true" };
            let sql = format!("SELECT * FROM (SELECT k, sum(v) - {} AS v FROM {BY_KEY}) WHERE {kept}", params["decay"]);
            json!([{"name": "out", "state": {"key": ["k"], "schema": "k STRING, v BIGINT", "scope": "AllKeys"}, "sql": sql}])
        }
        "map_with_state" => map_with_state(params["dropNonPositive"] == true, params["output"] == "emitted"),
        other => panic!("unknown operator {other}"),
    }
}

/// A sum that restarts whenever it is not positive is the plain running sum, less the lowest that it has been.
fn map_with_state(drops: bool, emits: bool) -> Value {
    let in_order = "PARTITION BY k ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND";
    let lowest =
        if drops { format!("least(0, coalesce(min(run) OVER ({in_order} 1 PRECEDING), 0))") } else { "0".to_owned() };
    let running = format!(
        "(SELECT k, v, place, run - {lowest} AS w FROM (SELECT k, v, place, sum(v) OVER ({in_order} CURRENT ROW) AS run \
         FROM (SELECT k, v, _offset AS place FROM a UNION ALL SELECT k, v, -1 FROM state)))"
    );
    let last = "last_value(w ORDER BY place)";
    if !emits {
        let sql = format!("SELECT * FROM (SELECT k, {last} AS v FROM {running} GROUP BY k) WHERE v > 0 OR {}", !drops);
        return json!([{"name": "out", "state": {"key": ["k"], "schema": "k STRING, v BIGINT", "scope": "AllKeys"}, "sql": sql}]);
    }
    let carried = if drops { format!("greatest({last}, 0)") } else { last.to_owned() };
    json!([
        {
            "name": "sums",
            "state": {"key": ["k"], "schema": "k STRING, v BIGINT, emitted ARRAY<STRUCT<v: BIGINT, w: BIGINT>>"},
            "sql": format!(
                "SELECT k, {carried} AS v, array_agg(named_struct('v', v, 'w', w)) FILTER (WHERE place >= 0) AS emitted \
                 FROM {running} GROUP BY k"
            ),
        },
        {"name": "out", "sql": "SELECT k, record['v'] AS v, record['w'] AS w FROM (SELECT k, explode(emitted) AS record FROM sums)"},
    ])
}

/// Takes out the two accidents that the vectors' README lists.
fn expected(case: &Value) -> Value {
    let mut expected = case["expected"].clone();
    let params = &case["params"];
    for (index, rows) in expected.as_array_mut().unwrap().iter_mut().enumerate() {
        let Some(rows) = rows.as_array_mut() else { continue };
        if case["operator"] == "count_by_window" && rows.is_empty() {
            rows.push(json!({"count": 0}));
        }
        if params["inverse"] == true {
            let first = (index + 1).saturating_sub(params["window"].as_u64().unwrap() as usize);
            let window = &case["inputs"]["a"].as_array().unwrap()[first..=index];
            let is_in_window =
                |key: &Value| window.iter().flat_map(|batch| batch.as_array().unwrap()).any(|row| row["k"] == *key);
            rows.retain(|row| row["v"] != 0 || is_in_window(&row["k"]));
        }
    }
    expected
}

fn every_case_passes(readers: usize) {
    let files = all_files(&repository("tests/vectors/operators"));
    assert_eq!(files.len(), 51);
    for file in files {
        let case: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let mut spec = job(
            "k STRING, v BIGINT, _offset BIGINT",
            steps(case["operator"].as_str().unwrap(), &case["params"]),
            &["out"],
        );
        spec["tables"] =
            json!([{"name": "static", "file": {"path": "absent"}, "format": "Json", "schema": "k STRING, w BIGINT"}]);
        let tables = json!({"static": case["params"].get("static").unwrap_or(&json!([]))});
        let script = json!({"inputs": case["inputs"], "tables": tables, "expected": {"out": expected(&case)}});
        let ended = weir_test(&Project::new(spec), script, readers);
        let batches = case["expected"].as_array().unwrap().len();
        assert_eq!(
            ended.stderr,
            format!("passed: {batches} of {batches} results are as expected\n"),
            "{}",
            case["name"]
        );
    }
}

#[test]
fn every_case_passes_on_one_reader() {
    every_case_passes(1);
}

#[test]
fn every_case_passes_on_three_readers() {
    every_case_passes(3);
}
