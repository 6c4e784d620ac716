//! What `weir state` shows of a `continuous` step is the plain query over the present rows.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Input, duckdb, sorted};
use crate::support::process::Project;

const SCHEMA: &str = "id BIGINT, k BIGINT, s STRING, v BIGINT";
const QUERIES: [&str; 9] = [
    "SELECT k, count(*) AS n, sum(v) AS total, min(s) AS least, count(DISTINCT v) AS kinds FROM a GROUP BY k HAVING count(*) > 1",
    "SELECT count(*) AS n, max(v) AS most FROM b",
    "SELECT DISTINCT s FROM a",
    "SELECT count(*) AS n FROM a GROUP BY v",
    "SELECT k, id, row_number() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST, id) AS place FROM a QUALIFY place <= 3",
    "SELECT k, string_agg(s, '' ORDER BY id) AS texts FROM a GROUP BY k",
    "SELECT a.id, b.s FROM a JOIN b ON a.k = b.id",
    "SELECT a.id, b.v FROM a FULL JOIN b ON a.id = b.id + 1500",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.v = a.id)",
];

#[test]
#[ignore = "needs DuckDB: tests/run sql"]
fn each_steps_table_is_its_query_over_the_present_rows() {
    let source = |name| json!({"name": name, "file": {"path": name}, "format": "Json", "schema": SCHEMA, "changes": "Debezium", "key": ["id"]});
    let steps = QUERIES
        .iter()
        .zip(0..)
        .map(|(sql, number)| json!({"name": format!("q{number}"), "continuous": {}, "sql": sql}));
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "backpressure": {"initialRate": 100_000},
        "sources": [source("a"), source("b")],
        "steps": Value::from_iter(steps),
        "sinks": [{"name": "out", "from": "q1", "console": {}}],
        "checkpoint": {"path": "state"},
    }));
    let mut random = fastrand::Rng::with_seed(7);
    let mut present = [BTreeMap::new(), BTreeMap::new()];
    for (round, readers) in ["1", "3"].into_iter().enumerate() {
        for (name, rows) in ["a", "b"].into_iter().zip(&mut present) {
            let mut event = |_| {
                let id = random.i64(0..2_000);
                let [k, v] = [5, 900].map(|count| (random.u8(..10) > 0).then(|| random.i64(0..count)));
                let row = json!({"id": id, "k": k, "s": random.choice(["x", "y", "a longer text"]), "v": v});
                match random.u8(..5) {
                    0 => json!({"op": "d", "before": rows.remove(&id).unwrap_or(row)}),
                    _ => json!({"op": "u", "after": rows.entry(id).insert_entry(row).get()}),
                }
            };
            project.write(
                &format!("{name}/{round}"),
                String::from_iter((0..3_000).map(|number| format!("{}\n", event(number)))),
            );
        }
        project.run_to_end(&["--readers", readers]).expect(0);
        let [a, b] = present.clone().map(|rows| rows.into_values().collect());
        let input = Input { schema: SCHEMA, a, b, has_table: false };
        let expected = duckdb::answers(&input, &[&QUERIES[..], &["SELECT * FROM a"]].concat());
        let tables = (0..QUERIES.len()).map(|number| format!("q{number}")).chain(["a".to_owned()]);
        for (table, expected) in tables.zip(expected) {
            let rows =
                project.weir(&["state", "job.yaml", &format!("SELECT * FROM {table}"), "--json"]).expect(0).rows();
            assert!(!rows.is_empty() && sorted(rows) == expected, "{table}");
        }
    }
}
