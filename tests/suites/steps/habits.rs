//! SQL as someone who knows Spark writes it.

use serde_json::{Value, json};

use super::{job, weir_test};
use crate::support::{assert_contains, process::Project};

const SCHEMA: &str = "userId STRING, body STRING, at TIMESTAMP";

#[test]
fn sparks_functions_give_sparks_values() {
    let body = r#"{"a": {"z": 1.50, "b": "x \" y"}, "list": [{"n": 1}, {"n": 2}], "no": null, "two words": true}"#;
    let cases = [
        ("UPPER(`userId`)", json!("A  B|C")),
        ("split(userId, ' ')", json!(["a", "", "b|c"])),
        (r"split(userId, '\\s+')", json!(["a", "b|c"])),
        (r"split(userId, '\s+|\|')", json!(["a", "b", "c"])),
        ("split(userId, ' ', 2)", json!(["a", " b|c"])),
        ("split('añ' || userId, '', 3)", json!(["a", "ñ", "a  b|c"])),
        ("split('ab', '')", json!(["a", "b"])),
        ("split(',a,', ',')", json!(["", "a", ""])),
        ("split(NULL, ',')", Value::Null),
        (r"userId RLIKE '^a\\s' AND userId NOT RLIKE 'x'", json!(true)),
        ("get_json_object(body, '$.a.b')", json!("x \" y")),
        ("get_json_object(body, '$.a')", json!(r#"{"z":1.50,"b":"x \" y"}"#)),
        ("get_json_object(body, '$.list[1].n')", json!("2")),
        ("get_json_object(body, '$.list[*].n')", json!("[1,2]")),
        ("get_json_object(body, '$[''two words'']')", json!("true")),
        ("get_json_object(body, '$.no')", Value::Null),
        ("get_json_object(userId, '$.a')", Value::Null),
        ("date_format(at, 'yyyy-MM-dd''T''HH:mm:ss.SSS')", json!("2026-01-31T21:05:09.250")),
        ("date_format(at, 'EEE, d MMM yy h:mm a')", json!("Sat, 31 Jan 26 9:05 PM")),
        ("date_format(at, 'H ''o''''clock''')", json!("21 o'clock")),
        ("date_format(at, '%Y/%m')", json!("2026/01")),
        ("date_format(CAST(at AS DATE), 'yyyyMMdd')", json!("20260131")),
        ("to_timestamp('31/01/2026', 'dd/MM/yyyy')", json!("2026-01-31T00:00:00Z")),
        ("to_timestamp('2026013121', 'yyyyMMddHH')", json!("2026-01-31T21:00:00Z")),
        ("to_date('01.2026', 'MM.yyyy')", json!("2026-01-01")),
        ("from_unixtime(86400, 'yyyy-MM-dd HH')", json!("1970-01-02 00")),
        ("unix_timestamp('1970-01-02 00:01', 'yyyy-MM-dd HH:mm')", json!(86_460)),
    ];
    let columns: Vec<String> = cases.iter().enumerate().map(|(index, (sql, _))| format!("{sql} AS c{index}")).collect();
    let steps = json!([
        {"name": "out", "sql": format!("SELECT {} FROM a", columns.join(", "))},
        {"name": "flat", "sql": "SELECT explode(split(userId, ' +')) FROM a"},
    ]);
    let inputs = json!({"a": [[{"userId": "a  b|c", "body": body, "at": "2026-01-31T21:05:09.25Z"}]]});
    let lines =
        weir_test(&Project::new(job(SCHEMA, steps, &["out", "flat"])), json!({"inputs": inputs}), 2).expect(0).rows();
    for (index, (sql, expected)) in cases.iter().enumerate() {
        assert_eq!(&lines[0]["rows"][0][format!("c{index}")], expected, "{sql}");
    }
    assert_eq!(lines[1]["rows"], json!([{"col": "a"}, {"col": "b|c"}]));
}

#[test]
fn having_takes_a_name_for_the_column_inside_an_aggregate_and_for_the_alias_outside() {
    for from in ["a", "(SELECT k, v FROM a UNION ALL SELECT k, v FROM b)"] {
        let sql = format!("SELECT k, sum(v) AS v FROM {from} GROUP BY k HAVING v > 2 AND max(v) < 3");
        let rows = [("x", 2), ("x", 2), ("y", 2), ("z", 3)].map(|(k, v)| json!({"k": k, "v": v}));
        let case = json!({"inputs": {"a": [rows]}, "expected": {"out": [[{"k": "x", "v": 4}]]}});
        weir_test(&Project::new(job("k STRING, v INT", json!([{"name": "out", "sql": sql}]), &["out"])), case, 1)
            .expect(0);
    }
}

#[test]
fn what_would_be_misread_is_refused() {
    for (sql, expected) in [
        ("SELECT date_format(at, 'YYYY-ww') AS x FROM a", "`YYYY` has no exact match"),
        ("SELECT date_format(at, userId) AS x FROM a", "takes its pattern as a literal"),
        ("SELECT from_unixtime(1, 'yyyy QQQ') AS x FROM a", "`QQQ` has no exact match"),
        ("SELECT split(userId, '(?<=a)') AS x FROM a", "look-around"),
        ("SELECT get_json_object(body, 'a.b') AS x FROM a", "is not a JSON path"),
        (
            "SELECT w FROM a LATERAL VIEW explode(split(body, ' ')) t AS w",
            "write explode(…) AS name in the SELECT list",
        ),
    ] {
        let project = Project::new(job(SCHEMA, json!([{"name": "out", "sql": sql}]), &["out"]));
        assert_contains(&project.weir(&["validate", "job.yaml"]).expect(2).stderr, expected);
    }
}

#[test]
fn a_query_that_fails_on_a_row_names_its_own_step_and_the_value() {
    let steps = json!([
        {"name": "first", "sql": "SELECT userId FROM a"},
        {"name": "parsed", "sql": "SELECT CAST(userId AS INT) AS id FROM first"},
        {"name": "out", "window": {"length": "1s"}, "sql": "SELECT sum(id) AS total FROM parsed"},
    ]);
    let case = json!({"inputs": {"a": [[{"userId": "7"}], [{"userId": "seven"}]]}});
    for readers in [1, 2] {
        let stderr =
            weir_test(&Project::new(job(SCHEMA, steps.clone(), &["out"])), case.clone(), readers).expect(1).stderr;
        ["batch 2: step parsed: ", "'seven'", "try_cast"].iter().for_each(|part| assert_contains(&stderr, part));
    }
}
