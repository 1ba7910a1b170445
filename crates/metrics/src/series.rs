//! The fifth stage: observations add up to series, and series meet rules.
//!
//! The [`Tally`] holds a `SeriesStats` for each name, the `NotFiniteReports` that tell a
//! divergence, and the `RuleVerdict`, which has a `PendingRule` for each rule that has not been met
//! yet. The [`SilenceWatch`] stands beside it, and judges the time in which nothing came.

mod restarts;
mod rules;
mod silence;
mod stats;

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::goal::{Measure, MeasureKind};
use trialtap_core::series::{Axis, Phase, Place};
use trialtap_core::spec::{FailRules, Goal, Spec};
use trialtap_core::summary::{MetricSummary, NonFinite, NotFiniteStreak};
use trialtap_core::text::listed;

use crate::number;
use crate::observations::{NameMap, Observation, Step, Value};
use crate::quote::quote_text;
use crate::vocabulary::{is_bookkeeping, is_gradient_norm, is_measure, phase_in};
use rules::{NumberReport, RuleVerdict};
pub use silence::{InputLook, SilenceWatch};
pub use stats::Point;
use stats::{NotFiniteReports, SeriesStats};

/// While training goes on, so many reports of a gradient's norm in a row are no loss scaling.
const MIN_NAN_NORMS: u64 = 3;

