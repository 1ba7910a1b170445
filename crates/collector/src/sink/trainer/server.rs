//! Trainer's status server, reached by the variables that Trainer gives a training container.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;
use trialtap_core::spec::names::{
    TRAINER_CA_VARIABLE, TRAINER_TOKEN_VARIABLE, TRAINER_URL_VARIABLE,
};
use trialtap_core::text::clip;

use crate::attempt::pod_variable;
use crate::outbound::{self, TlsFiles};

pub const POST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const MAX_QUOTED_BYTES: usize = 300;

#[derive(Default)]
pub struct StatusServer {
    /// The client, with the files that it was made from.
    client: Option<(Client, TlsFiles)>,
}

pub struct PostError {
    pub cause: String,
    /// Whether the same post may succeed with no change by anyone.
    pub is_transient: bool,
}

impl From<String> for PostError {
    fn from(cause: String) -> Self {
        Self { cause, is_transient: false }
    }
}

impl StatusServer {
    /// The token and the CA are read for each post, since both are replaced while a pod runs.
    pub fn post(&mut self, body: String) -> Result<(), PostError> {
        let url = variable(TRAINER_URL_VARIABLE)?;
        let token = file(TRAINER_TOKEN_VARIABLE)?;
        let bearer = format!("Bearer {}", String::from_utf8_lossy(&token).trim());
        let bearer = outbound::secret_header(&bearer).ok_or_else(|| {
            format!("the file that {TRAINER_TOKEN_VARIABLE} names holds no token")
        })?;
        let tls = TlsFiles { authorities: Some(file(TRAINER_CA_VARIABLE)?), ..TlsFiles::default() };
        let client = match self.client.take() {
            Some((client, made_from)) if made_from == tls => client,
            _ => outbound::client(&tls, POST_TIMEOUT)?,
        };
        let request = client.post(url).header(AUTHORIZATION, bearer);
        let sent = request.header(CONTENT_TYPE, "application/json").body(body).send();
        self.client = Some((client, tls));
        match sent {
            Ok(response) if response.status().is_success() => confirmation(response),
            Ok(response) => Err(refusal(response)),
            Err(error) => {
                let cause = outbound::root_cause(error);
                let cause = format!("Trainer's status server can't be reached: {cause}");
                Err(PostError { cause, is_transient: true })
            }
        }
    }
}

/// A gateway in front of Trainer may answer with a good status, though nothing was stored.
fn confirmation(response: Response) -> Result<(), PostError> {
    let mut body = Vec::new();
    // Trainer sends the post back, which may itself be as long as the limit.
    let is_whole = response.take(2 * MAX_ANSWER_BYTES).read_to_end(&mut body).is_ok();
    if is_whole && outbound::is_own_answer(&body, &["trainerStatus"]) {
        return Ok(());
    }
    let cause = format!("the server at {TRAINER_URL_VARIABLE} did not answer as Trainer does");
    Err(PostError { cause, is_transient: !is_whole })
}

/// Trainer words an error as a Kubernetes Status.
fn refusal(response: Response) -> PostError {
    let status = response.status();
    let answer: Value =
        serde_json::from_reader(response.take(MAX_ANSWER_BYTES)).unwrap_or_default();
    let message = answer["message"].as_str().or(status.canonical_reason()).unwrap_or_default();
    let cause = format!(
        "Trainer's status server answered {} ({})",
        status.as_u16(),
        clip(message, MAX_QUOTED_BYTES)
    );
    PostError { cause, is_transient: status.is_server_error() || status.as_u16() == 429 }
}

fn variable(name: &str) -> Result<String, String> {
    pod_variable(name).ok_or_else(|| {
        format!(
            "{name} is not set. Trainer 2.2 and later set it in a TrainJob's pods, once the \
             feature gate TrainJobStatus is on"
        )
    })
}

fn file(name: &str) -> Result<Vec<u8>, String> {
    std::fs::read(variable(name)?)
        .map_err(|error| format!("the file that {name} names can't be read: {error}"))
}
