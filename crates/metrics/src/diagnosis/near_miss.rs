//! Searches text for what comes closest to the listed names that have no value.

use std::ops::Range;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};
use trialtap_core::spec::Reading;

use super::likeness::{likeness, mentions, normalize, words_of};
use super::nearby_number::value_after;
use super::{Clue, Diagnosis};
use crate::bytes::is_line_end;
use crate::layouts::separated_pair::PairSyntax;
use crate::lines::{TracebackContext, line_around};
use crate::observations::WantedNames;
use crate::quote::{excerpt, quote};

/// Every line is examined up to this much text. After that, only lines with a missing name's stem
/// near a digit are, so that a metric which comes at the end of a long log costs little.
const EVERY_LINE_BYTES: usize = 64 << 10;
/// After this much text has been examined, the search ends.
const MAX_EXAMINED_BYTES: usize = 4 << 20;

// How close a line comes. A line with another name has that name's likeness, which is at most 100.
const NAME_WITH_NUMBER: u8 = 200;
const NAME_IN_HEADER: u8 = 150;
const ONLY_NAME: u8 = 1;

/// Picks the lines that are worth a close look, and adds them and their clues to a [`Diagnosis`].
#[derive(Default)]
pub struct NearMissSearch {
    /// Compiled when it is first needed, which in most runs is never, with how many names it is
    /// for.
    stem_pattern: Option<(usize, Option<Regex>)>,
}

impl NearMissSearch {
    /// `traceback` is the context before the block.
    pub fn examine(
        &mut self,
        block: &[u8],
        traceback: TracebackContext,
        reading: &Reading,
        has_objective: bool,
        diagnosis: &mut Diagnosis,
    ) {
        let missing: Vec<_> = diagnosis.samples.missing(reading).collect();
        if !has_objective {
            diagnosis.seen += count_lines(block);
        } else if missing.is_empty() {
            return;
        }
        let mut from = 0;
        while from < block.len()
            && let Some(hit) = self.find(block, from, &missing, diagnosis)
        {
            let range = line_around(block, hit);
            from = range.end + 1;
            diagnosis.examined_bytes += range.len() + 1;
            if range.is_empty() || traceback.is_quoted_code(block, range.start) {
                continue;
            }
            let line = &block[range];
            if diagnosis.samples.wants_next_line() {
                diagnosis.samples.note_next_line(&excerpt(line, 0));
            }
            for name in &missing {
                examine_for_name(line, name, reading, diagnosis);
            }
            if !has_objective {
                examine_pairs(line, reading, diagnosis);
            }
        }
    }

    /// An offset within the next line to examine.
    fn find(
        &mut self,
        block: &[u8],
        from: usize,
        missing: &[&str],
        diagnosis: &Diagnosis,
    ) -> Option<usize> {
        match diagnosis.examined_bytes {
            ..EVERY_LINE_BYTES => Some(from),
            MAX_EXAMINED_BYTES.. => None,
            _ if diagnosis.samples.wants_next_line() => Some(from),
            _ => {
                self.stem_pattern.take_if(|(count, _)| *count != missing.len());
                let (_, pattern) =
                    self.stem_pattern.get_or_insert_with(|| (missing.len(), stem_pattern(missing)));
                Some(pattern.as_ref()?.find_at(block, from)?.start())
            }
        }
    }
}

/// How many lines of `block` aren't empty.
fn count_lines(block: &[u8]) -> u64 {
    // With `&` and a sum there is no branch, so the compiler uses vector instructions.
    let neighbours = block.iter().zip(block.iter().skip(1));
    let ends = neighbours.map(|(last, next)| u32::from(!is_line_end(last) & is_line_end(next)));
    let has_unfinished_line = block.last().is_some_and(|last| !is_line_end(last));
    u64::from(ends.sum::<u32>()) + u64::from(has_unfinished_line)
}

/// The first three bytes of a name's longest word.
fn stem(name: &str) -> &[u8] {
    let word = name.split(|c: char| !c.is_alphanumeric()).max_by_key(|word| word.len());
    let word = word.filter(|word| !word.is_empty()).unwrap_or(name);
    &word.as_bytes()[..word.len().min(3)]
}

