//! Hands the pairs of one line to the intake, with the line's time and step, and holds back the
//! values that may have been cut.

use super::json_line::JsonObjectLine;
use super::pair::NameValuePair;
use super::time_and_step;
use crate::metrics::bytes::{count_leading, count_trailing};
use crate::metrics::layouts::layout::TextLine;
use crate::metrics::lines::{LastLine, find_death_notice};
use crate::metrics::number::NoValue;
use crate::metrics::observations::{Intake, Observation, TimeAndStep};
use crate::metrics::quote::quote;

/// An offset that no pair reaches.
const NOWHERE: usize = usize::MAX;

/// What is worked out once for all the pairs of a line. Offsets are those of the line's block.
pub struct PairReporter<'a> {
    line: &'a TextLine<'a>,
    time_and_step: TimeAndStep,
    /// A value that ends here or later may have lost digits, and `ending` decides whether it did.
    doubtful_from: usize,
    ending: LastLine<'a>,
    /// From here on, the line only quotes a command.
    command_from: usize,
}

impl<'a> PairReporter<'a> {
    pub fn new(line: &'a TextLine<'a>) -> Self {
        let text = line.bytes();
        if let Some(notice) = find_death_notice(text) {
            return Self {
                line,
                time_and_step: time_and_step_of(&text[..notice.start]),
                doubtful_from: line.range.start + notice.start,
                ending: LastLine::Cut,
                command_from: line.range.start + notice.end,
            };
        }
        let ending = if is_clipped_progress_bar(text) { LastLine::Cut } else { line.ending };
        let last_number_start =
            || text.len() - count_trailing(text, |byte| b"0123456789.,:eE+-_/".contains(byte));
        // A step at the end of a line that was cut may have lost digits too.
        let (trusted_text, doubtful_from) = match ending {
            LastLine::Whole => (text, NOWHERE),
            LastLine::Unsure(_) => (text, line.range.start + last_number_start()),
            LastLine::Cut => (&text[..last_number_start()], line.range.start + last_number_start()),
        };
        let time_and_step = time_and_step_of(trusted_text);
        Self { line, time_and_step, doubtful_from, ending, command_from: NOWHERE }
    }

    /// Gives the intake the pair's value, or the reason why it has none. The name must be wanted.
    #[inline]
    pub fn report(
        &self,
        pair: &NameValuePair,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let Ok(name) = str::from_utf8(&self.line.block[pair.name.clone()]) else { return };
        if pair.span.start >= self.command_from {
            return;
        }
        match self.whole_value(name, pair) {
            Ok(value) => intake.accept(name, value, self.time_and_step, emit),
            Err(reason) => intake.refuse(name, reason, || {
                quote(self.line.bytes(), pair.span.start - self.line.range.start)
            }),
        }
    }

    #[inline]
    fn whole_value(&self, name: &str, pair: &NameValuePair) -> Result<&'a str, NoValue> {
        let value = &self.line.block[pair.value.clone()?];
        let value = str::from_utf8(value).map_err(|_| NoValue::Text)?;
        let is_cut = pair.span.end >= self.doubtful_from && self.ending.may_have_cut(name, value);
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
    time_and_step::of_line(line)
}

/// True if the bracket round tqdm's clock is never closed, as in `[00:01<00:09, loss=0.5`. tqdm
/// cuts its line at the terminal's width, even in the middle of a number.
fn is_clipped_progress_bar(line: &[u8]) -> bool {
    let Some(last_bracket) = memchr::memrchr2(b'[', b']', line) else { return false };
    let [b'[', inside @ ..] = &line[last_bracket..] else { return false };
    let clock_bytes = count_leading(inside, |byte| byte.is_ascii_digit() || *byte == b':');
    let (clock, after_clock) = inside.split_at(clock_bytes);
    matches!(clock, [.., b':', _, _]) && matches!(after_clock, [b'<' | b',', ..])
}
