//! Rules that end a run: [`StopRules`] as a success, and [`FailRules`] as a failure.
//!
//! `rule_syntax` reads them from text. Each prints as a user would write it.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::MetricNames;
use crate::duration;

const MAX_RULES: usize = 32;

/// What the reports of a metric must do to meet a rule.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "comparison", rename_all = "snake_case")]
pub enum RuleCondition {
    Less {
        threshold: f64,
    },
    Greater {
        threshold: f64,
    },
    Equal {
        threshold: f64,
    },
    /// The report is `nan`, `inf` or `-inf`.
    NotFinite,
    /// So many reports in a row bring no new minimum.
    NotFalling {
        reports: u64,
    },
    /// So many reports in a row bring no new maximum.
    NotRising {
        reports: u64,
    },
}

/// One condition on one metric, such as `accuracy>0.9 after 5`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MetricRule {
    pub name: String,
    #[serde(flatten)]
    pub condition: RuleCondition,
    /// The rule is tested from this report of its metric on, counting from 1.
    pub after: u64,
    /// For a stop rule, how many times `or` comes before it.
    #[serde(default, skip_serializing_if = "crate::summary::is_zero")]
    pub group: usize,
}

/// `silent 10m`, or with a metric, `loss silent 10m`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SilenceRule {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    pub limit: Duration,
}

/// The setting `stop`. Training stops once every rule of one group has been met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<MetricRule>")]
pub struct StopRules(Vec<MetricRule>);

/// The setting `fail`. The run fails once any of the rules has been met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailRules {
    values: Vec<MetricRule>,
    silences: Vec<SilenceRule>,
    /// The time in `gpu idle 30m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_idle: Option<Duration>,
}

impl RuleCondition {
    /// The number that a comparison is with.
    pub fn threshold(self) -> Option<f64> {
        match self {
            Self::Less { threshold } | Self::Greater { threshold } | Self::Equal { threshold } => {
                Some(threshold)
            }
            Self::NotFinite | Self::NotFalling { .. } | Self::NotRising { .. } => None,
        }
    }
}

impl StopRules {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[MetricRule] {
        &self.0
    }

    pub fn metrics(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|rule| rule.name.as_str())
    }
}

impl TryFrom<Vec<MetricRule>> for StopRules {
    type Error = String;

    fn try_from(rules: Vec<MetricRule>) -> Result<Self, String> {
        check_count(rules.len(), "stop")?;
        let is_unusable =
            |rule: &&MetricRule| rule.condition.threshold().is_some_and(|it| !it.is_finite());
        match rules.iter().find(is_unusable) {
            Some(rule) => Err(format!("the rule for `{}` needs a finite number", rule.name)),
            None => Ok(Self(rules)),
        }
    }
}

impl FailRules {
    pub(super) fn new(values: Vec<MetricRule>, silences: Vec<SilenceRule>) -> Result<Self, String> {
        check_count(values.len() + silences.len(), "fail")?;
        Ok(Self { values, silences, gpu_idle: None })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.silences.is_empty() && self.gpu_idle.is_none()
    }

    /// The rules that a report can meet.
    pub fn on_values(&self) -> &[MetricRule] {
        &self.values
    }

    /// The rules that the lack of a report can meet.
    pub fn on_silence(&self) -> &[SilenceRule] {
        &self.silences
    }

    /// The rule `gpu idle`, as a user would write it.
    pub fn gpu_idle_rule(&self) -> Option<String> {
        let limit = SignedDuration::try_from(self.gpu_idle?).unwrap_or(SignedDuration::MAX);
        Some(format!("gpu idle {}", duration::format(limit)))
    }

    pub fn metrics(&self) -> impl Iterator<Item = &str> {
        let of_silences = self.silences.iter().filter_map(|rule| rule.metric.as_deref());
        self.values.iter().map(|rule| rule.name.as_str()).chain(of_silences)
    }
}

fn check_count(count: usize, kind: &str) -> Result<(), String> {
    if count > MAX_RULES {
        return Err(format!("there are {count} {kind} rules: use at most {MAX_RULES}"));
    }
    Ok(())
}

impl MetricNames {
    /// Adds the metrics of rules, since a rule on a metric that isn't read could never be met. An
    /// empty list stands for every name, and stays empty.
    pub fn with_metrics_of_rules<'a>(
        self,
        metrics: impl Iterator<Item = &'a str>,
    ) -> Result<Self, String> {
        if self.objective().is_none() {
            return Ok(self);
        }
        let mut extended = self.as_slice().to_vec();
        extended.extend(metrics.map(str::to_owned));
        extended.try_into()
    }
}

impl fmt::Display for MetricRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // `Debug` writes `1e-8` where `Display` would write eight zeros.
        let number = |number: f64| format!("{number:?}").trim_end_matches(".0").to_owned();
        let condition = match self.condition {
            RuleCondition::Less { threshold } => format!("<{}", number(threshold)),
            RuleCondition::Greater { threshold } => format!(">{}", number(threshold)),
            RuleCondition::Equal { threshold } => format!("={}", number(threshold)),
            RuleCondition::NotFinite => "=nan".to_owned(),
            RuleCondition::NotFalling { reports } => format!(" not falling {reports}"),
            RuleCondition::NotRising { reports } => format!(" not rising {reports}"),
        };
        write!(formatter, "{}{condition}", self.name)?;
        if self.after > 1 {
            write!(formatter, " after {}", self.after)?;
        }
        Ok(())
    }
}

impl fmt::Display for SilenceRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(metric) = &self.metric {
            write!(formatter, "{metric} ")?;
        }
        let limit = SignedDuration::try_from(self.limit).unwrap_or(SignedDuration::MAX);
        write!(formatter, "silent {}", duration::format(limit))
    }
}
