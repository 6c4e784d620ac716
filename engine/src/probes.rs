//! The liveness and readiness probes of a reader's containers.

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;
use weir_protocol::link::Joined;

pub async fn serve(listener: TcpListener, joined: Joined) -> std::io::Result<()> {
    axum::serve(listener, routes(move || joined.get())).await
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>(
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Router<S> {
    let ready = move || async move {
        if is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}
