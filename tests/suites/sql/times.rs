//! The years 1 to 9999, and times beside numbers, intervals and zones.

use serde_json::{Value, json};

use super::{Input, duckdb, run};
use crate::{
    steps::{job, weir_test},
    support::{assert_contains, process::Project},
};

const SCHEMA: &str = "t TIMESTAMP, s STRING, n BIGINT";
const FAR: &str = "9999-12-31T23:59:59.999999Z";

fn one_row(t: &str, n: i64) -> Input {
    Input { schema: SCHEMA, a: vec![json!({"t": t, "s": t, "n": n})], ..Input::default() }
}

fn values(input: &Input, expressions: &[&str]) -> Vec<Value> {
    let queries: Vec<String> =
        expressions.iter().map(|expression| format!("SELECT {expression} AS r FROM a")).collect();
    let answers = run(input, &queries, 1).unwrap();
    answers.iter().map(|rows| serde_json::from_str::<Value>(&rows[0]).unwrap()["r"].take()).collect()
}

#[track_caller]
fn assert_values(input: &Input, cases: &[(&str, Value)]) {
    let expressions: Vec<&str> = cases.iter().map(|(expression, _)| *expression).collect();
    for ((expression, expected), value) in cases.iter().zip(values(input, &expressions)) {
        assert_eq!(&value, expected, "{expression}");
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn times_of_every_year_give_duckdbs_values() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut times = vec!["0001-01-01 00:00:00".to_owned(), "9999-12-31 23:59:59.999999".to_owned()];
    times.extend((0..200).map(|_| {
        let year = random.u32(1..=9_999);
        let month = random.u8(1..=12);
        let day = random.u8(1..=28);
        format!("{year:04}-{month:02}-{day:02} {:02}:{:02}:07.000123", random.u8(..24), random.u8(..60))
    }));
    let rows = times.iter().map(|time| json!({"t": time, "s": time})).chain([json!({})]);
    let input = Input { schema: SCHEMA, a: rows.collect(), ..Input::default() };

    let same = |expression: &str| (expression.to_owned(), expression.to_owned());
    let spelled = |weir: &str, duckdb: &str| (weir.to_owned(), duckdb.to_owned());
    let mut times = vec![
        same("CAST(s AS TIMESTAMP)"),
        same("try_cast(s AS TIMESTAMP)"),
        same("CAST(CAST(t AS DATE) AS TIMESTAMP)"),
        same("CAST(t AS DATE) + TIME '01:02:03'"),
        same("coalesce(t, TIMESTAMP '9999-12-31 00:00:00')"),
        same("least(t, TIMESTAMP '0500-01-01 00:00:00')"),
        same("CASE WHEN t < '1500-01-01' THEN t + INTERVAL '1 month' ELSE t - INTERVAL '25 hours' END"),
        same("max(CAST(s AS TIMESTAMP)) OVER (ORDER BY t RANGE INTERVAL '20 years' PRECEDING)"),
        same("(SELECT max(CAST(x.s AS TIMESTAMP)) FROM a AS x WHERE CAST(x.s AS TIMESTAMP) = a.t)"),
        same("[t, TIMESTAMP '0001-01-01 00:00:00'][1]"),
        spelled("to_timestamp(s)", "t"),
        spelled("to_timestamp_micros(s)", "t"),
        spelled("to_timestamp(substr(s, 1, 16), 'yyyy-MM-dd HH:mm')", "date_trunc('minute', t)"),
        spelled("CAST(to_unixtime(substr(s, 1, 19)) AS TIMESTAMP)", "date_trunc('second', t)"),
        spelled("date_bin(INTERVAL '7 minutes', t)", "time_bucket(INTERVAL '7 minutes', t, TIMESTAMP '1970-01-01')"),
        spelled("date_bin('3 months', t, '0001-01-01')", "time_bucket(INTERVAL '3 months', t, TIMESTAMP '0001-01-01')"),
    ];
    times.extend(
        ["year", "quarter", "month", "week", "day", "hour"].map(|unit| same(&format!("date_trunc('{unit}', t)"))),
    );
    let as_text =
        |function: &str, time: &str, fraction: &str| format!("{function}({time}, '%Y-%m-%d %H:%M:%S.{fraction}')");
    let mut expressions: Vec<(String, String)> = times
        .iter()
        .map(|(weir, duckdb)| (as_text("to_char", weir, "%6f"), as_text("strftime", duckdb, "%f")))
        .collect();
    expressions.extend([
        same("t = '9999-12-31 23:59:59.999999'"),
        same("t IN ('0001-01-01 00:00:00', '9000-01-01 00:00:00')"),
        same("t BETWEEN DATE '0800-01-01' AND DATE '5000-01-01'"),
        same("t - TIMESTAMP '5000-01-01 00:00:00' > INTERVAL '100000 days'"),
        same("extract(year FROM t) * 100 + extract(dow FROM t)"),
        same("CAST(floor(extract(epoch FROM date_trunc('day', t) - TIMESTAMP '2000-01-01 00:00:00')) AS BIGINT)"),
        spelled("t > now()", "t > TIMESTAMP '1970-01-01 00:00:01'"),
    ]);
    let query = |expression: &String| format!("SELECT s, {expression} AS r FROM a");
    let (weir, in_duckdb): (Vec<String>, Vec<String>) =
        expressions.iter().map(|(weir, duckdb)| (query(weir), query(duckdb))).unzip();
    let expected = duckdb::answers(&input, &in_duckdb);
    for ((sql, rows), expected) in weir.iter().zip(run(&input, &weir, 3).unwrap()).zip(expected) {
        assert_eq!(rows.len(), expected.len(), "{sql}");
        assert_eq!(rows.iter().zip(&expected).find(|(row, expected)| row != expected), None, "{sql}");
    }
}

#[test]
fn a_number_is_seconds_whatever_its_type() {
    let input = one_row(FAR, 1_772_359_200);
    let mut expressions = Vec::new();
    for number in ["n", "CAST(n AS INT)", "CAST(n AS DOUBLE)", "CAST(n AS DECIMAL(20,2))", "1772359200"] {
        let forms = ["CAST(N AS TIMESTAMP)", "try_cast(N AS TIMESTAMP)", "CAST(N AS TIMESTAMP(3))", "to_timestamp(N)"];
        expressions.extend(forms.map(|form| form.replace('N', number)));
    }
    let cases: Vec<(&str, Value)> =
        expressions.iter().map(|sql| (sql.as_str(), json!("2026-03-01T10:00:00Z"))).collect();
    assert_values(&input, &cases);
    assert_values(
        &input,
        &[
            ("CAST(n + 0.25 AS TIMESTAMP)", json!("2026-03-01T10:00:00.250Z")),
            ("try_cast(n * 1000 AS TIMESTAMP)", Value::Null),
            ("try_cast(CAST('NaN' AS DOUBLE) AS TIMESTAMP)", Value::Null),
        ],
    );
    let failure = run(&input, &["SELECT to_timestamp(n * 1000) AS r FROM a"], 1).unwrap_err();
    assert_contains(
        &failure,
        "1772359200000 seconds are outside the years 1 to 9999; for another unit, call to_timestamp_millis",
    );
}

#[test]
fn a_time_out_of_a_functions_reach_is_never_null() {
    let series = "generate_series(t, t + INTERVAL '1 hour', INTERVAL '1 hour')";
    let before_1970 = one_row("1969-12-31T23:59:59.5Z", 0);
    assert_values(
        &before_1970,
        &[(series, json!(["1969-12-31T23:59:59.500Z", "1970-01-01T00:59:59.500Z"])), ("unix_timestamp(t)", json!(-1))],
    );
    assert_contains(&run(&one_row(FAR, 0), &[format!("SELECT {series} AS r FROM a")], 1).unwrap_err(), "step q0: ");
}

#[test]
fn a_time_is_the_number_that_it_was_in_the_first_release() {
    let input = one_row("1970-01-01T00:00:02Z", 0);
    assert_values(
        &input,
        &[
            ("CAST(t AS BIGINT)", json!(2_000_000)),
            ("CAST(CAST(s AS TIMESTAMP) AS BIGINT)", json!(2_000_000_000)),
            ("CAST(batch_time() AS BIGINT)", json!(1_000_000_000)),
            ("CAST(t - now() AS BIGINT)", json!(1_000_000_000)),
        ],
    );
    let across_steps = run(&input, &["SELECT to_timestamp(s) AS t FROM a", "SELECT CAST(t AS BIGINT) AS r FROM q0"], 2);
    assert_eq!(across_steps.unwrap()[1], [r#"{"r":2000000000}"#]);
}

#[test]
fn a_job_that_asks_for_nanoseconds_keeps_them() {
    let input = one_row(FAR, 1_000_000_001);
    assert_values(&input, &[("to_timestamp_nanos(n)", json!("1970-01-01T00:00:01.000000001Z"))]);
    assert_values(
        &input,
        &[("CAST('1970-01-01 00:00:00.000000007' AS TIMESTAMP(9))", json!("1970-01-01T00:00:00.000000007Z"))],
    );
}

#[test]
fn intervals_compare_by_their_length() {
    assert_values(
        &one_row("1970-01-03T00:00:01Z", 0),
        &[
            ("t - now() > INTERVAL '1 day'", json!(true)),
            ("t - now() = INTERVAL '2 days'", json!(true)),
            ("t - now() BETWEEN INTERVAL '1 day' AND INTERVAL '1 month'", json!(true)),
            ("INTERVAL '25 hours' < INTERVAL '1 day'", json!(false)),
        ],
    );
}

#[test]
fn zones_convert_through_changes_of_summer_time() {
    assert_values(
        &one_row("2026-03-27T23:30:00Z", 0),
        &[
            ("from_utc_timestamp(t, 'Europe/Berlin')", json!("2026-03-28T00:30:00Z")),
            ("from_utc_timestamp(t + INTERVAL '2 days', 'Europe/Berlin')", json!("2026-03-30T01:30:00Z")),
            ("from_utc_timestamp(s, '-05:00')", json!("2026-03-27T18:30:00Z")),
            ("from_utc_timestamp(t, NULL)", Value::Null),
            // The clock shows the first time twice, and the second never.
            ("to_utc_timestamp(TIMESTAMP '2026-11-01 01:30:00', 'America/New_York')", json!("2026-11-01T05:30:00Z")),
            ("to_utc_timestamp(TIMESTAMP '2026-03-08 02:30:00', 'America/New_York')", json!("2026-03-08T07:30:00Z")),
        ],
    );
}

#[test]
fn far_times_pass_through_steps_windows_and_keyed_state() {
    let latest = "SELECT k, max(t) AS t FROM (SELECT k, t FROM parsed UNION ALL SELECT k, t FROM state) GROUP BY k";
    let steps = json!([
        {"name": "parsed", "sql": "SELECT 'x' AS k, coalesce(CAST(s AS TIMESTAMP), now()) AS t FROM a"},
        {"name": "span", "window": {"length": "2s"}, "sql": "SELECT min(t) AS first, max(t) AS last FROM parsed"},
        {"name": "kept", "window": {"length": "2s"}, "sql": "SELECT array_agg(t ORDER BY t) AS all FROM parsed"},
        {"name": "latest", "state": {"key": ["k"], "schema": "k STRING, t TIMESTAMP"}, "sql": latest},
    ]);
    let first = "0001-01-01T00:00:00Z";
    let case = json!({
        "inputs": {"a": [[{"s": FAR}], [{"s": first}]]},
        "expected": {
            "span": [null, [{"first": first, "last": FAR}]],
            "kept": [null, [{"all": [first, FAR]}]],
            "latest": [[{"k": "x", "t": FAR}], [{"k": "x", "t": FAR}]],
        },
    });
    weir_test(&Project::new(job(SCHEMA, steps, &["span", "kept", "latest"])), case, 2).expect(0);
}
