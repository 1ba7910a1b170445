//! The first stage: bytes become blocks of whole lines.
//!
//! The [`LineSplitter`] makes the blocks, and [`strip_escapes`] cleans them. A block is not cut
//! into single lines, since most lines hold no value: the next stage searches the whole block, and
//! takes only the [`TextLine`] round each hit. [`progress_bars`] tells which lines are frames of
//! a bar, [`find_seam`] where writers have glued two together, and [`LastLine`] whether one with no
//! line end may have been cut.

mod cut_values;
mod escapes;
mod glued;
pub mod progress_bars;
mod shapes;
mod splitter;

use std::ops::Range;

pub use cut_values::{LastLine, TrustedPart, is_shorter};
use escapes::BACKSPACE;
pub use escapes::strip_escapes;
pub use glued::find_seam;
pub use shapes::{ByShape, Shape};
#[cfg(test)]
pub use splitter::MAX_LINE_BYTES;
pub use splitter::{LineSplitter, SplitText, line_around};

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
pub struct TextLine<'a> {
    pub bytes: &'a [u8],
    /// The block that it is in, and where.
    pub block: &'a [u8],
    pub range: Range<usize>,
    /// The line is drawn over the one before it.
    pub is_redraw: bool,
    pub end: LineEnd,
    /// `Whole` for any line that has a line end.
    pub ending: LastLine,
    pub shape: Option<Shape>,
}

impl<'a> TextLine<'a> {
    /// The line at `range` of `block`. `follows_return` tells whether the block before ended with a
    /// carriage return, and `last_line` applies if this line has no line end.
    pub fn new(
        block: &'a [u8],
        range: Range<usize>,
        follows_return: bool,
        last_line: LastLine,
    ) -> Self {
        let is_redraw = block[..range.start].last().map_or(follows_return, |last| *last == b'\r');
        let line_end = block.get(range.end);
        let (bytes, end) = match (&block[range.clone()], line_end) {
            ([text @ .., BACKSPACE], _) => (text, LineEnd::Erased),
            (text, Some(b'\r')) => (text, LineEnd::Return),
            (text, _) => (text, LineEnd::Newline),
        };
        let ending = if line_end.is_some() { LastLine::Whole } else { last_line };
        Self { bytes, block, range, is_redraw, end, ending, shape: Shape::of(bytes) }
    }

    /// True for an empty line that a program printed. The gap within `\r\n` is none, and neither is
    /// the one before a bar's first frame.
    pub fn is_printed_blank(&self) -> bool {
        self.bytes.is_empty() && !self.is_redraw && self.end == LineEnd::Newline
    }
}
