//! The windowed and stateful part of the judged job, and the verdict on its output.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{ids, lost_and_doubled, process::Project, rows_in};

pub const KEYS: i64 = 97;
/// The sliding window's length in slides, and so the number of windows that hold each record.
const SLIDES: i64 = 4;
const STEPS: [&str; 3] = ["totals", "sliding", "tumbling"];

pub fn steps() -> Vec<Value> {
    let totals = "SELECT k, sum(n) AS n, sum(id) AS total \
                  FROM (SELECT k, 1 AS n, id FROM keyed UNION ALL SELECT k, n, total FROM state) GROUP BY k";
    let steps = json!([
        {"name": "keyed", "sql": format!("SELECT id, id % {KEYS} AS k FROM numbers")},
        {"name": "totals", "state": {"key": ["k"], "schema": "k BIGINT, n BIGINT, total BIGINT"}, "sql": totals},
        {
            "name": "sliding",
            "window": {"length": format!("{SLIDES}s"), "slide": "1s"},
            "sql": "SELECT window_end() AS at, k, count(*) AS n, sum(id) AS total FROM keyed GROUP BY k",
        },
        {"name": "tumbling", "window": {"length": "3s"}, "sql": "SELECT id FROM numbers"},
    ]);
    serde_json::from_value(steps).unwrap()
}

pub fn sinks() -> [Value; 3] {
    STEPS.map(|step| json!({"name": step, "from": step, "file": {"path": step, "rollInterval": "2s"}}))
}

pub fn windows_are_empty(project: &Project) -> bool {
    ["sliding", "tumbling"].iter().all(|step| project.metric(&["weir_state_keys", step]) == 0.0)
}

pub fn judge(project: &Project, produced: i64) {
    let [totals, sliding, tumbling] = STEPS.map(|step| rows_in(&project.path(step)));
    let figures = |row: &Value| ["k", "n", "total"].map(|field| row[field].as_i64().unwrap());
    let mut expected = BTreeMap::new();
    let mut last = BTreeMap::new();
    let mut summed = BTreeMap::new();
    let add = |sums: &mut BTreeMap<i64, (i64, i64)>, [k, n, total]: [i64; 3]| {
        let sum = sums.entry(k).or_default();
        *sum = (sum.0 + n, sum.1 + total);
    };
    (0..produced).for_each(|id| add(&mut expected, [id % KEYS, 1, id]));

    let distinct: BTreeSet<[i64; 3]> = totals.iter().map(figures).collect();
    assert_eq!(distinct.len(), totals.len(), "a running total came twice");
    distinct.into_iter().for_each(|[k, n, total]| _ = last.insert(k, (n, total)));
    assert_eq!(last, expected, "the running totals");

    let windows: BTreeSet<String> = sliding.iter().map(|row| format!("{} {}", row["at"], row["k"])).collect();
    assert_eq!(windows.len(), sliding.len(), "a window came twice");
    sliding.iter().for_each(|row| add(&mut summed, figures(row)));
    expected.values_mut().for_each(|sum| *sum = (sum.0 * SLIDES, sum.1 * SLIDES));
    assert_eq!(summed, expected, "the sums over all sliding windows");
    assert_eq!(lost_and_doubled(&ids(&tumbling), produced), (0, 0), "lost and doubled in the tumbling windows");
    println!("the running totals, {} sliding rows and the tumbling windows account for every record", sliding.len());
}
