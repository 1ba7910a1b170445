//! The outline of a line, and the signs in it that several writers have shared that line.
//!
//! The ranks of one program print the same words. So a line that two have shared has some of those
//! words twice, perhaps with no blank between them, and a later line lacks them.

use std::collections::HashSet;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::bytes::{count_digits, is_blank, skip_blanks, trim_blanks_at_end};

/// Only so much of a line is outlined.
const MAX_OUTLINED_BYTES: usize = 512;
const MAX_SHAPE_BYTES: usize = 192;

/// How a line begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum LineStart {
    /// With a bare count, such as a rank. The first thing that another writer prints can then run
    /// into a value, and leave no word as a sign.
    Count,
    /// With the one blank that `print` puts after its first argument.
    OneBlank,
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum RowFit {
    Fits,
    /// It fits, and has a form that the rows before it didn't have.
    IsUnusual,
    Misfit,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LineSketch {
    /// The start of the line.
    pub text: String,
    /// A checksum of that text without its digits.
    pub shape: u32,
    /// One bit for each letter that the text has. It rules most comparisons out.
    letters: u64,
    /// The same for its marks, such as `:` and `,`.
    marks: u64,
    pub start: LineStart,
    /// The first word comes again, and not as the next item of a list.
    pub restarts: bool,
    /// Where it does, it touches itself or a number: `rankrank`, `loss=1.2loss=1.5`.
    pub is_glued: bool,
    /// The layouts found one name twice.
    pub repeats_name: bool,
    /// A second number follows a value, as in `loss: 0 1.1`.
    pub has_number_after_value: bool,
    /// The line is a row of a table, or stands where one should and doesn't fit.
    pub row: Option<RowFit>,
}

impl LineSketch {
    pub fn of(line: &[u8]) -> Self {
        let text =
            String::from_utf8_lossy(&line[..line.len().min(MAX_OUTLINED_BYTES)]).into_owned();
        let letters =
            words(text.as_bytes()).flatten().fold(0, |bits, letter| bits | 1 << (letter & 0x3f));
        let marks = text.bytes().filter(is_mark).fold(0, |bits, mark| bits | 1 << (mark & 0x3f));
        Self {
            text,
            letters,
            marks,
            shape: shape_of(line),
            start: start_of(line),
            ..Self::default()
        }
    }

    /// Sets `restarts` and `is_glued`. It needs `repeats_name`.
    pub fn look_for_restart(&mut self) {
        let line = self.text.as_bytes();
        let Some(word) = words(line).find(|word| word.len() > 1) else { return };
        let is_repetition =
            |length: usize| word.chunks(length).all(|piece| piece == &word[..length]);
        // A run of one letter, or a word such as `gogo`, repeats no word.
        self.is_glued = (1..=word.len() / 2).find(|length| is_repetition(*length)) > Some(2);
        self.restarts = self.is_glued;
        let mut places = memmem::find_iter(line, word);
        let next_byte = |at: usize| line.get(at + word.len());
        let after_first = places.next().and_then(next_byte);
        for at in places.filter(|at| !ends_list_item(&line[..*at])) {
            // In `loss=loss,` the word is there in another role.
            let has_same_role = next_byte(at).is_none_or(|next| Some(next) == after_first);
            let is_glued_to_next = |next: Option<&u8>| next.is_some_and(u8::is_ascii_alphanumeric);
            self.restarts |=
                has_same_role || is_glued_to_next(next_byte(at)) || is_glued_to_next(after_first);
            // In `loss: 0.7Epoch 3 finished`, one writer has only left out a line end.
            let has_no_new_word =
                || words(&line[at..]).all(|word| memmem::find(&line[..at], word).is_some());
            self.is_glued |= has_same_role
                && ends_with_number(&line[..at])
                && (self.repeats_name || has_no_new_word());
        }
    }

    /// True if this line has nothing but words of `other`.
    pub fn is_made_of(&self, other: &Self) -> bool {
        self.split_into_words_of(other).is_some()
    }

    /// True if this line is all the words of `other`, and the first of them once more at least.
    pub fn has_surplus_over(&self, other: &Self) -> bool {
        let could_have =
            self.restarts && (self.letters, self.marks) == (other.letters, other.marks);
        let Some(own) = could_have.then(|| self.split_into_words_of(other)).flatten() else {
            return false;
        };
        let others: Vec<_> = words(other.text.as_bytes()).collect();
        let count = |words: &[&[u8]], word: &[u8]| words.iter().filter(|one| **one == word).count();
        let Some(first) = others.iter().find(|word| word.len() > 1) else { return false };
        // With only one word, `top1=5 top5=9` would be a surplus over `top1=5`.
        others.iter().any(|word| word != first)
            && count(&own, first) > count(&others, first)
            && others.iter().all(|word| count(&own, word) >= count(&others, word))
    }

    /// True if `later` is what was left of a line whose start is in this one.
    pub fn is_completed_by(&self, later: &Self) -> bool {
        if let Some(fit) = self.row {
            return self.is_row_completed_by(fit, later);
        }
        let is_in_number = |byte: u8| byte.is_ascii_digit() || b" .e-".contains(&byte);
        let has_no_words = later.text.bytes().all(is_in_number);
        let lacks_start = match later.start {
            _ if has_no_words => {
                self.restarts && (self.repeats_name || !later.text.trim().is_empty())
            }
            LineStart::OneBlank => self.restarts || self.start == LineStart::Count,
            LineStart::Count => {
                self.restarts && self.start != LineStart::Count && later.text.starts_with(' ')
            }
            LineStart::Other => {
                self.start == LineStart::Count
                    && (self.has_number_after_value || self.text.ends_with(' '))
            }
        };
        let ends_as_line = later
            .text
            .trim_end()
            .bytes()
            .last()
            .is_none_or(|last| last.is_ascii_digit() || last == b':');
        if !lacks_start || !ends_as_line || self.shape == later.shape {
            return false;
        }
        // Together they are several whole lines, so each word's letters come that many times.
        let mut counts = [0_u32; 128];
        for letter in words(self.text.as_bytes()).chain(words(later.text.as_bytes())).flatten() {
            counts[usize::from(*letter)] += 1;
        }
        for mark in self.text.bytes().chain(later.text.bytes()).filter(is_mark) {
            counts[usize::from(mark)] += 1;
        }
        let is_so_many_lines = |lines: u32| counts.iter().all(|count| count % lines == 0);
        self.letters != 0 && [2, 3, 5, 7].into_iter().any(is_so_many_lines)
    }

    /// Rows have no words to go by. A mix shows as an odd row, and then one that lacks its count.
    fn is_row_completed_by(&self, fit: RowFit, later: &Self) -> bool {
        let text = later.text.trim_start().as_bytes();
        let begins_with_count =
            count_digits(text) > 0 && text.get(count_digits(text)) != Some(&b'.');
        let lacks_count = self.start == LineStart::Count
            && !begins_with_count
            && text.iter().any(u8::is_ascii_digit)
            && !later.has_words();
        let is_odd = fit != RowFit::Fits || self.joined_numbers() > 0;
        let is_same_but_for_count =
            || shape_of(format!("0{}", later.text).as_bytes()) == self.shape;
        lacks_count && (is_same_but_for_count() || (is_odd && later.row != Some(RowFit::Fits)))
    }

    /// How often two numbers have run together, as in `1.26870.5` or `00.5`.
    pub fn joined_numbers(&self) -> usize {
        let numbers = self.text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers
            .filter(|number| number.matches('.').count() > 1 || number.starts_with("00."))
            .count()
    }

    pub fn has_words(&self) -> bool {
        self.letters != 0
    }

    pub fn has_only_letters_of(&self, other: &Self) -> bool {
        self.letters & !other.letters == 0
    }

    /// True if some three letters come twice, as they do in any line with a word twice.
    pub fn repeats_letters(&self) -> bool {
        let mut seen = HashSet::new();
        !words(self.text.as_bytes())
            .flat_map(|word| word.windows(3))
            .all(|letters| seen.insert(letters))
    }

    /// This line's letters as a row of the words of `other`. `None` if they are not that.
    fn split_into_words_of<'a>(&self, other: &'a Self) -> Option<Vec<&'a [u8]>> {
        if !self.has_only_letters_of(other) {
            return None;
        }
        let known: Vec<_> = words(other.text.as_bytes()).collect();
        let mut own = Vec::new();
        for mut letters in words(self.text.as_bytes()) {
            while !letters.is_empty() {
                let word = known
                    .iter()
                    .filter(|word| letters.starts_with(word))
                    .max_by_key(|word| word.len())?;
                own.push(*word);
                letters = &letters[word.len()..];
            }
        }
        Some(own)
    }
}

