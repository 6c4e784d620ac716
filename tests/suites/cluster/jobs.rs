use serde_json::json;

use super::*;
use crate::support::{all_files, process::Project};

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn bad_jobs_are_refused_and_disturb_no_other() {
    let _release = Release::install(&["--set", "crds.install=false"], true);
    assert_contains(&kubectl(&["explain", "sj.spec.readers.autoscale.catchUp"]), "backlog should be cleared");
    apply("good", &ticking());
    wait_for_condition("good", "Ready", "True", "");
    let good_pods = (pod_names("good", "driver"), pod_names("good", "reader"));

    kubectl(&["create", "service", "clusterip", "taken-driver", "--tcp", "80"]);
    let step = |sql: &str| with(ticking(), "steps", json!([{"name": "step", "sql": sql}]));
    let bad = [
        ("column", step("SELECT ids FROM rows"), "spec.steps[0].sql: unknown column `ids`; did you mean `id`?"),
        ("drop", step("DROP TABLE rows"), "spec.steps[0].sql: is not a SELECT"),
        ("deep", step(&format!("SELECT {}1 FROM rows", "(".repeat(20_000))), "spec.steps[0].sql"),
        ("huge", with(ticking(), "batchInterval", json!("99999999999999999999d")), "spec.batchInterval"),
        ("label", with(ticking(), "pod", json!({"labels": {"a b": "c"}})), "Kubernetes refuses"),
        ("taken", ticking(), "the Service taken-driver exists"),
    ];
    bad.iter().for_each(|(name, spec, _)| apply(name, spec));
    for (name, _, message) in &bad {
        assert_eq!(wait_for_condition(name, "Valid", "False", message)["phase"], "Failed");
    }
    assert_eq!(get(&["deployments"])["items"].as_array().unwrap().len(), 2);

    // Each of these reads the one before it twice.
    let doubling: String =
        (1..40).map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1)).collect();
    let costly = [
        ("doubling", format!("WITH t0 AS (SELECT id FROM rows){doubling} SELECT * FROM t39")),
        ("chain", format!("SELECT id{} AS n FROM rows", "+id".repeat(21_000))),
    ];
    costly.iter().for_each(|(name, sql)| apply(name, &step(sql)));
    apply("good", &step("SELECT ids FROM rows"));
    wait_for_condition("good", "Valid", "False", "unknown column");
    for (name, _) in costly {
        wait_for_condition(name, "Valid", "False", "spec.steps");
    }
    assert_eq!(wait_for_condition("good", "Ready", "True", "")["phase"], "Running");
    assert_eq!((pod_names("good", "driver"), pod_names("good", "reader")), good_pods);
    assert_eq!(kubectl(&["get", "pods", "--namespace", OPERATOR, "--output", "jsonpath={..restartCount}"]), "0");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn the_schema_refuses_what_it_can_and_nothing_that_is_valid() {
    let _release = Release::install(&["--set", "replicas=0"], false);
    let examples =
        all_files(&repository("examples")).into_iter().filter(|file| file.extension().is_some_and(|end| end == "yaml"));
    examples.for_each(|file| drop(kubectl(&["apply", "--dry-run=server", "--filename", file.to_str().unwrap()])));
    let steps =
        |count: usize| (0..count).map(|n| json!({"name": format!("s{n:062}"), "sql": "SELECT 1"})).collect::<Value>();
    try_apply(&manifest("largest", with(ticking(), "steps", steps(100)))).unwrap();

    let kafka =
        |more: Value| json!([{"name": "rows", "format": "Text", "kafka": with(more, "brokers", json!(["b:1"]))}]);
    let window = json!({"length": "1s"});
    let state = json!({"key": ["id"], "schema": "id BIGINT"});
    let exec = json!({"command": ["cat"], "from": "rows", "schema": "id BIGINT"});
    let once = json!([{"name": "out", "from": "rows", "console": {}, "delivery": "ExactlyOnce"}]);
    let faults = [
        ("sink", json!([]), "unknown field \"spec.sink\""),
        ("batchInterval", json!("1 sec"), "spec.batchInterval"),
        ("batchInterval", json!("9ms"), "must be from 10ms to 1h"),
        ("sinks", json!([]), "spec.sinks"),
        ("sinks", json!([{"name": "out", "from": "row", "console": {}}]), "names no source or step"),
        ("sinks", json!([{"name": "a b", "from": "rows", "console": {}}]), "spec.sinks[0].name"),
        ("sinks", json!([ticking()["sinks"][0], ticking()["sinks"][0]]), "a name is used twice"),
        ("sinks", once.clone(), "ExactlyOnce needs a checkpoint"),
        ("sinks", once, "only kafka, file, postgres, delta and iceberg"),
        ("steps", steps(101), "at most 100 items"),
        (
            "steps",
            json!([{"name": "s", "sql": format!("SELECT 1{}", " ".repeat(65_536))}]),
            "spec.steps[0].sql: Too long",
        ),
        ("steps", json!([{"name": "rows", "sql": "SELECT 1"}]), "has the name of a source"),
        ("steps", json!([{"name": "s", "sql": "SELECT id FROM rows", "window": window}]), "needs a checkpoint"),
        (
            "steps",
            json!([{"name": "s", "sql": "SELECT id FROM rows", "window": window, "state": state}]),
            "has window and state",
        ),
        ("steps", json!([{"name": "s", "exec": exec, "window": window}]), "needs sql, not exec"),
        ("sources", json!([{"name": "rows", "file": {"path": "/in"}}]), "any other source needs one"),
        (
            "sources",
            json!([{"name": "rows", "socket": {"address": "a:1"}, "format": "Parquet"}]),
            "Parquet is for files",
        ),
        ("sources", json!([{"name": "rows", "generator": {"rate": 0}}]), "must be from 0.001"),
        ("sources", kafka(json!({"topics": ["t"], "maxRatePerPartition": 5})), "needs mode: Direct"),
        ("backpressure", json!({"maxRate": 0}), "must be from 0.001"),
        ("checkpoint", json!({}), "set either path or volumeClaim"),
        ("readers", json!({"autoscale": {"min": 9}}), "min is above max"),
        ("reset", json!({"id": "a"}), "would change nothing"),
    ];
    for (field, value, expected) in faults {
        let spec = with(ticking(), field, value);
        assert_contains(&try_apply(&manifest("job", spec.clone())).unwrap_err(), expected);
        Project::new(spec).weir(&["validate", "job.yaml"]).expect(2);
    }
    for name in ["x".repeat(57).as_str(), "a.b", "1st"] {
        assert_contains(&try_apply(&manifest(name, ticking())).unwrap_err(), "metadata.name: use up to 56");
    }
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
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn the_tutorials_commands_print_what_it_says() {
    let _release = Release::install(&[], false);
    crate::tutorial::follow_on_cluster();
}
