//! Generated queries as `continuous` steps: after every batch, their changes add up to DuckDB's answer.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use weir_crds::{Job, Place, Setting};
use weir_engine::script::Script;

use super::{Input, differential::number, duckdb, generator::Generator, sorted};
use crate::{
    steps::{block_on, job},
    support::{json_lines, manifest},
};

const QUERIES_IN_A_JOB: usize = 6;
const BATCHES: i64 = 7;

/// Those that the generator does not write.
const QUERIES: [&str; 19] = [
    "SELECT k, count(*) AS n, sum(v) AS total, avg(v) AS mean, min(s) AS least, max(v) AS most FROM a GROUP BY k",
    "SELECT count(*) AS n, count(DISTINCT s) AS texts, sum(DISTINCT v) FILTER (WHERE k > 1) AS total, min(v) AS least FROM a",
    "SELECT n, count(*) AS keys FROM (SELECT k, count(*) AS n FROM a GROUP BY k HAVING count(*) > 1) GROUP BY n",
    "SELECT s, median(CAST(v AS DOUBLE)) AS middle, bool_and(v > 0) AS positive FROM b GROUP BY s",
    "SELECT median(CAST(v AS DOUBLE)) AS middle, count(*) AS n FROM b WHERE k = 1",
    "SELECT k, CAST(sum(CAST(v AS DECIMAL(9, 2))) AS DOUBLE) AS exact, sum(CAST(v AS DOUBLE) / 4) AS float FROM a GROUP BY k",
    "SELECT k, v, s FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST, s NULLS FIRST) <= 2",
    "SELECT * FROM (SELECT s, v, row_number() OVER (PARTITION BY s ORDER BY v NULLS LAST) AS place FROM b) WHERE place = 1",
    "SELECT k, sum(v) AS total FROM a GROUP BY k ORDER BY total DESC NULLS LAST, k NULLS LAST LIMIT 2",
    "SELECT a.k, a.v, b.s FROM a, b WHERE a.k = b.k AND a.v < b.v",
    "SELECT a.k, b.k AS other, a.v FROM a FULL JOIN b ON a.k = b.k AND a.v < b.v",
    "SELECT a.k, b.v FROM a RIGHT JOIN b ON a.k = b.k AND a.s = b.s",
    "SELECT x.k, count(y.v) AS n FROM a x LEFT JOIN a y ON x.v = y.k GROUP BY x.k",
    "SELECT k, v FROM a WHERE v = (SELECT max(v) FROM b)",
    "SELECT k, v FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v > a.v)",
    "SELECT k FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2",
    "SELECT k FROM a UNION SELECT v FROM b",
    "SELECT part, count(*) AS n FROM (SELECT unnest([k, v]) AS part FROM a) GROUP BY part",
    "SELECT k, s, count(*) AS n, grouping(k, s) AS level FROM a GROUP BY ROLLUP (k, s)",
];

#[derive(Clone, Default)]
struct World {
    /// Of `a` and `b`, by id.
    rows: [BTreeMap<i64, Value>; 2],
    /// Of each query: how often each row has come.
    sums: Vec<BTreeMap<String, i64>>,
}

fn spec(queries: &[String], are_changing: [bool; 2]) -> Value {
    let names: Vec<String> = (0..queries.len()).map(|index| format!("q{index}")).collect();
    let steps = names.iter().zip(queries).map(|(name, sql)| json!({"name": name, "continuous": {}, "sql": sql}));
    let outputs: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut spec = job("id BIGINT, k BIGINT, v BIGINT, s STRING", steps.collect(), &outputs);
    for (source, format) in [0, 1].into_iter().zip(["Debezium", "Upsert"]).filter(|(source, _)| are_changing[*source]) {
        spec["sources"][source]["changes"] = json!(format);
        spec["sources"][source]["key"] = json!(["id"]);
    }
    spec
}

/// Changes the rows of one source, and returns its records for that.
fn records(random: &mut Rng, source: usize, is_changing: bool, rows: &mut BTreeMap<i64, Value>) -> Vec<Value> {
    let new = Generator::new(random.u64(..)).input().a;
    let count = [0, 1, 3, 8][random.usize(..4)];
    let record = |mut row: Value| {
        let id = if is_changing { random.i64(0..12) } else { rows.len() as i64 };
        row["id"] = json!(id);
        let is_delete = is_changing && random.u8(..3) == 0;
        if is_delete {
            rows.remove(&id)
        } else {
            rows.insert(id, row.clone())
        };
        match (is_changing, source, is_delete) {
            (true, 0, true) => json!({"op": "d", "before": {"id": id}}),
            (true, 0, false) => json!({"op": "u", "before": null, "after": row}),
            (_, _, true) => json!({"_key": id}),
            _ => row,
        }
    };
    new.into_iter().take(count).map(record).collect()
}

