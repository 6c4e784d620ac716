//! The liveness and readiness probes of a reader's containers, and of an edit's check.

use std::sync::Arc;

use axum::{Json, Router, http::StatusCode, routing::get};
use tokio::{net::TcpListener, sync::watch};
use weir_crds::DriverStatus;
use weir_protocol::link::Joined;

pub async fn serve(listener: TcpListener, joined: Joined) -> std::io::Result<()> {
    axum::serve(listener, routes(move || joined.get())).await
}

/// It gives its status where a driver would.
pub async fn serve_check(listener: TcpListener, status: watch::Receiver<Arc<DriverStatus>>) -> std::io::Result<()> {
    let probed = status.clone();
    let answer = move || std::future::ready(Json(DriverStatus::clone(&status.borrow())));
    axum::serve(listener, routes(move || probed.borrow().ready).route("/api/status", get(answer))).await
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>(
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Router<S> {
    let ready = move || async move {
        if is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}
