//! Reads Kubernetes objects from YAML or JSON, as people save them.
//!
//! [`parse`] turns a file into JSON values. [`text`], [`name`] and [`items`] read such a value
//! where a missing field is as good as an empty one.

use std::io::Read;

use anyhow::{Context, anyhow, bail};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use trialtap_core::text::decoded;

/// These bound the memory and the stack that YAML can take. Its aliases let a small file stand for
/// a huge one.
const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 10_000_000;
const MAX_ALIASED_VALUES: usize = 1_000_000;
const MAX_TEXT_MIB: usize = 256;

/// The objects in a file, in order. Lists are opened, and empty documents are left out.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
    let mut text = String::new();
    let is_utf8 = decoded(bytes).read_to_string(&mut text).is_ok();
    // Neither YAML nor JSON allows NUL, so that is a sign of another encoding too.
    if !is_utf8 || text.contains('\0') {
        bail!("the file is not UTF-8 text: save it as UTF-8");
    }
    let mut objects = Vec::new();
    for document in parse_documents(&text)? {
        collect_objects(document, &mut objects)?;
    }
    Ok(objects)
}

/// The string in `value`, or an empty one if it holds anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The object's `metadata.name`, or an empty string if it has none.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The items of `list`, or none if it is no list.
pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Text that begins as JSON may be several JSON values in a row, or YAML after all.
fn parse_documents(text: &str) -> anyhow::Result<Vec<Value>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return parse_yaml(text).map_err(|error| {
            over_limit(&error)
                .unwrap_or_else(|| anyhow!(error).context("the file is not valid YAML"))
        });
    }
    match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => Ok(documents),
        Err(json_error) => match parse_yaml(text).map_err(|error| over_limit(&error)) {
            Ok(documents) => Ok(documents),
            Err(Some(limit)) => Err(limit),
            Err(None) => Err(json_error).context("the file is not valid JSON"),
        },
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Value>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // kubectl reads `0644` as octal.
        legacy_octal_numbers: true,
        with_snippet: false,
        emit_comments: false,
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MAX_ALIASED_VALUES,
            max_replay_stack_depth: MAX_DEPTH,
        },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_events: MAX_VALUES,
            max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
            // The limits above bound all of these.
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
}

/// The error for a file that may be valid, but is over a limit. None for any other error.
fn over_limit(error: &serde_saphyr::Error) -> Option<anyhow::Error> {
    use BudgetBreach::{Depth, Nodes, RecordedAnchorBytes, RecordedAnchorEvents, ScalarBytes};
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget};
    let (limit, fix) = match error {
        AliasError { error, .. } => return over_limit(error),
        AliasReplayLimitExceeded { .. } => {
            (format!("{MAX_ALIASED_VALUES} values that aliases repeat"), "use fewer aliases")
        }
        Budget { breach: Depth { .. }, .. } => (format!("{MAX_DEPTH} levels"), "nest it less"),
        Budget { breach: Nodes { .. } | RecordedAnchorEvents { .. }, .. } => {
            (format!("{MAX_VALUES} keys and values"), "split it")
        }
        Budget { breach: ScalarBytes { .. } | RecordedAnchorBytes { .. }, .. } => {
            (format!("{MAX_TEXT_MIB} MiB of text"), "split it")
        }
        _ => return None,
    };
    Some(anyhow!("the file is over the limit of {limit}: {fix}"))
}

/// Adds the document to `objects`, or its items if it is a list.
fn collect_objects(mut document: Value, objects: &mut Vec<Value>) -> anyhow::Result<()> {
    let kind = document["kind"].as_str();
    if kind.is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array() {
        return collect_objects(document["items"].take(), objects);
    }
    match document {
        Value::Null => {}
        Value::Array(items) => {
            for item in items {
                collect_objects(item, objects)?;
            }
        }
        _ if kind.is_some() => objects.push(document),
        _ => bail!(
            "document {} has no `kind`: give Kubernetes objects, as YAML or JSON",
            objects.len() + 1
        ),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "kind: A\nmode: 0644\nscript: |\n  é\n  b\n---\nkind: B\n";

    #[test]
    fn every_way_of_saving_gives_the_same_objects() {
        let expected = json!([{"kind": "A", "mode": 420, "script": "é\nb\n"}, {"kind": "B"}]);
        let marked = format!("\u{feff}{CLEAN}");
        let files = [
            CLEAN.into(),
            CLEAN.replace('\n', "\r\n").into_bytes(),
            marked.clone().into_bytes(),
            format!("# note\n---\n\n---\n{CLEAN}---\n").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            format!("{}\n{}", expected[0], expected[1]).into_bytes(),
            format!("{}\n---\n{}", expected[0], expected[1]).into_bytes(),
            json!({"kind": "List", "items": expected}).to_string().into_bytes(),
        ];
        for file in files {
            assert_eq!(
                json!(parse(&file).unwrap()),
                expected,
                "{}",
                String::from_utf8_lossy(&file)
            );
        }
    }

    #[test]
    fn errors_name_the_cause() {
        let cases: [(&[u8], _); 6] = [
            ("kind: A\n---\n\u{feff}kind: B".as_bytes(), "BOM must not appear inside a document"),
            (b"\0k\0i\0n\0d\0:\0 \0A", "save it as UTF-8"),
            (b"kind: caf\xe9", "UTF-8"),
            (b"kind: A\n---\njust words", "document 2 has no `kind`"),
            (b"{\"kind\": ", "not valid JSON"),
            (b"kind: A\nkind: B", "line 2"),
        ];
        for (file, cause) in cases {
            let error = format!("{:#}", parse(file).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
