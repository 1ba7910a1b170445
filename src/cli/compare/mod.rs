//! `trialtap compare`: ranks runs, and prints them as a table, JSON, CSV or a page.
//!
//! The table is `status`'s own, since that shows an Experiment's Trials in the same way.

mod charts;
mod page;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use console::Term;
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::Serialize;
use trialtap_core::goal::Goal;
use trialtap_core::provenance::Parameter;
use trialtap_core::spec::MetricNames;
use trialtap_core::text::{listed, printable};

use super::status::render::{self, Page};
use super::targets::{FoundRuns, RunsFlags};
use super::{Usage, csv};
use crate::health::Report;
use crate::ranking::{
    GoalSource, Group, Groups, ParameterValue, RankedRun, Ranking, RankingChoices,
};
use crate::runs::{self, Run, SkippedTarget};

const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct CompareArgs {
    /// The metrics to show, comma-separated; the first is the objective [default: the runs' own
    /// objective]
    #[arg(long, value_name = "A,B")]
    metrics: Option<MetricNames>,
    /// minimize or maximize [default: the runs' own goal, or else by the objective's name]
    #[arg(long)]
    goal: Option<Goal>,
    /// One row for the runs that differ only in this parameter, such as seed, with their mean
    #[arg(long, value_name = "NAME")]
    across: Option<String>,
    /// Only the runs with this parameter. Several values of one name are alternatives
    #[arg(long = "where", value_name = "NAME=VALUE")]
    conditions: Vec<Parameter>,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = CompareFormat::Table, ignore_case = true)]
    output: CompareFormat,
    #[command(flatten)]
    runs: RunsFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompareFormat {
    Table,
    Json,
    Csv,
    /// One file with the table and a chart for each metric, which loads nothing
    Html,
}

/// What `-o json` prints. docs/results.md describes each field.
#[derive(Serialize)]
struct ComparisonJson<'a> {
    version: u32,
    objective: Option<&'a str>,
    goal: Option<Goal>,
    goal_source: Option<GoalSource>,
    best: Option<&'a str>,
    runs: Vec<&'a Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<&'a [Group<'a>]>,
    skipped: &'a [SkippedTarget],
}

