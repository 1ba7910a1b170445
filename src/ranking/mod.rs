//! Compares runs. Nothing here does I/O or reads a clock.
//!
//! A [`Ranking`] takes the reports on some runs. It finds the `Criterion` to rank them by, the
//! parameters in which they differ, and the best one. Every form of `compare`'s output is drawn
//! from it, and so is the table of `status experiment/…`. A [`ThinnedSeries`] cuts a run's values
//! down to what a chart can show.

mod criterion;
#[cfg(test)]
mod tests;
mod thinned_series;

use std::collections::HashSet;

use indexmap::IndexSet;
use trialtap_core::goal::Goal;
use trialtap_core::summary::{MetricSummary, series_meant};
use trialtap_core::text;

use crate::health::{self, Report, RunState, Verdict};
use criterion::Criterion;
pub use criterion::{GoalSource, RankingChoices};
pub use thinned_series::{CurvePoint, ThinnedSeries};

pub struct Ranking<'a> {
    /// Sound runs by their value, then flawed ones by theirs, and then those that have none.
    pub runs: Vec<RankedRun<'a>>,
    pub criterion: Option<Criterion>,
    /// The metrics that were asked for beside the objective.
    pub other_metrics: &'a [String],
    /// The names of the parameters in which the runs differ.
    pub parameters: Vec<&'a str>,
}

pub struct RankedRun<'a> {
    pub report: &'a Report,
    /// Where the report stood among those that were given.
    pub given_at: usize,
    /// The target, without the directory or the kind that all the runs share.
    pub label: &'a str,
    pub verdict: Verdict<'a>,
    pub is_best: bool,
}

impl<'a> Ranking<'a> {
    pub fn of(reports: &[&'a Report], choices: &'a RankingChoices) -> Self {
        let criterion = Criterion::of(reports, choices);
        let objective = criterion.as_ref().map(|criterion| criterion.objective.as_str());
        let goal = criterion.as_ref().and_then(|criterion| criterion.goal);
        let shared_bytes = shared_prefix(reports).len();
        let ranked = |(given_at, report): (usize, &&'a Report)| RankedRun {
            report,
            given_at,
            label: &name_of(report)[shared_bytes..],
            verdict: Verdict::of(report, objective, goal),
            is_best: false,
        };
        let mut runs: Vec<_> = reports.iter().enumerate().map(ranked).collect();

        if let Some(best) = health::best(runs.iter().map(|run| &run.verdict)) {
            runs[best].is_best = true;
        }
        if goal.is_some() {
            let class = |run: &RankedRun| (run.verdict.cost.is_none(), run.verdict.flaw.is_some());
            let cost = |run: &RankedRun| run.verdict.cost.unwrap_or_default();
            runs.sort_by(|a, b| class(a).cmp(&class(b)).then(cost(a).total_cmp(&cost(b))));
        }
        let other_metrics = choices.metrics.get(1..).unwrap_or_default();
        Self { runs, criterion, other_metrics, parameters: differing_parameters(reports) }
    }

    pub fn best(&self) -> Option<&RankedRun<'a>> {
        self.runs.iter().find(|run| run.is_best)
    }

    pub fn objective(&self) -> Option<&str> {
        Some(&self.criterion.as_ref()?.objective)
    }

    pub fn goal(&self) -> Option<Goal> {
        self.criterion.as_ref()?.goal
    }

    /// Whether a run that is under way tells how far it has come.
    pub fn shows_progress(&self) -> bool {
        let mut reports = self.runs.iter().map(|run| run.report);
        reports.any(|report| report.state == RunState::Running && report.summary.progress.is_some())
    }

