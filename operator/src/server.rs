//! The operator's probes and metrics.

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures::FutureExt;
use kube::{ResourceExt, api::DynamicObject, runtime::reflector::Store};
use prometheus::{IntGaugeVec, Opts, TextEncoder, core::Collector};
use tokio::net::TcpListener;

type Jobs = Store<DynamicObject>;

pub(crate) async fn serve(listener: TcpListener, jobs: Jobs) {
    let ready = async |State(jobs): State<Jobs>| match jobs.wait_until_ready().now_or_never() {
        Some(Ok(())) => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "jobs have not been listed yet\n"),
    };
    let metrics =
        async |State(jobs): State<Jobs>| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], phases(&jobs).unwrap_or_default());
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if let Err(error) = axum::serve(listener, routes.with_state(jobs)).await {
        tracing::error!("cannot serve HTTP: {error}");
    }
}

/// Made anew for each scrape, so that a deleted job leaves no series.
fn phases(jobs: &Jobs) -> prometheus::Result<String> {
    let options = Opts::new("weir_job_phase", "1 for the phase that the job is in, and 0 for the others.");
    let gauge = IntGaugeVec::new(options, &["namespace", "streaming_job", "phase"])?;
    for job in jobs.state() {
        let current = job.data["status"]["phase"].as_str().unwrap_or("Pending");
        for phase in ["Pending", "Running", "Failed"] {
            gauge
                .with_label_values(&[&job.namespace().unwrap_or_default(), &job.name_any(), phase])
                .set((phase == current).into());
        }
    }
    TextEncoder::new().encode_to_string(&gauge.collect())
}
