//! Tells which numbers of a line may have lost their last digits.

use crate::bytes::count_trailing;
use crate::lines::progress_bars::TqdmFrame;
use crate::lines::{LastLine, TextLine, find_death_notice};

/// An offset that no value reaches.
const NOWHERE: usize = usize::MAX;

/// How far a line can be trusted.
pub struct TrustedPart<'a> {
    /// The part in which a step is whole.
    pub text: &'a [u8],
    /// A value that ends here or later may have lost digits, and `ending` decides whether it did.
    doubtful_from: usize,
    ending: LastLine<'a>,
    /// From here on, the line only quotes a command.
    pub command_from: usize,
}

impl<'a> TrustedPart<'a> {
    #[inline]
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
            LastLine::Unsure(_) => (text, last_number_start()),
            LastLine::Cut => (&text[..last_number_start()], last_number_start()),
        };
        Self { text, doubtful_from, ending, command_from: NOWHERE }
    }

    /// True if a value that ends at `end` may have lost digits.
    #[inline]
    pub fn may_have_cut(&self, name: &str, value: &str, end: usize) -> bool {
        end >= self.doubtful_from && self.ending.may_have_cut(name, value)
    }
}
