//! Notices that the word before a name makes two series of it, as in
//! `train acc: 0.9, val acc: 0.6`.
//!
//! A series is known here by its qualified name: the name with that word.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::bytes::count_trailing;
use crate::observations::Intake;
use crate::vocabulary;

/// Only so many names of a line are remembered, which bounds the time that a long line takes.
const MAX_NAMES: usize = 32;
const MAX_WORD_BYTES: usize = 64;

/// The earlier names of the current line. Within a line, any two words tell series apart.
#[derive(Default)]
pub struct NamesInLine {
    names: Vec<Range<usize>>,
    last_value_end: usize,
}

/// The words that a name has had in earlier lines. A word such as `INFO` or `final` doesn't count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenQualifiers {
    /// The first word, with the mark that joined it to the name.
    first: Option<String>,
    /// The name has come with no word.
    bare: bool,
}

impl NamesInLine {
    pub fn next_line(&mut self) {
        self.names.clear();
        self.last_value_end = 0;
    }

    /// Takes a name that stands at `at` in `line`, and whose value ends at `value_end`.
    #[inline]
    pub fn note(
        &mut self,
        line: &[u8],
        name: &str,
        at: Range<usize>,
        value_end: usize,
        seen: &mut SeenQualifiers,
        intake: &mut Intake,
    ) {
        // A word that touches the last value is the end of that value, as in `1.e5` or `3ms`.
        let qualifier = qualifier_before(line, at.start)
            .filter(|word| at.start - word.len() > self.last_value_end || self.names.is_empty());
        match qualifier {
            Some(qualifier) => {
                let first_in_line = self
                    .names
                    .iter()
                    .find(|earlier| line[earlier.start..earlier.end] == *name.as_bytes());
                if let Some(first) = first_in_line {
                    note_mix(
                        name,
                        qualifier_before(line, first.start).unwrap_or(""),
                        qualifier,
                        intake,
                    );
                }
                seen.note_word(name, qualifier, intake);
            }
            None if seen.bare => {}
            None => seen.note_bare(name, intake),
        }
        if self.names.len() < MAX_NAMES {
            self.names.push(at);
        }
        self.last_value_end = value_end;
    }
}

impl SeenQualifiers {
    fn note_word(&mut self, name: &str, qualifier: &str, intake: &mut Intake) {
        if vocabulary::is_neutral(word_of(qualifier)) {
            return;
        }
        match &self.first {
            Some(first) => note_mix(name, first, qualifier, intake),
            None => self.first = Some(qualifier.to_owned()),
        }
        if self.bare && vocabulary::is_qualifier(word_of(qualifier)) {
            note_mix(name, "", qualifier, intake);
        }
    }

    fn note_bare(&mut self, name: &str, intake: &mut Intake) {
        self.bare = true;
        if let Some(first) =
            self.first.as_ref().filter(|first| vocabulary::is_qualifier(word_of(first)))
        {
            note_mix(name, first, "", intake);
        }
    }
}

fn note_mix(name: &str, first: &str, second: &str, intake: &mut Intake) {
    if !first.eq_ignore_ascii_case(second) && !intake.is_mixed(name) {
        intake.note_series(name, &format!("{first}{name}"));
        intake.note_series(name, &format!("{second}{name}"));
    }
}

/// A qualifier without its mark.
fn word_of(qualifier: &str) -> &[u8] {
    &qualifier.as_bytes()[..qualifier.len() - 1]
}

/// The word before the name at `start`, with the mark that joins the two.
#[inline]
fn qualifier_before(line: &[u8], start: usize) -> Option<&str> {
    let [before @ .., b' ' | b'/' | b'.'] = &line[..start] else { return None };
    let searched = &before[before.len().saturating_sub(MAX_WORD_BYTES)..];
    let word_bytes =
        count_trailing(searched, |byte| byte.is_ascii_alphanumeric() || b"_-'".contains(byte));
    let word_start = before.len() - word_bytes;
    // In `model=resnet loss=1`, the word is another name's value.
    if !before.get(word_start)?.is_ascii_alphabetic() || before[..word_start].ends_with(b"=") {
        return None;
    }
    str::from_utf8(&line[word_start..start]).ok()
}
