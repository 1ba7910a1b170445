//! Tests a stop rule against the series of its metric.

use serde::{Deserialize, Serialize};

use super::stats::SeriesStats;
use crate::spec::{Comparison, Goal, Spec, StopRule};

/// A stop rule that has not been met yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingRule {
    rule: StopRule,
    /// Set for a Trial's objective. Its best value so far is compared, as in Katib.
    goal: Option<Goal>,
}

impl PendingRule {
    pub fn new(rule: &StopRule, spec: &Spec) -> Self {
        let is_objective = spec.reading.metrics().objective() == Some(&rule.name);
        let goal = spec.trial.as_ref().filter(|_| is_objective).map(|trial| trial.goal);
        Self { rule: rule.clone(), goal }
    }

    /// The name of the metric that the rule is about.
    pub fn metric(&self) -> &str {
        &self.rule.name
    }

    /// `latest` is the number that has just been added to `series`.
    pub fn is_met(&self, series: &SeriesStats, latest: f64) -> bool {
        if series.count() < self.rule.after {
            return false;
        }
        let value = self.goal.and_then(|goal| series.best(goal)).unwrap_or(latest);
        match self.rule.comparison {
            Comparison::Less => value < self.rule.threshold,
            Comparison::Greater => value > self.rule.threshold,
            Comparison::Equal => value == self.rule.threshold,
        }
    }
}