pub fn run(args: CompareArgs) -> anyhow::Result<ExitCode> {
    if args.across.is_some() && matches!(args.output, CompareFormat::Html) {
        bail!(Usage("the page has no groups: use --across with a table, JSON or CSV".to_owned()));
    }
    let metrics = args.metrics.unwrap_or_default().as_slice().to_vec();
    let choices = RankingChoices { metrics, goal: args.goal };
    let text = super::block_on(async {
        let FoundRuns { mut runs, skipped } = args.runs.find().await;
        if runs.is_empty() {
            bail!("there is no run to compare");
        }
        for name in args.conditions.iter().map(|it| &it.name).chain(&args.across) {
            require_parameter(name, &runs)?;
        }
        keep_chosen(&mut runs, &args.conditions)?;
        runs::join_attempts(&mut runs).await;
        let reports: Vec<_> = runs.iter().map(|run| &run.report).collect();
        let ranking = Ranking::of(&reports, &choices);
        let groups = args.across.as_ref().map(|name| Groups::of(&ranking, name));
        let (groups, now) = (groups.as_ref(), Timestamp::now());
        Ok(match args.output {
            CompareFormat::Table => {
                render::comparison(&Page::on(&Term::stdout()), &ranking, groups, now)
            }
            CompareFormat::Json => json(&ranking, groups, &skipped)?,
            CompareFormat::Csv => {
                let _ = writeln!(io::stderr(), "{}", printable(&ranking.explanation()));
                groups.map_or_else(|| sheet(&ranking, now), group_sheet)
            }
            CompareFormat::Html => {
                let charts = charts::read(&runs, &ranking, &choices).await?;
                page::html(&ranking, &charts, &skipped, now)?
            }
        })
    })?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Fails if no run has the parameter, and names the nearest one.
fn require_parameter(name: &str, runs: &[Run]) -> anyhow::Result<()> {
    if runs.iter().any(|run| run.report.summary.parameters.get(name).is_some()) {
        return Ok(());
    }
    let names = runs.iter().flat_map(|run| run.report.summary.parameters.iter().map(|it| it.0));
    let distance =
        |own: &&str| (!own.ends_with(&format!(".{name}")), strsim::levenshtein(own, name));
    let nearest = IndexSet::<_>::from_iter(names).into_iter().min_by_key(distance);
    let hint = nearest.map(|nearest| format!(": did you mean {nearest}?")).unwrap_or_default();
    bail!("no run has the parameter {name}{hint}")
}

fn keep_chosen(runs: &mut Vec<Run>, conditions: &[Parameter]) -> anyhow::Result<()> {
    for Parameter { name, .. } in conditions {
        let wanted =
            Vec::from_iter(conditions.iter().filter(|it| it.name == *name).map(|it| &*it.value));
        let is_wanted =
            |own: &str| wanted.iter().any(|it| ParameterValue::of(it) == ParameterValue::of(own));
        let values = runs.iter().filter_map(|run| run.report.summary.parameters.get(name));
        let values = Vec::from_iter(IndexSet::<_>::from_iter(values));
        if !values.iter().any(|value| is_wanted(value)) {
            bail!(
                "no run is left with {name}={}: the runs have {}",
                wanted.join(" or "),
                listed(&values, 12)
            );
        }
        runs.retain(|run| run.report.summary.parameters.get(name).is_some_and(is_wanted));
    }
    Ok(())
}

fn json(
    ranking: &Ranking,
    groups: Option<&Groups>,
    skipped: &[SkippedTarget],
) -> serde_json::Result<String> {
    let json = ComparisonJson {
        version: JSON_VERSION,
        objective: ranking.objective(),
        goal: ranking.goal(),
        goal_source: ranking.criterion.as_ref().map(|criterion| criterion.goal_source),
        best: ranking.best().map(|run| run.report.target.as_str()),
        runs: ranking.runs.iter().map(|run| run.report).collect(),
        groups: groups.map(|groups| &*groups.all),
        skipped,
    };
    Ok(serde_json::to_string_pretty(&json)? + "\n")
}

/// A ranking as CSV, with one row a run.
fn sheet(ranking: &Ranking, now: Timestamp) -> String {
    let objective = ranking.objective().unwrap_or_default();
    let mut later_titles = vec![format!("best_{objective}"), format!("latest_{objective}")];
    later_titles.extend(ranking.other_metrics.iter().map(|name| format!("latest_{name}")));
    later_titles.extend(["duration_seconds", "flaw"].map(str::to_owned));
    let shows_progress = ranking.shows_progress();
    if shows_progress {
        later_titles.extend(["progress_percent", "remaining_seconds"].map(str::to_owned));
    }

    let titles = titles(&["run", "state", "best"], &ranking.parameters.all, later_titles);

    let row_of = |run: &RankedRun| {
        let report = run.report;
        let text = |cell: Option<&str>| cell.unwrap_or_default().to_owned();
        // An empty cell keeps the column numeric where the last report was `nan`.
        let latest = |name: &str| text(run.latest(name).filter(|_| !run.ended_not_finite(name)));
        let mut cells =
            vec![report.target.clone(), report.state.to_string(), run.is_best.to_string()];
        let parameters = ranking.parameters.all.iter();
        cells.extend(parameters.map(|name| text(report.summary.parameters.get(name))));
        cells.extend([text(run.verdict.best_value), latest(objective)]);
        cells.extend(ranking.other_metrics.iter().map(|name| latest(name)));
        let seconds = report.duration(now).map(|duration| format!("{:.3}", duration.as_secs_f64()));
        cells.extend(
            [seconds, run.verdict.flaw().map(|flaw| flaw.to_string())]
                .map(Option::unwrap_or_default),
        );
        if shows_progress {
            let percent = report.summary.progress.as_ref().map(|it| it.percent.to_string());
            let remaining = report.seconds_left.0.map(|seconds| seconds.to_string());
            cells.extend([percent, remaining].map(Option::unwrap_or_default));
        }
        csv::row(&cells)
    };
    [csv::row(&titles)].into_iter().chain(ranking.runs.iter().map(row_of)).collect()
}

/// The groups of `--across` as CSV.
fn group_sheet(groups: &Groups) -> String {
    let later_titles = ["mean", "deviation", "runs", "left_out"].map(str::to_owned).into();
    let row_of = |(at, group): (usize, &Group)| {
        let mut cells = vec![(at == 0 && groups.has_best).to_string()];
        let values = groups.parameters.iter().map(|name| group.parameters.get(name).unwrap_or(&""));
        cells.extend(values.map(|value| (*value).to_owned()));
        cells.extend(
            [group.mean, group.deviation].map(|it| it.map(|it| it.to_string()).unwrap_or_default()),
        );
        cells.extend([&group.runs, &group.left_out].map(|runs| runs.len().to_string()));
        csv::row(&cells)
    };
    let titles = csv::row(&titles(&["best"], &groups.parameters, later_titles));
    [titles].into_iter().chain(groups.all.iter().enumerate().map(row_of)).collect()
}

/// A parameter that is named like another column gets a prefix.
fn titles(first: &[&str], parameters: &[&str], last: Vec<String>) -> Vec<String> {
    let title = |name: &&str| match first.contains(name) || last.iter().any(|it| it == name) {
        true => format!("param.{name}"),
        false => (*name).to_owned(),
    };
    let parameters: Vec<_> = parameters.iter().map(title).collect();
    first.iter().map(|name| (*name).to_owned()).chain(parameters).chain(last).collect()
}
