//! The verdict on an Experiment, from the reports on its Trials.

use trialtap_core::spec::Goal;

use super::located::LocatedFinding;
use super::objective;
use super::pod::PodView;
use super::report::{ExperimentTrials, Report, target_of};
use super::state::RunState;
use crate::workload::Experiment;

/// The Experiment's findings are its own, its algorithm's and all its Trials'. Its metrics and
/// parameters are those of the best Trial.
pub(super) fn report(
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
    let mut report = Report::new(target_of(experiment), state, None);

    report.findings.extend(failure.map(LocatedFinding::from_condition));
    let live_pods = algorithm_pods.iter().filter(|view| !view.is_deleted());
    report.findings.extend(live_pods.flat_map(PodView::findings));
    for trial in trials {
        for finding in &trial.findings {
            let trial = Some(trial.name().to_owned());
            report.findings.push(LocatedFinding { trial, ..finding.clone() });
        }
    }

    let best = best_trial(experiment, trials);
    if let Some(best) = best {
        report.metrics = best.metrics.clone();
        report.metrics_from = best.metrics_from.clone();
        report.parameters = best.parameters.clone();
    }
    report.goal = experiment.spec.objective.goal();
    report.objective = objective::name(&experiment.spec.objective);
    report.objective_value = objective::value(&experiment.spec.objective, &report.metrics);
    report.failed_pods = trials.iter().map(|trial| trial.failed_pods).sum();
    report.experiment = Some(ExperimentTrials {
        best_trial: best.map(|best| best.name().to_owned()),
        failed_trials: trials.iter().filter(|trial| trial.state == RunState::Failed).count(),
        trials: trials.to_vec(),
    });
    report
}

/// Katib's choice once it has made one. Until then, the first finished Trial with the best value.
/// Katib never sees a `nan`, so a Trial that ended on one is passed over even if Katib chose it.
fn best_trial<'a>(experiment: &Experiment, trials: &'a [Report]) -> Option<&'a Report> {
    let chosen = experiment.status.current_optimal_trial.best_trial_name.as_deref();
    let objective = objective::name(&experiment.spec.objective);
    let sound = || trials.iter().filter(|trial| trial.flaw(objective.as_deref()).is_none());
    if let Some(trial) = sound().find(|trial| Some(trial.name()) == chosen) {
        return Some(trial);
    }
    let maximizes = experiment.spec.objective.goal() == Some(Goal::Maximize);
    let finished = sound().filter(|trial| trial.state.has_result());
    let with_costs = finished.filter_map(|trial| {
        let value: f64 = trial.objective_value.as_ref()?.parse().ok()?;
        Some((trial, if maximizes { -value } else { value }))
    });
    let (best, _) = with_costs.min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(best)
}
