//! Reads a number as Python prints it: bare, in quotes, or in a wrapper such as `tensor(0.5)`.

use regex::bytes::regex;

use crate::bytes::{count_leading, skip_blanks};
use crate::number::{self, NoValue};

/// How PyTorch, MONAI, TensorFlow, JAX and NumPy print a scalar.
const WRAPPERS: [&str; 7] =
    ["tensor", "metatensor", "Tensor", "tf.Tensor", "Array", "DeviceArray", "array"];
/// How NumPy's number types begin, as in `np.float64(0.5)`.
const NUMPY_PREFIXES: [&str; 3] = ["np.float", "np.int", "np.uint"];
/// No wrapper's opening parenthesis comes later than this.
const MAX_WRAPPER_BYTES: usize = 16;

/// The number that `text` begins with, without its quotes or wrapper.
pub fn read(text: &[u8]) -> Result<&[u8], NoValue> {
    if let [quote @ (b'"' | b'\''), after_quote @ ..] = text {
        let quoted = up_to_closing_quote(after_quote, *quote).ok_or(NoValue::Text)?;
        return match wrapper_arguments(quoted) {
            Some(arguments) => only_number(arguments),
            None => number::read_alone(quoted),
        };
    }
    match wrapper_arguments(text) {
        Some(arguments) => only_number(arguments),
        None if is_duration_in_words(text) => Err(NoValue::NotWhole),
        None => number::read(text).or_else(|reason| grouped(text).ok_or(reason)),
    }
}

/// True for `1 minute and 42 seconds` or `2 days, 3:04:05`, whose first number is only a part.
fn is_duration_in_words(text: &[u8]) -> bool {
    let unit = skip_blanks(&text[count_leading(text, |it| matches!(it, b'0'..=b'9' | b'.'))..]);
    let may_be_unit = unit.first().is_some_and(|letter| b"dDhHmM".contains(letter));
    unit.len() < text.len() && may_be_unit && regex!(
        r"(?i-u)^(day|h|hr|hour|min|minute)s?,? (and )?(\d+:\d\d:|[\d.]+ ?(h|hr|hour|m|min|minute|s|sec|second)s?([^/\w]|$))"
    ).is_match(unit)
}

/// A number such as `2,359,296`, with its commas. One comma alone could mark decimals.
fn grouped(text: &[u8]) -> Option<&[u8]> {
    let (number, rest) = text.split_at(number::grouped_length(text)?);
    let has_two_commas = number.iter().filter(|byte| **byte == b',').count() > 1;
    (has_two_commas && !matches!(rest, [b',', b'0'..=b'9', ..])).then_some(number)
}

/// The number in `[17.5]` or `[17.]`, as NumPy prints an array of one. `[3]` is as a rule an index.
pub fn in_array(text: &[u8]) -> Option<&[u8]> {
    let inside = text.strip_prefix(b"[")?.trim_ascii_start();
    let number = number::read(inside).ok()?;
    let (has_point, rest) = match &inside[number.len()..] {
        [b'.', rest @ ..] => (true, rest),
        rest => (!number::is_only_digits(number), rest),
    };
    (has_point && rest.starts_with(b"]")).then_some(number)
}

/// The text before the next `quote`, if that is in the same line.
fn up_to_closing_quote(text: &[u8], quote: u8) -> Option<&[u8]> {
    let end = memchr::memchr3(quote, b'\n', b'\r', text)?;
    (text[end] == quote).then(|| &text[..end])
}

/// What follows the opening parenthesis, if `text` begins with a wrapper.
fn wrapper_arguments(text: &[u8]) -> Option<&[u8]> {
    if !text.first()?.is_ascii_alphabetic() {
        return None;
    }
    let parenthesis = text.iter().take(MAX_WRAPPER_BYTES).position(|byte| *byte == b'(')?;
    let word = &text[..parenthesis];
    let is_wrapper = NUMPY_PREFIXES.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
        || WRAPPERS.iter().any(|wrapper| word == wrapper.as_bytes());
    is_wrapper.then(|| &text[parenthesis + 1..])
}

/// The number in `0.42)`, `1., device=…)` or `[0.42])`, but never the first of several.
fn only_number(arguments: &[u8]) -> Result<&[u8], NoValue> {
    let depth = count_leading(arguments, |byte| *byte == b'[');
    let number = number::read(&arguments[depth..])?;
    let rest = &arguments[depth + number.len()..];
    let rest = rest.strip_prefix(b".").unwrap_or(rest);
    if count_leading(rest, |byte| *byte == b']') < depth {
        return Err(NoValue::NotWhole);
    }
    match &rest[depth..] {
        // The wrapper ends, or a keyword argument follows.
        [b')', ..] | [b',', b' ', b'a'..=b'z', ..] | [b',', b'a'..=b'z', ..] => Ok(number),
        _ => Err(NoValue::NotWhole),
    }
}