/// A checksum of a line in which any number is like another, and so is any run of blanks.
#[inline]
pub fn shape_of(line: &[u8]) -> u32 {
    let mut shape = 0_u64;
    let mut previous = 0;
    let mut hashed = 0;
    for byte in line {
        let is_in_number = byte.is_ascii_digit()
            | matches!(byte, b'.' | b'-' | b'+')
            | ((*byte == b'e') & (previous == b'0'));
        let class = if is_in_number {
            b'0'
        } else if is_blank(byte) {
            b' '
        } else {
            *byte
        };
        // With `&` and `|` there is no branch on the text, which would often be mispredicted.
        let is_repeat = (class == previous) & ((class == b'0') | (class == b' '));
        shape = if is_repeat { shape } else { shape.rotate_left(7) ^ u64::from(class) };
        hashed += usize::from(!is_repeat);
        previous = class;
        // The limit counts what was hashed, so that it doesn't move with the numbers' lengths.
        if hashed == MAX_SHAPE_BYTES {
            break;
        }
    }
    mix(mix(0, (shape >> 32) as u32), shape as u32)
}

#[inline]
pub fn start_of(line: &[u8]) -> LineStart {
    let text = skip_blanks(line);
    match text.split_at(count_digits(text)) {
        ([_, ..], [b' ' | b'\t' | b',' | b';', ..]) => LineStart::Count,
        _ if line.len() - text.len() == 1 => LineStart::OneBlank,
        _ => LineStart::Other,
    }
}

