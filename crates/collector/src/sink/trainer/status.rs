//! A TrainJob's `trainerStatus`, within the limits that Trainer puts on it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use trialtap_core::summary::{Summary, json_bytes, seconds_until};
use trialtap_core::text::{clip, listed};

const MAX_METRICS: usize = 256;
const MAX_TEXT_CHARACTERS: usize = 64;
/// Trainer takes 64 KiB. The rest is for the other fields.
const MAX_METRICS_BYTES: usize = 63 << 10;

#[derive(Clone, Default, PartialEq)]
pub struct TrainerStatus {
    percent: Option<u8>,
    expected_end: Option<Timestamp>,
    metrics: Vec<TrainerMetric>,
    /// The metrics that Trainer has no room for. One of them would have it refuse the whole post.
    left_out: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
struct TrainerMetric {
    name: String,
    value: String,
}

impl TrainerStatus {
    pub fn of(summary: &Summary) -> Self {
        let mut status = Self {
            percent: summary.progress.as_ref().map(|progress| progress.percent),
            expected_end: summary.expected_end(),
            ..Self::default()
        };
        let mut bytes = 0;
        for (name, metric) in &summary.metrics {
            // A search must not take the last number of a run that has diverged for its result.
            let value = metric.not_finite.as_ref().map_or(&*metric.latest, |it| it.latest.as_str());
            let fits = |text: &&str| (1..=MAX_TEXT_CHARACTERS).contains(&text.chars().count());
            if [name.as_str(), value].iter().all(fits) && status.metrics.len() < MAX_METRICS {
                let metric = TrainerMetric { name: name.clone(), value: value.to_owned() };
                bytes += json_bytes(&metric) + 1;
                if bytes <= MAX_METRICS_BYTES {
                    status.metrics.push(metric);
                    continue;
                }
            }
            status.left_out.push(clip(name, MAX_TEXT_CHARACTERS).into_owned());
        }
        status
    }

    /// The body of a post.
    pub fn to_json(&self, now: Timestamp) -> String {
        let mut status = json!({"lastUpdatedTime": format!("{now:.0}")});
        if let Some(percent) = self.percent {
            status["progressPercentage"] = percent.into();
        }
        if let Some(seconds) = seconds_until(self.expected_end, now) {
            status["estimatedRemainingSeconds"] = seconds.min(i32::MAX.into()).into();
        }
        if !self.metrics.is_empty() {
            status["metrics"] = json!(self.metrics);
        }
        json!({"trainerStatus": status}).to_string()
    }

    pub fn shortfall(&self) -> Option<String> {
        let names: Vec<_> = self.left_out.iter().map(String::as_str).collect();
        (!names.is_empty()).then(|| {
            format!(
                "it takes names and values of up to {MAX_TEXT_CHARACTERS} characters, and 64 KiB \
                 in all, so it lacks {}",
                listed(&names, 3)
            )
        })
    }
}
