//! Upserts and deletes in an Iceberg table.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::lines;
use crate::support::{process::Project, tables::Lake};

/// Rows move between partitions, and a roll holds several changes of a key.
#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_table_follows_random_changes_through_restarts_rescaling_and_compaction() {
    let lake = Lake::local();
    let settings = json!({"upsertKey": ["id"], "partitionBy": ["region"], "rollInterval": "300ms"});
    let (mirror, totals) =
        (lake.iceberg("mirror").with(settings), lake.iceberg("totals").with(json!({"upsertKey": ["region"]})));
    let mut of_totals = totals.sink("totals");
    of_totals["name"] = json!("totals");
    let project = Project::new(json!({
        "batchInterval": "50ms",
        "backpressure": {"maxRate": 1_000, "initialRate": 1_000},
        "sources": [{
            "name": "rows", "file": {"path": "in"}, "format": "Json", "changes": "Debezium", "key": ["id"],
            "schema": "id BIGINT, region STRING, n BIGINT",
        }],
        "steps": [{"name": "totals", "continuous": {}, "sql": "SELECT region, sum(n) AS n FROM rows GROUP BY region"}],
        "sinks": [mirror.sink("rows"), of_totals],
        "checkpoint": {"path": "state", "interval": "100ms"},
    }));
    let mut random = fastrand::Rng::with_seed(7);
    let mut expected: BTreeMap<i64, Value> = BTreeMap::new();
    for (round, readers) in ["1", "3", "2"].into_iter().enumerate() {
        let change = |n: i64| {
            let id = random.i64(0..150);
            if random.u8(..4) == 0 && expected.remove(&id).is_some() {
                return json!({"op": "d", "before": {"id": id}});
            }
            let row = json!({"id": id, "region": (["a", "b/c"].get(random.usize(..3))), "n": n});
            expected.insert(id, row.clone());
            json!({"op": "u", "after": row})
        };
        project.write(&format!("in/{round}.jsonl"), lines(&(0..1_000).map(change).collect::<Vec<_>>()));
        project.run_to_end(&["--readers", readers]).expect(0);
        if round == 1 {
            mirror.maintain();
        }
        assert_eq!(mirror.call_java("rows"), expected.values().cloned().collect::<Vec<_>>());
    }
    let mut sums: BTreeMap<String, i64> = BTreeMap::new();
    for row in expected.values() {
        *sums.entry(row["region"].to_string()).or_default() += row["n"].as_i64().unwrap();
    }
    let mut found: Vec<_> =
        totals.call_java("rows").iter().map(|row| (row["region"].to_string(), row["n"].as_i64().unwrap())).collect();
    found.sort();
    assert_eq!(found, sums.into_iter().collect::<Vec<_>>());
}
