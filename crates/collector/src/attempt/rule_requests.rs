//! Tells the launcher what the rules call for, and finds out afterwards what came of that.

use std::io;

use trialtap_core::finding::{Finding, FindingCode};
use trialtap_rundir::{Attempt, Entry, Exit};

/// Asks the launcher to end the command as a success.
pub fn request_stop(attempt: &Attempt) -> io::Result<()> {
    attempt.create(Entry::Stop).map(drop)
}

/// Asks the launcher to end the command as a failure. `fail` comes first, since the launcher looks
/// for it only when it sees `stop`.
pub fn request_failure(attempt: &Attempt) -> io::Result<()> {
    attempt.create(Entry::Fail)?;
    request_stop(attempt)
}

/// The exit as the fail rules leave it, and the finding if one of them has decided it.
///
/// `cause` is what has met a fail rule. A command that has ended well before that was read still
/// fails, if the launcher is there to exit with the new status.
pub fn settle_failure(
    attempt: &Attempt,
    exit: Exit,
    cause: Option<&str>,
    launcher_waits: bool,
) -> (Exit, Option<Finding>) {
    let has_ended_well = exit.outcome.has_result() && !attempt.has(Entry::Interrupted);
    if cause.is_some() && has_ended_well && launcher_waits {
        let _ = attempt.create(Entry::Fail);
    }
    let exit = if attempt.has_failed_late(exit) { exit.failed_by_rule() } else { exit };
    let message = match cause {
        _ if exit == exit.failed_by_rule() && attempt.has(Entry::Fail) => {
            // The cause is lost if the collector was killed while its disk was full.
            cause.map_or("a fail rule was met".to_owned(), |cause| format!("the fail rule {cause}"))
        }
        Some(cause) if has_ended_well => format!(
            "the fail rule {cause}, but the collector read that too late to change the exit status"
        ),
        _ => return (exit, None),
    };
    (exit, Some(Finding::new(FindingCode::FailRuleMet, message)))
}
