//! Tests one rule against the reports of its metric.

use serde::{Deserialize, Serialize};

use crate::metrics::observations::{Observation, Step};
use crate::spec::{Goal, MetricRule, RuleCondition};
use crate::text::clip;

/// A rule that has not been met yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingRule {
    pub rule: MetricRule,
    /// Set for a stop rule on a Trial's objective. Its best value so far is compared, as in Katib.
    goal: Option<Goal>,
    /// For `not falling` and `not rising`: how many reports have come since the best one.
    #[serde(default)]
    reports_since_best: u64,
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
        Self { rule: rule.clone(), goal, reports_since_best: 0 }
    }

    /// Takes the next report of any metric, and tells whether it meets the rule.
    pub fn is_met_by(&mut self, report: &NumberReport) -> bool {
        if report.observation.name != self.rule.name {
            return false;
        }
        let compared = self.compared_number(report);
        let holds = match self.rule.condition {
            RuleCondition::Less { threshold } => compared < threshold,
            RuleCondition::Greater { threshold } => compared > threshold,
            RuleCondition::Equal { threshold } => compared == threshold,
            RuleCondition::NotFinite => !report.number.is_finite(),
            RuleCondition::NotFalling { reports } => {
                let is_lowest = report.min_before.is_none_or(|min| report.number < min);
                self.count_since_best(is_lowest, report) >= reports
            }
            RuleCondition::NotRising { reports } => {
                let is_highest = report.max_before.is_none_or(|max| report.number > max);
                self.count_since_best(is_highest, report) >= reports
            }
        };
        holds && report.position >= self.rule.after
    }

    /// Names the rule, and the report that has met it.
    pub fn describe_met(&self, report: &NumberReport) -> String {
        const MAX_VALUE_BYTES: usize = 40;
        let Observation { name, value, step, .. } = *report.observation;
        let mut text =
            format!("`{}` was met by {name}={}", self.rule, clip(value, MAX_VALUE_BYTES));
        if let Some(step) = step.and_then(Step::to_json) {
            text += &format!(" at step {step}");
        }
        let best = match (self.rule.condition, self.goal) {
            (RuleCondition::NotFalling { .. }, _) => report.min_before,
            (RuleCondition::NotRising { .. }, _) => report.max_before,
            (_, Some(_)) => Some(self.compared_number(report)).filter(|it| *it != report.number),
            (_, None) => None,
        };
        if let Some(best) = best {
            text += &format!(" (the best was {best:?})");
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

    fn count_since_best(&mut self, is_extreme: bool, report: &NumberReport) -> u64 {
        let is_new_best = is_extreme && report.number.is_finite();
        self.reports_since_best = if is_new_best { 0 } else { self.reports_since_best + 1 };
        self.reports_since_best
    }
}
