//! One metric in a summary, and the digits that its curve is stored as.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::series::{Axis, Place};

/// The points of a curve have heights from 0 to this.
pub const MAX_HEIGHT: u32 = 7;
const FLAT_HEIGHT: u32 = 4;

/// What one metric's values add up to. They are the text that the program printed. A metric that a
/// filter captured as text has no minimum or maximum.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricSummary {
    pub min: Option<String>,
    pub max: Option<String>,
    pub latest: String,
    pub count: u64,
    /// Heights from 0 (the minimum) to 7 (the maximum) as digits, spread evenly over the series.
    /// Only for drawing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub curve: String,
    /// The reports since `latest`, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_finite: Option<NotFiniteStreak>,
    #[serde(default, skip_serializing_if = "Axis::is_step")]
    pub axis: Axis,
    /// Only where the name alone doesn't tell: for one of several series, or one of evaluation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// Absent if the values have no steps that another attempt would count in the same way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
}

/// The steps of a series' first and last values, and of its minimum and its maximum.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub first: f64,
    pub last: f64,
    pub min: f64,
    pub max: f64,
}

/// The name of the series that `name` means among these. A bare name means its metric's leading
/// series, and `train/loss` may mean the one that has kept the bare name.
pub fn series_meant<'a>(name: &'a str, metrics: &'a IndexMap<String, MetricSummary>) -> &'a str {
    let placed = metrics.iter().filter_map(|(own, it)| Some((own, it.place.as_ref()?, it.count)));
    let is_known = metrics.contains_key(name);
    let meant = placed.filter(|(_, it, _)| it.metric == name || (!is_known && it.is_called(name)));
    meant.min_by_key(|(_, place, count)| place.precedence(*count)).map_or(name, |(own, ..)| own)
}

/// A report that is no finite number. The record leaves it out, but rules and findings need it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NonFinite {
    #[serde(rename = "nan")]
    Nan,
    #[serde(rename = "inf")]
    Infinity,
    #[serde(rename = "-inf")]
    NegativeInfinity,
}

impl NonFinite {
    /// The one spelling of each, however the program printed it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nan => "nan",
            Self::Infinity => "inf",
            Self::NegativeInfinity => "-inf",
        }
    }

    pub fn number(self) -> f64 {
        match self {
            Self::Nan => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::NegativeInfinity => f64::NEG_INFINITY,
        }
    }
}

/// The last reports of a metric, when none of them was finite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotFiniteStreak {
    pub latest: NonFinite,
    pub reports: u64,
    /// The step of the first of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_step: Option<serde_json::Number>,
}

impl NotFiniteStreak {
    /// Such as `nan since step 7`.
    pub fn describe(&self, axis: Axis) -> String {
        let since = self.since_step.as_ref().map(|step| format!(" since {axis} {step}"));
        format!("{}{}", self.latest.as_str(), since.unwrap_or_default())
    }
}

impl MetricSummary {
    /// The name of its metric with no word of the series, as `loss` is for the `name` `train/loss`.
    pub fn bare_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.place.as_ref().map_or(name, |place| &place.metric)
    }

    /// What the metric is now, for people: its latest value, unless `nan` or `inf` has come since.
    pub fn current(&self) -> String {
        self.not_finite.as_ref().map_or_else(|| self.latest.clone(), |it| it.describe(self.axis))
    }

    /// What a metric adds up to over several attempts, the oldest first.
    pub fn joined(parts: &[&Self]) -> Self {
        let by_number = |a: &&String, b: &&String| number(Some(a)).total_cmp(&number(Some(b)));
        let min = parts.iter().filter_map(|part| part.min.as_ref()).min_by(by_number);
        let max = parts.iter().filter_map(|part| part.max.as_ref()).max_by(by_number);
        let numbers = parts.iter().flat_map(|part| part.decode_curve());
        let step_of = |has_it: &dyn Fn(&Self) -> bool, step: fn(Steps) -> f64| {
            Some(step(parts.iter().find(|part| has_it(part))?.steps?))
        };
        let steps = || {
            Some(Steps {
                first: parts.first()?.steps?.first,
                last: parts.last()?.steps?.last,
                min: step_of(&|part| part.min.as_ref() == min, |steps| steps.min)?,
                max: step_of(&|part| part.max.as_ref() == max, |steps| steps.max)?,
            })
        };
        Self {
            min: min.cloned(),
            max: max.cloned(),
            count: parts.iter().map(|part| part.count).fold(0, u64::saturating_add),
            curve: encode_curve(numbers, number(min), number(max), FLAT_HEIGHT),
            steps: steps(),
            ..parts.last().copied().cloned().unwrap_or_default()
        }
    }

    /// The curve of the first `share` of the series, on the scale of the extremes of `start`.
    pub fn curve_of_start(&self, share: f64, start: &Self) -> String {
        let numbers = self.decode_curve();
        let kept = numbers.iter().copied().take((numbers.len() as f64 * share).ceil() as usize);
        encode_curve(kept, number(start.min.as_ref()), number(start.max.as_ref()), FLAT_HEIGHT)
    }

    /// Roughly the numbers that the curve was drawn from. A single number has no curve.
    fn decode_curve(&self) -> Vec<f64> {
        let (min, max) = (number(self.min.as_ref()), number(self.max.as_ref()));
        if self.curve.is_empty() {
            return Vec::from_iter(self.min.is_some().then_some(min));
        }
        let at_height = |height| min + (max - min) * f64::from(height) / f64::from(MAX_HEIGHT);
        curve_heights(&self.curve).map(at_height).collect()
    }
}

/// The digits of a [`MetricSummary::curve`], for numbers from `min` to `max`. If those two are
/// equal, every point gets `flat_height`.
pub fn encode_curve(
    numbers: impl Iterator<Item = f64>,
    min: f64,
    max: f64,
    flat_height: u32,
) -> String {
    // Both are halved, so that the difference of two huge numbers stays finite.
    let above_min = |number: f64| number / 2.0 - min / 2.0;
    let span = above_min(max);
    let scaled = |number| (above_min(number) / span * f64::from(MAX_HEIGHT)).round() as u32;
    let heights = numbers.map(|number| if span > 0.0 { scaled(number) } else { flat_height });
    heights.filter_map(|height| char::from_digit(height.min(MAX_HEIGHT), MAX_HEIGHT + 1)).collect()
}

/// The heights that the digits of a [`MetricSummary::curve`] stand for.
pub fn curve_heights(curve: &str) -> impl Iterator<Item = u32> {
    curve.chars().filter_map(|digit| digit.to_digit(MAX_HEIGHT + 1))
}

fn number(text: Option<&String>) -> f64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metric(min: &str, max: &str, curve: &str) -> MetricSummary {
        MetricSummary {
            min: Some(min.into()),
            max: Some(max.into()),
            latest: min.into(),
            count: curve.len().max(1) as u64,
            curve: curve.into(),
            ..MetricSummary::default()
        }
    }

    #[test]
    fn attempts_are_joined_on_the_scale_of_their_common_extremes() {
        let parts = [&metric("10", "14", "70"), &metric("8", "8", ""), &metric("0", "4", "70")];
        assert_eq!(MetricSummary::joined(&parts), metric("0", "14", "75420"));
        let flat = [&metric("1", "1", "33"), &metric("1", "1", "")];
        assert_eq!(MetricSummary::joined(&flat), metric("1", "1", "444"));
    }
}
