//! Small steps through text that need not be valid UTF-8.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// How many bytes at the start of `text` pass the test.
pub fn count_leading(text: &[u8], test: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| test(byte)).count()
}

/// How many bytes at the end of `text` pass the test.
pub fn count_trailing(text: &[u8], test: impl Fn(&u8) -> bool) -> usize {
    text.iter().rev().take_while(|byte| test(byte)).count()
}

/// How many digits `text` begins with.
pub fn count_digits(text: &[u8]) -> usize {
    count_leading(text, u8::is_ascii_digit)
}

/// Where each run of digits in `text` begins.
pub fn digit_runs(text: &[u8]) -> impl Iterator<Item = usize> {
    let is_digit = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    (0..text.len()).filter(move |at| is_digit(*at) && !is_digit(at.wrapping_sub(1)))
}

pub fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// `\r` ends a line too, since a progress bar redraws itself with it.
pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// True for an ASCII letter, a digit or `_`.
pub fn is_in_word(byte: &u8) -> bool {
    // With `|` there is no branch on the kind of byte, which would often be mispredicted.
    byte.is_ascii_alphanumeric() | (*byte == b'_')
}

/// `text` without the spaces and tabs that it begins with.
pub fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[count_leading(text, is_blank)..]
}

/// The ASCII letters that `text` begins with, and the rest.
pub fn split_letters(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(count_leading(text, u8::is_ascii_alphabetic))
}

/// The character that `text` begins with, if its bytes are UTF-8.
pub fn first_char(text: &[u8]) -> Option<char> {
    let longest_character = &text[..text.len().min(4)];
    longest_character.utf8_chunks().next()?.valid().chars().next()
}

/// `text` without the spaces and tabs that it ends with.
pub fn trim_blanks_at_end(text: &[u8]) -> &[u8] {
    &text[..text.len() - count_trailing(text, is_blank)]
}

/// What comes before the ASCII letters that `text` ends with, and those letters.
pub fn split_last_letters(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.len() - count_trailing(text, u8::is_ascii_alphabetic))
}

/// The bytes of `text` that one `print` always writes the same: no blank and no part of a number.
pub fn wording(text: &[u8]) -> impl Iterator<Item = u8> {
    let is_in_number = |at: usize| match text[at] {
        b'e' => text[..at].last().is_some_and(u8::is_ascii_digit),
        byte => matches!(byte, b'0'..=b'9' | b' ' | b'-' | b'+' | b'.'),
    };
    (0..text.len()).filter(move |at| !is_in_number(*at)).map(|at| text[at])
}

/// Where `epoch` is in `text`, the last first. It searches forwards in windows from the end, since
/// a backward search is many times slower.
pub fn mentions_of_epoch(text: &[u8]) -> impl Iterator<Item = usize> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new("poch"));
    (0..text.len()).step_by(4096).rev().flat_map(|start| {
        let window = &text[start..text.len().min(start + 4096 + FINDER.needle().len() - 1)];
        Vec::from_iter(FINDER.find_iter(window).map(|at| start + at)).into_iter().rev()
    })
}

/// One step of a quick checksum, FNV-1a.
pub fn mix(sum: u32, part: impl Into<u32>) -> u32 {
    (sum ^ part.into()).wrapping_mul(0x0100_0193)
}

/// Where `part`, which is a slice of `text`, lies within it.
pub fn range_within(text: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
