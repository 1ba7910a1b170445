//! The end of the command's output, kept to show why it failed.

use serde::{Deserialize, Serialize};

use crate::text::clip;

const KEPT_BYTES: usize = 16 << 10;
const SHOWN_LINES: usize = 12;
const SHOWN_LINE_BYTES: usize = 400;

/// The lines as they will be shown, so that little has to be saved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastOutput(Vec<String>);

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
        self.0.append(&mut newest);
        self.0.drain(..self.0.len().saturating_sub(SHOWN_LINES));
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().filter(|line| !line.is_empty()).cloned().collect()
    }
}

fn shown(line: &[u8]) -> String {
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
        assert_eq!(last.lines()[SHOWN_LINES - 3..], ["chatter", "  File \"train.py\"", "ValueError: bad \u{fffd}"]);
    }
}
