//! Tells of scaling decisions in Kubernetes Events.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};

const REPORTER: &str = "weir.dev/operator";

/// kube's recorder is of no use here: it merges events that share a reason, and drops the later ones' figures.
pub(crate) async fn scaled(client: Client, job: ObjectReference, from: i32, to: i32, why: &str) {
    let (namespace, name) = (job.namespace.clone().unwrap_or_default(), job.name.clone().unwrap_or_default());
    let note = format!("{from} to {to} readers: {why}");
    tracing::info!("{namespace}/{name}: {note}");
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some("Normal".to_owned()),
        action: Some("Scale".to_owned()),
        reason: Some(if to > from { "ScaledUp" } else { "ScaledDown" }.to_owned()),
        note: Some(note),
        regarding: Some(job),
        reporting_controller: Some(REPORTER.to_owned()),
        reporting_instance: Some("weir-operator".to_owned()),
        ..Event::default()
    };
    if let Err(error) = Api::namespaced(client, &namespace).create(&PostParams::default(), &event).await {
        tracing::warn!("{namespace}/{name}: cannot write the event: {error}");
    }
}
