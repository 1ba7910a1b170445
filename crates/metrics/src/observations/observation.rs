//! One value of one metric.

use std::fmt;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize, Serializer};
use trialtap_core::summary::NonFinite;

use crate::number;

/// A value that the program reported. It serialises as a row of `scan -o jsonl` and of the
/// sidecar's log.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Observation<'a> {
    pub name: &'a str,
    pub value: Value<&'a str>,
    #[serde(serialize_with = "with_microseconds")]
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
}

/// What a program reported for a name. In JSON, both variants are strings.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value<Text> {
    /// It counts for rules and findings, and is never stored or passed on.
    NotFinite(NonFinite),
    /// A finite number as it was printed, or any text that a filter captured. Never empty.
    Printed(Text),
}

/// The step or epoch at which a value was reported.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    Whole(i64),
    /// Transformers counts epochs in fractions.
    Fraction(f64),
}

/// The time and the step that the program printed with a value, if it did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeAndStep {
    pub time: Option<Timestamp>,
    pub step: Option<Step>,
}

impl Observation<'_> {
    /// Prints a time at a fixed width, so that times also sort as text.
    pub const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
}

impl<'a> Value<&'a str> {
    #[inline]
    pub fn as_str(self) -> &'a str {
        match self {
            Self::NotFinite(kind) => kind.as_str(),
            Self::Printed(text) => text,
        }
    }

    /// The text, unless the value is `nan` or `inf`.
    #[inline]
    pub fn printed(self) -> Option<&'a str> {
        match self {
            Self::NotFinite(_) => None,
            Self::Printed(text) => Some(text),
        }
    }

    /// The number, if the value is a finite one.
    #[inline]
    pub fn finite(self) -> Option<f64> {
        number::parse_text(self.printed()?)
    }

    pub(crate) fn into_owned(self) -> Value<String> {
        match self {
            Self::NotFinite(kind) => Value::NotFinite(kind),
            Self::Printed(text) => Value::Printed(text.to_owned()),
        }
    }
}

impl Value<String> {
    pub(crate) fn as_deref(&self) -> Value<&str> {
        match self {
            Self::NotFinite(kind) => Value::NotFinite(*kind),
            Self::Printed(text) => Value::Printed(text),
        }
    }
}

impl fmt::Display for Value<&str> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl Step {
    /// Both `3` and `3.0` are whole steps.
    pub fn parse(number: &[u8]) -> Option<Self> {
        let text = str::from_utf8(number).ok()?;
        match text.strip_suffix(".0").unwrap_or(text).parse() {
            Ok(whole) => Some(Self::Whole(whole)),
            Err(_) => number::parse_text(text).map(Self::Fraction),
        }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Fraction(fraction) => fraction,
        }
    }

    /// The step as a summary holds it.
    pub fn to_json(self) -> Option<serde_json::Number> {
        match self {
            Self::Whole(whole) => Some(whole.into()),
            Self::Fraction(fraction) => serde_json::Number::from_f64(fraction),
        }
    }
}

/// Writes a time at a fixed width, so that times also sort as text.
fn with_microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_keeps_its_spelling_and_its_variant_through_json() {
        let kinds = [NonFinite::Nan, NonFinite::Infinity, NonFinite::NegativeInfinity];
        let printed = ["0.50", "info"].map(Value::Printed);
        for value in kinds.map(Value::NotFinite).into_iter().chain(printed) {
            let json = serde_json::to_string(&value).unwrap();
            assert_eq!(json, format!("\"{value}\""));
            assert_eq!(serde_json::from_str::<Value<String>>(&json).unwrap().as_deref(), value);
        }
    }
}
