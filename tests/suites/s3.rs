//! Checkpoints and output in a real object store.

use serde_json::{Value, json};
use weir_checkpoint::store;

use crate::support::{
    assert_contains, assert_each_once, ids, json_lines,
    process::{Minio, Project},
    proxy::{Proxy, Weather},
    s3_options, wait,
};

fn archive(checkpoint: Value, sink: Value) -> Project {
    Project::new(json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": {"count": 6_000, "rate": 1_000}}],
        "steps": [{"name": "keyed", "sql": "SELECT id, 'a/b c' AS kind FROM rows"}],
        "sinks": [{"name": "out", "from": "keyed", "file": sink}],
        "checkpoint": checkpoint,
    }))
}

#[tokio::test]
#[ignore = "needs MinIO: tests/run s3"]
async fn output_in_a_bucket_is_exact_through_kills_and_outages() {
    let minio = Minio::start();
    let proxy = Proxy::start(minio.address);
    let options = s3_options(proxy.address);
    let sink = json!({"path": "s3://weir/out", "options": options, "partitionBy": ["kind"], "rollInterval": "200ms"});
    let project = archive(json!({"path": "s3://weir/state", "options": options, "interval": "100ms"}), sink);

    proxy.set(Weather::Down);
    for weather in [Weather::Down, Weather::AnswersLost] {
        let killed = project.start(&["--readers", "2"]);
        proxy.set(weather);
        project.wait_for_trouble("s3://weir/state/");
        proxy.set(Weather::Clear);
        wait("output", || project.metric(&["weir_sink_records_total"]) > 0.0);
        assert!(!killed.stderr().contains("testbed-secret"));
    }
    project.run_to_end(&[]).expect(0);

    let bucket = store::open("s3://weir", &serde_json::from_value(s3_options(minio.address)).unwrap()).unwrap();
    let mut rows = Vec::new();
    for file in bucket.list("out/kind=a%2Fb c").await.unwrap() {
        rows.extend(json_lines(std::str::from_utf8(&bucket.read(&file).await.unwrap().unwrap()).unwrap()));
    }
    assert_each_once(&ids(&rows), 6_000);
    assert_eq!(
        (bucket.list("state/commits").await.unwrap().len(), bucket.list("state/staged").await.unwrap().len()),
        (1, 0)
    );
}

#[test]
#[ignore = "needs MinIO: tests/run s3"]
fn a_wrong_secret_or_bucket_is_named() {
    let minio = Minio::start();
    let mut wrong = s3_options(minio.address);
    wrong["secret_access_key"] = json!("hunter2");
    for (path, options) in [("s3://weir/state", wrong), ("s3://absent/state", s3_options(minio.address))] {
        let stderr =
            archive(json!({"path": path, "options": options}), json!({"path": "out"})).run_to_end(&[]).expect(1).stderr;
        assert_contains(&stderr, &format!("cannot write {path}/"));
        assert_contains(&stderr, "check the bucket and the credentials");
        assert!(!stderr.contains("hunter2"));
    }
}

/// No real store at hand ignores the condition, so a server that takes every write stands in for one.
#[test]
fn a_store_that_ignores_create_if_absent_is_refused() {
    let address = crate::support::free_address();
    let _server = crate::support::http::Server::start(address, |_| 200);
    let project = archive(json!({"path": "s3://weir/state", "options": s3_options(address)}), json!({"path": "out"}));
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "ignores create-if-absent");
}
