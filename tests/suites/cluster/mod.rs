//! weir on a real Kubernetes, through helm and kubectl alone.

mod causes;
mod chart;
mod edits;
mod jobs;
mod monitoring;
mod operator;
mod platform;
mod recovery;
mod rollouts;
mod scaling;
mod security;
mod upgrade;

use std::{
    io::Write,
    net::SocketAddr,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    assert_contains, free_address, http, manifest,
    process::{Process, Project},
    repository, setting, ticking, until, wait,
};

const OPERATOR: &str = "weir-test-operator";
const JOBS: &str = "weir-test-jobs";
const OTHER: &str = "weir-test-other";
const CRD: &str = "crd/streamingjobs.weir.dev";

/// Standard output, or else standard error.
fn run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command
        .current_dir(repository(""))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{program}: {error}"));
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn try_kubectl(arguments: &[&str], input: &str) -> Result<String, String> {
    run("kubectl", &[&["--namespace", JOBS], arguments].concat(), input)
}

#[track_caller]
fn kubectl(arguments: &[&str]) -> String {
    try_kubectl(arguments, "").unwrap()
}

fn get(arguments: &[&str]) -> Value {
    try_kubectl(&[&["get", "--output", "json"], arguments].concat(), "")
        .map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
}

fn try_apply(object: &Value) -> Result<String, String> {
    try_kubectl(&["apply", "--filename", "-"], &object.to_string())
}

#[track_caller]
fn apply(name: &str, spec: &Value) {
    try_apply(&manifest(name, spec.clone())).unwrap();
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}

/// A new place in the store. `suffix` is added to its path.
fn checkpoint(suffix: &str) -> Value {
    let options =
        json!({"endpoint": setting("WEIR_TEST_S3"), "access_key_id": "testbed", "secret_access_key": "testbed-secret"});
    json!({"path": format!("s3://weir/{:08x}{suffix}", fastrand::u32(..)), "options": options})
}

fn create_namespace(name: &str) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    try_apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).unwrap();
}

fn apply_in(namespace: &str, name: &str, spec: &Value) {
    try_kubectl(&["apply", "--namespace", namespace, "--filename", "-"], &manifest(name, spec.clone()).to_string())
        .unwrap();
}

/// Changes with every pod that is replaced, and every container that restarts.
fn containers(job: &str) -> String {
    let path = "jsonpath={.items[*].metadata.name} {..restartCount}";
    kubectl(&["get", "pods", "--selector", &format!("weir.dev/job={job}"), "--output", path])
}

fn port_forward(target: &str, port: u16) -> (SocketAddr, Process) {
    let address = free_address();
    let ports = format!("{}:{port}", address.port());
    let process = Process::spawn(Command::new("kubectl").args(["port-forward", "--namespace", JOBS, target, &ports]));
    wait("the port to be forwarded", || process.stdout().contains("Forwarding"));
    (address, process)
}

/// The finite values that the query gives.
fn prometheus(query: &str) -> Vec<f64> {
    let address = setting("WEIR_TEST_PROMETHEUS").trim_start_matches("http://").parse().unwrap();
    let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let answer = http::get_json(address, &format!("/api/v1/query?query={query}"));
    let values = answer["data"]["result"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|series| series["value"][1].as_str()?.parse().ok());
    values.filter(|value: &f64| value.is_finite()).collect()
}

/// What the check in the docs tells Argo CD.
fn argo_health(job: &str) -> String {
    let page = std::fs::read_to_string(repository("docs/operating.md")).unwrap();
    let (name, check) = page.split_once("```yaml\nresource.").unwrap().1.split_once(": |").unwrap();
    let data = json!({format!("resource.{name}"): check.split_once("```").unwrap().0});
    let files = Project::new(json!({}));
    files.write("job.json", get(&["sj", job]).to_string());
    files.write(
        "map.json",
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": data}).to_string(),
    );
    let [job, map] = ["job.json", "map.json"].map(|name| files.path(name).display().to_string());
    let call = ["argocd", "admin", "settings", "resource-overrides", "health", &job, "--argocd-cm-path", &map];
    let answer = Process::server(&call).end().expect(0).stdout;
    answer.lines().find_map(|line| line.strip_prefix("STATUS: ")).unwrap().to_owned()
}

fn status(job: &str) -> Value {
    get(&["sj", job])["status"].take()
}

/// Waits until the condition has the status for the job's present spec, and its message holds `text`.
#[track_caller]
fn wait_for_condition(job: &str, kind: &str, wanted: &str, text: &str) -> Value {
    until(&format!("{job} to be {kind}={wanted} {text}"), || {
        let object = get(&["sj", job]);
        let condition =
            object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)?;
        let is_current = condition["observedGeneration"] == object["metadata"]["generation"];
        (is_current && condition["status"] == wanted && condition["message"].as_str()?.contains(text))
            .then(|| object["status"].clone())
    })
}

fn pods(job: &str, role: &str) -> Vec<Value> {
    let selector = format!("weir.dev/job={job},weir.dev/role={role}");
    get(&["pods", "--selector", &selector])["items"].as_array().cloned().unwrap_or_default()
}

