//! State and tables that are larger than memory, and batches that have many rounds.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{block_on, job, parsed};
use crate::support::{
    all_files, assert_contains, assert_each_once, ids, json_lines,
    pods::Pods,
    process::{Process, Project},
    rows_in, wait,
};

/// Gives an id when it has come for the second time, and then forgets it.
fn pairing(rows: i64, keys: i64, scope: &str) -> Value {
    let state = json!({"key": ["id"], "schema": "id BIGINT, n BIGINT, padding STRING", "scope": scope});
    let counts = "SELECT id, sum(n) AS n, max(padding) AS padding FROM (SELECT * FROM padded UNION ALL SELECT * FROM state) GROUP BY id";
    json!({
        "batchInterval": "200ms",
        "backpressure": {"initialRate": 20_000},
        "readers": {"resources": {"limits": {"memory": "32Mi"}}, "bufferSize": "4Mi"},
        "sources": [{"name": "rows", "generator": {"count": rows}}],
        "steps": [
            {"name": "padded", "sql": format!("SELECT id % {keys} AS id, 1 AS n, repeat(md5(CAST(id AS STRING)), 30) AS padding FROM rows")},
            {"name": "counts", "state": state, "sql": counts},
            {"name": "pairs", "sql": "SELECT id FROM counts WHERE n = 2 AND length(padding) = 960"},
        ],
        "sinks": [{"name": "out", "from": "pairs", "file": {"path": "out", "rollInterval": "200ms"}}],
        "checkpoint": {"path": "checkpoint", "interval": "200ms"},
    })
}

#[test]
fn state_that_all_keys_cannot_hold_stops_the_job_and_batch_keys_carries_on() {
    const KEYS: i64 = 50_000;
    let mut spec = pairing(KEYS, KEYS, "AllKeys");
    spec["steps"][1]["sql"] = json!("SELECT * FROM padded UNION ALL SELECT * FROM state");
    let project = Project::new(spec);
    let stderr = project.run_to_end(&[]).expect(1).stderr;
    ["step counts: its state of ", "outgrown the 12 MiB", "use scope: BatchKeys"]
        .iter()
        .for_each(|part| assert_contains(&stderr, part));
    project.edit(pairing(2 * KEYS, KEYS, "BatchKeys"));
    project.run_to_end(&[]).expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), KEYS);
}

#[test]
fn a_reader_that_survives_a_new_driver_fetches_no_state() {
    let mut spec = pairing(0, 500, "BatchKeys");
    spec["sources"][0]["generator"] = json!({"rate": 1_000});
    let mut pods = Pods::start(spec, 2);
    let flow = |pods: &Pods| {
        let read = pods.project.metric(&["weir_source_records_total"]);
        wait("more batches", || pods.project.metric(&["weir_source_records_total"]) > read + 2_000.0);
        pods.project.metric(&["weir_state_fetched_bytes_total"])
    };
    flow(&pods);
    let before = flow(&pods);
    assert_eq!(flow(&pods), before);
    pods.driver.kill();
    pods.readers.values_mut().for_each(|reader| reader.receiver.kill());
    pods.replace_driver();
    pods.restart_containers();
    assert_eq!(flow(&pods), 0.0);
    assert!(pods.project.metric(&["weir_state_compacted_bytes_total"]) > 0.0);
    pods.add_reader();
    wait("the new reader to fetch its keys", || flow(&pods) > 0.0);
}

