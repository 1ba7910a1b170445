//! Keeps the lines that come closest to having a value for each listed name that has none.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use trialtap_core::spec::Reading;
use trialtap_core::text::without_digits;

use super::likeness::{likeness, mentions, normalize, words_of};
use super::nearby_number::value_after;
use super::{Clue, Diagnosis};
use crate::bytes::is_line_end;
use crate::layouts::separated_pair::PairSyntax;
use crate::lines::line_around;
use crate::observations::WantedNames;
use crate::quote::{excerpt, quote};

/// Every line is examined up to this much text. After that, only lines with a missing name's stem
/// near a digit are, so that a metric which comes at the end of a long log costs little.
const EVERY_LINE_BYTES: usize = 64 << 10;
/// After this much text has been examined, the search ends.
const MAX_EXAMINED_BYTES: usize = 4 << 20;
/// Lines are kept for so many of the first listed names.
const MAX_NAMES: usize = 8;
const MAX_SAMPLES_PER_NAME: usize = 4;
/// A header is kept with so many lines after it, which leaves room for a border and a row.
const LINES_AFTER_HEADER: u8 = 3;

// How close a line comes. A line with another name has that name's likeness, which is at most 100.
const NAME_WITH_NUMBER: u8 = 200;
const NAME_IN_HEADER: u8 = 150;
const ONLY_NAME: u8 = 1;

/// A few of the user's own lines for each listed name, to try advice on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleLines {
    with_value: BTreeSet<String>,
    /// The closest first. With no list, the only name is empty.
    near_misses: BTreeMap<String, Vec<NearMiss>>,
    examined_bytes: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct NearMiss {
    closeness: u8,
    text: String,
    lines_wanted: u8,
}

impl SampleLines {
    /// The names that lines are kept for, and that have no value yet.
    fn missing<'a>(&self, reading: &'a Reading) -> Vec<&'a str> {
        let first_names = reading.metrics().as_slice().iter().take(MAX_NAMES);
        first_names.map(String::as_str).filter(|name| !self.with_value.contains(*name)).collect()
    }

    /// Notes that a series has a value. `is_own` tells whether a name stands for it.
    pub fn note_value(&mut self, reading: &Reading, is_own: impl Fn(&str) -> bool) {
        for name in self.missing(reading).into_iter().filter(|name| is_own(name)) {
            self.with_value.insert(name.to_owned());
            self.near_misses.remove(name);
        }
    }

    /// The texts that come closest to having a value for `name`, each of one or a few lines.
    pub fn near_misses_of(&self, name: &str) -> Vec<&str> {
        self.near_misses.get(name).into_iter().flatten().map(|it| it.text.as_str()).collect()
    }

    /// Keeps a line if it is among the closest for `name`, and not the same but for its numbers.
    fn keep(&mut self, name: &str, closeness: u8, is_header: bool, text: String) {
        let samples = self.near_misses.entry(name.to_owned()).or_default();
        let shape = Some(without_digits(&text));
        if !samples.iter().any(|sample| sample.text.lines().next().map(without_digits) == shape) {
            let lines_wanted = if is_header { LINES_AFTER_HEADER } else { 0 };
            let place = samples.partition_point(|sample| sample.closeness >= closeness);
            samples.insert(place, NearMiss { closeness, text, lines_wanted });
            samples.truncate(MAX_SAMPLES_PER_NAME);
        }
    }

    /// The headers that still lack some of the lines after them.
    fn open_headers(&mut self) -> impl Iterator<Item = &mut NearMiss> {
        self.near_misses.values_mut().flatten().filter(|sample| sample.lines_wanted > 0)
    }
}

/// Picks the lines that are worth a close look, and adds them and their clues to a [`Diagnosis`].
#[derive(Default)]
pub struct NearMissSearch {
    /// Compiled when it is first needed, which in most runs is never, with how many names it is for.
    stem_pattern: Option<(usize, Option<Regex>)>,
}

