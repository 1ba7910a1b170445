//! The outline of a line, and what the outlines above it say about the line: the heading that it
//! stands under, and whether it lies within settings or source code.

use memchr::{memchr_iter, memmem, memrchr2};
use serde::{Deserialize, Serialize};
use trialtap_core::series::{Phase, Place};

use super::markers::Markers;
use crate::bytes::{count_leading, count_trailing, is_blank, skip_blanks, split_letters};
use crate::layouts::parts::names::{is_in_name, statement_of};
use crate::layouts::parts::steps::Counters;
use crate::layouts::parts::times::log_prefix_length;
use crate::lines::{ByShape, Shape};
use crate::number::{self, NoValue};
use crate::vocabulary::{self, Sense, Word};

/// A longer line is no heading, and no single setting.
const MAX_LINE_BYTES: usize = 240;

/// A line's indentation, its statement and its kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline(u8, u32, Kind);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Kind {
    /// One name with a number.
    Number,
    /// One name with a word, as only settings have.
    Text,
    /// `config:` or `TrainingArguments(`.
    Settings,
    /// A frame of a traceback.
    Frame,
    /// A line of Python that has a block under it.
    Block,
    /// `w.py:4: UserWarning: deprecated`, under which Python shows one line of source.
    Warning,
    /// `val:` or `Results on svhn:`, for the lines that are indented under it.
    Section(Box<Place>),
    /// `Validating`, for the pairs right after it.
    Evaluation(Phase),
    /// `**** Test ****` or `Test: [19/19]`, for the next results, whatever remarks come first.
    Banner(Phase),
    /// A line with a count or with a phase of its own.
    Report,
    /// A line with several results and neither of those.
    Results,
    Remark,
}

#[derive(Default)]
pub struct Surroundings {
    pub is_code: bool,
    pub is_in_python_block: bool,
    pub is_among_settings: bool,
    pub heading: Place,
    /// The same statement has printed the line before the last.
    pub is_again: bool,
}

impl Outline {
    pub fn of(line: &[u8], shape: Option<Shape>, known: &mut ByShape<Self>) -> Self {
        match known.get(shape, || Self::read(line)) {
            // A label may have digits, as `fold1` has.
            Self(.., Kind::Section(_)) => Self::read(line),
            outline => outline.clone(),
        }
    }

    fn read(line: &[u8]) -> Self {
        // torchrun puts `[rank0]: ` before each line of a traceback.
        let label = line.strip_prefix(b"[rank").and_then(|_| memchr::memchr(b':', line));
        let prefix = label.map_or_else(|| log_prefix_length(line), |colon| colon + 1);
        let blanks = count_leading(&line[prefix..], is_blank).saturating_sub((prefix > 0).into());
        let (indentation, text) = (blanks.min(u8::MAX.into()) as u8, line[prefix..].trim_ascii());
        let separator = memrchr2(b'=', b':', text);
        let statement = statement_of(&text[..separator.unwrap_or(text.len().min(16))]);
        Self(indentation, statement, Kind::of(text, separator))
    }

    /// `earlier` are the lines above, the nearest first.
    pub fn surroundings<'a>(&self, earlier: impl Iterator<Item = &'a Self>) -> Surroundings {
        let (mut found, mut indentation, mut texts) = (Surroundings::default(), self.0, 0);
        // A block is a run of single pairs, up to an earlier line of the same statement.
        let (mut is_in_block, mut is_first_result, mut phase) = (true, true, None);
        for (distance, Self(own_indentation, statement, kind)) in earlier.enumerate() {
            let is_parent = *own_indentation < indentation;
            indentation = indentation.min(*own_indentation);
            is_first_result &= *statement != self.1 && *kind != Kind::Report;
            is_in_block &= is_first_result;
            found.is_again |= distance == 1 && *statement == self.1;
            match kind {
                Kind::Frame => found.is_code |= is_parent,
                Kind::Block => found.is_in_python_block |= is_parent,
                Kind::Warning => found.is_code |= distance == 0 && self.0 == 2,
                Kind::Settings => found.is_among_settings |= is_parent || is_in_block,
                Kind::Text if is_in_block => texts += 1,
                Kind::Section(place) if is_parent => {
                    phase = phase.or(place.phase);
                    vocabulary::qualify(&mut found.heading, &place.label);
                }
                Kind::Section(it) if is_in_block => {
                    phase = phase.or(it.phase.filter(|phase| *phase != Phase::Train));
                }
                Kind::Evaluation(own) if is_parent || is_in_block => phase = phase.or(Some(*own)),
                Kind::Banner(own) if is_first_result => phase = phase.or(Some(*own)),
                Kind::Number | Kind::Text | Kind::Section(_) | Kind::Evaluation(_) => {}
                Kind::Banner(_) | Kind::Report | Kind::Results | Kind::Remark => {}
            }
            is_in_block &= matches!(kind, Kind::Number | Kind::Text) || is_parent;
            if !is_first_result && indentation == 0 {
                break;
            }
        }
        found.is_among_settings |= texts > 1;
        found.heading.phase = phase;
        found
    }
}

