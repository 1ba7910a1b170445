//! `trialtap scan`: shows what would be collected, through the sidecar's own code.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, StdoutLock, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use trialtap_collector::source::{SourceReader, SourceState, Supply};
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::provenance::Secrets;
use trialtap_core::spec::{Format, Source, Spec};
use trialtap_core::text::decoded;
use trialtap_metrics::{JsonRowWriter, LastLine, Observation, Tally};
use trialtap_rundir::access::{FileWatch, Neighbours, SourcePattern, is_event_file};
use trialtap_rundir::buffer::ReadBuffer;

use super::Usage;
use super::own_files::{self, OwnLogCheck};
use super::setting_flags::SettingFlags;
use super::table;

/// Small enough to stay in the processor's cache while it is searched.
const BUFFER_BYTES: usize = 128 << 10;
/// A scan that ends sooner shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
/// The table's width when it doesn't go to a terminal.
const PIPED_TABLE_COLUMNS: usize = 120;

/// The arguments of `trialtap scan`.
#[derive(clap::Args)]
pub struct ScanArgs {
    /// A log, a TensorBoard directory, http://localhost:PORT/PATH, or - for standard input
    path: PathBuf,
    #[command(flatten)]
    settings: SettingFlags<true>,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true, help = "What to print")]
    output: ScanOutput,
}

/// The values of `--output`.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum ScanOutput {
    /// Count, minimum, maximum, latest and a curve for each metric
    #[default]
    Table,
    /// Each value as a line of JSON, as it is read
    Jsonl,
}

