//! Finds the words before a name that belong to it, as `learning` does in `learning rate: 3e-4`.

use super::steps::StepUnit;
use super::times::log_prefix_length;
use crate::bytes::{count_trailing, is_in_word, mix, split_last_letters, wording};
use crate::vocabulary::{self, Sense, Word};

/// With more words before it than this, a name is the end of a sentence.
const MAX_EARLIER_WORDS: usize = 4;

/// True for a byte of a word such as `valid_0's` or `ms/batch`.
pub fn is_in_name(byte: &u8) -> bool {
    is_in_word(byte) || matches!(byte, b'-' | b'.' | b'/' | b'@' | b'\'')
}

/// Where the whole name begins whose last word begins at `start`.
pub fn whole_name_start(line: &[u8], start: usize) -> usize {
    let (mut from, mut name_start) = (start, start);
    for _ in 0..=MAX_EARLIER_WORDS {
        let Some(word_start) = word_before(line, from) else { return name_start };
        let word = Word::of(&line[word_start..from - 1]);
        // `Test set loss` is one name, and `final loss` is not.
        if !word.is_neutral() {
            name_start = word_start;
        } else if !word.is(Sense::Joiner) && !word.is(Sense::DataKey) {
            return name_start;
        }
        from = word_start;
    }
    let qualifies = |at: &usize| Word::of(&line[*at..start - 1]).is_qualifier();
    word_before(line, start).filter(qualifies).unwrap_or(start)
}

/// Where the word begins that one blank parts from `at`, unless it is a part of another field.
fn word_before(line: &[u8], at: usize) -> Option<usize> {
    let text = line[..at].strip_suffix(b" ")?;
    let is_letter = |byte: &u8| is_in_name(byte) || !byte.is_ascii();
    let (before, word) = text.split_at(text.len() - count_trailing(text, is_letter));
    let first = *word.first()?;
    if !first.is_ascii_alphabetic() && !str::from_utf8(word).ok()?.chars().all(char::is_alphabetic)
    {
        return None;
    }
    let is_other_field = match before {
        [.., b'=' | b'"'] | [.., b'=', b' '] => true,
        [.., b'0'..=b'9', b' '] => word.contains(&b'/') || Word::of(word).is(Sense::Unit),
        [key @ .., b':', b' '] => has_text_value(split_last_letters(key).1),
        _ => false,
    };
    let is_word = !word.contains(&b'.') && !vocabulary::is_log_level(word);
    (is_word && !is_other_field).then_some(before.len())
}

/// A checksum of the words before a value, which stands for the `print` that wrote them.
pub fn statement_of(text: &[u8]) -> u32 {
    const MAX_READ_BYTES: usize = 200;
    let text = &text[log_prefix_length(text)..];
    wording(&text[..text.len().min(MAX_READ_BYTES)]).fold(0, mix)
}

/// True for a key such as `model` or `split`, whose value is a word.
pub fn has_text_value(key: &[u8]) -> bool {
    let word = Word::of(key);
    word.is(Sense::TextKey) || (word.is(Sense::DataKey) && key != b"set")
}

/// True for a name that is read as a count or a rank, whatever words come before it.
pub fn is_counter(word: &[u8]) -> bool {
    StepUnit::named(word).is_some() || Word::of(word).is(Sense::AboutProcess)
}
