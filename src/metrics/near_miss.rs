//! Looks through text for what comes closest to the objective, while that has no value.

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};

use super::diagnosis::{Clue, Diagnosis, fold};
use super::grammar::{Names, Pair, Style};
use super::lines::lines_with;
use super::quoted::Header;
use super::{number, quote};
use crate::spec::{Format, Reading};
use crate::text::printable;

/// Every line is examined this far, and later only those with the objective's stem near a number. So an objective that
/// comes only at the end of a long log costs little.
const EVERY_LINE_BYTES: usize = 64 << 10;
const MAX_EXAMINED_BYTES: usize = 4 << 20;
const NUMBER: &str = r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)";
/// Words that may stand between a name and its value.
const LINKS: [&str; 6] = ["", "is", "was", "of", "at", "reached"];

#[derive(Default)]
pub struct Examiner {
    /// Compiled when it is first needed, which in most runs is never.
    stem: Option<Option<Regex>>,
}

impl Examiner {
    pub fn examine(
        &mut self,
        block: &[u8],
        header: Header,
        reading: &Reading,
        diagnosis: &mut Diagnosis,
    ) {
        diagnosis.seen += count_lines(block);
        let examined = std::cell::Cell::new(diagnosis.examined_bytes);
        let find = |from| match examined.get() {
            ..EVERY_LINE_BYTES => Some(from),
            EVERY_LINE_BYTES..MAX_EXAMINED_BYTES => {
                let stem = self
                    .stem
                    .get_or_insert_with(|| stem(reading.metrics().objective()?))
                    .as_ref()?;
                Some(stem.find_at(block, from)?.start())
            }
            _ => None,
        };
        for range in lines_with(block, find) {
            examined.update(|bytes| bytes + range.len() + 1);
            if !header.quotes(block, range.start) {
                examine_line(&block[range], reading, diagnosis);
            }
        }
        diagnosis.examined_bytes = examined.get();
    }
}

fn count_lines(block: &[u8]) -> u64 {
    let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let ended = block
        .iter()
        .zip(block.iter().skip(1))
        .map(|(last, next)| u32::from(!is_end(last) & is_end(next)));
    u64::from(ended.sum::<u32>()) + u64::from(block.last().is_some_and(|last| !is_end(last)))
}

/// The first letters of the objective's longest word, in any case, with a digit soon after the name that they are in.
fn stem(objective: &str) -> Option<Regex> {
    let word = objective.split(|c: char| !c.is_alphanumeric()).max_by_key(|word| word.len())?;
    let letters: String = word.bytes().take(3).map(|byte| format!(r"\x{byte:02x}")).collect();
    RegexBuilder::new(&format!(r"(?i){letters}[^\s=:]{{0,40}}[^\r\n]{{0,5}}[0-9]"))
        .unicode(false)
        .build()
        .ok()
}

fn examine_line(line: &[u8], reading: &Reading, diagnosis: &mut Diagnosis) {
    diagnosis.binary |= line.contains(&0);
    if let Some(objective) = reading.metrics().objective() {
        let folded = |text: &[u8]| text.iter().copied().map(fold).collect::<Vec<_>>();
        for start in memchr::memmem::find_iter(&folded(line), &folded(objective.as_bytes())) {
            examine_mention(line, start..start + objective.len(), reading, diagnosis);
        }
    }
    for pair in Style::Auto.pairs(line, Names::AnyAnd(&[])).filter(|pair| pair.value.is_ok()) {
        note_pair(line, &pair, reading, diagnosis);
    }
}

/// The objective's name stands at `name`, perhaps in another case or with other marks between its words.
fn examine_mention(line: &[u8], name: Range<usize>, reading: &Reading, diagnosis: &mut Diagnosis) {
    let Ok(printed) = str::from_utf8(&line[name.clone()]) else { return };
    let exact = reading.metrics().objective() == Some(printed);
    let (quoted, after) = (|| quote(line, name.start), &line[name.end..]);
    match Style::Auto.pair_at(line, name.clone()) {
        Some(pair @ Pair { value: Ok(_), .. }) => note_pair(line, &pair, reading, diagnosis),
        Some(Pair { value: Err(refusal), .. }) if exact => diagnosis.note_refusal(refusal, quoted),
        None if Style::Auto.name_character_before(line, name.start).is_none()
            && !after.first().is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'_') =>
        {
            let listing = if exact {
                String::new()
            } else {
                format!(", with the metric listed as `{printed}`")
            };
            match link(after) {
                Some(link) => diagnosis.note(Clue::Separator, || {
                    let filter = filter_for(printed, link);
                    format!(
                        "{} has another separator: the filter `{filter}` reads it{listing}",
                        quoted()
                    )
                }),
                None => diagnosis.note(Clue::Mention, || {
                    format!("{} has the name, but no number after it", quoted())
                }),
            }
        }
        _ => {}
    }
}

/// `auto` reads a number here.
fn note_pair(line: &[u8], pair: &Pair, reading: &Reading, diagnosis: &mut Diagnosis) {
    let (Ok(name), Ok(value)) = (str::from_utf8(pair.name), pair.value) else { return };
    let (start, quoted) = (pair.span.start, || quote(line, pair.span.start));
    let katib_reads_it = Style::Katib
        .pair_at(line, start..start + name.len())
        .is_some_and(|pair| pair.value.is_ok());
    let needs_auto =
        reading.format() == Format::Katib && !katib_reads_it || reading.format() == Format::Json;
    if reading.metrics().objective().is_some_and(|objective| objective != name) {
        let advice = if needs_auto && !line.starts_with(b"{\"") {
            ", and set the format to `auto`"
        } else {
            ""
        };
        return diagnosis.note_name(reading, name, quoted, advice);
    }
    let filter = || filter_for(name, &line[start + name.len()..pair.span.end - value.len()]);
    if !reading.filters().is_empty() {
        diagnosis.note(Clue::Format, || {
            format!("no filter reads {}: the filter `{}` does", quoted(), filter())
        });
    } else if reading.format() == Format::Json {
        let only = "the format `json` takes only the top level of a valid object";
        diagnosis.note(Clue::Format, || format!("{only}: the format `auto` reads {}", quoted()));
    } else if needs_auto {
        diagnosis.note(Clue::Format, || {
            let way_out = format!("set the format to `auto`, or use the filter `{}`", filter());
            format!("the format `katib` takes only name=number, and not {}: {way_out}", quoted())
        });
    }
}

/// What stands between a name and a number that follows closely.
fn link(after: &[u8]) -> Option<&[u8]> {
    let start = (1..after.len().min(40)).find(|start| number::length(&after[*start..]) > 0)?;
    let letters: Vec<u8> = after[..start].iter().copied().filter(u8::is_ascii_alphabetic).collect();
    let is_link = LINKS.iter().any(|link| link.as_bytes() == letters);
    (is_link && number::read(&after[start..]).is_ok()).then(|| &after[..start])
}

/// It takes any plain name, since a filter replaces the grammar for the other metrics too.
fn filter_for(name: &str, link: &[u8]) -> String {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./@-".contains(&byte));
    let name = if plain { r"[\w./@-]+".to_owned() } else { regex::escape(name) };
    let link = String::from_utf8_lossy(link);
    let words: String =
        link.split_ascii_whitespace().map(|word| regex::escape(word) + r"\s*").collect();
    let gap = if words.is_empty() { r"\s+" } else { r"\s*" };
    printable(&format!("({name}){gap}{words}{NUMBER}")).into_owned()
}
