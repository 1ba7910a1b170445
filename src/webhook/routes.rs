//! `POST /mutate-pod` and `/mutate-job`, with their limits, log lines and metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::time::Instant;

use super::admit::{Admission, Admitter, Route};
use super::review::{self, MAX_MESSAGE_BYTES};
use super::server::{LARGE_BODY_BYTES, Seat, Upload};
use crate::text::clip;

const MAX_BODY_BYTES: usize = 8 << 20;

struct Service {
    admitter: Admitter,
    admissions: Family<Outcome, Counter>,
    warnings: Family<[(&'static str, &'static str); 1], Counter>,
    duration: Histogram,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    route: &'static str,
    decision: &'static str,
    code: &'static str,
}

/// A request that gets no review in reply.
struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

pub fn router(admitter: Admitter, registry: &mut Registry) -> Router {
    let service = Service {
        admitter,
        admissions: Family::default(),
        warnings: Family::default(),
        duration: Histogram::new(exponential_buckets(0.0001, 4.0, 10)),
    };
    registry.register(
        "trialtap_admissions",
        "Answers to admission requests",
        service.admissions.clone(),
    );
    registry.register(
        "trialtap_admission_warnings",
        "Warnings given with those answers",
        service.warnings.clone(),
    );
    let help = "Time from a request's headers to its answer";
    registry.register_with_unit(
        "trialtap_admission_duration",
        help,
        Unit::Seconds,
        service.duration.clone(),
    );
    Router::new()
        .route("/mutate-pod", post(|State(service), request| handle(service, Route::Pod, request)))
        .route("/mutate-job", post(|State(service), request| handle(service, Route::Job, request)))
        .fallback(async || {
            (StatusCode::NOT_FOUND, "POST an AdmissionReview to /mutate-pod or /mutate-job\n")
        })
        .with_state(Arc::new(service))
}

async fn handle(service: Arc<Service>, route: Route, request: Request) -> Response {
    let start = Instant::now();
    let deadline = start + time_allowed(request.uri());
    let answer = contain_panic(service.answer(route, request, deadline)).await;
    let route = if route == Route::Pod { "pod" } else { "job" };
    let response = match answer {
        Ok(admission) => {
            service.record(route, &admission);
            let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
            (json, Body::from(review::reply(&admission.uid, &admission.decision))).into_response()
        }
        Err(Refusal { status, code, message }) => {
            service.admissions.get_or_create(&Outcome { route, decision: "error", code }).inc();
            tracing::warn!(route, decision = "error", code, status = status.as_u16(), "admission");
            (status, review::shown(&message, MAX_MESSAGE_BYTES) + "\n").into_response()
        }
    };
    service.duration.observe(start.elapsed().as_secs_f64());
    response
}

/// Four fifths of the time that the API server says it will wait, so that a denial with its cause still arrives.
fn time_allowed(uri: &Uri) -> Duration {
    let given =
        uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
    let seconds =
        given.and_then(|timeout| timeout.strip_suffix('s')?.parse().ok()).unwrap_or(10_u64);
    Duration::from_millis(seconds.clamp(1, 30) * 800)
}

/// Gathers the body in one allocation, so that a large one is not held twice. A large one comes with its turn, which it
/// takes only once that much has really arrived.
async fn read(request: Request) -> Result<(Vec<u8>, Option<Seat>), Refusal> {
    let (head, mut body) = request.into_parts();
    let (upload, mut turn) = (head.extensions.get::<Upload>(), None);
    let fit = |length: usize| match length {
        ..=MAX_BODY_BYTES => Ok(length),
        _ => Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            "the body is over the limit of 8 MiB",
        )),
    };
    let declared = fit(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    // A client that asks before it sends a large body is told to go on when it has its turn.
    if let Some(upload) =
        upload.filter(|_| declared > LARGE_BODY_BYTES && head.headers.contains_key(header::EXPECT))
    {
        turn = Some(upload.large_body_turn().await);
    }
    let mut bytes = Vec::with_capacity(declared.min(LARGE_BODY_BYTES));
    while let Some(frame) = body.frame().await {
        let frame = frame
            .map_err(|error| Refusal::not_a_review(format!("the body was cut short: {error}")))?;
        if let Some(data) = frame.data_ref() {
            if fit(bytes.len() + data.len())? > LARGE_BODY_BYTES {
                if let Some(upload) = upload.filter(|_| turn.is_none()) {
                    turn = Some(upload.large_body_turn().await);
                }
                bytes.reserve(declared.saturating_sub(bytes.len()));
            }
            bytes.extend_from_slice(data);
        }
    }
    upload.inspect(|upload| upload.finish());
    Ok((bytes, turn))
}

async fn contain_panic<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let message = "trialtap failed on this request: please report it";
    let caught = std::panic::AssertUnwindSafe(work).catch_unwind().await;
    caught
        .unwrap_or_else(|_| Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "panic", message)))
}

impl Refusal {
    fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    fn not_a_review(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "not_a_review", cause)
    }
}

impl Service {
    async fn answer(
        &self,
        route: Route,
        request: Request,
        deadline: Instant,
    ) -> Result<Admission, Refusal> {
        let (mut body, _turn) = read(request).await?;
        self.admitter.admit(route, &mut body, deadline).await.map_err(Refusal::not_a_review)
    }

    /// Only names and codes are logged: messages may quote the pod.
    fn record(&self, route: &'static str, admission: &Admission) {
        let (decision, code) = (admission.decision.verdict.name(), admission.decision.code.name());
        self.admissions.get_or_create(&Outcome { route, decision, code }).inc();
        let warnings = admission.decision.warnings.iter().take(review::MAX_WARNINGS);
        let warnings: Vec<_> = warnings.map(|warning| warning.code.name()).collect();
        for &code in &warnings {
            self.warnings.get_or_create(&[("code", code)]).inc();
        }
        tracing::info!(
            uid = admission.uid,
            route,
            namespace = &*clip(&admission.namespace, 63),
            name = &*clip(&admission.name, 253),
            decision,
            code,
            warnings = (!warnings.is_empty()).then(|| warnings.join(",")),
            "admission"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_500_that_does_not_repeat_its_message() {
        let refusal = contain_panic::<()>(async { panic!("hunter2") }).await.unwrap_err();
        assert_eq!((refusal.status, refusal.code), (StatusCode::INTERNAL_SERVER_ERROR, "panic"));
        assert!(!refusal.message.contains("hunter2"));
    }

    #[test]
    fn the_deadline_is_inside_that_of_the_api_server() {
        for (uri, millis) in [
            ("/?timeout=5s", 4000),
            ("/", 8000),
            ("/?a=b&timeout=999s", 24_000),
            ("/?timeout=x", 8000),
        ] {
            assert_eq!(time_allowed(&uri.parse().unwrap()), Duration::from_millis(millis), "{uri}");
        }
    }
}
