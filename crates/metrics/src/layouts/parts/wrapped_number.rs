//! Reads a number as Python prints it: bare, in quotes, or in a wrapper such as `tensor(0.5)`.

use crate::bytes::{count_leading, count_trailing, is_in_word};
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
        None => number::read(text),
    }
}

/// `text` without the wrapper that it ends with, as `: tensor(` does.
pub fn without_last_wrapper(text: &[u8]) -> &[u8] {
    let start = text.len() - count_trailing(text, |byte| is_in_word(byte) || b".(".contains(byte));
    if wrapper_arguments(&text[start..]) == Some(b"") { &text[..start] } else { text }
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
