//! NUL bytes in a text file. On a network file system the size can grow before the data lands, and what is missing
//! reads as NULs until then. So reading stops at them, and goes past only those that stay.

use std::time::{Duration, Instant};

use memchr::{memchr, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

use crate::metrics::is_utf16;

/// How long a hole that has text after it is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Holes {
    is_utf16: bool,
    /// A hole has been given up, and the rest of its line is being passed over.
    skipping: bool,
    /// Holes before this offset are not waited for any more.
    given_up_before: u64,
    /// The offset where reading has stopped, and since when.
    #[serde(skip)]
    waiting: Option<(u64, Instant)>,
}

/// What to do with the next bytes of a file. Each has the number of bytes that it covers.
pub enum Next {
    Read(usize),
    /// Read these, which end where a hole begins that will not be filled.
    ReadCutOff(usize),
    Skip(usize),
    Wait,
}

impl Holes {
    /// Judges the `bytes` at `offset`, which are not empty, of a file of this length.
    pub fn next(&mut self, bytes: &[u8], offset: u64, file_length: u64) -> Next {
        self.is_utf16 |= is_utf16(bytes);
        if self.skipping {
            let line_end = memchr2(b'\n', b'\r', bytes);
            self.skipping = line_end.is_none();
            return Next::Skip(line_end.map_or(bytes.len(), |end| end + 1));
        }
        let Some(hole) = memchr(0, bytes).filter(|_| !self.is_utf16) else {
            return Next::Read(bytes.len());
        };
        if let Some(line_end) = memrchr2(b'\n', b'\r', &bytes[..hole]) {
            return Next::Read(line_end + 1);
        }
        let hole_offset = offset + hole as u64;
        let since = self
            .waiting
            .filter(|(at, _)| *at == hole_offset)
            .map_or_else(Instant::now, |(_, since)| since);
        self.waiting = Some((hole_offset, since));
        // NULs up to the end are room that the writer has reserved, however long they last.
        let is_last = offset + bytes.len() as u64 >= file_length
            && bytes[hole..].iter().all(|byte| *byte == 0);
        if since.elapsed() >= PATIENCE && !is_last {
            self.give_up_before(file_length);
        }
        self.skipping = hole_offset < self.given_up_before;
        if self.skipping { Next::ReadCutOff(hole) } else { Next::Wait }
    }

    pub fn give_up_before(&mut self, offset: u64) {
        self.given_up_before = offset;
    }
}
