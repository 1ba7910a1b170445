//! Measures how alike two metric names are.

/// Names that are less alike than this have nothing to do with each other.
const MIN_LIKENESS: f64 = 0.6;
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
    let normalized = |name: &str| String::from_utf8_lossy(&normalize(name.as_bytes())).into_owned();
    let wanted = normalized(wanted);
    let found = normalized(found);
    let spelling = strsim::normalized_damerau_levenshtein(&wanted, &found);
    let score = match (has_all_words(&found, &wanted), has_all_words(&wanted, &found)) {
        (true, true) => 0.9 + spelling / 10.0,
        (true, false) | (false, true) => MIN_LIKENESS + spelling / 5.0,
        (false, false) => spelling,
    };
    (score >= MIN_LIKENESS).then_some((score * 100.0) as u8)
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
