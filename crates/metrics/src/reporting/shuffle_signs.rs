//! What the text of a line shows of a shuffle.

use trialtap_core::text::without_digits;

use crate::bytes::{count_digits, digit_runs};

/// One bit for each letter but the `e` of an exponent.
pub fn letters_of(text: &[u8]) -> u64 {
    let letters = text.iter().filter(|byte| byte.is_ascii_alphabetic() && **byte != b'e');
    letters.fold(0, |bits, letter| bits | 1 << (letter % 64))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty() && *word != "e")
}

/// A line's first word. Of `rankrankrank`, that is `rank`.
pub fn opening_of(text: &str) -> &str {
    let word = words(text).next().unwrap_or_default();
    let mut starts = (3..word.len()).filter_map(|length| word.get(..length));
    starts.find(|start| word.split(start).all(str::is_empty)).unwrap_or(word)
}

pub fn repeats_opening(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let opening = opening_of(&text);
    // The items of a list have the same words too.
    opening.len() > 1 && !text.contains("}, {") && text.matches(opening).count() > 1
}

/// True for a line that begins with a bare count. The first thing that another writer prints can
/// then run into a value, and leave no word as a sign.
pub fn opens_with_count(text: &[u8]) -> bool {
    let (count, rest) = text.split_at(count_digits(text));
    !count.is_empty() && matches!(rest, [b' ' | b'\t' | b',' | b';', ..] | [b':', b' ', ..])
}

/// True if the gaps of a line are all alike, with none at its ends. A shuffle that has glued two of
/// a `print`'s arguments together has left their separator elsewhere.
pub fn is_tidy(text: &str) -> bool {
    let is_gap = |c: char| " \t,;".contains(c);
    let gaps = Vec::from_iter(text.split(|c| !is_gap(c)).filter(|gap| !gap.is_empty()));
    text.trim_matches(is_gap) == text && gaps.iter().all(|gap| *gap == gaps[0])
}

/// True for a line with `1.23451.3456`, with `rankrank` at its start, or with a count and then all of
/// its words twice. A version or a date has fewer digits between its points.
pub fn is_plainly_two(text: &str) -> bool {
    let is_two_numbers = |number: &str| {
        matches!(Vec::from_iter(number.split('.').map(str::len))[..], [(1..), (3..), (1..)])
    };
    let words = Vec::from_iter(words(text));
    let is_doubled = |it: &&str| (8..64).contains(&it.len()) && *it >= "a" && opening_of(it) != *it;
    let is_twice = |word: &&str| words.iter().filter(|other| *other == word).count() > 1;
    text.split(|c: char| !c.is_ascii_digit() && c != '.').any(is_two_numbers)
        || words.first().is_some_and(is_doubled)
        || (opens_with_count(text.as_bytes()) && !words.is_empty() && words.iter().all(is_twice))
}

/// True if `line` is `other` with more of the same words, or with a number too many. `has_misfit`
/// tells whether one of them is a row that doesn't fit its table.
pub fn has_surplus(line: &str, other: &str, has_misfit: bool) -> bool {
    let (all, mut own_words) = (String::from_iter(words(line)), Vec::from_iter(words(other)));
    let letters = own_words.concat().len();
    if all.len() < letters || (all.len() == letters && !opens_with_count(line.as_bytes())) {
        return false;
    }
    own_words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let is_mark = |c: &char| c.is_ascii_punctuation() && !"-.".contains(*c);
    let is_of_same_words = line.chars().filter(is_mark).all(|mark| other.contains(mark))
        && own_words.iter().all(|word| all.contains(word))
        && own_words.iter().fold(all.clone(), |rest, word| rest.replace(word, "")).is_empty();
    let numbers = |text: &str| {
        digit_runs(text.as_bytes()).filter(|at| !text[..*at].ends_with(['.', '-'])).count()
    };
    let cells = |text: &str| -> usize {
        text.split([',', ';', '\t']).map(|cell| cell.split_whitespace().count().max(1)).sum()
    };
    let (count, lacks_count) = (count_digits(line.as_bytes()), !opens_with_count(other.as_bytes()));
    // The count that `other` lacks has run into a number of `line`.
    let has_its_count = lacks_count
        && line.len() - count > other.len()
        && without_digits(line) == without_digits(other);
    let is_row = has_misfit && other.trim_end_matches('.').contains('.');
    match all.len() - letters {
        _ if !is_of_same_words => false,
        0 if letters == 0 => has_its_count || (is_row && cells(line) > cells(other) + 1),
        0 => has_its_count || numbers(line) > numbers(other) + usize::from(lacks_count),
        // Two whole reports in one line have twice the words and twice the numbers.
        _ => numbers(line) * letters != numbers(other) * all.len() || all.len() % letters != 0,
    }
}
