//! Why a call to MLflow failed, with the fix where one is known.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use trialtap_core::spec::Host;
use trialtap_core::text::clip;

use super::access::ServerAccess;

const MAX_QUOTED_BYTES: usize = 300;
const SHORT_PAUSE: Duration = Duration::from_secs(1);
const LONG_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub type Result<T, E = MlflowError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct MlflowError {
    pub class: ErrorClass,
    /// It holds no credentials.
    pub message: String,
    /// The pause that the server asked for, with `Retry-After`.
    pub asked_pause: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorClass {
    /// No answer came. The server may have carried the call out all the same.
    Unreachable,
    /// The server, or a proxy in front of it, is overloaded or broken.
    Unavailable,
    /// The server wants other credentials.
    Unauthorized,
    /// The server will not store what this call holds, and may store something else.
    Invalid,
    AlreadyExists,
    /// MLflow itself says that it has no such run or experiment.
    NotFound,
    /// Someone has to change a setting first.
    Misconfigured,
}

/// The body of an error from MLflow. Its host check, its login and proxies answer with plain text.
#[derive(Default, Deserialize)]
struct ErrorBody {
    error_code: String,
    /// GitLab's server may leave it out.
    message: Option<String>,
}

impl MlflowError {
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), asked_pause: None }
    }

    /// Whether the same call may succeed with no change by anyone.
    pub fn is_transient(&self) -> bool {
        matches!(self.class, ErrorClass::Unreachable | ErrorClass::Unavailable)
    }

    /// How long to wait before the next try.
    pub fn pause(&self) -> Duration {
        let usual = if self.is_transient() { SHORT_PAUSE } else { LONG_PAUSE };
        self.asked_pause.map_or(usual, |asked| asked.clamp(SHORT_PAUSE, LONGEST_PAUSE))
    }

    /// A call that got no answer. `cause` is in the words of the system or of TLS.
    pub(super) fn unanswered(access: &ServerAccess, cause: &str) -> Self {
        let ServerAccess { url, place_of_variables: place, .. } = access;
        let fix = if cause.contains("CaUsedAsEndEntity") {
            "Its certificate is marked as that of a CA: give it one with CA:FALSE".to_owned()
        } else if cause.contains("invalid peer certificate") {
            format!("For a private CA, set MLFLOW_TRACKING_SERVER_CERT_PATH {place}")
        } else if cause.contains("corrupt message") {
            "It does not speak TLS: write http:// in its address".to_owned()
        } else if access.host == Host::Pod && url.is_loopback() {
            "In a pod that address is the pod itself: use the name of MLflow's Service".to_owned()
        } else {
            "Check the address, and that the server runs".to_owned()
        };
        Self::new(ErrorClass::Unreachable, format!("{url} can't be reached: {cause}. {fix}"))
    }

    /// A call that got the status 200 from something other than MLflow, such as a login page.
    pub(super) fn foreign(access: &ServerAccess, body: &str) -> Self {
        let message = format!(
            "{} did not answer as MLflow does{}. Check that this is the address of a tracking \
             server, and not of a page to log in on",
            access.url,
            quoted(&error_in(body), &access.secrets)
        );
        Self::new(ErrorClass::Misconfigured, message)
    }

    /// A call that got an answer other than the one it asked for.
    pub(super) fn answered(access: &ServerAccess, status: StatusCode, body: &str) -> Self {
        let ServerAccess { url, place_of_variables: place, .. } = access;
        let ErrorBody { error_code, message } = serde_json::from_str(body).unwrap_or_default();
        let is_from_mlflow = !error_code.is_empty();
        let (class, fix) = match (status.as_u16(), error_code.as_str()) {
            (_, "RESOURCE_ALREADY_EXISTS") => (ErrorClass::AlreadyExists, String::new()),
            (_, "RESOURCE_DOES_NOT_EXIST") => (ErrorClass::NotFound, String::new()),
            (_, "FEATURE_DISABLED") => (
                ErrorClass::Misconfigured,
                format!("Remove MLFLOW_WORKSPACE {place}, or give the server --enable-workspaces"),
            ),
            (403, _) if body.contains("Invalid Host header") => (
                ErrorClass::Misconfigured,
                format!(
                    "Add {} to the server's --allowed-hosts, which replaces its default list",
                    url.as_url().authority()
                ),
            ),
            (401, _) if access.authorization.is_none() => (
                ErrorClass::Unauthorized,
                format!(
                    "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or \
                     MLFLOW_TRACKING_TOKEN, {place}"
                ),
            ),
            (401, _) => (ErrorClass::Unauthorized, format!("Check the credentials {place}")),
            (403, _) => (
                ErrorClass::Unauthorized,
                "Let this user edit the experiment, or set another `mlflow-experiment`".into(),
            ),
            (408 | 429 | 500.., _) => (ErrorClass::Unavailable, "See the server's log".into()),
            (413, _) => (ErrorClass::Invalid, String::new()),
            (400, _) if is_from_mlflow => (ErrorClass::Invalid, String::new()),
            (300..400, _) => (
                ErrorClass::Misconfigured,
                "A redirect is not followed: give the address that it leads to, or a token if that \
                 is a page to log in on"
                    .into(),
            ),
            _ => (
                ErrorClass::Misconfigured,
                "Check that this is the address of an MLflow tracking server".into(),
            ),
        };
        let said = quoted(message.as_deref().unwrap_or(body), &access.secrets);
        let fix = if fix.is_empty() { fix } else { format!(". {fix}") };
        Self::new(class, format!("{url} answered {}{said}{fix}", status.as_u16()))
    }
}

/// What an answer in JSON says of an error. The rest is not quoted, since it may be others' runs.
fn error_in(body: &str) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct GatewayError {
        error: Value,
        message: Value,
    }
    let GatewayError { error, message } = serde_json::from_str(body).unwrap_or_default();
    let said = [&message, &error["message"], &error].into_iter().find_map(Value::as_str);
    said.unwrap_or_default().to_owned()
}

/// The first line of what a server said, without any credentials that it has echoed.
fn quoted(text: &str, secrets: &[String]) -> String {
    let masked = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
    match masked.trim().lines().next() {
        Some(line) if !line.starts_with('<') => {
            format!(" ({})", clip(line.trim_end_matches('.'), MAX_QUOTED_BYTES))
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, body: &str) -> MlflowError {
        let mut access = ServerAccess::anonymous("http://mlflow:5000".parse().unwrap());
        access.secrets.push("hunter2".into());
        MlflowError::answered(&access, StatusCode::from_u16(status).unwrap(), body)
    }

    #[test]
    fn only_mlflow_itself_can_say_that_a_run_is_gone_or_an_entry_is_bad() {
        let gone = r#"{"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no run"}"#;
        assert_eq!(error(404, gone).class, ErrorClass::NotFound);
        assert_eq!(error(404, "default backend - 404").class, ErrorClass::Misconfigured);
        assert_eq!(
            error(400, "<html>plain HTTP to an HTTPS port").class,
            ErrorClass::Misconfigured
        );
    }

    #[test]
    fn credentials_that_a_server_echoes_are_masked() {
        let message = error(502, "no route for Bearer hunter2\nmore").message;
        assert_eq!(
            message,
            "http://mlflow:5000 answered 502 (no route for Bearer ***). See the server's log"
        );
    }
}
