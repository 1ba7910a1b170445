//! `trialtap compare`: ranks runs, and prints them as a table, JSON, CSV or a page.
//!
//! The table is `status`'s own, since that shows an Experiment's Trials in the same way.

mod charts;
mod page;
mod sheet;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use console::Term;
use jiff::Timestamp;
use serde::Serialize;
use trialtap_core::goal::Goal;
use trialtap_core::spec::MetricNames;
use trialtap_core::text::printable;

use super::runs::{FoundRun, RunsFlags};
use super::status::render::{self, Page};
use crate::health::Report;
use crate::ranking::{GoalSource, Ranking, RankingChoices};
use crate::results::SkippedTarget;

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
        let reports: Vec<_> = found.runs.iter().map(FoundRun::report).collect();
        let ranking = Ranking::of(&reports, &choices);
        let now = Timestamp::now();
        Ok(match args.output {
            CompareFormat::Table => render::comparison(&Page::on(&Term::stdout()), &ranking, now),
            CompareFormat::Json => json(&ranking, &found.skipped)?,
            CompareFormat::Csv => {
                let _ = writeln!(io::stderr(), "{}", printable(&ranking.explanation()));
                sheet::csv(&ranking, now)
            }
            CompareFormat::Html => {
                let charts = charts::read(&found, &ranking, &choices).await?;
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
