//! Holds the whole output against one plain query over the whole input, however the rows fall into batches, partitions
//! and readers, and across crashes.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, Int64Array, RecordBatch, StringArray},
        json::{WriterBuilder, writer::LineDelimited},
    },
    prelude::{SessionConfig, SessionContext},
};
use fastrand::Rng;
use serde_json::{Value, json};
use weir_engine::script::{Portion, Script};

use super::sessions;
use crate::{
    steps::{block_on, job, parsed},
    support::{all_files, json_lines},
};

const LATENESS_MS: i64 = 7;
const END: &str = "CAST(window_end() AS BIGINT) / 1000";
/// A step over `x` and `y`, and the plain query over `xw` and `yw`, which have a row for each of a row's windows.
const WINDOWED: [(&str, &str); 9] = [
    (
        "SELECT END AS e, k, count(*) AS n, sum(v) AS s, avg(v) AS mean FROM x GROUP BY k",
        "SELECT e, k, count(*) AS n, sum(v) AS s, avg(v) AS mean FROM xw GROUP BY e, k",
    ),
    (
        "SELECT window_start() AS w, max(v) AS high, count(DISTINCT k) AS keys FROM x WHERE v > 1 HAVING count(*) > 1",
        "SELECT to_timestamp_millis(s) AS w, max(v) AS high, count(DISTINCT k) AS keys FROM xw WHERE v > 1 GROUP BY s \
         HAVING count(*) > 1",
    ),
    (
        "SELECT END AS e, name, count(*) AS n FROM (SELECT k FROM x UNION ALL SELECT k FROM y) u LEFT JOIN names USING (k) \
         GROUP BY name, window_end()",
        "SELECT e, name, count(*) AS n FROM (SELECT e, k FROM xw UNION ALL SELECT e, k FROM yw) u LEFT JOIN names \
         USING (k) GROUP BY name, e",
    ),
    ("SELECT END AS e, k, median(v) AS m FROM y GROUP BY k", "SELECT e, k, median(v) AS m FROM yw GROUP BY e, k"),
    (
        "SELECT END AS e, ms, v FROM y WHERE t >= window_start() + INTERVAL '5 milliseconds'",
        "SELECT e, ms, v FROM yw WHERE ms >= s + 5",
    ),
    (
        "SELECT END AS e, x.ms, y.v FROM x LEFT JOIN y ON x.k = y.k",
        "SELECT xw.e, xw.ms, yw.v FROM xw LEFT JOIN yw ON xw.k = yw.k AND xw.e = yw.e",
    ),
    (
        "SELECT END AS e, sum(v) AS s FROM x GROUP BY k ORDER BY s DESC LIMIT 1",
        "SELECT e, max(s) AS s FROM (SELECT e, sum(v) AS s FROM xw GROUP BY e, k) GROUP BY e",
    ),
    (
        "SELECT END AS e, n, count(*) AS keys FROM (SELECT k, count(*) AS n FROM x GROUP BY k) GROUP BY n",
        "SELECT e, n, count(*) AS keys FROM (SELECT e, k, count(*) AS n FROM xw GROUP BY e, k) GROUP BY e, n",
    ),
    (
        "SELECT END AS e, part, count(*) AS n FROM (SELECT explode([v, v + 1]) AS part FROM y) GROUP BY part",
        "SELECT e, part, count(*) AS n FROM (SELECT e, v AS part FROM yw UNION ALL SELECT e, v + 1 FROM yw) GROUP BY e, part",
    ),
];
const FRAMES: [(i64, i64); 6] = [(40, 40), (160, 20), (60, 40), (20, 50), (90, 30), (400, 100)];
const SESSIONS: &str = "SELECT k, to_timestamp_millis(min(ms)) AS since, to_timestamp_millis(max(ms)) AS until, count(*) AS n \
    FROM (SELECT k, ms, sum(CASE WHEN gap < 25 THEN 0 ELSE 1 END) OVER (PARTITION BY k ORDER BY ms) AS session \
    FROM (SELECT k, ms, ms - lag(ms) OVER (PARTITION BY k ORDER BY ms) AS gap FROM x)) GROUP BY k, session";

/// Begins the names of the outputs that are changing streams.
const UPDATES: &str = "updates";

/// A query, with the length and the slide of the windows that it is over.
type Plain = (String, (i64, i64));

