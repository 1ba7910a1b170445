//! The layout of `auto` and `katib`: a name, `=` or `:`, and a number, anywhere in a line.

use std::ops::Range;

use super::Layout;
use super::parts::names::{is_counter, whole_name_start};
use super::parts::times::log_prefix_length;
use super::parts::{LineFinds, NameValuePair, wrapped_number};
use crate::bytes::{
    count_leading, count_trailing, first_char, is_blank, is_in_word, is_line_end, range_within,
    skip_blanks, split_letters,
};
use crate::lines::TextLine;
use crate::lines::progress_bars::is_bar_after_label;
use crate::number::{self, NoValue};
use crate::observations::WantedNames;
use crate::vocabulary::{self, Sense, Word, is_among};

/// A name up to this length is found, so that the intake can report it as too long. A longer run of
/// name characters is data, such as Base64.
const MAX_FOUND_NAME_BYTES: usize = 4096;

/// Which names, separators and values make a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PairSyntax {
    /// `=` or `:`. Either side may be in quotes, and the number in a wrapper such as `tensor(…)`.
    Auto,
    /// Only `name=number`, with Katib's characters in the name.
    Katib,
}

impl PairSyntax {
    /// The first pair of any name at or after `from`. It searches for the separators, and then
    /// looks for a name before each.
    pub fn next_pair(self, text: &[u8], from: usize, names: &WantedNames) -> Option<NameValuePair> {
        memchr::memchr2_iter(b'=', b':', &text[from..]).find_map(|distance| {
            let separator = from + distance;
            let name_end = separator - count_trailing(&text[..separator], is_blank);
            if let Some(pair) = self.given_pair_ending_at(text, name_end, names) {
                return Some(pair);
            }
            let name = self.name_ending_at(text, name_end).filter(|name| name.start >= from)?;
            let is_metric = |pair: &_| {
                !is_address(text, pair) && (self == Self::Katib || !is_no_name(text, pair))
            };
            let mut pair = self.pair_at(text, name).filter(is_metric)?;
            if self == Self::Auto {
                pair.name = whole_name(text, pair.name, separator);
            }
            Some(pair)
        })
    }

    /// The pair of the longest name that the user gave and that ends at `end`. Such a name may hold
    /// any character but a control character, with which it could reach into the line before.
    fn given_pair_ending_at(
        self,
        text: &[u8],
        end: usize,
        names: &WantedNames,
    ) -> Option<NameValuePair> {
        names
            .given()
            .filter(|name| text[..end].ends_with(name.as_bytes()))
            .filter(|name| !name.contains(char::is_control))
            .filter_map(|name| self.pair_at(text, end - name.len()..end))
            .max_by_key(|pair| pair.name.len())
    }

    /// The pair that `name` begins, if it is a whole name and a separator follows.
    pub fn pair_at(self, text: &[u8], name: Range<usize>) -> Option<NameValuePair> {
        let before = &text[..name.start];
        let mut after_name = &text[name.end..];
        if let (Self::Auto, [quote @ (b'"' | b'\''), after_quote @ ..]) = (self, after_name) {
            if !before.ends_with(&[*quote]) {
                return None;
            }
            after_name = after_quote;
        } else if self == Self::Auto && before.ends_with(b"(") {
            // A short name after a long one, as in `mean average precision (mAP) = 0.7`.
            after_name = after_name.strip_prefix(b")").unwrap_or(after_name);
        }
        let (separator, value_text) = match (skip_blanks(after_name), self) {
            ([b'=', rest @ ..], _) => (b'=', skip_blanks(rest)),
            ([b':', rest @ ..], Self::Auto) => (b':', skip_blanks(rest)),
            _ => return None,
        };
        let ends_longer_name = self.name_character_before(text, name.start).is_some();
        if ends_longer_name || (separator == b':' && is_bar_after_label(value_text)) {
            return None;
        }

        let number = match self {
            // In JSON, a list of one is a history that will grow.
            Self::Auto if before.ends_with(b"\"") => wrapped_number::read(value_text),
            Self::Auto => wrapped_number::read(value_text)
                .or_else(|reason| wrapped_number::in_array(value_text).ok_or(reason)),
            Self::Katib => number::read(value_text),
        };
        let mut value = number.map(|number| range_within(text, number));
        let end = value.as_ref().map_or(text.len() - value_text.len(), |value| value.end);
        // As in Python's `{loss:.4f}`.
        let is_format = matches!(after_name, [b':', b'.' | b'0'..=b'9', ..])
            && matches!(&text[end..], [b'f' | b'd' | b'g' | b'%', b'}', ..]);
        if is_format || (separator == b'=' && is_source_code(before, &text[end..])) {
            value = Err(NoValue::Text);
        }
        Some(NameValuePair { span: name.start..end, name, value })
    }

