//! Notices that one name comes in the lines of several ranks, or of both training and testing.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use trialtap_core::spec::LinePattern;

use crate::bytes::{count_digits, count_leading};
use crate::quote::quote;
use crate::vocabulary;

/// Markers are looked for only so far into a line.
const SEARCHED_BYTES: usize = 160;
/// The usual name of the phase of training.
const TRAINING: &str = "train";
/// How torchrun and most programs call a rank. torchrun's `--tee` prints `[default0]:`.
const RANK_WORDS: [&str; 4] = ["rank", "local_rank", "global_rank", "default"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MixKind {
    Ranks,
    Phases,
}

/// Two lines that give one name the values of different series.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MixedLines {
    pub name: String,
    pub quoted: [String; 2],
    /// A value for `lines` that was seen to match one of the two and not the other.
    pub pattern: Option<String>,
}

/// The words of a line that say whose values it has. Its memory is used again for the next line.
#[derive(Default)]
pub struct LineMarkers {
    /// Such as `rank=3`, with where its number is.
    rank: Option<(Range<usize>, Range<usize>)>,
    /// Words such as `Test`, each with the usual name of its phase.
    phases: Vec<(Range<usize>, &'static str)>,
    /// The `60/60` of a Keras bar. Only its count of batches tells `evaluate` from `fit`.
    batches: Option<Range<usize>>,
    /// Some word begins as a marker does.
    has_candidate: bool,
    /// The shape of the last line, if it had no such word.
    shape_with_none: Option<u32>,
}

/// A value whose name begins at `at` in `line`.
pub struct MarkedValue<'a> {
    pub line: &'a [u8],
    pub name: &'a str,
    pub at: usize,
    pub is_given: bool,
}

/// The first marker of each kind that a name has come with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenMarkers {
    rank: Option<Box<SeenMarker>>,
    phase: Option<Box<SeenMarker>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct SeenMarker {
    /// The rank's number, or the usual name of the phase.
    meaning: String,
    printed: String,
    line_start: String,
}

impl LineMarkers {
    /// As `find`, but skips the search if the last line had this shape and no marker.
    #[inline]
    pub fn find_in_shape(&mut self, line: &[u8], shape: Option<u32>) {
        if shape.is_none() || shape != self.shape_with_none {
            self.find(line);
            self.shape_with_none = shape.filter(|_| !self.has_candidate);
        }
    }

    pub fn find(&mut self, line: &[u8]) {
        self.batches = keras_batches(line);
        self.has_candidate = self.batches.is_some();
        self.rank = None;
        self.phases.clear();
        let searched = &line[..line.len().min(SEARCHED_BYTES)];
        for start in 0..searched.len().saturating_sub(2) {
            // Nearly every place is ruled out by its first three letters.
            let letters = [0, 1, 2].map(|offset| searched[start + offset] | 0x20);
            let may_be_marker = matches!(
                &letters,
                b"ran" | b"loc" | b"glo" | b"def" | b"tra" | b"val" | b"dev" | b"eva" | b"tes"
            );
            if !may_be_marker || line[..start].last().is_some_and(is_in_marker) {
                continue;
            }
            self.has_candidate = true;
            let word = start..start + count_leading(&line[start..], is_in_marker);
            match vocabulary::data_split(&line[word.clone()]) {
                Some(phase) if stands_alone(line, word.clone()) => self.phases.push((word, phase)),
                None if self.rank.is_none() => {
                    self.rank = rank_after(line, word).map(|number| (start..number.end, number));
                }
                _ => {}
            }
        }
    }

    pub fn has_rank(&self) -> bool {
        self.rank.is_some()
    }

