//! What `kubectl describe` says of a job that does not work.

use super::*;
use crate::support::kafka::Kafka;

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn describe_names_the_cause_and_such_jobs_can_be_deleted() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let reading = |broker: &str, topic: &str| {
        let kafka = json!({"brokers": [broker], "topics": [topic], "startFrom": "Earliest"});
        with(ticking(), "sources", json!([{"name": "rows", "kafka": kafka, "format": "Json", "schema": "id INT"}]))
    };
    let topic = kafka.topic("poison", 1);
    kafka.produce(&topic, [r#"{"id": 1}"#.to_owned(), "oops".to_owned()].into_iter());
    let greedy = json!({
        "sources": ticking()["sources"],
        "steps": [{"name": "huge", "sql": "SELECT md5(repeat('x', 100000000 + id)) AS sum FROM rows"}],
        "sinks": [{"name": "out", "from": "huge", "console": {}}],
        "readers": {"resources": {"limits": {"memory": "64Mi"}}},
    });
    let set = |field, value| with(ticking(), field, value);
    let mut silent = set("steps", json!([{"name": "none", "sql": "SELECT id FROM rows WHERE id < 0"}]));
    silent["sinks"] = json!([{"name": "out", "from": "none", "http": {"url": "http://127.0.0.1:1"}}]);
    let jobs = [
        ("silent", silent, "sink out: "),
        ("image", set("image", json!("127.0.0.1:1/nothing:1")), "127.0.0.1:1/nothing:1"),
        ("env", set("envFrom", json!([{"secretRef": {"name": "absent"}}])), "secret \"absent\" not found"),
        ("mount", set("pod", json!({"mounts": [{"mountPath": "/in", "secret": "gone"}]})), "secret \"gone\" not found"),
        ("account", set("pod", json!({"serviceAccountName": "nobody"})), "serviceaccount \"nobody\" not found"),
        ("variable", reading("${BROKER}", "events"), "the environment variable BROKER is not set"),
        ("large", set("readers", json!({"resources": {"requests": {"cpu": 9000}}})), "Insufficient cpu"),
        ("greedy", greedy, "executor was OOMKilled; raise readers.resources.limits.memory"),
        ("lost", reading("127.0.0.1:1", "events"), "source rows: Kafka at 127.0.0.1:1"),
        ("poisoned", reading(&kafka.0, &topic), "partition 0, offset 1 does not decode"),
    ];
    jobs.iter().for_each(|(name, spec, _)| apply(name, spec));
    for (name, _, cause) in &jobs {
        wait_for_condition(name, "Ready", "False", cause);
        assert_contains(&kubectl(&["describe", "sj", name]).split_whitespace().collect::<Vec<_>>().join(" "), cause);
    }
    wait("an event of the crash", || kubectl(&["events", "--for", "sj/greedy"]).contains("ContainerCrashed"));
    assert!(try_kubectl(&["wait", "sj/lost", "--for", "condition=Ready", "--timeout", "1s"], "").is_err());
    assert_eq!((status("poisoned")["phase"].as_str(), argo_health("poisoned").as_str()), (Some("Failed"), "Degraded"));

    apply("poisoned", &with(reading(&kafka.0, &topic), "onBadRecord", json!("Skip")));
    apply("image", &ticking());
    kubectl(&["create", "secret", "generic", "absent"]);
    kubectl(&["wait", "sj/poisoned", "sj/image", "sj/env", "--for", "condition=Ready", "--timeout", "180s"]);
    wait("the bad record to be passed", || kafka.committed(&format!("weir.{JOBS}.poisoned"), &topic) == 2);

    ["mount", "large"].into_iter().for_each(|job| release.delete_job(job));
    // The rest go with their namespace, and need no operator for that.
    release.upgrade("charts/weir", &["--set", "replicas=0"]);
    kubectl(&["delete", "namespace", JOBS, "--timeout", "180s"]);
}
