//! What holds for all the values of one line, and what that makes of each of them.

use std::ops::Range;

use crc32c::crc32c;
use memchr::memmem;
use trialtap_core::series::{Aggregate, Cadence, Phase, Place};

use super::markers::{Enclosure, Markers};
use super::outline::Surroundings;
use crate::bytes::{
    count_digits, count_leading, digit_runs, mix, skip_blanks, split_last_letters, split_letters,
};
use crate::layouts::json_object::read_object;
use crate::layouts::parts::names::whole_name_start;
use crate::layouts::parts::steps::{Count, CountSite, Counters};
use crate::layouts::parts::times::{PrintedTime, leading_time};
use crate::layouts::parts::{Find, FoundText, LineFinds};
use crate::lines::progress_bars::TqdmFrame;
use crate::lines::{ByShape, TextLine, TrustedPart};
use crate::number;
use crate::vocabulary::{self, Word};

/// What the words of a line say, which is the same for all lines of its shape.
pub struct Wording {
    count_sites: Vec<CountSite>,
    markers: Markers,
}

pub struct LineContext<'a> {
    pub line: &'a TextLine<'a>,
    /// The line as text, unless it is not UTF-8. That spares a check of each name and value.
    valid_text: Option<&'a str>,
    pub finds: &'a LineFinds,
    pub frame: Option<TqdmFrame>,
    pub trusted: TrustedPart<'a>,
    pub time: Option<PrintedTime>,
    pub markers: &'a Markers,
    /// The counts that words name, or else those of a row or of a line that begins with its step.
    pub own: Counters,
    /// Where the first count is that a word names.
    pub first_count: Option<usize>,
    pub cadence: Option<Cadence>,
    pub around: Surroundings,
    /// The line has a count and a fraction, or a name that is plainly a metric's.
    pub is_report: bool,
    /// Its finest count is an epoch that an earlier line has had.
    pub repeats_epoch: bool,
}

impl<'a> LineContext<'a> {
    pub fn new(
        line: &'a TextLine<'a>,
        finds: &'a LineFinds,
        frame: Option<TqdmFrame>,
        wordings: &'a mut ByShape<Wording>,
    ) -> Self {
        let trusted = TrustedPart::of(line, frame.as_ref());
        let text = if finds.row.is_some() { &[] } else { trusted.text };
        // What a bar shows is no part of a line that was printed right after it.
        let bar_end = frame.as_ref().map(|frame| frame.end).filter(|_| finds.row.is_none());
        let after_bar = bar_end.filter(|end| finds.all.iter().all(|it| it.span.start > *end));
        let is_typical = text.len() == line.bytes.len() && after_bar.is_none();
        let wording = wordings.get(line.shape.filter(|_| is_typical), || {
            let count_sites = CountSite::all_in(text);
            let has_named_count = count_sites.iter().any(|site| site.unit.is_some());
            let markers = Markers::of(text, after_bar.unwrap_or(0), has_named_count);
            Wording { count_sites, markers }
        });
        let (named, first_count) = Counters::at(text, &wording.count_sites);
        let mut own = finds.row.unwrap_or(named);
        own.finest = own.finest.or_else(|| Count::unnamed(text));
        Self {
            line,
            valid_text: str::from_utf8(line.bytes).ok(),
            finds,
            frame,
            trusted,
            time: finds.time.or_else(|| time_of(text)),
            markers: &wording.markers,
            own,
            first_count,
            cadence: match (bar_end, after_bar) {
                (_, Some(_)) => Counters { batch: None, ..own }.cadence(),
                (Some(_), None) => Some(Cadence::Step),
                (None, None) => own.cadence(),
            },
            around: Surroundings::default(),
            is_report: true,
            repeats_epoch: false,
        }
    }

