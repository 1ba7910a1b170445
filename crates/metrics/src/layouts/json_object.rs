//! The layout of `json`: one object in each line, whose top-level numbers are the values.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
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
        let object = match JsonObjectLine::parse(line.bytes) {
            Some(Ok(object)) => object,
            Some(Err(_)) => return finds.skip = Some(SkipReason::BadJson),
            None => return,
        };
        finds.time = object.time;
        // This can't fail, since `parse` has been through the same text.
        let _ = visit_members(&object.object, |name, value| {
            if name.is_empty() || !names.contains(name) {
                return;
            }
            let value = number_in(value);
            // A valid object has its closing brace, so none of its values can have been cut. The
            // place matters only for quoting a value that is no number.
            let place = match value {
                Ok(_) => 0,
                Err(_) => memchr::memmem::find(line.bytes, name.as_bytes()).unwrap_or(0),
            };
            let value = value.map(|number| finds.copy(number));
            finds.add_named(name, value, place..place);
        });
    }
}

/// A line that holds one valid object. Its numbers keep the text that they were printed with.
pub struct JsonObjectLine<'a> {
    object: Cow<'a, str>,
    pub time: Option<PrintedTime>,
}

impl<'a> JsonObjectLine<'a> {
    /// `None` if the line doesn't begin as an object, perhaps after a time. An error if it begins
    /// as one but isn't valid.
    pub fn parse(line: &'a [u8]) -> Option<Result<Self, serde_json::Error>> {
        let (line_time, rest) = match leading_time(line) {
            Some((time, rest)) => (Some(time), rest.trim_ascii()),
            None => (None, line.trim_ascii()),
        };
        rest.starts_with(b"{").then(|| Self::parse_object(String::from_utf8_lossy(rest), line_time))
    }

    fn parse_object(
        mut object: Cow<'a, str>,
        line_time: Option<PrintedTime>,
    ) -> Result<Self, serde_json::Error> {
        let time = match time_of(&object) {
            Ok(found) => found,
            Err(_) => {
                object = Cow::Owned(quote_non_finite(&object));
                time_of(&object)?
            }
        };
        Ok(Self { object, time: time.or(line_time) })
    }
}

/// The member `timestamp`: written out in a string, or as seconds since 1970.
fn time_of(object: &str) -> Result<Option<PrintedTime>, serde_json::Error> {
    let in_seconds = |value: &str| unix_time(number::parse(number_in(value).ok()?)?);
    let mut time = None;
    visit_members(object, |name, value| {
        if name == "timestamp" {
            let written = leading_time(value.trim_matches('"').as_bytes()).map(|(time, _)| time);
            time = written.or(in_seconds(value).map(|time| PrintedTime { time, has_zone: true }));
        }
    })?;
    Ok(time)
}

/// The number in a JSON value, bare or in a string.
fn number_in(value: &str) -> Result<&str, NoValue> {
    let number = number::read_alone(value.trim_matches('"').as_bytes())?;
    str::from_utf8(number).map_err(|_| NoValue::Text)
}

/// Puts quotes round `NaN` and `Infinity`, which Python writes bare and JSON doesn't allow.
fn quote_non_finite(object: &str) -> String {
    // Strings are matched too, so that the words inside them are left alone.
    static STRING_OR_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    let quoted = |found: &Captures| {
        let is_string = found.get(1).is_some();
        if is_string { found[0].to_owned() } else { format!("\"{}\"", &found[0]) }
    };
    STRING_OR_WORD.replace_all(object, quoted).into_owned()
}

/// Gives each top-level member's name, and its value as written.
fn visit_members(object: &str, take: impl FnMut(&str, &str)) -> Result<(), serde_json::Error> {
    let mut deserializer = serde_json::Deserializer::from_str(object);
    deserializer.deserialize_map(MemberVisitor(take))?;
    deserializer.end()
}

/// Calls its function for each member of an object, and builds nothing.
struct MemberVisitor<F>(F);

/// A member's name, which is copied only if it has escapes.
#[derive(Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, F: FnMut(&str, &str)> Visitor<'de> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((MemberName(name), value)) = map.next_entry::<MemberName, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }
}
