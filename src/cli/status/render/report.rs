//! The sections of a report: its headline, its metrics, and its pods or Trials.

use std::ops::RangeInclusive;

use console::Style;

use super::causes::causes;
use super::page::{Page, count};
use crate::cli::table::{self, Column, Table};
use crate::health::{ExperimentTrials, Report, RunState};
use crate::text::printable;

const MAX_PODS: usize = 12;
const TRIAL_CURVE_WIDTHS: RangeInclusive<usize> = 5..=24;

/// The whole report, with an empty line between its sections.
pub fn report(page: &Page, report: &Report) -> String {
    let headline = headline(page, report) + "\n";
    let mut sections = match &report.experiment {
        Some(experiment) => {
            vec![headline, trials(page, report, experiment), best_trial(page, report, experiment)]
        }
        None => vec![
            headline + &page.wrap(&parameters(report), ""),
            metrics(page, report),
            pods(page, report),
        ],
    };
    sections.push(causes(page, &report.findings));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The target, its state and its counts, on one line.
pub fn headline(page: &Page, report: &Report) -> String {
    let target = page.paint(&printable(&report.target), Style::new().bold());
    let mut parts = vec![target, state(page, report.state)];
    parts.extend(counts(report));
    parts.join("  ")
}

/// An Experiment's Trials and failures, or the attempt of a run that may have several.
fn counts(report: &Report) -> Option<String> {
    if let Some(experiment) = &report.experiment {
        let trials = count(experiment.trials.len(), "Trial");
        let failed_pods = count(report.failed_pods as usize, "failed pod");
        return Some(format!("{trials}, {} failed, {failed_pods}", experiment.failed_trials));
    }
    let attempt = report.attempt?;
    match report.max_attempts {
        Some(limit) if limit > 1 => Some(format!("attempt {attempt} of {limit}")),
        None if attempt > 1 => Some(format!("attempt {attempt}")),
        _ => None,
    }
}

fn metrics(page: &Page, report: &Report) -> String {
    let mut text = if page.is_terminal {
        table::metrics_on_terminal(&report.metrics, page.width)
    } else {
        table::metrics(&report.metrics, page.width)
    };
    if report.omitted_metrics > 0 {
        let omitted = count(report.omitted_metrics, "more metric");
        text += &format!("and {omitted}, in the sidecar's log\n");
    }
    text
}

/// A table of the newest pods. A report on one pod needs none.
fn pods(page: &Page, report: &Report) -> String {
    if report.target.starts_with("pod/") {
        return String::new();
    }
    let hidden = report.pods.len().saturating_sub(MAX_PODS);
    let mut table = Table::new(["POD", "STATE", "RESTARTS"].map(Column::left).into());
    for pod in &report.pods[hidden..] {
        let name = printable(&pod.name).into_owned();
        table.add_row(vec![name, state(page, pod.state), pod.restarts.to_string()]);
    }
    let mut text = table.render();
    if hidden > 0 {
        text += &format!("and {}\n", count(hidden, "older pod"));
    }
    text
}

/// A table of an Experiment's Trials, with a star before the best one.
fn trials(page: &Page, report: &Report, experiment: &ExperimentTrials) -> String {
    let objective = report.objective.as_deref().unwrap_or_default();
    let titles = ["  TRIAL", "STATE", "FAILED PODS", &printable(objective)];
    let mut table = Table::new(titles.map(Column::left).into());
    for trial in &experiment.trials {
        let is_best = experiment.best_trial.as_deref() == Some(trial.name());
        let mark = if is_best { '*' } else { ' ' };
        table.add_row(vec![
            format!("{mark} {}", printable(trial.name())),
            state(page, trial.state),
            trial.failed_pods.to_string(),
            printable(trial.objective_value.as_deref().unwrap_or("-")).into_owned(),
        ]);
    }
    let objectives = experiment.trials.iter().map(|trial| trial.metrics.get(objective));
    let heights = objectives.map(|metric| metric.map_or("", |metric| metric.curve.as_str()));
    table.add_curves(heights, page.width, TRIAL_CURVE_WIDTHS);
    table.render()
}

fn best_trial(page: &Page, report: &Report, experiment: &ExperimentTrials) -> String {
    match &experiment.best_trial {
        Some(best) => page.wrap(&format!("* best: {best} {}", parameters(report)), ""),
        None => String::new(),
    }
}

/// Such as "with lr=0.1 layers=2"; empty for a run with no parameters.
fn parameters(report: &Report) -> String {
    let pairs: Vec<_> =
        report.parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { String::new() } else { format!("with {}", pairs.join(" ")) }
}

/// The state's name in its colour.
fn state(page: &Page, state: RunState) -> String {
    let style = match state {
        RunState::Pending => Style::new().yellow(),
        RunState::Running => Style::new().cyan(),
        RunState::Succeeded | RunState::Stopped => Style::new().green(),
        RunState::Failed => Style::new().red(),
    };
    page.paint(&state.to_string(), style)
}
