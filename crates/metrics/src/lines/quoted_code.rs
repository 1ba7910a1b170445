//! Recognises text that only quotes code, in which `loss=0.0` is no report: the source that Python
//! shows in a warning or a traceback, the command that bash shows when it has died, and the
//! launcher's messages.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr_iter, memmem, memrchr2};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::bytes::is_line_end;

/// Whether the last line that wasn't empty is one under which Python quotes its source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum TracebackContext {
    #[default]
    None,
    /// `w.py:4: UserWarning: deprecated`, whose source is indented by two spaces.
    Warning,
    /// `  File "c.py", line 3, in <module>`, whose source is indented by four.
    Frame,
}

impl TracebackContext {
    /// The context once `text` has followed this one.
    pub fn after(self, text: &[u8]) -> Self {
        let Some(last_byte) = text.iter().rposition(|byte| !is_line_end(byte)) else {
            return self;
        };
        let start = memrchr2(b'\n', b'\r', &text[..last_byte]).map_or(0, |end| end + 1);
        let last_line = &text[start..=last_byte];
        if is_frame(last_line) {
            Self::Frame
        } else if is_warning(last_line) {
            Self::Warning
        } else {
            Self::None
        }
    }

    /// True if the line at `start` only quotes code. `self` is the context before `block`.
    #[inline]
    pub fn is_quoted_code(self, block: &[u8], start: usize) -> bool {
        // The line before is looked at only if this one is indented as Python does it.
        match &block[start..] {
            [b' ', b' ', b'!'..=0xff, ..] => self.after(&block[..start]) == Self::Warning,
            [b' ', b' ', b' ', b' ', b'!'..=0xff, ..] => self.after(&block[..start]) == Self::Frame,
            line => line.starts_with(b"trialtap-launch: "),
        }
    }
}

fn is_frame(line: &[u8]) -> bool {
    line.starts_with(b"  File \"") && memmem::find(line, b"\", line ").is_some()
}

fn is_warning(line: &[u8]) -> bool {
    let category = memchr_iter(b'W', line).find(|at| line[*at..].starts_with(b"Warning: "));
    category.is_some_and(|at| memmem::find(&line[..at], b".py:").is_some())
}

/// Where bash reports a command's death in a line: `bash: line 1: 42 Killed      train lr=0.1`.
///
/// The quoted command follows the range. The range takes in the whole word before the first colon,
/// since the report may be stuck to half a number that the command printed.
#[inline]
pub fn find_death_notice(line: &[u8]) -> Option<Range<usize>> {
    const SHORTEST_NOTICE_BYTES: usize = 28;
    /// bash pads the cause with spaces. Few other lines have such a gap, so most need no regex.
    static PADDING: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("    "));
    static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
        let causes = "Killed|Terminated|Aborted|Segmentation fault|Bus error|\
                      Illegal instruction|Broken pipe|Hangup";
        let pattern =
            format!(r"(?-u)(?:^|\S*: (?:line \d+:)?) *\d+ (?:{causes}|Done|Exit \d+) {{4}}");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    if line.len() < SHORTEST_NOTICE_BYTES || PADDING.find(line).is_none() {
        return None;
    }
    NOTICE.find(line).map(|notice| notice.range())
}
