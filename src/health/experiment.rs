//! The report on an Experiment, from the reports on its Trials.

use super::evidence::Subject;
use super::located::LocatedFinding;
use super::pod::PodView;
use super::report::{ExperimentTrials, Report, RunState};
use super::trial::take_objective;
use super::verdict::{self, Verdict};
use crate::workload::Experiment;

/// The Experiment's findings are its own, its algorithm's and all its Trials'. Its metrics and
/// parameters are those of the best Trial.
pub(super) fn report(
    subject: Subject,
    experiment: &Experiment,
    trials: &[Report],
    algorithm_pods: &[PodView],
) -> Report {
    let conditions = &experiment.status.conditions;
    let failure = conditions.first_true(&["Failed"]);
    let state = if failure.is_some() {
        RunState::Failed
    } else if conditions.first_true(&["Succeeded"]).is_some() {
        RunState::Succeeded
    } else if trials.iter().any(|trial| trial.state != RunState::Pending) {
        RunState::Running
    } else {
        RunState::Pending
    };
    let mut report = Report::new(subject, state, None);

    report.findings.extend(failure.map(LocatedFinding::from_condition));
    let live_pods = algorithm_pods.iter().filter(|view| !view.is_deleted());
    report.findings.extend(live_pods.flat_map(PodView::findings));
    for trial in trials {
        report.findings.extend(trial.findings.iter().map(|finding| finding.in_run(trial.name())));
    }

    let best = best_trial(experiment, trials);
    if let Some(best) = best {
        report.summary.metrics = best.summary.metrics.clone();
        report.metrics_from = best.metrics_from.clone();
        report.summary.parameters = best.summary.parameters.clone();
    }
    take_objective(&mut report, &experiment.spec.objective);
    report.failed_pods = trials.iter().map(|trial| trial.failed_pods).sum();
    report.experiment = Some(ExperimentTrials {
        best_trial: best.map(|best| best.name().to_owned()),
        failed_trials: trials.iter().filter(|trial| trial.state == RunState::Failed).count(),
        trials: trials.to_vec(),
    });
    report
}

/// Katib never sees a `nan` or a crash behind a pipe, so its own choice only settles a tie.
fn best_trial<'a>(experiment: &Experiment, trials: &'a [Report]) -> Option<&'a Report> {
    let objective = &experiment.spec.objective;
    let name = Some(objective.objective_metric_name.as_str());
    let verdicts: Vec<_> =
        trials.iter().map(|it| Verdict::of(it, name, objective.goal())).collect();
    Some(&trials[verdict::best(&verdicts)?])
}
