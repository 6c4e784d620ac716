//! What a driver serves over HTTP. All of it is read-only.

use axum::{
    Json,
    extract::State,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    routing::get,
};
use tokio::net::TcpListener;

use super::Report;
use crate::probes;

/// The page's files, by their routes. It links to them relatively, so that it works behind a proxy.
const PAGE: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/elements.js", SCRIPT, include_str!("page/elements.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

pub(super) async fn serve(listener: TcpListener, report: Report) {
    let probed = report.clone();
    let metrics =
        async |State(report): State<Report>| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], report.render_metrics());
    let routes = probes::routes(move || probed.is_serving())
        .route("/metrics", get(metrics))
        .route("/api/batches", get(async |State(report): State<Report>| Json(report.batches())))
        .route("/api/overview", get(async |State(report): State<Report>| Json(report.overview())))
        .route("/api/status", get(async |State(report): State<Report>| Json(report.status())));
    let routes = PAGE.into_iter().fold(routes, |routes, (path, kind, contents)| {
        let headers = [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        routes.route(path, get(move || std::future::ready((headers.clone(), contents))))
    });
    if let Err(error) = axum::serve(listener, routes.with_state(report)).await {
        tracing::error!("cannot serve HTTP: {error}");
    }
}