    /// The length in bytes of the character before `at`, if it can be part of a name.
    pub fn name_character_before(self, text: &[u8], at: usize) -> Option<usize> {
        match (self, *text[..at].last()?) {
            (_, b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' | b'-') => Some(1),
            // Dots that fill a line, as in `END .....C=0.1`.
            (Self::Auto, b'.') if text[..at].ends_with(b"..") => None,
            (Self::Auto, b'/') if ends_with_count(&text[..at - 1]) => None,
            (Self::Katib, b'|') | (Self::Auto, b'.' | b'/' | b'@') => Some(1),
            (Self::Auto, 0x80..) => (2..=at.min(4)).find(|length| {
                first_char(&text[at - length..at]).is_some_and(|character| {
                    character.len_utf8() == *length && character.is_alphanumeric()
                })
            }),
            _ => None,
        }
    }

    /// The name that ends at `end`: all that is in quotes, or else a run of name characters. It
    /// must have a letter.
    fn name_ending_at(self, text: &[u8], end: usize) -> Option<Range<usize>> {
        let earliest = end.saturating_sub(MAX_FOUND_NAME_BYTES);
        let name = if let (Self::Auto, Some(quote @ (b'"' | b'\''))) = (self, text[..end].last()) {
            let closing_quote = end - 1;
            let opening_quote = earliest + memchr::memrchr(*quote, &text[earliest..closing_quote])?;
            opening_quote + 1..closing_quote
        } else if self == Self::Auto && text[..end].ends_with(b")") {
            let opening = earliest + memchr::memrchr(b'(', &text[earliest..end])?;
            let is_in_name = |byte: &u8| is_in_word(byte) || b"./@-".contains(byte);
            Some(opening + 1..end - 1).filter(|name| text[name.clone()].iter().all(is_in_name))?
        } else {
            let mut start = end - count_trailing(&text[earliest..end], is_in_word);
            while start > earliest
                && let Some(length) = self.name_character_before(text, start)
            {
                start -= length;
            }
            start..end
        };
        let word = str::from_utf8(&text[name.clone()]).ok()?;
        (word.contains(char::is_alphabetic) && !word.contains(char::is_control)).then_some(name)
    }
}

/// A name with the words before it that belong to it. `separator` is where `=` or `:` stands.
fn whole_name(text: &[u8], last: Range<usize>, separator: usize) -> Range<usize> {
    if text[last.end] == b')' {
        let opening = last.start - 1 - usize::from(text[..last.start].ends_with(b" ("));
        let word = PairSyntax::Auto.name_ending_at(text, opening);
        return word.map_or(last.clone(), |word| whole_name_start(text, word.start)..last.end + 1);
    }
    let start = whole_name_start(text, last.start);
    // In `INFO trainer loss=0.5`, the words before the first tight pair are as a rule a message.
    let is_message = || {
        let is_tight = text[separator] == b'=' && separator == last.end;
        let mut words = text[start..last.start - 1].split(is_blank);
        let before = &text[log_prefix_length(text).min(start)..start];
        let follows_field =
            matches!(before.trim_ascii_end(), [.., b',' | b'|' | b';' | b'0'..=b'9']);
        is_tight && !follows_field && !words.all(|word| Word::of(word).is_qualifier())
    };
    let is_count = || is_counter(&text[last.clone()]) && !text[..last.start].ends_with(b"per ");
    if start == last.start || is_count() || is_message() { last } else { start..last.end }
}

/// True if `text` ends with a value such as that of `epoch=0`. A slash after it parts two pairs.
fn ends_with_count(text: &[u8]) -> bool {
    let digits = count_trailing(text, u8::is_ascii_digit);
    digits > 0 && text[..text.len() - digits].ends_with(b"=")
}

impl Layout for PairSyntax {
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds) {
        if names.has_list() {
            return finds.add_pairs_of_given(|name| self.pair_at(line.bytes, name));
        }
        let mut from = 0;
        while let Some(pair) = self.next_pair(line.bytes, from, names) {
            from = pair.span.end;
            finds.add_pair(pair);
        }
    }
}

