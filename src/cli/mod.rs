//! The `trialtap` command: one module a subcommand.

mod collect;
mod doctor;
mod duration;
mod inject;
mod injection_flags;
mod kube_flags;
mod reading_flags;
mod run;
mod scan;
mod serve;
mod status;
mod table;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};

/// Gets the metrics out of a Kubernetes training pod without changing what the pod runs.
#[derive(Parser)]
#[command(name = "trialtap", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the admission webhook
    Serve(Box<serve::Args>),
    /// Show what the webhook would do to a pod, a workload or an AdmissionReview
    Inject(inject::Args),
    /// Run a command on this machine and collect its metrics
    Run(run::Args),
    /// Show what would be collected from a file, a directory or a pipe
    Scan(scan::Args),
    /// Show the state, causes and metrics of a run
    Status(status::Args),
    /// Wait until a run has ended
    Wait(wait::Args),
    /// Check an installation, or Experiments before a move from Katib's webhook
    Doctor(doctor::Args),
    /// Collect a run directory's metrics; this is what the sidecar runs
    Collect(collect::Args),
}

/// Flags that can't work. Exits 2, as the errors that the parser finds do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// The entry point of `trialtap`.
pub fn main() -> ExitCode {
    // Fails only when a provider is installed already, which is as good.
    let _ = Arc::unwrap_or_clone(crate::cluster::certs::crypto()).install_default();
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Inject(args) => inject::run(args),
        Command::Run(args) => run::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Status(args) => status::run(args),
        Command::Wait(args) => wait::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Collect(args) => collect::run(args),
    };
    result.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        let lines: Vec<_> = message.lines().map(crate::text::printable).collect();
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

/// Runs a command's asynchronous part on this thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not hold the process past a deadline.
    runtime.shutdown_background();
    result
}
