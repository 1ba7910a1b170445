//! A number and then a name that the user gave, as a field of their own:
//! `1.39 avg loss, 0.01 rate`.
//!
//! No filter can read this shape, since a filter's first group is the name.

use std::ops::Range;

use super::Layout;
use super::parts::{LineFinds, NameValuePair};
use crate::bytes::{count_trailing, is_blank, skip_blanks, split_last_letters, trim_blanks_at_end};
use crate::lines::TextLine;
use crate::number::{self, NoValue};
use crate::observations::WantedNames;
use crate::vocabulary::Word;

pub struct NumberFirstLayout;

impl Layout for NumberFirstLayout {
    fn read_line(&mut self, line: &TextLine, _names: &WantedNames, finds: &mut LineFinds) {
        finds.add_pairs_of_given(|name| pair_at(line.bytes, name));
    }
}

fn pair_at(line: &[u8], name: Range<usize>) -> Option<NameValuePair> {
    let is_last_of_several = || line[..name.start].contains(&b',');
    match skip_blanks(&line[name.end..]) {
        [b',', ..] => {}
        [] if is_last_of_several() => {}
        _ => return None,
    }
    let mut before = line[..name.start].strip_suffix(b" ")?;
    if let (before_word, word) = split_last_letters(before)
        && Word::of(word).is_qualifier()
    {
        before = before_word.strip_suffix(b" ")?;
    }
    let span = before.len() - count_trailing(before, |byte| !is_blank(byte))..before.len();
    if !matches!(trim_blanks_at_end(&line[..span.start]), [] | [.., b',']) {
        return None;
    }
    // A count before a word is far more often prose than a report.
    let value = match number::read(&line[span.clone()]) {
        Ok(number) if number.len() == span.len() && !number::is_only_digits(number) => {
            Ok(span.clone())
        }
        Err(reason @ NoValue::NotFinite(_)) => Err(reason),
        _ => return None,
    };
    Some(NameValuePair { name, value, span })
}