#[test]
fn small_sorts_fit_in_a_small_executor() {
    let latest = "SELECT k, v FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS place \
                  FROM (SELECT * FROM a UNION ALL SELECT * FROM state)) WHERE place = 1";
    let state = json!({"key": ["k"], "schema": "k BIGINT, v BIGINT"});
    let mut spec = job("k BIGINT, v BIGINT", json!([{"name": "out", "state": state, "sql": latest}]), &["out"]);
    spec["readers"] = json!({"resources": {"limits": {"memory": "32Mi"}}, "bufferSize": "4Mi"});
    block_on(|| async {
        let mut script = Script::start(parsed(spec), 3).await.unwrap();
        let rows = (0..200).map(|v| json!({"k": v % 50, "v": v})).collect();
        let entered = script.enter(1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
        let rows = json_lines(&script.run(entered).await.unwrap().remove(0).rows.join("\n"));
        assert!(rows.len() == 50 && rows.iter().all(|row| row["v"].as_i64() >= Some(150)), "{rows:?}");
    });
}

#[test]
fn overdue_windows_run_in_several_batches_and_stage_few_parts() {
    let project = Project::new(json!({
        "batchInterval": "500ms",
        "sources": [{"name": "rows", "generator": {"count": 3}}],
        "steps": [{
            "name": "out",
            "window": {"length": "24h", "slide": "1s"},
            "sql": "SELECT to_unixtime(window_end()) AS id, count(*) AS n FROM rows",
        }],
        "sinks": [{"name": "out", "from": "out", "file": {"path": "out", "rollInterval": "500ms"}}],
        "checkpoint": {"path": "state"},
    }));
    let mut run =
        Process::spawn(&mut project.command_with_clock(&["run", "job.yaml", "--listen", &project.address.to_string()]));
    let ends = || {
        let mut rows = rows_in(&project.path("out"));
        rows.retain(|row| row["n"] == 3);
        let mut ends = ids(&rows);
        ends.sort_unstable();
        ends
    };
    wait("a window with all rows", || !ends().is_empty());
    project.set_clock(450);
    let mut most_staged = 0;
    wait("the overdue windows", || {
        most_staged = most_staged.max(all_files(&project.path("state/staged")).len());
        ends().len() > 455
    });
    let times: Vec<i64> =
        project.api("batches").as_array().unwrap().iter().map(|batch| batch["timeMs"].as_i64().unwrap()).collect();
    run.drain();
    assert!(times.windows(2).all(|pair| (pair[1] - pair[0]).abs() <= 102_000), "{times:?}");
    assert!(ends().windows(2).all(|pair| pair[0] + 1 == pair[1]), "{:?}", ends());
    assert!(most_staged < 50, "{most_staged}");
}

#[test]
fn joins_with_a_table_that_outgrows_memory_give_the_same_rows() {
    const ROWS: i64 = 300_000;
    // Key 0 has a tenth of the rows, and null another.
    let key_of = |id: i64| [Some(0), None].get(id as usize % 10).copied().unwrap_or(Some(id / 2));
    let folder = tempfile::tempdir().unwrap();
    let line = |id: i64| format!("{}\n", json!({"k": key_of(id), "id": id, "padding": "x".repeat(150)}));
    std::fs::write(folder.path().join("t.jsonl"), (0..ROWS).map(line).collect::<String>()).unwrap();
    let queries = [
        "SELECT a.k, count(*) AS n, sum(id + length(padding)) AS total FROM t JOIN a USING (k) GROUP BY a.k",
        "SELECT a.k, count(*) AS n, coalesce(sum(id), 0) AS total FROM a LEFT JOIN t ON a.k = t.k AND id + a.k < 15 GROUP BY a.k",
        "SELECT k, 1 AS n, 0 AS total FROM a WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = a.k AND id > a.k + 10)",
    ];
    let keys = [Some(1), None, Some(0), Some(5), Some(4), Some(ROWS), Some(149_999)];
    let row = |key: Option<i64>, n: usize, total: i64| json!({"k": key, "n": n, "total": total}).to_string();
    let mut expected = [Vec::new(), Vec::new(), Vec::new()];
    for key in keys {
        let matches: Vec<i64> = (0..ROWS).filter(|id| key.is_some() && key_of(*id) == key).collect();
        let low: Vec<i64> = matches.iter().copied().filter(|id| id + key.unwrap() < 15).collect();
        expected[0]
            .extend((!matches.is_empty()).then(|| row(key, matches.len(), matches.iter().map(|id| id + 150).sum())));
        expected[1].push(row(key, low.len().max(1), low.iter().sum()));
        expected[2].extend(matches.iter().all(|id| *id <= key.unwrap() + 10).then(|| row(key, 1, 0)));
    }
    expected.iter_mut().for_each(|rows| rows.sort());

    let names = ["q0", "q1", "q2"];
    let steps = names.iter().zip(queries).map(|(name, sql)| json!({"name": name, "sql": sql}));
    let mut spec = job("k BIGINT", steps.collect(), &names);
    let schema = "k BIGINT, id BIGINT, padding STRING";
    spec["tables"] = json!([{"name": "t", "file": {"path": folder.path()}, "format": "Json", "schema": schema}]);
    block_on(|| async {
        for (memory, readers) in [("48Mi", 2), ("4Gi", 1)] {
            spec["readers"] = json!({"resources": {"limits": {"memory": memory}}});
            let mut script = Script::start(parsed(spec.clone()), readers).await.unwrap();
            for second in 1..=3 {
                let inputs = BTreeMap::from([("a".to_owned(), keys.map(|key| json!({"k": key})).to_vec())]);
                let entered = script.enter(second * 1_000, true, inputs).await.unwrap();
                for (emitted, expected) in script.run(entered).await.unwrap().iter().zip(&expected) {
                    let mut rows: Vec<String> =
                        json_lines(&emitted.rows.join("\n")).iter().map(Value::to_string).collect();
                    rows.sort();
                    assert_eq!(&rows, expected, "{} under {memory}", emitted.sink);
                }
            }
        }
    });
}

#[test]
fn a_join_follows_its_tables_refresh_on_every_reader() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.csv");
    let mut spec = job("k BIGINT", json!([{"name": "out", "sql": "SELECT id FROM a JOIN t USING (k)"}]), &["out"]);
    spec["tables"] = json!([{"name": "t", "file": {"path": file}, "format": "Csv", "refresh": "3s", "schema": "k BIGINT, id BIGINT"}]);
    block_on(|| async {
        let mut script = Script::start(parsed(spec), 2).await.unwrap();
        let mut seen = Vec::new();
        for second in 1..=10 {
            std::fs::write(&file, if second == 7 { "k,id\n".to_owned() } else { format!("k,id\n1,{second}") }).unwrap();
            let entered =
                script.enter(second * 1_000, true, [("a".to_owned(), vec![json!({"k": 1})])].into()).await.unwrap();
            seen.extend(ids(&json_lines(&script.run(entered).await.unwrap().remove(0).rows.join("\n"))));
        }
        assert_eq!(seen, [1, 1, 1, 4, 4, 4, 10]);
    });
}

