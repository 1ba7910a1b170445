//! Reads the launcher's spool, whole lines at a time, and frees it behind.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::buffer::ReadBuffer;
use crate::rundir::{Attempt, Entry, MAX_LINE_BYTES, whole_lines};

const READ_BYTES: usize = 128 << 10;
/// An overlong line as the launcher spools it, with its end.
const LONGEST_LINE: usize = MAX_LINE_BYTES + 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    segment: u64,
    offset: u64,
    /// The bytes read in all segments, to compare with what the launcher wrote.
    pub bytes: u64,
}

pub struct SpoolReader<'a> {
    attempt: &'a Attempt,
    pub position: Position,
    buffer: ReadBuffer,
}

impl<'a> SpoolReader<'a> {
    pub fn new(attempt: &'a Attempt, position: Position) -> Self {
        Self { attempt, position, buffer: ReadBuffer::new(LONGEST_LINE) }
    }

    /// Reads what the current segment holds. Tells whether that segment is finished, so that another follows.
    pub fn read_segment(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        let current = self.position.segment;
        // Looked at before reading: the launcher starts the next segment only after its last write to this one.
        let mut next = Some(current + 1).filter(|&next| self.attempt.has(Entry::Spool(next)));
        match self.attempt.open(Entry::Spool(current)) {
            Ok(file) => {
                while let lines @ [_, ..] =
                    next_lines(&file, self.position.offset, &mut self.buffer)?
                {
                    take(lines);
                    self.position.offset += lines.len() as u64;
                    self.position.bytes += lines.len() as u64;
                }
            }
            // It has not been started yet, or an earlier collector freed it and could not save its state.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                next = self.attempt.segments()?.filter(|&segment| segment >= current).min();
            }
            Err(error) => return Err(error),
        }
        if let Some(segment) = next.filter(|&next| next > current) {
            (self.position.segment, self.position.offset) = (segment, 0);
        }
        Ok(next.is_some())
    }

    pub fn free_finished_segments(&self) {
        self.free_below(self.position.segment);
    }

    pub fn free_all(&self) {
        self.free_below(u64::MAX);
    }

    fn free_below(&self, limit: u64) {
        for segment in
            self.attempt.segments().into_iter().flatten().filter(|&segment| segment < limit)
        {
            // If this fails the launcher sees no progress, drops output and says so.
            let _ = self.attempt.remove(Entry::Spool(segment));
        }
    }
}

fn next_lines<'b>(file: &File, offset: u64, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
    let mut count = file.read_at(&mut buffer[..READ_BYTES], offset)?;
    if count == READ_BYTES && whole_lines(&buffer[..count]).is_empty() {
        count = file.read_at(buffer, offset)?;
    }
    Ok(whole_lines(&buffer[..count]))
}
