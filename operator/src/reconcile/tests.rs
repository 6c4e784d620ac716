//! Runs the reconciler against a scripted API server, and looks at what it has asked for.

use std::convert::Infallible;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use kube::runtime::reflector::store::Writer;
use weir_crds::StreamingJob;

use super::*;
use crate::{Platform, check::Checker};

/// Answers a request, given as in `PATCH deployments/job-driver`, or leaves it to a cluster that is empty and willing.
type Script = fn(&str) -> Option<(StatusCode, Value)>;

const WILLING: Script = |_| None;

struct Cluster {
    context: Arc<Context>,
    /// All but reads, with their bodies.
    writes: Arc<Mutex<Vec<(String, Value)>>>,
}

fn failure(code: StatusCode, message: &str) -> Option<(StatusCode, Value)> {
    Some((code, json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message})))
}

fn answer(script: Script, writes: &Mutex<Vec<(String, Value)>>, method: &Method, uri: &Uri, body: &[u8]) -> Response {
    let query = uri.query().unwrap_or_default();
    if query.contains("watch=true") {
        return Body::from_stream(stream::pending::<Result<Bytes, Infallible>>()).into_response();
    }
    let Some((_, object)) = uri.path().split_once("/namespaces/default/") else {
        panic!("{uri} is outside the namespace")
    };
    let request = format!("{}{method} {object}", if query.contains("dryRun") { "DRY " } else { "" });
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    if method != Method::GET {
        writes.lock().push((request.clone(), body.clone()));
    }
    let usual = match *method {
        Method::GET if object.contains('/') => failure(StatusCode::NOT_FOUND, "not found"),
        Method::GET => Some((StatusCode::OK, json!({"metadata": {"resourceVersion": "1"}, "items": []}))),
        _ => Some((StatusCode::OK, body)),
    };
    let (code, body) = script(&request).or(usual).unwrap();
    (code, Json(body)).into_response()
}

impl Cluster {
    fn new(script: Script) -> Self {
        let writes: Arc<Mutex<Vec<(String, Value)>>> = Arc::default();
        let log = writes.clone();
        let server = Router::new()
            .fallback(async move |method: Method, uri: Uri, body: Bytes| answer(script, &log, &method, &uri, &body));
        let client = Client::new(server, "default");
        let kind = ApiResource::erase::<StreamingJob>(&());
        let jobs = Writer::new(kind.clone()).as_reader();
        let metrics = Arc::new(Metrics::new(jobs.clone()).unwrap());
        let (children, changes) = Children::watch(client.clone(), Some("default"), &kind, metrics.clone());
        tokio::spawn(changes.count());
        let options = Options {
            platform: Platform::new(Image { name: "weir:1".into(), pull_policy: "Never".into() }, "{}").unwrap(),
            disruption_budgets: false,
            prometheus: None,
            checker: Checker::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/accept-any-sql").into()),
            namespace: Some("default".into()),
            lease: String::new(),
            identity: String::new(),
        };
        Self { context: Arc::new(Context::new(options, client, kind, children, jobs, metrics).unwrap()), writes }
    }

    /// Returns the result of one pass, its writes but for Events, and the status that it wrote.
    async fn pass(&self, job: &Value) -> (Result<Action, Error>, Vec<String>, String) {
        let result = reconcile(Arc::new(serde_json::from_value(job.clone()).unwrap()), self.context.clone()).await;
        let mut writes = std::mem::take(&mut *self.writes.lock());
        writes.retain(|(request, _)| request != "POST events");
        let status = writes.iter().find(|(request, _)| request == STATUS).map(|(_, body)| body["status"].to_string());
        (result, writes.into_iter().map(|(request, _)| request).collect(), status.unwrap_or_default())
    }
}

const STATUS: &str = "PATCH streamingjobs/job/status";
const OBJECTS: [&str; 4] =
    ["configmaps/job-driver", "services/job-driver", "deployments/job-driver", "deployments/job-reader"];

fn job() -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": "job", "namespace": "default", "uid": "uid", "generation": 1},
        "spec": {"sources": [{"name": "in", "generator": {}}], "sinks": [{"name": "out", "from": "in", "console": {}}]},
    })
}

fn real_writes(writes: &[String]) -> Vec<&str> {
    writes.iter().map(String::as_str).filter(|write| !write.starts_with("DRY ")).collect()
}

#[tokio::test]
async fn all_objects_are_tried_before_any_is_written_and_the_key_comes_before_the_pods() {
    let (result, writes, _) = Cluster::new(WILLING).pass(&job()).await;
    result.unwrap();
    let mut expected = OBJECTS.map(|object| format!("DRY PATCH {object}")).to_vec();
    expected.push("POST secrets".into());
    expected.extend(OBJECTS.map(|object| format!("PATCH {object}")));
    expected.push(STATUS.into());
    assert_eq!(writes, expected);
}

#[tokio::test]
async fn an_invalid_job_changes_nothing_but_its_status() {
    let mut job = job();
    job["spec"]["sinks"][0]["from"] = "nowhere".into();
    let (result, writes, status) = Cluster::new(WILLING).pass(&job).await;
    assert_eq!((result.unwrap(), writes), (Action::requeue(POLL_WITHOUT_PODS), vec![STATUS.to_owned()]));
    assert!(status.contains("InvalidSpec") && status.contains("spec.sinks[0].from"), "{status}");
}

