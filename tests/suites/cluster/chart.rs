//! The chart's options, its test, its notes and its CRD.

use std::fs;

use super::*;
use crate::support::process::Project;

const MONITORING: [&str; 2] = ["PodMonitor", "PrometheusRule"];

fn helm(arguments: &[&str]) -> Result<String, String> {
    run("helm", &[arguments, &["--namespace", OPERATOR]].concat(), "")
}

/// Lets the cluster hold the Prometheus Operator's kinds, unless it has the real ones.
struct StandIns(Vec<String>);

impl StandIns {
    fn install() -> Self {
        let name = |kind: &str| format!("{}s.monitoring.coreos.com", kind.to_lowercase());
        let missing = MONITORING.into_iter().filter(|kind| get(&["crd", &name(kind)]).is_null());
        let install = |kind: &str| {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let spec = json!({
                "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": format!("{}s", kind.to_lowercase())},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            });
            try_apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name(kind)}, "spec": spec})).unwrap();
            kubectl(&["wait", "crd", &name(kind), "--for", "condition=Established"]);
            name(kind)
        };
        Self(missing.map(install).collect())
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| drop(try_kubectl(&["delete", "crd", name], "")));
    }
}

/// The pods of every namespace that a label selector picks.
fn selected(selector: &Value) -> Vec<Value> {
    let equal = selector["matchLabels"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()));
    let present = selector["matchExpressions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|rule| rule["key"].as_str().unwrap().to_owned());
    let selector = equal.chain(present).collect::<Vec<_>>().join(",");
    get(&["pods", "--all-namespaces", "--selector", &selector])["items"].as_array().unwrap().clone()
}

fn ports(pods: &[Value], field: &str) -> Vec<Value> {
    let containers = pods.iter().flat_map(|pod| pod["spec"]["containers"].as_array().unwrap());
    containers.flat_map(|container| container["ports"].as_array().unwrap()).map(|port| port[field].clone()).collect()
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn the_chart_tests_itself_leads_to_a_first_job_and_upgrades_its_crd() {
    for (value, expected) in
        [("replica=2", "replica"), ("logFormat=xml", "logFormat"), ("prometheus.url=host:9090", "url")]
    {
        assert_contains(&helm(&["template", "charts/weir", "--set", value]).unwrap_err(), expected);
    }
    let _stand_ins = StandIns::install();
    let all = "podMonitor.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true,networkPolicy.enabled=true";
    let release = Release::install(&["--set", all, "--set", "podMonitor.labels.release=main"], false);
    assert_contains(&helm(&["test", "weir"]).unwrap(), "Succeeded");
    wait("the test's pods to go", || selected(&json!({"matchExpressions": [{"key": "weir.dev/job"}]})).is_empty());

    let notes = helm(&["get", "notes", "weir"]).unwrap();
    let commands = notes.split("\n\n").find(|part| part.starts_with("kubectl apply")).unwrap();
    assert_contains(&run("bash", &["-e"], commands).unwrap(), "streamingjob.weir.dev/hello condition met");
    wait("the first job's rows", || {
        run("bash", &[], commands.lines().last().unwrap()).unwrap().contains("| digit | records |")
    });

    let items = |kind| {
        get(&[kind, "--namespace", OPERATOR, "--selector", "app.kubernetes.io/name=weir"])["items"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert_eq!(
        ["podmonitors", "prometheusrules", "configmaps", "networkpolicies"].map(|kind| items(kind).len()),
        [2, 1, 2, 2]
    );
    for monitor in items("podmonitors") {
        let pods = selected(&monitor["spec"]["selector"]);
        assert!(
            pods.len() == 1 && ports(&pods, "name").contains(&monitor["spec"]["podMetricsEndpoints"][0]["port"]),
            "{monitor}"
        );
        assert_eq!(monitor["metadata"]["labels"]["release"], "main");
    }
    assert_eq!(items("prometheusrules")[0]["spec"]["groups"][0]["rules"][0]["alert"], "WeirJobFailed");
    for (name, text) in items("configmaps").iter().flat_map(|map| map["data"].as_object().unwrap()) {
        assert!(*text == fs::read_to_string(repository(&format!("charts/weir/files/dashboards/{name}"))).unwrap());
    }
    for policy in items("networkpolicies") {
        let served = ports(&selected(&policy["spec"]["podSelector"]), "containerPort");
        let mut allowed =
            policy["spec"]["ingress"].as_array().unwrap().iter().flat_map(|rule| rule["ports"].as_array().unwrap());
        assert!(allowed.all(|port| served.contains(&port["port"])), "{policy}");
    }

    let next = Project::new(json!({}));
    run("cp", &["-r", "charts/weir", next.path("weir").to_str().unwrap()], "").unwrap();
    let crd = fs::read_to_string(next.path("weir/files/streamingjobs.yaml")).unwrap();
    next.write("weir/files/streamingjobs.yaml", crd.replace("Limited-By", "Newer"));
    release.upgrade(next.path("weir").to_str().unwrap(), &[]);
    let jobs = || kubectl(&["get", "sj", "--namespace", OPERATOR]);
    wait("the new column", || jobs().contains("NEWER"));
    helm(&["uninstall", "weir"]).unwrap();
    assert_contains(&jobs(), "hello");
}
