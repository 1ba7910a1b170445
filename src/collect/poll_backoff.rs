//! When the collector next looks for input: soon after there was some, and seldom when all is
//! quiet.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// Long enough to gather many small writes into one read and one save.
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(500);

/// Tells the collector to end, as on TERM. It is sent from another thread, and cuts a rest short.
pub struct EndRequest;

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
    end_requests: Receiver<EndRequest>,
    quiet_since: Instant,
    is_ending: bool,
}

impl PollBackoff {
    pub fn new() -> (Self, Sender<EndRequest>) {
        let (sender, end_requests) = channel();
        (Self { end_requests, quiet_since: Instant::now(), is_ending: false }, sender)
    }

    /// True once an [`EndRequest`] has come.
    pub(super) fn is_ending(&mut self) -> bool {
        self.is_ending |= self.end_requests.try_recv().is_ok();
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
        match self.end_requests.recv_timeout(duration) {
            Ok(EndRequest) => self.is_ending = true,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(duration),
        }
    }
}