#[test]
fn the_top_rows_of_many_windows_at_once_are_those_of_each_in_turn() {
    let counts = "SELECT window_end() AS at, k, count(*) AS n, sum(v) AS total FROM a GROUP BY k";
    let queries = [
        format!("{counts} ORDER BY n DESC, k LIMIT 1"),
        format!("SELECT at, k FROM ({counts}) ORDER BY total DESC NULLS LAST, k NULLS FIRST LIMIT 2 OFFSET 1"),
        format!("SELECT * FROM (SELECT *, rank() OVER (ORDER BY n DESC) AS place, sum(n) OVER () AS rows FROM ({counts})) WHERE place <= 2"),
        "SELECT window_start() AS at, k, rank() OVER (PARTITION BY k IS NULL ORDER BY count(*)) AS place FROM a GROUP BY k".to_owned(),
        "SELECT t, lag(v) IGNORE NULLS OVER (PARTITION BY k ORDER BY t) AS before FROM a ORDER BY t DESC LIMIT 3".to_owned(),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |second: i64| json!({"t": 1_700_000_000 + second, "k": random.choice([None, Some("x"), Some("y"), Some("z")]), "v": random.choice([None, Some(1), Some(5)])});
    let rows: Vec<Value> = (0..120).map(&mut row).collect();
    block_on(|| async {
        for sql in queries {
            let steps =
                json!([{"name": "out", "window": {"length": "20s", "slide": "10s", "eventTime": "t"}, "sql": sql}]);
            let spec = job("t TIMESTAMP, k STRING, v BIGINT", steps, &["out"]);
            let mut results = Vec::new();
            for (batch_rows, readers) in [(10, 1), (rows.len(), 3)] {
                let mut script = Script::start(parsed(spec.clone()), readers).await.unwrap();
                let mut emitted = Vec::new();
                // The last rows only close the windows, one with each batch.
                let closing = (12..16).map(|step| vec![json!({"t": 1_700_000_000 + step * 10})]);
                for (batch, second) in rows.chunks(batch_rows).map(<[Value]>::to_vec).chain(closing).zip(1..) {
                    let entered = script.enter(second * 1_000, true, [("a".to_owned(), batch)].into()).await.unwrap();
                    emitted.extend(script.run(entered).await.unwrap());
                }
                let mut all: Vec<String> = emitted.iter().flat_map(|round| round.rows.clone()).collect();
                all.sort();
                results.push((emitted.len(), all));
            }
            assert!(results[0].0 >= 14 && results[1].0 <= 5, "{sql}: rounds of {results:?}");
            assert_eq!(results[0].1, results[1].1, "{sql}");
        }
    });
}
