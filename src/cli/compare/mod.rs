//! `trialtap compare`: ranks runs, and prints them as a table, JSON, CSV or a page.
//!
//! The table is `status`'s own, since that shows an Experiment's Trials in the same way.

mod charts;
mod page;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use console::Term;
use jiff::Timestamp;
use serde::Serialize;
use trialtap_core::goal::Goal;
use trialtap_core::spec::MetricNames;
use trialtap_core::text::printable;

use super::csv;
use super::status::render::{self, Page};
use super::targets::RunsFlags;
use crate::health::Report;
use crate::ranking::{GoalSource, RankedRun, Ranking, RankingChoices};
use crate::runs::SkippedTarget;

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
    skipped: &'a [SkippedTarget],
}

pub fn run(args: CompareArgs) -> anyhow::Result<ExitCode> {
    let metrics = args.metrics.unwrap_or_default().as_slice().to_vec();
    let choices = RankingChoices { metrics, goal: args.goal };
    let text = super::block_on(async {
        let found = args.runs.find().await;
        if found.runs.is_empty() {
            bail!("there is no run to compare");
        }
        let reports: Vec<_> = found.runs.iter().map(|run| &run.report).collect();
        let ranking = Ranking::of(&reports, &choices);
        let now = Timestamp::now();
        Ok(match args.output {
            CompareFormat::Table => render::comparison(&Page::on(&Term::stdout()), &ranking, now),
            CompareFormat::Json => json(&ranking, &found.skipped)?,
            CompareFormat::Csv => {
                let _ = writeln!(io::stderr(), "{}", printable(&ranking.explanation()));
                sheet(&ranking, now)
            }
            CompareFormat::Html => {
                let charts = charts::read(&found.runs, &ranking, &choices).await?;
                page::html(&ranking, &charts, &found.skipped, now)?
            }
        })
    })?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn json(ranking: &Ranking, skipped: &[SkippedTarget]) -> serde_json::Result<String> {
    let json = ComparisonJson {
        version: JSON_VERSION,
        objective: ranking.objective(),
        goal: ranking.goal(),
        goal_source: ranking.criterion.as_ref().map(|criterion| criterion.goal_source),
        best: ranking.best().map(|run| run.report.target.as_str()),
        runs: ranking.runs.iter().map(|run| run.report).collect(),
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

    let mut titles = Vec::from(["run", "state", "best"].map(str::to_owned));
    for name in ranking.parameters.iter().map(|name| (*name).to_owned()) {
        let is_taken = titles.contains(&name) || later_titles.contains(&name);
        titles.push(if is_taken { format!("param.{name}") } else { name });
    }
    titles.extend(later_titles);

    let row_of = |run: &RankedRun| {
        let report = run.report;
        let text = |cell: Option<&str>| cell.unwrap_or_default().to_owned();
        // An empty cell keeps the column numeric where the last report was `nan`.
        let latest = |name: &str| text(run.latest(name).filter(|_| !run.ended_not_finite(name)));
        let mut cells =
            vec![report.target.clone(), report.state.to_string(), run.is_best.to_string()];
        cells.extend(
            ranking.parameters.iter().map(|name| text(report.summary.parameters.get(name))),
        );
        cells.extend([text(run.verdict.best_value), latest(objective)]);
        cells.extend(ranking.other_metrics.iter().map(|name| latest(name)));
        let seconds = report.duration(now).map(|duration| format!("{:.3}", duration.as_secs_f64()));
        cells.extend(
            [seconds, run.verdict.flaw.map(|flaw| flaw.to_string())].map(Option::unwrap_or_default),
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
