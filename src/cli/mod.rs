//! The `trialtap` command, with one module per subcommand.
//!
//! Each of those has a struct of its arguments, which is a variant of [`Command`], and a `run` that
//! takes it. Flags that several subcommands share are in the `*_flags` modules. An error that `run`
//! returns is printed here, and the process exits 2 if it is a [`Usage`] error, or else 1.

mod collect;
mod compare;
mod completions;
mod csv;
mod doctor;
mod export;
mod inject;
mod injection_flags;
mod kube_flags;
mod logs;
mod own_files;
mod run;
mod scan;
mod serve;
mod setting_flags;
mod status;
mod table;
mod targets;
mod unquoted;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use trialtap_core::text::printable;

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
    Serve(Box<serve::ServeArgs>),
    /// Show what the webhook would do to a pod, a workload or an AdmissionReview
    Inject(inject::InjectArgs),
    /// Run a command on this machine and collect its metrics
    Run(run::RunArgs),
    /// Show what would be collected from a file, a directory or a pipe
    Scan(scan::ScanArgs),
    /// Show the state, causes and metrics of a run
    Status(status::StatusArgs),
    /// Wait until a run has ended
    Wait(wait::WaitArgs),
    /// Print the start and the end of a run's output
    Logs(logs::LogsArgs),
    /// Rank runs in a table, or in a page with their curves
    Compare(compare::CompareArgs),
    /// Print every value of some runs, as CSV or JSON lines, or send the runs to MLflow
    Export(export::ExportArgs),
    /// Check an installation, or Experiments before a move from Katib's webhook
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completion script
    #[command(alias = "completion")]
    Completions(completions::CompletionsArgs),
    /// Collect a run directory's metrics; this is what the sidecar runs
    Collect(collect::CollectArgs),
}

/// Flags or arguments that can't work. The process exits 2, as for the errors that clap finds.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// The entry point of `trialtap`.
pub fn main() -> ExitCode {
    // kube and reqwest use the process's default provider. This fails only if there is one already.
    let _ = Arc::unwrap_or_clone(crate::cluster::certs::crypto()).install_default();
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Inject(args) => inject::run(args),
        Command::Run(args) => run::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Status(args) => status::run(args),
        Command::Wait(args) => wait::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Export(args) => export::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Collect(args) => collect::run(args),
    };
    result.unwrap_or_else(|error| report_error(&error))
}

/// Prints a command's error, and gives the status to exit with.
fn report_error(error: &anyhow::Error) -> ExitCode {
    // A reader that has seen enough, such as `head`, is no failure.
    let io_error = error.downcast_ref::<io::Error>();
    if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = format!("{error:#}");
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// A closed standard error is no reason to withhold the result.
fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(message));
}

/// Runs a command's asynchronous part on this thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not hold the process past a deadline.
    runtime.shutdown_background();
    result
}