    /// How the runs are ranked, and what was assumed for that.
    pub fn explanation(&self) -> String {
        let Some(criterion) = &self.criterion else { return "No run has a metric.".to_owned() };
        let objective = &criterion.objective;
        let names: IndexSet<_> =
            self.runs.iter().flat_map(|run| run.report.whole_metrics().keys()).collect();
        let is_found = |name: &String| self.runs.iter().any(|run| run.metric(name).is_some());
        let mut sentences = Vec::from_iter(is_found(objective).then(|| criterion.explanation()));
        let absent = [objective].into_iter().chain(self.other_metrics).filter(|it| !is_found(it));
        if let Some(absent) = listed(absent.map(String::as_str)) {
            sentences.push(format!("No run has a value for {absent}."));
            sentences.extend(
                listed(names.iter().map(|it| it.as_str())).map(|it| format!("The runs have {it}.")),
            );
        } else if let Some(labels) = self.labels_where(|run| {
            run.latest(objective).is_none() && !run.report.whole_metrics().is_empty()
        }) {
            sentences.push(format!("There are other metrics, but no {objective}, in {labels}."));
        }
        if let Some(labels) = self.labels_where(|run| run.report.resumed.is_some()) {
            sentences.push(format!("Attempts that were cut short count too for {labels}."));
        }
        if let Some(labels) = self.labels_where(|run| run.report.has_uncounted_attempts()) {
            sentences.push(format!("Earlier attempts are not counted for {labels}, though `export` may have their values."));
        }
        sentences.join(" ")
    }

    fn labels_where(&self, test: impl Fn(&RankedRun) -> bool) -> Option<String> {
        listed(self.runs.iter().filter(|run| test(run)).map(|run| run.label))
    }

    /// What tells a run from the others, such as `lr=0.1 layers=2`. A run alone has all its own.
    pub fn distinction(&self, run: &RankedRun) -> String {
        let all = run.report.summary.parameters.iter();
        let shown = all.filter(|(name, _)| self.runs.len() == 1 || self.parameters.contains(name));
        shown.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }
}

impl RankedRun<'_> {
    /// The series that a name means in this run.
    pub fn series<'n>(&'n self, name: &'n str) -> &'n str {
        series_meant(name, self.report.whole_metrics())
    }

    pub fn metric(&self, name: &str) -> Option<&MetricSummary> {
        self.report.whole_metrics().get(self.series(name))
    }

    /// A metric's latest value, or what stands for a last report that was no number.
    pub fn latest(&self, name: &str) -> Option<&str> {
        if self.ended_not_finite(name) {
            return Some("nan/inf");
        }
        Some(&self.metric(name)?.latest)
    }

    /// A metric's curve, as a summary spells it. Empty if it has none.
    pub fn curve(&self, name: &str) -> &str {
        self.metric(name).map_or("", |metric| &metric.curve)
    }

    pub fn ended_not_finite(&self, name: &str) -> bool {
        self.report.summary.not_finite.iter().any(|other| other == self.series(name))
    }
}

/// The first few names with commas between them. None if there is no name.
fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    const MAX_LISTED: usize = 8;
    let names: Vec<_> = names.collect();
    (!names.is_empty()).then(|| text::listed(&names, MAX_LISTED))
}

fn name_of(report: &Report) -> &str {
    report.target.trim_end_matches('/')
}

/// What all targets begin with, up to and including a `/`.
fn shared_prefix<'a>(reports: &[&'a Report]) -> &'a str {
    let first = reports.first().map_or("", |report| name_of(report));
    let mut prefixes = first.rmatch_indices('/').map(|(at, _)| &first[..=at]);
    let is_shared = |prefix: &&str| reports.iter().all(|it| name_of(it).starts_with(prefix));
    prefixes.find(is_shared).unwrap_or_default()
}

/// A run whose command is not known, as that of a Trial whose job has gone, lacks a parameter
/// without differing in it. A Trial's flag that only passes an assignment on is left out.
fn differing_parameters<'a>(reports: &[&'a Report]) -> Vec<&'a str> {
    let all_names = reports.iter().flat_map(|report| report.summary.parameters.iter());
    let names: IndexSet<&str> = all_names.map(|(name, _)| name).collect();
    let assigned: HashSet<&str> =
        reports.iter().flat_map(|report| &report.assigned_names).map(String::as_str).collect();
    let differs = |name: &&str| {
        let value_in = |report: &&'a Report| report.summary.parameters.get(name);
        let values: HashSet<_> = reports.iter().filter_map(value_in).collect();
        let lacks_it =
            |report: &&'a Report| !report.summary.command.is_empty() && value_in(report).is_none();
        let is_copy_of = |assignment: &&str| {
            let agrees = |it: &&'a Report| {
                value_in(it).is_none_or(|own| it.summary.parameters.get(assignment) == Some(own))
            };
            reports.iter().all(agrees)
        };
        let is_copy = !assigned.contains(name) && assigned.iter().any(is_copy_of);
        (values.len() > 1 || reports.iter().any(lacks_it)) && !is_copy
    };
    names.into_iter().filter(differs).collect()
}
