//! The end of the command's output, kept to show why it failed.

use serde::{Deserialize, Serialize};
use trialtap_core::text::clip;

use super::exceptions::{Exceptions, is_exception};

const KEPT_BYTES: usize = 16 << 10;
const SHOWN_LINES: usize = 12;
/// The termination message keeps this many lines for as long as it can.
const CLOSING_LINES: usize = 3;
const SHOWN_LINE_BYTES: usize = 400;

/// The last lines of output. They are kept as they will be shown, so that little has to be saved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LastOutput {
    lines: Vec<String>,
    /// Not saved: a collector that restarts between an exception and the command's end shows only
    /// the last lines.
    #[serde(skip)]
    exceptions: Exceptions,
}

impl LastOutput {
    /// Takes whole lines.
    pub fn push(&mut self, bytes: &[u8]) {
        let mut newest: Vec<_> = bytes
            .rsplit(|&byte| byte == b'\n' || byte == b'\r')
            .filter(|line| !line.trim_ascii().is_empty())
            .take(SHOWN_LINES)
            .map(shown)
            .collect();
        newest.reverse();
        self.lines.append(&mut newest);
        self.lines.drain(..self.lines.len().saturating_sub(SHOWN_LINES));
        self.exceptions.push(bytes, shown);
    }

    /// The lines to show. An exception that other output has followed is repeated at the end, where
    /// no Event or termination message cuts it off.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            self.lines.iter().filter(|line| !line.is_empty()).cloned().collect();
        let ends_in_exception =
            lines.iter().rev().take(CLOSING_LINES).any(|line| is_exception(line.as_bytes()));
        if !ends_in_exception {
            lines.extend(
                self.exceptions
                    .lines()
                    .map(|exception| format!("(earlier in the output) {exception}")),
            );
        }
        lines
    }
}

/// A line as plain text of a bounded length.
pub(super) fn shown(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(&line[..line.len().min(KEPT_BYTES)]);
    let plain = console::strip_ansi_codes(&text).replace('\t', " ").replace(char::is_control, "");
    clip(plain.trim_end(), SHOWN_LINE_BYTES).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_kept_as_plain_text_across_reads() {
        let mut last = LastOutput::default();
        last.push("chatter\n".repeat(50).as_bytes());
        last.push(b"\r\n  File \"train.py\"\r\n\x1b[1;35mValueError\x1b[0m: bad \xff\x07\n\n");
        assert_eq!(last.lines().len(), SHOWN_LINES);
        assert_eq!(
            last.lines()[SHOWN_LINES - 3..],
            ["chatter", "  File \"train.py\"", "ValueError: bad \u{fffd}"]
        );
    }
}
