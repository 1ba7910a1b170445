//! Which of a run's rules have been met. Fail rules are still tested once a stop is called for,
//! since training goes on until that takes effect.

use serde::{Deserialize, Serialize};
use trialtap_core::spec::{MetricRule, Spec};

use super::rule::{NumberReport, PendingRule};

/// The state of the stop rules and the fail rules.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleVerdict {
    #[serde(rename = "has_rules")]
    has_stop_rules: bool,
    /// The stop rules that are yet to be met. A group that has been met whole empties this.
    unmet: Vec<PendingRule>,
    /// What has met the other stop rules, each with the rule's group.
    #[serde(default)]
    met: Vec<(usize, String)>,
    #[serde(default)]
    fail_rules: Vec<PendingRule>,
    /// What has met a fail rule.
    #[serde(default)]
    failure: Option<String>,
}

impl RuleVerdict {
    pub(super) fn new(spec: &Spec) -> Self {
        let stop_rule = |rule: &MetricRule| {
            let is_objective = spec.reading.metrics().objective() == Some(&rule.name);
            let trial = spec.trial.as_ref().filter(|_| is_objective);
            PendingRule::new(rule, trial.map(|trial| trial.goal))
        };
        let fail_rules = spec.fail.on_values().iter().map(|rule| PendingRule::new(rule, None));
        Self {
            has_stop_rules: !spec.stop.is_empty(),
            unmet: spec.stop.as_slice().iter().map(stop_rule).collect(),
            met: Vec::new(),
            fail_rules: fail_rules.collect(),
            failure: None,
        }
    }

    /// True once every stop rule of one group has been met.
    pub fn calls_for_stop(&self) -> bool {
        self.has_stop_rules && self.unmet.is_empty()
    }

    /// The rules of that group, each with the report that met it. The state of an earlier release
    /// does not have them.
    pub fn stop_cause(&self) -> Option<String> {
        let causes: Vec<_> = self.met.iter().map(|(_, cause)| cause.as_str()).collect();
        (self.calls_for_stop() && !causes.is_empty()).then(|| causes.join(", and "))
    }

    /// The fail rule that has been met, and by what.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Notes that a fail rule has been met, unless another was met before.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
    }

    /// False if no report of this metric can change the verdict.
    #[inline]
    pub(super) fn awaits_report_of(&self, metric: &str) -> bool {
        let mut pending = self.unmet.iter().chain(&self.fail_rules);
        self.failure.is_none() && pending.any(|pending| pending.rule.name == metric)
    }

    /// The metrics of the stop rules that are yet to be met.
    pub(super) fn metrics_of_unmet(&self) -> impl Iterator<Item = &str> {
        self.unmet.iter().map(|pending| pending.rule.name.as_str())
    }

    /// Tests the rules on a report. `value_count` is how many values its metric has had, which is
    /// its position without the reports that were not finite.
    pub(super) fn test(&mut self, report: &NumberReport, value_count: u64) {
        for rule in &mut self.fail_rules {
            if rule.is_met_by(report) {
                self.failure = Some(rule.describe_met(report));
                return;
            }
        }
        // A stop is a success, so its comparisons pass over `inf` as if it had not been printed.
        let among_values = NumberReport { position: value_count, ..*report };
        let met_before = self.met.len();
        self.unmet.retain_mut(|pending| {
            let is_met = match pending.rule.condition.threshold() {
                Some(_) => report.number.is_finite() && pending.is_met_by(&among_values),
                None => pending.is_met_by(report),
            };
            if is_met {
                self.met.push((pending.rule.group, pending.describe_met(report)));
            }
            !is_met
        });

        let is_whole = |group: &usize| self.unmet.iter().all(|it| it.rule.group != *group);
        let whole_group = self.met[met_before..].iter().map(|(group, _)| *group).find(is_whole);
        if let Some(whole_group) = whole_group {
            self.met.retain(|(group, _)| *group == whole_group);
            self.unmet.clear();
        }
    }
}
