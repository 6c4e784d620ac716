//! Large state, large tables, replays and a slow store, in jobs that really run.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    all_files,
    pods::Pods,
    process::{Minio, Process, Project},
    proxy::Proxy,
    s3_options, until, wait,
};

const STORE_DELAY: Duration = Duration::from_millis(75);

fn records(project: &Project) -> f64 {
    project.metric(&["weir_source_records_total"])
}

/// Counts the rows of keys like a UUID. The first `keys` rows each bring a new one, and later rows jump about among them.
fn counting(keys: u64, checkpoint: Value) -> Value {
    let number = format!("CASE WHEN id < {keys} THEN id ELSE id * 7919 % {keys} END");
    let counts = "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keys UNION ALL SELECT * FROM state) GROUP BY k";
    json!({
        "readers": {"resources": {"limits": {"memory": "512Mi"}}},
        "sources": [{"name": "rows", "generator": {}}],
        "steps": [
            {"name": "keys", "sql": format!("SELECT lpad(CAST({number} AS STRING), 36, '0') AS k FROM rows")},
            {"name": "counts", "state": {"key": ["k"], "schema": "k STRING, n BIGINT"}, "sql": counts},
        ],
        "sinks": [{"name": "out", "from": "counts", "console": {"limit": 0}}],
        "checkpoint": checkpoint,
    })
}

/// `WEIR_TEST_KEYS` is the size. The kernel holds each container to 512 MiB, its cached pages too.
#[test]
#[ignore = "measures, and needs root and MinIO: tests/run benchmark"]
fn many_keys_on_one_small_reader() {
    let keys: u64 = std::env::var("WEIR_TEST_KEYS").map_or(100_000_000, |keys| keys.parse().unwrap());
    let minio = Minio::start();
    let mut pods = Pods::start_limited(
        counting(keys, json!({"path": "s3://weir/keys", "options": s3_options(minio.address)})),
        1,
        512,
    );
    let mut peak = 0;
    let mut marks = Vec::new();
    for goal in (1..=20).map(|part| keys * part / 20).chain((1..=4).map(|part| keys + keys * part / 200)) {
        let executor = &pods.readers["reader-1"].executor;
        wait("more keys", || {
            peak = peak.max(executor.private_mebibytes());
            records(&pods.project) >= goal as f64
        });
        marks.push((records(&pods.project), executor.cpu_seconds(), Instant::now()));
    }
    for (what, (first, last)) in [("new", (marks[15], marks[19])), ("stored", (marks[20], marks[23]))] {
        let count = last.0 - first.0;
        let per_second = count / (last.2 - first.2).as_secs_f64();
        println!(
            "measured: {:.0} {what} keys a CPU-second of the executor, and {per_second:.0} a second",
            count / (last.1 - first.1)
        );
    }
    let [live, stored, compacted] = ["bytes", "stored_bytes", "compacted_bytes_total"]
        .map(|name| pods.project.metric(&[&format!("weir_state_{name}")]) / 1e9);
    println!("measured: {keys} keys in {peak} MiB; {live:.2} GB live, {stored:.2} stored and {compacted:.2} compacted");
    assert_eq!(pods.project.metric(&["weir_state_keys"]), keys as f64);

    let mut first_output = |what: &str, fault: &dyn Fn(&mut Pods)| {
        fault(&mut pods);
        let began = Instant::now();
        pods.wait_for_readers();
        let since_ms = weir_protocol::now_ms();
        let is_new = |batch: &Value| batch["timeMs"].as_i64() >= Some(since_ms) && batch["records"].as_u64() > Some(0);
        wait("a batch with records", || {
            pods.project.api("batches").as_array().is_some_and(|batches| batches.iter().any(is_new))
        });
        println!("measured: the first output after {what} takes {:.1?}", began.elapsed());
    };
    first_output("a killed executor", &|pods| {
        pods.readers.get_mut("reader-1").unwrap().executor.kill();
        pods.restart_containers();
    });
    first_output("a second reader", &|pods| pods.add_reader());
    first_output("the loss of everything", &|pods| {
        pods.driver.kill();
        pods.names().iter().for_each(|name| pods.destroy_reader(name));
        pods.replace_driver();
        pods.add_reader();
    });
}

