//! Queries that DataFusion alone answers wrongly, each with its right rows or its refusal.

use serde_json::{Value, json};

use super::{Input, run, sorted};
use crate::{
    steps::{job, weir_test},
    support::{assert_contains, process::Project},
};

fn input() -> Input {
    let a = json!([{"i": 1, "v": 1, "gone": true}, {"i": 2, "v": 1, "gone": false}, {"i": 3, "v": 5}, {"i": 4}]);
    Input { schema: "i INT, v BIGINT, gone BOOLEAN", a: serde_json::from_value(a).unwrap(), ..Input::default() }
}

#[test]
fn each_query_gives_sqls_answer_on_any_number_of_readers() {
    let cases = [
        ("SELECT last_value(v) IGNORE NULLS OVER (ORDER BY i) AS r FROM a", json!([1, 1, 5, 5])),
        ("SELECT lag(v) IGNORE NULLS OVER (ORDER BY i DESC) AS r FROM a", json!([null, null, 5, 1])),
        ("SELECT count(*) FILTER (WHERE v > 1) OVER (ORDER BY i) AS r FROM a", json!([0, 0, 1, 1])),
        ("SELECT sum(DISTINCT v) OVER (ORDER BY i ROWS 1 PRECEDING) AS r FROM a", json!([1, 1, 6, 5])),
        ("SELECT count(*) AS r FROM a GROUP BY v WITH ROLLUP", json!([2, 1, 1, 4])),
        ("SELECT n AS r FROM (SELECT v, count(*) AS n FROM a GROUP BY 1 WITH CUBE)", json!([2, 1, 1, 4])),
        ("SELECT count(*) AS r FROM a GROUP BY v, i GROUPING SETS ((v), ())", json!([2, 1, 1, 4])),
        ("SELECT i AS r FROM a WHERE gone IS DISTINCT FROM true AND i > 2", json!([3, 4])),
        ("SELECT i AS r FROM a WHERE i > 2 AND NOT v IS NOT DISTINCT FROM 5 OR i = 1", json!([1, 4])),
        ("SELECT i AS r FROM a WHERE gone IS DISTINCT FROM (true AND i > 2)", json!([1, 3, 4])),
        ("SELECT i AS r FROM a WHERE v >= ALL (SELECT v FROM a WHERE v IS NOT NULL)", json!([3])),
        ("SELECT i AS r FROM a WHERE v > ANY (SELECT v FROM a WHERE v = 1)", json!([3])),
        ("SELECT v > ALL (SELECT v FROM b) AS r FROM a", json!([true, true, true, true])),
        ("SELECT i IN (SELECT v FROM a) AS r FROM a", json!([true, null, null, null])),
        ("SELECT i AS r FROM a WHERE i = 0 OR v NOT IN (SELECT v FROM a WHERE v > 3)", json!([1, 2])),
        ("SELECT i AS r FROM a WHERE 0 IN (SELECT count(*) FROM a AS x WHERE x.v = a.i)", json!([2, 3, 4])),
        ("SELECT (SELECT v FROM a WHERE i = 3) AS r FROM a", json!([5, 5, 5, 5])),
        ("SELECT v AS r FROM a EXCEPT ALL SELECT v FROM a WHERE i = 1", json!([1, 5, null])),
        ("SELECT v AS r FROM a INTERSECT ALL SELECT v FROM a WHERE i <> 2", json!([1, 5, null])),
        ("SELECT (SELECT 1 FROM b LIMIT 1) IS NULL AS r FROM a WHERE i = 1", json!([true])),
        ("SELECT (SELECT count(*) + a.i FROM a AS x WHERE x.i / 2 = a.v) AS r FROM a", json!([3, 4, 3, 4])),
        (
            "SELECT (SELECT count(*) FROM a AS x WHERE x.v = a.i HAVING count(*) < 2) AS r FROM a",
            json!([null, 0, 0, 0]),
        ),
        ("SELECT row_number() OVER (PARTITION BY v ORDER BY i) AS r FROM a WHERE v = 1", json!([1, 2])),
        (
            "SELECT * FROM (SELECT i AS r FROM a) AS y LEFT JOIN (SELECT v AS r FROM a) AS x USING (r)",
            json!([1, 1, 2, 3, 4]),
        ),
        ("SELECT r FROM (SELECT i AS r FROM a) RIGHT JOIN (SELECT v AS r FROM a) USING (r)", json!([1, 1, 5, null])),
        ("SELECT r FROM (SELECT i AS r FROM a) FULL JOIN (SELECT v AS r FROM a) USING (r) WHERE r > 3", json!([4, 5])),
        ("SELECT sum(i) OVER (w ORDER BY i) AS r FROM a WINDOW w AS (PARTITION BY v)", json!([1, 3, 3, 4])),
        (
            "SELECT count(*) AS r FROM (SELECT 7 AS c FROM a UNION ALL SELECT 7 FROM a) GROUP BY ROLLUP (c)",
            json!([8, 8]),
        ),
        ("SELECT row_number() OVER (PARTITION BY i, v ORDER BY gone) AS r FROM a WHERE i = v", json!([1])),
        ("SELECT count(DISTINCT v, i / 3) AS r FROM a", json!([2])),
        ("SELECT count(DISTINCT v, gone) * 10 + count(DISTINCT i) AS r FROM a", json!([24])),
        // Only the total has to fit.
        ("SELECT sum(CASE WHEN i < 3 THEN 1 ELSE -1 END * 9223372036854775807) AS r FROM a", json!([0])),
        (
            "SELECT CASE WHEN i = 1 THEN i * 9223372036854775807 END IS NULL AS r FROM a",
            json!([false, true, true, true]),
        ),
    ];
    let queries: Vec<&str> = cases.iter().map(|(sql, _)| *sql).collect();
    for readers in [1, 3] {
        // A job may have only so many sinks.
        let answers = queries.chunks(20).flat_map(|queries| run(&input(), queries, readers).unwrap());
        for ((sql, values), rows) in cases.iter().zip(answers) {
            let expected = values.as_array().unwrap().iter().map(|value| json!({"r": value})).collect();
            assert_eq!(rows, sorted(expected), "{sql}, on {readers} readers");
        }
    }
}

