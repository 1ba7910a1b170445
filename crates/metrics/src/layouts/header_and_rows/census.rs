//! A count of what a line is made of. It rules most lines out as a row or a header.

use super::header::{MAX_HEADER_BYTES, MAX_NAME_WORDS};
use crate::layouts::parts::steps::StepUnit;

#[derive(Clone, Copy)]
pub struct LineCensus {
    bytes: usize,
    words: usize,
    /// How many of the words begin as a number does.
    pub numbers: usize,
    /// How many words come before the first separator. All of them if there is none.
    leading_words: usize,
    /// The line has `=`, or a colon that ends a name and not the line.
    pub has_pair: bool,
    /// Something other than one blank stands between two words.
    pub has_separator: bool,
}

impl LineCensus {
    pub fn of(line: &[u8]) -> Self {
        let (mut words, mut numbers, mut has_pair, mut leading_words) = (0, 0, false, None);
        for piece in line.split_inclusive(is_gap) {
            let gap = piece.last().filter(|last| is_gap(last));
            let word = &piece[..piece.len() - usize::from(gap.is_some())];
            words += usize::from(!word.is_empty());
            numbers += usize::from(is_number(word));
            has_pair |= gap.is_some() && word.ends_with(b":") && !is_number(word);
            if words > 0 && gap.is_some_and(|gap| *gap != b' ' || word.is_empty()) {
                leading_words.get_or_insert(words);
            }
        }
        let (has_pair, has_separator) = (has_pair || line.contains(&b'='), leading_words.is_some());
        let leading_words = leading_words.unwrap_or(words);
        Self { bytes: line.len(), words, numbers, leading_words, has_pair, has_separator }
    }

    /// True if a third of the words are numbers, as in most rows.
    pub fn is_rich_in_numbers(&self) -> bool {
        self.numbers > 0 && self.numbers * 3 >= self.words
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

/// True if a word of the line can name a column of steps.
pub fn has_step_word(line: &[u8]) -> bool {
    line.split(is_gap).any(|word| StepUnit::of_column(word).is_some())
}

fn is_gap(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b',' | b';' | b'|' | b'"' | 0x80..)
}

/// True if a word begins as a number does, or stands for one.
fn is_number(word: &[u8]) -> bool {
    matches!(word, [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9' | b'.', ..])
        || matches!(word, b"nan" | b"NaN" | b"inf")
}
