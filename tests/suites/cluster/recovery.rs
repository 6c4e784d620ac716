use serde_json::json;

use super::*;
use crate::{
    faults::judge::Judge,
    support::{assert_each_once, kafka::Kafka},
};

/// Deletes pods, rescales and edits a job from Kafka, through a window, to Kafka while records flow.
fn survive_pod_faults(release: &Release, checkpoint: Value, mode: &str) {
    let kafka = Kafka::shared();
    let judge = Judge::start(&kafka);
    let mut spec = json!({
        "sources": [judge.source()],
        "sinks": [judge.sink()],
        "checkpoint": checkpoint,
        "envFrom": [{"secretRef": {"name": "store", "optional": true}}],
        "readers": {"replicas": 2},
    });
    spec["sources"][0]["kafka"]["mode"] = json!(mode);
    spec["sinks"][0]["from"] = json!("held");
    spec["steps"] = json!([{"name": "held", "window": {"length": "2s"}, "sql": "SELECT id FROM numbers"}]);
    apply("exact", &spec);
    let settle = |readers: usize| {
        wait("the readers", || {
            pods("exact", "reader").len() == readers && from_driver("exact", "/api/status")["readers"] == readers
        });
        judge.wait_for_flow();
    };
    settle(2);
    assert_eq!(pods("exact", "reader")[0]["spec"]["initContainers"].is_array(), mode == "Receiver");
    let delete = |names: &[String], flags: &[&str]| {
        kubectl(&[&["delete", "pod"], flags, &names.iter().map(String::as_str).collect::<Vec<_>>()].concat());
        settle(2);
    };
    let force = ["--force", "--grace-period", "0"];
    delete(&pod_names("exact", "reader")[..1], &force);
    delete(&pod_names("exact", "driver"), &force);
    delete(&pod_names("exact", "reader"), &[]);
    delete(&[pod_names("exact", "driver"), pod_names("exact", "reader")].concat(), &force);
    for readers in [3, 1] {
        kubectl(&["scale", "sj/exact", "--replicas", &readers.to_string()]);
        settle(readers);
    }
    let driver = pod_names("exact", "driver");
    spec["batchInterval"] = json!("500ms");
    apply("exact", &spec);
    wait_for_condition("exact", "Ready", "True", "");
    assert_ne!(pod_names("exact", "driver"), driver);
    settle(2);
    release.delete_job("exact");
    apply("exact", &spec);
    settle(2);

    let produced = judge.stop_input();
    release.delete_job("exact");
    assert_each_once(&judge.output_ids(), produced);
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn deleted_pods_lose_and_double_nothing_with_a_checkpoint_in_s3() {
    let release = Release::install(&[], false);
    kubectl(&[
        "create",
        "secret",
        "generic",
        "store",
        "--from-literal=AWS_ACCESS_KEY_ID=testbed",
        "--from-literal=AWS_SECRET_ACCESS_KEY=testbed-secret",
    ]);
    let path = format!("s3://weir/{:08x}", fastrand::u32(..));
    survive_pod_faults(&release, json!({"path": path, "options": {"endpoint": setting("WEIR_TEST_S3")}}), "Receiver");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn deleted_pods_lose_and_double_nothing_with_a_checkpoint_on_a_claim() {
    let release = Release::install(&[], false);
    // The testbed has no provisioner.
    if std::env::var_os("WEIR_NODE_IP").is_some() {
        run("tests/testbed/cluster", &["volume", JOBS, "shared"], "").unwrap();
    } else {
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
        try_apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "shared"}, "spec": claim})).unwrap();
    }
    survive_pod_faults(&release, json!({"volumeClaim": "shared"}), "Direct");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn state_of_all_keys_past_its_budget_fails_the_job_and_gets_no_pod_killed() {
    let _release = Release::install(&[], false);
    let state = json!({"key": ["id"], "schema": "id BIGINT, padding STRING", "scope": "AllKeys"});
    let spec = json!({
        // No budget covers what `repeat` builds of one batch.
        "sources": [{"name": "rows", "generator": {"rate": 2_000}}],
        "steps": [{"name": "hoard", "state": state, "sql": "SELECT id, repeat('x', 2000) AS padding FROM rows UNION ALL SELECT * FROM state"}],
        "sinks": [{"name": "out", "from": "hoard", "console": {"limit": 0}}],
        "checkpoint": checkpoint(""),
        "readers": {"resources": {"limits": {"memory": "128Mi"}}},
    });
    apply("hoarder", &spec);
    assert_eq!(wait_for_condition("hoarder", "Ready", "False", "step hoard: its state of ")["phase"], "Failed");
    let driver = pod_names("hoarder", "driver").remove(0);
    wait("more tries", || kubectl(&["logs", &driver]).matches("outgrown the 48 MiB").count() >= 4);
    assert_eq!(pods("hoarder", "reader")[0]["status"]["containerStatuses"][0]["restartCount"], 0);
}
