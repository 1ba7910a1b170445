//! The launcher: runs the user's command as it would run alone, and copies its output to the spool.

mod child;
mod family;
mod install;
mod options;
mod signals;
mod spool;
mod streams;
mod supervisor;
mod terminal;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub use options::{Options, STOP_GRACE};
pub use signals::Signals;

use crate::rundir::{Attempt, Claim, Entry, Exit, RunDir};
use crate::summary::{Outcome, UNDELIVERED_EXIT_CODE};
use options::Request;
use spool::Spool;

/// How long a command's status is held back for the collector, unless Katib depends on the result.
const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_secs(5);
const PREVIOUS_ATTEMPT_WAIT: Duration = Duration::from_secs(2);
/// The launcher itself failed, as `env` and `timeout` report it.
const OWN_FAILURE: u8 = 125;

/// The entry point of `trialtap-launch`.
pub fn main() -> ExitCode {
    let result = match Request::parse(std::env::args_os().skip(1)) {
        Ok(Request::Launch(options)) => Signals::take().and_then(|signals| {
            let claim = options.run_dir.claim().inspect_err(|error| {
                let path = options.run_dir.path().display();
                say(format_args!("no metrics will be collected, since {path} can't be written: {error}"));
            });
            launch(&options, claim.ok(), &signals, || {})
        }),
        Ok(Request::Install(directory)) => install::install(&directory).map(|()| 0),
        Ok(Request::Print(text)) => writeln!(io::stdout(), "{text}").map(|()| 0),
        Err(mistake) => {
            say(format_args!("{mistake}\n\n{}", options::USAGE));
            Ok(2)
        }
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        say(error);
        OWN_FAILURE
    }))
}

/// Runs the command and gives the status to exit with. Without a claim it still runs, and nothing is collected.
pub fn launch(options: &Options, claim: Option<Claim>, signals: &Signals, on_exit: impl FnOnce()) -> io::Result<u8> {
    let attempt = claim.as_ref().map(|claim| &claim.attempt);
    if let Some(attempt) = attempt {
        await_previous(&options.run_dir, attempt);
    }
    let exit = supervisor::supervise(options, attempt, Spool::new(attempt.cloned()), signals)?;
    if let Some(Err(error)) = claim.as_ref().map(|claim| claim.record_exit(&exit)) {
        say(format_args!("the command's status can't be recorded for the collector: {error}"));
    }
    on_exit();

    let delivery_timeout = options.delivery_timeout.filter(|_| exit.outcome.has_result());
    let patience = delivery_timeout.unwrap_or(ACKNOWLEDGEMENT_WAIT);
    let delivered = attempt.is_some_and(|attempt| await_done(attempt, patience, signals) || attempt.has(Entry::Stored));
    if delivery_timeout.is_some() && !delivered {
        let cause = attempt.and_then(|attempt| std::fs::read_to_string(attempt.path(Entry::Undelivered)).ok());
        let cause = cause.unwrap_or_else(|| "the collector did not answer: see the sidecar's log".to_owned());
        say(format_args!("training ended well, but its result did not reach Katib: {cause}"));
        // A report after this would stand beside that of the retry, so the collector must know.
        let failed = Exit { outcome: Outcome::Failed, code: UNDELIVERED_EXIT_CODE, ..exit };
        if let Some(attempt) = attempt {
            let _ = attempt.replace(Entry::Exit, &serde_json::to_vec(&failed)?);
        }
        return Ok(UNDELIVERED_EXIT_CODE);
    }
    Ok(exit.code)
}

/// Lets the collector close a killed attempt first, or it could not tell which of the two wrote a metrics file's lines.
fn await_previous(run_dir: &RunDir, attempt: &Attempt) {
    let previous = run_dir.attempt(attempt.number - 1);
    let start = Instant::now();
    while previous.has(Entry::State) && !previous.has(Entry::Done) && start.elapsed() < PREVIOUS_ATTEMPT_WAIT {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn await_done(attempt: &Attempt, mut patience: Duration, signals: &Signals) -> bool {
    let start = Instant::now();
    while !attempt.has(Entry::Done) {
        let waited = start.elapsed();
        if waited >= patience {
            return false;
        }
        signals.wait(None, (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        if signals.pending().any(|signal| signal.asks_to_end()) {
            patience = patience.min(waited + ACKNOWLEDGEMENT_WAIT);
        }
    }
    true
}

fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "trialtap-launch: {message}");
}
