//! Values that DataFusion alone would compare, simplify or slide over wrongly.

use serde_json::{Value, json};

use super::{Input, run, sorted};

fn check(schema: &'static str, rows: Value, cases: &[(&str, Value)]) {
    let input = Input { schema, a: serde_json::from_value(rows).unwrap(), ..Input::default() };
    let queries: Vec<&str> = cases.iter().map(|(sql, _)| *sql).collect();
    for readers in [1, 3] {
        for ((sql, values), rows) in cases.iter().zip(run(&input, &queries, readers).unwrap()) {
            let expected = values.as_array().unwrap().iter().map(|value| json!({"r": value})).collect();
            assert_eq!(rows, sorted(expected), "{sql}, on {readers} readers");
        }
    }
}

#[test]
fn no_simplification_changes_a_value() {
    let rows = json!([
        {"x": 1, "y": 1, "price": 1.2, "s": "a\\b", "t": "2026-01-01T00:30:00Z"},
        {"x": 5_000_000_000_i64, "price": 2, "s": "ab"},
        {"y": 2, "price": 3.5},
    ]);
    check(
        "x BIGINT, y BIGINT, price DECIMAL(9,2) NOT NULL, s STRING, t TIMESTAMP",
        rows,
        &[
            ("SELECT x AS r FROM a WHERE x IN (1, 2) AND x IN (y, 4)", json!([1])),
            ("SELECT x AS r FROM (SELECT * FROM a WHERE x IN (1, 2)) WHERE x NOT IN (y, 4)", json!([])),
            ("SELECT x AS r FROM a WHERE x IN (1, 2, 3, 4) AND x NOT IN (2, NULL, 7, 8)", json!([])),
            ("SELECT count(*) AS r FROM a WHERE x NOT IN (1, 2) OR x NOT IN (3, 4)", json!([2])),
            ("SELECT (x = 1 OR x = 2) AND (x = 3 OR x = 4) AS r FROM a", json!([false, false, null])),
            ("SELECT count(*) AS r FROM a WHERE NOT (x IN (1, 2) AND x IN (3, 4))", json!([2])),
            ("SELECT x AS r FROM a WHERE CAST(price AS INT) = 1", json!([1])),
            ("SELECT x AS r FROM a WHERE CAST(price AS BIGINT) IN (1, 5, 6, 7)", json!([1])),
            ("SELECT try_cast(x AS INT) > 0 AS r FROM a", json!([true, null, null])),
            ("SELECT CAST(price % 1 * 10 AS INT) AS r FROM a", json!([2, 0, 5])),
            ("SELECT s RLIKE '.*' AS r FROM a", json!([true, true, null])),
            (r"SELECT s ~ 'a\\b' AS r FROM a", json!([true, false, null])),
            ("SELECT x AS r FROM a WHERE t AT TIME ZONE '+01:00' < '2026-01-01T00:00:00Z'", json!([1])),
        ],
    );
}

#[test]
fn the_zeros_are_equal_and_every_nan_is_greater_than_any_number() {
    let rows = json!([
        {"k": 1, "x": 100}, {"k": 1, "x": "NaN"}, {"k": 1, "x": 2},
        {"k": 2, "x": "-Infinity"}, {"k": 3, "x": "Infinity"}, {"k": 4, "x": 0.2}, {"k": 4, "x": -0.2},
    ]);
    check(
        "k INT, x DOUBLE",
        rows,
        &[
            ("SELECT max(x) AS r FROM a GROUP BY k", json!(["NaN", "-Infinity", "Infinity", 0.2])),
            ("SELECT min(x) AS r FROM a GROUP BY k", json!([2.0, "-Infinity", "Infinity", -0.2])),
            ("SELECT max(CAST(x AS FLOAT)) AS r FROM a WHERE k = 1 GROUP BY k", json!(["NaN"])),
            ("SELECT max(x - x) AS r FROM a WHERE k > 2", json!(["NaN"])),
            ("SELECT k AS r FROM a WHERE x - x < 0", json!([])),
            ("SELECT greatest(x - x, 1) AS r FROM a WHERE k = 3", json!(["NaN"])),
            ("SELECT k AS r FROM a WHERE k > 2 ORDER BY x - x LIMIT 1", json!([4])),
            ("SELECT count(*) AS r FROM a GROUP BY x - x", json!([3, 4])),
            ("SELECT count(DISTINCT round(x)) AS r FROM a WHERE k = 4", json!([1])),
            ("SELECT count(*) AS r FROM a WHERE round(x) IN (0, 1, 3, 4)", json!([2])),
            ("SELECT count(*) OVER (PARTITION BY round(x)) AS r FROM a WHERE k = 4", json!([2, 2])),
        ],
    );
}

#[test]
fn intervals_compare_by_their_length_everywhere() {
    check(
        "b TIMESTAMP, e TIMESTAMP",
        json!([{"b": "2026-01-01T00:00:00Z", "e": "2026-01-03T00:00:00Z"}, {}]),
        &[
            ("SELECT least(e - b, INTERVAL '1 day') = INTERVAL '1 day' AS r FROM a", json!([true, true])),
            ("SELECT greatest(e - b, INTERVAL '1 day') = INTERVAL '2 days' AS r FROM a", json!([true, false])),
            ("SELECT e - b IN (INTERVAL '2 days') AS r FROM a", json!([true, null])),
            ("SELECT CASE e - b WHEN INTERVAL '2 days' THEN 1 ELSE 0 END AS r FROM a", json!([1, 0])),
            ("SELECT nullif(e - b, INTERVAL '2 days') IS NULL AS r FROM a", json!([true, true])),
        ],
    );
}

#[test]
fn a_row_that_has_left_a_frame_leaves_no_trace() {
    let values = [json!("NaN"), json!(1e17), json!(1), json!(1), json!(1), Value::Null, Value::Null];
    let over = |call: &str| format!("SELECT {call} OVER (ORDER BY i ROWS 1 PRECEDING) AS r FROM a");
    check(
        "i INT, x DOUBLE",
        values.iter().zip(0..).map(|(x, i)| json!({"i": i, "x": x})).collect(),
        &[
            (&over("sum(x)"), json!(["NaN", "NaN", 1e17, 2.0, 2.0, 1.0, null])),
            (&over("avg(x)"), json!(["NaN", "NaN", 5e16, 1.0, 1.0, 1.0, null])),
            (&over("var_pop(x) FILTER (WHERE i > 0)"), json!([null, 0.0, 2.5e33, 0.0, 0.0, 0.0, null])),
            (
                "SELECT sum(x) OVER (ORDER BY i DESC ROWS UNBOUNDED PRECEDING) AS r \
                 FROM (SELECT i, x, rank() OVER (ORDER BY i) AS place FROM a) WHERE place > 0",
                json!(["NaN", 1e17, 3.0, 2.0, 1.0, null, null]),
            ),
            (&over("bool_and(x > 1)"), json!([true, true, false, false, false, false, null])),
            (&over("bit_xor(CASE WHEN i < 2 THEN i + 1 END)"), json!([1, 3, 2, null, null, null, null])),
            (&over("string_agg(CAST(i AS STRING), '')"), json!(["0", "01", "12", "23", "34", "45", "56"])),
        ],
    );
}