impl NearMissSearch {
    pub fn examine(
        &mut self,
        block: &[u8],
        reading: &Reading,
        has_objective: bool,
        diagnosis: &mut Diagnosis,
    ) {
        let missing = diagnosis.samples.missing(reading);
        if !has_objective {
            diagnosis.seen += count_lines(block);
        } else if missing.is_empty() {
            return;
        }
        let mut from = 0;
        while from < block.len()
            && let Some(hit) = self.find(block, from, &missing, &mut diagnosis.samples)
        {
            let range = line_around(block, hit);
            from = range.end + 1;
            diagnosis.samples.examined_bytes += range.len() + 1;
            let line = &block[range];
            for header in diagnosis.samples.open_headers().filter(|_| !line.is_empty()) {
                header.text = format!("{}\n{}", header.text, excerpt(line, 0));
                header.lines_wanted -= 1;
            }
            missing.iter().for_each(|name| examine_for_name(line, name, reading, diagnosis));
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
        samples: &mut SampleLines,
    ) -> Option<usize> {
        if samples.examined_bytes >= MAX_EXAMINED_BYTES {
            return None;
        } else if samples.examined_bytes < EVERY_LINE_BYTES
            || samples.open_headers().next().is_some()
        {
            return Some(from);
        }
        self.stem_pattern.take_if(|(count, _)| *count != missing.len());
        let (_, pattern) =
            self.stem_pattern.get_or_insert_with(|| (missing.len(), stem_pattern(missing)));
        Some(pattern.as_ref()?.find_at(block, from)?.start())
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
    let has_stem = |text: &[u8]| memmem::find(&normalize(text), &normal_stem).is_some();
    if !has_stem(line) {
        return;
    }
    let is_header =
        !line.windows(2).any(|it| b" \t=:,;|".contains(&it[0]) && it[1].is_ascii_digit());
    let mut of_mention = |at: Range<usize>| {
        let (is_exact, quoted) = (line[at.clone()] == *name.as_bytes(), || quote(line, at.start));
        match PairSyntax::Auto.pair_at(line, at.clone()).map(|pair| pair.value) {
            _ if reading.metrics().objective() != Some(name) => {}
            Some(Err(reason)) if is_exact => diagnosis.note_no_value(reason, quoted),
            Some(_) => {}
            None => diagnosis
                .note(Clue::Mention, || format!("{} has the name, but no value for it", quoted())),
        }
        let otherwise = if is_header { NAME_IN_HEADER } else { ONLY_NAME };
        let closeness = value_after(&line[at.end..]).map_or(otherwise, |_| NAME_WITH_NUMBER);
        (closeness + u8::from(is_exact), at.start)
    };
    let of_like_word = |word: Range<usize>| {
        let has_use = is_header || value_after(&line[word.end..]).is_some();
        let text = str::from_utf8(&line[word.clone()])
            .ok()
            .filter(|it| has_use && has_stem(it.as_bytes()))?;
        Some((likeness(name, text)?, word.start))
    };
    let closest = mentions(line, name).into_iter().map(&mut of_mention).max();
    if let Some((closeness, at)) = closest.or_else(|| words_of(line).filter_map(of_like_word).max())
    {
        let may_be_header = is_header || closeness <= ONLY_NAME + 1;
        diagnosis.samples.keep(name, closeness, may_be_header, excerpt(line, at));
    }
}

/// Notes the other names in pairs or in a CSV header, and keeps the lines of those that are like the
/// objective.
fn examine_pairs(line: &[u8], reading: &Reading, diagnosis: &mut Diagnosis) {
    diagnosis.has_nul_bytes |= line.contains(&0);
    let text = String::from_utf8_lossy(line);
    let is_name =
        |cell: &str| cell.starts_with(char::is_alphabetic) && !cell.contains([' ', '=', ':']);
    let cells = Vec::from_iter(text.split([',', ';', '\t']));
    if cells.len() > 1 && cells.iter().all(|cell| is_name(cell)) {
        cells.into_iter().for_each(|name| _ = diagnosis.note_name(name));
    }
    let (any_name, objective, mut from) =
        (WantedNames::default(), reading.metrics().objective(), 0);
    while let Some(pair) = PairSyntax::Auto.next_pair(line, from, &any_name) {
        from = pair.span.end;
        let (Ok(_), Ok(name)) = (&pair.value, str::from_utf8(&line[pair.name.clone()])) else {
            continue;
        };
        let closeness = match objective {
            Some(objective) if objective == name || !diagnosis.note_name(name) => None,
            Some(objective) => likeness(objective, name),
            None => Some(NAME_WITH_NUMBER),
        };
        if let Some(closeness) = closeness {
            let text = excerpt(line, pair.name.start);
            diagnosis.samples.keep(objective.unwrap_or(""), closeness, false, text);
        }
    }
}
