//! What windows and keyed state cost, under a virtual clock. Each figure is the mean over all batches, so that merges
//! and snapshots count, and the two sides of a ratio take turns, so that noise falls on both.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weir_engine::script::Script;

use crate::steps::{block_on, job, parsed};

const BATCH: usize = 10_000;

struct Timed {
    script: Script,
    second: i64,
    spent: Duration,
}

impl Timed {
    /// The sink gets one row, so that its cost hides nothing.
    async fn start(mut step: Value) -> Self {
        step["name"] = json!("measured");
        let steps = json!([step, {"name": "out", "sql": "SELECT count(*) AS keys, sum(v) AS total FROM measured"}]);
        let mut spec = job("k STRING, v BIGINT", steps, &["out"]);
        spec["readers"] = json!({"resources": {"limits": {"memory": "4Gi"}}});
        Self { script: Script::start(parsed(spec), 1).await.unwrap(), second: 0, spent: Duration::ZERO }
    }

    /// Runs and commits a batch, and sweeps as often as a driver would.
    async fn batch(&mut self, keys: impl Iterator<Item = usize>) -> Value {
        self.second += 1;
        let rows = keys.map(|key| json!({"k": format!("key{key}"), "v": 1})).collect();
        let entered = self.script.enter(self.second * 1_000, true, [("a".to_owned(), rows)].into()).await.unwrap();
        let began = Instant::now();
        let emitted = self.script.run(entered).await.unwrap();
        self.script.commit().await;
        if self.second % 5 == 0 {
            self.script.sweep().await;
        }
        self.spent += began.elapsed();
        serde_json::from_str(&emitted[0].rows[0]).unwrap()
    }
}

fn report(what: &str, [small, large]: &[Timed; 2], batches: u32) {
    let ratio = large.spent.as_secs_f64() / small.spent.as_secs_f64();
    println!(
        "measured: {what}: {:.1?} and {:.1?} a batch, a ratio of {ratio:.2}",
        small.spent / batches,
        large.spent / batches
    );
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn a_long_window_against_a_short_one() {
    block_on(|| async {
        let step = |length| json!({"window": {"length": length, "slide": "1s"}, "sql": "SELECT k, count(*) AS v FROM a GROUP BY k"});
        let mut jobs = [Timed::start(step("10s")).await, Timed::start(step("10m")).await];
        for _ in 0..600 {
            jobs[1].batch(0..BATCH).await;
        }
        for _ in 0..10 {
            jobs[0].batch(0..BATCH).await;
        }
        jobs.iter_mut().for_each(|job| job.spent = Duration::ZERO);
        for _ in 0..300 {
            for (job, slides) in jobs.iter_mut().zip([10, 600]) {
                assert_eq!(job.batch(0..BATCH).await, json!({"keys": BATCH, "total": BATCH * slides}));
            }
        }
        report("10,000 tags in windows of 10 s and 10 min", &jobs, 300);
    });
}

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn a_large_state_against_a_small_one() {
    const SIZES: [usize; 2] = [100_000, 10_000_000];
    block_on(|| async {
        let sql = "SELECT k, sum(v) AS v FROM (SELECT k, v FROM a UNION ALL SELECT k, v FROM state) GROUP BY k";
        let step = json!({"state": {"key": ["k"], "schema": "k STRING, v BIGINT"}, "sql": sql});
        let mut jobs = [Timed::start(step.clone()).await, Timed::start(step).await];
        for (job, size) in jobs.iter_mut().zip(SIZES) {
            for first in (0..size).step_by(100_000) {
                job.batch(first..first + 100_000).await;
            }
            job.spent = Duration::ZERO;
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            for (job, size) in jobs.iter_mut().zip(SIZES) {
                // One key from each stretch, so that they are distinct and all over the state.
                let keys: Vec<usize> =
                    (0..size).step_by(size / BATCH).map(|first| first + random.usize(..size / BATCH)).collect();
                let row = job.batch(keys.into_iter()).await;
                assert!(row["keys"] == BATCH && row["total"].as_u64() >= Some(2 * BATCH as u64), "{row}");
            }
        }
        report("10,000 keys of 100,000 and of 10 million", &jobs, 300);
        let large = &mut jobs[1];
        let began = Instant::now();
        large.script.crash(1).await.unwrap();
        assert!(large.batch(0..BATCH).await["total"].as_u64() >= Some(2 * BATCH as u64));
        println!("measured: with 10 million keys, the first batch after a crash ends in {:.1?}", began.elapsed());
    });
}
