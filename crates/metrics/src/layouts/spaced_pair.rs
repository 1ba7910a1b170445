//! A name, blanks and a number: `val loss 1.88,` or `* Acc@1 68.4 Acc@5 88.2`.
//!
//! Prose has that shape too, as in `the loss 3 epochs ago`. So the three must make up a field of
//! the line: no word of a sentence may come before them or after them.

use std::ops::Range;

use super::Layout;
use super::parts::names::{is_counter, is_in_name, whole_name_start};
use super::parts::{LineFinds, NameValuePair, wrapped_number};
use super::separated_pair::PairSyntax;
use crate::bytes::{
    count_digits, count_leading, count_trailing, is_blank, range_within, skip_blanks,
    split_last_letters, trim_blanks_at_end,
};
use crate::lines::TextLine;
use crate::number::{self, NoValue};
use crate::observations::WantedNames;
use crate::vocabulary::{Sense, Word, is_among};

/// The name of a field has at most so many words.
const MAX_NAME_WORDS: usize = 3;
/// A word this short after a number is taken for its unit.
const MAX_UNIT_BYTES: usize = 3;

pub struct SpacedPairLayout;

impl Layout for SpacedPairLayout {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        finds.add_pairs_of_given(|name| pair_at(line.bytes, name));
        if names.has_list() {
            return;
        }
        let line = line.bytes;
        let mut has_measure = false;
        for value_start in number_starts(line) {
            let Some(name) = name_before(line, value_start) else { continue };
            let is_given = |given: &Range<usize>| given.end == name.end;
            let (word, value) = (&line[name.clone()], &line[value_start..]);
            let senses = Word::of(word);
            // Prose is full of counts.
            let is_count = count_digits(value) == number::length(value).max(1);
            let is_no_name = senses.is_neutral()
                || (senses.is(Sense::LogLevel) && word[0] < b'a')
                || matches!(word, [b'a'..=b'z']);
            let is_prose = is_count && !has_measure && !senses.is(Sense::Measure);
            if is_prose || is_no_name || is_counter(word) {
                continue;
            }
            let whole = whole_name_start(line, name.start)..name.end;
            if !finds.given_names.iter().any(is_given)
                && let Some(pair) = pair_at(line, whole)
            {
                has_measure |= Word::within(&line[pair.name.clone()]).is(Sense::Measure);
                finds.add_pair(pair).is_spaced = true;
            }
        }
    }
}

/// Where a word begins with a digit, `nan` or `inf`, perhaps after a minus.
fn number_starts(line: &[u8]) -> impl Iterator<Item = usize> {
    (1..line.len()).filter(|at| {
        matches!(line[at - 1], b' ' | b'-')
            && (line[*at].is_ascii_digit()
                || matches!(line.get(*at..at + 3), Some(b"nan" | b"NaN" | b"inf")))
    })
}

/// The word that blanks part from the number at `value_start`, if it can end a metric's name.
fn name_before(line: &[u8], value_start: usize) -> Option<Range<usize>> {
    let before = &line[..value_start];
    let before = before.strip_suffix(b"-").unwrap_or(before).strip_suffix(b" ")?;
    let end = trim_blanks_at_end(before).len();
    let word = &line[end - count_trailing(&line[..end], is_in_name)..end];
    let is_word =
        word.first()?.is_ascii_alphabetic() && word[word.len() - 1].is_ascii_alphanumeric();
    is_word.then_some(end - word.len()..end)
}

fn pair_at(line: &[u8], name: Range<usize>) -> Option<NameValuePair> {
    let after_name = &line[name.end..];
    let value_text = skip_blanks(after_name);
    if value_text.len() == after_name.len() {
        return None;
    }
    let value = wrapped_number::read(value_text).map(|number| range_within(line, number));
    let rest_of_word = || &value_text[count_leading(value_text, |byte| !b" \t;|".contains(byte))..];
    let (end, ends_field) = match &value {
        Ok(value) if value_text[0].is_ascii_alphabetic() => (value.end, true),
        Ok(value) => {
            let is_count = number::is_only_digits(&line[value.clone()]);
            (value.end, is_end_of_field(&line[value.end..], is_count))
        }
        Err(NoValue::NotFinite(_)) => (name.end, is_end_of_field(rest_of_word(), false)),
        Err(NoValue::NotWhole) if number::has_comma(value_text) => {
            (name.end, is_end_of_field(rest_of_word(), false))
        }
        Err(_) => return None,
    };
    let is_field = ends_field && is_start_of_field(line, name.start, MAX_NAME_WORDS);
    is_field.then_some(NameValuePair { span: name.start..end, name, value })
}