/// Returns how many answers had rows, or what is wrong.
async fn trial(seed: u64, queries: &[(String, String)]) -> Result<usize, String> {
    let mut random = Rng::with_seed(seed);
    let (queries, in_duckdb): (Vec<String>, Vec<String>) = queries.iter().cloned().unzip();
    let are_changing = [[true, true], [false, false], [true, false], [false, true]][seed as usize % 4];
    let setting = Setting { place: Place::ThisMachine, environment: None, streams: weir_engine::check_plans };
    let job =
        Job::parse(&manifest("job", spec(&queries, are_changing)), setting).map_err(|faults| faults.to_string())?;
    let mut script = Script::start(job, [1, 3][random.usize(..2)]).await.unwrap();
    let mut world = World { sums: vec![BTreeMap::new(); queries.len()], ..World::default() };
    let mut committed = world.clone();
    let mut with_rows = 0;
    for second in 1..=BATCHES {
        let inputs = [0, 1].map(|source| {
            (["a", "b"][source].to_owned(), records(&mut random, source, are_changing[source], &mut world.rows[source]))
        });
        let entered = script.enter(second * 1_000, true, inputs.into()).await.unwrap();
        let emitted = script.run(entered).await.map_err(|failure| failure.to_string())?;
        let [a, b] = world.rows.each_ref().map(|rows| rows.values().cloned().collect());
        let input = Input { schema: "k BIGINT, v BIGINT, s STRING", a, b, has_table: false };
        for ((emitted, sums), expected) in emitted.iter().zip(&mut world.sums).zip(duckdb::answers(&input, &in_duckdb))
        {
            let mut diffs = BTreeMap::new();
            for mut row in json_lines(&emitted.rows.join("\n")) {
                let diff = row.as_object_mut().unwrap().remove("_diff").unwrap().as_i64().unwrap();
                let row = sorted(vec![row]).remove(0);
                if *diffs.entry(row.clone()).or_insert(diff) != diff {
                    return Err(format!("batch {second}: {row} both comes and goes"));
                }
                *sums.entry(row).or_default() += diff;
            }
            sums.retain(|_, count| *count != 0);
            let counted = expected.chunk_by(String::eq).map(|same| (same[0].clone(), same.len() as i64));
            if *sums != counted.collect() {
                return Err(format!("batch {second}\n  weir:   {sums:?}\n  DuckDB: {expected:?}"));
            }
            with_rows += usize::from(!expected.is_empty());
        }
        if random.u8(..4) > 0 {
            script.commit().await;
            script.sweep().await;
            committed = world.clone();
        }
        match random.u8(..8) {
            0 => {
                world = committed.clone();
                script.crash(random.usize(1..4)).await.unwrap();
            }
            1 => script.rescale(1, random.usize(1..3)).unwrap(),
            _ => {}
        }
    }
    Ok(with_rows)
}

fn check(jobs: Vec<(u64, Vec<(String, String)>)>) {
    block_on(|| async {
        let mut wrong = 0;
        let mut with_rows = 0;
        for (seed, queries) in &jobs {
            let Err(failure) = trial(*seed, queries).await.map(|count| with_rows += count) else { continue };
            wrong += 1;
            println!("seed {seed}: {}", failure.lines().next().unwrap_or_default());
            for query in queries.chunks(1) {
                if let Err(failure) = trial(*seed, query).await {
                    println!("seed {seed}: {}\n  {failure}", query[0].0);
                }
            }
        }
        assert_eq!(wrong, 0, "answers differ");
        let asked = jobs.iter().map(|(_, queries)| queries.len() * BATCHES as usize).sum::<usize>();
        assert!(with_rows * 3 > asked, "too few answers have rows to show a difference");
    });
}

#[test]
#[ignore = "needs DuckDB"]
fn each_kind_of_continuous_query_adds_up_to_duckdbs_rows() {
    let queries = QUERIES.map(|query| (query.to_owned(), query.to_owned()));
    check(
        (0..4).flat_map(|seed| queries.chunks(QUERIES_IN_A_JOB).map(move |queries| (seed, queries.to_vec()))).collect(),
    );
}

#[test]
#[ignore = "needs DuckDB"]
fn generated_continuous_queries_add_up_to_duckdbs_rows() {
    let first_seed = number("WEIR_TEST_SEED", 0);
    let jobs = number("WEIR_TEST_QUERIES", 120).div_ceil(QUERIES_IN_A_JOB as u64);
    let job = |seed| {
        let mut generator = Generator::new(seed);
        (seed, (0..QUERIES_IN_A_JOB).map(|_| generator.query()).collect())
    };
    check((first_seed..first_seed + jobs).map(job).collect());
}
