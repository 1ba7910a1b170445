//! Settings in a manifest that the webhook would never see, since they don't make a pod ask.

use serde_json::Value;

use super::templates::{self, Template, dotted};
use super::{Code, INJECT_LABEL, Note};
use crate::spec::names::PREFIX;
use crate::text::clip;

const FIELDS: [&str; 2] = ["labels", "annotations"];

pub fn find(document: &Value) -> Vec<Note> {
    let templates = templates::find(document);
    let mut messages: Vec<_> = templates.iter().filter_map(almost_asks).collect();
    // A workload may repeat what a template has: the API server itself copies labels up to a Job.
    let is_set = |key: &str| {
        templates
            .iter()
            .any(|at| FIELDS.iter().any(|field| !at.pod["metadata"][field][key].is_null()))
    };
    for Template { pointer, .. } in &templates {
        for above in pointer.match_indices('/').map(|(end, _)| &pointer[..end]) {
            for field in FIELDS {
                let from = format!("{above}/metadata/{field}");
                let keys = document
                    .pointer(&from)
                    .and_then(Value::as_object)
                    .into_iter()
                    .flat_map(|map| map.keys());
                for key in keys.filter(|key| key.starts_with(PREFIX) && !is_set(key)) {
                    let field = if key == INJECT_LABEL { "labels" } else { "annotations" };
                    let (key, from, to) = (clip(key, 63), dotted(&from), dotted(pointer));
                    messages.push(format!(
                        "{key} doesn't reach the pods: move it from {from} to {to}.metadata.{field}"
                    ));
                }
            }
        }
    }
    messages.into_iter().map(|message| Code::MisplacedSetting.with(message)).collect()
}

fn almost_asks(Template { pointer, pod }: &Template) -> Option<String> {
    let at = dotted(&format!("{pointer}/metadata"));
    match FIELDS.map(|field| &pod["metadata"][field][INJECT_LABEL]) {
        [Value::String(value), _] if value != "true" && !value.eq_ignore_ascii_case("false") => {
            Some(format!(
                r#"{INJECT_LABEL} in {at}.labels is "{}": write exactly "true""#,
                clip(value, 63)
            ))
        }
        [Value::Null, annotation] if !annotation.is_null() => Some(format!(
            "{INJECT_LABEL} works only as a label: move it from {at}.annotations to {at}.labels"
        )),
        _ => None,
    }
}