/// The statistics of each metric, and the state of the rules. Its size is bounded by the number of
/// names, which the intake limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The listed metrics in their order, or with no list all in the order they were found.
    series: NameMap<SeriesStats>,
    not_finite: NameMap<NotFiniteReports>,
    /// The place of each series that has one, with its first step.
    places: NameMap<(Place, Option<Step>)>,
    /// The series that a bare name means, where that is another than the one of that name.
    leaders: NameMap<String>,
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
            places: NameMap::default(),
            leaders: NameMap::default(),
            report_count: 0,
            has_no_list: listed.is_empty(),
            verdict: RuleVerdict::new(spec),
        }
    }

    /// Tests the rules on an observation, and adds it to its series. Gives the number of that
    /// series and the value's index in it, or none for `nan` and `inf`.
    pub fn record(&mut self, observation: &Observation) -> Option<(usize, u64)> {
        let name = observation.name;
        let known = self.series.get_index_of(name);
        if let Some(place) =
            observation.place.filter(|_| known.is_none_or(|at| self.series[at].count < 2))
        {
            self.note_place(observation, place);
        }
        if self.verdict.is_open() {
            self.test_rules(observation);
        }
        self.report_count += 1;
        let text = match observation.value {
            Value::Printed(text) => text,
            Value::NotFinite(kind) => {
                self.not_finite.entry(name.to_owned()).or_default().add(kind, observation);
                return None;
            }
        };
        if let Some(reports) = self.not_finite.get_mut(name) {
            reports.streak = None;
        }
        // `entry` would copy the name for every value.
        let number = match known {
            Some(number) => number,
            None => self.series.insert_full(name.to_owned(), SeriesStats::default()).0,
        };
        Some((number, self.series[number].add(text, observation)))
    }

    /// Which series leads can change only with the first two reports of each.
    fn note_place(&mut self, observation: &Observation, place: &Place) {
        let entry = self.places.entry(observation.name.to_owned());
        entry.or_insert((Place::default(), observation.step)).0.clone_from(place);
        let reports = |name: &str| self.own_reports(name) + u64::from(name == observation.name);
        let all = self.places.iter().filter(|(_, (other, _))| other.metric == place.metric);
        let leader = all.min_by_key(|(name, (place, _))| place.precedence(reports(name)));
        match leader.map(|(name, _)| name.clone()).filter(|name| *name != place.metric) {
            Some(leader) => self.leaders.insert(place.metric.clone(), leader),
            None => self.leaders.shift_remove(&place.metric),
        };
    }

    /// The series that a name means as the objective.
    pub fn meant_by<'a>(&'a self, name: &'a str) -> &'a str {
        self.leaders.get(name).map_or(name, String::as_str)
    }

    /// The bare name of a series.
    pub fn metric_of<'a>(&'a self, series: &'a str) -> &'a str {
        self.places.get(series).map_or(series, |(place, _)| &place.metric)
    }

    /// Each series by its name. Its place here is its number.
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
        let position = self.own_reports(observation.name) + 1;
        let metric = observation.place.map_or(observation.name, |place| &place.metric);
        // Validation, or rank 0, may be yet to print. It has had its turn by the next epoch.
        let may_be_outranked =
            self.places.get(observation.name).is_some_and(|(place, first_step)| {
                let is_in_first_epoch =
                    observation.axis == Axis::Epoch && observation.step == *first_step;
                let is_training = place.phase == Some(Phase::Train) && phase_in(metric).is_none();
                (is_training || place.rank > Some(0)) && (position == 1 || is_in_first_epoch)
            });
        let leads = self.meant_by(metric) == observation.name && !may_be_outranked;
        self.verdict.test(&NumberReport { observation, number, series, position, metric, leads });
    }

    fn own_reports(&self, series: &str) -> u64 {
        let values = self.series.get(series).map_or(0, |series| series.count);
        values + self.not_finite.get(series).map_or(0, |reports| reports.total)
    }

    /// How many reports a name has had in all its series, finite or not.
    pub fn reports_of(&self, name: &str) -> u64 {
        let further =
            self.places.iter().filter(|(own, (place, _))| place.metric == name && *own != name);
        self.own_reports(name) + further.map(|(own, _)| self.own_reports(own)).sum::<u64>()
    }

    /// The metrics whose last report was `nan` or `inf`, the objective first. A name that is not
    /// listed and never had a number counts only if it is plainly a metric's.
    pub fn not_finite(&self) -> Vec<String> {
        let is_metric = |name: &&str| self.series.contains_key(*name) || is_result(name);
        let names = self.streaks().map(|(name, _)| name).filter(is_metric);
        let mut names: Vec<_> = names.map(str::to_owned).collect();
        names.sort_by_key(|name| !self.is_objective(name));
        names
    }

    /// What is wrong with the training itself. `is_running` is false once the run has ended. A list
    /// leaves the gradient's norm unread, so the reader counts the `zeroed_losses` beside it.
    pub fn findings(&self, is_running: bool, zeroed_losses: u64) -> impl Iterator<Item = Finding> {
        let is_zeroed = zeroed_losses >= if is_running { MIN_NAN_NORMS } else { 1 }
            && self.series.get("loss").is_some_and(SeriesStats::has_changed);
        let message =
            "training has diverged: `grad_norm` is not finite, and `loss` is printed as 0";
        let by_zeros = || is_zeroed.then(|| Finding::new(FindingCode::Diverged, message));
        self.divergence(is_running).or_else(by_zeros).into_iter().chain(self.several_trainings())
    }

    /// An accuracy or one batch's loss may dip by chance as a second stage begins. So losses decide
    /// if there are any, and most of those must agree.
    fn several_trainings(&self) -> Option<Finding> {
        let restarted = self.series.iter().filter(|(_, series)| series.restarts.has_any());
        let mut results: Vec<_> =
            restarted.filter(|(name, _)| self.is_objective(name) || is_measure(name)).collect();
        if results.iter().any(|(name, _)| is_loss(name)) {
            results.retain(|(name, _)| is_loss(name));
        }
        let several =
            results.iter().filter_map(|(name, it)| Some((name, it.restarts.trainings()?)));
        let (name, count) =
            several.clone().next().filter(|_| several.count() * 2 > results.len())?;
        let sign = format!("{} has begun {count} times from its first step", quote_text(name));
        Some(Finding::several_trainings(&sign))
    }

    /// Whether these last reports of a name show that training has diverged.
    ///
    /// Loss scaling makes a loss `inf` now and then, and the gradient's norm `inf` or `nan`, most of
    /// all in the first steps. Transformers prints a `nan` loss as 0, so only the norm shows that.
    fn has_diverged(&self, name: &str, streak: &NotFiniteStreak, may_recover: bool) -> bool {
        /// The scale is halved at each step, from 65,536 as a rule.
        const MAX_SCALING_STEPS: u64 = 32;
        let is_cost = is_result(name) && Goal::implied_by(name) == Some(Goal::Minimize);
        let is_own = self.is_objective(name);
        let needed_reports = if is_gradient_norm(name) && !is_own {
            let mut losses = self.series.iter().filter(|(name, _)| is_loss(name));
            let is_zeroed = |series: &SeriesStats| {
                series.has_changed() && series.latest().and_then(number::parse) == Some(0.0)
            };
            match (losses.any(|(_, series)| is_zeroed(series)), may_recover) {
                (_, true) if !self.has_number(name) => MAX_SCALING_STEPS,
                (_, true) => MIN_NAN_NORMS,
                (true, false) => 1,
                (false, false) => 2,
            }
        } else if is_own || is_cost || (self.has_no_list && self.has_number(name)) {
            let is_certain = streak.latest == NonFinite::Nan && (is_own || is_result(name));
            if may_recover && !is_certain { 2 } else { 1 }
        } else {
            return false;
        };
        streak.reports >= needed_reports
    }

    /// The finding `Diverged`. `may_recover` is false once the run has ended.
    pub fn divergence(&self, may_recover: bool) -> Option<Finding> {
        const MAX_NAMED: usize = 3;
        let diverged = self.streaks().filter(|(name, it)| self.has_diverged(name, it, may_recover));
        let mut diverged: Vec<_> = diverged.collect();
        diverged.sort_by_key(|(name, _)| Goal::implied_by(name).is_none());
        let ((name, streak), others) = diverged.split_first()?;

        let streak = streak.describe(self.not_finite[*name].axis);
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
        let first = self.series.first().filter(|_| !self.has_no_list);
        first.is_some_and(|(first, _)| first == name || first == self.metric_of(name))
    }

    fn has_number(&self, name: &str) -> bool {
        let mut own = [name, self.meant_by(name)].into_iter().filter_map(|it| self.series.get(it));
        own.any(|series| series.numbers > 0)
    }

    /// True if the first listed metric has a value, or with no list if any metric has.
    pub fn has_objective(&self) -> bool {
        self.series.first().is_some_and(|(name, _)| self.latest(self.meant_by(name)).is_some())
    }

    /// The summary of each series that has a value. With no list, those that change come first, then
    /// the counters, and then what had one value. Last of all come the ranks that don't lead.
    pub fn summaries(&self) -> IndexMap<String, MetricSummary> {
        let place_of = |name: &str| self.places.get(name).map(|(place, _)| place);
        let mut with_value = Vec::from_iter(self.series.iter().filter(|(_, it)| it.has_value()));
        with_value.sort_by_cached_key(|(name, series)| {
            let (metric, rank_of) = (self.metric_of(name), |name| place_of(name)?.rank);
            let leader = self.meant_by(metric);
            let other_rank = rank_of(name).filter(|rank| Some(*rank) != rank_of(leader));
            let is_counter = is_bookkeeping(name) || series.has_only_counts();
            let unlisted = (series.count == 1, !series.has_changed(), is_counter);
            let listed = (leader != *name, self.series.get_index_of(metric));
            (other_rank, if self.has_no_list { Ok(unlisted) } else { Err(listed) })
        });
        let is_further = |(name, (place, _)): &(&String, &(Place, _))| place.metric != **name;
        let with_further = self.places.iter().filter(is_further).map(|(_, (it, _))| &it.metric);
        let with_further: HashSet<_> = with_further.collect();
        let tells_more = |place: &&Place| {
            let is_evaluation = place.is_evaluation() && phase_in(&place.metric).is_none();
            is_evaluation || with_further.contains(&place.metric)
        };
        let summary = |(name, series): (&String, &SeriesStats)| {
            let not_finite = self.not_finite.get(name).and_then(|reports| reports.streak.clone());
            let place = place_of(name).filter(tells_more).cloned();
            (name.clone(), MetricSummary { not_finite, place, ..series.summary() })
        };
        with_value.into_iter().map(summary).collect()
    }

    /// The last value of a metric, as printed.
    pub fn latest(&self, name: &str) -> Option<&str> {
        self.series.get(name)?.latest()
    }

    /// The names of the listed metrics that have no value.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        let names = self.series.keys().map(String::as_str);
        names.filter(|name| self.latest(self.meant_by(name)).is_none())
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

/// True for a name that is plainly a result's, and not the starting point `best_loss=inf`.
fn is_result(name: &str) -> bool {
    Measure::of(name).is_some() && !name.to_lowercase().contains("best")
}

fn is_loss(name: &str) -> bool {
    Measure::of(name).is_some_and(|measure| measure.kind == MeasureKind::Loss)
}
