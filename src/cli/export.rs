//! `trialtap export`: every value of some runs, as CSV or as JSON lines.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use serde::Serialize;

use super::csv;
use super::runs::{RunsFlags, warn};
use crate::metrics::{Observation, Step};
use crate::results::{AttemptScope, SkippedTarget, read_log_file};

const BUFFER_BYTES: usize = 128 << 10;
const CSV_HEADER: &[u8] = b"run,attempt,name,step,time,value\n";

#[derive(clap::Args)]
pub struct ExportArgs {
    /// How to print the values
    #[arg(short, long, value_enum, default_value_t = ExportFormat::Csv, ignore_case = true)]
    output: ExportFormat,
    #[command(flatten)]
    runs: RunsFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ExportFormat {
    Csv,
    Jsonl,
}

#[derive(Serialize)]
struct ExportedValue<'a> {
    run: &'a str,
    attempt: u64,
    name: &'a str,
    step: Option<Step>,
    time: &'a str,
    value: &'a str,
}

pub fn run(mut args: ExportArgs) -> anyhow::Result<ExitCode> {
    let mut printer = ExportPrinter::new(args.output);
    let log_files: Vec<_> = args.runs.targets.extract_if(.., |path| path.is_file()).collect();
    let mut has_run = false;
    for path in log_files {
        has_run |= export_log_file(&path, &mut printer)?;
    }
    super::block_on(async {
        let found = args.runs.find().await;
        for run in &found.runs {
            let mut print =
                |run: &str, attempt, value: &Observation| printer.print(run, attempt, value);
            let gaps = found.read_values(run, AttemptScope::All, &mut print).await?;
            gaps.iter().for_each(|gap| warn(gap));
            has_run = true;
        }
        Ok(())
    })?;
    if !has_run {
        bail!("there is no run to export");
    }
    printer.finish()?;
    Ok(ExitCode::SUCCESS)
}

/// A sidecar's log that was saved may be all that is left of a pod. False if the file is not one.
fn export_log_file(path: &Path, printer: &mut ExportPrinter) -> io::Result<bool> {
    let name = path.to_string_lossy();
    let cause = match File::open(path) {
        Ok(file) => {
            match read_log_file(file, &mut |attempt, it| printer.print(&name, attempt, it))? {
                Some(gaps) => {
                    gaps.iter().for_each(|gap| warn(&format!("{name}: {gap}")));
                    return Ok(true);
                }
                None => "it is no log of trialtap's sidecar. For a program's own log, use \
                     `trialtap scan -o jsonl`"
                    .to_owned(),
            }
        }
        Err(error) => error.to_string(),
    };
    warn(&SkippedTarget { target: name.into_owned(), cause }.to_string());
    Ok(false)
}

struct ExportPrinter {
    format: ExportFormat,
    stdout: BufWriter<StdoutLock<'static>>,
    needs_header: bool,
    /// Memory for one time, and for one row of CSV.
    time: String,
    row: String,
}

impl ExportPrinter {
    fn new(format: ExportFormat) -> Self {
        Self {
            format,
            stdout: BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()),
            needs_header: format == ExportFormat::Csv,
            time: String::new(),
            row: String::new(),
        }
    }

    fn print(&mut self, run: &str, attempt: u64, observation: &Observation) -> io::Result<()> {
        self.print_header()?;
        let Observation { name, value, step, .. } = *observation;
        self.time.clear();
        Observation::TIME
            .print_timestamp(&observation.time, &mut self.time)
            .map_err(io::Error::other)?;
        let exported = ExportedValue { run, attempt, name, step, time: &self.time, value };
        match self.format {
            ExportFormat::Jsonl => serde_json::to_writer(&mut self.stdout, &exported)?,
            ExportFormat::Csv => {
                exported.write_csv(&mut self.row).map_err(io::Error::other)?;
                self.stdout.write_all(self.row.as_bytes())?;
            }
        }
        self.stdout.write_all(b"\n")
    }

    /// The header waits for the first run, so that an export that fails prints nothing.
    fn print_header(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.needs_header) {
            self.stdout.write_all(CSV_HEADER)
        } else {
            Ok(())
        }
    }

    fn finish(mut self) -> io::Result<()> {
        self.print_header()?;
        self.stdout.flush()
    }
}

impl ExportedValue<'_> {
    /// Replaces the contents of `row`.
    fn write_csv(&self, row: &mut String) -> std::fmt::Result {
        row.clear();
        csv::push_cell(row, self.run);
        write!(row, ",{},", self.attempt)?;
        csv::push_cell(row, self.name);
        match self.step {
            Some(Step::Whole(step)) => write!(row, ",{step},")?,
            Some(Step::Fraction(step)) => write!(row, ",{step},")?,
            None => row.push_str(",,"),
        }
        row.extend([self.time, ","]);
        csv::push_cell(row, self.value);
        Ok(())
    }
}
