use serde_json::json;

use super::*;
use crate::{
    faults::judge::Judge,
    support::{assert_each_once, kafka::Kafka},
};

/// Deletes pods, rescales and edits a job from Kafka to Kafka while records flow.
fn survive_pod_faults(release: &Release, checkpoint: Value) {
    let kafka = Kafka::shared();
    let judge = Judge::start(&kafka);
    let mut spec = json!({
        "sources": [judge.source()],
        "sinks": [judge.sink()],
        "checkpoint": checkpoint,
        "envFrom": [{"secretRef": {"name": "store", "optional": true}}],
        "readers": {"replicas": 2},
    });
    apply("exact", &spec);
    let settle = |readers: usize| {
        wait("the readers", || {
            pods("exact", "reader").len() == readers && from_driver("exact", "/api/status")["readers"] == readers
        });
        judge.wait_for_flow();
    };
    settle(2);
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
    survive_pod_faults(&release, json!({"path": path, "options": {"endpoint": setting("WEIR_TEST_S3")}}));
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
    survive_pod_faults(&release, json!({"volumeClaim": "shared"}));
}
