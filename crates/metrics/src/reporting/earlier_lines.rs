//! What earlier lines say about a value: its step, the heading that it stands under, and whether it
//! lies within settings or source code.
//!
//! Lines with no wanted name are never read one by one. So they are searched backwards, and only
//! when that is needed: at a value, and at the end of a block.

use std::collections::VecDeque;
use std::mem::replace;
use std::sync::LazyLock;

use memchr::{memchr_iter, memchr2_iter, memrchr2};
use serde::{Deserialize, Serialize};
use trialtap_core::series::Phase;

use super::line_context::LineContext;
use super::outline::{Outline, Surroundings};
use crate::bytes::{is_blank, is_line_end, mentions_of_epoch, skip_blanks};
use crate::layouts::parts::steps::{Count, Counters, StepUnit, UNIT_STEMS};
use crate::lines::progress_bars::is_full_rich_bar;
use crate::lines::{ByShape, Shape, TextLine, line_around};
use crate::observations::{CountedBy, NameFinder};
use crate::vocabulary::Word;

/// So many bytes are searched for a count at a time.
const WINDOW_BYTES: usize = 4096;
/// A heading counts for so many lines.
const MAX_OUTLINES: usize = 32;

/// The counts of a line, for the values of later lines that have none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CarriedCounters {
    pub counters: Counters,
    pub counted_by: CountedBy,
    pub is_in_full_rich_bar: bool,
}

/// The command's two streams are apart, because a buffered one can lag far behind the other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierLines {
    streams: [Stream; 2],
    pub is_on_stderr: bool,
    /// The offsets in the current block up to which the counts and the outlines are known.
    #[serde(skip)]
    counted_to: usize,
    #[serde(skip)]
    outlined_to: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stream {
    carried: Option<CarriedCounters>,
    epoch: Option<Count>,
    /// The newest first.
    outlines: VecDeque<Outline>,
}

/// Tells whether a line's counts are to be taken.
pub type LineTest<'a> = &'a dyn Fn(&[u8]) -> bool;

impl EarlierLines {
    /// The counts for the line if it has none itself, and the last epoch before it.
    pub fn counts_before(
        &mut self,
        line: &LineContext,
        test: LineTest,
    ) -> (Option<CarriedCounters>, Option<Count>) {
        let TextLine { block, range, .. } = line.line;
        let is_whole = line.trusted.text.len() == range.len() && range.end < block.len();
        let is_row = line.finds.row.is_some();
        let (counters, counted_by) = (line.own, CountedBy::EarlierLine);
        let change = match is_row && counters.finest.is_some() {
            true => {
                Some(Some(CarriedCounters { counters, counted_by, is_in_full_rich_bar: false }))
            }
            false => {
                change_in(&block[range.clone()], (counters, line.first_count)).filter(|_| is_whole)
            }
        };
        let epoch = change.flatten().and_then(|it| it.counters.epoch());
        let has_count = change.flatten().is_some();
        let stream = self.search(block, range.start, [!has_count, epoch.is_none()], test);
        let before = (stream.carried.filter(|_| line.own.finest.is_none()), stream.epoch);
        (stream.carried, stream.epoch) = (change.unwrap_or(stream.carried), epoch.or(stream.epoch));
        if is_row && has_count {
            // A table that is drawn with progress bars is spread over both streams.
            self.streams[usize::from(!self.is_on_stderr)].carried = change.flatten();
        }
        if is_whole || is_row {
            self.counted_to = range.end;
        }
        before
    }

    /// Searches the lines before `end` for the last counts and the last epoch, if each is wanted.
    fn search(
        &mut self,
        block: &[u8],
        end: usize,
        wanted: [bool; 2],
        test: LineTest,
    ) -> &mut Stream {
        let text = block.get(self.counted_to..end).unwrap_or_default();
        self.counted_to = self.counted_to.max(end);
        let stream = &mut self.streams[usize::from(self.is_on_stderr)];
        // What follows the last line end has no end, and so its count may have been cut.
        let text = &text[..text.iter().rposition(is_line_end).unwrap_or(0)];
        let change_in = |line: &[u8]| change_in(line, Counters::of(line)).filter(|_| test(line));
        if wanted[0] {
            stream.carried = last_change(text, change_in).unwrap_or(stream.carried);
        }
        if wanted[1] && !text.is_empty() {
            let lines = mentions_of_epoch(text).map(|at| line_around(text, at));
            let mut epochs = lines.filter_map(|line| change_in(&text[line])??.counters.epoch());
            stream.epoch = epochs.next().or(stream.epoch);
        }
        stream
    }

