//! What the collector can tell about the launcher, from the files that the two share.

use crate::rundir::{Attempt, Entry, Exit};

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

    /// Some sandboxes don't share locks between containers. So a free lock alone proves that the
    /// launcher has gone only if it was once seen held.
    pub fn is_gone(&mut self, pod_is_ending: bool) -> bool {
        if self.attempt.launcher_is_alive() {
            self.was_seen_alive = true;
            return false;
        }
        self.was_seen_alive || pod_is_ending || self.attempt.next().has(Entry::Started)
    }
}
