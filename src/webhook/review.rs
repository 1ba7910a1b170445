//! The AdmissionReview envelope: bytes to a request, and a decision to bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::inject::pod::Text;
use crate::inject::{Decision, MAX_TEXT_BYTES, Verdict};
use crate::text::{clip, printable};

pub const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";
const MAX_DEPTH: usize = 256;
/// Bounds the memory that parsing takes, which for tiny values is many times their text.
const MAX_VALUES: usize = 100_000;
/// Kubernetes asks that warnings stay this short. Events get the whole text.
const MAX_WARNING_BYTES: usize = 120;
pub const MAX_WARNINGS: usize = 16;
pub const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(
    bound = "'de: 'a, T: Deserialize<'de>",
    rename_all = "camelCase",
    expecting = "a JSON object"
)]
struct Review<'a, T> {
    api_version: Text<'a>,
    kind: Text<'a>,
    request: Request<'a, T>,
}

#[derive(Deserialize)]
#[serde(
    bound = "'de: 'a, T: Deserialize<'de>",
    rename_all = "camelCase",
    expecting = "a JSON object"
)]
pub struct Request<'a, T> {
    pub uid: Text<'a>,
    kind: Option<Kind<'a>>,
    sub_resource: Option<Text<'a>>,
    operation: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    pub dry_run: Option<bool>,
    pub object: Option<T>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a group, version and kind")]
struct Kind<'a> {
    kind: Text<'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotAReview {
    #[error("the body is not UTF-8 text: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("the body is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the body has more than {MAX_VALUES} JSON values")]
    TooManyValues,
    #[error("the body is not an AdmissionReview: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the body must have `apiVersion: {API_VERSION}` and `kind: {KIND}`")]
    Version,
    #[error("the review's `request.uid` must have 1 to 128 bytes")]
    Uid,
    #[error("the review has no `request.object`")]
    NoObject,
}

/// The body as text, once it is known to be within the limits.
pub fn text(body: &mut [u8]) -> Result<&str, NotAReview> {
    // Counting is many times faster than following strings, and it clears most bodies.
    let count = |byte| memchr::memchr_iter(byte, body).count();
    if body.len() > MAX_VALUES || count(b'{') + count(b'[') > MAX_DEPTH {
        bound(body)?;
    }
    Ok(str::from_utf8(body)?.trim_start_matches('\u{feff}'))
}

fn bound(body: &mut [u8]) -> Result<(), NotAReview> {
    let (mut depth, mut values, mut string_start, mut at) = (0_usize, 0, None, 0);
    while let Some(byte) = body.get(at) {
        match (byte, string_start) {
            (b'"', None) => string_start = Some(at + 1),
            (b'"', Some(start)) => {
                shorten(&mut body[start..=at]);
                string_start = None;
            }
            (b'\\', Some(_)) => at += 1,
            (b'{' | b'[', None) if depth == MAX_DEPTH => return Err(NotAReview::TooDeep),
            (b'{' | b'[', None) => (depth, values) = (depth + 1, values + 1),
            (b'}' | b']', None) => depth = depth.saturating_sub(1),
            (b',', None) => values += 1,
            _ => {}
        }
        at += 1;
    }
    if values > MAX_VALUES { Err(NotAReview::TooManyValues) } else { Ok(()) }
}

/// Puts a stand-in that is just too long in place of a string that is far too long, so that the parser neither copies
/// nor quotes megabytes. Such a string is either denied for its length or never read, and the pod keeps its own.
fn shorten(string_and_quote: &mut [u8]) {
    if string_and_quote.len() > MAX_TEXT_BYTES * r"\u0000".len() + 1 {
        let (stand_in, rest) = string_and_quote.split_at_mut(MAX_TEXT_BYTES + 1);
        stand_in.fill(b'x');
        rest.fill(b' ');
        rest[0] = b'"';
    }
}

impl<'a, T: Deserialize<'a>> Request<'a, T> {
    pub fn parse(text: &'a str) -> Result<Self, NotAReview> {
        let Review { api_version, kind, request } = serde_json::from_str::<Review<T>>(text)?;
        if *api_version != *API_VERSION || *kind != *KIND {
            return Err(NotAReview::Version);
        }
        if (1..=128).contains(&request.uid.len()) { Ok(request) } else { Err(NotAReview::Uid) }
    }

    /// The object, if the request is to create one of this kind.
    pub fn created(&self, kind: &str) -> Result<Option<&T>, NotAReview> {
        let creates = self.operation.as_deref().is_none_or(|operation| operation == "CREATE")
            && self.kind.as_ref().is_none_or(|given| *given.kind == *kind)
            && self.sub_resource.as_deref().is_none_or(str::is_empty);
        creates.then(|| self.object.as_ref().ok_or(NotAReview::NoObject)).transpose()
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    audit_annotations: Audit,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    /// The JSON Patch, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize)]
struct Audit {
    code: &'static str,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

/// A message that may quote a user, on one line and within `bytes`.
pub fn shown(message: &str, bytes: usize) -> String {
    clip(&printable(&clip(message, bytes)), bytes).into_owned()
}

pub fn reply(uid: &str, decision: &Decision) -> Vec<u8> {
    let (patch, status) = match &decision.verdict {
        Verdict::Skip(_) => (None, None),
        Verdict::Patch(patch) => (Some(BASE64.encode(patch)), None),
        Verdict::Deny(message) => {
            (None, Some(Status { code: 403, message: shown(message, MAX_MESSAGE_BYTES) }))
        }
    };
    let warnings = decision.warnings.iter().take(MAX_WARNINGS);
    // The patch is most of a reply, so this is nearly always the only allocation for it.
    let mut json = Vec::with_capacity(patch.as_ref().map_or(0, String::len) + 512);
    let response = Response {
        uid,
        allowed: status.is_none(),
        audit_annotations: Audit { code: decision.code.name() },
        status,
        warnings: warnings.map(|warning| shown(&warning.message, MAX_WARNING_BYTES)).collect(),
        patch_type: patch.is_some().then_some("JSONPatch"),
        patch,
    };
    let reply = Reply { api_version: API_VERSION, kind: KIND, response };
    serde_json::to_writer(&mut json, &reply)
        .expect("a reply holds only strings, numbers and lists");
    json
}
