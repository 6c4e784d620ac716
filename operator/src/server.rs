//! Serves the operator's probes and metrics.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::net::TcpListener;

use crate::metrics::Metrics;

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let ready = async |State(metrics): State<Arc<Metrics>>| match metrics.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the lease or the jobs have not been read yet\n"),
    };
    let scrape = async |State(metrics): State<Arc<Metrics>>| {
        ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render().unwrap_or_default())
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    if let Err(error) = axum::serve(listener, routes.with_state(metrics)).await {
        tracing::error!("cannot serve HTTP: {error}");
    }
}
