//! Reads the launcher's spool, whole lines at a time, and deletes the segments that have been read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use trialtap_rundir::buffer::ReadBuffer;
use trialtap_rundir::{Attempt, Entry, MAX_LINE_BYTES, OutputStream, whole_lines};

const READ_BYTES: usize = 128 << 10;
/// An overlong line as the launcher spools it, with its end.
const LONGEST_LINE_BYTES: usize = MAX_LINE_BYTES + 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SpoolPosition {
    pub segment: u64,
    offset: u64,
    /// The bytes read in all segments, to compare with what the launcher wrote.
    pub bytes: u64,
    /// The stream that the next lines are of.
    pub stream: OutputStream,
}

pub struct SpoolReader<'a> {
    attempt: &'a Attempt,
    pub position: SpoolPosition,
    buffer: ReadBuffer,
}

impl<'a> SpoolReader<'a> {
    pub fn new(attempt: &'a Attempt, position: SpoolPosition) -> Self {
        Self { attempt, position, buffer: ReadBuffer::new(LONGEST_LINE_BYTES) }
    }

    /// Gives `take` the lines of the current segment, until it ends or `take` asks for a break.
    /// True if more may be waiting.
    pub fn read(
        &mut self,
        mut take: impl FnMut(OutputStream, &[u8]) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        let current = self.position.segment;
        // The next segment is looked for before this one is read, because the launcher starts it
        // only after its last write to this one.
        let mut next = Some(current + 1).filter(|&next| self.attempt.has(Entry::Spool(next)));
        match self.attempt.open(Entry::Spool(current)) {
            Ok(file) => loop {
                let lines = read_lines(&file, self.position.offset, &mut self.buffer)?;
                if lines.is_empty() {
                    break;
                }
                self.position.offset += lines.len() as u64;
                self.position.bytes += lines.len() as u64;
                let mut wants_break = false;
                self.position.stream.split(lines, |stream, lines| {
                    wants_break |= take(stream, lines).is_break();
                });
                if wants_break {
                    return Ok(true);
                }
            },
            // The segment has not been started yet, or an earlier collector deleted it and could
            // not save its state.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                next = self.attempt.spool_segments()?.filter(|&segment| segment >= current).min();
            }
            Err(error) => return Err(error),
        }
        if let Some(segment) = next.filter(|&next| next > current) {
            self.position.segment = segment;
            self.position.offset = 0;
        }
        Ok(next.is_some())
    }

    /// The last so many bytes that were read, as far as they are in the current segment.
    pub fn read_again(&self, bytes: u64) -> Vec<u8> {
        let SpoolPosition { segment, offset, .. } = self.position;
        let mut lines = vec![0; bytes.min(offset) as usize];
        let file = self.attempt.open(Entry::Spool(segment));
        let read =
            file.and_then(|file| file.read_exact_at(&mut lines, offset.saturating_sub(bytes)));
        read.map(|()| lines).unwrap_or_default()
    }

    pub fn delete_segments_below(&self, limit: u64) {
        let segments = self.attempt.spool_segments().into_iter().flatten();
        for segment in segments.filter(|&segment| segment < limit) {
            // If this fails, the launcher sees no progress, drops output and says so.
            let _ = self.attempt.remove(Entry::Spool(segment));
        }
    }
}

/// The whole lines at `offset`. The buffer's full length is used only for a very long line.
fn read_lines<'b>(file: &File, offset: u64, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
    let mut count = file.read_at(&mut buffer[..READ_BYTES], offset)?;
    if count == READ_BYTES && whole_lines(&buffer[..count]).is_empty() {
        count = file.read_at(buffer, offset)?;
    }
    Ok(whole_lines(&buffer[..count]))
}