/// The steps, and each output's plain query.
fn steps(seed: usize) -> (Vec<Value>, BTreeMap<String, Plain>) {
    let lateness = format!("{LATENESS_MS}ms");
    let ms = |ms: i64| format!("{ms}ms");
    let by_time =
        |length, slide| json!({"length": ms(length), "slide": ms(slide), "eventTime": "t", "lateness": lateness});
    let mut steps = vec![
        json!({"name": "x", "sql": "SELECT *, to_timestamp_millis(ms) AS t FROM a WHERE v < 9"}),
        json!({"name": "y", "sql": "SELECT k, v, ms, at, CAST(to_timestamp_millis(ms) AS TIMESTAMP) AS t FROM b"}),
    ];
    let mut plain = BTreeMap::new();
    let mut add = |step: Value, output: &str, query: &str, frame| {
        steps.push(step);
        plain.extend((!query.is_empty()).then(|| (output.to_owned(), (query.to_owned(), frame))));
    };
    for (index, (sql, query)) in WINDOWED.into_iter().enumerate() {
        let name = format!("w{index}");
        let frame = FRAMES[(index + seed) % FRAMES.len()];
        add(
            json!({"name": name, "window": by_time(frame.0, frame.1), "sql": sql.replace("END", END)}),
            &name,
            query,
            frame,
        );
        // A job may have only so many sinks.
        if index % 2 != seed % 2 {
            continue;
        }
        let name = format!("{UPDATES}{index}");
        let mut window = by_time(frame.0, frame.1);
        window["emit"] = json!("Updates");
        add(json!({"name": name, "window": window, "sql": sql.replace("END", END)}), &name, query, frame);
    }
    // A later step must see each window on its own, and a later window all of them in time.
    add(
        json!({"name": "fine", "window": by_time(80, 20), "sql": "SELECT window_start() AS t, k, count(*) AS n FROM x GROUP BY k"}),
        "",
        "",
        (1, 1),
    );
    let top = "SELECT to_timestamp_millis(s) AS t, max(n) AS n FROM (SELECT s, count(*) AS n FROM xw GROUP BY s, k) GROUP BY s";
    add(json!({"name": "top", "sql": "SELECT min(t) AS t, max(n) AS n FROM fine"}), "top", top, (80, 20));
    add(
        json!({"name": "small", "window": by_time(20, 20), "sql": "SELECT window_start() AS t, count(*) AS n FROM x"}),
        "",
        "",
        (1, 1),
    );
    let large = json!({"name": "large", "window": by_time(100, 100), "sql": format!("SELECT {END} AS e, sum(n) AS n FROM small")});
    add(large, "large", "SELECT e, count(*) AS n FROM xw GROUP BY e", (100, 100));

    let mut session = sessions("session", "x", "25ms", &lateness);
    session["state"]["scope"] = json!(["BatchKeys", "AllKeys"][seed % 2]);
    add(session, "session_expired", SESSIONS, (1, 1));
    // Rows that are a whole timeout apart are in two sessions, and rows that are a whole gap apart in one.
    let gap = json!({"gap": "24ms", "eventTime": "t", "lateness": lateness});
    let sql = "SELECT k, window_start() AS since, window_end() - INTERVAL '24 milliseconds' AS until, count(*) AS n FROM x GROUP BY k";
    add(json!({"name": "gaps", "window": gap, "sql": sql}), "gaps", SESSIONS, (1, 1));
    let by_key = "PARTITION BY k ORDER BY t";
    let over = [
        format!("SELECT ms, sum(v) OVER ({by_key} RANGE INTERVAL '40 milliseconds' PRECEDING) AS s FROM STREAM"),
        format!("SELECT ms, v, lag(v, 2) OVER ({by_key}, v) AS before FROM STREAM"),
        "SELECT v, max(ms) OVER (ORDER BY t, v ROWS BETWEEN 3 PRECEDING AND 3 PRECEDING) AS earlier FROM STREAM"
            .to_owned(),
        format!("SELECT ms, name, count(*) OVER ({by_key}) AS n FROM STREAM LEFT JOIN names USING (k) WHERE v > 1"),
    ];
    for (index, sql) in over.iter().enumerate() {
        let name = format!("over{index}");
        let step = json!({"name": name, "continuous": {"eventTime": "t", "lateness": lateness}, "sql": sql.replace("STREAM", "x")});
        add(step, &name, &sql.replace("STREAM", "(SELECT *, to_timestamp_millis(ms) AS t FROM x) x"), (1, 1));
    }
    let near = json!({"length": "30ms", "emit": "New", "eventTime": "t", "lateness": lateness});
    let pairs = "SELECT x.ms, y.v, name FROM x JOIN y ON x.k = y.k LEFT JOIN names ON x.k = names.k";
    let triples = "SELECT x.ms, y.ms AS second, z.ms AS third FROM x JOIN y ON x.k = y.k JOIN x z ON z.v = y.v";
    let spread = "greatest(x.ms, y.ms, z.ms) - least(x.ms, y.ms, z.ms)";
    let outer = [
        "SELECT x.ms, y.v FROM x LEFT JOIN y ON x.k = y.k AND y.v > 3 AND NEAR",
        "SELECT x.ms, y.ms AS other FROM x RIGHT JOIN (SELECT * FROM x WHERE v > 2) y ON x.k = y.k AND x.ms > y.ms AND NEAR",
        "SELECT x.ms, y.v FROM x FULL JOIN y ON x.k = y.k AND y.v > 3 AND NEAR",
        "SELECT ms, k FROM x WHERE NOT EXISTS (SELECT 1 FROM y WHERE x.k = y.k AND NEAR)",
        "SELECT ms, name FROM x LEFT JOIN names USING (k) WHERE EXISTS (SELECT 1 FROM y WHERE x.v = y.v AND NEAR)",
    ];
    for (index, sql) in outer.into_iter().enumerate() {
        let name = format!("outer{index}");
        let step = json!({"name": name, "window": near, "sql": sql.replace(" AND NEAR", "")});
        add(step, &name, &sql.replace("NEAR", "abs(x.ms - y.ms) <= 30"), (1, 1));
    }
    for (name, window, sql, condition) in [
        ("pairs", near.clone(), pairs, "abs(x.ms - y.ms) <= 30"),
        ("triples", near, triples, &format!("{spread} <= 30")),
        ("recent", json!({"length": "3s", "emit": "New"}), pairs, "abs(x.at - y.at) < 3000"),
    ] {
        add(json!({"name": name, "window": window, "sql": sql}), name, &format!("{sql} WHERE {condition}"), (1, 1));
    }
    (steps, plain)
}

