//! Finds the number that a name stands for in a line that no layout reads.

use std::ops::Range;

use crate::bytes::{is_in_word, skip_blanks};
use crate::lines::progress_bars::is_bar_after_label;
use crate::number;
use crate::vocabulary::is_among;

/// A number that is further than this from a name is not its value.
const MAX_DISTANCE_BYTES: usize = 80;
/// Words that may stand between a name and its value, as in `the loss is 0.5`.
const LINKING_WORDS: [&str; 5] = ["is", "was", "of", "reached", "tensor"];
/// These begin a remark that ends with a colon, as in `Accuracy at step 990: 0.96`.
const PREPOSITIONS: [&str; 7] = ["at", "on", "of", "for", "after", "in", "over"];

/// Where the value is in the text after a name, if only one number can be meant: the first one that
/// nothing but marks or a linking word lead to, or the one after a remark's colon.
pub fn value_after(text: &[u8]) -> Option<Range<usize>> {
    let words =
        |text| <[u8]>::split(text, |it| !it.is_ascii_alphabetic()).filter(|it| !it.is_empty());
    let is_remark = skip_blanks(text).starts_with(b"(")
        || words(text).next().is_some_and(|first| is_among(&PREPOSITIONS, first));
    let colon = text.iter().position(|byte| *byte == b':').filter(|_| is_remark);
    let from = colon.unwrap_or(0);
    let start =
        (from + 1..text.len().min(MAX_DISTANCE_BYTES)).find(|at| begins_number(text, *at))?;
    let (between, from_number) = (&text[from..start], &text[start..]);
    let length = number::read(from_number)
        .map_or_else(|_| number::grouped_length(from_number), |it| Some(it.len()))?;
    let (number, rest) = from_number.split_at(length);
    // A count with more after it may be a batch's size, a step or a bar's share.
    let has_rival = match (number::is_only_digits(number), skip_blanks(rest)) {
        (true, next) => {
            !matches!(next, [] | [b'%' | b',' | b'|' | b'.', ..]) || between.contains(&b'[')
        }
        (false, [b'o', b'r', b' ', next @ ..] | [b't', b'o', b' ', next @ ..] | next) => {
            number::length(next) > 0
        }
    };
    let is_linked = words(between).all(|word| is_among(&LINKING_WORDS, word));
    (is_linked && !has_rival && !is_bar_after_label(from_number)).then_some(start..start + length)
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
