//! Users' filters, which replace the grammar.

use std::ops::Range;

use regex::CaptureLocations;

use super::Pair;
use crate::metrics::number::{self, Refusal};
use crate::spec::Filter;

pub struct Captures(Vec<(Filter, CaptureLocations)>);

impl Captures {
    pub fn new(filters: &[Filter]) -> Self {
        Self(
            filters
                .iter()
                .map(|filter| (filter.clone(), filter.regex().capture_locations()))
                .collect(),
        )
    }

    /// Each filter in turn, over all its matches that don't overlap, as Katib does.
    pub fn pairs<'a>(&mut self, line: &'a str, mut take: impl FnMut(Pair<'a>)) {
        for (filter, groups) in &mut self.0 {
            let mut from = 0;
            while from < line.len()
                && let Some(whole) = filter.regex().captures_read_at(groups, line, from)
            {
                from = if whole.is_empty() {
                    line.ceil_char_boundary(whole.end() + 1)
                } else {
                    whole.end()
                };
                let trimmed = |group| {
                    let (start, end) = groups.get(group)?;
                    let start = end - line[start..end].trim_start().len();
                    Some(start..start + line[start..end].trim_end().len())
                };
                if let (Some(name), Some(value)) =
                    (trimmed(1).filter(|name| !name.is_empty()), trimmed(2))
                {
                    let (span, bytes) = (whole.start()..value.end, line.as_bytes());
                    take(Pair { name: &bytes[name], value: checked(bytes, value), span });
                }
            }
        }
    }
}

/// A filter may capture text, and may pick `3` out of `3/10`, but it may not take the `1` of `1e-05` for the number.
fn checked(line: &[u8], value: Range<usize>) -> Result<&[u8], Refusal> {
    let (before, text) = (&line[..value.start], &line[value.clone()]);
    let (digits, extra) = text.split_at(number::length(text));
    // What a pattern for numbers gets hold of in `nan`, `-inf` or `...`.
    let no_digits = text.iter().all(|byte| b"+-.eE".contains(byte));
    if no_digits || number::read_alone(text) == Err(Refusal::NotFinite) {
        let non_finite = number::read(&line[value.start..]) == Err(Refusal::NotFinite);
        return Err(if non_finite { Refusal::NotFinite } else { Refusal::Text });
    }
    let punctuated = matches!(extra, b"." | b"," | b";");
    if digits.is_empty()
        || !punctuated && !matches!(extra, b"" | b"e" | b"E" | b"e-" | b"e+" | b"E-" | b"E+")
    {
        return Ok(text);
    }
    let after = &line[value.start + digits.len()..];
    let thousands = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count() == 3;
    let lost_end = number::length(&line[value.start..]) > digits.len()
        || !extra.is_empty() && !punctuated
        || digits.len() <= 3
            && number::is_integer(digits)
            && after.strip_prefix(b",").is_some_and(thousands);
    let lost_digits = matches!(before, [.., b'0'..=b'9'] | [.., b'0'..=b'9' | b'=' | b' ', b'.']);
    let lost_mantissa = matches!(before, [.., b'0'..=b'9' | b'.', b'e' | b'E', b'+' | b'-']);
    let lost_sign = matches!(before, [.., b'=' | b':' | b' ' | b'\t' | b'(', b'-']);
    let lost_start = match digits[0] {
        b'+' | b'-' => matches!(before, [.., b'0'..=b'9', b'e' | b'E']),
        _ => lost_digits || lost_mantissa || lost_sign,
    };
    if lost_start || lost_end { Err(Refusal::NotWhole) } else { Ok(digits) }
}
