//! Recognises text that looks like a name with a value, and is no metric.

use super::pair::NameValuePair;
use crate::bytes::{count_leading, is_in_word, is_line_end, skip_blanks, split_letters};
use crate::number;

/// Words that stand before a colon in an address, as in `cuda:0`.
const DEVICES_AND_HOSTS: [&str; 7] = ["cuda", "cpu", "gpu", "mps", "tpu", "xla", "localhost"];

/// True for the text round `loss = 0.5` in `    loss = 0.5 * mse`. Python shows such lines of
/// source in warnings and tracebacks.
#[inline]
pub fn is_source_code(before_name: &[u8], after_value: &[u8]) -> bool {
    continues_as_formula(after_value) && ends_with_indentation(before_name)
}

fn continues_as_formula(after_value: &[u8]) -> bool {
    let [b' ', b'*' | b'/' | b'+' | b'-', b' ', operand @ ..] = after_value else { return false };
    let (letters, _) = split_letters(operand);
    let after_word = &operand[count_leading(operand, is_in_word)..];
    // In `loss = 1 - acc = 2`, the dash only parts two pairs.
    let is_next_pair = matches!(skip_blanks(after_word), [b'=' | b':', ..]);
    operand.starts_with(b"(") || (!letters.is_empty() && !is_next_pair)
}

/// True if the last line of `text` is two or more spaces and nothing else.
fn ends_with_indentation(text: &[u8]) -> bool {
    text.ends_with(b"  ") && text.iter().rfind(|byte| **byte != b' ').is_none_or(is_line_end)
}

/// True for `cuda:0`, `train.py:12`, `10.0.0.1:80` or `INFO:root:3 files`. These are metrics only
/// if the user names them.
pub fn is_address(text: &[u8], pair: &NameValuePair) -> bool {
    let [b':', digits @ ..] = &text[pair.name.end..pair.span.end] else { return false };
    if pair.value.is_err() || !number::is_only_digits(digits) {
        return false;
    }
    let name = &text[pair.name.clone()];
    text[..pair.name.start].ends_with(b":")
        || name[0].is_ascii_digit()
        || name.iter().any(|byte| b"./".contains(byte))
        || DEVICES_AND_HOSTS.iter().any(|word| name.eq_ignore_ascii_case(word.as_bytes()))
}

/// True for `pid=41`, `ETA: 0s` or `eta: 9 days`, which are about the process and not the model.
/// These too are metrics only if the user names them. `eta=0.3` is a rate of learning.
pub fn is_about_process(text: &[u8], pair: &NameValuePair) -> bool {
    const TIME_UNITS: [&str; 9] = ["ms", "s", "sec", "m", "min", "h", "hours", "day", "days"];
    let name = &text[pair.name.clone()];
    let has_time_unit = || {
        let (unit, _) = split_letters(skip_blanks(&text[pair.span.end..]));
        TIME_UNITS.iter().any(|known| unit == known.as_bytes())
    };
    name.eq_ignore_ascii_case(b"pid") || (name.eq_ignore_ascii_case(b"eta") && has_time_unit())
}
