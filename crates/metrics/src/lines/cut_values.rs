//! Tells which numbers of a line may have lost their last digits: those at the end of a line that
//! has no line end, of a clipped bar, or before a shell's notice that the command has died.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::regex;
use serde::{Deserialize, Serialize};

use super::TextLine;
use super::progress_bars::TqdmFrame;
use crate::bytes::{count_trailing, split_letters};
use crate::vocabulary::{Sense, Word};

/// Two values are compared up to this many characters from their decimal point. Beyond that, floats
/// that are printed in full vary in length anyway.
const MAX_COMPARED_BYTES: usize = 10;

/// What is known about the writer of a last line that has no line end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum LastLine {
    /// The writer had finished the line, as in a saved log.
    #[default]
    Whole,
    /// The command ended well, but a pipeline or a script may have hidden the writer's death. The
    /// series' last value shows what a whole value looks like.
    Unsure,
    /// Other text has run into the number, as when a script goes on after its writer's death. With
    /// no earlier value to compare, it is taken for cut.
    Overrun,
    /// The writer failed or was killed.
    Cut,
}

/// True if `value` lacks decimals, digits or an exponent that `earlier` had.
pub fn is_shorter(value: &str, earlier: &str) -> bool {
    let has_exponent = |number: &str| number.contains(['e', 'E']);
    let after_whole_part =
        |number: &str| number.find(['.', 'e', 'E']).map_or(0, |point| number.len() - point);
    match (after_whole_part(value), after_whole_part(earlier)) {
        (0, 0) => value.len() < earlier.len(),
        (own, expected) => {
            let lacks_decimals = own < expected.min(MAX_COMPARED_BYTES);
            lacks_decimals || (has_exponent(earlier) && !has_exponent(value))
        }
    }
}

/// An offset that no value reaches.
const NOWHERE: usize = usize::MAX;

/// How far a line can be trusted.
pub struct TrustedPart<'a> {
    /// The part in which a step is whole.
    pub text: &'a [u8],
    /// A value that ends here or later may have lost digits, and `ending` decides whether it did.
    doubtful_from: usize,
    ending: LastLine,
    /// From here on, the line only quotes a command.
    pub command_from: usize,
}

impl<'a> TrustedPart<'a> {
    pub fn of(line: &TextLine<'a>, frame: Option<&TqdmFrame>) -> Self {
        let text = line.bytes;
        if let Some(notice) = find_death_notice(text) {
            return Self {
                text: &text[..notice.start],
                doubtful_from: notice.start,
                ending: LastLine::Cut,
                command_from: notice.end,
            };
        }
        let is_clipped = frame.is_some_and(|frame| frame.is_clipped);
        let ending = if is_clipped { LastLine::Cut } else { line.ending };
        let last_number_start =
            || text.len() - count_trailing(text, |byte| b"0123456789.,:eE+-_/".contains(byte));
        let (text, doubtful_from) = match ending {
            LastLine::Whole => (text, NOWHERE),
            LastLine::Unsure | LastLine::Overrun => (text, last_number_start()),
            LastLine::Cut => (&text[..last_number_start()], last_number_start()),
        };
        Self { text, doubtful_from, ending, command_from: NOWHERE }
    }

    /// What is known of the writer of a value that ends at `end`. With `may_be_overrun`, that
    /// includes whether a word that is no unit follows at once, as in `loss=1finished`.
    pub fn ending_at(&self, end: usize, may_be_overrun: bool) -> LastLine {
        const MAX_UNKNOWN_UNIT_BYTES: usize = 3;
        let (word, rest) = split_letters(self.text.get(end..).unwrap_or_default());
        let is_unit = word.len() <= MAX_UNKNOWN_UNIT_BYTES
            || rest.starts_with(b"/")
            || Word::of(word).is(Sense::Unit);
        match end < self.doubtful_from {
            true if may_be_overrun && !is_unit => LastLine::Overrun,
            true => LastLine::Whole,
            false => self.ending,
        }
    }
}

/// Where bash reports a command's death in a line: `bash: line 1: 42 Killed      train lr=0.1`.
///
/// The quoted command follows the range. The range takes in the whole word before the first colon,
/// since the report may be stuck to half a number that the command printed.
fn find_death_notice(line: &[u8]) -> Option<Range<usize>> {
    const SHORTEST_NOTICE_BYTES: usize = 28;
    /// bash pads the cause with spaces. Few other lines have such a gap, so most need no regex.
    static PADDING: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("    "));
    if line.len() < SHORTEST_NOTICE_BYTES || PADDING.find(line).is_none() {
        return None;
    }
    let notice = regex!(
        r"(?x-u) (?:^|\S*:\ (?:line\ \d+:)?) \ *\d+\ (?: Killed|Terminated|Aborted|Hangup|Done
        | Segmentation\ fault|Bus\ error|Illegal\ instruction|Broken\ pipe|Exit\ \d+ ) \ {4}"
    );
    notice.find(line).map(|found| found.range())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_doubted_only_if_it_lacks_something_that_the_one_before_had() {
        for (earlier, cut, whole) in [
            ("25.5", "2", "9.5"),
            ("0.250", "0.12", "0.125"),
            ("100", "10", "101"),
            ("1.5e-05", "1.2345678", "1.4e-05"),
            ("1e-05", "9e-0", "9e-06"),
            ("0.12345678901234567", "0.1234", "0.123456789012345"),
        ] {
            assert_eq!(
                (is_shorter(cut, earlier), is_shorter(whole, earlier)),
                (true, false),
                "{earlier}"
            );
        }
    }
}
