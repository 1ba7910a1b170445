//! The table of ranked runs, which `compare` and `status experiment/…` share.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use indexmap::IndexSet;
use jiff::Timestamp;
use trialtap_core::duration;
use trialtap_core::text::printable;

use super::causes::causes;
use super::what_ran::brief_progress;
use super::{Page, count};
use crate::cli::table::{Column, Table, shorten};
use crate::health::{LocatedFinding, RunState};
use crate::ranking::Ranking;

const CURVE_WIDTHS: RangeInclusive<usize> = 8..=24;
/// On a narrow terminal, names and parameters are shortened to these widths in turn.
const TEXT_WIDTHS: [usize; 3] = [32, 20, 14];
/// A number that is rounded to fit keeps this many digits.
const ROUNDED_DIGITS: usize = 5;

/// What the table gives up to fit a terminal.
#[derive(Clone, Copy)]
struct TableFit {
    text_width: usize,
    rounds_numbers: bool,
    parameter_count: usize,
    metric_count: usize,
}

/// All that `compare` prints: a headline, the table, and the causes of what went wrong.
pub fn comparison(page: &Page, ranking: &Ranking, now: Timestamp) -> String {
    let mut findings = Vec::new();
    for run in &ranking.runs {
        // A cause is listed under its Trial, so the row's name stands in that place.
        let under_label =
            |it: &LocatedFinding| LocatedFinding { trial: Some(run.label.into()), ..it.clone() };
        findings.extend(run.report.findings.iter().map(under_label));
    }
    let mut sections =
        vec![run_counts(ranking) + "\n", ranked_table(page, ranking, now), causes(page, &findings)];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// Such as "8 runs, 2 running, 1 failed".
pub fn run_counts(ranking: &Ranking) -> String {
    let mut text = count(ranking.runs.len(), "run");
    for state in [RunState::Pending, RunState::Running, RunState::Failed] {
        let in_state = ranking.runs.iter().filter(|run| run.report.state == state).count();
        if in_state > 0 {
            text += &format!(", {in_state} {state}");
        }
    }
    text
}

/// The table, and below it what its marks mean and how it is ranked.
pub(super) fn ranked_table(page: &Page, ranking: &Ranking, now: Timestamp) -> String {
    let objective = ranking.objective().unwrap_or_default();
    let has_curves = ranking.runs.iter().any(|run| !run.curve(objective).is_empty());
    let curve_room = if has_curves { *CURVE_WIDTHS.start() } else { 0 };
    let width = if page.is_terminal { page.width } else { usize::MAX };
    let with_table = |fit: TableFit| (fit, fit.table(page, ranking, now));
    let (fit, mut table) = narrowing_fits(ranking)
        .map(with_table)
        .find(|(_, table)| table.width() + curve_room <= width)
        .unwrap_or_else(|| with_table(TableFit::NARROWEST));

    table.add_curves(ranking.runs.iter().map(|run| run.curve(objective)), width, CURVE_WIDTHS);
    table.render() + "\n" + &page.wrap(&footnotes(ranking, fit).join("\n"), "")
}

/// From the whole table to ever narrower ones. Columns go last: first those of parameters, and then
/// those of the metrics that were asked for.
fn narrowing_fits(ranking: &Ranking) -> impl Iterator<Item = TableFit> {
    /// No terminal has room for more columns of one kind.
    const MAX_COLUMNS: usize = 40;
    let (parameter_count, metric_count) = (ranking.parameters.len(), ranking.other_metrics.len());
    let whole =
        TableFit { text_width: usize::MAX, rounds_numbers: false, parameter_count, metric_count };
    let shortened =
        TEXT_WIDTHS.map(|text_width| TableFit { text_width, rounds_numbers: true, ..whole });
    let fewer = |count: usize| (0..count.min(MAX_COLUMNS)).rev();
    let fewer_parameters = fewer(parameter_count).map(move |parameter_count| TableFit {
        parameter_count,
        metric_count,
        ..TableFit::NARROWEST
    });
    let fewer_metrics =
        fewer(metric_count).map(|metric_count| TableFit { metric_count, ..TableFit::NARROWEST });
    let unrounded = [whole, TableFit { text_width: TEXT_WIDTHS[0], ..whole }];
    unrounded.into_iter().chain(shortened).chain(fewer_parameters).chain(fewer_metrics)
}

impl TableFit {
    const NARROWEST: Self = Self {
        text_width: TEXT_WIDTHS[2],
        rounds_numbers: true,
        parameter_count: 0,
        metric_count: 0,
    };

    /// The table without its curves.
    fn table(self, page: &Page, ranking: &Ranking, now: Timestamp) -> Table {
        let objective = ranking.objective().unwrap_or_default();
        let parameters = &ranking.parameters[..self.parameter_count];
        let other_metrics = &ranking.other_metrics[..self.metric_count];
        // A failed run has one failed pod as a rule, which needs no column.
        let shows_failed_pods = ranking
            .runs
            .iter()
            .any(|run| run.report.failed_pods > u64::from(run.report.state == RunState::Failed));
        let extremes: &[&str] = if ranking.goal().is_some() { &["BEST"] } else { &["MIN", "MAX"] };

        let mut titles = vec!["  RUN", "STATE"];
        titles.extend(shows_failed_pods.then_some("FAILED PODS"));
        titles.extend(parameters.iter().chain(extremes).chain(&["LATEST"]));
        titles.extend(other_metrics.iter().map(String::as_str).chain(["TIME"]));
        let shows_progress = ranking.shows_progress();
        titles.extend(shows_progress.then_some("PROGRESS"));
        let mut table = Table::new(titles.iter().map(|it| Column::left(&self.text(it))).collect());

        for (run, label) in ranking.runs.iter().zip(self.labels(ranking)) {
            let report = run.report;
            let metric = run.metric(objective);
            let mut values: Vec<_> =
                parameters.iter().map(|it| report.summary.parameters.get(it)).collect();
            match ranking.goal() {
                Some(_) => values.push(run.verdict.best_value),
                None => values.extend([
                    metric.and_then(|metric| metric.min.as_deref()),
                    metric.and_then(|metric| metric.max.as_deref()),
                ]),
            }
            values.push(run.latest(objective));
            values.extend(other_metrics.iter().map(|name| run.latest(name)));

            let mark = match (run.is_best, run.verdict.flaw) {
                (true, _) => '*',
                (false, Some(_)) => '!',
                (false, None) => ' ',
            };
            let mut cells = vec![format!("{mark} {label}"), page.state(report.state)];
            cells.extend(shows_failed_pods.then(|| report.failed_pods.to_string()));
            cells.extend(values.into_iter().map(|value| self.value(value.unwrap_or("-"))));
            cells.push(report.duration(now).map_or("-".to_owned(), duration::brief));
            cells.extend(shows_progress.then(|| brief_progress(report).unwrap_or("-".to_owned())));
            table.add_row(cells);
        }
        table
    }

    /// Names that are too long first lose the words at their start and end that they all share.
    fn labels(self, ranking: &Ranking) -> Vec<String> {
        let mut labels: Vec<Vec<char>> =
            ranking.runs.iter().map(|run| run.label.chars().collect()).collect();
        if labels.len() > 1 && labels.iter().any(|label| label.len() > self.text_width) {
            for _start_and_end in 0..2 {
                let is_shared = |at: &usize| {
                    labels.iter().all(|it| it.len() > at + 1 && it[*at] == labels[0][*at])
                };
                let ends_word = |at: &usize| "-_/:".contains(labels[0][*at]);
                let shared =
                    (0..).take_while(is_shared).filter(ends_word).last().map_or(0, |at| at + 1);
                for label in &mut labels {
                    label.splice(..shared, (shared > 0).then_some('…'));
                    label.reverse();
                }
            }
        }
        labels.into_iter().map(|label| self.text(&String::from_iter(label))).collect()
    }

    fn text(self, text: &str) -> String {
        shorten(&printable(text), self.text_width)
    }

    /// A number never loses its middle, as text does. A rounded one is marked with `~`.
    fn value(self, value: &str) -> String {
        match value.parse::<f64>() {
            Ok(number) if self.rounds_numbers => rounded(value, number).into_owned(),
            Ok(_) => value.to_owned(),
            Err(_) => self.text(value),
        }
    }
}

fn rounded(printed: &str, number: f64) -> Cow<'_, str> {
    let scientific = format!("{number:.0$e}", ROUNDED_DIGITS - 1);
    let decimal = scientific.parse().map_or(String::new(), |number: f64| number.to_string());
    let scientific_length = scientific.len();
    let shortest = if decimal.len() <= scientific.len() { decimal } else { scientific };
    if printed.len() > scientific_length + 1 {
        format!("~{shortest}").into()
    } else {
        printed.into()
    }
}

fn footnotes(ranking: &Ranking, fit: TableFit) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(best) = ranking.best() {
        let title = if best.report.state.has_ended() { "best" } else { "best so far" };
        let distinction = ranking.distinction(best);
        let with = if distinction.is_empty() { "" } else { " with " };
        notes.push(format!("* {title}: {}{with}{distinction}", best.label));
    }
    let flaws: IndexSet<_> = ranking.runs.iter().filter_map(|run| run.verdict.flaw).collect();
    if !flaws.is_empty() {
        let flaws: Vec<_> = flaws.iter().map(ToString::to_string).collect();
        notes.push(format!("! can't be the best, since it {}", flaws.join(", or ")));
    }
    notes.push(ranking.explanation());
    let mut hidden = ranking.parameters[fit.parameter_count..].to_vec();
    hidden.extend(ranking.other_metrics[fit.metric_count..].iter().map(String::as_str));
    if !hidden.is_empty() {
        let hidden = hidden.join(", ");
        notes.push(format!(
            "There is no room for {hidden}, which a wider terminal or -o csv shows."
        ));
    }
    notes.iter().map(|note| printable(note).into_owned()).collect()
}
