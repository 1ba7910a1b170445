//! The launcher: runs the user's command as it would run alone, and copies its output to the spool.

mod child;
mod deadline;
mod install;
mod options;
mod process;
mod process_tree;
mod signals;
mod spool;
mod status;
mod streams;
mod supervisor;
mod terminal;
mod termination;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub use options::{Options, STOP_GRACE};
pub use signals::Signals;

use crate::rundir::{Attempt, Claim, Entry, Exit, RunDir};
use crate::summary::{
    INTERRUPTED_EXIT_CODE, LAUNCHER_FAILED_EXIT_CODE, LOST_NODE_EXIT_CODE, Outcome,
    UNDELIVERED_EXIT_CODE,
};
use options::Request;
use spool::Spool;

/// How long a command's status is held back for the collector, unless Katib depends on the result.
const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_secs(5);
const PREVIOUS_ATTEMPT_WAIT: Duration = Duration::from_secs(2);

/// The entry point of `trialtap-launch`.
pub fn main() -> ExitCode {
    let result = match Request::parse(std::env::args_os().skip(1)) {
        Ok(Request::Launch(options)) => {
            Signals::take(options.started_from_shell).and_then(|signals| {
                let claim = options.run_dir.claim().inspect_err(|error| {
                    let path = options.run_dir.path().display();
                    say(format_args!(
                        "no metrics will be collected, since {path} can't be written: {error}"
                    ));
                });
                launch(&options, claim.ok(), &signals, || {})
                    .map(|exit| container_status(exit.code, &options))
            })
        }
        Ok(Request::Install(directory)) => install::install(&directory).map(|()| 0),
        Ok(Request::Print(text)) => writeln!(io::stdout(), "{text}").map(|()| 0),
        Err(mistake) => {
            say(format_args!("{mistake}\n\n{}", options::USAGE));
            Ok(2)
        }
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        say(error);
        LAUNCHER_FAILED_EXIT_CODE
    }))
}

/// Runs the command and tells how it ended. Without a claim it still runs, and nothing is collected.
pub fn launch(
    options: &Options,
    claim: Option<Claim>,
    signals: &Signals,
    on_exit: impl FnOnce(),
) -> io::Result<Exit> {
    let attempt = claim.as_ref().map(|claim| &claim.attempt);
    if let Some(attempt) = attempt {
        await_previous(&options.run_dir, attempt);
    }
    let ending = supervisor::supervise(options, attempt, Spool::new(attempt.cloned()), signals)?;
    let exit = ending.to_exit(options.trial.is_some());
    if let Some(Err(error)) = claim.as_ref().map(|claim| claim.record_exit(&exit)) {
        say(format_args!("the command's status can't be recorded for the collector: {error}"));
    }
    on_exit();

    let delivery_timeout =
        options.trial.map(|trial| trial.delivery_timeout).filter(|_| exit.outcome.has_result());
    let patience = delivery_timeout.unwrap_or(ACKNOWLEDGEMENT_WAIT);
    let delivered = attempt.is_some_and(|attempt| {
        await_done(attempt, patience, options, signals) || attempt.has(Entry::Stored)
    });
    if delivery_timeout.is_some() && !delivered {
        return give_up_delivery(exit, attempt, signals);
    }
    Ok(exit)
}

/// Ends a Trial whose good result Katib does not have. If TERM cut the wait short, a new pod can still deliver one.
fn give_up_delivery(exit: Exit, attempt: Option<&Attempt>, signals: &Signals) -> io::Result<Exit> {
    let cause =
        attempt.and_then(|attempt| String::from_utf8(attempt.read(Entry::Undelivered).ok()?).ok());
    let cause =
        cause.unwrap_or_else(|| "the collector did not answer: see the sidecar's log".to_owned());
    say(format_args!("training ended well, but its result did not reach Katib: {cause}"));
    let code = if signals.interrupted_at().is_some() {
        INTERRUPTED_EXIT_CODE
    } else {
        UNDELIVERED_EXIT_CODE
    };
    let failed = Exit { outcome: Outcome::Failed, code, ..exit };
    // A report after this would stand beside that of the retry, so the collector must know.
    if let Some(attempt) = attempt {
        let _ = attempt.replace(Entry::Exit, &serde_json::to_vec(&failed)?);
    }
    Ok(failed)
}

/// A Trial's Job retries the status of a lost node, so a command that chooses the same one must not pass for that.
fn container_status(code: u8, options: &Options) -> u8 {
    if code == LOST_NODE_EXIT_CODE && options.trial.is_some_and(|trial| trial.avoids_lost_node_code)
    {
        say(
            "the command exited 255, which the Job would take for a lost node, so the container exits 254",
        );
        return LOST_NODE_EXIT_CODE - 1;
    }
    code
}

/// Lets the collector close a killed attempt first, or it could not tell which of the two wrote a metrics file's lines.
fn await_previous(run_dir: &RunDir, attempt: &Attempt) {
    let previous = run_dir.attempt(attempt.number - 1);
    let start = Instant::now();
    while previous.has(Entry::State)
        && !previous.has(Entry::Done)
        && start.elapsed() < PREVIOUS_ATTEMPT_WAIT
    {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn await_done(
    attempt: &Attempt,
    mut patience: Duration,
    options: &Options,
    signals: &Signals,
) -> bool {
    if signals.interrupted_at().is_some() {
        patience = patience.min(ACKNOWLEDGEMENT_WAIT);
    }
    let start = Instant::now();
    while !attempt.has(Entry::Done) {
        let waited = start.elapsed();
        if waited >= patience
            || options.deadline(signals).is_some_and(|deadline| deadline.is_time_to_exit())
        {
            return false;
        }
        signals
            .wait(None, (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        if signals.pending().any(|signal| signal.asks_to_end()) {
            patience = patience.min(waited + ACKNOWLEDGEMENT_WAIT);
        }
    }
    true
}

fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "trialtap-launch: {message}");
}
