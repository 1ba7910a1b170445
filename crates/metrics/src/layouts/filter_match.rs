//! The layout that users describe themselves, with filters. It replaces the format's layouts.

use std::ops::Range;

use trialtap_core::spec::Filter;

use super::Layout;
use super::parts::compiled_filter::{CompiledFilter, FilterMatch};
use super::parts::{LineFinds, NameValuePair};
use crate::bytes::count_digits;
use crate::lines::TextLine;
use crate::number::{self, NoValue};
use crate::observations::WantedNames;

/// Runs the filters on each line that has a listed name, or on every line if none is listed.
pub struct FilterMatchLayout {
    filters: Vec<CompiledFilter>,
    expects_digit_groups: bool,
}

impl FilterMatchLayout {
    pub fn new(filters: &[Filter]) -> Self {
        let expects_digit_groups = filters.iter().any(Filter::expects_digit_groups);
        let filters = filters.iter().map(|it| CompiledFilter::new(it, filters.len())).collect();
        Self { filters, expects_digit_groups }
    }
}

impl Layout for FilterMatchLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        // `LayoutSet::needs_utf8` sees to it that this never fails.
        let Ok(text) = str::from_utf8(line.bytes) else { return };
        let mut take = |found: FilterMatch| {
            let name = trimmed(text, found.name);
            if name.is_empty() || !names.contains(&text[name.clone()]) {
                return;
            }
            let captured = trimmed(text, found.value);
            let span = found.start..captured.end;
            let is_grouped = self.expects_digit_groups
                && number::grouped_length(&line.bytes[captured.start..]) == Some(captured.len());
            if is_grouped {
                let number = finds.copy(&text[captured].replace(',', ""));
                finds.add_named(&text[name], Ok(number), span);
            } else {
                let value = checked_value(line.bytes, captured);
                finds.add_pair(NameValuePair { name, value, span });
            }
        };
        self.filters.iter_mut().for_each(|filter| filter.for_each_match(text, &mut take));
    }
}

/// A range of `text` without the white space at its ends.
fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_start().len();
    start..start + text[start..range.end].trim_end().len()
}

/// The value in what a filter has captured. A filter may capture text, and may pick the `3` out of
/// `3/10`, but it may not pass off the `1` of `1e-05` as the number.
fn checked_value(line: &[u8], captured: Range<usize>) -> Result<Range<usize>, NoValue> {
    let text = &line[captured.clone()];
    let from_capture = &line[captured.start..];

    // This is all that a pattern for numbers captures of `nan`, `-inf` or `...`.
    let has_only_signs = text.iter().all(|byte| b"+-.eE".contains(byte));
    if has_only_signs || matches!(number::read_alone(text), Err(NoValue::NotFinite(_))) {
        return match number::read(from_capture) {
            Err(reason @ NoValue::NotFinite(_)) => Err(reason),
            _ => Err(NoValue::Text),
        };
    }

    let (number, suffix) = text.split_at(number::length(text));
    let ends_as_number = matches!(suffix, b"" | b"." | b"," | b";");
    let has_half_exponent = matches!(suffix, b"e" | b"E" | b"e-" | b"e+" | b"E-" | b"E+");
    let is_text = number.is_empty() || !(ends_as_number || has_half_exponent);
    if is_text {
        return Ok(captured);
    }
    let before = &line[..captured.start];
    if has_half_exponent || lacks_its_start(number, before) || lacks_its_end(number, from_capture) {
        return Err(NoValue::NotWhole);
    }
    Ok(captured.start..captured.start + number.len())
}

/// True if the printed number begins in the text `before` the captured one.
fn lacks_its_start(number: &[u8], before: &[u8]) -> bool {
    if let [b'+' | b'-', ..] = number {
        // The sign of an exponent.
        return matches!(before, [.., b'0'..=b'9', b'e' | b'E']);
    }
    let lacks_digits = matches!(before, [.., b'0'..=b'9'] | [.., b'0'..=b'9' | b'=' | b' ', b'.']);
    let lacks_mantissa = matches!(before, [.., b'0'..=b'9' | b'.', b'e' | b'E', b'+' | b'-']);
    let lacks_sign = matches!(before, [.., b'=' | b':' | b' ' | b'\t' | b'(', b'-']);
    lacks_digits || lacks_mantissa || lacks_sign
}

/// True if the printed number goes on after the captured one. `printed` begins where both do.
fn lacks_its_end(number: &[u8], printed: &[u8]) -> bool {
    let after_comma = printed[number.len()..].strip_prefix(b",");
    let is_thousands = number.len() <= 3
        && number::is_only_digits(number)
        && after_comma.is_some_and(|group| count_digits(group) == 3);
    number::length(printed) > number.len() || is_thousands
}
