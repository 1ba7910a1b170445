//! What a run's result is worth, and which of several runs is the best. `wait --strict`, `compare`
//! and the report on an Experiment all ask here.

use indexmap::IndexSet;
use trialtap_core::finding::{FindingCode, SkipReason};
use trialtap_core::goal::Goal;
use trialtap_core::summary::{has_objective, series_meant};

use super::located::LocatedFinding;
use super::report::{Report, RunState};

/// A run's result, by one objective and goal.
pub struct Verdict<'a> {
    /// The value that it is ranked by, as printed.
    pub best_value: Option<&'a str>,
    /// `best_value` as a number that is the lower, the better the run is.
    pub cost: Option<f64>,
    pub flaw: Option<Flaw>,
    /// Empty for a result that can be trusted.
    pub doubts: IndexSet<Doubt>,
    /// Any other run can be the best so far, but Katib counts a Trial only once it has ended.
    is_open_trial: bool,
}

/// What keeps a run from being the best one. As text, it completes "a run that …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Flaw {
    #[strum(serialize = "failed")]
    Failed,
    #[strum(serialize = "was interrupted")]
    Interrupted,
    #[strum(serialize = "shared its source with another run")]
    SharedSource,
    #[strum(serialize = "ended on nan or inf")]
    NotFinite,
    #[strum(serialize = "may have ended on nan or inf")]
    PerhapsNotFinite,
    #[strum(serialize = "ended in an unknown way")]
    UnknownEnd,
}

/// Why the result of a run that has ended well can't be trusted. As text, it is a clause about the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Doubt {
    #[strum(serialize = "its objective has no value")]
    NoObjective,
    #[strum(serialize = "it has diverged")]
    Diverged,
    #[strum(serialize = "it was interrupted")]
    Interrupted,
    #[strum(serialize = "it met a fail rule")]
    FailRuleMet,
    #[strum(serialize = "its values are incomplete")]
    Incomplete,
    #[strum(serialize = "its values may be another run's")]
    SourceShared,
    #[strum(serialize = "it could not finish saving when a rule ended it")]
    StopCutShort,
}

impl<'a> Verdict<'a> {
    pub fn of(report: &'a Report, objective: Option<&str>, goal: Option<Goal>) -> Self {
        let objective = objective.map(|name| series_meant(name, report.whole_metrics()));
        let best_value =
            objective.zip(goal).and_then(|(name, goal)| best_value(report, name, goal));
        let sign = if goal == Some(Goal::Maximize) { -1.0 } else { 1.0 };
        let flaw = flaw(report, objective);
        Self {
            best_value,
            cost: best_value.and_then(|value| Some(sign * value.parse::<f64>().ok()?)),
            flaw,
            doubts: doubts(report, objective, flaw),
            is_open_trial: report.objective_value.is_some() && !report.state.has_ended(),
        }
    }
}

impl Report {
    /// The verdict by the run's own objective and goal. An Experiment is judged by its best Trial.
    pub fn verdict(&self) -> Verdict<'_> {
        let best_trial = self.experiment.as_ref().and_then(|experiment| {
            experiment.trials.iter().find(|it| Some(it.name()) == experiment.best_trial.as_deref())
        });
        let judged = best_trial.unwrap_or(self);
        Verdict::of(judged, judged.summary.objective.as_deref(), judged.summary.goal)
    }
}

/// The position of the best run: the first with the best value, among those that have no flaw.
pub fn best<'a>(verdicts: impl IntoIterator<Item = &'a Verdict<'a>>) -> Option<usize> {
    let all = verdicts.into_iter().enumerate();
    let sound = all.filter(|(_, verdict)| verdict.flaw.is_none() && !verdict.is_open_trial);
    let costs = sound.filter_map(|(at, verdict)| Some((at, verdict.cost?)));
    costs.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(at, _)| at)
}

/// The minimum or the maximum. A Trial may have a strategy that chooses another of its values.
fn best_value<'a>(report: &'a Report, objective: &str, goal: Goal) -> Option<&'a str> {
    let own =
        report.summary.objective.as_deref().map(|name| series_meant(name, report.whole_metrics()));
    let is_own_criterion = own == Some(objective) && report.summary.goal == Some(goal);
    if is_own_criterion && report.objective_value.is_some() {
        return report.objective_value.as_deref();
    }
    let metric = report.whole_metrics().get(objective)?;
    match goal {
        Goal::Minimize => metric.min.as_deref(),
        Goal::Maximize => metric.max.as_deref(),
    }
}

