//! The launcher's waits for the collector, before the command starts and after it has ended.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use trialtap_rundir::{Attempt, Entry, RunDir};

use super::options::LaunchOptions;
use super::signals::Signals;

/// How long a command's status is held back for a collector that makes no progress, unless Katib
/// depends on the result. After TERM, it is the most that any wait takes.
pub const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(5);
const PREVIOUS_ATTEMPT_WAIT: Duration = Duration::from_secs(2);
/// A signal that only repeats the one that ended the command should not cost a quick result.
const OWN_COLLECTOR_GRACE: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(100);

/// Lets the collector close a killed attempt first. Otherwise it could not tell which of the two
/// attempts wrote the lines of a metrics file.
pub fn await_previous_attempt(run_dir: &RunDir, attempt: &Attempt) {
    let previous = run_dir.attempt(attempt.number - 1);
    let is_being_read = || previous.has(Entry::State) && !previous.has(Entry::Done);
    let start = Instant::now();
    while is_being_read() && start.elapsed() < PREVIOUS_ATTEMPT_WAIT {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until the collector is done with the attempt, and gives false if it never is.
///
/// The pod ends when the launcher does, and its sidecar is killed a grace period later. So the
/// `timeout` starts anew each time the collector saves its state, which it does for as long as it
/// has a backlog to read. Once Katib has all of a Trial's result, the other sinks get no more time
/// than in any pod.
pub fn await_collector(
    attempt: &Attempt,
    mut timeout: Duration,
    options: &LaunchOptions,
    signals: &Signals,
) -> bool {
    let start = Instant::now();
    let mut latest_save = attempt.modified(Entry::State).ok();
    let mut advanced_at = start;
    let mut told_to_end_at = signals.interrupted_at().map(|_| start);
    while !attempt.has(Entry::Done) {
        let save = attempt.modified(Entry::State).ok();
        // With no exit record, the collector's saves could go on for ever.
        if save != latest_save && attempt.has(Entry::Exit) {
            latest_save = save;
            advanced_at = Instant::now();
        }
        if timeout > COLLECTOR_TIMEOUT && attempt.has(Entry::Reported) {
            timeout = COLLECTOR_TIMEOUT;
            advanced_at = Instant::now();
        }
        let has_stalled = advanced_at.elapsed() >= timeout;
        let must_end = told_to_end_at.is_some_and(|told| told.elapsed() >= COLLECTOR_TIMEOUT)
            || options.deadline(signals).is_some_and(|deadline| deadline.is_time_to_exit());
        if has_stalled || must_end {
            return false;
        }
        signals.wait(None, (start.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL));
        signals.note_request_to_end(&mut told_to_end_at);
    }
    true
}

/// How the wait of `trialtap run` for its own collector went.
pub struct OwnCollectorWait {
    pub has_finished: bool,
    /// A signal asked this process to end while it waited.
    pub was_interrupted: bool,
}

/// Waits for a collector in this process, which closes the pipe `finished` when it is done. That
/// may take long after a flood of output, so a signal ends the wait. `on_long_wait` is called once,
/// after a few seconds.
pub fn await_own_collector(
    finished: BorrowedFd,
    signals: &Signals,
    on_long_wait: impl FnOnce(),
) -> OwnCollectorWait {
    let start = Instant::now();
    let mut on_long_wait = Some(on_long_wait);
    let mut told_to_end_at: Option<Instant> = None;
    loop {
        let has_finished = signals.wait(Some(finished), LONGEST_POLL);
        signals.note_request_to_end(&mut told_to_end_at);
        if has_finished || told_to_end_at.is_some_and(|at| at.elapsed() >= OWN_COLLECTOR_GRACE) {
            return OwnCollectorWait { has_finished, was_interrupted: told_to_end_at.is_some() };
        }
        if let Some(tell) = on_long_wait.take_if(|_| start.elapsed() >= COLLECTOR_TIMEOUT) {
            tell();
        }
    }
}
