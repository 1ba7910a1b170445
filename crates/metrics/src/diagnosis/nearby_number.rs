//! Finds the number that a name stands for in a line that no layout reads.

use std::ops::Range;

use crate::bytes::{count_digits, is_in_word, skip_blanks, trim_blanks_at_end};
use crate::layouts::parts::wrapped_number::without_last_wrapper;
use crate::lines::progress_bars::is_bar_after_label;
use crate::number;

/// Words that may stand between a name and its value, as in `the loss is 0.5`.
const LINKING_WORDS: [&str; 5] = ["is", "was", "of", "at", "reached"];
/// These begin a remark that ends with a colon, as in `Accuracy at step 990: 0.96`.
const PREPOSITIONS: [&str; 7] = ["at", "on", "of", "for", "after", "in", "over"];
/// A number that is further than this from a name is not its value.
const MAX_DISTANCE_BYTES: usize = 80;

/// Where the value is in the text after a name. `None` if no number there is clearly that value.
pub fn value_after(text: &[u8]) -> Option<Range<usize>> {
    let starts = (1..text.len().min(MAX_DISTANCE_BYTES)).filter(|at| begins_number(text, *at));
    for start in starts {
        let (between, from_number) = text.split_at(start);
        let between = without_last_wrapper(between);
        if is_bar_after_label(from_number) {
            return None;
        }
        let count = |brackets: &[u8]| between.iter().filter(|byte| brackets.contains(byte)).count();
        let is_in_brackets = count(b"[") > count(b"]")
            || between.iter().rfind(|byte| b"()".contains(byte)) == Some(&b'(');
        if is_in_brackets && between.iter().any(u8::is_ascii_alphabetic) {
            continue;
        }
        let is_not_letter = |byte: &u8| !byte.is_ascii_alphabetic();
        let words: Vec<_> = between.split(is_not_letter).filter(|word| !word.is_empty()).collect();
        let is_among =
            |known: &[&str], word: &[u8]| known.iter().any(|known| word == known.as_bytes());
        let is_count = number::is_only_digits(&from_number[..number::length(from_number)]);
        let is_remark = matches!(skip_blanks(between), [b'(' | b')' | b'[' | b'@', ..])
            || words.first().is_some_and(|first| is_among(&PREPOSITIONS, first));
        let is_value = if is_remark {
            let ends_remark = matches!(
                trim_blanks_at_end(between),
                [.., b':' | b'=' | b'>'] | [.., b' ', b'i', b's']
            );
            ends_remark
                || (!is_count && matches!(words[..], [only] if is_among(&LINKING_WORDS, only)))
        } else {
            // In `the loss 3 epochs ago`, the number counts something else.
            let counts_next_word = is_count
                && matches!(&from_number[count_digits(from_number)..], [b' ', b'a'..=b'z', ..]);
            let is_linked =
                words.is_empty() || matches!(words[..], [only] if is_among(&LINKING_WORDS, only));
            if !is_linked
                || (counts_next_word && !between.contains(&b':') && !between.contains(&b'='))
            {
                return None;
            }
            true
        };
        if is_value {
            let value = readable_part(from_number)?;
            return Some(start + value.start..start + value.end);
        }
    }
    None
}

/// True if a number begins at `at`, and not in the middle of a name such as `mAP50-95`.
fn begins_number(text: &[u8], at: usize) -> bool {
    let is_inside = match &text[..at] {
        [.., last, b'-' | b'+'] => is_in_word(last) || number::length(&text[at - 1..]) > 0,
        [b'-' | b'+'] => true,
        [.., last] => is_in_word(last) || *last == b'.',
        [] => false,
    };
    !is_inside && number::length(&text[at..]) > 0
}

/// The part of the number that `text` begins with that a filter can capture: a plain one, one in
/// groups of digits, or the share that follows `9848/10000`, as `(98%)` or `= 0.98`.
fn readable_part(text: &[u8]) -> Option<Range<usize>> {
    if let Ok(number) = number::read(text) {
        return Some(0..number.len());
    }
    if let Some(length) = number::grouped_length(text) {
        return Some(0..length);
    }
    let count = count_digits(text);
    let after_slash = text[count..].strip_prefix(b"/")?;
    let after_total = skip_blanks(&after_slash[count_digits(after_slash)..]);
    if let [b'(' | b'=', rest @ ..] = after_total {
        let start = text.len() - skip_blanks(rest).len();
        let end = start + number::length(&text[start..]);
        if end > start && (after_total[0] == b'=' || text[end..].starts_with(b"%")) {
            return Some(start..end);
        }
    }
    Some(0..count)
}
