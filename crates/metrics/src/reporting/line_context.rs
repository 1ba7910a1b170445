//! What holds for all the values of one line: its time, its step, and how far it can be trusted.

use super::carried_step::CarriedStep;
use crate::layouts::json_object::JsonObjectLine;
use crate::layouts::parts::steps::{NamedStep, unnamed_step};
use crate::layouts::parts::times::leading_time;
use crate::layouts::parts::{Find, FoundText, LineFinds};
use crate::lines::progress_bars::{TqdmFrame, is_full_rich_bar};
use crate::lines::{TextLine, TrustedPart};
use crate::number::NoValue;
use crate::observations::{Step, TimeAndStep};

pub struct LineContext<'a> {
    pub line: &'a TextLine<'a>,
    /// The line as text, unless it is not UTF-8. That spares a check of each name and value.
    valid_text: Option<&'a str>,
    pub finds: &'a LineFinds,
    pub frame: Option<TqdmFrame>,
    pub trusted: TrustedPart<'a>,
    pub own: TimeAndStep,
    /// The step of an earlier line. It is looked for only if the line `lacks_step`.
    pub carried: Option<CarriedStep>,
}

impl<'a> LineContext<'a> {
    #[inline]
    pub fn new(line: &'a TextLine<'a>, finds: &'a LineFinds, frame: Option<TqdmFrame>) -> Self {
        let trusted = TrustedPart::of(line, frame.as_ref());
        let own = match (finds.time_and_step, finds.is_row) {
            (Some(known), _) => known,
            (None, true) => TimeAndStep { time: None, step: finds.row_step },
            (None, false) => time_and_step_of(trusted.text),
        };
        let valid_text = str::from_utf8(line.bytes).ok();
        Self { line, valid_text, finds, frame, trusted, own, carried: None }
    }

    /// The text of a name or a value. `None` if it is not UTF-8.
    #[inline]
    pub fn text(&self, found: &FoundText) -> Option<&'a str> {
        match (found, self.valid_text) {
            (FoundText::InLine(range), Some(line)) => line.get(range.clone()),
            _ => self.finds.text(found, self.line.bytes),
        }
    }

    /// True if the line names no step, and its layout allows one from another line.
    pub fn lacks_step(&self) -> bool {
        self.own.step.is_none() && self.finds.time_and_step.is_none()
    }

    /// True if all of the line has been searched for a step.
    pub fn was_searched(&self) -> bool {
        !self.finds.is_row && self.trusted.text.len() == self.line.bytes.len()
    }

    pub fn step(&self) -> Option<Step> {
        self.own.step.or(self.carried.map(|carried| carried.step))
    }

    pub fn is_in_full_rich_bar(&self) -> bool {
        match self.carried {
            // `rich` wraps a bar's values into indented lines below it.
            Some(carried) if self.line.bytes.starts_with(b"    ") => carried.is_in_full_rich_bar,
            _ => is_full_rich_bar(self.line.bytes),
        }
    }

    /// The text of a find's value, unless that may have lost digits.
    #[inline]
    pub fn whole_value(&self, name: &str, find: &Find) -> Result<&'a str, NoValue> {
        let found = find.value.as_ref().map_err(|reason| *reason)?;
        let value = self.text(found).ok_or(NoValue::Text)?;
        // A cell is whole if another follows it, although the comma could pass for a decimal one.
        let is_before_cell = self.finds.is_row && self.line.bytes.get(find.span.end) == Some(&b',');
        let is_cut = !is_before_cell && self.trusted.may_have_cut(name, value, find.span.end);
        if is_cut { Err(NoValue::Cut) } else { Ok(value) }
    }
}

/// A line that is a JSON object has its time and step in its members, in any format.
fn time_and_step_of(line: &[u8]) -> TimeAndStep {
    if line.trim_ascii_start().starts_with(b"{\"")
        && let Some(Ok(object)) = JsonObjectLine::parse(line)
    {
        return object.time_and_step;
    }
    let step = NamedStep::find(line).map(|named| named.step).or_else(|| unnamed_step(line));
    TimeAndStep { time: leading_time(line).map(|(time, _)| time), step }
}
