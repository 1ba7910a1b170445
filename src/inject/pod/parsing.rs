//! What keeps the parsing of a pod cheap, and its errors readable.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::Container;
use crate::text::clip;

const MAX_CONTAINERS: usize = 2048;

/// A string that is copied only if it has escapes. A bare `Cow` inside a list or an `Option` is always copied.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A list with a limit, since a container takes many times the memory of its shortest text.
pub struct Containers<'a>(Vec<Container<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Containers<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Containers<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of containers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(container) = items.next_element()? {
            if self.0.len() == MAX_CONTAINERS {
                return Err(A::Error::custom(format_args!(
                    "it has more than {MAX_CONTAINERS} containers"
                )));
            }
            self.0.push(container);
        }
        Ok(self)
    }
}

impl<'a> Deref for Containers<'a> {
    type Target = [Container<'a>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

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

/// Reads an object. An error has the field's path in place of a position in JSON that the user never wrote.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    let error = |error: serde_path_to_error::Error<serde_json::Error>| {
        let complaint = error.inner().to_string();
        let cause = complaint.rsplit_once(" at line ").map_or(&*complaint, |(cause, _)| cause);
        let path = error.path().to_string();
        let fix = if cause.ends_with("sequence, expected a string")
            && path.contains("annotations.trialtap.dev/")
        {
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
    };
    // Tracking the path costs time, so only a second pass does it.
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(error)
    })
}
