//! What a platform team sets: placement, ids, volumes, budgets, roles and the chart's usual values.

use super::{edits::apply_and_wait, *};

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn pods_take_the_jobs_settings_and_the_charts_defaults_and_users_may_view_jobs() {
    let values = "disruptionBudgets=true,jobs.pod.labels.cost=shared,commonLabels.owner=platform,serviceAccount.name=other,\
                  podSecurityContext.runAsUser=1234,enabled=true";
    let release = Release::install(&["--set", values], false);
    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"});
    let linux = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [linux]}}});
    let mut job =
        manifest("job", with(ticking(), "pod", json!({"affinity": affinity, "runAsUser": 2_000, "fsGroup": 2_000})));
    job["metadata"]["labels"] = json!({"team": "a"});
    job["spec"]["readers"] = json!({"bufferSize": "16Mi", "scratch": {"size": "64Mi"}, "pod": {"topologySpreadConstraints": [spread], "runAsUser": 3_000}});
    try_apply(&job).unwrap();
    wait_for_condition("job", "Ready", "True", "");

    let [driver, reader] = ["driver", "reader"].map(|role| pods("job", role).remove(0));
    assert_eq!([&driver, &reader].map(|pod| &pod["spec"]["securityContext"]["runAsUser"]), [2_000, 3_000]);
    assert_eq!(
        (&reader["spec"]["affinity"], &reader["spec"]["topologySpreadConstraints"]),
        (&affinity, &json!([spread]))
    );
    assert_contains(&reader["spec"]["volumes"].to_string(), r#""sizeLimit":"67108864""#);
    assert_eq!(reader["spec"]["initContainers"][0]["resources"]["requests"]["memory"], "256Mi");
    assert_eq!(reader["metadata"]["labels"]["cost"], "shared");
    let labelled = kubectl(&["get", "deployments,services,configmaps,pdb", "--selector", "team=a", "--output", "name"]);
    assert_eq!(labelled.lines().count(), 5, "{labelled}");
    wait("the budget", || get(&["pdb", "job-reader"])["status"]["disruptionsAllowed"] == 1);

    kubectl(&["create", "rolebinding", "dev", "--clusterrole", "edit", "--user", "dev"]);
    let may = |verb| try_kubectl(&["auth", "can-i", verb, "streamingjobs", "--as", "dev"], "").is_ok();
    wait("the right to view", || may("list"));
    assert!(!may("create"));

    let running = containers("job");
    release.upgrade("charts/weir", &["--set", "rbac.aggregateToEdit=true,jobs.pod.labels.cost=own"]);
    wait("the right to edit", || may("create"));
    wait_for_passes(3.0);
    assert_eq!(containers("job"), running);
    apply_and_wait("job", &with(job["spec"].take(), "restartNonce", json!(1)));
    assert_eq!(pods("job", "driver")[0]["metadata"]["labels"]["cost"], "own");
}
