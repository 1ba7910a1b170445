//! One JSON call to a tracking server.

use std::io::Read;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, RETRY_AFTER};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::ServerAccess;
use super::error::MlflowError;
use crate::outbound;

/// A busy server takes seconds for a batch. To give up early would only add the same batch again.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest answers are a page of history, and a page of runs with all their metrics.
const MAX_ANSWER_BYTES: u64 = 4 << 20;
const WORKSPACE_HEADER: HeaderName = HeaderName::from_static("x-mlflow-workspace");
/// The top-level fields of MLflow's answers to the calls in `api`.
const ANSWER_FIELDS: &[&str] = &[
    "experiment",
    "experiment_id",
    "experiments",
    "metrics",
    "next_page_token",
    "run",
    "run_info",
    "runs",
];

pub struct MlflowClient {
    pub access: ServerAccess,
    http: Client,
    headers: HeaderMap,
}

impl MlflowClient {
    /// Makes no call yet. An error has the cause.
    pub fn new(access: ServerAccess) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, text, variable) in [
            (AUTHORIZATION, &access.authorization, "MLFLOW_TRACKING_TOKEN"),
            (WORKSPACE_HEADER, &access.workspace, "MLFLOW_WORKSPACE"),
        ] {
            let Some(text) = text else { continue };
            let value = outbound::secret_header(text)
                .ok_or_else(|| format!("{variable} must be one line of plain characters"))?;
            headers.insert(name, value);
        }
        Ok(Self { http: outbound::client(&access.tls, CALL_TIMEOUT)?, headers, access })
    }

    pub(super) fn get<T: DeserializeOwned>(
        &self,
        call: &str,
        query: &[(&str, &str)],
    ) -> Result<T, MlflowError> {
        let mut encoder = url::form_urlencoded::Serializer::new(String::new());
        let query = encoder.extend_pairs(query).finish();
        self.send(self.http.get(format!("{}?{query}", self.address_of(call))))
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        call: &str,
        body: &impl Serialize,
    ) -> Result<T, MlflowError> {
        let json = serde_json::to_vec(body).expect("a call holds only strings, numbers and lists");
        let request = self.http.post(self.address_of(call));
        self.send(request.header(CONTENT_TYPE, "application/json").body(json))
    }

    fn address_of(&self, call: &str) -> String {
        format!("{}/api/2.0/mlflow/{call}", self.access.url)
    }

    fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, MlflowError> {
        let unanswered = |cause: String| MlflowError::unanswered(&self.access, &cause);
        let sent = request.headers(self.headers.clone()).send();
        let response = sent.map_err(|error| unanswered(outbound::root_cause(error)))?;
        let status = response.status();
        let asked_seconds =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        let read = response.take(MAX_ANSWER_BYTES).read_to_end(&mut body);
        read.map_err(|_| unanswered("its answer was cut off".to_owned()))?;

        if status != StatusCode::OK {
            let error =
                MlflowError::answered(&self.access, status, &String::from_utf8_lossy(&body));
            return Err(MlflowError {
                asked_pause: asked_seconds.map(Duration::from_secs),
                ..error
            });
        }
        serde_json::from_slice(&body)
            .ok()
            .filter(|_| outbound::is_own_answer(&body, ANSWER_FIELDS))
            .ok_or_else(|| MlflowError::foreign(&self.access, &String::from_utf8_lossy(&body)))
    }
}
