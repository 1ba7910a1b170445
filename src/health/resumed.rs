//! What the attempts of a run that was cut short and resumed add up to.

use indexmap::IndexMap;
use jiff::SignedDuration;
use serde::Serialize;
use trialtap_core::summary::{MAX_HEIGHT, MetricSummary, Summary, curve_heights};

/// The latest attempt of a run, together with those whose work it went on with.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ResumedRun {
    /// How many attempts count, the latest among them.
    pub attempts: u64,
    pub metrics: IndexMap<String, MetricSummary>,
    /// How long the earlier ones ran.
    #[serde(skip)]
    pub(super) earlier_duration: SignedDuration,
}

impl ResumedRun {
    /// `earlier` is oldest first. None if it is empty.
    pub fn of(earlier: &[Summary], latest: &Summary) -> Option<Self> {
        let mut parts: IndexMap<&String, Vec<&MetricSummary>> = IndexMap::new();
        for (name, metric) in earlier.iter().chain([latest]).flat_map(|summary| &summary.metrics) {
            parts.entry(name).or_default().push(metric);
        }
        let durations = earlier.iter().filter_map(|it| Some(it.ended?.duration_since(it.started?)));
        (!earlier.is_empty()).then(|| Self {
            attempts: earlier.len() as u64 + 1,
            metrics: parts
                .into_iter()
                .map(|(name, parts)| (name.clone(), joined(&parts)))
                .collect(),
            earlier_duration: durations.fold(SignedDuration::ZERO, SignedDuration::saturating_add),
        })
    }
}

fn joined(parts: &[&MetricSummary]) -> MetricSummary {
    let by_number = |a: &&String, b: &&String| number(Some(a)).total_cmp(&number(Some(b)));
    let min = parts.iter().filter_map(|part| part.min.as_ref()).min_by(by_number);
    let max = parts.iter().filter_map(|part| part.max.as_ref()).max_by(by_number);
    let span = number(max) - number(min);
    let digit = |value: f64| {
        let height =
            if span > 0.0 { (value - number(min)) / span } else { 0.5 } * f64::from(MAX_HEIGHT);
        char::from_digit(height.round() as u32, 8)
    };
    MetricSummary {
        min: min.cloned(),
        max: max.cloned(),
        latest: parts.last().map(|part| part.latest.clone()).unwrap_or_default(),
        count: parts.iter().map(|part| part.count).fold(0, u64::saturating_add),
        curve: parts.iter().flat_map(|part| sketched_values(part)).filter_map(digit).collect(),
        not_finite: parts.last().and_then(|part| part.not_finite.clone()),
    }
}

/// Roughly the values that a curve was drawn from. A single number has no curve.
fn sketched_values(metric: &MetricSummary) -> Vec<f64> {
    let (min, max) = (number(metric.min.as_ref()), number(metric.max.as_ref()));
    if metric.curve.is_empty() {
        return Vec::from_iter(metric.min.is_some().then_some(min));
    }
    let heights = curve_heights(&metric.curve);
    heights.map(|height| min + (max - min) * f64::from(height) / f64::from(MAX_HEIGHT)).collect()
}

fn number(text: Option<&String>) -> f64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}
