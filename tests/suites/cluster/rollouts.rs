//! Edits that are checked, held, rolled back and undone.

use rdkafka::Message;

use super::{
    edits::{apply_and_wait, count_into, suspend, wait_for_total},
    *,
};
use crate::{
    faults::judge::Judge,
    support::{assert_each_once, kafka::Kafka},
};

/// Those that do the job's work.
fn working_pods() -> [Vec<String>; 2] {
    ["driver", "reader"].map(|role| pod_names("job", role))
}

#[track_caller]
fn wait_until_settled() {
    wait_for_condition("job", "Ready", "True", "");
    wait("the edit to be proven", || status("job")["rollout"].is_null());
}

enum Outcome {
    /// It never leaves its check, whose message holds this.
    Held(&'static str),
    RolledBack(&'static str),
    Runs,
}

fn edits(spec: &Value, kafka: &Kafka) -> Vec<(Value, Outcome)> {
    let edited = |edit: &dyn Fn(&mut Value)| {
        let mut spec = spec.clone();
        edit(&mut spec);
        spec
    };
    let set = |field, value| with(spec.clone(), field, value);
    let audit = json!({"name": "audit", "from": "keyed", "kafka": {"brokers": [kafka.0], "topic": "absent"}, "delivery": "ExactlyOnce"});
    let failing = edited(&|spec| {
        spec["steps"][0]["sql"] = json!("SELECT CAST(CAST('x' || id AS INT) AS STRING) AS k FROM numbers");
        (spec["steps"][1]["name"], spec["sinks"][1]["from"]) = (json!("renamed"), json!("renamed"));
        spec["rollout"] = json!({"deadline": "12s", "onFailure": "RollBack"});
    });
    vec![
        (set("image", json!("127.0.0.1:1/nothing:1")), Outcome::Held("127.0.0.1:1/nothing:1")),
        (set("envFrom", json!([{"secretRef": {"name": "absent"}}])), Outcome::Held("secret \"absent\" not found")),
        (set("driver", json!({"pod": {"nodeSelector": {"pool": "none"}}})), Outcome::Held("unschedulable")),
        (
            edited(&|spec| spec["sinks"].as_array_mut().unwrap().push(audit.clone())),
            Outcome::Held("has no topic absent"),
        ),
        (set("reset", json!({"id": "a", "snapshot": "absent"})), Outcome::Held("has no snapshot `absent`")),
        (failing, Outcome::RolledBack("step keyed")),
        (set("restartNonce", json!(1)), Outcome::Runs),
        (edited(&|spec| spec["steps"][0]["sql"] = json!("SELECT lower('ALL') AS k FROM numbers")), Outcome::Runs),
    ]
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn edits_good_and_bad_and_their_reverts_lose_nothing_and_double_nothing() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let judge = Judge::start(&kafka);
    let totals = kafka.topic("totals", 1);
    let mut spec = json!({"sources": [judge.source()], "sinks": [judge.sink()], "checkpoint": checkpoint("")});
    count_into(&mut spec, "numbers", &kafka, &totals);
    apply_and_wait("job", &spec);
    judge.wait_for_flow();
    assert_eq!(kubectl(&["events", "--for", "sj/job", "--types", "Warning"]), "");

    let mut edits = edits(&spec, &kafka);
    fastrand::Rng::with_seed(std::env::var("WEIR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()))
        .shuffle(&mut edits);
    for (edit, outcome) in edits {
        let (before, written) = (working_pods(), kafka.rows(&totals).len());
        apply("job", &edit);
        match outcome {
            Outcome::Held(cause) => {
                wait_for_condition("job", "EditPending", "True", cause);
                assert!(try_kubectl(&["wait", "sj/job", "--for", "condition=Ready", "--timeout", "0"], "").is_err());
                assert_eq!(argo_health("job"), "Progressing");
            }
            Outcome::RolledBack(cause) => {
                wait_for_condition("job", "Ready", "False", cause);
                release.restart_operator();
                wait_for_condition("job", "EditPending", "True", "the earlier spec runs, since the edit failed");
                assert_eq!(argo_health("job"), "Degraded");
            }
            Outcome::Runs => wait_until_settled(),
        }
        judge.wait_for_flow();
        apply("job", &spec);
        wait_until_settled();
        judge.wait_for_flow();
        assert_eq!(working_pods() == before, matches!(outcome, Outcome::Held(_)));
        if matches!(outcome, Outcome::Runs) {
            let times: Vec<i64> =
                kafka.whole_messages(&totals).iter().filter_map(|row| row.timestamp().to_millis()).collect();
            let pause = times[written - 1..].windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
            println!(
                "measured: an edit and its revert left at most {pause} ms between two outputs, at an interval of 1 s"
            );
        }
    }
    let produced = judge.stop_input();
    wait_for_total(&kafka, &totals, produced);
    assert_each_once(&judge.output_ids(), produced);
    assert_eq!(status("job")["snapshots"].as_array().unwrap().len(), 3);
    assert_contains(&kubectl(&["events", "--for", "sj/job", "--types", "Warning"]), "RolledBack");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_snapshot_takes_no_restart_and_a_job_goes_back_to_it_or_moves_to_another_path() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let [input, copies, totals] = ["in", "copies", "totals"].map(|name| kafka.topic(name, 1));
    let mut spec = with(super::edits::copying(&kafka, &input, &copies), "checkpoint", checkpoint(""));
    count_into(&mut spec, "rows", &kafka, &totals);
    let add_ten_after = |count| {
        kafka.produce(&input, crate::support::numbers(count..count + 10));
        wait_for_total(&kafka, &totals, count + 10);
    };
    apply_and_wait("job", &spec);
    add_ten_after(0);
    let before = working_pods();
    apply("job", &with(spec.clone(), "snapshot", json!("ten")));
    wait("the snapshot", || status("job")["snapshots"][0]["name"] == "ten");
    add_ten_after(10);
    assert_eq!(working_pods(), before);

    apply_and_wait("job", &with(spec.clone(), "reset", json!({"id": "back", "snapshot": "ten"})));
    add_ten_after(20);
    assert_eq!(kafka.rows(&copies).len(), 40);
    assert_contains(
        &kubectl(&["events", "--for", "sj/job"]),
        "the snapshot ten, so any output that came after that is written again",
    );

    // The move takes the operator's newer image too, and says so.
    release.upgrade("charts/weir", &["--set-string", &image_values("WEIR_TEST_NEXT_IMAGE")]);
    spec["reset"] = json!({"id": "move", "from": spec["checkpoint"]["path"]});
    spec["checkpoint"] = checkpoint("");
    apply_and_wait("job", &spec);
    add_ten_after(30);
    assert_eq!(kafka.rows(&copies).len(), 50);
    assert_contains(&kubectl(&["events", "--for", "sj/job"]), "ImageChanged");

    spec["steps"][0]["sql"] = json!("SELECT nothing FROM rows");
    apply("job", &spec);
    wait_for_condition("job", "Valid", "False", "unknown column");
    // Nor does a ConfigMap that someone has written to keep the job from being stopped, or have its pods chosen.
    release.upgrade("charts/weir", &["--set", "replicas=0"]);
    wait("the operator to go", || get(&["pods", "--namespace", OPERATOR])["items"] == json!([]));
    let forged = manifest("job", with(ticking(), "image", json!("forged"))).to_string();
    kubectl(&["patch", "configmap", "job-driver", "--patch", &json!({"data": {"job.json": forged}}).to_string()]);
    release.upgrade("charts/weir", &["--set", "replicas=1"]);
    suspend("job", &spec);
    assert!(!get(&["deployments"]).to_string().contains("forged"));
}

/// A Node that no kubelet serves.
struct DeadNode;

impl Drop for DeadNode {
    fn drop(&mut self) {
        let _ = try_kubectl(&["delete", "pods", "--field-selector", "spec.nodeName=weir-test-dead", "--force"], "");
        let _ = try_kubectl(&["delete", "node", "weir-test-dead"], "");
    }
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn pods_on_a_dead_node_do_not_hold_up_an_edit_and_are_named() {
    let _release = Release::install(&[], false);
    apply_and_wait("job", &ticking());
    let _node = DeadNode;
    try_apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "weir-test-dead"}})).unwrap();
    for role in ["driver", "reader"] {
        // Its ReplicaSet has one too many then, and deletes the one that is not ready.
        let Value::Object(mut pod) = pods("job", role).remove(0) else { panic!() };
        let [labels, annotations, owners] =
            ["labels", "annotations", "ownerReferences"].map(|field| pod["metadata"][field].take());
        pod["metadata"] = json!({"name": format!("stuck-{role}"), "labels": labels, "annotations": annotations, "ownerReferences": owners});
        (pod["spec"]["nodeName"], pod["spec"]["terminationGracePeriodSeconds"]) = (json!("weir-test-dead"), json!(5));
        pod.remove("status");
        try_apply(&Value::Object(pod)).unwrap();
        wait("the copy's deletion", || {
            !get(&["pod", &format!("stuck-{role}")])["metadata"]["deletionTimestamp"].is_null()
        });
    }
    apply_and_wait("job", &with(ticking(), "restartNonce", json!("again")));
    for name in ["stuck-driver", "stuck-reader"] {
        wait(name, || kubectl(&["events", "--for", "sj/job", "--types", "Warning"]).contains(name));
    }
}
