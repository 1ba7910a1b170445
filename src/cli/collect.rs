//! `trialtap collect`: what the sidecar runs.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};
use trialtap_collector::{Collector, PollBackoff, WakeUp};
use trialtap_core::spec::names::ENDS_WITH_LAUNCHER_VARIABLE;
use trialtap_core::spec::{Format, MetricNames, Reading, Source, Spec};
use trialtap_core::summary;
use trialtap_rundir::RunDir;

use super::Usage;

#[derive(clap::Args)]
pub struct CollectArgs {
    /// The run directory that trialtap-launch writes to
    #[arg(long)]
    dir: PathBuf,
    /// What to collect, as the webhook writes it [default: every name in the command's output]
    #[arg(long, value_name = "JSON")]
    spec: Option<String>,
    /// A file to keep the summary in, cut to fit a termination message. With it, the collector
    /// stays within a pod's storage budget
    #[arg(long, value_name = "FILE")]
    termination_log: Option<PathBuf>,
    /// Exit once the first attempt is delivered and its launcher has gone, without waiting for TERM
    #[arg(long, env = ENDS_WITH_LAUNCHER_VARIABLE)]
    end_with_launcher: bool,
}

pub fn run(args: CollectArgs) -> anyhow::Result<ExitCode> {
    let (backoff, end_sender) = PollBackoff::new();
    // This comes first: as process 1, a TERM that comes with no handler in place is discarded.
    let endings = Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP;
    SigSet::thread_block(&endings)?;
    std::thread::Builder::new()
        .spawn(move || endings.wait().map(|_| end_sender.send(WakeUp::EndRequest).is_ok()))?;

    let spec = parse_spec(args.spec.as_deref());
    let is_in_pod = args.termination_log.is_some();
    let mut collector = match args.termination_log {
        Some(path) => {
            let limit = spec.as_ref().map_or(summary::MAX_BYTES, |spec| spec.summary_limit);
            Collector::in_pod(io::stdout(), backoff, path, limit)
        }
        None => Collector::local(io::stdout(), backoff),
    };
    collector.ends_with_launcher = args.end_with_launcher;
    let result = match spec {
        Ok(spec) => follow(&mut collector, &RunDir::at(args.dir), &spec),
        Err(mistake) => Err(mistake.into()),
    };
    // A sidecar that exits keeps training from starting, or uses up the Job's retries.
    if is_in_pod && let Err(error) = &result {
        collector.stand_aside(&error.to_string());
    }
    result
}

fn parse_spec(json: Option<&str>) -> Result<Spec, Usage> {
    match json {
        Some(json) => Spec::from_json(json).map_err(|error| Usage(error.to_string())),
        None => Reading::new(MetricNames::default(), Source::Stdout, Format::Auto, Vec::new())
            .map(Spec::new)
            .map_err(Usage),
    }
}

fn follow(collector: &mut Collector, run_dir: &RunDir, spec: &Spec) -> anyhow::Result<ExitCode> {
    catch_unwind(AssertUnwindSafe(|| collector.follow_directory(run_dir, spec)))
        .map_err(|_| anyhow::anyhow!("the collector met a bug: see its log"))?;
    let never_started = run_dir.attempts().is_ok_and(|attempts| attempts.is_empty());
    if spec.trial.is_some() && never_started {
        // A Trial's failure policy reads this status.
        return Ok(summary::NEVER_STARTED_EXIT_CODE.into());
    }
    Ok(ExitCode::SUCCESS)
}
