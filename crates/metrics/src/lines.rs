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

use crate::byte_window::ByteWindow;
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
    pub signs: LineSigns,
    pub shape: Option<Shape>,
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

impl<'a> TextLine<'a> {
    /// The line at `range` of `block`. `follows_return` tells whether the block before ended with a
    /// carriage return, and `last_line` applies if this line has no line end.
    #[inline]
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
        let (signs, shape) = (LineSigns::of(bytes), Shape::of(bytes));
        Self { bytes, block, range, is_redraw, end, ending, signs, shape }
    }

    /// True for an empty line that a program printed. The gap within `\r\n` is none, and neither is
    /// the one before a bar's first frame.
    pub fn is_printed_blank(&self) -> bool {
        self.bytes.is_empty() && !self.is_redraw && self.end == LineEnd::Newline
    }
}
