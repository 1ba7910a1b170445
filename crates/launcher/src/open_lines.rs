//! Holds back the start of each line until its end comes, so that the spool has only whole lines.

use trialtap_rundir::{MAX_LINE_BYTES, OutputStream, whole_lines};

use super::spool::Spool;

/// The id of the process that wrote some output.
pub type WriterId = i32;
/// Stands for all the writers of a pipe or a terminal, which can't be told apart.
pub const UNKNOWN_WRITER: WriterId = 0;

/// Beyond these limits the oldest open line is given up. Its process has most likely ended.
const MAX_LINES: usize = 1024;
const MAX_TOTAL_BYTES: usize = 8 * MAX_LINE_BYTES;

/// The lines that the writers of one stream are in the middle of.
pub struct OpenLines {
    stream: OutputStream,
    /// The oldest first. None is empty.
    lines: Vec<(WriterId, Vec<u8>)>,
}

impl OpenLines {
    pub fn new(stream: OutputStream) -> Self {
        Self { stream, lines: Vec::new() }
    }

    /// Spools the lines that `bytes` complete, and keeps the rest.
    pub fn push(&mut self, writer: WriterId, bytes: &[u8], spool: &mut Spool) {
        let (mut lines, rest) = bytes.split_at(whole_lines(bytes).len());
        if let Some(end) = memchr::memchr2(b'\n', b'\r', lines)
            && let Some(index) = self.index_of(writer)
        {
            let (_, mut line) = self.lines.remove(index);
            extend_within_limit(&mut line, &lines[..end]);
            spool.write_joined(self.stream, &line, lines[end]);
            lines = &lines[end + 1..];
        }
        if !lines.is_empty() {
            spool.write(self.stream, lines);
        }
        if !rest.is_empty() {
            self.hold(writer, rest, spool);
        }
    }

    /// Each open line, with its stream.
    pub fn iter(&self) -> impl Iterator<Item = (OutputStream, &[u8])> {
        self.lines.iter().map(|(_, line)| (self.stream, line.as_slice()))
    }

    fn index_of(&self, writer: WriterId) -> Option<usize> {
        self.lines.iter().position(|(owner, _)| *owner == writer)
    }

    fn hold(&mut self, writer: WriterId, bytes: &[u8], spool: &mut Spool) {
        let index = self.index_of(writer).unwrap_or_else(|| {
            self.lines.push((writer, Vec::new()));
            self.lines.len() - 1
        });
        extend_within_limit(&mut self.lines[index].1, bytes);
        while self.lines.len() > MAX_LINES || self.total_bytes() > MAX_TOTAL_BYTES {
            let (_, oldest) = self.lines.remove(0);
            spool.count_as_dropped(oldest.len());
        }
    }

    fn total_bytes(&self) -> usize {
        self.lines.iter().map(|(_, line)| line.len()).sum()
    }
}

/// One byte over the limit is kept, so that the collector can tell that the line was longer.
fn extend_within_limit(line: &mut Vec<u8>, bytes: &[u8]) {
    let room = MAX_LINE_BYTES + 1 - line.len();
    line.extend_from_slice(&bytes[..bytes.len().min(room)]);
}
