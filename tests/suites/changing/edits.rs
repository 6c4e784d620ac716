//! The state of changing streams survives an edit, or the edit is refused.

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{continuous, spec};
use crate::{
    steps::{block_on, parsed},
    support::{assert_contains, copy_folder, json_lines, repository},
};

/// It has run [`first_batch`] under [`every_operator`].
const FIXTURE: &str = "tests/fixtures/checkpoint-v3-changes";

async fn run(script: &mut Script, second: i64, a: Value) -> Vec<String> {
    let inputs = [("a".to_owned(), serde_json::from_value(a).unwrap())];
    let entered = script.enter(second * 1_000, true, inputs.into()).await.unwrap();
    let emitted = script.run(entered).await.unwrap();
    script.commit().await;
    let mut rows: Vec<String> =
        emitted.iter().flat_map(|emitted| json_lines(&emitted.rows.join("\n"))).map(|row| row.to_string()).collect();
    rows.sort();
    rows
}

fn every_operator() -> Value {
    let steps = json!([
        continuous(
            "totals",
            "SELECT k, sum(v) AS total, avg(v) AS mean, max(v) AS most, count(DISTINCT v % 2) AS kinds FROM a GROUP BY k"
        ),
        continuous(
            "top",
            "SELECT id, total FROM a LEFT JOIN totals ON a.k = totals.k AND v < most ORDER BY v DESC LIMIT 2"
        ),
    ]);
    spec(steps, &["totals", "top"])
}

/// Enough for the rows of one key to take several pages.
fn first_batch() -> Value {
    (1..=300).map(|id| json!({"id": id, "k": "x", "v": id})).collect()
}

#[test]
fn the_stored_changes_of_version_3_open_whole() {
    block_on(|| async {
        let mut fresh = Script::start(parsed(every_operator()), 1).await.unwrap();
        run(&mut fresh, 1, first_batch()).await;
        let mut stored = Script::start(parsed(every_operator()), 1).await.unwrap();
        std::fs::remove_dir_all(stored.checkpoint_path()).unwrap();
        copy_folder(&repository(FIXTURE), &stored.checkpoint_path());
        stored.crash(2).await.unwrap();
        let changes = json!([{"_key": 300}, {"id": 1, "k": "y", "v": 7}]);
        let rows = run(&mut stored, 2, changes.clone()).await;
        assert_eq!((rows.len(), &rows), (7, &run(&mut fresh, 2, changes).await));
    });
}

#[test]
fn an_edit_that_changes_what_the_rows_mean_is_refused_and_can_be_undone() {
    let steps = |filter: &str, sql: &str| json!([{"name": "kept", "sql": filter}, continuous("out", sql)]);
    let filter = "SELECT k, v FROM a WHERE v > 0";
    let total = "SELECT sum(v) AS total FROM kept";
    let mut added = steps(filter, total);
    added.as_array_mut().unwrap().push(continuous("more", "SELECT count(*) AS n FROM kept"));
    block_on(|| async {
        let mut script = Script::start(parsed(spec(steps(filter, total), &["out"])), 1).await.unwrap();
        run(&mut script, 1, json!([{"id": 1, "v": 5}])).await;
        for (edited, expected) in [
            (steps(filter, "SELECT max(v) AS total FROM kept"), "startFrom: Earliest, state: Drop}, and empty"),
            (steps("SELECT k, v FROM a WHERE v > 9", total), "is another"),
            (added, "step more: it is new, and would miss the rows"),
        ] {
            let refusal = script.edit(parsed(spec(edited, &["out"])), 1).await.unwrap_err();
            assert_contains(&refusal.to_string(), expected);
        }
        let mut reformatted = steps(filter, "select SUM( v ) total -- of all\nFROM kept;");
        reformatted[1]["continuous"]["retention"] = json!("1h");
        script.edit(parsed(spec(reformatted, &["out"])), 2).await.unwrap();
        let rows = run(&mut script, 2, json!([{"id": 1, "v": 7}])).await;
        assert_eq!(
            rows,
            [json!({"total": 5, "_diff": -1}), json!({"total": 7, "_diff": 1})].map(|row| row.to_string())
        );
    });
}