fn pod_names(job: &str, role: &str) -> Vec<String> {
    pods(job, role).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn from_driver(job: &str, path: &str) -> Value {
    let url = format!("/api/v1/namespaces/{JOBS}/services/{job}-driver:http/proxy{path}");
    try_kubectl(&["get", "--raw", &url], "").map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
}

fn image_values(variable: &str) -> String {
    let image = setting(variable);
    let (repository, tag) = image.rsplit_once(':').unwrap();
    format!("image.repository={repository},image.tag={tag}")
}

/// A helm release, and two namespaces that enforce the `restricted` level.
struct Release;

impl Release {
    fn install(values: &[&str], apply_crd: bool) -> Self {
        // One small node runs a dozen jobs at a time.
        let small = ["--set", "jobs.readers.resources.requests.memory=64Mi"];
        Self::of("charts/weir", "WEIR_TEST_IMAGE", &[&small, values].concat(), apply_crd)
    }

    fn of(chart: &str, image_variable: &str, values: &[&str], apply_crd: bool) -> Self {
        // The tests delete the CRD when they end, and every job with it.
        assert!(get(&[CRD]).is_null(), "this cluster has weir installed already; name one that does not");
        let release = Self;
        [OPERATOR, JOBS].into_iter().for_each(create_namespace);
        if apply_crd {
            kubectl(&["apply", "--filename", "crds/"]);
        }
        let image = image_values(image_variable);
        let install = ["install", "weir", chart, "--namespace", OPERATOR, "--wait", "--set-string", &image];
        run("helm", &[&install, values].concat(), "").unwrap();
        // A new CRD's short name and schema reach kubectl some time after the CRD itself.
        wait("the CRD", || [["get", "sj"], ["explain", "sj.spec"]].iter().all(|call| try_kubectl(call, "").is_ok()));
        release
    }

    fn upgrade(&self, chart: &str, values: &[&str]) {
        let upgrade = ["upgrade", "weir", chart, "--namespace", OPERATOR, "--wait", "--reuse-values"];
        run("helm", &[&upgrade, values].concat(), "").unwrap();
    }

    /// Returns once a new pod leads.
    fn restart_operator(&self) {
        let old = until("a leader", leader);
        kubectl(&["delete", "pod", "--namespace", OPERATOR, &old]);
        wait("a new leader", || leader().is_some_and(|new| new != old));
    }

    #[track_caller]
    fn delete_job(&self, job: &str) {
        kubectl(&["delete", "sj", job]);
        let selector = format!("weir.dev/job={job}");
        wait("the job's objects to go", || {
            kubectl(&["get", "all,configmaps,secrets,endpointslices", "--selector", &selector, "--output", "name"])
                .is_empty()
        });
    }
}

fn leader() -> Option<String> {
    get(&["lease", "weir-operator", "--namespace", OPERATOR])["spec"]["holderIdentity"].as_str().map(str::to_owned)
}

/// The sum of the series whose lines hold all of `parts`.
fn metric(path: &str, parts: &[&str]) -> f64 {
    http::sum_of_series(&try_kubectl(&["get", "--raw", path], "").unwrap_or_default(), parts)
}

fn operator_metric(pod: &str, parts: &[&str]) -> f64 {
    metric(&format!("/api/v1/namespaces/{OPERATOR}/pods/{pod}:8080/proxy/metrics"), parts)
}

fn print_memory() {
    let summary: Value = serde_json::from_str(&kubectl(&[
        "get",
        "--raw",
        &format!(
            "/api/v1/nodes/{}/proxy/stats/summary",
            get(&["nodes"])["items"][0]["metadata"]["name"].as_str().unwrap()
        ),
    ]))
    .unwrap();
    for container in
        summary["pods"].as_array().into_iter().flatten().flat_map(|pod| pod["containers"].as_array()).flatten()
    {
        if let Some(bytes) = container["memory"]["workingSetBytes"].as_u64() {
            println!("measured: {} has a working set of {} MiB", container["name"], bytes >> 20);
        }
    }
}

fn operator_may(verb: &str, resource: &str, namespace: &str) -> bool {
    let operator = format!("system:serviceaccount:{OPERATOR}:weir-operator");
    try_kubectl(&["auth", "can-i", verb, resource, "--namespace", namespace, "--as", &operator], "").is_ok()
}

/// Gives the operator the time to do whatever it would.
fn wait_for_passes(passes: f64) {
    let count = || leader().map_or(0.0, |pod| operator_metric(&pod, &["weir_operator_reconciles_total"]));
    let before = count();
    wait("the operator's passes", || count() >= before + passes);
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = [
                "logs",
                "--selector",
                "weir.dev/job",
                "--all-containers",
                "--prefix",
                "--tail",
                "20",
                "--max-log-requests",
                "20",
            ];
            let operator = ["logs", "--namespace", OPERATOR, "deployment/weir-operator", "--tail", "30"];
            for arguments in
                [&["get", "sj,pods"][..], &["get", "sj", "--output", "jsonpath={..status}"], &logs, &operator]
            {
                eprintln!("{}", try_kubectl(arguments, "").unwrap_or_else(|error| error));
            }
        }
        let _ = run("helm", &["uninstall", "weir", "--namespace", OPERATOR], "");
        let [jobs, other, operator] = [JOBS, OTHER, OPERATOR].map(|name| format!("namespace/{name}"));
        let _ = try_kubectl(&["delete", "--ignore-not-found", CRD, &jobs, &other, &operator], "");
    }
}
