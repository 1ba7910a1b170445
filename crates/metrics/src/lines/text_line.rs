//! One line of a block, with how it begins and ends.

use std::ops::Range;

use super::escapes::BACKSPACE;
use super::last_line::LastLine;
use crate::byte_window::ByteWindow;

/// What stands between two lines.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LineEnd {
    Newline,
    /// A carriage return or a move of the cursor. It may be the first half of `\r\n`.
    Return,
    /// Backspaces, which rub the line out.
    Erased,
}

/// A line without its line end.
#[derive(Clone, Copy)]
pub struct TextLine<'a> {
    pub bytes: &'a [u8],
    /// The line is drawn over the one before it.
    pub is_redraw: bool,
    pub end: LineEnd,
    /// `Whole` for any line that has a line end.
    pub ending: LastLine<'a>,
    pub signs: LineSigns,
}

/// The telltale bytes that a line has. One pass finds them, and spares each layout a search.
#[derive(Clone, Copy, Default)]
pub struct LineSigns {
    /// `=` or `:`.
    pub has_pair_sign: bool,
    /// `{`, `[`, `|`, or a character beyond ASCII, which may draw a box.
    pub has_structure: bool,
}

impl LineSigns {
    #[inline]
    fn of(line: &[u8]) -> Self {
        let mut signs = Self::default();
        for start in (0..line.len()).step_by(ByteWindow::BYTES) {
            // The last window overlaps the one before, since a full one is faster to load.
            let window = ByteWindow::at_start_of(
                &line[start.min(line.len().saturating_sub(ByteWindow::BYTES))..],
            );
            signs.has_pair_sign |= window.any_of(b"=:") != 0;
            signs.has_structure |= window.any_of(b"{[|") | window.beyond_ascii() != 0;
        }
        signs
    }
}

/// Whole lines without escapes, and what is needed to make sense of the first and the last.
#[derive(Clone, Copy)]
pub struct TextBlock<'a> {
    pub bytes: &'a [u8],
    /// The block before this one ended with a carriage return.
    pub follows_return: bool,
    /// Applies if the last line has no line end.
    pub last_line: LastLine<'a>,
}

impl<'a> TextBlock<'a> {
    /// `range` is a line of the block, without its line end.
    #[inline]
    pub fn line(&self, range: Range<usize>) -> TextLine<'a> {
        let is_redraw = match self.bytes[..range.start].last() {
            Some(previous) => *previous == b'\r',
            None => self.follows_return,
        };
        let line_end = self.bytes.get(range.end);
        let (bytes, end) = match (&self.bytes[range], line_end) {
            ([text @ .., BACKSPACE], _) => (text, LineEnd::Erased),
            (text, Some(b'\r')) => (text, LineEnd::Return),
            (text, _) => (text, LineEnd::Newline),
        };
        let ending = if line_end.is_some() { LastLine::Whole } else { self.last_line };
        TextLine { bytes, is_redraw, end, ending, signs: LineSigns::of(bytes) }
    }
}

impl TextLine<'_> {
    /// True for an empty line that a program printed. The gap within `\r\n` is none, and neither is
    /// the one before a bar's first frame.
    pub fn is_printed_blank(&self) -> bool {
        self.bytes.is_empty() && !self.is_redraw && self.end == LineEnd::Newline
    }
}
