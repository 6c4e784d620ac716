//! Kubernetes Events: those that tell of a job, and those that say why a pod does not start.

use k8s_openapi::{
    api::{
        core::{
            v1 as core,
            v1::{ObjectReference, Pod},
        },
        events::v1::Event,
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

const REPORTER: &str = "weir.dev/operator";
/// The API server refuses more bytes.
const LONGEST_NOTE: usize = 1_024;

#[derive(Debug, PartialEq)]
pub(crate) struct News {
    pub is_warning: bool,
    pub reason: String,
    pub note: String,
}

impl News {
    pub fn scaled(from: i32, to: i32, why: &str) -> Self {
        let reason = if to > from { "ScaledUp" } else { "ScaledDown" }.to_owned();
        Self { is_warning: false, reason, note: format!("{from} to {to} readers: {why}") }
    }
}

/// kube's recorder is of no use here: it merges events that share a reason, and drops the later ones' figures.
pub(crate) async fn publish(client: Client, job: ObjectReference, News { is_warning, reason, mut note }: News) {
    let namespace = job.namespace.clone().unwrap_or_default();
    let name = job.name.clone().unwrap_or_default();
    tracing::info!(namespace, job = name, reason, "{note}");
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
        action: Some("Reconcile".to_owned()),
        reason: Some(reason),
        note: Some(note),
        regarding: Some(job),
        reporting_controller: Some(REPORTER.to_owned()),
        reporting_instance: Some("weir-operator".to_owned()),
        ..Event::default()
    };
    if let Err(error) = Api::namespaced(client, &namespace).create(&PostParams::default(), &event).await {
        tracing::warn!(namespace, job = name, "cannot write an event: {error}");
    }
}

/// A probe that fails while a pod starts is no cause.
pub(crate) async fn last_warning(client: Client, pod: &Pod) -> Option<String> {
    let about =
        ListParams::default().fields(&format!("involvedObject.uid={},type=Warning,reason!=Unhealthy", pod.uid()?));
    let events = Api::<core::Event>::namespaced(client, &pod.namespace()?).list(&about).await.ok()?;
    events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
}
