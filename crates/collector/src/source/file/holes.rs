//! Deals with holes: runs of NUL bytes in a text file.
//!
//! On a network file system a file's size can grow before its data lands, and what is missing reads
//! as NULs until then. So reading stops at a hole, and goes past it only if it stays.

use std::time::{Duration, Instant};

use memchr::{memchr, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

/// How long a hole that has text after it is waited for.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// Decides how far a file can be read, given its holes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HoleTracker {
    /// A hole has been given up, and the rest of its line is being skipped.
    skipping: bool,
    /// Holes before this offset are not waited for any more.
    given_up_before: u64,
    /// The offset of the hole at which reading has stopped, and since when.
    #[serde(skip)]
    waiting: Option<(u64, Instant)>,
}

/// What to do with the next bytes of a file. The number is how many bytes the action covers.
pub enum ReadAction {
    Read(usize),
    /// Read these bytes as a line that was cut, since a hole follows that will not be filled.
    ReadCutLine(usize),
    Skip(usize),
    Wait,
}

impl HoleTracker {
    /// `bytes` are the next unread ones, at `offset` in the file. They must not be empty.
    pub fn action_for(&mut self, bytes: &[u8], offset: u64, file_length: u64) -> ReadAction {
        if self.skipping {
            let line_end = memchr2(b'\n', b'\r', bytes);
            self.skipping = line_end.is_none();
            return ReadAction::Skip(line_end.map_or(bytes.len(), |end| end + 1));
        }
        let Some(hole) = memchr(0, bytes) else { return ReadAction::Read(bytes.len()) };
        if let Some(line_end) = memrchr2(b'\n', b'\r', &bytes[..hole]) {
            return ReadAction::Read(line_end + 1);
        }

        let hole_offset = offset + hole as u64;
        let has_waited_enough = self.time_waited_at(hole_offset) >= MAX_WAIT;
        // NULs up to the file's end are room that the writer has reserved, however long they last.
        let reaches_file_end = offset + bytes.len() as u64 >= file_length;
        let is_reserved_room = reaches_file_end && bytes[hole..].iter().all(|byte| *byte == 0);
        if has_waited_enough && !is_reserved_room {
            self.give_up_before(file_length);
        }
        self.skipping = hole_offset < self.given_up_before;
        if self.skipping { ReadAction::ReadCutLine(hole) } else { ReadAction::Wait }
    }

    /// Stops waiting for the holes before `offset`.
    pub fn give_up_before(&mut self, offset: u64) {
        self.given_up_before = offset;
    }

    /// Starts the clock if this is another hole than the last time.
    fn time_waited_at(&mut self, hole_offset: u64) -> Duration {
        match self.waiting {
            Some((offset, since)) if offset == hole_offset => since.elapsed(),
            _ => {
                self.waiting = Some((hole_offset, Instant::now()));
                Duration::ZERO
            }
        }
    }
}
