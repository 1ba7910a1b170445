//! The outline of a line, and the signs in it that several writers have shared that line.
//!
//! The ranks of one program print the same words. So a line that two have shared has some of those
//! words twice, and a later line lacks them.

use serde::{Deserialize, Serialize};

use crate::metrics::bytes::{
    count_digits, count_leading, is_blank, skip_blanks, trim_blanks_at_end,
};
use crate::metrics::number;

/// Only so much of a line is outlined.
const MAX_OUTLINED_BYTES: usize = 4096;

/// How a line begins.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LineStart {
    /// With a bare count, such as a rank. The first thing that another writer prints can then run
    /// into a value, and leave no word as a sign.
    Count,
    /// With the one blank that `print` puts after its first argument.
    OneBlank,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LineSketch {
    /// A checksum of the line without its digits.
    pub shape: u32,
    /// One bit for each distinct word.
    vocabulary: u64,
    pub has_only_repeated_words: bool,
    words: u32,
    pub start: LineStart,
    /// The first word comes again, and not as the next item of a list.
    pub restarts: bool,
    /// Where it does, it touches the number before it, as in `loss=1.2loss=1.5`.
    pub is_glued: bool,
    /// The layouts found one name twice.
    pub repeats_name: bool,
    /// A second number follows a value, as in `loss: 0 1.1`.
    pub has_number_after_value: bool,
}

impl LineSketch {
    pub fn of(line: &[u8]) -> Self {
        let line = &line[..line.len().min(MAX_OUTLINED_BYTES)];
        let mut sketch = Self {
            shape: 0,
            vocabulary: 0,
            has_only_repeated_words: false,
            words: 0,
            start: LineStart::of(line),
            restarts: false,
            is_glued: false,
            repeats_name: false,
            has_number_after_value: false,
        };
        let mut repeated_words = 0;
        let mut first_word = None;
        let mut at = 0;
        while let Some(byte) = line.get(at) {
            let rest = &line[at..];
            if is_in_word(byte) {
                let word = &rest[..count_leading(rest, is_in_word)];
                let checksum = word.iter().fold(0, |sum, byte| mix(sum, u32::from(*byte)));
                let bit = 1 << (checksum >> 26);
                repeated_words |= sketch.vocabulary & bit;
                sketch.vocabulary |= bit;
                sketch.words += 1;
                sketch.shape = mix(sketch.shape, checksum);
                let with_next_byte = &rest[..rest.len().min(word.len() + 1)];
                match first_word {
                    None if word.len() > 1 => first_word = Some((word, with_next_byte)),
                    Some((first, first_with_next))
                        if first == word && !ends_list_item(&line[..at]) =>
                    {
                        sketch.restarts = true;
                        sketch.is_glued |=
                            first_with_next == with_next_byte && ends_with_number(&line[..at]);
                    }
                    _ => {}
                }
                at += word.len();
            } else if let length @ 1.. = number::length(rest) {
                sketch.shape = mix(sketch.shape, u32::from(b'0'));
                at += length;
            } else {
                sketch.shape = mix(sketch.shape, u32::from(*byte));
                at += count_leading(rest, is_blank).max(1);
            }
        }
        sketch.has_only_repeated_words = repeated_words == sketch.vocabulary;
        sketch
    }

    /// True if this line has the words of `other`, and some of them twice.
    pub fn has_surplus_over(&self, other: &Self) -> bool {
        self.restarts
            && self.vocabulary == other.vocabulary
            && self.vocabulary.count_ones() >= 2
            && self.words > other.words
    }

    /// True if `later` is what was left of a line whose start is in this one.
    pub fn is_completed_by(&self, later: &Self) -> bool {
        if later.words == 0 {
            return self.restarts && self.has_only_repeated_words && self.repeats_name;
        }
        let lacks_count = match later.start {
            LineStart::Count => false,
            LineStart::OneBlank => true,
            LineStart::Other => self.has_number_after_value,
        };
        self.start == LineStart::Count
            && lacks_count
            && (self.vocabulary, self.words) == (later.vocabulary, later.words)
    }
}

impl LineStart {
    #[inline]
    pub fn of(line: &[u8]) -> Self {
        let text = skip_blanks(line);
        match text.split_at(count_digits(text)) {
            ([_, ..], [b' ' | b'\t', ..]) => Self::Count,
            _ if line.len() - text.len() == 1 => Self::OneBlank,
            _ => Self::Other,
        }
    }
}

/// A quick test for a long line. False if its sketch would certainly not have `restarts`.
pub fn may_restart(line: &[u8]) -> bool {
    let line = &line[..line.len().min(MAX_OUTLINED_BYTES)];
    let Some(word) = line.split(|byte| !is_in_word(byte)).find(|word| word.len() > 1) else {
        return false;
    };
    memchr::memmem::find_iter(line, word).nth(1).is_some()
}

/// How many digits a number has on each side of its point. A digit from another writer changes that.
pub fn digit_layout(value: &str) -> u32 {
    /// Floats that are printed in full vary in length anyway.
    const MAX_COUNTED_DECIMALS: usize = 10;
    let digits = value.trim_start_matches(['+', '-']).as_bytes();
    let whole = count_digits(digits);
    let decimals = digits.get(whole + 1..).map_or(0, count_digits).min(MAX_COUNTED_DECIMALS);
    mix(mix(0, whole as u32), decimals as u32)
}

/// One step of a checksum that is the same in every process, so that it can be saved.
pub fn mix(sum: u32, next: u32) -> u32 {
    (sum.rotate_left(5) ^ next).wrapping_mul(0x9e37_79b9)
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphabetic() || *byte == b'_'
}

fn ends_list_item(text: &[u8]) -> bool {
    let is_opening = |byte: &u8| is_blank(byte) || b"{[('\"".contains(byte);
    matches!(text.iter().rfind(|byte| !is_opening(byte)), Some(b',' | b';' | b'|' | b'/'))
        || trim_blanks_at_end(text).ends_with(b" -")
}

/// True if `text` ends with a number that is no part of a word, as `top5` is.
fn ends_with_number(text: &[u8]) -> bool {
    text.last().is_some_and(u8::is_ascii_digit)
        && !text
            .iter()
            .rfind(|byte| !byte.is_ascii_digit())
            .is_some_and(|byte| is_in_word(byte) || *byte == b'@')
}