#[test]
#[ignore = "measures: tests/run benchmark"]
fn a_small_batch_against_a_large_table() {
    for rows in [50_000, 5_000_000] {
        let project = Project::new(json!({
            "batchInterval": "100ms",
            "backpressure": {"initialRate": 1_000},
            "readers": {"resources": {"limits": {"memory": "256Mi"}}},
            "sources": [{"name": "a", "generator": {"rate": 1_000}}],
            "tables": [{"name": "t", "file": {"path": "t.csv"}, "format": "Csv", "csv": {"header": false}, "schema": "k BIGINT, name STRING"}],
            "steps": [{"name": "out", "sql": format!("SELECT id, name FROM a LEFT JOIN t ON id * 7919 % {rows} = k")}],
            "sinks": [{"name": "out", "from": "out", "console": {}, "format": "Json"}],
        }));
        project.write("t.csv", (0..rows).map(|k| format!("{k},n{k:031}\n")).collect::<String>());
        let run = project.start(&[]);
        let cost = cost_of_batches(&project, &run, 30.0, 180.0);
        println!(
            "measured: a batch of 100 rows against {rows} takes {cost:.1} CPU-ms, in {} MiB",
            run.private_mebibytes()
        );
    }
}

/// Milliseconds of CPU for each batch, between those of these numbers.
fn cost_of_batches(project: &Project, run: &Process, first: f64, last: f64) -> f64 {
    let [first, last] = [first, last].map(|least| {
        wait("more batches", || batches(project) >= least);
        (batches(project), run.cpu_seconds())
    });
    (last.1 - first.1) / (last.0 - first.0) * 1e3
}

fn batches(project: &Project) -> f64 {
    project.metric(&["weir_batch_processing_seconds_count"])
}

#[test]
#[ignore = "measures: tests/run benchmark"]
fn a_small_batch_against_many_kept_rows() {
    for rows in [50_000, 5_000_000] {
        let join = format!("SELECT a.id, name FROM a JOIN kept ON a.id * 7919 % {rows} = kept.id");
        let project = Project::new(json!({
            "batchInterval": "100ms",
            "backpressure": {"initialRate": 500_000},
            "readers": {"resources": {"limits": {"memory": "256Mi"}}},
            "sources": [{"name": "a", "generator": {"rate": 1_000}}, {"name": "b", "generator": {"count": rows}}],
            "steps": [
                {"name": "kept", "sql": "SELECT id, lpad(CAST(id AS STRING), 32, '0') AS name FROM b"},
                {"name": "out", "window": {"length": "1h", "emit": "New"}, "sql": join},
            ],
            "sinks": [{"name": "out", "from": "out", "console": {}, "format": "Json"}],
        }));
        let run = project.start(&[]);
        wait("the kept rows", || project.metric(&["weir_source_records_total", "\"b\""]) == f64::from(rows));
        let loaded = batches(&project);
        let cost = cost_of_batches(&project, &run, loaded + 30.0, loaded + 180.0);
        let memory = run.private_mebibytes();
        println!("measured: a batch of 100 rows against {rows} kept rows takes {cost:.1} CPU-ms, in {memory} MiB");
    }
}

