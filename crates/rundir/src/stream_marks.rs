//! Tells the command's two streams apart in the spool, which holds both.
//!
//! Where the stream changes, the launcher writes a mark: a short line that is not valid UTF-8.
//! Output before the first mark is standard output.

use serde::{Deserialize, Serialize};

const MARK_START: &[u8] = b"\xff\x1e";
const STDOUT_MARK: &[u8] = b"\xff\x1e1\n";
const STDERR_MARK: &[u8] = b"\xff\x1e2\n";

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
