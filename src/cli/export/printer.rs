//! Prints values as CSV or as JSON lines.

use std::fmt::Write as _;
use std::io::{self, BufWriter, StdoutLock, Write};

use serde::Serialize;
use trialtap_metrics::{Observation, Step};

use crate::cli::csv;

const BUFFER_BYTES: usize = 128 << 10;
const CSV_HEADER: &[u8] = b"run,attempt,name,step,time,value\n";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ExportFormat {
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

pub struct ExportPrinter {
    format: ExportFormat,
    stdout: BufWriter<StdoutLock<'static>>,
    needs_header: bool,
    /// Memory for one time, and for one row of CSV.
    time: String,
    row: String,
}

impl ExportPrinter {
    pub fn new(format: ExportFormat) -> Self {
        Self {
            format,
            stdout: BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()),
            needs_header: format == ExportFormat::Csv,
            time: String::new(),
            row: String::new(),
        }
    }

    pub fn print(&mut self, run: &str, attempt: u64, observation: &Observation) -> io::Result<()> {
        self.print_header()?;
        let Observation { name, value, step, .. } = *observation;
        let value = value.as_str();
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

    pub fn finish(mut self) -> io::Result<()> {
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
