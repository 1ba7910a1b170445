//! Which metric runs are ranked by, and in which direction.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use trialtap_core::goal::Goal;
use trialtap_core::series::{Cadence, Phase, evaluation_set};
use trialtap_core::summary::series_meant;
use trialtap_metrics::vocabulary;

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

    /// How the runs are ranked, and what was assumed for that.
    pub fn explanation(&self) -> String {
        let name = &self.objective;
        let set_goal = "give --goal minimize or --goal maximize";
        let mut text = match (self.goal, self.goal_source) {
            (None, GoalSource::Conflict) => {
                format!("No run is marked best, since their goals for {name} differ: {set_goal}.")
            }
            (None, _) => format!("No run is marked best, since {name} has no goal: {set_goal}."),
            (Some(goal), source) => {
                let end = if goal == Goal::Minimize { "lowest" } else { "highest" };
                let assumed = match source {
                    GoalSource::Name => format!(" The goal, {goal}, is taken from that name."),
                    _ => String::new(),
                };
                format!("Ranked by the {end} {name}.{assumed}")
            }
        };
        if self.is_picked {
            text += " The runs name no objective: --metrics chooses another.";
        }
        text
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

/// The metric that most runs would choose: one whose name tells a goal that fits `wanted_goal`, that
/// is not one batch's, of validation if there is one, and else the first.
fn pick_objective<'a>(reports: &[&'a Report], wanted_goal: Option<Goal>) -> Option<&'a str> {
    let choice_of = |report: &&'a Report| {
        let metrics = report.whole_metrics();
        let bare =
            metrics.iter().map(|(name, it)| it.place.as_ref().map_or(name, |place| &place.metric));
        bare.map(String::as_str).min_by_key(|name| {
            let implied = Goal::implied_by(name);
            let is_opposite = implied.zip(wanted_goal).is_some_and(|(own, wanted)| own != wanted);
            let place = metrics.get(series_meant(name, metrics)).and_then(|it| it.place.as_ref());
            let phase = vocabulary::phase_in(name).or(place.and_then(|place| place.phase));
            let is_bookkeeping = vocabulary::is_bookkeeping(name);
            (
                is_bookkeeping,
                is_opposite,
                implied.is_none(),
                place
                    .is_some_and(|it| it.cadence == Some(Cadence::Batch) && it.aggregate.is_none()),
                phase != Some(Phase::Val),
                phase != Some(Phase::Test),
                Reverse(evaluation_set(name)),
            )
        })
    };
    // A run that crashed early may lack the metrics of validation, so it has no say.
    let has_any_result =
        reports.iter().any(|it| it.state.has_result() && !it.whole_metrics().is_empty());
    let voters = reports.iter().filter(|report| report.state.has_result() || !has_any_result);
    most_common(voters.filter_map(choice_of))
}
