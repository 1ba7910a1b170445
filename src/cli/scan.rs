//! `trialtap scan`: what would be collected, through the sidecar's own code.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, StdoutLock, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::reading_flags::ReadingFlags;
use super::{Usage, table};
use crate::buffer::ReadBuffer;
use crate::collect::source::{Feed, is_event_file};
use crate::finding::FindingCode;
use crate::metrics::{LastLine, Observation, Tally};
use crate::spec::{Format, Source, Spec};

/// Small enough to stay in the processor's cache while it is searched.
const BUFFER_BYTES: usize = 128 << 10;
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// A log, a TensorBoard directory, http://localhost:PORT/PATH, or - for standard input
    path: PathBuf,
    #[command(flatten)]
    reading: ReadingFlags,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true, help = "What to print")]
    output: Output,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Output {
    /// Count, minimum, maximum, latest and a curve for each metric
    #[default]
    Table,
    /// Each value as a line of JSON, as it is read
    Jsonl,
}

struct Sink {
    tally: Tally,
    output: Output,
    stdout: BufWriter<StdoutLock<'static>>,
    written: io::Result<()>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = source_of(&args.path, args.reading.format)?;
    let spec = Spec::new(args.reading.reading(source)?);
    let mut feed = Feed::for_spec(&spec, None);
    let stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut sink = Sink { tally: Tally::new(&spec), output: args.output, stdout, written: Ok(()) };

    match spec.reading.source() {
        Source::Stdout => stream(&args.path, &mut feed, &mut sink)?,
        _ => {
            let mut progress = Progress::new(None, args.output);
            while feed.poll(&mut |observation| sink.take(observation)) {
                sink.flush()?;
                progress.advance(0);
            }
        }
    }
    feed.drain(&mut |observation| sink.take(observation));
    feed.finish(LastLine::Whole, &mut |observation| sink.take(observation));
    if args.output == Output::Table {
        let table =
            match console::Term::stdout().size_checked().filter(|_| io::stdout().is_terminal()) {
                Some((_, columns)) => {
                    table::metrics_on_terminal(&sink.tally.summaries(), columns.into())
                }
                None => table::metrics(&sink.tally.summaries(), 120),
            };
        sink.stdout.write_all(table.as_bytes())?;
    }
    sink.flush()?;

    let findings = feed.findings(&sink.tally);
    for (index, finding) in findings.iter().enumerate() {
        // The reason for a missing objective may already hold this one.
        if findings[..index].iter().any(|told| told.message.contains(&finding.message)) {
            continue;
        }
        let level = if finding.code == FindingCode::ObjectiveMissing { "error" } else { "warning" };
        let _ = writeln!(io::stderr(), "{level}: {}", finding.message);
    }
    Ok(if sink.tally.has_objective() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A text file is read as a stream like any pipe, since it need not be followed.
fn source_of(path: &Path, format: Format) -> Result<Source, Usage> {
    let text = path.to_string_lossy();
    let named_as_events = format == Format::Auto && is_event_file(path);
    if text == "-" {
        Ok(Source::Stdout)
    } else if text.contains("://") {
        text.parse().map_err(Usage)
    } else if path.metadata().map_err(|error| unopened(path, &error))?.is_dir()
        || named_as_events
        || format == Format::Tensorboard
    {
        let path = path.to_str().ok_or_else(|| {
            Usage(format!("{text} is not UTF-8: rename it, or scan `.` inside it"))
        })?;
        Ok(Source::Directory(path.to_owned()))
    } else {
        Ok(Source::Stdout)
    }
}

fn unopened(path: &Path, error: &io::Error) -> Usage {
    Usage(format!("can't open {}: {error}", path.display()))
}

fn stream(path: &Path, feed: &mut Feed, sink: &mut Sink) -> anyhow::Result<()> {
    let opened = if path == "-" {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let mut input = opened.map_err(|error| unopened(path, &error))?;
    let length =
        input.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let mut progress = Progress::new(length, sink.output);
    let mut buffer = ReadBuffer::new(BUFFER_BYTES);
    loop {
        let length =
            input.read(&mut buffer).with_context(|| format!("can't read {}", path.display()))?;
        if length == 0 {
            return Ok(());
        }
        feed.push_output(&buffer[..length], &mut |observation| sink.take(observation));
        sink.flush()?;
        progress.advance(length as u64);
    }
}

impl Sink {
    fn take(&mut self, observation: &Observation) {
        self.tally.record(observation);
        if self.output == Output::Jsonl && self.written.is_ok() {
            let row = serde_json::to_writer(&mut self.stdout, observation).map_err(io::Error::from);
            self.written = row.and_then(|()| self.stdout.write_all(b"\n"));
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.written, Ok(())).and_then(|()| self.stdout.flush())
    }
}

/// Appears on a terminal once the input has turned out to be long, and leaves nothing behind.
struct Progress {
    bar: ProgressBar,
    show_at: Option<Instant>,
}

impl Progress {
    fn new(length: Option<u64>, output: Output) -> Self {
        let rows_on_terminal = output == Output::Jsonl && io::stdout().is_terminal();
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        length.inspect(|length| bar.set_length(*length));
        Self {
            bar,
            show_at: (io::stderr().is_terminal() && !rows_on_terminal)
                .then(|| Instant::now() + PROGRESS_DELAY),
        }
    }

    fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        if self.show_at.take_if(|show_at| Instant::now() >= *show_at).is_some() {
            let template = match (self.bar.length(), bytes) {
                (Some(_), _) => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
                (None, 0) => "{spinner} {elapsed}",
                (None, _) => "{spinner} {bytes}",
            };
            self.bar.set_style(
                ProgressStyle::with_template(template).expect("the templates are valid"),
            );
            self.bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
    }
}
