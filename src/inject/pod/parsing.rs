//! What keeps the parsing of a pod cheap, and its errors readable.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use trialtap_core::text::clip;

/// A string that is borrowed from the JSON unless it has escapes. This wraps `Cow`, because serde
/// always copies a bare `Cow` that is inside a list or an `Option`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Reads an object from JSON. An error names the field by its path, and not by line and column,
/// since the user never wrote this JSON.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    // Tracking the path costs time, so it is done only in a second pass, after a failure.
    serde_json::from_str(json).or_else(|_| {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| describe(&error))
    })
}

/// Words a parse error, with the fix for the usual slips in YAML.
fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let message = error.inner().to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let path = error.path().to_string();
    let is_list_in_annotation = cause.ends_with("sequence, expected a string")
        && path.contains("annotations.trialtap.dev/");
    let fix = if is_list_in_annotation {
        ": write it without brackets"
    } else if cause.ends_with("expected a string") {
        ": put it in quotes"
    } else {
        ""
    };
    match path.as_str() {
        "." => format!("{}{fix}", clip(cause, 200)),
        path => format!("`{}`: {}{fix}", clip(path, 200), clip(cause, 200)),
    }
}
