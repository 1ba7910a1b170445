//! Tests one rule against the reports of its metric.

use serde::{Deserialize, Serialize};
use trialtap_core::spec::{Goal, MetricRule, RuleCondition};
use trialtap_core::text::clip;

use crate::observations::{Observation, Step};

/// A rule that has not been met yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingRule {
    pub rule: MetricRule,
    /// Set for a stop rule on a Trial's objective. Its best value so far is compared, as in Katib.
    goal: Option<Goal>,
    /// For `not falling` and `not rising`: the best report since the rule's `after`, and how many
    /// have come since.
    #[serde(default)]
    best: Option<BestReport>,
    #[serde(default)]
    reports_since_best: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct BestReport {
    number: f64,
    step: Option<Step>,
}

/// A report with a number, which need not be finite, and what came before it in its series.
pub struct NumberReport<'a> {
    pub observation: &'a Observation<'a>,
    pub number: f64,
    /// The extremes of the earlier numbers.
    pub min_before: Option<f64>,
    pub max_before: Option<f64>,
    /// Which report of its metric this is, counting from 1.
    pub position: u64,
}

impl PendingRule {
    pub fn new(rule: &MetricRule, goal: Option<Goal>) -> Self {
        Self { rule: rule.clone(), goal, best: None, reports_since_best: 0 }
    }

    /// Takes the next report of any metric, and tells whether it meets the rule.
    pub fn is_met_by(&mut self, report: &NumberReport) -> bool {
        if report.observation.name != self.rule.name || report.position < self.rule.after {
            return false;
        }
        let compared = self.compared_number(report);
        match self.rule.condition {
            RuleCondition::Less { threshold } => compared < threshold,
            RuleCondition::Greater { threshold } => compared > threshold,
            RuleCondition::Equal { threshold } => compared == threshold,
            RuleCondition::NotFinite => !report.number.is_finite(),
            RuleCondition::NotFalling { reports } => {
                self.count_since_best(report, |best| report.number < best) >= reports
            }
            RuleCondition::NotRising { reports } => {
                self.count_since_best(report, |best| report.number > best) >= reports
            }
        }
    }

    /// Names the rule, and the report that has met it.
    pub fn describe_met(&self, report: &NumberReport) -> String {
        const MAX_VALUE_BYTES: usize = 40;
        let at = |step: Option<Step>| {
            step.and_then(Step::to_json).map(|step| format!(" at step {step}")).unwrap_or_default()
        };
        let Observation { name, value, step, .. } = *report.observation;
        let value = clip(value.as_str(), MAX_VALUE_BYTES);
        let mut text = format!("`{}` was met by {name}={value}{}", self.rule, at(step));
        let compared = self.compared_number(report);
        if let Some(BestReport { number, step }) = self.best {
            text += &format!(" (the best was {number:?}{})", at(step));
        } else if self.goal.is_some() && compared != report.number {
            text += &format!(" (the best was {compared:?})");
        }
        text
    }

    fn compared_number(&self, report: &NumberReport) -> f64 {
        let latest = report.number;
        match self.goal {
            Some(Goal::Minimize) => report.min_before.map_or(latest, |min| min.min(latest)),
            Some(Goal::Maximize) => report.max_before.map_or(latest, |max| max.max(latest)),
            None => latest,
        }
    }

    fn count_since_best(&mut self, report: &NumberReport, beats: impl Fn(f64) -> bool) -> u64 {
        if report.number.is_finite() && self.best.is_none_or(|best| beats(best.number)) {
            self.best = Some(BestReport { number: report.number, step: report.observation.step });
            self.reports_since_best = 0;
        } else {
            self.reports_since_best += 1;
        }
        self.reports_since_best
    }
}
