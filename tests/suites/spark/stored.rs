//! What windows store under the names of Spark's kernels, and the state of early results and of versions.

use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job, parsed},
    support::{copy_folder, json_lines, repository},
};

/// It has had `x` at the times 1 and 2 in `a`, and at 0 and 2 in `b`.
const FIXTURE: &str = "tests/fixtures/checkpoint-v3-spark";

fn spec() -> Value {
    let totals = "SELECT upper(k) AS k, sum(v / 2) AS half, max_by(v, t) AS latest, avg(v * 1.5) AS mean FROM a WHERE year(t) > 0 GROUP BY 1";
    let steps = json!([
        {"name": "closed", "window": {"length": "10s", "eventTime": "t"}, "sql": totals},
        {"name": "open", "window": {"length": "10s", "eventTime": "t", "emit": "Updates"}, "sql": totals},
        {"name": "priced", "continuous": {"eventTime": "t"}, "sql": "SELECT a.v, r.v AS rate FROM a JOIN b FOR SYSTEM_TIME AS OF a.t r ON a.k = r.k"},
    ]);
    let mut spec = job("k STRING, v INT, t TIMESTAMP", steps, &["closed", "open", "priced"]);
    spec["dialect"] = json!("Spark");
    (spec["sources"][1]["changes"], spec["sources"][1]["key"]) = (json!("Upsert"), json!(["k"]));
    spec
}

#[test]
fn the_stored_state_of_version_3_opens_whole() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec()), 1).await.unwrap();
        std::fs::remove_dir_all(script.checkpoint_path()).unwrap();
        copy_folder(&repository(FIXTURE), &script.checkpoint_path());
        script.crash(2).await.unwrap();
        let entered = script
            .enter(2_000, true, [("a".to_owned(), vec![json!({"k": "x", "v": 2, "t": 3})])].into())
            .await
            .unwrap();
        let mut found = json!({});
        for mut emitted in script.run(entered.last()).await.unwrap() {
            emitted.rows.sort();
            found[emitted.sink] = json!(json_lines(&emitted.rows.join("\n")));
        }
        let change = |half: f64, latest: i64, diff: i64| json!({"k": "X", "half": half, "latest": latest, "mean": 3.0, "_diff": diff});
        let expected = json!({
            "closed": [{"k": "X", "half": 3.0, "latest": 2, "mean": 3.0}],
            "open": [change(2.0, 3, -1), change(3.0, 2, 1)],
            "priced": [{"v": 2, "rate": 8}, {"v": 3, "rate": 8}],
        });
        assert_eq!(found, expected);
    });
}
