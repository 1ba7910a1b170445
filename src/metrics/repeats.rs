//! Finds a name that stands after different words, as in `train accuracy: 0.9, val accuracy: 0.6`.

use std::ops::Range;

use super::Intake;
use super::grammar::Pair;

const MAX_NAMES: usize = 32;
const MAX_WORD_BYTES: usize = 64;
/// Within a line any two words count. Across lines only these do, since `INFO` or `final` names no other series.
const SPLITS: [&str; 8] =
    ["train", "training", "val", "valid", "validation", "dev", "eval", "test"];

#[derive(Default)]
pub struct Repeats {
    /// Where the line's first names stand.
    names: Vec<Range<usize>>,
    last_value_end: usize,
}

impl Repeats {
    pub fn next_line(&mut self) {
        self.names.clear();
    }

    #[inline]
    pub fn note(&mut self, block: &[u8], pair: &Pair, intake: &mut Intake) {
        let name = pair.span.start..pair.span.start + pair.name.len();
        if let Some(series) = with_word(block, &name) {
            // Closer to the last value, the word is that value's end, as in `1.e5`.
            if name.start > self.last_value_end + 2
                && let Some(first) =
                    self.names.iter().find(|first| block[(*first).clone()] == *pair.name)
                && let first = with_word(block, first).unwrap_or(pair.name)
                && first != series
            {
                note_series(pair.name, first, intake);
                note_series(pair.name, series, intake);
            }
            let word = &series[..series.len() - name.len() - 1];
            if SPLITS.iter().any(|split| word.eq_ignore_ascii_case(split.as_bytes())) {
                note_series(pair.name, series, intake);
            }
        }
        if self.names.len() < MAX_NAMES {
            self.names.push(name);
        }
        self.last_value_end = pair.span.end;
    }
}

fn note_series(name: &[u8], series: &[u8], intake: &mut Intake) {
    if let (Ok(name), Ok(series)) = (str::from_utf8(name), str::from_utf8(series)) {
        intake.note_series(name, series);
    }
}

/// The name with the word before it, if there is one.
fn with_word<'a>(block: &'a [u8], name: &Range<usize>) -> Option<&'a [u8]> {
    let [before @ .., b' ' | b'/' | b'.'] = &block[..name.start] else { return None };
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-'".contains(byte);
    let word = &before
        [before.len() - before.iter().rev().take(MAX_WORD_BYTES).take_while(in_word).count()..];
    word.first()?.is_ascii_alphabetic().then(|| &block[before.len() - word.len()..name.end])
}
