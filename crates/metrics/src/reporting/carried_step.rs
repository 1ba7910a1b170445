//! The step that an earlier line has named, for the values of a line that names none.
//!
//! Lines with no wanted name are never read one by one. So the step is searched for backwards, and
//! only when it is needed: at a value with no step, and at the end of a block.

use std::ops::Range;

use memchr::{memchr_iter, memrchr2};
use serde::{Deserialize, Serialize};

use crate::bytes::is_line_end;
use crate::layouts::parts::steps::{NamedStep, may_name_step};
use crate::lines::progress_bars::is_full_rich_bar;
use crate::observations::Step;

/// So many bytes are searched at a time.
const WINDOW_BYTES: usize = 4096;

/// A step, and what kind of line has named it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CarriedStep {
    pub step: Step,
    pub is_heading: bool,
    pub is_in_full_rich_bar: bool,
}

/// The last step of each of the command's two streams. They are apart because a buffered stream
/// can lag far behind the other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CarriedSteps {
    stdout: Option<CarriedStep>,
    stderr: Option<CarriedStep>,
    pub is_on_stderr: bool,
    /// The offset in the current block up to which the steps are known.
    #[serde(skip)]
    searched_to: usize,
}

impl CarriedSteps {
    /// The step as of the line of `block` that begins at `end`. `counts` tells whether a line's
    /// step is to be taken.
    pub fn before(
        &mut self,
        block: &[u8],
        end: usize,
        counts: impl Fn(&[u8]) -> bool,
    ) -> Option<CarriedStep> {
        let unsearched = block.get(self.searched_to..end).unwrap_or_default();
        self.searched_to = self.searched_to.max(end);
        let current = if self.is_on_stderr { &mut self.stderr } else { &mut self.stdout };
        if let Some(change) = last_change(unsearched, counts) {
            *current = change;
        }
        *current
    }

    /// Saves a second search of the line at `range`, which is known to name no step.
    pub fn pass_over(&mut self, block: &[u8], range: Range<usize>) {
        if self.searched_to == range.start && !block[range.clone()].ends_with(b"{") {
            self.searched_to = range.end + 1;
        }
    }

    /// Takes the step of a table's row that ends at `end`. It holds for both streams, since a table
    /// that is drawn with progress bars is spread over both.
    pub fn set_from_row(&mut self, step: Step, end: usize) {
        self.stdout = Some(CarriedStep { step, is_heading: true, is_in_full_rich_bar: false });
        self.stderr = self.stdout;
        self.searched_to = end;
    }

    pub fn end_block(&mut self, block: &[u8], counts: impl Fn(&[u8]) -> bool) {
        self.before(block, block.len(), counts);
        self.searched_to = 0;
    }
}

/// What the last line of `text` that changes the step makes of it.
fn last_change(mut text: &[u8], counts: impl Fn(&[u8]) -> bool) -> Option<Option<CarriedStep>> {
    let is_long = text.len() > WINDOW_BYTES;
    while !text.is_empty() {
        let before_window = &text[..text.len().saturating_sub(WINDOW_BYTES)];
        let window_start = memrchr2(b'\n', b'\r', before_window).map_or(0, |line_end| line_end + 1);
        let (earlier, window) = text.split_at(window_start);
        text = earlier;
        if is_long && !may_change_step(window) {
            continue;
        }
        // What follows the last line end has no end, and so its step may have been cut.
        let lines = window.rsplit(is_line_end).skip(1);
        let mut changes = lines.filter_map(|line| change_in(line).filter(|_| counts(line)));
        if let Some(change) = changes.next() {
            return Some(change);
        }
    }
    None
}

/// A quick test of many lines. It is true if any of them can change the step, and seldom otherwise.
fn may_change_step(text: &[u8]) -> bool {
    may_name_step(text)
        || memchr_iter(b'{', text).any(|at| text.get(at + 1).is_some_and(is_line_end))
}

/// `None` if the line leaves the step as it is.
fn change_in(line: &[u8]) -> Option<Option<CarriedStep>> {
    // A new object begins, whose own step may come after its values.
    if line.ends_with(b"{") {
        return Some(None);
    }
    let named = NamedStep::find(line).filter(|named| !named.is_elsewhere(line))?;
    Some(Some(CarriedStep {
        step: named.step,
        is_heading: named.is_heading(line),
        is_in_full_rich_bar: is_full_rich_bar(line),
    }))
}
