//! One value of one metric.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

/// Serialises as a row of `scan -o jsonl` and of the sidecar's log.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Observation<'a> {
    pub name: &'a str,
    /// The text that the program printed; never empty.
    pub value: &'a str,
    #[serde(serialize_with = "microseconds")]
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    Whole(i64),
    /// Transformers counts epochs in fractions.
    Fraction(f64),
}

impl Step {
    pub(super) fn parse(number: &[u8]) -> Option<Self> {
        let text = str::from_utf8(number).ok()?;
        let whole = text.strip_suffix(".0").unwrap_or(text).parse().ok();
        whole.map(Self::Whole).or_else(|| super::number::parse(number).map(Self::Fraction))
    }
}

/// A fixed width, so that times also sort as text.
fn microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}