/// Words that stand before a colon in an address, as in `cuda:0`.
const DEVICES_AND_HOSTS: [&str; 7] = ["cuda", "cpu", "gpu", "mps", "tpu", "xla", "localhost"];

/// True for the text round `loss = 0.5` in `    loss = 0.5 * mse`. Python shows such lines of
/// source in warnings and tracebacks.
fn is_source_code(before_name: &[u8], after_value: &[u8]) -> bool {
    continues_as_formula(after_value) && ends_with_indentation(before_name)
}

fn continues_as_formula(after_value: &[u8]) -> bool {
    let [b' ', b'*' | b'/' | b'+' | b'-', b' ', operand @ ..] = after_value else { return false };
    let (letters, _) = split_letters(operand);
    let after_word = &operand[count_leading(operand, is_in_word)..];
    // In `loss = 1 - acc = 2`, the dash only parts two pairs.
    let is_next_pair = matches!(skip_blanks(after_word), [b'=' | b':', ..]);
    operand.starts_with(b"(") || (!letters.is_empty() && !is_next_pair)
}

/// True if the last line of `text` is two or more spaces and nothing else.
fn ends_with_indentation(text: &[u8]) -> bool {
    text.ends_with(b"  ") && text.iter().rfind(|byte| **byte != b' ').is_none_or(is_line_end)
}

/// True for `cuda:0`, `train.py:12`, `10.0.0.1:80` or `INFO:root:3 files`. These are metrics only
/// if the user names them.
fn is_address(text: &[u8], pair: &NameValuePair) -> bool {
    let [b':', digits @ ..] = &text[pair.name.end..pair.span.end] else { return false };
    if pair.value.is_err() || !number::is_only_digits(digits) {
        return false;
    }
    let name = &text[pair.name.clone()];
    let around = (text[..pair.name.start].last(), text.get(pair.span.end));
    matches!(around, (Some(b':'), _) | (Some(b'('), Some(b')')))
        || name[0].is_ascii_digit()
        || name.iter().any(|byte| b"./".contains(byte))
        || is_among(&DEVICES_AND_HOSTS, name)
}

/// True for what only looks like a pair: `ETA: 0s`, `Train: 4 [100/390]`, `110.08s : 8158`, `set to: 3`,
/// `IoU: 0.4 0.7 0.2`. These too are metrics only if the user names them. `eta=0.3` is a learning rate.
fn is_no_name(text: &[u8], pair: &NameValuePair) -> bool {
    let (name, after) = (&text[pair.name.clone()], &text[pair.span.end..]);
    let (number, rest) = name.split_at(number::length(name));
    let is_unit = |text| Word::of(split_letters(text).0).is(Sense::Unit);
    let is_fraction = |word: &&[u8]| word.contains(&b'.') && number::length(word) == word.len();
    let words = after.split(is_blank).filter(|word| !word.is_empty());
    words.take(2).filter(is_fraction).count() == 2
        || vocabulary::is_log_level(name)
        || name.starts_with(b"/")
        || (name.eq_ignore_ascii_case(b"eta") && is_unit(skip_blanks(after)))
        || (after.starts_with(b" [") && Word::of(name).phase().is_some())
        || (name[0].is_ascii_digit() && (number.contains(&b'.') || is_unit(rest)))
        || (name.len() == 2
            && text[..pair.name.start].ends_with(b" ")
            && Word::of(name).is(Sense::Joiner))
}
