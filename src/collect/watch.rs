//! What the collector can tell about the launcher.

use crate::rundir::{Attempt, Entry, Exit};

pub struct Watch<'a> {
    attempt: &'a Attempt,
    seen_alive: bool,
}

impl<'a> Watch<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, seen_alive: false }
    }

    pub fn exit(&self) -> Option<Exit> {
        self.attempt.read_json(Entry::Exit).ok().flatten()
    }

    /// Some sandboxes don't share locks between containers, so a lock that was never seen held proves nothing alone.
    pub fn launcher_is_gone(&mut self, pod_is_ending: bool) -> bool {
        let alive = self.attempt.launcher_is_alive();
        self.seen_alive |= alive;
        !alive && (self.seen_alive || pod_is_ending || self.attempt.next().has(Entry::Started))
    }
}
