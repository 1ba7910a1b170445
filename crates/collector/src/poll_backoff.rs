//! When the collector next looks for input: soon after there was some, and seldom when all is
//! quiet.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use trialtap_rundir::Attempt;

/// Long enough to gather many small writes into one read and one save.
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(500);

/// News from another thread, which cuts a rest short.
#[derive(PartialEq)]
pub enum WakeUp {
    /// The collector is to end, as on TERM.
    EndRequest,
    /// The launcher waits for the collector, so it is time to look.
    CommandEnded,
}

/// What a pass over the input found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    /// Nothing was new.
    Quiet,
    /// Something was new, and all of it has been read.
    Trickle,
    /// More is waiting to be read.
    Backlog,
}

pub struct PollBackoff {
    wake_ups: Receiver<WakeUp>,
    waker: Sender<WakeUp>,
    quiet_since: Instant,
    is_ending: bool,
}

impl PollBackoff {
    pub fn new() -> (Self, Sender<WakeUp>) {
        let (waker, wake_ups) = channel();
        (
            Self { wake_ups, waker: waker.clone(), quiet_since: Instant::now(), is_ending: false },
            waker,
        )
    }

    /// Has the end of this attempt's command cut a rest short. With no thread to be had, the end is
    /// still seen after the rest.
    pub(super) fn wake_at_exit(&self, attempt: &Attempt) {
        let (attempt, waker) = (attempt.clone(), self.waker.clone());
        let _ = std::thread::Builder::new().spawn(move || {
            attempt.await_exit();
            waker.send(WakeUp::CommandEnded)
        });
    }

    /// True once [`WakeUp::EndRequest`] has come.
    pub(super) fn is_ending(&mut self) -> bool {
        self.is_ending |= self.wake_ups.try_iter().any(|news| news == WakeUp::EndRequest);
        self.is_ending
    }

    /// Sleeps for a quarter of the time that it has been quiet, and not at all with a backlog.
    pub(super) fn rest(&mut self, traffic: Traffic) {
        if traffic != Traffic::Quiet {
            self.quiet_since = Instant::now();
        }
        if traffic == Traffic::Backlog {
            return;
        }
        let duration = (self.quiet_since.elapsed() / 4).clamp(SHORTEST_REST, LONGEST_REST);
        self.is_ending |= self.wake_ups.recv_timeout(duration) == Ok(WakeUp::EndRequest);
    }
}
