//! The layout of `json`: one object in each line, whose top-level numbers are the values.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use regex::{Captures, regex};
use serde_json::value::RawValue;

use super::Layout;
use super::parts::LineFinds;
use super::parts::times::{PrintedTime, leading_time, unix_time};
use crate::lines::TextLine;
use crate::number::{self, NoValue};
use crate::observations::{SkipReason, WantedNames};

/// Skips a line that is no object, and reports one that only begins as an object.
pub struct JsonObjectLayout;

impl Layout for JsonObjectLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        let read = read_object(line.bytes, |name, value| {
            if !name.is_empty() && names.contains(name) {
                let value = number_in(value).map(|number| finds.copy(number));
                // A valid object has its closing brace, so none of its values can have been cut.
                // The place matters only for quoting a value that is no number.
                let find = |_| memchr::memmem::find(line.bytes, name.as_bytes());
                let place = value.as_ref().err().and_then(find).unwrap_or(0);
                finds.add_named(name, value, place..place);
            }
        });
        finds.skip = read.is_err().then_some(SkipReason::BadJson);
        finds.time = read.ok().flatten();
    }
}

/// Gives `take` each top-level member's name and its value as written, if the line is an object,
/// perhaps after a time. The result is the member `timestamp`, or else that time.
pub fn read_object(
    line: &[u8],
    mut take: impl FnMut(&str, &str),
) -> serde_json::Result<Option<PrintedTime>> {
    let (line_time, rest) = leading_time(line).unzip();
    let text = String::from_utf8_lossy(rest.unwrap_or(line).trim_ascii());
    if !text.starts_with('{') {
        return Ok(None);
    }
    let mended;
    let members: IndexMap<String, &RawValue, RandomState> = match serde_json::from_str(&text) {
        Ok(members) => members,
        Err(_) => {
            mended = quote_non_finite(&text);
            serde_json::from_str(&mended)?
        }
    };
    members.iter().for_each(|(name, value)| take(name, value.get()));
    Ok(members.get("timestamp").and_then(|value| time_in(value.get())).or(line_time))
}

/// A time that is written out in a string, or as seconds since 1970.
fn time_in(value: &str) -> Option<PrintedTime> {
    let written = leading_time(value.trim_matches('"').as_bytes()).map(|(time, _)| time);
    let in_seconds = || unix_time(number::parse(number_in(value).ok()?)?);
    written.or_else(|| Some(PrintedTime { time: in_seconds()?, has_zone: true }))
}

/// The number in a JSON value, bare or in a string.
fn number_in(value: &str) -> Result<&str, NoValue> {
    let number = number::read_alone(value.trim_matches('"').as_bytes())?;
    str::from_utf8(number).map_err(|_| NoValue::Text)
}

/// Puts quotes round `NaN` and `Infinity`, which Python writes bare and JSON doesn't allow.
fn quote_non_finite(object: &str) -> String {
    // Strings are matched too, so that the words inside them are left alone.
    let string_or_word = regex!(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#);
    let quoted = |found: &Captures| {
        let is_string = found.get(1).is_some();
        if is_string { found[0].to_owned() } else { format!("\"{}\"", &found[0]) }
    };
    string_or_word.replace_all(object, quoted).into_owned()
}