fn flaw(report: &Report, objective: Option<&str>) -> Option<Flaw> {
    let is_shown = |pod: Option<&str>| match pod {
        // With no pod left and no value, an Event is all that tells how the run ended.
        _ if report.pods.is_empty() && report.summary.metrics.is_empty() => true,
        Some(pod) => report.metrics_from.as_deref() == Some(pod),
        None => report.pods.is_empty(),
    };
    let own_findings = || report.findings.iter().filter(|it| is_shown(it.pod.as_deref()));
    let mut shown_pod = report.pods.iter().filter(|row| is_shown(Some(&row.name)));
    // A model whose loss has diverged still has an accuracy.
    let is_decisive = |name: &String| {
        let place = report.whole_metrics().get(name).and_then(|it| it.place.as_ref());
        objective == Some(name)
            || Goal::implied_by(place.map_or(name, |it| &it.metric)) == Some(Goal::Minimize)
    };
    // A summary with no times is of a release that did not note where a `nan` came.
    let has_unplaced_nan = report.summary.started.is_none()
        && own_findings().any(|it| it.has_skipped(SkipReason::NotFinite));

    if own_findings().any(|finding| finding.is_disruption()) {
        Some(Flaw::Interrupted)
    } else if report.state == RunState::Failed
        || (!report.state.has_result() && shown_pod.any(|row| row.state == RunState::Failed))
    {
        Some(Flaw::Failed)
    } else if own_findings().any(|finding| finding.code == FindingCode::SourceShared) {
        Some(Flaw::SharedSource)
    } else if report.summary.not_finite.iter().any(is_decisive) {
        Some(Flaw::NotFinite)
    } else if has_unplaced_nan {
        Some(Flaw::PerhapsNotFinite)
    } else {
        report.has_finding(&FindingCode::OutcomeUnknown).then_some(Flaw::UnknownEnd)
    }
}

fn doubts(report: &Report, objective: Option<&str>, flaw: Option<Flaw>) -> IndexSet<Doubt> {
    // An Experiment is judged itself only while it has no best Trial.
    let findings = report.findings.iter().filter(|_| report.experiment.is_none());
    let of_result = findings.filter(|finding| concerns_result(report, finding));
    let mut doubts: IndexSet<_> = of_result.filter_map(|it| doubt_of(report, it)).collect();
    if !has_objective(objective, &report.summary.metrics) {
        doubts.insert(Doubt::NoObjective);
    }
    // A loss that has ended on `nan` spoils the result, even if it is not the objective.
    if flaw == Some(Flaw::NotFinite) {
        doubts.insert(Doubt::Diverged);
    }
    doubts
}

/// False for a finding about a pod that has failed or gone, and whose work another has redone.
fn concerns_result(report: &Report, finding: &LocatedFinding) -> bool {
    let Some(pod) = &finding.pod else { return true };
    let is_all_that_is_left = report.pods.is_empty() && finding.code == FindingCode::Diverged;
    let has_result = report.pods.iter().any(|row| row.name == *pod && row.state.has_result());
    // An earlier attempt in the same pod is a crash of its container.
    is_all_that_is_left || (has_result && finding.container.is_none())
}

fn doubt_of(report: &Report, finding: &LocatedFinding) -> Option<Doubt> {
    use FindingCode::*;
    Some(match finding.code {
        ObjectiveMissing => Doubt::NoObjective,
        Diverged => Doubt::Diverged,
        Interrupted | Disrupted => Doubt::Interrupted,
        FailRuleMet => Doubt::FailRuleMet,
        SourceShared => Doubt::SourceShared,
        StopCutShort => Doubt::StopCutShort,
        InputSkipped if finding.is_harmless_skip(report.state == RunState::Stopped) => {
            return None;
        }
        DeliveryFailed if finding.is_about_viewer() => return None,
        InputSkipped | OutputDropped | LinesInterleaved | SourceUnreadable | CollectorFailed
        | LauncherLost | DeliveryFailed | OutcomeUnknown => Doubt::Incomplete,
        _ => return None,
    })
}
