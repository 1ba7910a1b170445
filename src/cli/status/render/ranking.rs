//! The table of ranked runs, which `compare` and `status experiment/…` share.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use indexmap::IndexSet;
use jiff::Timestamp;
use trialtap_core::duration;
use trialtap_core::text::{listed, printable};

use super::causes::causes;
use super::what_ran::brief_progress;
use super::{Page, count};
use crate::cli::table::{Column, Table, shorten};
use crate::health::RunState;
use crate::ranking::{Group, Groups, Ranking};

const CURVE_WIDTHS: RangeInclusive<usize> = 8..=24;
/// On a narrow terminal, names and parameters are shortened to these widths in turn.
const TEXT_WIDTHS: [usize; 3] = [32, 20, 14];
/// A number that is rounded to fit keeps this many digits.
const ROUNDED_DIGITS: usize = 5;
const SAMPLE_ROWS: usize = 100;
const MAX_HIDDEN: usize = 12;

/// What the table gives up to fit a terminal.
#[derive(Clone, Copy)]
struct TableFit {
    text_width: usize,
    rounds_numbers: bool,
    /// How many of the essential parameters are shown. None stands for all, essential or not.
    parameter_count: Option<usize>,
    metric_count: usize,
}

/// All that `compare` prints: the table, and the causes of what went wrong. A headline comes only
/// if some runs have not ended well.
pub fn comparison(
    page: &Page,
    ranking: &Ranking,
    groups: Option<&Groups>,
    now: Timestamp,
) -> String {
    let findings = ranking
        .runs
        .iter()
        .flat_map(|run| run.report.findings.iter().map(|finding| finding.in_run(run.label)));
    let has_news = ranking.runs.iter().any(|run| !run.report.state.has_result());
    let mut sections = vec![
        if has_news { run_counts(ranking) + "\n" } else { String::new() },
        groups
            .map_or_else(|| ranked_table(page, ranking, now), |it| group_table(page, ranking, it)),
        causes(page, &Vec::from_iter(findings)),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The table of `--across`, and below it which group is the best.
fn group_table(page: &Page, ranking: &Ranking, groups: &Groups) -> String {
    let names = &groups.parameters;
    let titles = [" "].iter().chain(names).chain(&["MEAN", "DEVIATION", "RUNS"]);
    let mut table = Table::new(titles.map(|title| Column::left(&printable(title))).collect());
    let value =
        |group: &Group, name| printable(group.parameters.get(name).unwrap_or(&"-")).into_owned();
    for (at, group) in groups.all.iter().enumerate() {
        let mark = if at == 0 && groups.has_best {
            "*"
        } else if group.has_diverged {
            "!"
        } else {
            " "
        };
        let mut cells = vec![mark.to_owned()];
        cells.extend(names.iter().map(|name| value(group, name)));
        cells
            .extend([group.mean, group.deviation].map(|it| it.map_or("-".to_owned(), significant)));
        cells.push(match (group.runs.len(), group.left_out.len()) {
            (counted, 0) => counted.to_string(),
            (counted, left_out) => format!("{counted} of {}", counted + left_out),
        });
        table.add_row(cells);
    }
    let mut notes = Vec::new();
    if let (true, Some(best), Some(rule)) = (groups.has_best, groups.all.first(), ranking.rule()) {
        let pairs = names.iter().map(|name| format!("{name}={}", value(best, name)));
        let pairs = if names.is_empty() {
            "the only group".to_owned()
        } else {
            Vec::from_iter(pairs).join(" ")
        };
        notes.push(format!("* best: {pairs}, by the mean across {} of {rule}", groups.across));
    }
    if groups.all.iter().any(|group| group.has_diverged) {
        notes.push("! can't be the best, since one of its runs diverged".to_owned());
    }
    if groups.all.iter().any(|group| group.has_twins) {
        notes.push(format!(
            "Runs of one group have the same {}, so they may differ in what is not recorded.",
            groups.across
        ));
    }
    notes.push(ranking.remarks().join(" "));
    table.render() + "\n" + &page.wrap(&lines(&notes), "")
}

fn lines(notes: &[String]) -> String {
    Vec::from_iter(notes.iter().filter(|note| !note.is_empty()).map(|note| printable(note)))
        .join("\n")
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
    let fits = |table: &Table| !page.is_terminal || table.width() + curve_room <= width;
    let with_table = |fit: TableFit| (fit, fit.table(page, ranking, now, usize::MAX));
    // The first rows rule out most fits, at a small part of the cost of a large sweep's table.
    let (fit, mut table) = narrowing_fits(ranking)
        .filter(|fit| fits(&fit.table(page, ranking, now, SAMPLE_ROWS)))
        .map(with_table)
        .find(|(_, table)| fits(table))
        .unwrap_or_else(|| with_table(TableFit::NARROWEST));

    table.add_curves(ranking.runs.iter().map(|run| run.curve(objective)), width, CURVE_WIDTHS);
    table.render() + "\n" + &page.wrap(&lines(&footnotes(ranking, fit)), "")
}

/// From the whole table to ever narrower ones. Parameters that only repeat another go first. Other
/// columns go last: those of parameters, and then those of the metrics that were asked for.
fn narrowing_fits(ranking: &Ranking) -> impl Iterator<Item = TableFit> {
    /// No terminal has room for more columns of one kind.
    const MAX_COLUMNS: usize = 40;
    let (parameter_count, metric_count) =
        (ranking.parameters.essential.len(), ranking.other_metrics.len());
    let widest = TableFit {
        text_width: usize::MAX,
        rounds_numbers: false,
        parameter_count: None,
        metric_count,
    };
    let whole = TableFit { parameter_count: Some(parameter_count), ..widest };
    let shortened =
        TEXT_WIDTHS.map(|text_width| TableFit { text_width, rounds_numbers: true, ..whole });
    let fewer = |count: usize| (0..count.min(MAX_COLUMNS)).rev();
    let fewer_parameters = fewer(parameter_count).map(move |parameter_count| TableFit {
        parameter_count: Some(parameter_count),
        metric_count,
        ..TableFit::NARROWEST
    });
    let fewer_metrics =
        fewer(metric_count).map(|metric_count| TableFit { metric_count, ..TableFit::NARROWEST });
    let unrounded = [widest, whole, TableFit { text_width: TEXT_WIDTHS[0], ..whole }];
    unrounded.into_iter().chain(shortened).chain(fewer_parameters).chain(fewer_metrics)
}

impl TableFit {
    const NARROWEST: Self = Self {
        text_width: TEXT_WIDTHS[2],
        rounds_numbers: true,
        parameter_count: Some(0),
        metric_count: 0,
    };

    fn parameters<'a>(self, ranking: &'a Ranking) -> &'a [&'a str] {
        let parameters = &ranking.parameters;
        self.parameter_count.map_or(&parameters.all, |count| &parameters.essential[..count])
    }

    /// The first `rows` of the table, without their curves.
    fn table(self, page: &Page, ranking: &Ranking, now: Timestamp, rows: usize) -> Table {
        let objective = ranking.objective().unwrap_or_default();
        let parameters = self.parameters(ranking);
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

        for (run, label) in ranking.runs.iter().zip(self.labels(ranking)).take(rows) {
            let report = run.report;
            let metric = run.metric(objective);
            let mut values: Vec<_> = parameters.iter().map(|it| run.parameter(it)).collect();
            match ranking.goal() {
                Some(_) => values.push(run.verdict.best_value),
                None => values.extend([
                    metric.and_then(|metric| metric.min.as_deref()),
                    metric.and_then(|metric| metric.max.as_deref()),
                ]),
            }
            values.push(run.latest(objective));
            values.extend(other_metrics.iter().map(|name| run.latest(name)));

            let mark = match (run.is_best, run.verdict.flaw()) {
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
    let longest = format!("{number:.0$e}", ROUNDED_DIGITS - 1).len() + 1;
    if printed.len() > longest {
        format!("~{}", significant(number)).into()
    } else {
        printed.into()
    }
}

/// A number with its first few digits, in the shorter of its two forms.
fn significant(number: f64) -> String {
    let scientific = format!("{number:.0$e}", ROUNDED_DIGITS - 1);
    let decimal = scientific.parse().map_or(String::new(), |number: f64| number.to_string());
    if decimal.len() <= scientific.len() { decimal } else { scientific }
}

fn footnotes(ranking: &Ranking, fit: TableFit) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(best) = ranking.best() {
        let title = if best.report.state.has_ended() { "best" } else { "best so far" };
        let distinction = ranking.distinction(best);
        let with = if distinction.is_empty() { "" } else { " with " };
        let rule = ranking.rule().unwrap_or_default();
        notes.push(format!("* {title}: {}{with}{distinction}, by {rule}", best.label));
    }
    let flaws: IndexSet<_> = ranking.runs.iter().filter_map(|run| run.verdict.flaw()).collect();
    if !flaws.is_empty() {
        let flaws: Vec<_> = flaws.iter().map(ToString::to_string).collect();
        notes.push(format!("! can't be the best, since it {}", flaws.join(", or ")));
    }
    notes.push(ranking.remarks().join(" "));
    let mut hidden = ranking.parameters.chosen.clone();
    hidden.retain(|name| !fit.parameters(ranking).contains(name));
    hidden.extend(ranking.other_metrics[fit.metric_count..].iter().map(String::as_str));
    if !hidden.is_empty() {
        let hidden = listed(&hidden, MAX_HIDDEN);
        notes.push(format!(
            "There is no room for {hidden}, which a wider terminal or -o csv shows."
        ));
    }
    notes
}
