//! Health, readiness and metrics.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::listener::{ConnectionMetrics, DrainSignals};
use crate::cluster::certs::CertSource;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/healthz`, `/readyz` and `/metrics`. The server's own metrics are added to those in `registry`.
pub fn router(
    mut registry: Registry,
    connections: ConnectionMetrics,
    certificate: Arc<CertSource>,
    drain: DrainSignals,
) -> Router {
    let expiry = Gauge::<i64>::default();
    registry.register(
        "trialtap_build",
        "The server's version",
        Info::new([("version", env!("CARGO_PKG_VERSION"))]),
    );
    registry.register("trialtap_connections", "Open HTTPS connections", connections.open);
    registry.register(
        "trialtap_refused_connections",
        "HTTPS connections refused or cut short",
        connections.refused,
    );
    registry.register(
        "trialtap_certificate_expiry_timestamp_seconds",
        "When the certificate in use ends; 0 until there is one",
        expiry.clone(),
    );
    let registry = Arc::new(registry);

    let served = certificate.clone();
    let ready = move || async move {
        match served.expiry() {
            _ if drain.begun.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            None => {
                (StatusCode::SERVICE_UNAVAILABLE, "no certificate is trusted yet: see the log\n")
            }
            Some(end) if end < jiff::Timestamp::now() => {
                (StatusCode::SERVICE_UNAVAILABLE, "certificate expired\n")
            }
            Some(_) => (StatusCode::OK, "ok\n"),
        }
    };
    let metrics = move || async move {
        expiry.set(certificate.expiry().map_or(0, jiff::Timestamp::as_second));
        let mut text = String::new();
        match prometheus_client::encoding::text::encode(&mut text, &registry) {
            Ok(()) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], text)),
            Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
        }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}
