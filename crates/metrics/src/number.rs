//! Reads a number from text, whole or not at all.

use regex::bytes::regex;
use trialtap_core::summary::NonFinite;

use super::bytes::{
    count_digits, count_leading, first_char, is_in_word, skip_blanks, split_letters,
};
use super::vocabulary::is_among;

/// More than any float needs when printed in full.
const MAX_NUMBER_BYTES: usize = 512;

/// Why the text after a name is not taken as its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoValue {
    /// `nan`, `inf` or `1e999`.
    NotFinite(NonFinite),
    /// The digits are part of something else, such as `0:00:12` or `1,234`.
    NotWhole,
    /// A cell of a table holds a number with a comma, such as `0,81`.
    Comma,
    /// The line was cut off, so the number may have lost its last digits.
    Cut,
    /// `null`, `None` or `N/A`.
    Null,
    /// The text doesn't begin as a number.
    Text,
}

/// The number that `text` begins with, without the punctuation or unit after it.
pub fn read(text: &[u8]) -> Result<&[u8], NoValue> {
    let (number, rest) = text.split_at(length(text));
    if number.is_empty() {
        Err(why_no_digits(text))
    } else if number.len() > MAX_NUMBER_BYTES || is_part_of_more(number, rest) {
        Err(NoValue::NotWhole)
    } else if overflows(number) {
        Err(NoValue::NotFinite(infinity(number)))
    } else {
        Ok(number)
    }
}

/// The number that is all of `text`, apart from spaces and a unit.
pub fn read_alone(text: &[u8]) -> Result<&[u8], NoValue> {
    let text = text.trim_ascii();
    let number = read(text)?;
    let is_in_unit =
        |byte: &u8| byte.is_ascii_alphabetic() || b"%/.".contains(byte) || !byte.is_ascii();
    if text[number.len()..].iter().all(is_in_unit) { Ok(number) } else { Err(NoValue::NotWhole) }
}

/// How many bytes at the start of `text` are a sign, digits, a fraction and an exponent. A point
/// with nothing after it is punctuation, and doesn't count.
pub fn length(text: &[u8]) -> usize {
    let after_sign = |at: usize| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let after_digits = |at: usize| at + count_digits(&text[at..]);

    let whole_start = after_sign(0);
    let whole_end = after_digits(whole_start);
    let has_point = text.get(whole_end) == Some(&b'.');
    let mantissa_end = if has_point { after_digits(whole_end + 1) } else { whole_end };
    let has_fraction = mantissa_end > whole_end + 1;
    if whole_end == whole_start && !has_fraction {
        return 0;
    }
    if matches!(text.get(mantissa_end), Some(b'e' | b'E')) {
        let exponent_start = after_sign(mantissa_end + 1);
        let exponent_end = after_digits(exponent_start);
        if exponent_end > exponent_start {
            return exponent_end;
        }
    }
    if has_fraction { mantissa_end } else { whole_end }
}

/// True if `text` begins with a number, `nan` or `inf`.
pub fn begins(text: &[u8]) -> bool {
    length(text) > 0 || nan_or_infinity(text).is_some()
}

/// True if `number` has no sign, point or exponent.
pub fn is_only_digits(number: &[u8]) -> bool {
    number.iter().all(u8::is_ascii_digit)
}

/// True if `text` begins as `0,81` or `7,034` does, whose comma could mean either of two things.
pub fn has_comma(text: &[u8]) -> bool {
    let length = length(text);
    length > 0 && matches!(&text[length..], [b',', b'0'..=b'9', ..])
}

/// The length of the number in groups of three digits, such as `7,034.5`, that `text` begins with.
pub fn grouped_length(text: &[u8]) -> Option<usize> {
    let first_group = count_digits(text);
    let mut end = first_group;
    while text.get(end) == Some(&b',') && count_digits(&text[end + 1..]) == 3 {
        end += 4;
    }
    let is_grouped = (1..=3).contains(&first_group) && text[0] != b'0' && end > first_group;
    if let [b'.', b'0'..=b'9', ..] = &text[end..] {
        end += 1 + count_digits(&text[end + 1..]);
    }
    is_grouped.then_some(end)
}

/// The value of `number`, if it is a finite number.
pub fn parse(number: &str) -> Option<f64> {
    let value: f64 = number.parse().ok()?;
    value.is_finite().then_some(value)
}