    /// The text of a name or a value. `None` if it is not UTF-8.
    pub fn text(&self, found: &FoundText) -> Option<&'a str> {
        match (found, self.valid_text) {
            (FoundText::InLine(range), Some(line)) => line.get(range.clone()),
            _ => self.finds.text(found, self.line.bytes),
        }
    }

    /// Each name that has a value, with that value.
    pub fn pairs(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pair = |find: &Find| self.text(&find.name).zip(self.text(find.value.as_ref().ok()?));
        self.finds.all.iter().filter_map(pair)
    }

    /// Fills in all of a find's place but its metric. Gives the bracket that it is in.
    pub fn locate(&self, find: &Find, place: &mut Place) -> Option<Enclosure> {
        let (line, at, heading) = (self.line.bytes, find.name_range().start, &self.around.heading);
        place.label.clear();
        (place.rank, place.phase, place.aggregate, place.cadence) =
            (None, None, None, self.cadence);
        let enclosure = self.markers.apply(line, at, place);
        // The words before a given name qualify it, as `val` does in `val loss` and `val/loss`.
        let start = match (&find.name, &line[..at]) {
            (FoundText::Copied(_), _) => at,
            (_, [before @ .., b'/' | b'.']) => split_last_letters(before).0.len(),
            _ => whole_name_start(line, at),
        };
        let words = self.text(find.within.as_ref().unwrap_or(&FoundText::InLine(start..at)));
        let of_row = self.finds.row_labels.as_ref().and_then(|labels| self.text(labels));
        for words in [Some(&*heading.label), of_row, words].into_iter().flatten() {
            vocabulary::qualify(place, words);
        }
        if heading.phase.is_some() && vocabulary::phase_in(&place.metric).is_none() {
            place.phase = place.phase.or(heading.phase);
        }
        if self.frame.is_some() && place.is_evaluation() && place.cadence == Some(Cadence::Step) {
            place.cadence = Some(Cadence::Batch);
        }
        enclosure
    }

    /// In a line with a step, the text from its first count on.
    pub fn own_step(&self) -> Option<&[u8]> {
        let is_at_step = self.cadence == Some(Cadence::Step) && self.frame.is_none();
        Some(&self.line.bytes[self.first_count.filter(|_| is_at_step)?..])
    }

    /// A checksum that values share if a series can have only one of them: of the whole numbers in
    /// a line with a step, or else of the line. What is printed after a bar lands in the bar's line.
    pub fn moment(&self) -> Option<u32> {
        let is_drawn = self.frame.is_some() || self.line.is_redraw;
        let Some(text) = self.own_step() else {
            return (!is_drawn).then(|| crc32c(self.line.bytes));
        };
        let numbers = digit_runs(text).map(|at| at..at + count_digits(&text[at..]));
        let is_whole = |at: &Range<usize>| {
            !matches!(text[..at.start], [.., b'.' | b'-' | b'+']) && text.get(at.end) != Some(&b'.')
        };
        Some(numbers.filter(is_whole).flat_map(|at| &text[at]).fold(0, |sum, it| mix(sum, *it)))
    }

    /// True for a name of validation in a line of training, as NeMo's lines have the last `val_loss`.
    pub fn is_beside_training(&self, name: &str, at: Range<usize>) -> bool {
        let others = [&self.line.bytes[..at.start], &self.line.bytes[at.end..]];
        let has = |word: &[u8]| others.iter().any(|part| memmem::find(part, word).is_some());
        matches!(name.as_bytes(), [b'v' | b'V' | b'e', b'a' | b'v', ..])
            && vocabulary::phase_in(name) == Some(Phase::Val)
            && (has(b"rain") || has(b" loss"))
    }

    /// The average or the best in parentheses after the value `first`, which ends at `end`:
    /// `3.41 (3.52)`, `0.7 (best: 0.9)`. Outside a batch's line, a far smaller number is a spread.
    pub fn second_value(
        &self,
        first: &str,
        end: usize,
        has_average: impl Fn() -> bool,
    ) -> Option<(Aggregate, Range<usize>)> {
        let after = self.line.bytes.get(end..)?;
        let inside = after.strip_prefix(b"%").unwrap_or(after).strip_prefix(b" ")?;
        let inside = skip_blanks(skip_blanks(inside).strip_prefix(b"(")?);
        let (word, rest) = split_letters(inside);
        let rest = &rest[count_leading(rest, |byte| b" :=".contains(byte))..];
        // A number with another sign is the change since the last report.
        let has_same_sign = |it: &[u8]| it[0] != b'+' && (it[0] == b'-') == first.starts_with('-');
        let number =
            number::read(rest).ok().filter(|it| it.contains(&b'.') && has_same_sign(it))?;
        let closing: &[u8] = if after.starts_with(b"%") { b"%)" } else { b")" };
        let size = |number: &str| number::parse(number).map(f64::abs);
        let is_alike =
            || size(str::from_utf8(number).unwrap_or_default()).map(|it| it * 4.0) >= size(first);
        let is_average =
            word.is_empty() && (self.cadence > Some(Cadence::Epoch) || is_alike() || has_average());
        let aggregate = Word::of(word).aggregate().or(is_average.then_some(Aggregate::Avg))?;
        let start = self.line.bytes.len() - rest.len();
        rest[number.len()..]
            .starts_with(closing)
            .then_some((aggregate, start..start + number.len()))
    }
}

/// A line that is a JSON object has its time in a member, in any format.
fn time_of(line: &[u8]) -> Option<PrintedTime> {
    let is_object = line.trim_ascii_start().starts_with(b"{\"");
    if is_object && memmem::find(line, b"\"timestamp\"").is_some() {
        return read_object(line, |_, _| {}).ok()?;
    }
    leading_time(line).map(|(time, _)| time)
}
