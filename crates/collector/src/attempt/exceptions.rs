//! The exception that a failed command raised before its closing lines.
//!
//! torchrun, mpirun and their kin end with a long report of their own, which does not hold the
//! worker's exception.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::bytes::Regex;
use trialtap_core::text::without_digits;

/// An exception counts while it is this close to the end of the output: the tracebacks of 8 ranks
/// and a report fit.
const WINDOW_BYTES: usize = 64 << 10;
/// Several exceptions are kept, since the last is often not the cause: the other ranks fail after
/// the first, for want of their peer.
const MAX_KEPT: usize = 3;
/// Exceptions with these names say only that another process has failed.
const WRAPPERS: [&str; 4] =
    ["ChildFailedError", "CalledProcessError", "ProcessExitedException", "SignalException"];

/// The exceptions near the end of the output, oldest first, each with the bytes that have followed
/// it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exceptions(VecDeque<(String, usize)>);

impl Exceptions {
    /// Takes whole lines. `shown` turns one into the text that is kept.
    pub fn push(&mut self, lines: &[u8], shown: impl Fn(&[u8]) -> String) {
        /// These words are searched for first, which is many times faster than testing each line.
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("Error|Exception").expect("the pattern is valid"));
        self.0.iter_mut().for_each(|(_, distance)| *distance += lines.len());
        self.0.retain(|(_, distance)| *distance <= WINDOW_BYTES);
        for (line, end) in last_lines_with(&WORD, lines) {
            if is_exception(line) {
                self.keep(shown(line), lines.len() - end);
            }
        }
    }

    /// An exception replaces one that differs only in its numbers, as those of several ranks do.
    fn keep(&mut self, line: String, distance: usize) {
        self.0.retain(|(kept, _)| without_digits(kept) != without_digits(&line));
        if self.0.len() == MAX_KEPT {
            self.0.pop_front();
        }
        self.0.push_back((line, distance));
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(line, _)| line.as_str())
    }
}

/// Each line that has one of the `words`, with the offset of its line break. Of a flood, only the
/// end is searched.
pub fn last_lines_with<'a>(
    words: &'a Regex,
    lines: &'a [u8],
) -> impl Iterator<Item = (&'a [u8], usize)> {
    let mut end = lines.len().saturating_sub(WINDOW_BYTES);
    std::iter::from_fn(move || {
        let word = words.find_at(lines, end)?;
        let start = memchr::memrchr2(b'\n', b'\r', &lines[..word.start()]).map_or(0, |at| at + 1);
        end = memchr::memchr2(b'\n', b'\r', &lines[word.end()..])
            .map_or(lines.len(), |length| word.end() + length);
        Some((&lines[start..end], end))
    })
}

/// Whether this is the last line of a Python traceback, perhaps in colour or after a tag such as
/// `[rank0]:`.
pub fn is_exception(line: &[u8]) -> bool {
    exception_name(line).is_some_and(|name| !is_wrapper(name))
}

pub fn is_wrapper(name: &[u8]) -> bool {
    WRAPPERS.iter().any(|wrapper| name.ends_with(wrapper.as_bytes()))
}

pub fn exception_name(line: &[u8]) -> Option<&[u8]> {
    static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
        let (tags, colour) = (r"(?:\[[\w,]+\](?:<\w+>)?: ?)*", r"(?:\x1b\[[\d;]*m)*");
        let pattern =
            format!(r"(?-u)^{tags}{colour}([\w.]+Error|[\w.]*Exception){colour}(?::(?: |$)|$)");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    Some(EXCEPTION.captures(line)?.get(1)?.as_bytes())
}
