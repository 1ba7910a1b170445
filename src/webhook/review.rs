//! The AdmissionReview envelope: bytes to a request, and a decision to bytes.
//!
//! These types stand in for kube's, which send `patch` as an array of numbers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use trialtap_core::text::{clip, printable};

use crate::inject::pod::Text;
use crate::inject::{Decision, MAX_TEXT_BYTES, Verdict};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";
const MAX_DEPTH: usize = 256;
/// Bounds the memory that parsing takes, which for tiny values is many times their text.
const MAX_VALUES: usize = 100_000;
/// Kubernetes asks that warnings stay this short. Events get the whole text.
const MAX_WARNING_BYTES: usize = 120;
pub const MAX_WARNINGS: usize = 16;
pub const MAX_MESSAGE_BYTES: usize = 1024;

/// The body that the API server sends.
#[derive(Deserialize)]
#[serde(
    bound = "'de: 'a, T: Deserialize<'de>",
    rename_all = "camelCase",
    expecting = "a JSON object"
)]
struct AdmissionReview<'a, T> {
    api_version: Text<'a>,
    kind: Text<'a>,
    request: AdmissionRequest<'a, T>,
}

/// What the API server asks about an object of type `T`. It borrows from the body's text.
#[derive(Deserialize)]
#[serde(
    bound = "'de: 'a, T: Deserialize<'de>",
    rename_all = "camelCase",
    expecting = "a JSON object"
)]
pub struct AdmissionRequest<'a, T> {
    pub uid: Text<'a>,
    kind: Option<RequestKind<'a>>,
    sub_resource: Option<Text<'a>>,
    operation: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    pub dry_run: Option<bool>,
    pub object: Option<T>,
}

/// The kind of the request's object. Its group and version are not read.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a group, version and kind")]
struct RequestKind<'a> {
    kind: Text<'a>,
}

/// Why a body can't be answered with a review.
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

/// The body as text, once it is known to be within the limits. Overlong strings are cut in place.
pub fn text(body: &mut [u8]) -> Result<&str, NotAReview> {
    // A short body with few brackets can't pass the limits. Counting them is many times faster than
    // the full check, which has to follow strings.
    let count = |byte| memchr::memchr_iter(byte, body).count();
    if body.len() > MAX_VALUES || count(b'{') + count(b'[') > MAX_DEPTH {
        enforce_limits(body)?;
    }
    Ok(str::from_utf8(body)?)
}

/// Checks the JSON's depth and number of values without parsing it, and cuts overlong strings.
fn enforce_limits(body: &mut [u8]) -> Result<(), NotAReview> {
    let mut depth = 0_usize;
    let mut values = 0;
    // Where the contents of the string that `at` is in begin. `None` outside a string.
    let mut string_start = None;
    let mut at = 0;
    while let Some(byte) = body.get(at) {
        match (byte, string_start) {
            (b'"', None) => string_start = Some(at + 1),
            (b'"', Some(start)) => {
                cut_if_overlong(&mut body[start..=at]);
                string_start = None;
            }
            (b'\\', Some(_)) => at += 1,
            (b'{' | b'[', None) if depth == MAX_DEPTH => return Err(NotAReview::TooDeep),
            (b'{' | b'[', None) => {
                depth += 1;
                values += 1;
            }
            (b'}' | b']', None) => depth = depth.saturating_sub(1),
            (b',', None) => values += 1,
            _ => {}
        }
        at += 1;
    }
    if values > MAX_VALUES { Err(NotAReview::TooManyValues) } else { Ok(()) }
}

/// Overwrites a string that is far too long with one that is just too long, and pads it with
/// spaces. The slice holds the string's contents and its closing quote.
///
/// The parser then neither copies nor quotes megabytes. Nothing is lost: such a string is either
/// denied for its length or never read, and the pod keeps its own, since the reply is a patch.
fn cut_if_overlong(string_and_quote: &mut [u8]) {
    // A string of the allowed length is at its longest when every byte is escaped.
    let longest_allowed = MAX_TEXT_BYTES * r"\u0000".len();
    if string_and_quote.len() > longest_allowed + 1 {
        let (replacement, rest) = string_and_quote.split_at_mut(MAX_TEXT_BYTES + 1);
        replacement.fill(b'x');
        rest.fill(b' ');
        rest[0] = b'"';
    }
}

impl<'a, T: Deserialize<'a>> AdmissionRequest<'a, T> {
    /// Reads the request out of a whole AdmissionReview.
    pub fn parse(text: &'a str) -> Result<Self, NotAReview> {
        let AdmissionReview { api_version, kind, request } =
            serde_json::from_str::<AdmissionReview<T>>(text)?;
        if *api_version != *API_VERSION || *kind != *KIND {
            return Err(NotAReview::Version);
        }
        if (1..=128).contains(&request.uid.len()) { Ok(request) } else { Err(NotAReview::Uid) }
    }

    /// The object, if the request is to create one of this kind.
    pub fn created(&self, kind: &str) -> Result<Option<&T>, NotAReview> {
        let is_create = self.operation.as_deref().is_none_or(|operation| operation == "CREATE");
        let is_of_kind = self.kind.as_ref().is_none_or(|given| *given.kind == *kind);
        let is_whole_object = self.sub_resource.as_deref().is_none_or(str::is_empty);
        if !(is_create && is_of_kind && is_whole_object) {
            return Ok(None);
        }
        self.object.as_ref().map(Some).ok_or(NotAReview::NoObject)
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

/// The AdmissionReview that goes back to the API server.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReviewReply<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: AdmissionResponse<'a>,
}

/// The answer to one [`AdmissionRequest`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionResponse<'a> {
    uid: &'a str,
    allowed: bool,
    audit_annotations: AuditAnnotations,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<DenialStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    /// The JSON Patch, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

/// What the API server adds to its audit log.
#[derive(Serialize)]
struct AuditAnnotations {
    code: &'static str,
}

/// The error that the API server gives to whoever sent a denied object.
#[derive(Serialize)]
struct DenialStatus {
    code: u16,
    message: String,
}

/// Makes a message that may quote a user safe to show: on one line, and within `bytes`.
pub fn display_text(message: &str, bytes: usize) -> String {
    // The first cut bounds the work. The second is needed since escapes lengthen the text.
    clip(&printable(&clip(message, bytes)), bytes).into_owned()
}

/// The JSON body that answers the request `uid`.
pub fn reply(uid: &str, decision: &Decision) -> Vec<u8> {
    let (patch, status) = match &decision.verdict {
        Verdict::Skip(_) => (None, None),
        Verdict::Patch(patch) => (Some(BASE64.encode(patch)), None),
        Verdict::Deny(message) => (
            None,
            Some(DenialStatus { code: 403, message: display_text(message, MAX_MESSAGE_BYTES) }),
        ),
    };
    let warnings = decision.warnings.iter().take(MAX_WARNINGS);
    // The patch is most of a reply, so this is nearly always the only allocation for it.
    let mut json = Vec::with_capacity(patch.as_ref().map_or(0, String::len) + 512);
    let response = AdmissionResponse {
        uid,
        allowed: status.is_none(),
        audit_annotations: AuditAnnotations { code: decision.code.name() },
        status,
        warnings: warnings
            .map(|warning| display_text(&warning.message, MAX_WARNING_BYTES))
            .collect(),
        patch_type: patch.is_some().then_some("JSONPatch"),
        patch,
    };
    let reply = ReviewReply { api_version: API_VERSION, kind: KIND, response };
    serde_json::to_writer(&mut json, &reply)
        .expect("a reply holds only strings, numbers and lists");
    json
}
