//! Which metric runs are ranked by, and in which direction.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use trialtap_core::goal::{Goal, Measure, MeasureKind};
use trialtap_core::series::{Cadence, Phase, Place, evaluation_set};
use trialtap_core::summary::{MetricSummary, series_meant};
use trialtap_metrics::vocabulary;

use super::parameters::ParameterValue;
use crate::health::Report;

/// What the user has asked for. Each choice that is left open is made from the runs.
#[derive(Default)]
pub struct RankingChoices {
    /// The metrics to show. The first is the objective.
    pub metrics: Vec<String>,
    pub goal: Option<Goal>,
}

pub struct Criterion {
    pub objective: String,
    /// Nobody named an objective, so it was picked from the metrics.
    pub is_picked: bool,
    pub goal: Option<Goal>,
    pub goal_source: GoalSource,
}

/// Where the goal came from, or why there is none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GoalSource {
    Flag,
    /// The runs' own setting, or their Trials'.
    Runs,
    /// The objective's name.
    Name,
    /// The runs have opposite goals.
    Conflict,
    Unknown,
}

impl Criterion {
    /// None if no run has a metric or an objective.
    pub fn of(reports: &[&Report], choices: &RankingChoices) -> Option<Self> {
        let own_objective = |report: &&Report| {
            Some(bare_name(report, report.summary.objective.as_deref()?).to_owned())
        };
        let own_objectives: Vec<_> = reports.iter().filter_map(own_objective).collect();
        let own_objectives = own_objectives.iter().map(String::as_str);
        let named = choices.metrics.first().map(String::as_str).or(most_common(own_objectives));
        let wanted_goal = choices.goal.or(reports.iter().find_map(|report| report.summary.goal));
        let objective = named.or_else(|| pick_objective(reports, wanted_goal))?;

        // A run's goal is for its own objective, which need not be the one that was asked for.
        let is_for_it = |report: &&&Report| match &report.summary.objective {
            Some(own) => own == objective || bare_name(report, own) == objective,
            None => named.is_none() || Goal::implied_by(objective).is_none(),
        };
        let own_goals: Vec<_> =
            reports.iter().filter(is_for_it).filter_map(|it| it.summary.goal).collect();
        let (goal, goal_source) = match (choices.goal, own_goals.first()) {
            (Some(goal), _) => (Some(goal), GoalSource::Flag),
            (None, Some(first)) if own_goals.iter().all(|goal| goal == first) => {
                (Some(*first), GoalSource::Runs)
            }
            (None, Some(_)) => (None, GoalSource::Conflict),
            (None, None) => match Goal::implied_by(objective).or_else(|| {
                reports.iter().find_map(|it| {
                    Goal::implied_by(&it.whole_metrics().get(objective)?.place.as_ref()?.metric)
                })
            }) {
                Some(goal) => (Some(goal), GoalSource::Name),
                None => (None, GoalSource::Unknown),
            },
        };
        // Each run is judged by the series that the name means in it. If all agree, that is named.
        let all = || reports.iter().map(|it| it.whole_metrics());
        let mut meant =
            all().filter_map(|it| Some(it.get_key_value(series_meant(objective, it))?.0));
        let is_shared = |first: &&String| all().all(|it| series_meant(first, it) == *first);
        let shared =
            meant.next().filter(|first| meant.all(|other| other == *first)).filter(is_shared);
        Some(Self {
            objective: shared.map_or(objective, String::as_str).to_owned(),
            is_picked: named.is_none(),
            goal,
            goal_source,
        })
    }

    /// Such as `the lowest val_loss`. An error says why there is no goal, and what to do.
    pub fn rule(&self) -> Result<String, String> {
        let name = &self.objective;
        let set_goal = "give --goal minimize or --goal maximize";
        let other = if self.is_picked { ", or choose another metric with --metrics" } else { "" };
        match (self.goal, self.goal_source) {
            (Some(Goal::Minimize), _) => Ok(format!("the lowest {name}")),
            (Some(Goal::Maximize), _) => Ok(format!("the highest {name}")),
            (None, GoalSource::Conflict) => {
                Err(format!("their goals for {name} differ: {set_goal}"))
            }
            (None, _) => Err(format!("{name} has no goal: {set_goal}{other}")),
        }
    }
}

