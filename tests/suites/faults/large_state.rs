//! Keyed state of ten times the memory limit, on readers whose volumes hold a tenth of it.

use serde_json::json;

use crate::support::{assert_each_once, ids, pods::Pods, process::Minio, rows_in, s3_options, wait};

const KEYS: i64 = 170_000;
const LIMIT_MEBIBYTES: f64 = 32.0;

#[test]
#[ignore = "needs root and servers: tests/run faults"]
fn state_of_ten_times_the_memory_limit_is_exact_through_kills_and_rescaling() {
    let minio = Minio::start();
    let state = json!({"key": ["id"], "schema": "id BIGINT, n BIGINT, padding STRING"});
    let counts = "SELECT id, sum(n) AS n, min(padding) AS padding FROM (SELECT * FROM padded UNION ALL SELECT * FROM state) GROUP BY id";
    // After each key's first row, every twentieth key has a second, which can only find its padding in the state.
    let padded = format!(
        "SELECT CASE WHEN id < {KEYS} THEN id ELSE (id - {KEYS}) * 20 END AS id, 1 AS n, \
         CASE WHEN id < {KEYS} THEN repeat(md5(CAST(id AS STRING)), 62) END AS padding FROM rows"
    );
    let spec = json!({
        "batchInterval": "500ms",
        "backpressure": {"initialRate": 2_000},
        "readers": {"resources": {"limits": {"memory": format!("{LIMIT_MEBIBYTES}Mi")}}, "bufferSize": "4Mi"},
        "sources": [{"name": "rows", "generator": {"count": KEYS + KEYS / 20}}],
        "steps": [
            {"name": "padded", "sql": padded},
            {"name": "counts", "state": state, "sql": counts},
            {"name": "pairs", "sql": "SELECT id / 20 AS id FROM counts WHERE n = 2 AND padding = repeat(md5(CAST(id AS STRING)), 62)"},
        ],
        "sinks": [{"name": "out", "from": "pairs", "file": {"path": "out", "rollInterval": "500ms"}}],
        "checkpoint": {"path": "s3://weir/large", "options": s3_options(minio.address)},
    });
    let mut pods = Pods::start_confined(spec, 2);
    let keys = |pods: &Pods| pods.project.metric(&["weir_state_keys"]) as i64;
    for fault in 1..=6 {
        wait("more keys", || keys(&pods) >= KEYS * fault / 6);
        assert_eq!(pods.restart_containers(), 0, "a container has passed its memory limit");
        let victim = pods.names().remove(0);
        match fault % 4 {
            0 => pods.drain_reader(&victim),
            1 => pods.add_reader(),
            2 => {
                pods.destroy_reader(&victim);
                pods.add_reader();
            }
            _ => {
                pods.driver.kill();
                pods.replace_driver();
            }
        }
    }
    let pairs = || ids(&rows_in(&pods.project.path("out")));
    wait("every pair", || pairs().len() as i64 >= KEYS / 20);
    assert_each_once(&pairs(), KEYS / 20);
    wait("the state's figures", || keys(&pods) == KEYS);
    let [live, stored] =
        ["weir_state_bytes", "weir_state_stored_bytes"].map(|name| pods.project.metric(&[name]) / f64::from(1 << 20));
    println!("measured: {live:.0} MiB of state, and {stored:.0} MiB stored");
    assert!(live >= 10.0 * LIMIT_MEBIBYTES && stored <= 3.0 * live);
    assert!(pods.readers.values().any(|reader| reader.executor.stderr().contains("has no room for all")));
}
