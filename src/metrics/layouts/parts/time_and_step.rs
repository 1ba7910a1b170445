//! Finds the time and the step that hold for all the values of a line.

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::metrics::Step;
use crate::metrics::bytes::{count_digits, count_leading, skip_blanks};
use crate::metrics::number;
use crate::metrics::observations::TimeAndStep;

/// The length of `2026-03-04T10:15:02`.
const DATE_AND_TIME_BYTES: usize = 19;
/// A point and nanoseconds. The parser refuses further digits.
const MAX_FRACTION_BYTES: usize = 10;

/// The time that a line of plain text begins with, and the step that it names anywhere.
pub fn of_line(line: &[u8]) -> TimeAndStep {
    TimeAndStep { time: leading_time(line).map(|(time, _)| time), step: find_step(line) }
}

/// The time that `line` begins with, and the text after it. The time is in RFC 3339 or as Python's
/// logging writes it, perhaps in brackets. A time with no zone is in UTC.
pub fn leading_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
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
    let (seconds_east, rest) = leading_zone(rest).unwrap_or((0, rest));
    let time = Offset::from_seconds(seconds_east).ok()?.to_timestamp(civil).ok()?;
    let rest = rest.strip_prefix(b"]").unwrap_or(rest);
    (time >= Timestamp::UNIX_EPOCH).then_some((time, rest))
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
    let hours = digits[0] * 10 + digits[1];
    let minutes = digits[2] * 10 + digits[3];
    let seconds = hours * 3600 + minutes * 60;
    Some((if sign == b'-' { -seconds } else { seconds }, rest))
}

/// The time that is `seconds` after 1970, to the microsecond. A count of milliseconds would land
/// beyond the year 9999, and so gives no time.
pub fn unix_time(seconds: f64) -> Option<Timestamp> {
    let since_1970 = SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Timestamp::from_duration(since_1970).ok().filter(|_| seconds > 0.0)
}

/// The line's `step`, or else its `epoch`, in any case and with any usual punctuation: `step=3`,
/// `'epoch': 0.5`, `Epoch [3/10]`.
fn find_step(line: &[u8]) -> Option<Step> {
    let mut epoch = None;
    // Both words hold a `p`, which is rare enough to search for.
    for p in memchr::memchr2_iter(b'p', b'P', line) {
        let count_after = |word: &[u8], bytes_before_p: usize| {
            count_after_word(line, p.checked_sub(bytes_before_p)?, word)
        };
        let step = count_after(b"step", 3).or_else(|| count_after(b"global_step", 10));
        // A step with a fraction is the time that a step took.
        if let Some(Step::Whole(_)) = step {
            return step;
        }
        epoch = epoch.or_else(|| count_after(b"epoch", 1));
    }
    epoch
}

/// The count that follows `word`, if that stands at `start` and isn't the end of a longer name.
#[inline]
fn count_after_word(line: &[u8], start: usize, word: &[u8]) -> Option<Step> {
    let end = start + word.len();
    if !line.get(start..end)?.eq_ignore_ascii_case(word) {
        return None;
    }
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-/".contains(byte);
    if line[..start].last().is_some_and(is_in_name) {
        return None;
    }
    leading_count(&line[end..])
}

/// The count that `text` begins with, after any punctuation. `3/10` is the third step, but `12s`
/// and `1,000` are no counts.
fn leading_count(text: &[u8]) -> Option<Step> {
    let text = &text[count_leading(text, |byte| b" \t=:'\"[#".contains(byte))..];
    let (digits, rest) = text.split_at(number::length(text));
    let has_total = matches!(rest, [b'/', b'0'..=b'9', ..] | [b' ', b'/', ..]);
    let has_unit = matches!(rest, [b'a'..=b'z' | b'%', ..]);
    let is_count = has_total || (number::read(text).is_ok() && !has_unit);
    if is_count && !digits.starts_with(b"-") { Step::parse(digits) } else { None }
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
                of_line(line.as_bytes()).time,
                expected.map(|time| time.parse().unwrap()),
                "{line}"
            );
        }
    }

    #[test]
    fn the_step_is_preferred_to_the_epoch_and_is_never_a_duration() {
        for (line, expected) in [
            ("epoch 1 accuracy=0.8", Some(Step::Whole(1))),
            ("Epoch [1/5], Step [100/600], Loss: 0.3", Some(Step::Whole(100))),
            ("Epoch 3:  50%|", Some(Step::Whole(3))),
            ("loss=1 global_step=9007199254740993", Some(Step::Whole(9_007_199_254_740_993))),
            ("{'loss': 0.6, 'epoch': 0.5}", Some(Step::Fraction(0.5))),
            ("{'loss': '0.6', 'epoch': '1.0'}", Some(Step::Whole(1))),
            ("58ms/step - 3 left", None),
            ("time per step: 0.5, epoch: 12s", None),
            ("steps=3 max_step=9 epochs=4 epoch_time=2 step=1,000", None),
        ] {
            assert_eq!(of_line(line.as_bytes()).step, expected, "{line}");
        }
    }
}
