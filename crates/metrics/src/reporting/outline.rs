//! The outline of a line, and what the outlines above it say about a line that has no count.

use serde::{Deserialize, Serialize};
use trialtap_core::series::{Phase, Place};

use super::markers::Markers;
use super::statement_of;
use crate::bytes::{count_leading, is_blank, skip_blanks};
use crate::layouts::parts::steps::Counters;
use crate::layouts::parts::times::log_prefix_length;
use crate::number;
use crate::vocabulary::{self, Sense, Word};

/// A longer line is no heading, and no single setting.
const MAX_LINE_BYTES: usize = 240;
const CODE_OPENINGS: [&str; 10] =
    ["def ", "class ", "if ", "elif ", "else:", "for ", "while ", "with ", "try:", "except"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline(
    /// The indentation.
    u8,
    /// The statement.
    u32,
    Kind,
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Kind {
    /// One name with a number.
    Number,
    /// One name with a word, as only settings have.
    Text,
    /// `config:` or `TrainingArguments(`.
    Settings,
    /// A frame of a traceback, or a line of Python that has a block under it.
    Code,
    /// `val:` or `Results on svhn:`, for the lines that are indented under it.
    Section(Box<Place>),
    /// `Validating` or `Test: [19/19]`, for the pairs right after it too.
    Evaluation(Phase),
    /// `**** Test ****`, for the next results, whatever remarks come before them.
    Banner(Phase),
    /// A line with a count or a result.
    Report,
    Remark,
}

#[derive(Default)]
pub struct Surroundings {
    pub is_code: bool,
    pub is_among_settings: bool,
    pub heading: Place,
}

impl Outline {
    pub fn of(line: &[u8]) -> Self {
        // torchrun puts `[rank0]: ` before each line of a traceback.
        let label = line.strip_prefix(b"[rank").and_then(|_| memchr::memchr(b':', line));
        let prefix = label.map_or_else(|| log_prefix_length(line), |colon| colon + 1);
        let indentation =
            count_leading(&line[prefix..], is_blank).saturating_sub(usize::from(prefix > 0));
        let text = line[prefix..].trim_ascii();
        let kind = if text.len() > MAX_LINE_BYTES { Kind::Report } else { Kind::of(text) };
        let before_value = &text[..memchr::memrchr2(b'=', b':', text).unwrap_or(text.len())];
        Self(indentation.min(u8::MAX.into()) as u8, statement_of(before_value), kind)
    }

    /// `earlier` are the lines above, the nearest first.
    pub fn surroundings<'a>(&self, earlier: impl Iterator<Item = &'a Self>) -> Surroundings {
        let (mut found, mut indentation, mut texts) = (Surroundings::default(), self.0, 0);
        // A block is a run of single pairs, up to an earlier line of the same statement.
        let (mut is_in_block, mut is_first_result) = (true, true);
        for Self(own_indentation, statement, kind) in earlier {
            let is_parent = *own_indentation < indentation;
            indentation = indentation.min(*own_indentation);
            is_first_result &= *statement != self.1 && *kind != Kind::Report;
            is_in_block &= is_first_result;
            match kind {
                Kind::Code if is_parent => found.is_code = true,
                Kind::Settings if is_parent || is_in_block => found.is_among_settings = true,
                Kind::Text if is_in_block => texts += 1,
                Kind::Section(place) if is_parent => {
                    found.heading.phase = found.heading.phase.or(place.phase);
                    place
                        .label
                        .split(' ')
                        .filter(|it| !it.is_empty())
                        .for_each(|word| vocabulary::qualify(&mut found.heading, word));
                }
                Kind::Section(place) if is_in_block && place.phase != Some(Phase::Train) => {
                    found.heading.phase = found.heading.phase.or(place.phase);
                }
                Kind::Evaluation(phase) if is_parent || is_in_block => {
                    found.heading.phase = found.heading.phase.or(Some(*phase))
                }
                Kind::Banner(phase) if is_first_result => {
                    found.heading.phase = found.heading.phase.or(Some(*phase))
                }
                _ => {}
            }
            is_in_block &= matches!(kind, Kind::Number | Kind::Text)
                || (is_parent && matches!(kind, Kind::Section(_)));
            if !is_first_result && indentation == 0 {
                break;
            }
        }
        found.is_among_settings |= texts > 1;
        found
    }
}

impl Kind {
    fn of(text: &[u8]) -> Self {
        let opens_block = matches!(text, [.., b':' | b'{' | b'(']);
        if text.starts_with(b"File \"")
            || (text.ends_with(b":")
                && CODE_OPENINGS.iter().any(|it| text.starts_with(it.as_bytes())))
        {
            return Self::Code;
        }
        let separator = memchr::memrchr2(b'=', b':', text).filter(|_| !opens_block);
        let value = separator.map(|at| skip_blanks(&text[at + 1..])).filter(|it| !it.is_empty());
        if let Some(value) =
            value.filter(|it| !it.contains(&b' ') || matches!(it[0], b'[' | b'"' | b'\''))
        {
            let is_number = !matches!(
                number::read(value.strip_prefix(b"'").unwrap_or(value)),
                Err(number::NoValue::Text | number::NoValue::Null)
            );
            if is_number || value[0] != b'[' || !value.contains(&b'/') {
                // A name of a phase of its own, or a second value, ends the block above.
                let name = Word::within(&text[..text.len() - value.len()]);
                let is_single =
                    text.iter().filter(|byte| **byte == b'=' || **byte == b',').count() < 3;
                return match is_number {
                    true if !is_single
                        || (name.phase().is_some() && name.is(Sense::Measure))
                        || name.is(Sense::Counter) =>
                    {
                        Self::Report
                    }
                    true => Self::Number,
                    false if is_single => Self::Text,
                    false => Self::Remark,
                };
            }
        }
        let senses = Word::within(text);
        let has_number = text.iter().any(u8::is_ascii_digit);
        if (senses.is(Sense::Dump) && (opens_block || !has_number))
            || (text.ends_with(b"(") && !senses.is(Sense::Outcome))
        {
            return Self::Settings;
        }
        let other = if has_number && (senses.is(Sense::Measure) || senses.is(Sense::Counter)) {
            Self::Report
        } else {
            Self::Remark
        };
        if !text.ends_with(b":") && senses.phase().is_none() {
            return other;
        }
        let (mut markers, mut place, (counters, _)) =
            (Markers::default(), Place::default(), Counters::of(text));
        markers.read(text, 0, &counters);
        markers.apply(text, text.len(), &mut place);
        // `test 2785` gives a size, and `Test: Total time: 0:00:55` ends a pass.
        let has_size = text.last().is_some_and(u8::is_ascii_digit) && !text.contains(&b':');
        let is_plain = counters.batch.is_some()
            || (place.label.is_empty() && !senses.is(Sense::Measure) && !has_size);
        let is_banner = matches!(
            text,
            [.., b'*', b'*'] | [.., b'=', b'='] | [.., b'-', b'-'] | [.., b'#', b'#']
        );
        match place.phase {
            _ if text.ends_with(b":") => Self::Section(Box::new(place)),
            Some(phase @ (Phase::Val | Phase::Test)) if is_plain && is_banner => {
                Self::Banner(phase)
            }
            Some(phase @ (Phase::Val | Phase::Test)) if is_plain => Self::Evaluation(phase),
            Some(_) | None if is_banner => Self::Report,
            Some(_) | None => other,
        }
    }
}
