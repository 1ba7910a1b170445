//! Reads Kubernetes objects from YAML or JSON, as people save them.

use std::borrow::Cow;

use anyhow::{Context, bail};
use serde_json::Value;

/// The objects in a file, in order. Lists are opened and empty documents left out.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
    let text = decode(bytes)?;
    // A byte-order mark may begin any document of files that were joined.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let mut objects = Vec::new();
    for document in read(&text)? {
        collect(document, &mut objects)?;
    }
    Ok(objects)
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty for an object that has none.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Empty for anything but a list.
pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn decode(bytes: &[u8]) -> anyhow::Result<Cow<'_, str>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => u16::from_be_bytes,
        _ => {
            return Ok(str::from_utf8(bytes)
                .context("the file is not UTF-8 text: save it as UTF-8")?
                .into());
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    match text {
        Ok(text) if rest.is_empty() && !text.contains('\0') => Ok(text.into()),
        _ => bail!("the file is neither UTF-8 nor UTF-16 text: save it as UTF-8"),
    }
}

fn read(text: &str) -> anyhow::Result<Vec<Value>> {
    // kubectl reads `0644` as octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let yaml = || serde_saphyr::from_str_multiple_with_options::<Value, Vec<_>>(text, options);
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml().context("the file is not valid YAML");
    }
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|error| yaml().map_err(|_| error)).context("the file is not valid JSON")
}

fn collect(mut document: Value, objects: &mut Vec<Value>) -> anyhow::Result<()> {
    let kind = document["kind"].as_str();
    if kind.is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array() {
        return collect(document["items"].take(), objects);
    }
    match document {
        Value::Null => {}
        Value::Array(items) => items.into_iter().try_for_each(|item| collect(item, objects))?,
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
            marked.replace("kind: B", "\u{feff}kind: B").into_bytes(),
            format!("# note\n---\n\n---\n{CLEAN}---\n").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect(),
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
        let cases: [(&[u8], _); 4] = [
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