pub fn run(mut args: ScanArgs) -> anyhow::Result<ExitCode> {
    let settings = &mut args.settings.0;
    settings.source = Some(source_of(&args.path, settings.format.unwrap_or_default())?);
    let spec = args.settings.spec()?;
    let supply = spec.reading.source().path().map_or(Supply::None, |(path, holds_events)| {
        let pattern = SourcePattern::exact(path.as_ref(), holds_events);
        Supply::Own(Box::new(FileWatch::new(Ok(pattern), Neighbours::Nobody)))
    });
    let mut source = SourceReader::new(&spec, SourceState::default(), supply);
    let mut printer = ScanPrinter::new(&spec, args.output);

    if *spec.reading.source() == Source::Stdout {
        read_stream(&args.path, &spec, &mut source, &mut printer)?;
    } else {
        drain_source(&mut source, &mut printer)?;
    }
    source.finish(LastLine::Whole, &mut |observation| printer.take(observation));
    printer.finish()?;

    if !printer.tally.has_objective() {
        own_files::refuse_runs(&args.path)?;
    }
    let mut findings = source.findings(&printer.tally);
    if source.has_seen_nothing() && !printer.tally.has_objective() {
        // `ObjectiveMissing` then says why the source can't be read.
        findings.retain(|finding| finding.code != FindingCode::SourceUnreadable);
    }
    print_findings(&findings);
    Ok(if printer.tally.has_objective() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The source that `path` stands for. A text file need not be followed, so it is read as a stream,
/// just as a command's output is.
fn source_of(path: &Path, format: Format) -> Result<Source, Usage> {
    let text = path.to_string_lossy();
    if text == "-" {
        return Ok(Source::Stdout);
    }
    if text.contains("://") {
        return text.parse().map_err(Usage);
    }
    let is_directory = path.metadata().map_err(|error| cannot_open(path, &error))?.is_dir();
    let holds_events = match format {
        Format::Tensorboard => true,
        Format::Auto => is_event_file(path),
        Format::Katib | Format::Json | Format::Csv | Format::Prometheus => false,
    };
    if !is_directory && !holds_events {
        return Ok(Source::Stdout);
    }
    match path.to_str() {
        Some(path) => Ok(Source::Directory(path.to_owned())),
        None => Err(Usage(format!("{text} is not UTF-8: rename it, or scan `.` inside it"))),
    }
}

fn cannot_open(path: &Path, error: &io::Error) -> Usage {
    Usage(format!("can't open {}: {error}", path.display()))
}

/// Reads a file or standard input to its end.
fn read_stream(
    path: &Path,
    spec: &Spec,
    source: &mut SourceReader,
    printer: &mut ScanPrinter,
) -> anyhow::Result<()> {
    let opened = if path == "-" {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let file = opened.map_err(|error| cannot_open(path, &error))?;
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file());
    let mut progress = ScanProgress::new(metadata.map(|metadata| metadata.len()), printer.output);
    // The decoder begins with a read of three bytes. `BufReader` serves that, and lets the large
    // reads pass, which so stay aligned with the file's pages.
    let mut input = decoded(BufReader::new(progress.bar.wrap_read(file)));
    let mut buffer = ReadBuffer::new(BUFFER_BYTES);
    let mut own_log = OwnLogCheck::new(path, spec);
    let mut last_length = 0;
    loop {
        let length =
            input.read(&mut buffer).with_context(|| format!("can't read {}", path.display()))?;
        if length == 0 {
            own_log.warn_by_end(&buffer[..last_length]);
            return Ok(());
        }
        last_length = length;
        own_log.refuse_by_start(&buffer[..length])?;
        source.push_output(&buffer[..length], &mut |observation| printer.take(observation));
        printer.flush()?;
        progress.update();
    }
}

/// Reads all that a directory or an endpoint has.
fn drain_source(source: &mut SourceReader, printer: &mut ScanPrinter) -> io::Result<()> {
    let mut progress = ScanProgress::new(None, printer.output);
    while source.drain_step(&mut |observation| printer.take(observation)) {
        printer.flush()?;
        progress.update();
    }
    Ok(())
}

fn print_findings(findings: &[Finding]) {
    // A log is not searched for secrets as it is read, since nothing of it is kept.
    let secrets = Secrets::from_values(Vec::new());
    for finding in findings {
        let level = if finding.code == FindingCode::ObjectiveMissing { "error" } else { "warning" };
        let _ = writeln!(io::stderr(), "{level}: {}", secrets.masked_text(&finding.message));
    }
}

/// Tallies the observations, and prints either each of them or a table at the end.
struct ScanPrinter {
    tally: Tally,
    output: ScanOutput,
    stdout: BufWriter<StdoutLock<'static>>,
    /// Memory for one row of JSON.
    row: Vec<u8>,
    json: JsonRowWriter,
    /// `take` can't return an error, so the first one waits here for `flush`.
    write_error: Option<io::Error>,
}

impl ScanPrinter {
    fn new(spec: &Spec, output: ScanOutput) -> Self {
        let stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
        Self {
            tally: Tally::new(spec),
            output,
            stdout,
            row: Vec::new(),
            json: JsonRowWriter::default(),
            write_error: None,
        }
    }

    fn take(&mut self, observation: &Observation) {
        self.tally.record(observation);
        let has_row = self.output == ScanOutput::Jsonl && observation.value.printed().is_some();
        if has_row && self.write_error.is_none() {
            self.write_error = self.write_row(observation).err();
        }
    }

    fn write_row(&mut self, observation: &Observation) -> io::Result<()> {
        self.row.clear();
        self.json.write(observation, &mut self.row)?;
        self.row.push(b'\n');
        self.stdout.write_all(&self.row)
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.write_error.take() {
            Some(error) => Err(error),
            None => self.stdout.flush(),
        }
    }

    /// Prints the table, if that is the output, and all that is still buffered.
    fn finish(&mut self) -> io::Result<()> {
        if self.output == ScanOutput::Table {
            let size =
                console::Term::stdout().size_checked().filter(|_| io::stdout().is_terminal());
            let width = size.map_or(PIPED_TABLE_COLUMNS, |(_, columns)| columns.into());
            let table = table::metrics(&self.tally.summaries(), width, size.is_some());
            self.stdout.write_all(table.as_bytes())?;
        }
        self.flush()
    }
}

/// A progress bar that appears on a terminal once the input has turned out to be long, and leaves
/// nothing behind.
struct ScanProgress {
    bar: ProgressBar,
    /// `None` if the bar is shown already, or never will be.
    show_at: Option<Instant>,
}

impl ScanProgress {
    /// `length` is the input's size in bytes, if that is known.
    fn new(length: Option<u64>, output: ScanOutput) -> Self {
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        if let Some(length) = length {
            bar.set_length(length);
        }
        let rows_go_to_terminal = output == ScanOutput::Jsonl && io::stdout().is_terminal();
        let may_show = io::stderr().is_terminal() && !rows_go_to_terminal;
        Self { bar, show_at: may_show.then(|| Instant::now() + PROGRESS_DELAY) }
    }

    /// Keeps the spinner turning, and shows the bar if it is time to.
    fn update(&mut self) {
        self.bar.inc(0);
        if self.show_at.take_if(|show_at| Instant::now() >= *show_at).is_none() {
            return;
        }
        let template = match (self.bar.length(), self.bar.position()) {
            (Some(_), _) => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
            (None, 0) => "{spinner} {elapsed}",
            (None, _) => "{spinner} {bytes}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
    }
}
