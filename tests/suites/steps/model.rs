//! Holds incremental windows and keyed state against plain recomputation, over random batches with early parts,
//! missed ticks, crashes and rescaling between them.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, Int64Array, RecordBatch, StringArray},
        json::{WriterBuilder, writer::LineDelimited},
    },
    prelude::{SessionConfig, SessionContext},
};
use serde_json::{Value, json};
use weir_engine::script::{Emitted, Script};

use super::{block_on, job, parsed};
use crate::support::{all_files, json_lines};

/// Over `a` and the table `t`, each with `k` and `v`. Their floats are exact, so the order of a sum cannot show.
const WINDOWED: [&str; 12] = [
    "SELECT k, count(*) AS n, count(v) AS some, sum(v) AS total, avg(v) AS mean FROM a GROUP BY k",
    "SELECT count(*) AS n, sum(v) FILTER (WHERE v > 3) AS high, sum(CAST(v AS DECIMAL(9,2))) AS exact FROM a",
    "SELECT k, min(v) AS low, max(v) AS high, bool_or(v = 0) AS zero, sum(v * 0.5) AS half, avg(v * 0.25) AS mean FROM a GROUP BY k",
    "SELECT v % 3 AS r, count(DISTINCT k) AS keys, sum(DISTINCT v) AS total, count(*) AS n FROM a WHERE v IS NOT NULL GROUP BY 1",
    "SELECT DISTINCT k FROM a",
    "SELECT t.v, count(*) AS n, avg(CAST(a.v AS DECIMAL(9,2))) AS mean FROM a LEFT JOIN t ON a.k = t.k GROUP BY t.v HAVING count(*) > 1",
    "SELECT t.k, count(a.v) AS n FROM t LEFT JOIN a ON a.k = t.k GROUP BY t.k",
    "SELECT k, median(v) AS middle, array_agg(v ORDER BY v) AS each FROM a GROUP BY k",
    "SELECT x.k, y.v FROM a x JOIN a y ON x.v = y.v + 7",
    "SELECT k, v FROM a WHERE v > (SELECT avg(v) + 3 FROM a)",
    "SELECT n, count(*) AS keys FROM (SELECT k, count(*) AS n FROM a GROUP BY k) GROUP BY n ORDER BY n DESC LIMIT 2",
    "SELECT k, count(*) AS n FROM a GROUP BY ROLLUP (k)",
];
const TABLE: [(Option<&str>, Option<i64>); 3] = [(Some("k0"), Some(1)), (Some("k1"), Some(1)), (Some("none"), Some(2))];
const SUMS: &str = "SELECT k, coalesce(sum(v), 0) AS v FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) \
                    GROUP BY k HAVING coalesce(sum(v), 0) % 5 <> 4";
const TIMEOUT_MS: i64 = 4_000;

type Row = (Option<String>, Option<i64>);

#[derive(Clone, Default)]
struct Model {
    /// Each row with the time of its batch.
    rows: Vec<(i64, Row)>,
    ticked_ms: i64,
    /// Each key's sum and the time of its last input.
    sums: BTreeMap<Option<String>, (i64, i64)>,
}

fn to_json((k, v): &Row) -> Value {
    json!({"k": k, "v": v})
}

fn sorted(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut rows: Vec<String> = rows.into_iter().map(|row| row.to_string()).collect();
    rows.sort();
    rows
}

fn rows_of(emitted: &Emitted) -> Vec<String> {
    sorted(json_lines(&emitted.rows.join("\n")))
}

async fn recompute(sql: &str, window: &[Row]) -> Vec<String> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for (name, rows) in [("a", window), ("t", &TABLE.map(|(k, v)| (k.map(str::to_owned), v))[..])] {
        let keys: ArrayRef = Arc::new(rows.iter().map(|row| row.0.clone()).collect::<StringArray>());
        let values: ArrayRef = Arc::new(rows.iter().map(|row| row.1).collect::<Int64Array>());
        let batch = RecordBatch::try_from_iter_with_nullable([("k", keys, true), ("v", values, true)]);
        context.register_batch(name, batch.unwrap()).unwrap();
    }
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    context.sql(sql).await.unwrap().collect().await.unwrap().iter().for_each(|batch| writer.write(batch).unwrap());
    sorted(json_lines(std::str::from_utf8(&writer.into_inner()).unwrap()))
}

