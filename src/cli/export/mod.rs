//! `trialtap export`: every value of some runs, printed by `printer` or sent by `mlflow`.

mod mlflow;
mod printer;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Result, bail};
use trialtap_core::spec::{MlflowChoice, parse_experiment_name};
use trialtap_core::summary::RunPlace;
use trialtap_metrics::Observation;

use super::runs::{FoundRuns, RunsFlags, warn};
use super::unquoted::Unquoted;
use crate::results::{AttemptScope, Gap, SkippedTarget, attempts_in_log_file, read_log_file};
use mlflow::MlflowExporter;
use printer::{ExportFormat, ExportPrinter};

const NO_RUN: &str = "there is no run to export";

#[derive(clap::Args)]
pub struct ExportArgs {
    /// How to print the values
    #[arg(short, long, value_enum, default_value_t = ExportFormat::Csv, ignore_case = true)]
    output: ExportFormat,
    /// Print no values, but send each attempt to this MLflow server, or complete its run there.
    /// `true` takes MLFLOW_TRACKING_URI. Credentials come from MLflow's own variables
    #[arg(long, value_name = "URL", conflicts_with = "output")]
    #[arg(value_parser = Unquoted(MlflowChoice::from_str))]
    mlflow: Option<MlflowChoice>,
    /// The MLflow experiment [default: the one that the run was sent to, or would have been]
    #[arg(long, value_name = "NAME", requires = "mlflow", value_parser = parse_experiment_name)]
    mlflow_experiment: Option<String>,
    #[command(flatten)]
    runs: RunsFlags,
}

pub fn run(mut args: ExportArgs) -> Result<ExitCode> {
    let log_files: Vec<_> = args.runs.targets.extract_if(.., |path| path.is_file()).collect();
    match args.mlflow {
        Some(choice) => {
            send(&log_files, &args.runs, &MlflowExporter::new(choice, args.mlflow_experiment)?)
        }
        None => print(&log_files, &args.runs, ExportPrinter::new(args.output)),
    }
}

/// Exits with 1 if values are missing, after it has printed all the others.
fn print(log_files: &[PathBuf], runs: &RunsFlags, mut printer: ExportPrinter) -> Result<ExitCode> {
    let mut has_run = false;
    let mut is_complete = true;
    for path in log_files {
        let name = path.to_string_lossy();
        let read = |file| read_log_file(file, &mut |attempt, it| printer.print(&name, attempt, it));
        let gaps = with_log_file(path, read)?;
        has_run |= gaps.is_some();
        is_complete &= gaps.is_some_and(|gaps| tell(gaps.into_iter().map(|it| it.within(&name))));
    }
    super::block_on(async {
        let found = runs.find_with_damaged().await;
        is_complete &= has_every_target(&found);
        for run in &found.runs {
            let mut print =
                |run: &str, attempt, value: &Observation| printer.print(run, attempt, value);
            is_complete &= tell(found.read_values(run, AttemptScope::All, &mut print).await?);
            has_run = true;
        }
        Ok(())
    })?;
    if !has_run {
        bail!(NO_RUN);
    }
    printer.finish()?;
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Warns of each gap. True if none of them is a loss.
fn tell(gaps: impl IntoIterator<Item = Gap>) -> bool {
    let told = gaps.into_iter().inspect(|gap| warn(&gap.to_string()));
    told.filter(|gap| gap.is_loss).count() == 0
}

fn has_every_target(found: &FoundRuns) -> bool {
    !found.skipped.iter().any(|target| target.may_have_values)
}

/// Exits with 1 if values are missing, or could not be sent.
fn send(log_files: &[PathBuf], runs: &RunsFlags, exporter: &MlflowExporter) -> Result<ExitCode> {
    let mut targets = Vec::new();
    for path in log_files {
        let place = RunPlace::of_directory(&path.canonicalize()?);
        let read = |file| Ok(Some(attempts_in_log_file(file, &place)?).filter(|it| !it.is_empty()));
        targets.extend(
            with_log_file(path, read)?.map(|attempts| (path.display().to_string(), attempts)),
        );
    }
    let mut has_sent_all = targets.len() == log_files.len();
    // MLflow's client blocks, so the runs are gathered first, and sent outside the runtime.
    super::block_on(async {
        let found = runs.find_with_damaged().await;
        has_sent_all &= has_every_target(&found);
        for run in &found.runs {
            targets.push((run.report().target.clone(), found.kept_attempts(run).await?));
        }
        Ok(())
    })?;
    if targets.is_empty() {
        bail!(NO_RUN);
    }
    for (target, attempts) in targets {
        for attempt in attempts {
            has_sent_all &= match attempt {
                Ok(attempt) => exporter.send(&attempt)? && !attempt.has_uncounted_values(),
                Err(cause) => {
                    warn(&format!("{target}: not sent to MLflow: {cause}"));
                    false
                }
            };
        }
    }
    Ok(if has_sent_all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Reads a sidecar's log that was saved, which may be all that is left of a pod. `read` gives none
/// if the file is no such log, and the file is then left out with a warning.
fn with_log_file<T>(
    path: &Path,
    read: impl FnOnce(File) -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let cause = match File::open(path).map(read) {
        Ok(Ok(None)) => "it is no log of trialtap's sidecar. For a program's own log, use \
             `trialtap scan -o jsonl`"
            .to_owned(),
        Ok(read) => return read,
        Err(error) => error.to_string(),
    };
    warn(&SkippedTarget::new(path.display(), cause).to_string());
    Ok(None)
}
