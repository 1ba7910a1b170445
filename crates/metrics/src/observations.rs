//! The fourth stage: what the layouts found becomes observations.
//!
//! Each value comes to the [`Intake`] as a [`Report`]. The intake knows the [`WantedNames`], has
//! [`newcomers`] tell a metric from a setting, and finds the value's place among the
//! [`known_series`], whose [`course`] gives it a step. It emits an [`Observation`] for each value that
//! it accepts, and counts the rest by [`SkipReason`]. For a file that is written anew, a
//! [`RewriteFilter`] then drops the observations that came before.

mod course;
mod intake;
mod json_row;
mod known_series;
mod newcomers;
mod report;
mod rewrites;
mod wanted_names;

use std::fmt;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};
pub use trialtap_core::finding::SkipReason;
use trialtap_core::series::{Axis, Place};
use trialtap_core::summary::NonFinite;

use crate::number;
pub use intake::{Intake, IntakeState};
pub use json_row::JsonRowWriter;
pub use report::{CountedBy, Drawing, Report, Role};
pub use rewrites::RewriteFilter;
pub use wanted_names::{NameFinder, WantedNames};

/// A map by metric name, in the order in which the names came. Every value is looked up several
/// times, so the hash is a fast one. The limit on names bounds what collisions can cost.
pub type NameMap<V> = IndexMap<String, V, RandomState>;
type NameSet = IndexSet<String, RandomState>;

/// Where observations are handed on.
pub type Emit<'a> = &'a mut dyn FnMut(&Observation);

/// A value that the program reported.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observation<'a> {
    pub name: &'a str,
    pub value: Value<&'a str>,
    pub time: Timestamp,
    pub step: Option<Step>,
    /// The place of its series. The tally needs this and the next two, and the record keeps none.
    pub place: Option<&'a Place>,
    pub axis: Axis,
    pub pass: Pass,
}

/// Where a running average stands in a pass through the data. Only the one that ends a pass is a
/// result: the others are of its first few batches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    /// The value before was of the same pass.
    pub goes_on: bool,
    /// Further batches seem to follow, or this is one batch's value beside the average.
    pub is_open: bool,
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

impl<'a> Observation<'a> {
    /// Prints a time at a fixed width, so that times also sort as text.
    pub const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

    /// A value as the record keeps it.
    pub fn new(name: &'a str, value: Value<&'a str>, time: Timestamp, step: Option<Step>) -> Self {
        Self { name, value, time, step, place: None, axis: Axis::Step, pass: Pass::default() }
    }
}

impl<'a> Value<&'a str> {
    pub fn as_str(self) -> &'a str {
        match self {
            Self::NotFinite(kind) => kind.as_str(),
            Self::Printed(text) => text,
        }
    }

    /// The text, unless the value is `nan` or `inf`.
    pub fn printed(self) -> Option<&'a str> {
        if let Self::Printed(text) = self { Some(text) } else { None }
    }

    /// The number, if the value is a finite one.
    pub fn finite(self) -> Option<f64> {
        number::parse(self.printed()?)
    }
}

impl<Text> Value<Text> {
    fn map<'a, Other>(&'a self, change: impl Fn(&'a Text) -> Other) -> Value<Other> {
        match self {
            Self::NotFinite(kind) => Value::NotFinite(*kind),
            Self::Printed(text) => Value::Printed(change(text)),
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
            Err(_) => number::parse(text).map(Self::Fraction),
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

/// An observation that owns its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldObservation {
    name: String,
    value: Value<String>,
    time: Timestamp,
    step: Option<Step>,
    place: Option<Place>,
    axis: Axis,
    pass: Pass,
}

impl HeldObservation {
    pub fn of(observation: &Observation) -> Self {
        let Observation { name, value, time, step, place, axis, pass } = *observation;
        let (name, value, place) =
            (name.to_owned(), value.map(|it| it.to_string()), place.cloned());
        Self { name, value, time, step, place, axis, pass }
    }

    pub fn as_observation(&self) -> Observation<'_> {
        let Self { ref name, ref value, time, step, ref place, axis, pass } = *self;
        let (value, place) = (value.map(String::as_str), place.as_ref());
        Observation { name, value, time, step, place, axis, pass }
    }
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
            assert_eq!(serde_json::from_str::<Value<&str>>(&json).unwrap(), value);
        }
    }
}
