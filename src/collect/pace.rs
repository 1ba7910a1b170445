//! When the collector looks for more: soon after there was some, and seldom when all is quiet.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// Long enough to gather many small writes into one read and one save.
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(500);

pub enum Wake {
    /// There is something to read now.
    Look,
    /// TERM has come.
    End,
}

/// What a pass over the sources found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    Quiet,
    Trickle,
    Backlog,
}

pub struct Pace {
    wakes: Receiver<Wake>,
    quiet_since: Instant,
    ending: bool,
}

impl Pace {
    pub fn new() -> (Self, Sender<Wake>) {
        let (sender, wakes) = channel();
        (Self { wakes, quiet_since: Instant::now(), ending: false }, sender)
    }

    pub fn is_ending(&mut self) -> bool {
        self.ending |= self.wakes.try_iter().any(|wake| matches!(wake, Wake::End));
        self.ending
    }

    pub(super) fn rest(&mut self, traffic: Traffic) {
        if traffic != Traffic::Quiet {
            self.quiet_since = Instant::now();
        }
        if traffic != Traffic::Backlog {
            self.rest_for((self.quiet_since.elapsed() / 4).clamp(SHORTEST_REST, LONGEST_REST));
        }
    }

    pub(super) fn rest_for(&mut self, duration: Duration) {
        match self.wakes.recv_timeout(duration) {
            Ok(Wake::End) => self.ending = true,
            Ok(Wake::Look) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(duration),
        }
    }
}
