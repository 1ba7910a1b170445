//! What holds for all the values of one line: its time, its counts, and how far it can be trusted.

use memchr::memmem;

use crate::layouts::json_object::JsonObjectLine;
use crate::layouts::parts::steps::{Count, Counters};
use crate::layouts::parts::times::{PrintedTime, leading_time};
use crate::layouts::parts::{FoundText, LineFinds};
use crate::lines::progress_bars::TqdmFrame;
use crate::lines::{TextLine, TrustedPart};

pub struct LineContext<'a> {
    pub line: &'a TextLine<'a>,
    /// The line as text, unless it is not UTF-8. That spares a check of each name and value.
    valid_text: Option<&'a str>,
    pub finds: &'a LineFinds,
    pub frame: Option<TqdmFrame>,
    pub trusted: TrustedPart<'a>,
    pub time: Option<PrintedTime>,
    /// The counts that words name, and where the first of them is.
    pub named: (Counters, Option<usize>),
    /// Those, or else the counts of a row or of a line that begins with its step.
    pub own: Counters,
}

impl<'a> LineContext<'a> {
    #[inline]
    pub fn new(line: &'a TextLine<'a>, finds: &'a LineFinds, frame: Option<TqdmFrame>) -> Self {
        let trusted = TrustedPart::of(line, frame.as_ref());
        let named =
            if finds.row.is_some() { Default::default() } else { Counters::of(trusted.text) };
        let mut own = finds.row.unwrap_or(named.0);
        own.finest =
            own.finest.or_else(|| Count::unnamed(trusted.text).filter(|_| finds.row.is_none()));
        let time = finds.time.or_else(|| time_of(trusted.text).filter(|_| finds.row.is_none()));
        let valid_text = str::from_utf8(line.bytes).ok();
        Self { line, valid_text, finds, frame, trusted, time, named, own }
    }

    /// The text of a name or a value. `None` if it is not UTF-8.
    #[inline]
    pub fn text(&self, found: &FoundText) -> Option<&'a str> {
        match (found, self.valid_text) {
            (FoundText::InLine(range), Some(line)) => line.get(range.clone()),
            _ => self.finds.text(found, self.line.bytes),
        }
    }
}

/// A line that is a JSON object has its time in a member, in any format.
fn time_of(line: &[u8]) -> Option<PrintedTime> {
    if line.trim_ascii_start().starts_with(b"{\"") && memmem::find(line, b"\"timestamp\"").is_some()
    {
        return JsonObjectLine::parse(line)?.ok()?.time;
    }
    leading_time(line).map(|(time, _)| time)
}
