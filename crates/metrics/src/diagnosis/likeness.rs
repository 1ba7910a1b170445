//! Measures how alike two metric names are, and finds a name in any of its spellings.

use std::ops::Range;

use crate::bytes::{is_in_word, range_within};

/// Names that are less alike than this have nothing to do with each other.
const MIN_LIKENESS: f64 = 0.6;
/// Two names with different words must be closer still, or `box_loss` would be near `cls_loss`.
const MIN_SPELLING_LIKENESS: f64 = 0.8;
/// A shorter start of a word doesn't count as its abbreviation.
const MIN_ABBREVIATION_BYTES: usize = 3;

/// Makes the usual ways to write one name equal: lower case, with `_` between words. Every byte
/// keeps its offset.
pub fn normalize(text: &[u8]) -> Vec<u8> {
    let normal = |byte: &u8| if b"_-./ ".contains(byte) { b'_' } else { byte.to_ascii_lowercase() };
    text.iter().map(normal).collect()
}

/// How alike two names are in per cent, if a person might have meant one by the other.
///
/// Names with the same words rank first, and then those where one has all the words of the other.
/// So `acc`, `val_acc` and `val_accuracy` are all near `accuracy`. Spelling decides within a rank.
pub fn likeness(wanted: &str, found: &str) -> Option<u8> {
    // Comparing spellings takes time in the product of the lengths.
    if found.len() > 4 * wanted.len() + 32 {
        return None;
    }
    let normalized = |name: &str| String::from_utf8_lossy(&normalize(name.as_bytes())).into_owned();
    let wanted = normalized(wanted);
    let found = normalized(found);
    let spelling = strsim::normalized_damerau_levenshtein(&wanted, &found);
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    // The last word says what is measured, so `box` is nothing like `box_loss`.
    let has_last_word = wanted.rsplit('_').next().is_some_and(|last| has_all_words(&found, last));
    let score = match (has_all_words(&found, &wanted), has_all_words(&wanted, &found)) {
        (true, true) => 0.9 + spelling / 10.0,
        (true, false) => MIN_LIKENESS + spelling / 5.0,
        (false, true) if has_last_word => MIN_LIKENESS + spelling / 5.0,
        (false, _) if spelling >= MIN_SPELLING_LIKENESS && digits(&wanted) == digits(&found) => {
            spelling
        }
        (false, _) => return None,
    };
    Some((score * 100.0) as u8)
}

/// Where `name` stands in `line` as a whole name, in any case and with any marks between its words.
pub fn mentions(line: &[u8], name: &str) -> Vec<Range<usize>> {
    let joins = |nearest: Option<&u8>, next: Option<&u8>| match nearest {
        Some(b'-' | b'.') => next.is_some_and(u8::is_ascii_alphanumeric),
        _ => nearest.is_some_and(|byte| is_in_word(byte) || b"/@".contains(byte)),
    };
    let is_whole = |at: &Range<usize>| {
        let (mut before, mut after) = (line[..at.start].iter().rev(), line[at.end..].iter());
        !joins(before.next(), before.next()) && !joins(after.next(), after.next())
    };
    let (line, name) = (normalize(line), normalize(name.as_bytes()));
    let places = memchr::memmem::find_iter(&line, &name).map(|start| start..start + name.len());
    places.filter(is_whole).collect()
}

/// The runs of the characters that names are made of.
pub fn words_of(line: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let words = line.split(|byte| !is_in_word(byte) && !b"./@-".contains(byte));
    words.filter(|word| !word.is_empty()).map(|word| range_within(line, word))
}

/// True if each word of `part` is in `whole`, perhaps abbreviated on either side.
fn has_all_words(whole: &str, part: &str) -> bool {
    part.split('_').all(|word| {
        whole.split('_').any(|other| abbreviates(word, other) || abbreviates(other, word))
    })
}

fn abbreviates(short: &str, long: &str) -> bool {
    short == long || (short.len() >= MIN_ABBREVIATION_BYTES && long.starts_with(short))
}
