//! What the observations add up to: a summary of each series, and whether the stop rules have been met.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Observation, number};
use crate::spec::{Comparison, Goal, Spec, StopRule};
use crate::summary::MetricSummary;

const MAX_SAMPLES: usize = 48;

/// Its size is bounded by the number of names, which the readers limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    series: IndexMap<String, Series>,
    has_rules: bool,
    unmet: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Rule {
    rule: StopRule,
    /// Set for a Trial's objective, whose best value so far is compared.
    goal: Option<Goal>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    count: u64,
    latest: String,
    min: Option<Extreme>,
    max: Option<Extreme>,
    /// One number in every `2^halvings`.
    samples: Vec<f64>,
    halvings: u32,
    numbers: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Extreme {
    number: f64,
    text: String,
}

impl Tally {
    pub fn new(spec: &Spec) -> Self {
        let names = spec.reading.metrics();
        let watch = |rule: &StopRule| {
            let trial = spec.trial.as_ref().filter(|_| names.objective() == Some(&rule.name));
            Rule { rule: rule.clone(), goal: trial.map(|trial| trial.goal) }
        };
        Self {
            series: names.as_slice().iter().map(|name| (name.clone(), Series::default())).collect(),
            has_rules: !spec.stop.is_empty(),
            unmet: spec.stop.as_slice().iter().map(watch).collect(),
        }
    }

    pub fn record(&mut self, observation: &Observation) {
        let Observation { name, value, .. } = *observation;
        let index = self.series.get_index_of(name);
        let index =
            index.unwrap_or_else(|| self.series.insert_full(name.to_owned(), Series::default()).0);
        let series = &mut self.series[index];
        series.count += 1;
        value.clone_into(&mut series.latest);
        if let Some(number) = number::parse(value.as_bytes()) {
            series.add(number, value);
            self.unmet
                .retain(|watched| watched.rule.name != name || !watched.is_met(series, number));
        }
    }

    /// False when there are no rules.
    pub fn stop_rules_met(&self) -> bool {
        self.has_rules && self.unmet.is_empty()
    }

    /// The metrics that have a value: listed ones in their order, others in the order they were found.
    pub fn summaries(&self) -> IndexMap<String, MetricSummary> {
        let valued = self.series.iter().filter(|(_, series)| series.count > 0);
        valued.map(|(name, series)| (name.clone(), series.summary())).collect()
    }

    pub(super) fn latest(&self, name: &str) -> Option<&str> {
        self.series.get(name).filter(|series| series.count > 0).map(|series| series.latest.as_str())
    }

    /// The listed metrics that have no value.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.series.iter().filter(|(_, series)| series.count == 0).map(|(name, _)| name.as_str())
    }

    /// The metrics that have a value.
    pub(super) fn found(&self) -> impl Iterator<Item = &str> {
        self.series.iter().filter(|(_, series)| series.count > 0).map(|(name, _)| name.as_str())
    }

    /// The metrics of stop rules that have had no number, each with its latest text if it has had any.
    pub(super) fn rules_without_number(&self) -> IndexMap<&str, Option<&str>> {
        let names = self.unmet.iter().map(|watched| watched.rule.name.as_str());
        names
            .map(|name| (name, self.series.get(name).filter(|series| series.count > 0)))
            .filter(|(_, series)| series.is_none_or(|series| series.numbers == 0))
            .map(|(name, series)| (name, series.map(|series| series.latest.as_str())))
            .collect()
    }

    /// Whether the first listed metric has a value; with no list, whether any has.
    pub fn has_objective(&self) -> bool {
        self.series.first().is_some_and(|(_, series)| series.count > 0)
    }
}

impl Rule {
    fn is_met(&self, series: &Series, current: f64) -> bool {
        let best = self.goal.and_then(|goal| {
            if goal == Goal::Minimize { &series.min } else { &series.max }.as_ref()
        });
        let value = best.map_or(current, |best| best.number);
        series.count >= self.rule.after
            && match self.rule.comparison {
                Comparison::Less => value < self.rule.threshold,
                Comparison::Greater => value > self.rule.threshold,
                Comparison::Equal => value == self.rule.threshold,
            }
    }
}

impl Series {
    fn add(&mut self, number: f64, text: &str) {
        // Ties keep the earlier text, as Katib does.
        if self.min.as_ref().is_none_or(|min| number < min.number) {
            Extreme::set(&mut self.min, number, text);
        }
        if self.max.as_ref().is_none_or(|max| number > max.number) {
            Extreme::set(&mut self.max, number, text);
        }
        if self.numbers.trailing_zeros() >= self.halvings {
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.halvings += 1;
            }
            self.samples.push(number);
        }
        self.numbers += 1;
    }

    fn summary(&self) -> MetricSummary {
        let text = |extreme: &Option<Extreme>| extreme.as_ref().map(|extreme| extreme.text.clone());
        let (min, max) = (text(&self.min), text(&self.max));
        MetricSummary {
            min,
            max,
            latest: self.latest.clone(),
            count: self.count,
            curve: self.curve(),
        }
    }

    fn curve(&self) -> String {
        let (Some(min), Some(max), 2..) = (&self.min, &self.max, self.numbers) else {
            return String::new();
        };
        let latest_is_sampled = (self.numbers - 1).trailing_zeros() >= self.halvings;
        let latest = number::parse(self.latest.as_bytes()).filter(|_| !latest_is_sampled);
        // Halved, so that the difference of two huge numbers stays finite.
        let span = max.number / 2.0 - min.number / 2.0;
        let height = |number: f64| {
            if span > 0.0 { (number / 2.0 - min.number / 2.0) / span * 7.0 } else { 3.0 }
        };
        self.samples
            .iter()
            .copied()
            .chain(latest)
            .map(|number| char::from(b'0' + height(number).round() as u8))
            .collect()
    }
}

impl Extreme {
    fn set(slot: &mut Option<Self>, number: f64, text: &str) {
        let extreme = slot.get_or_insert(Self { number, text: String::new() });
        extreme.number = number;
        text.clone_into(&mut extreme.text);
    }
}