impl Kind {
    /// `separator` is where the last `=` or `:` is.
    fn of(text: &[u8], separator: Option<usize>) -> Self {
        let (first_word, _) = split_letters(text);
        let opens_block = matches!(text, [.., b':' | b'{' | b'(']);
        let has = |part: &[u8]| memmem::find(text, part).is_some();
        let is_python =
            matches!(first_word, b"if" | b"elif" | b"else" | b"while" | b"try" | b"except")
                || (matches!(first_word, b"def" | b"class" | b"for")
                    && (has(b"):") || has(b" in ")));
        if text.starts_with(b"File \"") {
            return Self::Frame;
        } else if is_python && text.ends_with(b":") {
            return Self::Block;
        } else if has(b"Warning: ") && has(b".py:") {
            return Self::Warning;
        } else if text.len() > MAX_LINE_BYTES {
            return Self::Report;
        }
        let (counters, first_count) = Counters::of(text);
        // As in `Eval epoch: 4`.
        if let Some(phase @ (Phase::Val | Phase::Test)) = Word::of(first_word).phase()
            && first_count.is_some_and(|at| !text[at..].iter().any(u8::is_ascii_alphabetic))
        {
            return Self::Banner(phase);
        }
        let has_own_place = counters != Counters::default() || Word::within(text).phase().is_some();
        let results = if has_own_place { Self::Report } else { Self::Results };
        if let Some(kind) =
            separator.filter(|_| !opens_block).and_then(|at| Self::of_pair(text, at, &results))
        {
            return kind;
        }
        // A logger's prefix has digits, and most headings have none.
        let is_whole = opens_block || counters.batch.is_some();
        let words =
            &text[text.len() - count_trailing(text, |it| is_whole || !it.is_ascii_digit())..];
        let senses = Word::within(words);
        if senses.is(Sense::Dump) || (text.ends_with(b"(") && !senses.is(Sense::Outcome)) {
            return Self::Settings;
        }
        let mut place = Place::default();
        if text.ends_with(b":") || senses.phase().is_some() {
            place = Markers::place_at_end_of(words);
        }
        let is_banner = matches!(text, [.., b'*' | b'=' | b'-' | b'#']);
        let has_value = |point: usize| {
            let digits = count_trailing(&text[..point], u8::is_ascii_digit);
            digits > 0 && matches!(text[..point - digits], [.., b' ' | b'='])
        };
        let is_plain = place.label.is_empty() && !senses.is(Sense::Measure);
        match place.phase.filter(|phase| *phase != Phase::Train) {
            _ if text.ends_with(b":") => Self::Section(Box::new(place)),
            Some(phase) if counters.batch.is_some() || (is_plain && is_banner) => {
                Self::Banner(phase)
            }
            Some(phase) if is_plain => Self::Evaluation(phase),
            _ if has(b"Total time") => Self::Remark,
            _ if Word::of(first_word).is(Sense::Counter) || place.phase.is_some() => Self::Report,
            _ if memchr_iter(b'.', text).any(has_value) => results,
            _ => Self::Remark,
        }
    }

    /// `None` unless one word or one list follows the separator.
    fn of_pair(text: &[u8], separator: usize, results: &Self) -> Option<Self> {
        let (before, value) =
            (text[..separator].trim_ascii_end(), skip_blanks(&text[separator + 1..]));
        let is_list = value.starts_with(b"[") && !value.contains(&b'/');
        if value.contains(&b' ') && !is_list && !matches!(value[0], b'"' | b'\'') {
            return None;
        }
        let is_single = memchr::memchr2_iter(b'=', b',', before).nth(1).is_none();
        let number = number::read(value.strip_prefix(b"'").unwrap_or(value));
        // A name of a phase of its own, as `val_loss`, ends the block of the heading above.
        let name = Word::within(&before[before.len() - count_trailing(before, is_in_name)..]);
        let is_own = name.is(Sense::Counter) || (name.phase().is_some() && name.is(Sense::Measure));
        let phase = Word::of(value).phase().filter(|phase| *phase != Phase::Train);
        Some(match number {
            // As in `evaluate:test`.
            _ if let Some(phase) = phase.filter(|_| Word::of(before).phase().is_some()) => {
                Self::Banner(phase)
            }
            Err(NoValue::Text | NoValue::Null) if is_single => Self::Text,
            Err(NoValue::Text | NoValue::Null) => Self::Remark,
            _ if is_own => Self::Report,
            _ if is_single => Self::Number,
            _ => results.clone(),
        })
    }
}
