//! The fifth stage: observations add up to series, and series meet rules.
//!
//! The [`Tally`] holds a `SeriesStats` for each name, the `NotFiniteReports` that tell a
//! divergence, and the `RuleVerdict`, which has a `PendingRule` for each rule that has not been met
//! yet. The [`SilenceWatch`] stands beside it, and judges the time in which nothing came.

mod rules;
mod silence;
mod stats;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::{FailRules, Goal, Spec};
use trialtap_core::summary::{MetricSummary, NotFiniteStreak};
use trialtap_core::text::listed;

use crate::observations::{NameMap, Observation, Value};
use crate::quote::quote_text;
use crate::vocabulary;
use rules::{NumberReport, RuleVerdict};
pub use silence::{InputLook, SilenceWatch};
pub use stats::Point;
use stats::{NotFiniteReports, SeriesStats, may_be_loss_scaling};

/// The statistics of each metric, and the state of the rules. Its size is bounded by the number of
/// names, which the intake limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The listed metrics in their order, or with no list all in the order they were found.
    series: NameMap<SeriesStats>,
    not_finite: NameMap<NotFiniteReports>,
    /// How many reports all metrics have had together.
    report_count: u64,
    has_no_list: bool,
    pub verdict: RuleVerdict,
}

impl Tally {
    pub fn new(spec: &Spec) -> Self {
        let listed = spec.reading.metrics().as_slice();
        Self {
            series: listed.iter().map(|name| (name.clone(), SeriesStats::default())).collect(),
            not_finite: NameMap::default(),
            report_count: 0,
            has_no_list: listed.is_empty(),
            verdict: RuleVerdict::new(spec),
        }
    }

    /// Tests the rules on an observation, and adds it to its series. Gives the number of that
    /// series and the value's index in it, or none for `nan` and `inf`.
    pub fn record(&mut self, observation: &Observation) -> Option<(usize, u64)> {
        let name = observation.name;
        if self.verdict.awaits_report_of(name) {
            self.test_rules(observation);
        }
        self.report_count += 1;
        let text = match observation.value {
            Value::Printed(text) => text,
            Value::NotFinite(kind) => {
                self.not_finite.entry(name.to_owned()).or_default().add(kind, observation.step);
                return None;
            }
        };
        if let Some(reports) = self.not_finite.get_mut(name) {
            reports.streak = None;
        }
        // `entry` would copy the name for every value.
        let number = match self.series.get_index_of(name) {
            Some(number) => number,
            None => self.series.insert_full(name.to_owned(), SeriesStats::default()).0,
        };
        Some((number, self.series[number].add(text, observation.time)))
    }

    /// Each series by its name. Its place here is its number, and with a list 0 is the objective.
    pub fn series(&self) -> &NameMap<SeriesStats> {
        &self.series
    }

    /// This comes before the observation is counted.
    fn test_rules(&mut self, observation: &Observation) {
        let number = match observation.value {
            Value::NotFinite(kind) => Some(kind.number()),
            printed @ Value::Printed(_) => printed.finite(),
        };
        let Some(number) = number else { return };
        let series = self.series.get(observation.name);
        let position = self.reports_of(observation.name) + 1;
        self.verdict.test(&NumberReport { observation, number, series, position });
    }

    /// How many reports a metric has had, finite or not.
    pub fn reports_of(&self, name: &str) -> u64 {
        let values = self.series.get(name).map_or(0, |series| series.count);
        values + self.not_finite.get(name).map_or(0, |reports| reports.total)
    }

    /// The metrics whose last report was `nan` or `inf`, the objective first. A name that is not
    /// listed and never had a number counts only if it is plainly a metric's, and not the starting
    /// point `best_loss=inf`.
    pub fn not_finite(&self) -> Vec<String> {
        let is_metric = |name: &&str| {
            let is_plainly_one =
                Goal::implied_by(name).is_some() && !name.to_lowercase().contains("best");
            self.series.contains_key(*name) || is_plainly_one
        };
        let names = self.streaks().map(|(name, _)| name).filter(is_metric);
        let mut names: Vec<_> = names.map(str::to_owned).collect();
        names.sort_by_key(|name| !self.is_objective(name));
        names
    }

