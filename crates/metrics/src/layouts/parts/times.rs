//! Finds the time that a line begins with, and what else a logger puts before the message.

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use regex::bytes::regex;

use crate::bytes::{count_digits, count_leading, is_blank, skip_blanks};
use crate::number;
use crate::vocabulary::{Sense, Word};

/// The length of `2026-03-04T10:15:02`.
const DATE_AND_TIME_BYTES: usize = 19;
/// A point and nanoseconds. The parser refuses further digits.
const MAX_FRACTION_BYTES: usize = 10;

/// A time that a line gives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PrintedTime {
    pub time: Timestamp,
    /// If not, `time` takes it for UTC, though it may well be local.
    pub has_zone: bool,
}

/// The time that `line` begins with, and the text after it. The time is in RFC 3339 or as Python's
/// logging writes it, perhaps in brackets.
pub fn leading_time(line: &[u8]) -> Option<(PrintedTime, &[u8])> {
    let line = skip_blanks(line.strip_prefix(b"[").unwrap_or(line));
    let [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _, rest @ ..] = line
    else {
        return None;
    };
    let fraction_bytes = match rest {
        [b'.' | b',', b'0'..=b'9', ..] => 1 + count_digits(&rest[1..]),
        _ => 0,
    };
    let civil_bytes = DATE_AND_TIME_BYTES + fraction_bytes.min(MAX_FRACTION_BYTES);
    let civil = DateTimeParser::new().parse_datetime(&line[..civil_bytes]).ok()?;

    let rest = &rest[fraction_bytes..];
    let zone = leading_zone(rest);
    let (seconds_east, rest) = zone.unwrap_or((0, rest));
    let time = Offset::from_seconds(seconds_east).ok()?.to_timestamp(civil).ok()?;
    let rest = rest.strip_prefix(b"]").unwrap_or(rest);
    (time >= Timestamp::UNIX_EPOCH)
        .then_some((PrintedTime { time, has_zone: zone.is_some() }, rest))
}

/// The seconds east of UTC that `Z`, `+01:30` or `-0800` stands for, and the text after it.
fn leading_zone(text: &[u8]) -> Option<(i32, &[u8])> {
    let (sign, digits, rest) = match text.strip_prefix(b" ").unwrap_or(text) {
        [b'Z' | b'z', rest @ ..] => return Some((0, rest)),
        [sign @ (b'+' | b'-'), a, b, b':', c, d, rest @ ..]
        | [sign @ (b'+' | b'-'), a, b, c, d, rest @ ..] => (*sign, [*a, *b, *c, *d], rest),
        _ => return None,
    };
    if !number::is_only_digits(&digits) {
        return None;
    }
    let digits = digits.map(|digit| i32::from(digit - b'0'));
    let seconds = (digits[0] * 10 + digits[1]) * 3600 + (digits[2] * 10 + digits[3]) * 60;
    Some((if sign == b'-' { -seconds } else { seconds }, rest))
}

/// The time that is `seconds` after 1970, to the microsecond. A count of milliseconds would land
/// beyond the year 9999, and so gives no time.
pub fn unix_time(seconds: f64) -> Option<Timestamp> {
    let since_1970 = SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Timestamp::from_duration(since_1970).ok().filter(|_| seconds > 0.0)
}

/// How many bytes of `line` a logger has put before the message: a time, in any form if a bracket
/// closes it, and after it any level, bracketed field or dash.
pub fn log_prefix_length(line: &[u8]) -> usize {
    let clock = || regex!(r"(?-u)^\s*(?:\[\d[^\]]{0,16}|[IWE]\d{4} )\d:\d\d:\d\d[^\]]{0,48}\]");
    let mpi_tag = || regex!(r"(?-u)^\[\d+,\d+\]<std...>:");
    let may_have_clock = matches!(skip_blanks(line), [b'[' | b'I' | b'W' | b'E', b'0'..=b'9', ..]);
    let found = may_have_clock.then(|| clock().find(line).or_else(|| mpi_tag().find(line)));
    let in_brackets = found.flatten().map(|prefix| &line[prefix.end()..]);
    let Some(mut rest) = in_brackets.or_else(|| Some(leading_time(line)?.1)) else { return 0 };
    loop {
        let text = skip_blanks(rest);
        let (word, after_word) = text.split_at(count_leading(text, |byte| !is_blank(byte)));
        let is_level = Word::of(word.strip_suffix(b":").unwrap_or(word)).is(Sense::LogLevel);
        // The logger's name, in Python's usual `time - name - level - message`.
        let is_logger = line[..line.len() - rest.len()].ends_with(b" -")
            && after_word.starts_with(b" - ")
            && !word.iter().any(|byte| b"=:".contains(byte));
        if !is_level
            && !is_logger
            && !matches!(word, b"-" | [b'[', .., b']'] | [b'[', .., b']', b':'])
        {
            return line.len() - rest.len();
        }
        rest = after_word;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_begin_with_its_time() {
        for (line, expected) in [
            ("2026-03-04T10:15:02Z loss=1", Some("2026-03-04T10:15:02Z")),
            ("2026-03-04T10:15:02.1234567891+01:30 loss=1", Some("2026-03-04T08:45:02.123456789Z")),
            ("2026-03-04 10:15:02,491 - root - INFO", Some("2026-03-04T10:15:02.491Z")),
            ("[2026-03-04 10:15:02 -0800] loss=1", Some("2026-03-04T18:15:02Z")),
            ("2026-03-04 10:15:02, loss=1", Some("2026-03-04T10:15:02Z")),
            ("2026-13-04T10:15:02Z loss=1", None),
            ("0001-01-01T00:00:00Z loss=1", None),
            ("due 2026-03-04T10:15:02Z", None),
        ] {
            assert_eq!(
                leading_time(line.as_bytes()).map(|(printed, _)| printed.time),
                expected.map(|time| time.parse().unwrap()),
                "{line}"
            );
        }
    }
}
