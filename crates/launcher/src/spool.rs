//! Writes the command's output for the collector, as whole lines, without ever holding training up
//! for long. Secrets are masked here, so that nothing which the collector keeps can hold one.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FallocateFlags, fallocate};
use trialtap_core::provenance::Secrets;
use trialtap_rundir::{Attempt, Entry, MAX_LINE_BYTES, OutputStream, TimeMark, whole_lines};

const SEGMENT_MIB: u64 = 4;
const SEGMENT_BYTES: usize = (SEGMENT_MIB << 20) as usize;
/// How long the command waits for a collector that frees nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Spool {
    attempt: Option<Attempt>,
    secrets: Arc<Secrets>,
    file: Option<File>,
    bytes_in_file: usize,
    next_segment: u64,
    oldest_segment: u64,
    max_unread_segments: u64,
    /// The collector has stalled: output is dropped, with no more waiting, until it moves again.
    overflowing: bool,
    /// The stream of the last lines in the spool.
    stream: OutputStream,
    pub spooled_bytes: u64,
    pub dropped_bytes: u64,
    /// These two let the collector tell silence from output that does not reach it: a line that has
    /// no end yet, or one that was dropped.
    pub printed: TimeMark,
    dropped: TimeMark,
}

impl Spool {
    /// With no attempt, everything is dropped. `limit_mib` bounds the output that is unread.
    pub fn new(attempt: Option<Attempt>, limit_mib: u64, secrets: Arc<Secrets>) -> Self {
        let mut spool = Self {
            printed: TimeMark::create(attempt.as_ref(), Entry::Printed),
            dropped: TimeMark::create(attempt.as_ref(), Entry::Dropped),
            attempt,
            secrets,
            file: None,
            bytes_in_file: 0,
            next_segment: 0,
            oldest_segment: 0,
            max_unread_segments: limit_mib / SEGMENT_MIB,
            overflowing: false,
            stream: OutputStream::default(),
            spooled_bytes: 0,
            dropped_bytes: 0,
        };
        spool.start_segment();
        spool
    }

    /// True while the collector is far behind but moving. The command has waited `since` then.
    pub fn holds_back(&mut self, since: Instant) -> bool {
        if self.overflowing || !self.is_full() {
            return false;
        }
        self.ask_collector_to_hurry();
        self.overflowing = since.elapsed() >= STALL_TIMEOUT;
        true
    }

    /// Stores the streams' last lines that have no end. They stay out of the spool, since only the
    /// collector can judge whether they were cut off.
    pub fn keep_unfinished<'a>(&mut self, lines: impl Iterator<Item = (OutputStream, &'a [u8])>) {
        let masked = lines.map(|(stream, line)| [stream.mark(), &self.masked_cut(line)].concat());
        let lines: Vec<_> = masked.collect();
        let bytes = lines.join(&b'\n');
        if let Some(attempt) = self.attempt.as_ref().filter(|_| !bytes.is_empty())
            && attempt.replace(Entry::Unfinished, &bytes).is_err()
        {
            self.count_as_dropped(bytes.len());
        }
    }

    /// On a busy node the collector leaves the processor to the command, until it sees this file.
    fn ask_collector_to_hurry(&self) {
        if let Some(attempt) = self.attempt.as_ref().filter(|it| !it.has(Entry::SpoolFilled)) {
            // On a full disk the collector hurries anyway.
            let _ = attempt.create(Entry::SpoolFilled);
        }
    }

    fn is_full(&mut self) -> bool {
        let Some(attempt) = &self.attempt else { return false };
        while self.next_segment - self.oldest_segment > self.max_unread_segments {
            if attempt.has(Entry::Spool(self.oldest_segment)) {
                return true;
            }
            self.oldest_segment += 1;
        }
        false
    }

    /// Appends whole lines of one stream, or counts them as dropped.
    pub fn write(&mut self, stream: OutputStream, lines: &[u8]) {
        let masked = self.secrets.masked(lines);
        self.write_masked(stream, &masked);
    }

    /// As `write`, for one line that came in pieces, and was cut if it was too long.
    pub fn write_joined(&mut self, stream: OutputStream, line: &[u8], line_end: u8) {
        let mut masked = match line.len() > MAX_LINE_BYTES {
            true => self.masked_cut(line),
            false => self.secrets.masked(line).into_owned(),
        };
        masked.truncate(MAX_LINE_BYTES + 1);
        masked.push(line_end);
        self.write_masked(stream, &masked);
    }

    /// A line that was too long keeps its length, by which the collector knows that.
    fn masked_cut(&self, line: &[u8]) -> Vec<u8> {
        let mut masked = self.secrets.masked_cut(line).into_owned();
        if line.len().max(masked.len()) > MAX_LINE_BYTES {
            masked.resize(MAX_LINE_BYTES + 1, b' ');
        }
        masked
    }

    fn write_masked(&mut self, stream: OutputStream, lines: &[u8]) {
        if stream != self.stream && self.append(stream.mark()) > 0 {
            self.stream = stream;
        }
        let kept = if stream == self.stream { self.append(lines) } else { 0 };
        if kept < lines.len() {
            if !self.overflowing && self.attempt.as_ref().is_some_and(Attempt::release_room) {
                return self.write_masked(stream, &lines[kept..]);
            }
            self.count_as_dropped(lines.len() - kept);
        }
    }

    pub fn count_as_dropped(&mut self, bytes: usize) {
        self.dropped_bytes += bytes as u64;
        self.dropped.set();
    }

    /// Gives how many bytes reached the spool as whole lines.
    fn append(&mut self, lines: &[u8]) -> usize {
        self.overflowing = self.overflowing && self.is_full();
        if self.file.is_none() {
            self.start_segment();
        }
        let written = match &mut self.file {
            Some(file) if !self.overflowing => write_until_error(file, lines),
            _ => 0,
        };
        let kept = whole_lines(&lines[..written]).len();
        self.spooled_bytes += kept as u64;
        self.bytes_in_file += written;
        // After a failed write the segment may end in half a line, which the collector passes over.
        // Closing it also lets the collector free its space.
        let failed = written < lines.len() && self.bytes_in_file > 0 && !self.overflowing;
        if failed || self.bytes_in_file >= SEGMENT_BYTES {
            self.start_segment();
        }
        kept
    }

    fn start_segment(&mut self) {
        self.file = self
            .attempt
            .as_ref()
            .and_then(|attempt| attempt.create(Entry::Spool(self.next_segment)).ok());
        if let Some(file) = self.file.as_ref().filter(|_| self.bytes_in_file >= SEGMENT_BYTES) {
            // Much output is coming, and ext4 takes a quarter less time to write to reserved space.
            let _ = fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, SEGMENT_BYTES as _);
        }
        self.next_segment += u64::from(self.file.is_some());
        self.bytes_in_file = 0;
    }
}

fn write_until_error(file: &mut File, bytes: &[u8]) -> usize {
    let mut written = 0;
    while written < bytes.len() {
        match file.write(&bytes[written..]) {
            Ok(count) if count > 0 => written += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => break,
        }
    }
    written
}
