//! `trialtap collect`: what the sidecar runs.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};

use super::Usage;
use crate::collect::sink::Sinks;
use crate::collect::{self, Pace, Wake};
use crate::rundir::RunDir;
use crate::spec::{Format, MetricNames, Reading, Source, Spec};
use crate::summary;

#[derive(clap::Args)]
pub struct Args {
    /// The run directory that trialtap-launch writes to
    #[arg(long)]
    dir: PathBuf,
    /// What to collect, as the webhook writes it [default: every name in the command's output]
    #[arg(long, value_name = "JSON")]
    spec: Option<String>,
    /// A file to keep the summary in, cut to fit a termination message
    #[arg(long, value_name = "FILE")]
    termination_log: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut pace, wake) = Pace::new();
    // First of all: as process 1, a TERM that comes with no handler in place is discarded.
    let endings = Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP;
    SigSet::thread_block(&endings)?;
    std::thread::Builder::new()
        .spawn(move || endings.wait().map(|_| wake.send(Wake::End).is_ok()))?;

    let spec = match &args.spec {
        Some(json) => Spec::from_json(json).map_err(|error| Usage(error.to_string())),
        None => Reading::new(MetricNames::default(), Source::Stdout, Format::Auto, Vec::new())
            .map(Spec::new)
            .map_err(Usage),
    };
    let in_pod = args.termination_log.is_some();
    let limit = spec.as_ref().map_or(summary::MAX_BYTES, |spec| spec.summary_limit);
    let mut sinks = Sinks::new(io::stdout()).with_termination_message(args.termination_log, limit);
    let followed = spec.map_err(anyhow::Error::from).and_then(|spec| {
        let run_dir = RunDir::at(args.dir);
        let follow = || collect::follow_directory(&run_dir, &spec, &mut sinks, &mut pace);
        catch_unwind(AssertUnwindSafe(follow))
            .map_err(|_| anyhow::anyhow!("the collector met a bug: see its log"))?;
        // A Trial's failure policy reads this status.
        let never_started =
            spec.trial.is_some() && run_dir.attempts().is_ok_and(|attempts| attempts.is_empty());
        Ok(if never_started { summary::NEVER_STARTED_EXIT_CODE.into() } else { ExitCode::SUCCESS })
    });
    // A sidecar that exits keeps training from starting, or uses up the Job's retries.
    if let (Err(error), true) = (&followed, in_pod) {
        collect::stand_aside(&error.to_string(), &mut sinks, &mut pace);
    }
    followed
}
