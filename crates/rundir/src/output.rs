//! How the launcher hands the command's output to the collector.
//!
//! The spool holds whole lines of both streams. Where the stream changes, the launcher writes a
//! mark: a short line that is not valid UTF-8. Output before the first mark is standard output.
//! A [`TimeMark`] tells of output that is not in the spool.

use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Attempt, Entry};

/// The longest line that is read. The launcher spools one byte more, so that the collector knows it
/// was longer.
pub const MAX_LINE_BYTES: usize = 1 << 20;
const MARK_START: &[u8] = b"\xff\x1e";
const STDOUT_MARK: &[u8] = b"\xff\x1e1\n";
const STDERR_MARK: &[u8] = b"\xff\x1e2\n";
/// Output may come in thousands of pieces a second, and the time need not be more exact than this.
const RESOLUTION: Duration = Duration::from_millis(100);
/// The time of a [`TimeMark`] that was never set.
const NEVER: SystemTime = SystemTime::UNIX_EPOCH;

/// One of the command's streams. Two that have one destination are both `Stdout`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum OutputStream {
    #[default]
    Stdout,
    Stderr,
}

impl OutputStream {
    /// The line which says that this stream's output follows.
    pub fn mark(self) -> &'static [u8] {
        match self {
            Self::Stdout => STDOUT_MARK,
            Self::Stderr => STDERR_MARK,
        }
    }

    /// Hands each run of lines between marks to `take`, with its stream. `self` is the stream that
    /// `lines` begin in, and becomes the one that they end in.
    pub fn split(&mut self, lines: &[u8], mut take: impl FnMut(Self, &[u8])) {
        let mut start = 0;
        for at in memchr::memmem::find_iter(lines, MARK_START) {
            let begins_line = matches!(lines[..at].last(), None | Some(b'\n' | b'\r'));
            let is_marked = |stream: &Self| lines[at..].starts_with(stream.mark());
            let marked = [Self::Stdout, Self::Stderr].into_iter().find(is_marked);
            let Some(next) = marked.filter(|_| begins_line) else { continue };
            if at > start {
                take(*self, &lines[start..at]);
            }
            *self = next;
            start = at + next.mark().len();
        }
        if start < lines.len() {
            take(*self, &lines[start..]);
        }
    }
}

/// An empty file whose modification time says when something last happened. Setting a time takes no
/// room, so it works on a full disk and while the spool overflows.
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

/// The bytes up to and including the last line end.
pub fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1)]
}

#[cfg(test)]
mod tests {
    use super::OutputStream::{Stderr, Stdout};

    #[test]
    fn only_a_whole_line_is_a_mark() {
        let spooled = [b"a\n", Stderr.mark(), b"b\rc", Stdout.mark(), Stdout.mark(), b"d"].concat();
        let mut runs = Vec::new();
        Stdout.clone().split(&spooled, |stream, lines| runs.push((stream, lines.to_vec())));
        let second = [b"b\rc", Stdout.mark()].concat();
        assert_eq!(runs, [(Stdout, b"a\n".to_vec()), (Stderr, second), (Stdout, b"d".to_vec())]);
    }
}
