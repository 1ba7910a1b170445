//! Text that only quotes code: the source that Python shows in a warning or a traceback, the command that bash shows
//! when it has died, and the launcher's messages.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr_iter, memmem, memrchr2};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

/// What a line says of the next one that isn't empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Header {
    #[default]
    None,
    /// `w.py:4: UserWarning: deprecated`
    Warning,
    /// `  File "c.py", line 3, in <module>`
    Frame,
}

impl Header {
    /// What holds once `text` has followed.
    pub fn after(self, text: &[u8]) -> Self {
        let Some(last) = text.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')) else {
            return self;
        };
        let line = &text[memrchr2(b'\n', b'\r', &text[..last]).map_or(0, |end| end + 1)..=last];
        let category = memchr_iter(b'W', line).find(|at| line[*at..].starts_with(b"Warning: "));
        if line.starts_with(b"  File \"") && memmem::find(line, b"\", line ").is_some() {
            Self::Frame
        } else if category.is_some_and(|at| memmem::find(&line[..at], b".py:").is_some()) {
            Self::Warning
        } else {
            Self::None
        }
    }

    /// Whether the line at `start` of the block that follows quotes code. Only Python's own indents cost a look back.
    #[inline]
    pub fn quotes(self, block: &[u8], start: usize) -> bool {
        match &block[start..] {
            [b' ', b' ', b'!'..=0xff, ..] => self.after(&block[..start]) == Self::Warning,
            [b' ', b' ', b' ', b' ', b'!'..=0xff, ..] => self.after(&block[..start]) == Self::Frame,
            line => line.starts_with(b"trialtap-launch: "),
        }
    }
}

/// Where bash reports a command's death in a line, as in `bash: line 1: 42 Killed      train lr=0.1`. The command
/// follows the range. The range begins with a whole word, since the report may be stuck to half a number.
#[inline]
pub fn death_notice(line: &[u8]) -> Option<Range<usize>> {
    /// bash pads the cause, and few other lines have such a gap.
    static PADDING: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("    "));
    static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
        let causes = "Killed|Terminated|Aborted|Segmentation fault|Bus error|Illegal instruction|Broken pipe|Hangup";
        let pattern =
            format!(r"(?-u)(?:^|\S*: (?:line \d+:)?) *\d+ (?:{causes}|Done|Exit \d+) {{4}}");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    const SHORTEST: usize = 28;
    if line.len() < SHORTEST {
        return None;
    }
    PADDING.find(line)?;
    NOTICE.find(line).map(|notice| notice.range())
}
