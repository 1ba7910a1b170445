//! A count of what a line is made of. It rules most lines out as a row or a header in one pass.

use super::header::MAX_HEADER_BYTES;
use crate::metrics::layouts::parts::steps::StepUnit;

#[derive(Default)]
pub struct LineCensus {
    bytes: usize,
    words: usize,
    /// How many of the words begin as a number does.
    numbers: usize,
    /// The line has `=` or `: `.
    pub has_pair: bool,
    /// Something other than one blank stands between two words.
    pub has_separator: bool,
    pub has_step_word: bool,
}

impl LineCensus {
    pub fn of(line: &[u8]) -> Self {
        let is_gap = |byte: &u8| matches!(byte, b' ' | b'\t' | b',' | b';' | b'|' | b'"' | 0x80..);
        let mut census = Self { bytes: line.len(), ..Self::default() };
        let mut at = 0;
        while at < line.len() {
            let gap_start = at;
            while line.get(at).is_some_and(is_gap) {
                at += 1;
            }
            census.has_separator |= census.words > 0 && &line[gap_start..at] != b" ";
            let start = at;
            while let Some(byte) = line.get(at).filter(|byte| !is_gap(byte)) {
                census.has_pair |= *byte == b'=';
                at += 1;
            }
            census.add_word(&line[start..at], at < line.len());
        }
        census
    }

    #[inline]
    fn add_word(&mut self, word: &[u8], has_more: bool) {
        match word {
            [] => return,
            [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9' | b'.', ..] => self.numbers += 1,
            b"nan" | b"NaN" | b"inf" => self.numbers += 1,
            [.., b':'] => self.has_pair |= has_more,
            _ if self.has_step_word => {}
            _ => self.has_step_word = StepUnit::of_column(word).is_some(),
        }
        self.words += 1;
    }

    pub fn has_number(&self) -> bool {
        self.numbers > 0
    }

    /// True if a third of the words are numbers, as in most rows.
    pub fn is_rich_in_numbers(&self) -> bool {
        self.has_number() && self.numbers * 3 >= self.words
    }

    /// A name may end in a number, as `DataLoader 0` does, but only where wider gaps part the
    /// cells.
    pub fn could_be_header(&self, is_only_csv: bool) -> bool {
        let is_plain = !self.has_pair
            && (self.numbers == 0 || (self.has_separator && self.numbers * 2 < self.words));
        self.bytes <= MAX_HEADER_BYTES && (is_plain || is_only_csv)
    }
}