impl Model {
    fn window(&self, end_ms: i64, length_ms: i64) -> Vec<Row> {
        self.rows
            .iter()
            .filter(|(at_ms, _)| end_ms - length_ms < *at_ms && *at_ms <= end_ms)
            .map(|(_, row)| row.clone())
            .collect()
    }

    /// Returns the rows of the keys that have input, and of those that expire.
    fn add_up(&mut self, time_ms: i64, is_tick: bool, rows: &[Row]) -> (Vec<String>, Vec<String>) {
        let has_input = |key: &Option<String>| rows.iter().any(|row| row.0 == *key);
        let row = |key: &Option<String>, sum: i64| to_json(&(key.clone(), Some(sum)));
        let expired =
            self.sums.extract_if(.., |key, (_, at_ms)| is_tick && !has_input(key) && time_ms - *at_ms >= TIMEOUT_MS);
        let expired = sorted(expired.map(|(key, (sum, _))| row(&key, sum)));
        for (key, value) in rows {
            let entry = self.sums.entry(key.clone()).or_default();
            *entry = (entry.0 + value.unwrap_or(0), time_ms);
        }
        self.sums.retain(|_, (sum, _)| *sum % 5 != 4);
        (sorted(self.sums.iter().filter(|(key, _)| has_input(key)).map(|(key, (sum, _))| row(key, *sum))), expired)
    }
}