#[test]
#[ignore = "measures: tests/run benchmark"]
fn many_files_that_have_been_read() {
    let project = Project::new(json!({
        "sources": [{"name": "a", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "a", "console": {}, "format": "Json"}],
        "reset": {"id": "skip", "startFrom": "Latest"},
        "checkpoint": {"path": "state"},
    }));
    let add =
        |file: u32| project.write(&format!("in/part-{file:08}-{:016x}.jsonl", fastrand::u64(..)), "{\"id\": 1}\n");
    (0..50_000).for_each(add);
    let run = project.start(&[]);
    let idle = cost_of_batches(&project, &run, 6.0, 56.0) / 1e3;
    let before = (Instant::now(), run.cpu_seconds());
    for file in 1..=10 {
        add(50_000 + file);
        wait("the new file", || records(&project) == f64::from(file));
    }
    let seconds = before.0.elapsed().as_secs_f64();
    let busy = (run.cpu_seconds() - before.1) / seconds;
    let commit = until("a commit", || all_files(&project.path("state/commits")).pop()?.metadata().ok()).len();
    println!(
        "measured: 50,000 files take {idle:.3} cores when idle, and {busy:.3} with a new one every {:.1} s; a commit has {commit} bytes",
        seconds / 10.0
    );
}

/// Of the run of a job over three days of 25,920 rows: its CPU-seconds and its seconds.
fn replay(step: &Value, from: &str, checkpoint: Value) -> (f64, f64) {
    let project = Project::new(json!({
        "backpressure": {"enabled": false},
        "sources": [{"name": "a", "file": {"path": "in"}, "format": "Json", "schema": "k STRING, t TIMESTAMP"}],
        "steps": [step],
        "sinks": [{"name": "out", "from": from, "file": {"path": "out"}}],
        "checkpoint": checkpoint,
    }));
    let row = |row: u64| format!("{}\n", json!({"k": format!("u{}", row * 7 % 200), "t": 1_700_000_000 + row * 10}));
    project.write("in", (0..25_920).map(row).collect::<String>());
    let began = Instant::now();
    let mut run: Process = project.start(&["--until-idle"]);
    let mut cpu_seconds = 0.0;
    wait("the end", || {
        cpu_seconds = run.cpu_seconds();
        !run.is_running()
    });
    run.end().expect(0);
    (cpu_seconds, began.elapsed().as_secs_f64())
}

#[test]
#[ignore = "measures, and needs MinIO: tests/run benchmark"]
fn replays_by_event_time() {
    let window = |sql: &str| json!({"name": "s", "window": {"length": "10m", "eventTime": "t"}, "sql": sql});
    let counts = "SELECT window_end() AS at, k, count(*) AS n FROM a GROUP BY k";
    let sessions = json!({
        "name": "s",
        "state": {"key": ["k"], "schema": "k STRING, n BIGINT", "timeout": "10m", "eventTime": "t"},
        "sql": "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM a UNION ALL SELECT * FROM state) GROUP BY k",
    });
    let minio = Minio::start();
    let store = Proxy::start(minio.address);
    store.delay_requests(STORE_DELAY);
    let local = json!({"path": "state"});
    for (what, step, from, checkpoint) in [
        ("a windowed count", window(counts), "s", local.clone()),
        ("each window's top row", window(&format!("{counts} ORDER BY n DESC, k LIMIT 1")), "s", local.clone()),
        ("sessions", sessions.clone(), "s_expired", local),
        (
            "sessions behind the slow store",
            sessions,
            "s_expired",
            json!({"path": "s3://weir/replay", "options": s3_options(store.address)}),
        ),
    ] {
        let (cpu_seconds, seconds) = replay(&step, from, checkpoint);
        println!("measured: the replay of {what} takes {cpu_seconds:.2} CPU-seconds, and {seconds:.1} s");
    }
}

