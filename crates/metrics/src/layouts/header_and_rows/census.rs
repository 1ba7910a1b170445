//! A count of what a line is made of. It rules most lines out as a row or a header in one pass.
//!
//! With no list of names, every line comes here. So the count is made on masks of 64 bytes.

use super::header::{MAX_HEADER_BYTES, MAX_NAME_WORDS};
use crate::byte_window::{ByteWindow, first_bytes, positions};
use crate::bytes::{count_leading, count_trailing};
use crate::layouts::parts::steps::StepUnit;

/// With the bytes beyond ASCII, these stand between words.
const GAP_BYTES: &[u8; 6] = b" \t,;|\"";

#[derive(Debug, Default, PartialEq)]
pub struct LineCensus {
    bytes: usize,
    words: usize,
    /// How many of the words begin as a number does.
    numbers: usize,
    /// How many words come before the first separator. All of them if there is none.
    leading_words: usize,
    /// The line has `=` or `: `.
    pub has_pair: bool,
    /// Something other than one blank stands between two words.
    pub has_separator: bool,
}

impl LineCensus {
    pub fn of(line: &[u8]) -> Self {
        let mut census = Self { bytes: line.len(), ..Self::default() };
        let text = &line[count_leading(line, is_gap)..];
        for start in (0..text.len()).step_by(ByteWindow::BYTES) {
            let words = WordMasks::at(text, start);
            let window = &words.window;
            if !census.has_separator {
                census.leading_words += words.count_before_separator();
                census.has_separator = words.separators != 0;
            }
            census.words += words.starts.count_ones() as usize;
            census.numbers += words.starts_with_digit().count_ones() as usize;
            let other_starts = positions(words.starts & window.any_of(b"-+.nNi"));
            census.numbers += other_starts.filter(|at| is_number(&text[start + at..])).count();
            if !census.has_pair {
                let mut signs = positions(window.any_of(b"=:"));
                census.has_pair = signs.any(|at| is_sign_of_pair(text, start + at));
            }
        }
        census
    }

    pub fn has_number(&self) -> bool {
        self.numbers > 0
    }

    /// True if a third of the words are numbers, as in most rows.
    pub fn is_rich_in_numbers(&self) -> bool {
        self.has_number() && self.numbers * 3 >= self.words
    }

    /// A name may end in a number, as `DataLoader 0` does, but only where wider gaps part the
    /// cells, and where the first cell is no sentence.
    pub fn could_be_header(&self, is_only_csv: bool) -> bool {
        let has_cells = self.has_separator && self.leading_words <= MAX_NAME_WORDS;
        let is_plain =
            !self.has_pair && (self.numbers == 0 || (has_cells && self.numbers * 2 < self.words));
        self.bytes <= MAX_HEADER_BYTES && (is_plain || is_only_csv)
    }
}

/// Where the words are in one window of a text that begins with a word.
struct WordMasks {
    window: ByteWindow,
    starts: u64,
    /// The bytes between words, other than single blanks.
    separators: u64,
}

impl WordMasks {
    #[inline(always)]
    fn at(text: &[u8], start: usize) -> Self {
        let window = ByteWindow::at_start_of(&text[start..]);
        let gaps = window.any_of(GAP_BYTES) | window.beyond_ascii();
        let after_gaps = gaps << 1 | u64::from(text[..start].last().is_none_or(is_gap));
        let starts = after_gaps & !gaps & first_bytes(text.len() - start);
        let separators = gaps & (after_gaps | !window.any_of(b" "));
        Self { window, starts, separators }
    }

    #[inline(always)]
    fn count_before_separator(&self) -> usize {
        (self.starts & first_bytes(self.separators.trailing_zeros() as usize)).count_ones() as usize
    }

    #[inline(always)]
    fn starts_with_digit(&self) -> u64 {
        self.starts & self.window.within(b'0'..=b'9')
    }
}

/// True if the line's first bytes show a sentence with a number in it, which is no header. Most
/// lines of a log are such, and need no census.
#[inline]
pub fn is_prose(line: &[u8]) -> bool {
    let words = WordMasks::at(&line[count_leading(line, is_gap)..], 0);
    words.starts_with_digit() != 0 && words.count_before_separator() > MAX_NAME_WORDS
}

/// True if a word of the line can name a column of steps.
pub fn has_step_word(line: &[u8]) -> bool {
    line.split(is_gap).any(|word| StepUnit::of_column(word).is_some())
}

fn is_gap(byte: &u8) -> bool {
    GAP_BYTES.contains(byte) || !byte.is_ascii()
}

/// True if the word that `text` begins with begins as a number does, or stands for one.
#[inline]
fn is_number(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9' | b'.', ..] => true,
        [b'n', b'a', b'n', rest @ ..]
        | [b'N', b'a', b'N', rest @ ..]
        | [b'i', b'n', b'f', rest @ ..] => rest.first().is_none_or(is_gap),
        _ => false,
    }
}

/// True if the byte at `at` is `=`, or a colon that ends a name and not the line.
fn is_sign_of_pair(text: &[u8], at: usize) -> bool {
    let word_start = || at - count_trailing(&text[..at], |byte| !is_gap(byte));
    text[at] == b'=' || (text.get(at + 1).is_some_and(is_gap) && !is_number(&text[word_start()..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The same census, made word by word.
    fn plain_census(line: &[u8]) -> LineCensus {
        let text = &line[count_leading(line, is_gap)..];
        let words = |text| <[u8]>::split(text, is_gap).filter(|word| !word.is_empty());
        let is_separator =
            |at: &usize| is_gap(&text[*at]) && (text[*at] != b' ' || is_gap(&text[at - 1]));
        let first_separator = (0..text.len()).find(is_separator);
        let mut followed_words = text.split(is_gap).rev().skip(1);
        LineCensus {
            bytes: line.len(),
            words: words(text).count(),
            numbers: words(text).filter(|word| is_number(word)).count(),
            leading_words: words(&text[..first_separator.unwrap_or(text.len())]).count(),
            has_pair: text.contains(&b'=')
                || followed_words.any(|word| word.ends_with(b":") && !is_number(word)),
            has_separator: first_separator.is_some(),
        }
    }

    proptest! {
        #[test]
        fn the_masks_give_what_a_walk_over_the_words_gives(
            line in "((loss|nan|inf|-|\\.|7|\0){1,3} ){0,24}(loss|nan|NaN|inf|[-+.7 \t,;|\":é]){0,60}=?",
        ) {
            let census = LineCensus::of(line.as_bytes());
            prop_assert!(!(is_prose(line.as_bytes()) && census.could_be_header(false)));
            prop_assert_eq!(census, plain_census(line.as_bytes()));
        }
    }
}