    /// What the lines above say about `line`.
    pub fn surroundings(&mut self, line: &TextLine, known: &mut ByShape<Outline>) -> Surroundings {
        let outlines = self.outline_up_to(line.block, line.range.start, known);
        let own = Outline::of(line.bytes, line.shape, known);
        let surroundings = own.surroundings(outlines.iter());
        outlines.truncate(MAX_OUTLINES - 1);
        outlines.push_front(own);
        self.outlined_to = line.range.end;
        surroundings
    }

    pub fn end_block(&mut self, block: &[u8], test: LineTest, known: &mut ByShape<Outline>) {
        self.search(block, block.len(), [true; 2], test);
        self.outline_up_to(block, block.len(), known);
        (self.counted_to, self.outlined_to) = (0, 0);
    }

    fn outline_up_to(
        &mut self,
        block: &[u8],
        end: usize,
        known: &mut ByShape<Outline>,
    ) -> &mut VecDeque<Outline> {
        let text = block.get(self.outlined_to..end).unwrap_or_default();
        let lines = lines_backwards(text).filter(|line| !skip_blanks(line).is_empty());
        let outlines = &mut self.streams[usize::from(self.is_on_stderr)].outlines;
        for (index, line) in lines.take(MAX_OUTLINES).enumerate() {
            outlines.insert(index, Outline::of(line, Shape::of(line), known));
        }
        outlines.truncate(MAX_OUTLINES);
        outlines
    }
}

fn lines_backwards(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = memchr2_iter(b'\n', b'\r', text).rev().map(|line_end| line_end + 1).chain([0]);
    starts.scan(text.len() + 1, |next, start| Some(&text[start..replace(next, start) - 1]))
}

/// What the last line of `text` that changes the counts makes of them.
fn last_change<T>(mut text: &[u8], change_in: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    static STEMS: LazyLock<NameFinder> = LazyLock::new(|| {
        NameFinder::new(&Vec::from_iter(UNIT_STEMS.split(' ').map(str::to_owned)))
    });
    let may_change = |text: &[u8]| {
        STEMS.find(text, 0).is_some()
            || memchr_iter(b'{', text).any(|at| text.get(at + 1).is_none_or(is_line_end))
    };
    let is_short = text.len() < WINDOW_BYTES;
    while !text.is_empty() {
        let before_window = &text[..text.len().saturating_sub(WINDOW_BYTES)];
        let (earlier, window) = text.split_at(memrchr2(b'\n', b'\r', before_window).unwrap_or(0));
        text = earlier;
        if (is_short || may_change(window))
            && let Some(change) = lines_backwards(window).find_map(&change_in)
        {
            return Some(change);
        }
    }
    None
}

/// `None` if the line leaves the counts as they are. `first` is where its first count begins.
fn change_in(
    line: &[u8],
    (counters, first): (Counters, Option<usize>),
) -> Option<Option<CarriedCounters>> {
    // A new object begins, whose own step may come after its values.
    if line.ends_with(b"{") {
        return Some(None);
    }
    let (finest, (before, rest)) = (counters.finest?, line.split_at(first?));
    let has_sign = matches!(before.trim_ascii_end(), [.., b'=' | b':']);
    // The count is a setting in `Namespace(epoch=100)` or `batch: 32`, and looks back in `best epoch: 2`.
    // In `Test iter [20/420]`, it counts the batches of an evaluation.
    let is_of_evaluation = || {
        let word = before
            .trim_ascii_end()
            .rsplit(is_blank)
            .filter(|it| it.iter().any(u8::is_ascii_alphabetic))
            .nth(1);
        matches!(Word::of(word.unwrap_or_default()).phase(), Some(Phase::Val | Phase::Test))
    };
    let bracket = memchr::memrchr2(b'(', b')', before);
    if bracket.is_some_and(|at| matches!(&line[..=at], [.., b'A'..=b'Z' | b'a'..=b'z', b'(']))
        || before.windows(4).any(|word| word.eq_ignore_ascii_case(b"best"))
        || (finest.unit > StepUnit::Epoch && finest.total.is_some() && is_of_evaluation())
        || (finest.unit == StepUnit::Batch && finest.total.is_none() && has_sign)
    {
        return None;
    }
    let is_heading = !has_sign && !rest.iter().any(u8::is_ascii_alphabetic);
    let is_lone = !is_heading && finest.total.is_none() && !rest.contains(&b'.');
    let counted_by = if is_lone { CountedBy::LoneCount } else { CountedBy::EarlierLine };
    Some(Some(CarriedCounters {
        counters,
        counted_by,
        is_in_full_rich_bar: is_full_rich_bar(line),
    }))
}