#[test]
#[ignore = "measures, and needs MinIO: tests/run benchmark"]
fn many_steps_and_many_folders_behind_a_slow_store() {
    let minio = Minio::start();
    let store = Proxy::start(minio.address);
    store.delay_requests(STORE_DELAY);
    let options = s3_options(store.address);
    let step = |number: usize| {
        let from = if number == 0 { "keys".to_owned() } else { format!("s{}", number - 1) };
        let sql =
            format!("SELECT k, max(n) + 1 AS n FROM (SELECT * FROM {from} UNION ALL SELECT * FROM state) GROUP BY k");
        json!({"name": format!("s{number}"), "state": {"key": ["k"], "schema": "k BIGINT, n BIGINT"}, "sql": sql})
    };
    let keys = json!({"name": "keys", "sql": "SELECT id % 200 AS k, id AS n FROM rows"});
    let project = Project::new(json!({
        "backpressure": {"initialRate": 1_000},
        "sources": [{"name": "rows", "generator": {"rate": 1_000}}],
        "steps": ([keys].into_iter().chain((0..10).map(step)).collect::<Vec<_>>()),
        "sinks": [{"name": "out", "from": "s9", "file": {"path": "s3://weir/out", "options": options, "partitionBy": ["k"], "rollInterval": "10s"}}],
        "checkpoint": {"path": "s3://weir/steps", "options": options},
    }));
    let _run = project.start(&[]);
    wait("the first roll", || project.metric(&["weir_sink_records_total"]) > 0.0);
    let published_ms = weir_protocol::now_ms();
    let batches = super::batches_of(&project, published_ms);
    let first_rows = batches
        .iter()
        .filter(|batch| batch.records > 0.0)
        .map(|batch| batch.time + batch.processing)
        .fold(0.0, f64::min);
    let waited = project.metric(&["weir_store_wait_seconds_total"]) / batches.len() as f64;
    println!(
        "measured: ten keyed steps wait {:.0} ms a batch; 200 folders are out {:.1} s after their roll is due",
        waited * 1e3,
        -first_rows - 10.0
    );
}

/// The job's CPU-seconds for a million rows, after the first `warm_up`.
fn cost_of_rows(steps: Value, warm_up: u64, rate: u64) -> f64 {
    let project = Project::new(json!({
        "backpressure": {"initialRate": rate, "maxRate": rate},
        "sources": [{"name": "rows", "generator": {}}],
        "steps": steps,
        "sinks": [{"name": "out", "from": "out", "console": {"limit": 0}}],
    }));
    let run = project.start(&[]);
    let [first, last] = [warm_up, warm_up + 10 * rate].map(|rows| {
        wait("more rows", || records(&project) >= rows as f64);
        (records(&project), run.cpu_seconds())
    });
    (last.1 - first.1) / (last.0 - first.0) * 1e6
}

#[test]
#[ignore = "measures: tests/run benchmark"]
fn continuous_queries() {
    let keys = |count: u64| json!({"name": "keys", "sql": format!("SELECT id * 7919 % {count} AS k, id FROM rows")});
    let continuous = |name: &str, sql: &str| json!({"name": name, "continuous": {}, "sql": sql});
    let by_hand = json!({
        "name": "out",
        "state": {"key": ["k"], "schema": "k BIGINT, n BIGINT"},
        "sql": "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keys UNION ALL SELECT * FROM state) GROUP BY k",
    });
    let count = continuous("out", "SELECT k, count(*) AS n FROM keys GROUP BY k");
    let latest = continuous("latest", "SELECT k, max(id) AS id FROM keys GROUP BY k");
    let least = continuous("out", "SELECT min(id) AS id FROM latest");
    for (what, steps, warm_up) in [
        ("a count of 100,000 keys by hand", json!([keys(100_000), by_hand]), 200_000),
        ("a continuous count of 100,000 keys", json!([keys(100_000), count]), 200_000),
        ("a continuous count of a million keys", json!([keys(1_000_000), count]), 1_000_000),
        ("the least of 100,000 changing rows", json!([keys(100_000), latest, least]), 200_000),
        ("the least of a million changing rows", json!([keys(1_000_000), latest, least]), 1_000_000),
    ] {
        println!("measured: {what} takes {:.2} CPU-seconds for a million rows", cost_of_rows(steps, warm_up, 50_000));
    }
}