#[test]
fn what_has_no_right_answer_is_an_error_that_says_why() {
    let digits = |first: &str| format!("CAST('{first}{}' AS DECIMAL(38,0))", "0".repeat(37));
    for (sql, expected) in [
        (
            "SELECT i * CAST(2000000000 AS INT) AS r FROM a WHERE i < 3",
            "step q0: overflow: 2 * 2000000000 does not fit INT; CAST a",
        ),
        ("SELECT v + 9223372036854775807 AS r FROM a", "does not fit BIGINT"),
        ("SELECT - (-9223372036854775807 - v) AS r FROM a WHERE v = 1", "does not fit BIGINT"),
        ("SELECT 9223372036854775807 + 1 AS r FROM a", "does not fit BIGINT"),
        ("SELECT rank() OVER (ORDER BY v) - row_number() OVER (ORDER BY v) AS r FROM a", "an unsigned BIGINT"),
        ("SELECT sum(9223372036854775807 - i) AS r FROM a", "a sum does not fit BIGINT"),
        ("SELECT sum(DISTINCT 9223372036854775807 - i) AS r FROM a GROUP BY v", "a sum does not fit BIGINT"),
        ("SELECT sum(9223372036854775807 - i) OVER (ORDER BY i) AS r FROM a", "a sum does not fit BIGINT"),
        (&format!("SELECT sum({} + i) AS r FROM a", digits("9")), "a sum does not fit DECIMAL(38,0)"),
        (&format!("SELECT {} * i AS r FROM a", digits("3")), "a result does not fit DECIMAL(38,0)"),
        ("SELECT (SELECT v FROM a) AS r FROM a", "stands for one value gave 4 rows"),
        ("SELECT i FROM a TABLESAMPLE (10 PERCENT)", "has TABLESAMPLE, which weir cannot run; write WHERE random()"),
        ("SELECT count(DISTINCT *) AS r FROM a", "has DISTINCT * in count, which weir cannot run; list the columns"),
        ("SELECT count(DISTINCT a.*) OVER () AS r FROM a", "has DISTINCT * in count"),
        ("SELECT abs(sum(i)) OVER () AS r FROM a", "has FILTER or OVER after abs"),
        ("SELECT * FROM a NATURAL FULL JOIN b", "write USING (key)"),
        ("SELECT a.i FROM a FULL JOIN b USING (i) JOIN a AS c USING (i)", "write ON, and select coalesce"),
        (
            "SELECT n FROM a, LATERAL (SELECT rank() OVER (ORDER BY i) AS n FROM b WHERE b.v = a.v) AS t",
            "beneath a window",
        ),
        ("SELECT (SELECT count(*) FROM b WHERE b.v < a.v) AS r FROM a", "by more than equalities; write a LEFT JOIN"),
        ("SELECT i FROM a PREWHERE i > 1", "write WHERE"),
        ("SELECT v FROM a GROUP BY v WITH TOTALS", "write GROUP BY GROUPING SETS"),
        (
            "SELECT i FROM a WHERE 1 IN (SELECT row_number() OVER (ORDER BY i) FROM a AS x WHERE x.v = a.v)",
            "refers to the outer row beneath a window function; write it as a join",
        ),
        ("SELECT i FROM a WHERE EXISTS (SELECT 1 FROM a AS x WHERE x.v = a.v LIMIT 1 OFFSET 1)", "beneath LIMIT"),
    ] {
        for readers in [1, 3] {
            assert_contains(&run(&input(), &[sql], readers).expect_err(sql), expected);
        }
    }
}

