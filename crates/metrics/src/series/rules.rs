//! Which of a run's rules have been met. Fail rules are still tested once a stop is called for,
//! since training goes on until that takes effect.

use serde::{Deserialize, Serialize};
use trialtap_core::spec::{Goal, MetricRule, RuleCondition, Spec};
use trialtap_core::text::clip;

use super::stats::SeriesStats;
use crate::observations::{NameMap, Observation, Step};

/// The state of the stop rules and the fail rules.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleVerdict {
    /// The stop rules that are yet to be met. A group that has been met whole empties this.
    unmet: Vec<PendingRule>,
    /// What has met the other stop rules, each with the rule's group.
    met: Vec<(usize, String)>,
    fail_rules: Vec<PendingRule>,
    /// What has met a fail rule.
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
            unmet: spec.stop.as_slice().iter().map(stop_rule).collect(),
            met: Vec::new(),
            fail_rules: fail_rules.collect(),
            failure: None,
        }
    }

    /// True once every stop rule of one group has been met.
    pub fn calls_for_stop(&self) -> bool {
        self.unmet.is_empty() && !self.met.is_empty()
    }

    /// The rules of that group, each with the report that met it.
    pub fn stop_cause(&self) -> Option<String> {
        let causes: Vec<_> = self.met.iter().map(|(_, cause)| cause.as_str()).collect();
        self.calls_for_stop().then(|| causes.join(", and "))
    }

    /// The fail rule that has been met, and by what.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Notes that a fail rule has been met, unless another was met before.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
    }

    /// False if no report can change the verdict.
    pub(super) fn is_open(&self) -> bool {
        self.failure.is_none() && !(self.unmet.is_empty() && self.fail_rules.is_empty())
    }

    /// The metrics of the stop rules that are yet to be met.
    pub(super) fn metrics_of_unmet(&self) -> impl Iterator<Item = &str> {
        self.unmet.iter().map(|pending| pending.rule.name.as_str())
    }

    pub(super) fn test(&mut self, report: &NumberReport) {
        for rule in &mut self.fail_rules {
            let is_watched = [report.observation.name, report.metric].contains(&&*rule.rule.name);
            if is_watched && rule.is_met_by(report) {
                self.failure = Some(rule.describe_met(report));
                return;
            }
        }
        // A stop is a success, so its comparisons pass over `inf` as if it had not been printed.
        let position = report.series.map_or(0, |series| series.count) + 1;
        let among_values = NumberReport { position, ..*report };
        let met_before = self.met.len();
        self.unmet.retain_mut(|pending| {
            let is_met = match pending.rule.condition.threshold() {
                _ if !report.is_meant_by_stop_rule_on(&pending.rule.name) => false,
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

/// A rule that has not been met yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct PendingRule {
    rule: MetricRule,
    /// Set for a stop rule on a Trial's objective. Its best value so far is compared, as in Katib.
    goal: Option<Goal>,
    /// For `not falling` and `not rising`, by series: the best report since the rule's `after`, and
    /// how many have come since.
    plateaus: NameMap<(Option<BestReport>, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct BestReport {
    number: f64,
    step: Option<Step>,
}

/// A report with a number, which need not be finite, and what came before it in its series.
pub(super) struct NumberReport<'a> {
    pub observation: &'a Observation<'a>,
    pub number: f64,
    /// The earlier values, if there are any.
    pub series: Option<&'a SeriesStats>,
    /// Which report of its metric this is, counting from 1.
    pub position: u64,
    /// The bare name of its series, and whether a stop rule on that name means this series.
    pub metric: &'a str,
    pub leads: bool,
}

impl NumberReport<'_> {
    fn is_meant_by_stop_rule_on(&self, name: &str) -> bool {
        let is_meant = if name == self.metric { self.leads } else { name == self.observation.name };
        is_meant && !self.observation.pass.is_open
    }
}

impl PendingRule {
    fn new(rule: &MetricRule, goal: Option<Goal>) -> Self {
        Self { rule: rule.clone(), goal, plateaus: NameMap::default() }
    }

    /// Takes the next report that it watches, and tells whether it meets the rule.
    fn is_met_by(&mut self, report: &NumberReport) -> bool {
        if report.position < self.rule.after {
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
    fn describe_met(&self, report: &NumberReport) -> String {
        const MAX_VALUE_BYTES: usize = 40;
        let Observation { name, value, step, axis, .. } = *report.observation;
        let at = |step: Option<Step>| {
            step.and_then(Step::to_json)
                .map(|step| format!(" at {axis} {step}"))
                .unwrap_or_default()
        };
        let value = clip(value.as_str(), MAX_VALUE_BYTES);
        let mut text = format!("`{}` was met by {name}={value}{}", self.rule, at(step));
        let compared = self.compared_number(report);
        if let Some(&(Some(BestReport { number, step }), _)) = self.plateaus.get(name) {
            text += &format!(" (the best was {number:?}{})", at(step));
        } else if self.goal.is_some() && compared != report.number {
            text += &format!(" (the best was {compared:?})");
        }
        text
    }

    fn compared_number(&self, report: &NumberReport) -> f64 {
        let earlier = self.goal.and_then(|goal| report.series?.best(goal));
        match (self.goal, earlier) {
            (Some(Goal::Minimize), Some(min)) => min.min(report.number),
            (Some(Goal::Maximize), Some(max)) => max.max(report.number),
            _ => report.number,
        }
    }

    fn count_since_best(&mut self, report: &NumberReport, beats: impl Fn(f64) -> bool) -> u64 {
        let (best, since_best) =
            self.plateaus.entry(report.observation.name.to_owned()).or_default();
        if report.number.is_finite() && best.is_none_or(|best| beats(best.number)) {
            *best = Some(BestReport { number: report.number, step: report.observation.step });
            *since_best = 0;
        } else {
            *since_best += 1;
        }
        *since_best
    }
}