/// The bare name that means this series in a run, or else the series' own.
fn bare_name<'a>(report: &'a Report, series: &'a str) -> &'a str {
    let metrics = report.whole_metrics();
    let metric = metrics.get(series).and_then(|it| Some(it.place.as_ref()?.metric.as_str()));
    metric.filter(|metric| series_meant(metric, metrics) == series).unwrap_or(series)
}

/// Of those that are most common, the first.
fn most_common<'a>(names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut counts: IndexMap<&str, usize> = IndexMap::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    counts.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name)
}

/// What the runs have of one bare name.
struct Candidate<'a> {
    /// The first run that has it, and its first series there.
    first: (&'a Report, &'a MetricSummary),
    runs: usize,
    /// Some run has several values, or the runs have different ones.
    changes: bool,
    differs: bool,
}

/// A metric of validation or of test, else a reward, else a loss, else any other. Its name must tell
/// a goal that fits `wanted_goal`, and most runs must have it.
fn pick_objective<'a>(reports: &[&'a Report], wanted_goal: Option<Goal>) -> Option<&'a str> {
    // A run that crashed early may lack the metrics of validation, so it has no say.
    let has_say = |it: &&Report| {
        it.state.has_result() && !it.whole_metrics().is_empty() && it.flaws().is_empty()
    };
    let mut voters: Vec<_> = reports.iter().copied().filter(has_say).collect();
    if voters.is_empty() {
        voters = reports.to_vec();
    }
    let mut candidates: IndexMap<&str, Candidate> = IndexMap::new();
    for &report in &voters {
        for (name, metric) in report.whole_metrics() {
            // A program may print a setting such as `iou=0.7` as it would a metric.
            let is_setting =
                metric.count == 1
                    && report.summary.parameters.get(name).is_some_and(|it| {
                        ParameterValue::of(it) == ParameterValue::of(&metric.latest)
                    });
            if is_setting {
                continue;
            }
            let bare = metric.bare_name(name);
            let new =
                Candidate { first: (report, metric), runs: 0, changes: false, differs: false };
            let candidate = candidates.entry(bare).or_insert(new);
            let first = candidate.first.1;
            candidate.runs += usize::from(bare == name);
            candidate.changes |= metric.min != metric.max;
            candidate.differs |= (&metric.min, &metric.max) != (&first.min, &first.max);
        }
    }
    let can_rank = candidates.iter().any(|(name, it)| it.differs && Measure::of(name).is_some());
    // As `Mean accuracy` does for the `accuracy` of each fold.
    let sums_up = |name: &str| {
        let (first, rest) = name.split_once([' ', '_']).unwrap_or_default();
        ["mean", "avg", "average"].contains(&&*first.to_lowercase())
            && candidates.contains_key(rest)
    };
    let key = |(name, it): &(&&str, &Candidate)| {
        let (measure, metrics) = (Measure::of(name), it.first.0.whole_metrics());
        let place = metrics.get(series_meant(name, metrics)).and_then(|it| it.place.as_ref());
        let by_kind = measure.filter(|it| it.is_of_evaluation).map(|_| Phase::Val);
        let phase = vocabulary::phase_in(name).or(place.and_then(|place| place.phase)).or(by_kind);
        let phase = [Phase::Val, Phase::Test].iter().position(|it| Some(*it) == phase);
        let kind = measure.map(|measure| measure.kind);
        let is_opposite = Goal::implied_by(name).zip(wanted_goal).is_some_and(|(a, b)| a != b);
        let is_one_batch =
            |it: &Place| it.cadence == Some(Cadence::Batch) && it.aggregate.is_none();
        // What is the same in every run, as a threshold is, ranks none of them.
        let is_constant =
            it.runs > 1 && !it.differs && (can_rank || (phase.is_none() && !it.changes));
        let is_unfit = [vocabulary::is_bookkeeping(name), is_opposite, is_constant, kind.is_none()];
        let is_doubtful = [
            it.runs * 2 < voters.len(),
            phase.is_none() && !it.changes && !sums_up(name),
            place.is_some_and(is_one_batch),
        ];
        let is_lesser = [
            kind != Some(MeasureKind::Reward),
            phase.is_none() && kind != Some(MeasureKind::Loss),
            measure.is_some_and(|measure| measure.is_partial),
            !sums_up(name),
        ];
        (is_unfit, is_doubtful, phase.unwrap_or(2), is_lesser, Reverse(evaluation_set(name)))
    };
    candidates.iter().min_by_key(key).map(|(name, _)| *name)
}