/// True if other digits could make a number in `text` overflow, as `1e999` does, or break its groups.
pub fn depends_on_digits(text: &[u8]) -> bool {
    regex!(r"(?-u)[\d.][eE]\+?\d{3}|,\d{3},\d|\d{200}").is_match(text)
}

fn why_no_digits(text: &[u8]) -> NoValue {
    let after_slash = if text.get(1) == Some(&b'/') { 2 } else { 0 };
    let word = &text[..after_slash + count_leading(&text[after_slash..], is_in_word)];
    if let Some(kind) = nan_or_infinity(text) {
        NoValue::NotFinite(kind)
    } else if is_among(&["null", "none", "n/a"], word) {
        NoValue::Null
    } else {
        NoValue::Text
    }
}

fn nan_or_infinity(text: &[u8]) -> Option<NonFinite> {
    let unsigned = if let [b'+' | b'-', rest @ ..] = text { rest } else { text };
    let (word, _) = split_letters(unsigned);
    if is_among(&["nan"], word) {
        return Some(NonFinite::Nan);
    }
    is_among(&["inf", "infinity"], word).then(|| infinity(text))
}

/// The infinity with the sign that `text` begins with.
fn infinity(text: &[u8]) -> NonFinite {
    if text.starts_with(b"-") { NonFinite::NegativeInfinity } else { NonFinite::Infinity }
}

/// True if `number` is too large for a float.
fn overflows(number: &[u8]) -> bool {
    // Most numbers have no exponent and few digits, and need not be parsed here.
    (number.len() > 200 || number.iter().any(|byte| byte | 0x20 == b'e'))
        && str::from_utf8(number).ok().and_then(parse).is_none()
}

/// True if the text after `number` makes it a part of something with another meaning.
fn is_part_of_more(number: &[u8], rest: &[u8]) -> bool {
    match rest {
        // A version, a range, a file name, or how old C libraries print NaN: `1.#IND`.
        [b'.', b'0'..=b'9' | b'a'..=b'z' | b'#', ..] | [b'.', b'.', b'0'..=b'9', ..] => true,
        // Groups of digits, a decimal comma, a clock, a date, a range or a power.
        [b',' | b'\'' | b':' | b'-', b'0'..=b'9', ..] | [b'_' | b'^', ..] => true,
        [b'A'..=b'Z' | b'a'..=b'z', ..] => letters_are_no_unit(number, rest),
        [b' ', letter @ (b'k' | b'K' | b'M' | b'B' | b'G' | b'T'), after @ ..] => {
            is_multiplier(*letter, after)
        }
        _ => is_arithmetic(rest) || continues_beyond_ascii(rest),
    }
}

fn begins_with_digits(text: &[u8]) -> bool {
    matches!(text, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..])
}

/// True for what follows the first number of `9812/10000`, `3 * 1e-4`, `2**10` or `1.5 × 10⁻⁵`.
fn is_arithmetic(rest: &[u8]) -> bool {
    // C3 97 is `×`.
    let ([b'/' | b'*', operand @ ..] | [0xc3, 0x97, operand @ ..]) = skip_blanks(rest) else {
        return false;
    };
    let operand = operand.strip_prefix(b"*").unwrap_or(operand);
    begins_with_digits(skip_blanks(operand))
}

/// True if `rest` begins with a character beyond ASCII that belongs to the number before it.
fn continues_beyond_ascii(rest: &[u8]) -> bool {
    let [0x80..=0xff, ..] = rest else { return false };
    first_char(rest).is_some_and(|next| match next {
        // Text cut to fit a terminal, or a power.
        '…' | '⁻' => true,
        // Groups of digits in some locales, or a range.
        '\u{a0}' | '\u{2009}' | '\u{202f}' | '’' | '·' | '–' => {
            begins_with_digits(&rest[next.len_utf8()..])
        }
        _ => next.is_numeric(),
    })
}

/// True if a letter after a number stands alone, as in `1.2 M`. False if it is the next name or
/// that name's first word, as in `k = 3`, `K 5` and `G loss: 0.3`.
fn is_multiplier(letter: u8, after: &[u8]) -> bool {
    match after {
        [b' ' | b'\t', ..] => {
            let next = skip_blanks(after);
            let may_begin_name = b"GT".contains(&letter);
            let rest_of_name = if may_begin_name { count_leading(next, is_in_word) } else { 0 };
            let has_separator = matches!(skip_blanks(&next[rest_of_name..]), [b'=' | b':', ..]);
            length(next) == 0 && !has_separator
        }
        [b'.', next, ..] => !is_in_word(next),
        [next, ..] => b"\n\r.,;|)]}\"".contains(next),
        [] => true,
    }
}