    /// Compares the markers of a value with those that its name had before. `is_new` tells whether
    /// a mix of some kind is still worth describing.
    #[inline]
    pub fn compare(
        &self,
        value: MarkedValue,
        seen: &mut SeenMarkers,
        is_new: impl Fn(MixKind) -> bool,
    ) -> Option<(MixKind, MixedLines)> {
        let MarkedValue { line, name, at, is_given } = value;
        let is_as_before =
            !is_given || seen.phase.as_ref().is_some_and(|first| first.meaning == TRAINING);
        if (!self.has_candidate && is_as_before) || vocabulary::is_bookkeeping(name) {
            return None;
        }
        let rank = self.rank.as_ref().map(|(printed, number)| (printed, &line[number.clone()]));
        let phase = self.phases.iter().rfind(|(word, _)| word.end < at);
        let phase = phase.map(|(printed, phase)| (printed, phase.as_bytes()));
        let phase =
            phase.or(self.batches.as_ref().map(|batches| (batches, &line[batches.clone()])));
        // The lines of training often say nothing of it, while those of the test do.
        let phase = phase.or(is_given.then_some((&(0..0), TRAINING.as_bytes())));
        for (kind, marker, first) in
            [(MixKind::Ranks, rank, &mut seen.rank), (MixKind::Phases, phase, &mut seen.phase)]
        {
            let Some((printed, meaning)) = marker.filter(|_| is_new(kind)) else { continue };
            let current = || SeenMarker::new(meaning, &line[printed.clone()], line);
            let first = first.get_or_insert_with(|| Box::new(current()));
            if first.meaning.as_bytes() != meaning {
                return Some((kind, MixedLines::new(kind, name, [first, &current()])));
            }
        }
        None
    }
}

impl SeenMarker {
    fn new(meaning: &[u8], printed: &[u8], line: &[u8]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let line_start = text(&line[..line.len().min(2 * SEARCHED_BYTES)]);
        Self { meaning: text(meaning), printed: text(printed), line_start }
    }
}

impl MixedLines {
    fn new(kind: MixKind, name: &str, markers: [&SeenMarker; 2]) -> Self {
        let [first, second] = markers;
        // Most users want the lowest rank, and the phase that is not called training.
        let wants_second = match kind {
            MixKind::Ranks => {
                (second.meaning.len(), &second.meaning) < (first.meaning.len(), &first.meaning)
            }
            MixKind::Phases => first.meaning == TRAINING,
        };
        let (wanted, other) = if wants_second { (second, first) } else { (first, second) };
        let tells_apart = |written: &String| {
            written.parse().is_ok_and(|pattern: LinePattern| {
                let regex = pattern.compile();
                regex.is_match(&wanted.line_start) && !regex.is_match(&other.line_start)
            })
        };
        let pattern = Some(format!(r"\b{}\b", regex::escape(&wanted.printed))).filter(tells_apart);
        let quoted = markers.map(|marker| quote(marker.line_start.as_bytes(), 0));
        Self { name: name.to_owned(), quoted, pattern }
    }
}

fn keras_batches(line: &[u8]) -> Option<Range<usize>> {
    let done = count_digits(line);
    let total = count_digits(line[done..].strip_prefix(b"/")?);
    memchr::memmem::find(line, b"s/step").map(|_| 0..done + 1 + total)
}

fn is_in_marker(byte: &u8) -> bool {
    byte.is_ascii_alphabetic() || *byte == b'_'
}

/// False for a word that is a part of a name or a path, as in `val/loss` or `train.py`.
fn stands_alone(line: &[u8], word: Range<usize>) -> bool {
    let is_joined_before = matches!(&line[..word.start], [.., b'.' | b'/' | b'0'..=b'9']);
    let is_joined_after =
        matches!(&line[word.end..], [b'.' | b'/' | b'-', b'A'..=b'Z' | b'a'..=b'z', ..]);
    !is_joined_before && !is_joined_after
}

/// Where the number of the rank is, if `word` names one.
fn rank_after(line: &[u8], word: Range<usize>) -> Option<Range<usize>> {
    let text = &line[word.clone()];
    if !vocabulary::is_among(&RANK_WORDS, text) {
        return None;
    }
    let start = word.end + count_leading(&line[word.end..], |byte| b" =:'\"[(".contains(byte));
    let end = start + count_digits(&line[start..]);
    let is_setting = text.eq_ignore_ascii_case(b"default") && start > word.end;
    let has_fraction = matches!(&line[end..], [b'.', b'0'..=b'9', ..]);
    (end > start && !is_setting && !has_fraction).then_some(start..end)
}