/// True if a field can begin at `at`. Up to `qualifiers` words such as `val` may stand before it.
fn is_start_of_field(line: &[u8], at: usize, qualifiers: usize) -> bool {
    if PairSyntax::Auto.name_character_before(line, at).is_some() {
        return false;
    }
    let before = trim_blanks_at_end(&line[..at]);
    let gap = &line[before.len()..at];
    let last_word = &before[before.len() - count_trailing(before, |byte| !is_blank(byte))..];
    let (before_letters, letters) = split_last_letters(before);
    match before.last() {
        None => true,
        Some(b'(' | b'[' | b'{' | b',' | b';' | b'|' | b':' | b']' | b')' | b'*') => true,
        Some(_) if gap.is_empty() => false,
        Some(b'-' | b'>' | b'%' | b'0'..=b'9') => true,
        Some(_) if is_wide(gap) || number::begins(last_word) => true,
        Some(0x80..) => !String::from_utf8_lossy(last_word).ends_with(char::is_alphabetic),
        Some(_) if Word::of(letters).is(Sense::LogLevel) => letters[0].is_ascii_uppercase(),
        Some(_) => {
            let qualifies =
                Word::of(letters).is_qualifier() || is_among(&["final", "current"], letters);
            qualifies
                && qualifiers > 0
                && is_start_of_field(line, before_letters.len(), qualifiers - 1)
        }
    }
}

/// True if the number before `rest` ends its field. A count needs more proof than a number with a
/// fraction, since prose is full of counts.
fn is_end_of_field(rest: &[u8], is_count: bool) -> bool {
    let is_in_unit = |byte: &u8| byte.is_ascii_alphabetic() || b"%/".contains(byte);
    let rest = &rest[count_leading(rest, is_in_unit)..];
    let next = skip_blanks(rest);
    let gap = &rest[..rest.len() - next.len()];
    let word_bytes = count_leading(next, is_in_unit);
    match next {
        [] | [b'|' | b']' | b'}', ..] => true,
        [b',' | b';' | b'-', after @ ..] if is_count => {
            skip_blanks(after).is_empty() || begins_with_field(skip_blanks(after))
        }
        _ if is_count => !gap.is_empty() && begins_with_field(next),
        // Of a row of several numbers, none is the value. A count of samples may follow it.
        _ if number::length(next) > 0 && !gap.is_empty() => {
            is_wide(gap) && number::is_only_digits(next.trim_ascii())
        }
        [b'.'] | [b',' | b';' | b')' | b'(' | b'[' | b'-' | b'+' | b'%' | 0x80.., ..] => true,
        _ if gap.is_empty() => false,
        _ => {
            let is_unit = (1..=MAX_UNIT_BYTES).contains(&word_bytes)
                && matches!(skip_blanks(&next[word_bytes..]), [b',' | b';' | b'|', ..]);
            is_wide(gap) || is_unit || begins_with_field(next)
        }
    }
}

/// True if `text` begins with a short name and a number, as `val loss 1.88` and `lr=0.1` do.
fn begins_with_field(mut text: &[u8]) -> bool {
    for _ in 0..MAX_NAME_WORDS {
        if !text.first().is_some_and(u8::is_ascii_alphabetic) {
            return false;
        }
        text = &text[count_leading(text, |byte| !b" \t=:,".contains(byte))..];
        text = &text[count_leading(text, |byte| b" \t=:".contains(byte))..];
        if number::begins(text) {
            return true;
        }
    }
    false
}

fn is_wide(gap: &[u8]) -> bool {
    gap.len() >= 2 || gap == b"\t"
}