fn sorted(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut rows: Vec<String> = rows.into_iter().map(|row| row.to_string().replace("Z\"", "\"")).collect();
    rows.sort();
    rows
}

/// The rows that are left after these changes.
fn summed(changes: &[Value]) -> Vec<Value> {
    let with_diff = |mut row: Value| {
        let diff = row.as_object_mut().unwrap().remove("_diff").unwrap();
        (row, diff)
    };
    let (mut present, gone): (Vec<_>, Vec<_>) =
        changes.iter().cloned().map(with_diff).partition(|(_, diff)| *diff == 1);
    for (row, _) in gone {
        present.swap_remove(present.iter().position(|(known, _)| *known == row).expect("a row goes that never came"));
    }
    present.into_iter().map(|(row, _)| row).collect()
}

async fn plainly(query: &str, (length, slide): (i64, i64), input: &BTreeMap<&str, Vec<Value>>) -> Vec<String> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for (name, rows) in input {
        let keys: ArrayRef = Arc::new(rows.iter().map(|row| row["k"].as_str()).collect::<StringArray>());
        let numbers = ["v", "ms", "at"].map(|name| {
            (name, Arc::new(rows.iter().map(|row| row[name].as_i64()).collect::<Int64Array>()) as ArrayRef)
        });
        context
            .register_batch(*name, RecordBatch::try_from_iter([("k", keys)].into_iter().chain(numbers)).unwrap())
            .unwrap();
    }
    let windows =
        format!("SELECT value * {slide} - {length} AS s, value * {slide} AS e FROM generate_series(-200, 2000)");
    let query = format!(
        "WITH x AS (SELECT * FROM a WHERE v < 9), y AS (SELECT * FROM b), w AS ({windows}), \
         names AS (SELECT 'k0' AS k, 'zero' AS name), xw AS (SELECT * FROM x JOIN w ON s <= ms AND ms < e), \
         yw AS (SELECT * FROM y JOIN w ON s <= ms AND ms < e) {query}"
    );
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    context.sql(&query).await.unwrap().collect().await.unwrap().iter().for_each(|batch| writer.write(batch).unwrap());
    sorted(json_lines(std::str::from_utf8(&writer.into_inner()).unwrap()))
}