/// How many digits a number has on each side of its point. A digit from another writer changes
/// that.
pub fn digit_layout(value: &str) -> u32 {
    /// Floats that are printed in full vary in length anyway.
    const MAX_COUNTED_DECIMALS: usize = 10;
    let digits = value.trim_start_matches(['+', '-']).as_bytes();
    let whole = count_digits(digits);
    let decimals = digits.get(whole + 1..).map_or(0, count_digits).min(MAX_COUNTED_DECIMALS);
    mix(mix(0, whole as u32), decimals as u32)
}

/// One step of a checksum that is the same in every process, so that it can be saved.
pub fn mix(sum: u32, next: u32) -> u32 {
    (sum.rotate_left(5) ^ next).wrapping_mul(0x9e37_79b9)
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphabetic() || *byte == b'_'
}

/// True for punctuation that is no part of a number or a word.
fn is_mark(byte: &u8) -> bool {
    byte.is_ascii_punctuation() && !b".-+_".contains(byte)
}

/// The runs of letters, but for the `e` of an exponent.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| !is_in_word(byte)).filter(|word| !matches!(word, [] | [b'e' | b'E']))
}

fn ends_list_item(text: &[u8]) -> bool {
    let is_opening = |byte: &u8| is_blank(byte) || b"{[('\"".contains(byte);
    matches!(text.iter().rfind(|byte| !is_opening(byte)), Some(b',' | b';' | b'|' | b'/'))
        || trim_blanks_at_end(text).ends_with(b" -")
}

/// True if `text` ends with a number that is no part of a word, as `top5` is.
fn ends_with_number(text: &[u8]) -> bool {
    let before_digits = text.iter().rfind(|byte| !byte.is_ascii_digit());
    text.last().is_some_and(u8::is_ascii_digit)
        && before_digits.is_none_or(|byte| b" .=:-+".contains(byte))
}
