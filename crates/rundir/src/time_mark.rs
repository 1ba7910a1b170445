//! An empty file whose modification time says when something last happened.
//!
//! Setting a time takes no room, so it works on a full disk and while the spool overflows.

use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

use super::attempt::{Attempt, Entry};

/// Output may come in thousands of pieces a second, and the time need not be more exact than this.
const RESOLUTION: Duration = Duration::from_millis(100);
/// The time of a mark that was never set.
const NEVER: SystemTime = SystemTime::UNIX_EPOCH;

/// The launcher's end of a mark.
pub struct TimeMark {
    file: Option<File>,
    set_at: Option<Instant>,
}

impl TimeMark {
    /// With no attempt, or where the file can't be made, the mark does nothing.
    pub fn create(attempt: Option<&Attempt>, entry: Entry) -> Self {
        let unset = |file: &mut File| file.set_modified(NEVER).and_then(|()| file.try_clone());
        let file = attempt.and_then(|attempt| attempt.replace_with(entry, unset).ok());
        Self { file, set_at: None }
    }

    pub fn set(&mut self) {
        let is_due = self.set_at.is_none_or(|at| at.elapsed() >= RESOLUTION);
        if let Some(file) = self.file.as_ref().filter(|_| is_due) {
            let _ = file.set_modified(SystemTime::now());
            self.set_at = Some(Instant::now());
        }
    }
}

impl Attempt {
    /// When a [`TimeMark`] was last set. None if it never was.
    pub fn marked_at(&self, entry: Entry) -> Option<Timestamp> {
        self.time_of(entry).filter(|time| *time != Timestamp::UNIX_EPOCH)
    }
}
