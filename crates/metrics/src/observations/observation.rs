//! One value of one metric.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize, Serializer};

use crate::number::{self, NonFinite};

/// A value that the program reported. It serialises as a row of `scan -o jsonl` and of the
/// sidecar's log.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Observation<'a> {
    pub name: &'a str,
    /// The text that the program printed; never empty. Up to the tally it may also be `nan`, `inf`
    /// or `-inf`, so that such a report keeps its place among the values: see [`Self::not_finite`].
    pub value: &'a str,
    #[serde(serialize_with = "with_microseconds")]
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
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

    /// Such a report counts for rules and findings, and is never stored or passed on.
    #[inline]
    pub fn not_finite(&self) -> Option<NonFinite> {
        NonFinite::spelled(self.value)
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