/// True if the letters right after `number` are something other than a unit such as `ms`.
fn letters_are_no_unit(number: &[u8], rest: &[u8]) -> bool {
    match split_letters(rest) {
        // A hash, a shape, `1h30m`, or Fortran's `1.0D-03`.
        (_, [b'0'..=b'9' | b'_', ..]) | (b"D" | b"d", [b'+' | b'-', b'0'..=b'9', ..]) => true,
        // An exponent without its digits, or a multiplier.
        (b"e" | b"E" | b"k" | b"K" | b"M" | b"B" | b"G" | b"T", _) => true,
        // What a shell or Python says of a program that died in the middle of this number.
        (b"Killed" | b"Terminated" | b"Aborted" | b"Segmentation" | b"Bus" | b"Traceback", _) => {
            true
        }
        // A hexadecimal number.
        ([b'x' | b'X', _, ..], _) => number == b"0",
        // A duration in two parts, such as `2m 13s`.
        (b"d" | b"h" | b"m" | b"min", [b' ', second_part @ ..]) => {
            let (digits, after_digits) = second_part.split_at(length(second_part));
            let (unit, _) = split_letters(after_digits);
            !digits.is_empty() && matches!(unit, b"h" | b"m" | b"min" | b"s")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_and_units_are_no_part_of_a_number() {
        let cases = "0.9.|0.9 0.9,|0.9 0.9...|0.9 91%|91 0.6+0.01|0.6 0.6±0.01|0.6 0.6+/-0.01|0.6 \
                     1.|1 1.e-05|1.e-05 -.5E+3]|-.5E+3 58ms/step|58 2.5it/s|2.5 12GB|12 3/s|3 \
                     5epochs|5 2x|2 2.5×|2.5 0.5:|0.5 007|007 0.5.Saving|0.5 0.5，|0.5 \
                     1e-999|1e-999 0.5*|0.5 3-step=4|3";
        for (text, number) in cases.split(' ').filter_map(|case| case.split_once('|')) {
            assert_eq!(read(text.as_bytes()), Ok(number.as_bytes()), "{text}");
        }
        for text in ["0.5 - 3s", "0.5 / acc", "0.5, 3", "0.5 ± 0.1", "0.5 * best", "0.5m 3 of 4"] {
            assert_eq!(read(text.as_bytes()), Ok(&b"0.5"[..]), "{text}");
        }
    }

    #[test]
    fn digits_that_are_part_of_something_else_are_refused() {
        let cases = "0:00:12|1.2.3|1,234|0,95|1_000|1'000|1\u{202f}000|2026-03-04|9812/10000|\
                     45 / 50|0xff|3fa9c2|224x224|1h30m|2m 13s|1.0D-03|1e|1e-|1.e|1.5k|7B|1.2M|\
                     10^-5|2**10|3 * 1e-4|1.5 × 10⁻⁵|10²|0.12…|-1.#IND|1..5|0.32.ckpt|1e5.2|\
                     10.0.0.1";
        for text in cases.split('|') {
            assert_eq!(read(text.as_bytes()), Err(NoValue::NotWhole), "{text}");
        }
    }

    #[test]
    fn nothing_but_a_finite_number_is_a_value() {
        let texts = ["nan", "-NaN,", "+Inf", "-Infinity}", "-1e999", &"9".repeat(400)];
        use NonFinite::{Infinity, Nan, NegativeInfinity};
        let kinds = [Nan, Nan, Infinity, NegativeInfinity, NegativeInfinity, Infinity];
        for (text, kind) in texts.into_iter().zip(kinds) {
            assert_eq!(read(text.as_bytes()), Err(NoValue::NotFinite(kind)), "{text}");
        }
        for text in ["", "-", ".", "e5", "-.e5", "Nonesuch", "info", "--1", "−0.5", "٣"] {
            assert_eq!(read(text.as_bytes()), Err(NoValue::Text), "{text}");
        }
    }
}
