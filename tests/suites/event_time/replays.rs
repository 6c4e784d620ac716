//! What a replay of old rows costs.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::counts;
use crate::{
    steps::{block_on, job, parsed},
    support::{json_lines, process::Project, wait},
};

const TIMEOUT: i64 = 10;
const DAY: i64 = 1_577_836_800;

#[test]
fn the_sessions_of_many_timeouts_take_one_round_and_leave_out_a_bad_row() {
    let queries = [
        "SELECT k, min(since) AS since, sum(n) AS n FROM (SELECT k, t AS since, v / v AS n FROM a UNION ALL SELECT * FROM state) GROUP BY k",
        "SELECT k, coalesce(state.since, new.since) AS since, new.n + coalesce(state.n, 0) AS n \
         FROM (SELECT k, min(t) AS since, sum(v / v) AS n FROM a GROUP BY k) new LEFT JOIN state USING (k)",
        "SELECT k, since, n FROM (SELECT k, since, sum(n) OVER (PARTITION BY k) AS n, row_number() OVER (PARTITION BY k ORDER BY since) AS place \
         FROM (SELECT k, t AS since, v / v AS n FROM a UNION ALL SELECT * FROM state)) WHERE place = 1",
    ];
    let schema = "k BIGINT, since TIMESTAMP, n BIGINT";
    let state = json!({"key": ["k"], "schema": schema, "timeout": format!("{TIMEOUT}s"), "eventTime": "t"});
    let steps =
        queries.iter().enumerate().map(|(place, sql)| json!({"name": format!("s{place}"), "state": state, "sql": sql}));
    let mut spec = job("k BIGINT, t TIMESTAMP, v BIGINT", steps.collect(), &["s0_expired", "s1_expired", "s2_expired"]);
    spec["onBadRecord"] = json!("Skip");

    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<[i64; 3]> = (0..1_500).map(|row| [random.i64(0..12), DAY + row / 3 * 2, random.i64(0..30)]).collect();
    let mut sessions: BTreeMap<i64, Vec<[i64; 3]>> = BTreeMap::new();
    for [key, time, _] in rows.iter().filter(|[.., v]| *v != 0) {
        match sessions.entry(*key).or_default() {
            known if known.last().is_none_or(|[_, last, _]| time - last >= TIMEOUT) => known.push([*time, *time, 1]),
            known => known.last_mut().into_iter().for_each(|[_, last, n]| (*last, *n) = (*time, *n + 1)),
        }
    }
    let row_of = |key: i64, [since, _, n]: [i64; 3]| {
        json!({"k": key, "since": weir_protocol::Timestamp(since * 1_000).to_string(), "n": n}).to_string()
    };
    let mut expected: Vec<String> =
        sessions.into_iter().flat_map(|(key, all)| all.into_iter().map(move |one| row_of(key, one))).collect();
    expected.sort();

    block_on(|| async {
        let mut script = Script::start(parsed(spec), 2).await.unwrap();
        let mut output: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (rows, second) in rows.chunks(500).zip(1..) {
            let rows = rows.iter().map(|[k, t, v]| json!({"k": k, "t": t, "v": v})).collect();
            let entered = script.enter(second * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
            let emitted = script.run(if second == 3 { entered.last() } else { entered }).await.unwrap();
            assert_eq!(emitted.len(), queries.len());
            for emitted in emitted {
                let rows = json_lines(&emitted.rows.join("\n"));
                output.entry(emitted.sink).or_default().extend(rows.iter().map(Value::to_string));
            }
            script.commit().await;
            script.crash(second as usize).await.unwrap();
        }
        for (sink, mut rows) in output {
            rows.sort();
            assert_eq!(rows, expected, "{sink}");
        }
    });
}

/// Ten files of ten minutes each, which are read slowly.
fn folder(order: fn(&mut Vec<i64>), rate: u64) -> Project {
    let project = Project::new(json!({
        "batchInterval": "200ms",
        "backpressure": {"initialRate": rate, "maxRate": rate},
        "sources": [{"name": "rows", "file": {"path": "in"}, "format": "Json", "schema": "k STRING, t TIMESTAMP"}],
        "steps": [counts(json!({"length": "1m", "eventTime": "t"}), "rows")],
        "sinks": [{"name": "out", "from": "out", "console": {}, "format": "Json"}],
    }));
    for file in 0..10 {
        let mut seconds = Vec::from_iter(file * 600..(file + 1) * 600);
        if file < 9 {
            order(&mut seconds);
        }
        let lines = seconds.iter().map(|second| format!("{}\n", json!({"k": "x", "t": DAY + second})));
        project.write(&format!("in/{file}"), lines.collect::<String>());
        let written = std::fs::File::open(project.path(&format!("in/{file}"))).unwrap();
        written.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    }
    project
}

#[test]
fn a_folder_in_time_order_closes_its_windows_as_it_goes() {
    let project = folder(|_| {}, 250);
    let mut run = project.start(&["--readers", "2"]);
    wait("the windows of the second file", || project.metric(&["weir_sink_records_total"]) > 12.0);
    assert!(project.metric(&["weir_source_records_total"]) < 4_000.0);
    assert!(run.drain().rows().iter().all(|row| row["n"] == 60));
}

#[test]
fn files_whose_rows_are_in_no_order_hold_the_watermark_and_lose_none() {
    let rows = folder(|seconds| fastrand::Rng::with_seed(1).shuffle(seconds), 2_000).run_to_end(&[]).expect(0).rows();
    assert_eq!(rows.iter().map(|row| row["n"].as_i64().unwrap()).collect::<Vec<_>>(), [60; 100]);
}

#[test]
fn a_lone_file_in_no_order_holds_the_watermark_until_its_end() {
    let project = folder(|seconds| seconds.reverse(), 500);
    (1..10).for_each(|file| std::fs::remove_file(project.path(&format!("in/{file}"))).unwrap());
    let rows = project.run_to_end(&[]).expect(0).rows();
    assert_eq!(rows.iter().map(|row| row["n"].as_i64().unwrap()).collect::<Vec<_>>(), [60; 10]);
}