    /// The finding `Diverged`, if the objective's last report was not finite. With no list, that of
    /// any metric which has had a number will do. `may_recover` is false once the run has ended.
    pub fn divergence(&self, may_recover: bool) -> Option<Finding> {
        const MAX_NAMED: usize = 3;
        let has_diverged = |(name, streak): &(&str, &NotFiniteStreak)| {
            let is_objective = self.is_objective(name);
            let counts = is_objective || (self.has_no_list && self.has_number(name));
            counts && !(may_recover && may_be_loss_scaling(name, is_objective, streak))
        };
        let mut diverged: Vec<_> = self.streaks().filter(has_diverged).collect();
        diverged.sort_by_key(|(name, _)| Goal::implied_by(name).is_none());
        let ((name, streak), others) = diverged.split_first()?;

        let mut message = format!("training has diverged: {} is {streak}", quote_text(name));
        message += &match self.latest(name) {
            Some(value) => format!(", and its last number was {value}"),
            None => ", and never was a number".to_owned(),
        };
        if !others.is_empty() {
            let names: Vec<_> = others.iter().map(|(name, _)| *name).collect();
            message += &format!(". Also not finite: {}", listed(&names, MAX_NAMED));
        }
        Some(Finding::new(FindingCode::Diverged, message))
    }

    fn streaks(&self) -> impl Iterator<Item = (&str, &NotFiniteStreak)> {
        let all = self.not_finite.iter();
        all.filter_map(|(name, reports)| Some((name.as_str(), reports.streak.as_ref()?)))
    }

    fn is_objective(&self, name: &str) -> bool {
        !self.has_no_list && self.series.first().is_some_and(|(first, _)| first == name)
    }

    fn has_number(&self, name: &str) -> bool {
        self.series.get(name).is_some_and(|series| series.numbers > 0)
    }

    /// True if the first listed metric has a value, or with no list if any metric has.
    pub fn has_objective(&self) -> bool {
        self.series.first().is_some_and(|(_, series)| series.has_value())
    }

    /// The summary of each metric that has a value. With no list, the series come first, then the
    /// counters, and last what had only one value, which is as a rule a setting.
    pub fn summaries(&self) -> IndexMap<String, MetricSummary> {
        let mut with_value: Vec<_> =
            self.series.iter().filter(|(_, series)| series.has_value()).collect();
        if self.has_no_list {
            with_value.sort_by_key(|(name, series)| {
                let is_counter = vocabulary::is_bookkeeping(name) || series.has_only_counts();
                (series.count == 1, !series.has_changed(), is_counter)
            });
        }
        let summary = |(name, series): (&String, &SeriesStats)| {
            let not_finite = self.not_finite.get(name).and_then(|reports| reports.streak.clone());
            (name.clone(), MetricSummary { not_finite, ..series.summary() })
        };
        with_value.into_iter().map(summary).collect()
    }

    /// The last value of a metric, as printed.
    pub fn latest(&self, name: &str) -> Option<&str> {
        self.series.get(name)?.latest()
    }

    /// The names of the listed metrics that have no value.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.series.iter().filter(|(_, series)| !series.has_value()).map(|(name, _)| name.as_str())
    }

    /// The names of the metrics that have a value.
    pub fn found(&self) -> impl Iterator<Item = &str> {
        self.series.iter().filter(|(_, series)| series.has_value()).map(|(name, _)| name.as_str())
    }

    /// The metrics whose rules have had nothing to test, each with the kind of its rule.
    pub fn rules_without_number<'a>(
        &'a self,
        fail: &'a FailRules,
    ) -> IndexMap<&'a str, &'static str> {
        let of_stop = self.verdict.metrics_of_unmet().filter(|name| !self.has_number(name));
        let of_fail = fail.metrics().filter(|name| self.reports_of(name) == 0);
        of_stop.map(|name| (name, "stop")).chain(of_fail.map(|name| (name, "fail"))).collect()
    }
}
