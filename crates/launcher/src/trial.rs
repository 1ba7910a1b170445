//! What differs for a Katib Trial, whose exit status decides whether Katib counts it, retries it or
//! fails it.

use std::time::{Duration, Instant};

use trialtap_core::summary::{
    INTERRUPTED_EXIT_CODE, LOST_NODE_EXIT_CODE, Outcome, UNDELIVERED_EXIT_CODE,
};
use trialtap_rundir::{Attempt, Entry, Exit};

use super::say;
use super::signals::Signals;

/// The part of the grace period that the launcher keeps for its own ending.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct TrialOptions {
    pub delivery_timeout: Duration,
    pub grace_period: Duration,
    pub avoids_lost_node_code: bool,
}

/// When an interrupted Trial's launcher kills the command's processes, and when it exits.
///
/// The kubelet's KILL gives the status 137, which fails a Trial as an out-of-memory kill does. So
/// the launcher ends by itself just before the pod's grace period does.
#[derive(Clone, Copy)]
pub struct Deadline {
    kill_at: Instant,
    exit_at: Instant,
}

impl Deadline {
    pub fn new(interrupted_at: Instant, grace_period: Duration) -> Self {
        let margin = MARGIN.min(grace_period / 2);
        let kill_at = interrupted_at + grace_period - margin;
        Self { kill_at, exit_at: kill_at + margin / 3 }
    }

    /// True once the command's processes have had all the time that can be given to them.
    pub fn is_time_to_kill(self) -> bool {
        Instant::now() >= self.kill_at
    }

    /// True once the launcher can wait for nothing more.
    pub fn is_time_to_exit(self) -> bool {
        Instant::now() >= self.exit_at
    }
}

impl TrialOptions {
    /// A Trial's Job retries the status of a lost node, so a command that chooses the same status
    /// must not pass for that.
    pub fn container_status(self, code: u8) -> u8 {
        if code == LOST_NODE_EXIT_CODE && self.avoids_lost_node_code {
            say("the command exited 255, which the Job would take for a lost node, so the \
                 container exits 254");
            return LOST_NODE_EXIT_CODE - 1;
        }
        code
    }
}

/// Ends a Trial whose good result Katib does not have. If TERM cut the wait short, it exits as an
/// interrupted one, so that a new pod can still deliver a result.
pub fn give_up_delivery(exit: Exit, attempt: Option<&Attempt>, signals: &Signals) -> Exit {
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
        let _ = attempt.replace_json(Entry::Exit, &failed);
    }
    failed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_leaves_the_command_all_but_a_second_or_half_of_a_short_grace_period() {
        let term = Instant::now();
        for (grace, kill_ms, exit_ms) in [(30, 29_000, 29_333), (1, 500, 666), (0, 0, 0)] {
            let Deadline { kill_at, exit_at } = Deadline::new(term, Duration::from_secs(grace));
            assert_eq!([kill_at, exit_at].map(|at| (at - term).as_millis()), [kill_ms, exit_ms]);
        }
    }
}
