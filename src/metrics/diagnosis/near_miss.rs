//! Searches text for what comes closest to the objective, while the objective has no value.

use std::ops::Range;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use super::clues::{Clue, Diagnosis};
use super::likeness::normalize;
use crate::metrics::bytes::{is_in_word, is_line_end};
use crate::metrics::layouts::parts::{NameValuePair, PairSyntax};
use crate::metrics::lines::{TracebackContext, line_around};
use crate::metrics::number;
use crate::metrics::observations::WantedNames;
use crate::metrics::quote::quote;
use crate::spec::{Format, Reading};
use crate::text::printable;

/// Every line is examined up to this much text. After that, only lines with the objective's stem
/// near a digit are, so that an objective which comes at the end of a long log costs little.
const EVERY_LINE_BYTES: usize = 64 << 10;
/// After this much text has been examined, the search ends.
const MAX_EXAMINED_BYTES: usize = 4 << 20;
/// The value's group in a suggested filter.
const NUMBER_PATTERN: &str = r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)";
/// Words that may stand between a name and its value, as in `the loss is 0.5`.
const LINKING_WORDS: [&str; 6] = ["", "is", "was", "of", "at", "reached"];
/// A number that is further than this from a name is not its value.
const MAX_SEPARATOR_BYTES: usize = 40;

/// Picks the lines that are worth a close look, and adds their clues to a [`Diagnosis`].
#[derive(Default)]
pub struct NearMissSearch {
    /// Compiled when it is first needed, which in most runs is never. The inner `None` stands for a
    /// reading that has no objective.
    stem_pattern: Option<Option<Regex>>,
}

impl NearMissSearch {
    /// `traceback` is the context before the block.
    pub fn examine(
        &mut self,
        block: &[u8],
        traceback: TracebackContext,
        reading: &Reading,
        diagnosis: &mut Diagnosis,
    ) {
        diagnosis.seen += count_lines(block);
        let mut from = 0;
        while from < block.len()
            && let Some(hit) = self.find(block, from, reading, diagnosis.examined_bytes)
        {
            let range = line_around(block, hit);
            from = range.end + 1;
            diagnosis.examined_bytes += range.len() + 1;
            if !traceback.is_quoted_code(block, range.start) {
                examine_line(&block[range], reading, diagnosis);
            }
        }
    }

