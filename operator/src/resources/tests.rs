use weir_crds::{Faults, Place, Setting};

use super::*;

fn objects(extra: Value, readers: i32, outdated: Outdated) -> Vec<Value> {
    objects_with(None, extra, readers, outdated)
}

fn objects_with(defaults: Option<Value>, extra: Value, readers: i32, outdated: Outdated) -> Vec<Value> {
    let mut spec =
        json!({"sources": [{"name": "in", "generator": {}}], "sinks": [{"name": "out", "from": "in", "console": {}}]});
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let object = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "job"}, "spec": spec});
    let job = Job::parse(&object, Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() })
        .unwrap();
    let image = Image { name: "weir:1".into(), pull_policy: "Never".into() };
    let platform = Platform { image, defaults: defaults.map(|defaults| defaults.to_string()) };
    let labels =
        &[("team", "a"), ("app.kubernetes.io/instance", "b")].map(|(name, value)| (name.into(), value.into())).into();
    Blueprint {
        job: &job,
        uid: "uid",
        spec: &spec,
        platform,
        suspend: job.spec.suspend,
        labels,
        stable: None,
        scaling: Vec::new(),
    }
    .objects(readers, outdated)
}

fn reader_pod(extra: Value) -> Value {
    objects(extra, 1, Outdated::default())[3]["spec"]["template"].clone()
}

#[test]
fn an_edit_drains_the_readers_then_replaces_the_driver_then_starts_readers() {
    let step = |driver_deployment, driver_pods, reader_pods| {
        let objects = objects(
            json!({}),
            3,
            Outdated { driver_deployment, driver_pods, reader_pods, has_readers: reader_pods, ..Outdated::default() },
        );
        (objects.len(), objects[objects.len() - 1]["spec"]["replicas"].as_i64().unwrap())
    };
    assert_eq!(
        [step(true, true, true), step(true, true, false), step(false, true, false), step(false, false, false)],
        [(1, 0), (4, 0), (4, 0), (4, 3)]
    );
}

#[test]
fn suspending_removes_the_driver_last() {
    let replicas = |has_readers| {
        let objects = objects(json!({"suspend": true}), 3, Outdated { has_readers, ..Outdated::default() });
        [2, 3].map(|index| objects[index]["spec"]["replicas"].as_i64().unwrap())
    };
    assert_eq!([replicas(true), replicas(false)], [[1, 0], [0, 0]]);
    assert_eq!(reader_pod(json!({})), reader_pod(json!({"suspend": true})));
}

/// If this fails, upgrading the operator would restart jobs. Make the change only for jobs that ask for it.
#[test]
fn the_templates_are_those_of_the_last_release() {
    let extra = json!({"checkpoint": {"volumeClaim": "data"}, "env": [{"name": "A", "value": "b"}]});
    let mut templates: Value =
        objects(extra, 1, Outdated::default())[2..].iter().map(|object| object["spec"]["template"].clone()).collect();
    templates.sort_all_objects();
    assert_eq!(crc32fast::hash(templates.to_string().as_bytes()), 2_854_342_897);
}

#[test]
fn rates_and_counts_restart_no_pod() {
    assert_eq!(reader_pod(json!({})), reader_pod(json!({"readers": {"replicas": 4}, "backpressure": {"maxRate": 5}})));
    assert_ne!(reader_pod(json!({})), reader_pod(json!({"batchInterval": "2s"})));
}

#[test]
fn only_a_source_that_needs_one_gets_a_receiver() {
    assert_eq!(reader_pod(json!({}))["spec"]["initContainers"][0]["restartPolicy"], "Always");
    let files = json!({"sources": [{"name": "in", "file": {"path": "/in"}, "format": "Text"}]});
    assert!(reader_pod(files)["spec"]["initContainers"].is_null());
}

#[test]
fn a_default_request_never_passes_a_limit() {
    let pod = reader_pod(json!({"readers": {"resources": {"limits": {"cpu": 0.01}}}}));
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({"requests": {"memory": "64Mi"}, "limits": {"cpu": "0.01"}})
    );
}

#[test]
fn a_claim_that_is_mounted_twice_is_one_volume() {
    let pod = reader_pod(
        json!({"checkpoint": {"volumeClaim": "data"}, "pod": {"mounts": [{"mountPath": "/data", "claim": "data"}]}}),
    );
    assert_eq!(pod["spec"]["volumes"].as_array().unwrap().len(), 4);
    assert_eq!(
        pod["spec"]["containers"][0]["volumeMounts"][4],
        json!({"name": "checkpoint", "mountPath": "/data", "readOnly": false})
    );
}

#[test]
fn a_role_overrides_the_job_which_overrides_the_defaults() {
    let defaults = json!({
        "assignedIds": true,
        "pod": {"priorityClassName": "low", "nodeSelector": {"pool": "any", "os": "linux"}},
        "readers": {"resources": {"requests": {"memory": "2Gi"}, "limits": {"cpu": 2}}, "scratch": {"size": "2Gi"}},
    });
    let job = json!({
        "pod": {"nodeSelector": {"pool": "steady"}},
        "readers": {"pod": {"nodeSelector": {"pool": "spot"}, "runAsUser": 7}, "resources": {"requests": {"cpu": 3}}},
    });
    let objects = objects_with(Some(defaults), job, 1, Outdated::default());
    let [driver, reader] = [2, 3].map(|place| &objects[place]["spec"]["template"]["spec"]);
    assert_eq!([&driver["nodeSelector"]["pool"], &reader["nodeSelector"]["pool"]], ["steady", "spot"]);
    assert_eq!([&reader["nodeSelector"]["os"], &reader["priorityClassName"]], ["linux", "low"]);
    assert_eq!(
        [&driver["securityContext"]["runAsUser"], &reader["securityContext"]["runAsUser"]],
        [&Value::Null, &json!(7)]
    );
    let requests = json!({"cpu": "3", "memory": "2Gi", "ephemeral-storage": "2147483648"});
    assert_eq!(reader["containers"][0]["resources"], json!({"requests": requests, "limits": {}}));
    let labels = &objects[1]["metadata"]["labels"];
    assert!(labels["team"] == "a" && labels["app.kubernetes.io/instance"].is_null());
}
