//! What a job, its neighbours and the operator can get at.

use base64::{Engine, prelude::BASE64_STANDARD};
use weir_protocol::JobKey;

use super::*;
use crate::{security::assert_only_its_key_is_heard, support::process::Project};

const PASSWORD: &str = "correct-horse-battery";

fn key_of(job: &str) -> JobKey {
    let secrets = get(&["secrets", "--selector", &format!("weir.dev/job={job}")]);
    let folder = Project::new(json!({}));
    for (name, contents) in secrets["items"][0]["data"].as_object().unwrap() {
        folder.write(name, BASE64_STANDARD.decode(contents.as_str().unwrap()).unwrap());
    }
    JobKey::read(&folder.path("")).unwrap()
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_jobs_pods_hear_only_its_key_and_it_reaches_nothing_through_the_operator() {
    let _release = Release::install(&[], false);
    create_namespace(OTHER);
    for (namespace, name) in [(JOBS, "own"), (OTHER, "foreign")] {
        kubectl(&[
            "create",
            "secret",
            "generic",
            name,
            "--namespace",
            namespace,
            "--from-literal",
            &format!("WORD={PASSWORD}"),
        ]);
    }
    let from = |secret: &str| with(ticking(), "envFrom", json!([{"secretRef": {"name": secret}}]));
    let source = json!([{"name": "rows", "exec": {"command": ["weir", "${WORD}"]}, "format": "Text"}]);
    apply("job", &ticking());
    apply("echo", &with(from("own"), "sources", source));
    apply("prying", &from("foreign"));
    wait_for_condition("job", "Ready", "True", "");
    let key = key_of("job");
    assert_ne!(key, key_of("echo"));
    for (role, port) in [("driver", 4041), ("reader", 4042)] {
        assert_only_its_key_is_heard(&key, || port_forward(&format!("deployment/job-{role}"), port));
    }

    // Deleting the Secret and a pod gives the job a new key.
    kubectl(&["delete", "secrets", "--selector", "weir.dev/job=job"]);
    kubectl(&["delete", "pods", "--selector", "weir.dev/job=job"]);
    wait("the new pods", || from_driver("job", "/api/status")["ready"] == true);
    assert_ne!(key, key_of("job"));

    wait_for_condition("prying", "Ready", "False", "secret \"foreign\" not found");
    wait_for_condition("echo", "Ready", "False", "source rows");
    let logs = kubectl(&["logs", "--selector", "weir.dev/job=echo", "--all-containers", "--tail", "1000"]);
    assert_contains(&logs, "${WORD}");
    let operator = kubectl(&["logs", "--namespace", OPERATOR, "deployment/weir-operator"]);
    let objects = kubectl(&["get", "sj,deployments,configmaps,pods,events", "--output", "yaml"]);
    for text in [logs, operator, objects, from_driver("echo", "/api/overview").to_string()] {
        assert!(!text.contains(PASSWORD) && !text.contains("PRIVATE KEY"), "{text}");
    }

    for pod in [
        json!({"mounts": [{"mountPath": "/host", "hostPath": "/"}]}),
        json!({"mounts": [{"mountPath": "/in", "secret": "foreign", "namespace": OTHER}]}),
        json!({"securityContext": {"privileged": true}}),
        json!({"hostNetwork": true}),
    ] {
        assert_contains(&try_apply(&manifest("bold", with(ticking(), "pod", pod))).unwrap_err(), "unknown field");
    }
    let loosening = json!({"annotations": {"container.apparmor.security.beta.kubernetes.io/driver": "unconfined"}});
    apply("bold", &with(ticking(), "pod", loosening));
    wait_for_condition("bold", "Valid", "False", "would loosen");
    assert!(
        pods("job", "reader")[0]["spec"]["automountServiceAccountToken"] == false && operator_may("list", "pods", JOBS)
    );
    for right in
        ["get secrets", "list secrets", "patch secrets", "create pods", "delete deployments", "patch streamingjobs"]
    {
        let (verb, resource) = right.split_once(' ').unwrap();
        assert!(!operator_may(verb, resource, JOBS), "{right}");
    }
}