    /// An offset within the next line to examine.
    fn find(
        &mut self,
        block: &[u8],
        from: usize,
        reading: &Reading,
        examined_bytes: usize,
    ) -> Option<usize> {
        match examined_bytes {
            ..EVERY_LINE_BYTES => Some(from),
            EVERY_LINE_BYTES..MAX_EXAMINED_BYTES => {
                let compile = || stem_pattern(reading.metrics().objective()?);
                let pattern = self.stem_pattern.get_or_insert_with(compile).as_ref()?;
                Some(pattern.find_at(block, from)?.start())
            }
            MAX_EXAMINED_BYTES.. => None,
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

/// Matches the stem of the objective, in any case, in a name that a digit follows closely. The stem
/// is the first three bytes of the objective's longest word.
fn stem_pattern(objective: &str) -> Option<Regex> {
    let word = objective.split(|c: char| !c.is_alphanumeric()).max_by_key(|word| word.len())?;
    let stem: String = word.bytes().take(3).map(|byte| format!(r"\x{byte:02x}")).collect();
    let pattern = format!(r"(?i){stem}[^\s=:]{{0,40}}[^\r\n]{{0,5}}[0-9]");
    RegexBuilder::new(&pattern).unicode(false).build().ok()
}

fn examine_line(line: &[u8], reading: &Reading, diagnosis: &mut Diagnosis) {
    diagnosis.has_nul_bytes |= line.contains(&0);
    if let Some(objective) = reading.metrics().objective() {
        for start in memmem::find_iter(&normalize(line), &normalize(objective.as_bytes())) {
            examine_mention(line, start..start + objective.len(), reading, diagnosis);
        }
    }
    let any_name = WantedNames::default();
    let mut from = 0;
    while let Some(pair) = PairSyntax::Auto.next_pair(line, from, &any_name) {
        examine_pair(line, &pair, reading, diagnosis);
        from = pair.span.end;
    }
}

/// The objective's name stands at `name`, perhaps in another case or with other marks between its
/// words.
fn examine_mention(line: &[u8], name: Range<usize>, reading: &Reading, diagnosis: &mut Diagnosis) {
    let Ok(printed) = str::from_utf8(&line[name.clone()]) else { return };
    let is_exact = reading.metrics().objective() == Some(printed);
    let quoted = || quote(line, name.start);

    if let Some(pair) = PairSyntax::Auto.pair_at(line, name.clone()) {
        match pair.value {
            Ok(_) => examine_pair(line, &pair, reading, diagnosis),
            Err(reason) if is_exact => diagnosis.note_no_value(reason, quoted),
            Err(_) => {}
        }
        return;
    }

    let after_name = &line[name.end..];
    let is_in_longer_name = PairSyntax::Auto.name_character_before(line, name.start).is_some()
        || after_name.first().is_some_and(is_in_word);
    if is_in_longer_name {
        return;
    }
    match separator_before_number(after_name) {
        Some(separator) => diagnosis.note(Clue::Separator, || {
            let filter = suggested_filter(printed, separator);
            let advice =
                format!("{} has another separator: the filter `{filter}` reads it", quoted());
            if is_exact {
                advice
            } else {
                format!("{advice}, with the metric listed as `{printed}`")
            }
        }),
        None => diagnosis
            .note(Clue::Mention, || format!("{} has the name, but no number after it", quoted())),
    }
}

/// The format `auto` finds `pair` in the line. If it has a number, notes why that wasn't collected:
/// the name is another, or the format or the filters don't read it.
fn examine_pair(line: &[u8], pair: &NameValuePair, reading: &Reading, diagnosis: &mut Diagnosis) {
    let Ok(value) = &pair.value else { return };
    let Ok(name) = str::from_utf8(&line[pair.name.clone()]) else { return };
    let quoted = || quote(line, pair.name.start);
    let filter = || suggested_filter(name, &line[pair.name.end..value.start]);
    let katib_reads_it =
        PairSyntax::Katib.pair_at(line, pair.name.clone()).is_some_and(|pair| pair.value.is_ok());

    if reading.metrics().objective().is_some_and(|objective| objective != name) {
        let needs_auto = match reading.format() {
            Format::Katib => !katib_reads_it,
            Format::Json => true,
            Format::Auto | Format::Tensorboard | Format::Prometheus => false,
        };
        let is_json = line.starts_with(b"{\"");
        let advice = if needs_auto && !is_json { ", and set the format to `auto`" } else { "" };
        return diagnosis.note_other_name(reading, name, quoted, advice);
    }
    if !reading.filters().is_empty() {
        return diagnosis.note(Clue::Format, || {
            format!("no filter reads {}: the filter `{}` does", quoted(), filter())
        });
    }
    match reading.format() {
        Format::Json => diagnosis.note(Clue::Format, || {
            let limit = "the format `json` takes only the top level of a valid object";
            format!("{limit}: the format `auto` reads {}", quoted())
        }),
        Format::Katib if !katib_reads_it => diagnosis.note(Clue::Format, || {
            let advice = format!("set the format to `auto`, or use the filter `{}`", filter());
            format!("the format `katib` takes only name=number, and not {}: {advice}", quoted())
        }),
        Format::Katib | Format::Auto | Format::Tensorboard | Format::Prometheus => {}
    }
}

/// What stands between a name and a number that follows it closely, if that is only punctuation
/// and perhaps a linking word.
fn separator_before_number(after_name: &[u8]) -> Option<&[u8]> {
    let mut starts = 1..after_name.len().min(MAX_SEPARATOR_BYTES);
    let number_start = starts.find(|start| number::length(&after_name[*start..]) > 0)?;
    let (separator, value) = after_name.split_at(number_start);
    let letters: Vec<u8> = separator.iter().copied().filter(u8::is_ascii_alphabetic).collect();
    let is_link = LINKING_WORDS.iter().any(|word| word.as_bytes() == letters);
    (is_link && number::read(value).is_ok()).then_some(separator)
}

/// A filter that reads `name`, `separator` and a number. It takes any other plain name too, since a
/// filter replaces the format for all metrics.
fn suggested_filter(name: &str, separator: &[u8]) -> String {
    let is_plain =
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./@-".contains(&byte));
    let name = if is_plain { r"[\w./@-]+".to_owned() } else { regex::escape(name) };
    let separator = String::from_utf8_lossy(separator);
    let words: String =
        separator.split_ascii_whitespace().map(|word| regex::escape(word) + r"\s*").collect();
    let gap = if words.is_empty() { r"\s+" } else { r"\s*" };
    printable(&format!("({name}){gap}{words}{NUMBER_PATTERN}")).into_owned()
}
