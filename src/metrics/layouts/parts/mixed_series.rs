//! Notices that one name stands for two series, as in `train accuracy: 0.9, val accuracy: 0.6`.
//!
//! A series is known here by its qualified name: the name with the word before it.

use std::ops::Range;

use super::pair::NameValuePair;
use crate::metrics::bytes::count_trailing;
use crate::metrics::observations::Intake;

/// Only so many names of a line are remembered, which bounds the time that a long line takes.
const MAX_NAMES: usize = 32;
const MAX_WORD_BYTES: usize = 64;
/// Within a line, any two words tell series apart. Across lines only these do, since a word such as
/// `INFO` or `final` names no other series.
const DATA_SPLITS: [&str; 8] =
    ["train", "training", "val", "valid", "validation", "dev", "eval", "test"];

/// Is shown each pair that has a value, and tells the intake which series its name stands for.
#[derive(Default)]
pub struct MixedSeriesCheck {
    /// Where the earlier names of the current line are.
    names: Vec<Range<usize>>,
    last_value_end: usize,
}

impl MixedSeriesCheck {
    pub fn next_line(&mut self) {
        self.names.clear();
    }

    #[inline]
    pub fn note(&mut self, block: &[u8], pair: &NameValuePair, intake: &mut Intake) {
        if let Some(series) = qualified_name(block, &pair.name) {
            let name = &block[pair.name.clone()];
            // A word this close to the last value is the end of that value, as in `1.e5`.
            let is_own_word = pair.name.start > self.last_value_end + 2;
            if is_own_word
                && let Some(first_series) = self.first_series_in_line(block, name)
                && first_series != series
            {
                note_series(name, first_series, intake);
                note_series(name, series, intake);
            }
            let word = &series[..series.len() - name.len() - 1];
            if DATA_SPLITS.iter().any(|split| word.eq_ignore_ascii_case(split.as_bytes())) {
                note_series(name, series, intake);
            }
        }
        if self.names.len() < MAX_NAMES {
            self.names.push(pair.name.clone());
        }
        self.last_value_end = pair.span.end;
    }

    /// The series that `name` stood for when it first came in this line.
    fn first_series_in_line<'a>(&self, block: &'a [u8], name: &'a [u8]) -> Option<&'a [u8]> {
        let first = self.names.iter().find(|earlier| block[earlier.start..earlier.end] == *name)?;
        Some(qualified_name(block, first).unwrap_or(name))
    }
}

fn note_series(name: &[u8], series: &[u8], intake: &mut Intake) {
    if let (Ok(name), Ok(series)) = (str::from_utf8(name), str::from_utf8(series)) {
        intake.note_series(name, series);
    }
}

/// The name with the word before it, if there is one.
fn qualified_name<'a>(block: &'a [u8], name: &Range<usize>) -> Option<&'a [u8]> {
    let [before @ .., b' ' | b'/' | b'.'] = &block[..name.start] else { return None };
    let searched = &before[before.len().saturating_sub(MAX_WORD_BYTES)..];
    let word_bytes =
        count_trailing(searched, |byte| byte.is_ascii_alphanumeric() || b"_-'".contains(byte));
    let word_start = before.len() - word_bytes;
    before.get(word_start)?.is_ascii_alphabetic().then(|| &block[word_start..name.end])
}
