//! What the collector can tell about the launcher, from the files that the two share.

use std::time::{Duration, Instant};

use trialtap_rundir::{Attempt, Entry, Exit};

use crate::poll_backoff::PollBackoff;

/// After its command, a launcher waits 5 s for a collector that shows no progress.
const SURE_WAIT: Duration = Duration::from_secs(4);
/// A launcher exits within 100 ms of the collector's `done`, unless it is frozen.
const LAUNCHER_WAIT: Duration = Duration::from_secs(1);
const LAUNCHER_POLL: Duration = Duration::from_millis(5);
/// The time that the container runtime gets to record the end of the training container first.
/// A longer one is safer, and makes it likelier that the kubelet's slow TERM comes meanwhile.
const RUNTIME_HEAD_START: Duration = Duration::from_millis(200);

pub struct LauncherWatch<'a> {
    attempt: &'a Attempt,
    was_seen_alive: bool,
}

impl<'a> LauncherWatch<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, was_seen_alive: false }
    }

    /// How the command ended, once it has. A Trial's launcher rewrites this if it gives up on
    /// delivery.
    pub fn exit(&self) -> Option<Exit> {
        self.attempt.read_json(Entry::Exit).ok().flatten()
    }

    /// Whether the command has ended so recently that a launcher which was not killed still waits.
    pub fn has_just_recorded_exit(&self) -> bool {
        let age = self.attempt.modified(Entry::Exit).ok().and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < SURE_WAIT)
    }

    /// Some sandboxes don't share locks between containers. So a free lock alone proves that the
    /// launcher has gone only if it was once seen held.
    pub fn is_gone(&mut self, pod_is_ending: bool) -> bool {
        if self.attempt.launcher_is_alive() {
            self.was_seen_alive = true;
            return false;
        }
        self.was_seen_alive || pod_is_ending || self.has_successor()
    }

    /// Waits until the training container has ended, so that the sidecar can end without TERM,
    /// which would hold its pod for two more seconds. False if that end is not certain: the kubelet
    /// restarts a sidecar that has ended while it still sees the training container run.
    pub fn await_container_end(&mut self, backoff: &mut PollBackoff) -> bool {
        // A container lasts until the kernel has ended its last process, which may hold a GPU.
        if self.exit().is_none_or(|exit| exit.leaves_processes) {
            return false;
        }
        let start = Instant::now();
        while !self.is_gone(false) {
            if backoff.is_ending() || start.elapsed() >= LAUNCHER_WAIT {
                return false;
            }
            std::thread::sleep(LAUNCHER_POLL);
        }
        std::thread::sleep(RUNTIME_HEAD_START);
        !self.has_successor()
    }

    /// Whether the launcher has been started again.
    fn has_successor(&self) -> bool {
        self.attempt.next().has(Entry::Started)
    }
}