/// Times begin before 1970, mostly creep, and sometimes leap over several windows.
fn partition(random: &mut Rng) -> Vec<Value> {
    let mut latest_ms = random.i64(-300..0);
    let stride = [6, 14, 40][random.usize(..3)];
    let row = |_| {
        latest_ms += if random.u8(..40) == 0 { 300 } else { random.i64(0..stride) };
        let key = Some(format!("k{}", random.u8(..4))).filter(|key| key != "k3");
        json!({"k": key, "v": random.i64(0..10), "ms": latest_ms - random.i64(0..=LATENESS_MS)})
    };
    (0..1_200 / stride.max(12)).map(row).collect()
}

#[derive(Clone)]
struct World {
    /// A source, and what is left of one of its partitions.
    unread: Vec<(&'static str, Vec<Value>)>,
    input: BTreeMap<&'static str, Vec<Value>>,
    output: BTreeMap<String, Vec<Value>>,
}

async fn trial(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (steps, plain) = steps(seed as usize);
    let mut spec = job(
        "k STRING, v BIGINT, ms BIGINT, at BIGINT",
        json!(steps),
        &plain.keys().map(String::as_str).collect::<Vec<_>>(),
    );
    spec["tables"] = json!([{"name": "names", "inline": r#"{"k": "k0", "name": "zero"}"#, "format": "Json", "schema": "k STRING, name STRING"}]);
    let has_timeout = seed.is_multiple_of(2);
    for source in spec["sources"].as_array_mut().unwrap().iter_mut().filter(|_| has_timeout) {
        source["idleTimeout"] = json!("10s");
    }
    let mut script = Script::start(parsed(spec), random.usize(1..4)).await.unwrap();
    let unread = ["a", "a", "a", "b", "b"].map(|source| (source, partition(&mut random))).into();
    let mut world = World { unread, input: BTreeMap::new(), output: BTreeMap::new() };
    let mut committed = world.clone();
    let mut time_ms = 1_000;
    let mut is_done = false;
    let mut before_the_end = BTreeMap::new();
    while !is_done {
        let mut portions = Vec::new();
        for (index, (source, unread)) in world.unread.iter_mut().enumerate() {
            let count = [0, 0, 1, 4, 12, 30][random.usize(..6)].min(unread.len());
            let mut rows: Vec<Value> = unread.drain(..count).collect();
            rows.iter_mut().for_each(|row| row["at"] = json!(time_ms));
            world.input.entry(source).or_default().extend(rows.clone());
            portions.push(Portion {
                source: source.to_string(),
                partition: index.to_string(),
                rows,
                unread: unread.len() as u64,
            });
        }
        is_done = portions.iter().all(|portion| portion.unread == 0 && portion.rows.is_empty());
        let is_tick = random.u8(..6) > 0;
        let entered = script.enter_portions(time_ms, is_tick, portions).await.unwrap();
        before_the_end = world.output.clone();
        for emitted in script.run(if is_done { entered.last() } else { entered }).await.unwrap() {
            world.output.entry(emitted.sink).or_default().extend(json_lines(&emitted.rows.join("\n")));
        }
        // Long enough, at times, for a partition to go idle if it wrongly could.
        time_ms += if random.u8(..8) == 0 { 20_000 } else { 1_000 * i64::from(is_tick) };
        if random.u8(..3) > 0 || is_done {
            script.commit().await;
            script.sweep().await;
            committed = world.clone();
        }
        match random.u8(..12) {
            0 | 1 => {
                world = committed.clone();
                script.crash(random.usize(1..4)).await.unwrap();
            }
            2 => script.rescale(1, 1).unwrap(),
            _ => {}
        }
    }
    for (name, (query, frame)) in &plain {
        let output = &world.output[name];
        let output = sorted(if name.starts_with(UPDATES) { summed(output) } else { output.clone() });
        let expected = plainly(query, *frame, &world.input).await;
        let difference: Vec<_> =
            output.iter().zip(&expected).filter(|(found, expected)| found != expected).take(3).collect();
        assert!(
            output == expected,
            "seed {seed}, {name} {frame:?}: {} of {} rows; {difference:?}",
            output.len(),
            expected.len()
        );
        assert!(
            before_the_end.get(name).is_some_and(|rows| !rows.is_empty()),
            "seed {seed}: {name} came only at the end"
        );
    }
    // Without a timeout, a source that has ended has joins keep their rows.
    let files = all_files(&script.checkpoint_path().join("state")).len();
    assert!(!has_timeout || files < 4 * plain.len(), "seed {seed}: {files} files");
}

#[test]
fn the_output_equals_one_plain_query_over_the_whole_input() {
    let seeds = std::env::var("WEIR_TEST_SEED").map_or(6..8, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    block_on(|| async {
        for seed in seeds {
            trial(seed).await;
        }
    });
}
