//! What a driver serves over HTTP. All of it is read-only.

use axum::{Json, extract::State, http::header::CONTENT_TYPE, routing::get};
use tokio::net::TcpListener;

use super::Report;
use crate::probes;

pub(super) async fn serve(listener: TcpListener, report: Report) {
    let probed = report.clone();
    let metrics =
        async |State(report): State<Report>| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], report.render_metrics());
    let routes = probes::routes(move || probed.is_serving())
        .route("/metrics", get(metrics))
        .route("/api/batches", get(async |State(report): State<Report>| Json(report.batches())))
        .route("/api/status", get(async |State(report): State<Report>| Json(report.status())));
    if let Err(error) = axum::serve(listener, routes.with_state(report)).await {
        tracing::error!("cannot serve HTTP: {error}");
    }
}