#[tokio::test]
async fn an_objection_to_the_last_object_stops_the_first_and_is_not_asked_for_twice() {
    let cluster = Cluster::new(|request| match request {
        "DRY PATCH deployments/job-reader" => failure(StatusCode::UNPROCESSABLE_ENTITY, "a label is too long"),
        _ => None,
    });
    let (_, writes, status) = cluster.pass(&job()).await;
    assert_eq!(real_writes(&writes), [STATUS]);
    assert!(status.contains("Kubernetes refuses the Deployment job-reader: a label is too long"), "{status}");
    assert_eq!(cluster.pass(&job()).await.1, [""; 0]);
}

#[tokio::test]
async fn a_strangers_object_of_the_same_name_is_left_alone() {
    let cluster = Cluster::new(|request| match request {
        "GET services/job-driver" => Some((StatusCode::OK, json!({"metadata": {"name": "job-driver"}}))),
        _ => None,
    });
    let (_, writes, status) = cluster.pass(&job()).await;
    assert_eq!(real_writes(&writes), [STATUS]);
    assert!(status.contains("the Service job-driver exists and is not this job's"), "{status}");
}

#[tokio::test]
async fn a_failing_server_shows_in_the_status_and_the_pass_is_made_again() {
    let cluster = Cluster::new(|request| match request {
        "PATCH deployments/job-driver" => failure(StatusCode::INTERNAL_SERVER_ERROR, "etcd is down"),
        _ => None,
    });
    for is_first in [true, false] {
        let (result, writes, status) = cluster.pass(&job()).await;
        assert!(matches!(result, Err(Error::Apply(ApplyError::Api { .. }))));
        assert!(writes.contains(&"PATCH deployments/job-driver".to_owned()), "{writes:?}");
        assert!(!writes.contains(&"PATCH deployments/job-reader".to_owned()), "{writes:?}");
        assert_eq!(status.contains("etcd is down"), is_first, "{status}");
    }
}

#[tokio::test]
async fn a_key_that_exists_and_a_job_that_has_just_gone_are_no_errors() {
    let cluster = Cluster::new(|request| match request {
        "POST secrets" => failure(StatusCode::CONFLICT, "it exists"),
        STATUS => failure(StatusCode::NOT_FOUND, "it is gone"),
        _ => None,
    });
    let (result, writes, _) = cluster.pass(&job()).await;
    result.unwrap();
    assert_eq!(real_writes(&writes).len(), OBJECTS.len() + 2);
}

#[tokio::test]
async fn a_job_that_is_being_deleted_is_not_brought_back() {
    let mut job = job();
    job["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    let (result, writes, _) = Cluster::new(WILLING).pass(&job).await;
    assert_eq!((result.unwrap(), writes), (Action::await_change(), Vec::new()));
}

/// A backfill whose pods are played by the test. No kubelet ever calls one of its readers ready.
struct Backfill {
    cluster: Cluster,
    job: Value,
    memory: Memory,
}

impl Backfill {
    async fn start() -> Self {
        let mut job = job();
        let kafka = json!({"brokers": ["broker:9092"], "topics": ["in"], "endAt": "2026-01-01T00:00:00Z"});
        job["spec"]["sources"][0] = json!({"name": "in", "format": "Text", "kafka": kafka});
        let mut backfill = Self { cluster: Cluster::new(WILLING), job, memory: Memory::default() };
        backfill.pass(None).await;
        backfill
    }

    fn move_end(&mut self) {
        self.job["spec"]["sources"][0]["kafka"]["endAt"] = "2026-02-01T00:00:00Z".into();
        self.job["metadata"]["generation"] = 2.into();
    }

    /// Of the spec that is in effect.
    fn driver(&self, completed: bool) -> Option<DriverStatus> {
        let fingerprint = self.memory.in_effect.as_ref()?.job.fingerprint.clone();
        Some(DriverStatus { fingerprint, completed, ready: true, readers: 1, ..DriverStatus::default() })
    }

    /// Returns whether the status then says Completed, and the stage of its edit.
    async fn pass(&mut self, driver: Option<DriverStatus>) -> (bool, Option<Stage>) {
        let object = serde_json::from_value(self.job.clone()).unwrap();
        self.cluster.context.children.wait_until_filled().await;
        let mut pass = Pass::new(&self.cluster.context, &object, "uid", std::mem::take(&mut self.memory));
        let seen = Observation { driver, ..pass.observe(None).await };
        pass.act(seen, None).await.unwrap();
        self.memory = pass.memory;
        let (status, _) = self.memory.written.as_ref().unwrap();
        self.job["status"] = json!(status);
        (status::has_completed(status, object.metadata.generation), status.rollout.as_ref().map(|edit| edit.stage))
    }
}

#[tokio::test]
async fn the_end_of_a_backfill_proves_its_edit_though_no_reader_was_seen_ready() {
    let mut backfill = Backfill::start().await;
    assert_eq!(backfill.pass(backfill.driver(true)).await, (true, None));
    backfill.move_end();
    assert_eq!(backfill.pass(None).await, (false, Some(Stage::Proving)));
    assert_eq!(backfill.pass(backfill.driver(true)).await, (true, None));
    assert_eq!(backfill.pass(None).await, (true, None));
}

#[tokio::test]
async fn a_backfill_that_ends_while_its_edit_is_checked_does_not_complete_the_edit() {
    let mut backfill = Backfill::start().await;
    backfill.move_end();
    assert_eq!(backfill.pass(backfill.driver(false)).await, (false, Some(Stage::Checking)));
    assert_eq!(backfill.pass(backfill.driver(true)).await, (false, Some(Stage::Checking)));
}
