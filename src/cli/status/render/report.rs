//! The sections of a report: its headline, its metrics, and its pods or Trials.

use console::Style;
use jiff::Timestamp;
use trialtap_core::text::printable;

use super::causes::causes;
use super::ranking::ranked_table;
use super::what_ran::what_ran;
use super::{Page, count};
use crate::cli::table::{self, Column, Table};
use crate::health::{Report, TargetKind};
use crate::ranking::{Ranking, RankingChoices};

const MAX_PODS: usize = 12;

/// The whole report, with an empty line between its sections. `now` is what ages and durations are
/// counted to.
pub fn report(page: &Page, report: &Report, now: Timestamp) -> String {
    let headline = headline(page, report) + "\n";
    let trials = report.experiment.as_ref().map(|experiment| &experiment.trials);
    let mut sections = match trials.or(Some(&report.runs).filter(|runs| !runs.is_empty())) {
        Some(runs) => vec![headline, members(page, report, runs, now)],
        None => {
            vec![headline + &what_ran(page, report, now), metrics(page, report), pods(page, report)]
        }
    };
    sections.push(causes(page, &report.findings));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The target, its state and its counts, on one line.
pub fn headline(page: &Page, report: &Report) -> String {
    let target = page.paint(&printable(&report.target), Style::new().bold());
    let mut parts = vec![target, page.state(report.state)];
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
    if report.kind == TargetKind::Group {
        return Some(count(report.runs.len(), "run"));
    }
    let attempt = report.attempt?;
    match report.max_attempts {
        Some(limit) if limit > 1 => Some(format!("attempt {attempt} of {limit}")),
        None if attempt > 1 => Some(format!("attempt {attempt}")),
        _ => None,
    }
}

fn metrics(page: &Page, report: &Report) -> String {
    let mut text = table::metrics(report.whole_metrics(), page.width, page.is_terminal);
    if report.summary.omitted_metrics > 0 {
        let omitted = count(report.summary.omitted_metrics, "more metric");
        text += &format!("and {omitted}, in the sidecar's log\n");
    }
    text
}

/// A table of the newest pods. A report on one pod needs none.
fn pods(page: &Page, report: &Report) -> String {
    if report.kind == TargetKind::Pod {
        return String::new();
    }
    let hidden = report.pods.len().saturating_sub(MAX_PODS);
    let mut table = Table::new(["POD", "STATE", "RESTARTS"].map(Column::left).into());
    for pod in &report.pods[hidden..] {
        let name = printable(&pod.name).into_owned();
        table.add_row(vec![name, page.state(pod.state), pod.restarts.to_string()]);
    }
    let mut text = table.render();
    if hidden > 0 {
        text += &format!("and {}\n", count(hidden, "older pod"));
    }
    text
}

/// The table that `compare` gives for an Experiment's Trials, or for a group's runs.
fn members(page: &Page, report: &Report, runs: &[Report], now: Timestamp) -> String {
    if runs.is_empty() {
        return String::new();
    }
    let choices =
        RankingChoices { metrics: Vec::from_iter(report.summary.objective.clone()), goal: None };
    ranked_table(page, &Ranking::of(&Vec::from_iter(runs), &choices), now)
}