async fn trial(seed: u64, batches: usize, frames: &[(i64, i64)], chosen: &[&str]) {
    let mut random = fastrand::Rng::with_seed(seed);
    let windows: Vec<(String, &str, i64, i64)> = (chosen.iter().enumerate())
        .map(|(index, sql)| (format!("w{index}"), *sql, frames[(index + seed as usize) % frames.len()]))
        .map(|(name, sql, (length, slide))| (name, sql, length * 1_000, slide * 1_000))
        .collect();
    let mut steps: Vec<Value> = (windows.iter())
        .map(|(name, sql, length, slide)| json!({"name": name, "window": {"length": format!("{length}ms"), "slide": format!("{slide}ms")}, "sql": sql}))
        .collect();
    for scope in ["BatchKeys", "AllKeys"] {
        let state =
            json!({"key": ["k"], "schema": "k STRING, v BIGINT", "scope": scope, "timeout": format!("{TIMEOUT_MS}ms")});
        steps.push(json!({"name": scope, "state": state, "sql": SUMS}));
    }
    // The rows of an early part must still meet the window.
    steps.push(
        json!({"name": "recent", "window": {"length": "5s", "slide": "1s"}, "sql": "SELECT count(*) AS n FROM a"}),
    );
    steps.push(json!({"name": "met", "sql": "SELECT k, v, n FROM a CROSS JOIN recent"}));
    let mut outputs = vec!["BatchKeys", "BatchKeys_expired", "AllKeys", "AllKeys_expired", "met"];
    outputs.extend(windows.iter().map(|window| window.0.as_str()));
    let mut spec = job("k STRING, v BIGINT", json!(steps), &outputs);
    let inline: String = TABLE.iter().map(|(k, v)| format!("{}\n", json!({"k": k, "v": v}))).collect();
    spec["tables"] = json!([{"name": "t", "inline": inline, "format": "Json", "schema": "k STRING, v BIGINT"}]);

    let mut readers = random.usize(1..4);
    let mut script = Script::start(parsed(spec), readers).await.unwrap();
    let mut model = Model::default();
    let mut committed = Model::default();
    let mut time_ms = 1_000;
    for batch in 0..batches {
        let is_tick = random.u8(..6) > 0;
        let row = |random: &mut fastrand::Rng| {
            (Some(format!("k{}", random.u8(..9))).filter(|k| k != "k8"), Some(random.i64(-3..10)).filter(|v| *v != 9))
        };
        let rows: Vec<Row> = (0..random.usize(..9).saturating_sub(2)).map(|_| row(&mut random)).collect();
        let inputs = [("a".to_owned(), rows.iter().map(to_json).collect())].into();
        let entered = script.enter(time_ms, is_tick, inputs).await.unwrap();
        let emitted = script.run(entered).await.unwrap();
        model.rows.extend(rows.iter().map(|row| (time_ms, row.clone())));
        let of = |sink: &str| emitted.iter().filter(|emitted| emitted.sink == sink).collect::<Vec<_>>();
        let context = format!("seed {seed}, batch {batch} at {time_ms}, {readers} readers");

        let last_ms = if is_tick { time_ms } else { time_ms - 1_000 };
        let ends = |slide_ms: i64| (model.ticked_ms + 1..=last_ms).filter(move |end_ms| end_ms % slide_ms == 0);
        for (name, sql, length_ms, slide_ms) in &windows {
            let mut ran = of(name).into_iter().peekable();
            for end_ms in ends(*slide_ms) {
                let window = model.window(end_ms, *length_ms);
                match ran.next_if(|emitted| emitted.time_ms == end_ms) {
                    Some(emitted) => {
                        assert_eq!(rows_of(emitted), recompute(sql, &window).await, "{context}, window {end_ms}: {sql}")
                    }
                    // Only an overdue window that stored nothing may be left out.
                    None => assert!(
                        end_ms < time_ms && recompute(sql, &window).await == recompute(sql, &[]).await,
                        "{context}: {sql}"
                    ),
                }
            }
            assert_eq!(ran.next(), None, "{context}: {sql}");
        }
        let met = ends(1_000).flat_map(|end_ms| {
            let n = model.window(end_ms, 5_000).len();
            model.window(end_ms, 1_000).into_iter().map(move |(k, v)| json!({"k": k, "v": v, "n": n}))
        });
        assert_eq!(
            sorted(of("met").iter().flat_map(|emitted| json_lines(&emitted.rows.join("\n")))),
            sorted(met),
            "{context}"
        );
        let (touched, expired) = model.add_up(time_ms, is_tick, &rows);
        let all = sorted(model.sums.iter().map(|(key, (sum, _))| to_json(&(key.clone(), Some(*sum)))));
        for (sink, expected) in
            [("BatchKeys", &touched), ("AllKeys", &all), ("BatchKeys_expired", &expired), ("AllKeys_expired", &expired)]
        {
            assert_eq!(
                of(sink).into_iter().map(rows_of).collect::<Vec<_>>(),
                std::slice::from_ref(expected),
                "{context}: {sink}"
            );
        }
        // An overdue window that held nothing may still run later, as an empty one.
        let ran_ms = emitted.iter().filter(|emitted| emitted.sink == "met").map(|emitted| emitted.time_ms).max();
        model.ticked_ms = ran_ms.unwrap_or(model.ticked_ms);

        if random.u8(..3) > 0 {
            script.commit().await;
            script.sweep().await;
            committed = model.clone();
        }
        time_ms += 1_000 * if random.u8(..8) == 0 { random.i64(2..12) } else { i64::from(is_tick) };
        match random.u8(..10) {
            0 => {
                readers = random.usize(1..4);
                model = committed.clone();
                script.crash(readers).await.unwrap();
            }
            1 => {
                let leaving = random.usize(..=readers);
                let joining = random.usize(usize::from(leaving == readers)..=3 - (readers - leaving));
                script.rescale(leaving, joining).unwrap();
                readers = readers - leaving + joining;
            }
            _ => {}
        }
    }
    // Once every window and key has timed out, nothing may be left behind.
    for end_ms in [1, 2].map(|step| (time_ms / 720_720_000 + step) * 720_720_000) {
        let entered = script.enter(end_ms, true, BTreeMap::new()).await.unwrap();
        script.run(entered).await.unwrap();
    }
    script.commit().await;
    script.sweep().await;
    assert_eq!(all_files(&script.checkpoint_path().join("state")), Vec::<std::path::PathBuf>::new(), "seed {seed}");
}

#[test]
fn windows_and_state_equal_plain_recomputation() {
    let frames = [(8, 1), (1, 1), (9, 2), (3, 3), (2, 3), (4, 1), (12, 1)];
    let seeds = std::env::var("WEIR_TEST_SEED").map_or(0..3, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    block_on(|| async {
        for seed in seeds {
            trial(seed, 30, &frames, &WINDOWED).await;
        }
    });
}

/// Long enough for runs to be merged within a pane and across panes.
#[test]
fn long_windows_equal_plain_recomputation() {
    block_on(|| trial(0, 130, &[(120, 1), (120, 40), (130, 13)], &[WINDOWED[0], WINDOWED[2], WINDOWED[7]]));
}
