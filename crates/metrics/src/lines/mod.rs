//! The first stage: bytes become blocks of whole lines.
//!
//! The [`LineSplitter`] makes the blocks, and [`strip_escapes`] cleans them. A block is not cut
//! into single lines, since most lines hold no value: the next stage searches the whole block, and
//! takes only the [`TextLine`] round each hit. [`TracebackContext`] tells which lines only quote
//! code, [`progress_bars`] which are frames of a bar, and [`LastLine`] whether a line with no line
//! end may have been cut.

mod escapes;
mod last_line;
pub mod progress_bars;
mod quoted_code;
mod splitter;
mod text_line;

pub use escapes::strip_escapes;
pub use last_line::LastLine;
pub use quoted_code::{TracebackContext, find_death_notice};
#[cfg(test)]
pub use splitter::MAX_LINE_BYTES;
pub use splitter::{LineSplitter, SplitText, line_around, lines_with};
pub use text_line::{LineEnd, TextBlock, TextLine};
