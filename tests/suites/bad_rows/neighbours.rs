//! A bad row's neighbours give the same result as if it had never come.

use serde_json::{Value, json};

use super::{job, letters, project, sorted, sql, with_dead_letter};
use crate::support::{assert_contains, ids};

const ROWS: i64 = 9_000;

fn is_bad(id: i64) -> bool {
    id % 97 == 0 || (4_000..4_003).contains(&id)
}

/// A bad one has 0 in `x`, no number in `s`, and one tag of two that is no number.
fn row(id: i64) -> Value {
    let time = format!("2026-01-01T00:{:02}:{:02}Z", id / 600, id / 10 % 60);
    let mut row = json!({"id": id, "k": format!("k{}", id % 5), "x": id % 7 + 1, "s": id.to_string(), "tags": ["1", "2"], "t": time});
    if is_bad(id) {
        row["x"] = json!(0);
        row["s"] = json!("none");
        row["tags"][1] = json!("two");
    } else if id % 50 == 1 {
        row["x"] = Value::Null;
    }
    row
}

/// `step` is the one that fails.
#[track_caller]
fn check(steps: Value, step: &str) {
    let (bad, good): (Vec<Value>, Vec<Value>) = (0..ROWS).map(row).partition(|row| is_bad(row["id"].as_i64().unwrap()));
    let expected = sorted(project(job(steps.clone()), &good).run_to_end(&[]).expect(0).rows());
    assert!(!expected.is_empty());
    for readers in ["1", "3"] {
        let project = project(with_dead_letter(job(steps.clone())), &(0..ROWS).map(row).collect::<Vec<_>>());
        let ended = project.run_to_end(&["--readers", readers]).expect(0);
        assert!(sorted(ended.rows()) == expected, "on {readers} readers, the rows differ: {steps}");
        assert_contains(&ended.stderr, &format!("step {step}: failed on "));

        let input = std::fs::read_to_string(project.path("in.jsonl")).unwrap();
        let mut ids = Vec::new();
        for letter in letters(&project) {
            assert_eq!(letter["origin"], step, "{steps}");
            ids.push(letter["payload"]["id"].clone());
            // Rows that a step has stored are no longer records.
            if steps.as_array().unwrap().iter().all(|step| step["state"]["eventTime"].is_null()) {
                let offset: usize = letter["position"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
                assert_eq!(input[offset..].lines().next().unwrap(), letter["payload"].to_string());
            }
        }
        assert_eq!(
            sorted(ids),
            sorted(bad.iter().map(|row| row["id"].clone()).collect()),
            "on {readers} readers: {steps}"
        );
    }
}

#[test]
fn in_plain_steps() {
    check(sql("SELECT id, 100 / x AS q, CAST(s AS INT) AS n FROM a ORDER BY id"), "out");
    check(sql("SELECT id FROM a WHERE 9223372036854775807 - x + 1 > 0"), "out");
    check(sql("SELECT a.id, 100 / x * coalesce(weight, 1) AS q FROM a LEFT JOIN names USING (k)"), "out");
    check(sql("SELECT id, CAST(tags AS ARRAY<INT>) AS numbers FROM a"), "out");
    let chain = json!([
        {"name": "first", "sql": "SELECT id, s FROM a WHERE id >= 0"},
        {"name": "parsed", "sql": "SELECT id, CAST(s AS BIGINT) AS n FROM first"},
        {"name": "out", "sql": "SELECT count(*) AS rows, sum(n) AS total FROM parsed HAVING count(*) > 0"},
    ]);
    check(chain, "parsed");
}

#[test]
fn beneath_aggregates() {
    check(
        sql("SELECT k, count(*) AS n, sum(100 / x) AS total, count(DISTINCT 100 % x) AS kinds FROM a GROUP BY k"),
        "out",
    );
    check(
        sql("SELECT CAST(s AS INT) % 3 AS rest, k, count(*) AS n FROM a GROUP BY ROLLUP (CAST(s AS INT) % 3, k) \
             HAVING count(*) > 0"),
        "out",
    );
}

#[test]
fn where_rows_depend_on_each_other() {
    check(sql("SELECT id, 100 / x AS q, row_number() OVER (PARTITION BY k ORDER BY id) AS n FROM a"), "out");
    check(sql("SELECT id, CAST(tag AS INT) AS n FROM (SELECT id, explode(tags) AS tag FROM a)"), "out");
    check(sql("SELECT id, 100 / x AS q, (SELECT count(*) FROM a) AS n FROM a"), "out");
}

#[test]
fn in_windows() {
    let window = json!({"length": "4m", "slide": "2m", "eventTime": "t"});
    let text = "SELECT k, window_end() AS at, count(*) AS n, sum(100 / x) AS total FROM a GROUP BY k";
    check(json!([{"name": "out", "window": window, "sql": text}]), "out");
}

#[test]
fn in_keyed_state() {
    let state = json!({"key": ["id"], "schema": "id BIGINT, total BIGINT"});
    let text = "SELECT id, sum(q) AS total FROM (SELECT id, 100 / x AS q FROM a UNION ALL SELECT id, total FROM state) GROUP BY id";
    check(json!([{"name": "out", "state": state, "sql": text}]), "out");
}

#[test]
fn a_row_that_a_condition_spares_is_not_bad() {
    let rows: Vec<Value> = (0..500).map(row).collect();
    for text in [
        "SELECT count(*) AS n FROM a WHERE x <> 0 AND 100 / x > 0",
        "SELECT count(*) AS n FROM (SELECT CAST(s AS INT) AS v, x FROM a WHERE s ~ '^[0-9]+$') WHERE v >= 0 AND x > 0",
        "SELECT count(CASE WHEN x <> 0 THEN 100 / x END) AS n FROM a",
        "SELECT count(100 / x) FILTER (WHERE x <> 0) + 0 * sum(100 / x) FILTER (WHERE x <> 0) AS n FROM a",
    ] {
        // An empty batch has a count too.
        let steps = sql(&format!("{text} HAVING count(*) > 0"));
        assert_eq!(project(job(steps), &rows).run_to_end(&[]).expect(0).rows(), [json!({"n": 484})], "{text}");
    }
}

#[test]
fn the_first_good_row_is_found_behind_any_number_of_bad_ones() {
    let rows: Vec<Value> = (0..40).map(|id| json!({"id": id, "x": i64::from(id >= 30)})).collect();
    let text = "SELECT id, 100 / x AS q FROM (SELECT *, row_number() OVER (ORDER BY id) AS n FROM a) WHERE n = 1";
    let project = project(with_dead_letter(job(sql(text))), &rows);
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"id": 30, "q": 100})]);
    assert_eq!(letters(&project).len(), 30);
}

#[test]
fn a_row_is_not_blamed_for_what_a_window_function_takes_from_another() {
    let rows: Vec<Value> = (0..6).map(|id| json!({"id": id, "x": i64::from(id != 2)})).collect();
    let project = project(with_dead_letter(job(sql("SELECT id, 100 / lag(x) OVER (ORDER BY id) AS q FROM a"))), &rows);
    assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()), [0, 1, 2, 4, 5]);
    let [letter] = &letters(&project)[..] else { panic!("{:?}", letters(&project)) };
    assert_contains(letter["error"].as_str().unwrap(), "No single row is to blame");
}