/// Matches the stem of any of the names, in any case, in a word that a digit follows closely.
fn stem_pattern(names: &[&str]) -> Option<Regex> {
    let escaped = |name: &&str| stem(name).iter().map(|byte| format!(r"\x{byte:02x}")).collect();
    let stems: Vec<String> = names.iter().map(escaped).collect();
    let pattern = format!(r"(?i)(?:{})[^\s=:]{{0,40}}[^\r\n]{{0,12}}[0-9]", stems.join("|"));
    RegexBuilder::new(&pattern).unicode(false).build().ok().filter(|_| !names.is_empty())
}

/// Keeps the line as a sample if it has `name` in some spelling, or a word that is like it.
fn examine_for_name(line: &[u8], name: &str, reading: &Reading, diagnosis: &mut Diagnosis) {
    let normal_stem = normalize(stem(name));
    if memmem::find(&normalize(line), &normal_stem).is_none() {
        return;
    }
    let is_objective = reading.metrics().objective() == Some(name);
    let has_no_number =
        !line.windows(2).any(|pair| b" \t=:,;|".contains(&pair[0]) && pair[1].is_ascii_digit());
    let mut closest: Option<(u8, usize)> = None;
    for mention in mentions(line, name) {
        let is_exact = line[mention.clone()] == *name.as_bytes();
        let closeness = match value_after(&line[mention.end..]) {
            Some(_) => NAME_WITH_NUMBER,
            None if has_no_number => NAME_IN_HEADER,
            None => ONLY_NAME,
        };
        closest = closest.max(Some((closeness + u8::from(is_exact), mention.start)));
        if is_objective {
            note_clue(line, mention, is_exact, diagnosis);
        }
    }
    if closest.is_none() {
        let has_stem = |word: &Range<usize>| {
            memmem::find(&normalize(&line[word.clone()]), &normal_stem).is_some()
        };
        let like_words = words_of(line).filter(has_stem).filter_map(|word| {
            let has_use = has_no_number || value_after(&line[word.end..]).is_some();
            let likeness = likeness(name, str::from_utf8(&line[word.clone()]).ok()?)?;
            has_use.then_some((likeness, word.start))
        });
        closest = like_words.max();
    }
    if let Some((closeness, at)) = closest {
        let is_header = has_no_number || closeness <= ONLY_NAME + 1;
        diagnosis.samples.note_near_miss(name, closeness, is_header, || excerpt(line, at));
    }
}

/// The objective's name stands at `name`, perhaps in another spelling.
fn note_clue(line: &[u8], name: Range<usize>, is_exact: bool, diagnosis: &mut Diagnosis) {
    let quoted = || quote(line, name.start);
    match PairSyntax::Auto.pair_at(line, name.clone()).map(|pair| pair.value) {
        Some(Err(reason)) if is_exact => diagnosis.note_no_value(reason, quoted),
        Some(_) => {}
        None => diagnosis
            .note(Clue::Mention, || format!("{} has the name, but no value for it", quoted())),
    }
}

/// Notes the other names that have numbers, and keeps the lines of those that are like the
/// objective.
fn examine_pairs(line: &[u8], reading: &Reading, diagnosis: &mut Diagnosis) {
    diagnosis.has_nul_bytes |= line.contains(&0);
    note_columns(line, diagnosis);
    let any_name = WantedNames::default();
    let mut from = 0;
    while let Some(pair) = PairSyntax::Auto.next_pair(line, from, &any_name) {
        from = pair.span.end;
        let (Ok(_), Ok(name)) = (&pair.value, str::from_utf8(&line[pair.name.clone()])) else {
            continue;
        };
        let objective = reading.metrics().objective();
        let closeness = match objective {
            Some(objective) if objective == name || !diagnosis.note_name(name) => None,
            Some(objective) => likeness(objective, name),
            None => Some(NAME_WITH_NUMBER),
        };
        if let Some(closeness) = closeness {
            let name = objective.unwrap_or("");
            diagnosis
                .samples
                .note_near_miss(name, closeness, false, || excerpt(line, pair.name.start));
        }
    }
}

/// Notes the names in a line that is clearly the header of a CSV file.
fn note_columns(line: &[u8], diagnosis: &mut Diagnosis) {
    let is_delimiter = |byte: &u8| b",;\t".contains(byte);
    let is_name = |cell: &[u8]| {
        cell.first().is_some_and(u8::is_ascii_alphabetic)
            && !cell.iter().any(|byte| b" =:".contains(byte))
    };
    if line.iter().any(is_delimiter) && line.split(is_delimiter).all(is_name) {
        for name in line.split(is_delimiter).filter_map(|cell| str::from_utf8(cell).ok()) {
            diagnosis.note_name(name);
        }
    }
}