#[test]
fn a_sum_that_overflows_over_batches_stops_a_window_and_keyed_state() {
    let union = "SELECT k, sum(v) AS v FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k";
    let total = "SELECT k, sum(v) AS v FROM a GROUP BY k";
    for step in [
        json!({"name": "out", "window": {"length": "2s"}, "sql": total}),
        json!({"name": "out", "window": {"length": "60s", "slide": "1s"}, "sql": total}),
        json!({"name": "out", "state": {"key": ["k"], "schema": "k STRING, v BIGINT"}, "sql": union}),
    ] {
        let project = Project::new(job("k STRING, v BIGINT", json!([step]), &["out"]));
        let case = json!({"inputs": {"a": [[{"k": "x", "v": i64::MAX}], [{"k": "x", "v": 1}]]}});
        assert_contains(
            &weir_test(&project, case, 2).expect(1).stderr,
            "batch 2: step out: overflow: a sum does not fit",
        );
    }
}

#[test]
fn what_a_subquery_reads_is_computed_once() {
    let steps = json!([
        {"name": "drawn", "sql": "SELECT random() AS luck FROM a"},
        {"name": "out", "sql": "SELECT 0.5 > ANY (SELECT CASE WHEN luck < 0.5 THEN luck END FROM drawn) AS r"},
    ]);
    // The one value is either below a half or null. Only two draws could give false.
    let case = json!({"inputs": {"a": vec![[json!({})]; 40]}});
    let batches = weir_test(&Project::new(job("v INT", steps, &["out"])), case, 1).expect(0).rows();
    let answers: Vec<&Value> = batches.iter().map(|batch| &batch["rows"][0]["r"]).collect();
    assert!(answers.len() == 40 && !answers.contains(&&json!(false)), "{answers:?}");
}

#[test]
fn long_chains_of_steps_and_of_operators_reach_the_readers() {
    let mut queries = vec![format!("SELECT i, {} AS v FROM a", ["i"; 200].join(" + "))];
    for step in 0..40 {
        let shape =
            ["SELECT i, sum(v) AS v FROM LAST GROUP BY i", "SELECT i, v + 1 AS v FROM LAST WHERE i > 3"][step % 2];
        queries.push(shape.replace("LAST", &format!("q{step}")));
    }
    let steps: Value =
        queries.iter().enumerate().map(|(step, sql)| json!({"name": format!("q{step}"), "sql": sql})).collect();
    let case = json!({"inputs": {"a": [input().a]}, "expected": {"q40": [[{"i": 4, "v": 820}]]}});
    weir_test(&Project::new(job(input().schema, steps, &["q40"])), case, 2).expect(0);
}

#[test]
fn a_call_that_would_fail_every_row_is_refused_in_plain_words() {
    for call in [
        "date_part('fortnight', to_timestamp(v))",
        "date_trunc('fortnight', to_timestamp(v))",
        "regexp_replace(CAST(v AS STRING), '(', '')",
        "split_part(CAST(v AS STRING), ',', 0)",
        "digest(CAST(v AS STRING), 'rot13')",
        "approx_percentile_cont(v, 2)",
        "CAST(v AS money)",
        "sum(CAST(v AS STRING))",
        "avg(to_timestamp(v)) OVER ()",
        "round(v > 1)",
        "date_trunc(1, to_timestamp(v))",
    ] {
        let refusal = run(&input(), &[format!("SELECT {call} AS r FROM a")], 1).unwrap_err();
        assert_contains(&refusal, "spec.steps[0].sql: ");
        assert!(![" { ", "Internal", "truncate_time"].iter().any(|inner| refusal.contains(inner)), "{refusal}");
    }
}
