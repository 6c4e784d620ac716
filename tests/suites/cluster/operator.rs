//! The operator itself: its election, its upgrade, its scope and its cost.

use std::time::Instant;

use super::*;
use crate::support::json_lines;

fn operators() -> Vec<String> {
    let names = kubectl(&["get", "pods", "--namespace", OPERATOR, "--output", "jsonpath={.items[*].metadata.name}"]);
    names.split_whitespace().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn one_replica_leads_and_neither_a_failover_nor_an_upgrade_restarts_a_job() {
    let release = Release::install(&["--set", "replicas=2"], false);
    apply("job", &ticking());
    wait_for_condition("job", "Ready", "True", "");
    let before = containers("job");
    let first = leader().unwrap();
    for pod in operators() {
        let is_working = operator_metric(&pod, &["weir_operator_reconciles_total"]) > 0.0;
        assert_eq!((operator_metric(&pod, &["weir_operator_leader"]) == 1.0, is_working), (pod == first, pod == first));
    }
    let log = json_lines(&kubectl(&["logs", "--namespace", OPERATOR, &first]));
    assert!(log.iter().any(|line| line["job"] == "job" && line["level"] == "INFO"), "{log:?}");

    // A holder that never renews stands for one whose node has died. The old leader must stop on seeing it.
    let usurp = r#"{"spec": {"holderIdentity": "dead"}}"#;
    kubectl(&["patch", "lease", "weir-operator", "--namespace", OPERATOR, "--type", "merge", "--patch", usurp]);
    wait("the old leader to stop", || {
        get(&["pod", &first, "--namespace", OPERATOR])["status"]["containerStatuses"][0]["restartCount"] == 1
    });
    wait("a successor", || leader().is_some_and(|leader| leader != "dead"));
    release.restart_operator();

    let old = operators();
    release.upgrade("charts/weir", &["--set-string", &image_values("WEIR_TEST_NEXT_IMAGE")]);
    wait("a new leader", || leader().is_some_and(|leader| !old.contains(&leader)));
    wait_for_passes(3.0);
    assert_eq!((containers("job"), status("job")["image"].take()), (before, json!(setting("WEIR_TEST_IMAGE"))));

    apply("job", &with(ticking(), "batchInterval", json!("500ms")));
    wait_for_condition("job", "Ready", "True", "");
    for role in ["driver", "reader"] {
        assert_eq!(
            get(&["deployment", &format!("job-{role}")])["spec"]["template"]["spec"]["containers"][0]["image"],
            setting("WEIR_TEST_NEXT_IMAGE")
        );
    }
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn two_hundred_jobs_cost_little_memory_and_no_writes() {
    const RUNNING: usize = 5;
    let _release = Release::install(&[], false);
    // One node cannot hold 400 pods, so most stay pending.
    let steps = json!([{"name": "total", "sql": "SELECT id % 10 AS digit, count(*) AS n FROM rows GROUP BY digit"}]);
    let running = with(ticking(), "steps", steps);
    let pending = with(running.clone(), "pod", json!({"nodeSelector": {"weir-test": "nowhere"}}));
    let job =
        |index: usize| manifest(&format!("job-{index}"), if index < RUNNING { &running } else { &pending }.clone());
    try_apply(&json!({"apiVersion": "v1", "kind": "List", "items": (0..200).map(job).collect::<Vec<_>>()})).unwrap();
    let reasons = "jsonpath={.items[*].status.conditions[?(@.type==\"Ready\")].reason}";
    wait("every job to settle", || {
        let reasons = kubectl(&["get", "sj", "--output", reasons]);
        (reasons.matches("BatchesCompleting").count(), reasons.matches("PodsNotRunning").count())
            == (RUNNING, 200 - RUNNING)
    });
    wait("every pod", || kubectl(&["get", "pods", "--output", "name"]).lines().count() == 400);
    wait_for_passes(800.0);

    // The API server's own count. Kubernetes' controllers write these kinds by other verbs.
    let writes = |kind: &str, verb: &str| {
        metric("/metrics", &["apiserver_request_total{", &format!("resource=\"{kind}\""), &format!("verb=\"{verb}\"")])
    };
    let of_objects = || {
        [
            writes("deployments", "APPLY"),
            writes("services", "APPLY"),
            writes("configmaps", "APPLY"),
            writes("secrets", "POST"),
        ]
    };
    let began = Instant::now();
    let objects = of_objects();
    let statuses = writes("streamingjobs", "APPLY");
    assert!(objects.iter().all(|count| *count >= 200.0) && statuses >= 200.0);
    wait_for_passes(2_000.0);
    let statuses = writes("streamingjobs", "APPLY") - statuses;
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(of_objects(), objects);
    assert!(statuses <= RUNNING as f64 * (seconds / 10.0).ceil(), "{statuses} statuses in {seconds} s");

    let answers = (200..205).map(|index| {
        let began = Instant::now();
        try_apply(&job(index)).unwrap();
        wait_for_condition(&format!("job-{index}"), "Valid", "True", "");
        began.elapsed()
    });
    let slowest = answers.max().unwrap();
    let bytes = operator_metric(&leader().unwrap(), &["weir_operator_memory_bytes"]);
    let mebibytes = bytes as u64 >> 20;
    println!(
        "measured: with 200 jobs, {mebibytes} MiB, {statuses} writes in {seconds:.0} s, and an answer within {slowest:.2?}"
    );
    print_memory();
    assert!((1..100).contains(&mebibytes));
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_release_for_one_namespace_has_no_say_in_another() {
    let _release = Release::install(&["--set", &format!("watchNamespace={JOBS}")], false);
    create_namespace(OTHER);
    [OTHER, JOBS].into_iter().for_each(|namespace| apply_in(namespace, "job", &ticking()));
    wait_for_condition("job", "Ready", "True", "");
    assert!(get(&["sj", "job", "--namespace", OTHER])["status"].is_null());
    assert!(operator_may("create", "deployments", JOBS) && !operator_may("create", "deployments", OTHER));
    assert!(!kubectl(&["get", "clusterroles,clusterrolebindings", "--output", "name"]).contains("weir"));
}
