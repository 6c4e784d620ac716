use serde_json::json;

use super::*;
use crate::support::{assert_contains, kafka::Kafka};

fn ticking() -> Value {
    json!({"sources": [{"name": "rows", "generator": {"rate": 10}}], "sinks": [{"name": "out", "from": "rows", "console": {}}]})
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn bad_jobs_are_refused_and_disturb_no_other() {
    let _release = Release::install(&["--set", "crds.install=false"], true);
    assert_contains(&kubectl(&["explain", "sj.spec.readers.autoscale.catchUp"]), "backlog should be cleared");
    apply("good", &ticking());
    wait_for_condition("good", "Ready", "True", "");
    let good_pods = (pod_names("good", "driver"), pod_names("good", "reader"));

    assert_contains(
        &try_apply(&manifest("typo", with(ticking(), "sink", json!([])))).unwrap_err(),
        "unknown field \"spec.sink\"",
    );
    assert_contains(
        &try_apply(&manifest("unit", with(ticking(), "batchInterval", json!("1 sec")))).unwrap_err(),
        "spec.batchInterval",
    );
    kubectl(&["create", "service", "clusterip", "taken-driver", "--tcp", "80"]);
    let step = |sql: &str| with(ticking(), "steps", json!([{"name": "step", "sql": sql}]));
    let bad = [
        ("sinkless".to_owned(), with(ticking(), "sinks", json!([])), "spec.sinks: the job has no sink"),
        (
            "column".to_owned(),
            step("SELECT ids FROM rows"),
            "spec.steps[0].sql: unknown column `ids`; did you mean `id`?",
        ),
        ("drop".to_owned(), step("DROP TABLE rows"), "spec.steps[0].sql: is not a SELECT"),
        ("deep".to_owned(), step(&format!("SELECT {}1 FROM rows", "(".repeat(20_000))), "spec.steps[0].sql"),
        ("huge".to_owned(), with(ticking(), "batchInterval", json!("99999999999999999999h")), "spec.batchInterval"),
        ("label".to_owned(), with(ticking(), "pod", json!({"labels": {"a b": "c"}})), "Kubernetes refuses"),
        ("taken".to_owned(), ticking(), "the Service taken-driver exists"),
        ("x".repeat(70), ticking(), "metadata.name: has 70 characters"),
    ];
    bad.iter().for_each(|(name, spec, _)| apply(name, spec));
    for (name, _, message) in &bad {
        assert_eq!(wait_for_condition(name, "Valid", "False", message)["phase"], "Failed");
    }
    assert_eq!(get(&["deployments"])["items"].as_array().unwrap().len(), 2);

    apply("good", &step("SELECT ids FROM rows"));
    wait_for_condition("good", "Valid", "False", "unknown column");
    assert_eq!(wait_for_condition("good", "Ready", "True", "")["phase"], "Running");
    assert_eq!((pod_names("good", "driver"), pod_names("good", "reader")), good_pods);

    let kafka = Kafka::shared();
    let reading = |broker: &str, topic: &str| {
        let kafka = json!({"brokers": [broker], "topics": [topic], "startFrom": "Earliest"});
        with(ticking(), "sources", json!([{"name": "rows", "kafka": kafka, "format": "Json", "schema": "id INT"}]))
    };
    let topic = kafka.topic("poison", 1);
    kafka.produce(&topic, [r#"{"id": 1}"#.to_owned(), "oops".to_owned()].into_iter());
    apply("lost", &reading("127.0.0.1:1", "events"));
    apply("poisoned", &reading(&kafka.0, &topic));
    wait_for_condition("lost", "Ready", "False", "source rows: Kafka at 127.0.0.1:1");
    assert_eq!(
        wait_for_condition("poisoned", "Ready", "False", "partition 0, offset 1 does not decode")["phase"],
        "Failed"
    );
    apply("poisoned", &with(reading(&kafka.0, &topic), "onBadRecord", json!("Skip")));
    wait_for_condition("poisoned", "Ready", "True", "");
    wait("the bad record to be passed", || kafka.committed(&format!("weir.{JOBS}.poisoned"), &topic) == 2);
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn pods_get_their_settings_and_drift_is_mended() {
    let release = Release::install(&[], false);
    kubectl(&["create", "secret", "generic", "place", "--from-literal", "FOLDER=/data"]);
    kubectl(&["create", "configmap", "lines", "--from-literal", "a.txt=hello from a mount"]);
    kubectl(&["create", "serviceaccount", "reader"]);
    apply(
        "set",
        &json!({
            "sources": [{"name": "lines", "file": {"path": "${FOLDER}/${FILE}"}, "format": "Text"}],
            "sinks": [{"name": "out", "from": "lines", "console": {}}],
            "image": setting("WEIR_TEST_IMAGE"),
            "env": [{"name": "FILE", "value": "a.txt"}],
            "envFrom": [{"secretRef": {"name": "place"}}],
            "driver": {"resources": {"limits": {"cpu": 0.5, "memory": "128Mi"}}},
            "pod": {"labels": {"team": "a"}, "annotations": {"note": "b"}, "serviceAccountName": "reader",
                "nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": [{"key": "spot", "operator": "Exists"}],
                "mounts": [{"mountPath": "/data", "configMap": "lines"}]},
        }),
    );
    wait_for_condition("set", "Ready", "True", "");
    wait("the file's line", || kubectl(&["logs", "deployment/set-reader"]).contains("hello from a mount"));
    let driver = &pods("set", "driver")[0];
    assert_eq!(
        (&driver["metadata"]["labels"]["team"], &driver["spec"]["serviceAccountName"]),
        (&json!("a"), &json!("reader"))
    );
    assert_eq!(driver["spec"]["containers"][0]["resources"]["limits"], json!({"cpu": "500m", "memory": "128Mi"}));

    kubectl(&["scale", "sj/set", "--replicas", "2"]);
    wait("two readers", || status("set")["readers"] == 2);
    assert_eq!(pod_names("set", "driver"), [driver["metadata"]["name"].as_str().unwrap()]);
    assert_contains(
        &kubectl(&["get", "sj"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "PHASE READY READERS DESIRED RATE LIMIT DELAY BACKLOG LIMITED-BY",
    );

    kubectl(&["scale", "deployment/set-reader", "--replicas", "0"]);
    kubectl(&["delete", "service/set-driver", "configmap/set-driver"]);
    wait("the drift to be mended", || {
        get(&["deployment/set-reader"])["spec"]["replicas"] == 2
            && get(&["service/set-driver", "configmap/set-driver"]).is_object()
    });
    wait("the readers to be back", || from_driver("set", "/api/status")["readers"] == 2);
    release.delete_job("set");

    let operator = format!("system:serviceaccount:{OPERATOR}:weir-operator");
    for (verb, resource) in
        [("get", "secrets"), ("create", "pods"), ("delete", "deployments"), ("patch", "streamingjobs")]
    {
        assert!(try_kubectl(&["auth", "can-i", verb, resource, "--as", &operator], "").is_err(), "{verb} {resource}");
    }
    assert!(try_kubectl(&["auth", "can-i", "list", "pods", "--as", &operator], "").is_ok());
}
