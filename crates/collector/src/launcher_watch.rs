//! What the collector can tell about the launcher, from the files that the two share.

use std::time::Duration;

use trialtap_rundir::{Attempt, Entry, Exit};

/// After its command, a launcher waits 5 s for a collector that shows no progress.
const SURE_WAIT: Duration = Duration::from_secs(4);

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

    /// Whether the launcher has been started again.
    pub fn has_successor(&self) -> bool {
        self.attempt.next().has(Entry::Started)
    }
}
