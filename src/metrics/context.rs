//! What a line says about all its values: when, and at which step.

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::{Step, number};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Context {
    pub time: Option<Timestamp>,
    pub step: Option<Step>,
}

impl Context {
    pub fn of_text(line: &[u8]) -> Self {
        Self { time: leading_time(line).map(|(time, _)| time), step: step(line) }
    }
}

/// RFC 3339 or the default of Python's logging, perhaps in brackets, and the text after it. No zone means UTC.
pub fn leading_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let line = number::skip_blanks(line.strip_prefix(b"[").unwrap_or(line));
    let [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _, rest @ ..] = line
    else {
        return None;
    };
    let digits = match rest {
        [b'.' | b',', fraction @ ..] => {
            fraction.iter().take_while(|byte| byte.is_ascii_digit()).count()
        }
        _ => 0,
    };
    let fraction = if digits == 0 { 0 } else { 1 + digits };
    let civil = DateTimeParser::new().parse_datetime(&line[..19 + fraction.min(10)]).ok()?;
    let (east, rest) = offset(&rest[fraction..]).unwrap_or((0, &rest[fraction..]));
    let time = Offset::from_seconds(east).ok()?.to_timestamp(civil).ok()?;
    (time >= Timestamp::UNIX_EPOCH).then_some((time, rest.strip_prefix(b"]").unwrap_or(rest)))
}

fn offset(text: &[u8]) -> Option<(i32, &[u8])> {
    let (sign, digits, rest) = match text.strip_prefix(b" ").unwrap_or(text) {
        [b'Z' | b'z', rest @ ..] => return Some((0, rest)),
        [sign @ (b'+' | b'-'), a, b, b':', c, d, rest @ ..]
        | [sign @ (b'+' | b'-'), a, b, c, d, rest @ ..] => (sign, [*a, *b, *c, *d], rest),
        _ => return None,
    };
    let mut weighted = digits.iter().zip([36_000, 3600, 600, 60]);
    let seconds = weighted.try_fold(0, |sum, (digit, weight)| {
        Some(sum + char::from(*digit).to_digit(10)? * weight)
    })?;
    Some((if *sign == b'-' { -seconds.cast_signed() } else { seconds.cast_signed() }, rest))
}

/// Seconds since 1970, to the microsecond. Milliseconds would land beyond the year 9999, and give no time.
pub fn unix_time(seconds: f64) -> Option<Timestamp> {
    let since = SignedDuration::from_micros((seconds * 1e6).round() as i64);
    Timestamp::from_duration(since).ok().filter(|_| seconds > 0.0)
}

/// `step`, or else `epoch`, in any case and with any usual punctuation: `step=3`, `'epoch': 0.5`, `Epoch [3/10]`.
fn step(line: &[u8]) -> Option<Step> {
    let mut epoch = None;
    // Both words hold a `p`, which is rare enough to search for.
    for p in memchr::memchr2_iter(b'p', b'P', line) {
        let is = |word: &[u8], before: usize| {
            let start = p.checked_sub(before)?;
            let end = start + word.len();
            let joined = line[..start]
                .last()
                .is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_-/".contains(byte));
            (line.get(start..end)?.eq_ignore_ascii_case(word) && !joined)
                .then(|| count(&line[end..]))?
        };
        if let Some(step @ Step::Whole(_)) = is(b"step", 3).or_else(|| is(b"global_step", 10)) {
            return Some(step);
        }
        epoch = epoch.or_else(|| is(b"epoch", 1));
    }
    epoch
}

fn count(text: &[u8]) -> Option<Step> {
    let text = &text[text.iter().take_while(|byte| b" \t=:'\"[#".contains(byte)).count()..];
    let (digits, rest) = text.split_at(number::length(text));
    // `3/10` is the third step, but `12s` and `1,000` are none.
    let whole = matches!(rest, [b'/', b'0'..=b'9', ..] | [b' ', b'/', ..])
        || number::read(text).is_ok() && !matches!(rest, [b'a'..=b'z' | b'%', ..]);
    Step::parse(digits).filter(|_| whole && !digits.starts_with(b"-"))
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
                Context::of_text(line.as_bytes()).time,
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
            assert_eq!(Context::of_text(line.as_bytes()).step, expected, "{line}");
        }
    }
}
