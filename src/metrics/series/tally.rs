//! What the observations of an attempt add up to.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::rule::PendingRule;
use super::stats::SeriesStats;
use crate::metrics::observations::{NameMap, Observation};
use crate::metrics::vocabulary;
use crate::spec::Spec;
use crate::summary::MetricSummary;

/// The statistics of each metric, and the state of the stop rules. Its size is bounded by the
/// number of names, which the intake limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The listed metrics in their order, or with no list all in the order they were found.
    series: NameMap<SeriesStats>,
    #[serde(default)]
    has_no_list: bool,
    has_rules: bool,
    unmet: Vec<PendingRule>,
}

impl Tally {
    pub fn new(spec: &Spec) -> Self {
        let listed = spec.reading.metrics().as_slice();
        Self {
            series: listed.iter().map(|name| (name.clone(), SeriesStats::default())).collect(),
            has_no_list: listed.is_empty(),
            has_rules: !spec.stop.is_empty(),
            unmet: spec.stop.as_slice().iter().map(|rule| PendingRule::new(rule, spec)).collect(),
        }
    }

    /// Adds an observation to its series, and tests the rules on that series. Gives the value's
    /// number, unless it is text.
    pub fn record(&mut self, observation: &Observation) -> Option<f64> {
        let name = observation.name;
        // `entry` would copy the name for every value.
        let series = match self.series.get_mut(name) {
            Some(series) => series,
            None => self.series.entry(name.to_owned()).or_default(),
        };
        let number = series.add(observation.value)?;
        self.unmet.retain(|rule| rule.metric() != name || !rule.is_met(series, number));
        Some(number)
    }

    /// True once every stop rule has been met. False if there are no rules.
    pub fn stop_rules_met(&self) -> bool {
        self.has_rules && self.unmet.is_empty()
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
                (series.count() == 1, !series.has_changed(), is_counter)
            });
        }
        with_value.into_iter().map(|(name, series)| (name.clone(), series.summary())).collect()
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

    /// The metrics of stop rules that have had no number, each with its latest text if it has one.
    pub fn rules_without_number(&self) -> IndexMap<&str, Option<&str>> {
        let has_number = |name: &str| self.series.get(name).is_some_and(SeriesStats::has_number);
        let names = self.unmet.iter().map(PendingRule::metric).filter(|name| !has_number(name));
        names.map(|name| (name, self.latest(name))).collect()
    }
}
