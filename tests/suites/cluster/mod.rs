//! weir on a real Kubernetes, through helm and kubectl alone.

mod jobs;
mod recovery;
mod scaling;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{manifest, repository, setting, until, wait};

const OPERATOR: &str = "weir-test-operator";
const JOBS: &str = "weir-test-jobs";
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

/// A helm release, and two namespaces that enforce the `restricted` level.
struct Release;

impl Release {
    fn install(values: &[&str], apply_crd: bool) -> Self {
        // The tests delete the CRD when they end, and every job with it.
        assert!(get(&[CRD]).is_null(), "this cluster has weir installed already; name one that does not");
        let release = Self;
        for name in [OPERATOR, JOBS] {
            let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
            try_apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}))
                .unwrap();
        }
        if apply_crd {
            kubectl(&["apply", "--filename", "crds/"]);
        }
        let image = setting("WEIR_TEST_IMAGE");
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let image = format!("image.repository={repository},image.tag={tag}");
        let install = ["install", "weir", "charts/weir", "--namespace", OPERATOR, "--wait", "--set-string", &image];
        run("helm", &[&install, values].concat(), "").unwrap();
        release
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
        let _ = try_kubectl(&["delete", CRD, &format!("namespace/{JOBS}"), &format!("namespace/{OPERATOR}")], "");
    }
}
