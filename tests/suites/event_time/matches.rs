//! Joins with `emit: New` that keep far more rows than a batch brings.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job, parsed},
    support::{all_files, json_lines},
};

const LENGTH: i64 = 30;
const NAMES: [&str; 3] = ["pairs", "computed", "chain"];

#[derive(Clone, Copy)]
struct Row {
    id: i64,
    k: Option<i64>,
    second: i64,
}

fn spec() -> Value {
    let queries = [
        "SELECT a.id AS x, b.id AS y, 0 AS z FROM a JOIN b USING (k)",
        "SELECT a.id AS x, y, 0 AS z FROM a, (SELECT id AS y, 'k' || (k + 1) AS name FROM b WHERE id % 2 = 0) WHERE name = 'k' || a.k",
        "SELECT a.id AS x, b.id AS y, c.id AS z FROM a JOIN b ON a.k = b.k JOIN a c ON c.id = b.k + 7",
    ];
    let window = json!({"length": format!("{LENGTH}s"), "emit": "New"});
    let steps = NAMES.iter().zip(queries).map(|(name, sql)| json!({"name": name, "window": window, "sql": sql}));
    job("id BIGINT, k INT", steps.collect(), &NAMES)
}

/// The matches that the batch of this second completes, by step.
fn new_matches(a: &[Row], b: &[Row], second: i64) -> [Vec<[i64; 3]>; 3] {
    let is_kept = |row: &&Row| second - row.second < LENGTH;
    let mut by_key: BTreeMap<i64, Vec<Row>> = BTreeMap::new();
    a.iter().filter(is_kept).for_each(|row| by_key.entry(row.k.unwrap_or(i64::MIN)).or_default().push(*row));
    let with_key = |key: Option<i64>| key.and_then(|key| by_key.get(&key)).into_iter().flatten();
    let mut matches: [Vec<[i64; 3]>; 3] = Default::default();
    for y in b.iter().filter(is_kept) {
        let is_new = |x: &&Row| x.second.max(y.second) == second;
        matches[0].extend(with_key(y.k).filter(is_new).map(|x| [x.id, y.id, 0]));
        let computed = y.k.filter(|_| y.id % 2 == 0).map(|key| key + 1);
        matches[1].extend(with_key(computed).filter(is_new).map(|x| [x.id, y.id, 0]));
        if let Some(z) = y.k.and_then(|key| a.get(key as usize + 7)).filter(is_kept) {
            matches[2].extend(with_key(y.k).filter(|x| is_new(x) || z.second == second).map(|x| [x.id, y.id, z.id]));
        }
    }
    matches.iter_mut().for_each(|matches| matches.sort_unstable());
    matches
}

/// Runs a batch with so many rows of each stream, holds it to the model, and returns how many matches it had.
async fn batch(script: &mut Script, rows: &mut [Vec<Row>; 2], counts: [usize; 2], second: i64) -> usize {
    let mut random = Rng::with_seed(second as u64);
    let mut inputs = BTreeMap::new();
    for ((name, rows), count) in ["a", "b"].into_iter().zip(rows.iter_mut()).zip(counts) {
        let first = rows.len() as i64;
        // Key 0 has a tenth of the rows of `a`, and comes in `b` only now and then.
        let row = |id: i64| match id % 10 {
            0 if name == "a" || count < 100 && second % 8 == 0 => Row { id, k: Some(0), second },
            1 => Row { id, k: None, second },
            _ => Row { id, k: Some(random.i64(1..20_000)), second },
        };
        rows.extend((first..first + count as i64).map(row));
        let new = rows[first as usize..].iter().map(|row| json!({"id": row.id, "k": row.k}));
        inputs.insert(name.to_owned(), new.collect());
    }
    let entered = script.enter(second * 1_000, true, inputs).await.unwrap();
    let expected = new_matches(&rows[0], &rows[1], second);
    for (emitted, expected) in script.run(entered).await.unwrap().iter().zip(&expected) {
        let ids = |row: &Value| ["x", "y", "z"].map(|name| row[name].as_i64().unwrap());
        let mut found: Vec<[i64; 3]> = json_lines(&emitted.rows.join("\n")).iter().map(ids).collect();
        found.sort_unstable();
        assert!(found == *expected, "{} at {second}: {} of {}", emitted.sink, found.len(), expected.len());
    }
    script.commit().await;
    expected.iter().map(Vec::len).min().unwrap()
}

#[test]
fn lookups_find_each_match_once_as_rows_come_and_go_and_readers_change() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec()), 2).await.unwrap();
        let mut rows = [Vec::new(), Vec::new()];
        let mut matches = 0;
        for second in [1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, 16, 30, 31, 32, 33, 39, 40] {
            let counts = match second {
                1 | 2 | 9 => [9_000, 7_000],
                4 => [0, 30],
                5 => [30, 0],
                _ => [40, 40],
            };
            matches += batch(&mut script, &mut rows, counts, second).await;
            match second {
                10 => script.rescale(1, 2).unwrap(),
                13 => script.crash(1).await.unwrap(),
                _ => {}
            }
        }
        assert!(matches > 1_000);
    });
}

#[test]
fn a_small_batch_reads_no_file_of_the_many_kept_rows() {
    block_on(|| async {
        let mut script = Script::start(parsed(spec()), 1).await.unwrap();
        let mut rows = [Vec::new(), Vec::new()];
        batch(&mut script, &mut rows, [20_000, 20_000], 1).await;
        batch(&mut script, &mut rows, [40, 40], 2).await;
        let mut files = all_files(script.checkpoint_path().parent().unwrap());
        files.retain(|file| file.to_string_lossy().contains("00001.00000000000000000001."));
        assert!(files.len() >= 12, "{files:?}");
        files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        assert!(batch(&mut script, &mut rows, [40, 40], 3).await > 0);
    });
}
