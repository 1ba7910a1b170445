//! Reads the words of a line that say whose values it has, or that they are settings.
//!
//! A word counts for the names after it, so a remark after a value changes nothing. Only a keyed
//! one, such as `"mode": "eval"` or `rank=3`, counts for the whole line.

use std::ops::Range;

use trialtap_core::series::{Aggregate, Phase, Place};

use crate::bytes::{count_digits, count_leading, count_trailing, skip_blanks};
use crate::layouts::parts::names::{has_text_value, is_counter, is_in_name};
use crate::layouts::parts::wrapped_number;
use crate::number::{self, NoValue};
use crate::vocabulary::{self, Sense, Word, is_among};

/// These bound the time that a long line takes.
const MAX_MARKS: usize = 64;
const MAX_READ_BYTES: usize = 16 << 10;

/// The markers of one line. They hold offsets only, so they fit any line of its shape.
#[derive(Default)]
pub struct Markers {
    marks: Vec<Mark>,
    /// For each open bracket, the mark that ends with it.
    brackets: Vec<Option<usize>>,
    /// How many of its values are `True`, `None` or the like. A heading such as `config:` counts thrice.
    pub signs_of_settings: usize,
}

struct Mark {
    /// The names that it counts for begin here.
    scope: Range<usize>,
    kind: Kind,
}

enum Kind {
    /// Its digits begin here.
    Rank(usize),
    Phase(Phase),
    /// The `val` of `val loss: 1, acc: 2`, which counts for the later names too.
    PhaseOfName(Phase),
    Aggregate(Aggregate),
    Label(Range<usize>),
    /// A label that the next one replaces, as in `cifar: acc=1, svhn: acc=2`.
    Group(Range<usize>),
    Bracket(Enclosure),
}

/// What a bracket says of the pairs within it.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Enclosure {
    /// As in `Dropout(p=0.1)`.
    Call,
    /// As in `Namespace(lr=0.1)`.
    Settings,
}

/// The word before the one that is being read.
#[derive(Default)]
struct LastWord {
    at: Range<usize>,
    senses: Word,
    is_number: bool,
    is_name: bool,
    /// The first mark of the words that single blanks join to it.
    phrase: usize,
}

impl Markers {
    /// The place that a name would have after all of `line`.
    pub fn place_at_end_of(line: &[u8]) -> Place {
        let mut place = Place::default();
        Self::of(line, 0, false).apply(line, line.len(), &mut place);
        place
    }

    /// Reads `line` from `start` on.
    pub fn of(line: &[u8], start: usize, has_named_count: bool) -> Self {
        let mut markers = Self::default();
        let line = &line[..line.len().min(MAX_READ_BYTES)];
        // `srun -l` and `mpirun --tag-output` put the rank before each line.
        if has_named_count && line[count_digits(line).min(4)..].starts_with(b": ") {
            markers.add_rank(0, line, line);
        } else if let Some(end) = memchr::memmem::find(line, b"]<std") {
            let start = end - count_trailing(&line[..end], u8::is_ascii_digit);
            markers.add_rank(0, line, &line[start..]);
        }
        // Before the first pair that is no count, words are the line's message. After it they are remarks.
        let (mut at, mut last, mut is_message) = (start, LastWord::default(), true);
        while at < line.len() && markers.marks.len() < MAX_MARKS {
            let mut word = at..at + 1;
            match line[at] {
                b'(' | b'[' | b'{' => markers.open_bracket(line, at, &last),
                b')' | b']' | b'}' => {
                    let opened = markers.brackets.pop().flatten();
                    let mark = opened.and_then(|it| markers.marks.get_mut(it));
                    mark.into_iter().for_each(|mark| mark.scope.end = at);
                }
                first if first.is_ascii_alphanumeric() => {
                    let text = &line[at..at + count_leading(&line[at..], is_in_name)];
                    word.end += text.iter().rposition(u8::is_ascii_alphanumeric).unwrap_or(0);
                    let number =
                        LastWord { at: word.clone(), is_number: true, ..Default::default() };
                    last = match number::begins(text) && !text.contains(&b'_') || first <= b'9' {
                        true => number,
                        false => markers.read_word(line, word.clone(), &last, is_message),
                    };
                    is_message &= !last.is_name
                        || is_counter(&line[word.clone()])
                        || (last.senses.is_neutral() && line[word.end] != b'=')
                        || last.senses.is_qualifier()
                        || last.senses.is_any(&[Sense::Process, Sense::LogLevel]);
                }
                _ => {}
            }
            at = word.end;
        }
        markers
    }

    fn read_word(
        &mut self,
        line: &[u8],
        at: Range<usize>,
        last: &LastWord,
        is_message: bool,
    ) -> LastWord {
        let (text, after) = (&line[at.clone()], &line[at.end..]);
        let (senses, gap) = (Word::of(text), &line[last.at.end.min(at.start)..at.start]);
        let is_in_phrase = gap == b" " && !last.is_number && !last.is_name && !last.at.is_empty();
        let phrase = if is_in_phrase { last.phrase } else { self.marks.len() };
        let value = value_after(after);
        let is_name = value.is_some();
        let word = LastWord { at: at.clone(), senses, is_number: false, is_name, phrase };
        let key = &line[last.at.clone()];
        let is_keyed = !last.is_number
            && !gap.contains(&b'{')
            && (matches!(gap.trim_ascii(), [b'=', ..] | [b'"' | b'\'', b':', ..])
                || (gap.starts_with(b":") && has_text_value(key)));
        let stem = text.len() - count_trailing(text, u8::is_ascii_digit);
        let of_stem = Word::of(&text[..stem]);
        let may_be_rank = of_stem.is(Sense::Rank)
            || (of_stem.is(Sense::Process) && is_message && is_at_start(&line[..at.start]));

        if matches!(text, b"True" | b"False" | b"None" | b"true" | b"false" | b"null") {
            self.signs_of_settings += 1;
        } else if is_keyed {
            match senses.phase() {
                Some(phase) => self.add(0, Kind::Phase(phase)),
                None if last.senses.is(Sense::DataKey) => self.add(0, Kind::Label(at)),
                None => {}
            }
            return LastWord { is_number: true, is_name: false, ..word };
        } else if vocabulary::is_log_level(text) && is_message && !is_name {
            self.marks.retain(|mark| matches!(mark.kind, Kind::Rank(_) | Kind::Phase(_)));
        } else if may_be_rank
            && !(is_in_phrase && last.senses.aggregate().is_some())
            && (stem < text.len() || is_name)
        {
            let ends_line = after.len() < 6 && !after.contains(&b':');
            let is_for_line = ends_line || matches!(after, [b'=' | b'"' | b'\'', ..]);
            let digits = value.filter(|_| stem == text.len()).unwrap_or(&line[at.start + stem..]);
            self.add_rank(if is_for_line { 0 } else { at.end }, line, digits);
        } else if let Some(value) = value.filter(|_| is_among(&["class"], text)) {
            let start = line.len() - value.len();
            self.add(at.end, Kind::Label(start..start + count_digits(value)));
        } else if is_name {
            if phrase < self.marks.len() && !is_counter(text) {
                self.end_name(phrase);
            }
            let follows_label =
                gap.starts_with(b":") && !last.is_number && !last.senses.is_neutral();
            if follows_label && !is_message && (self.brackets.is_empty() || gap.ends_with(b"(")) {
                self.add(last.at.end, Kind::Group(last.at.clone()));
            }
            if let Some(phase) = senses.phase() {
                let is_heading = after.starts_with(b":") && is_message;
                self.add(at.end, if is_heading { Kind::Phase } else { Kind::PhaseOfName }(phase));
            }
        } else if matches!(after, [b'"' | b'\'', b':', ..]) {
            // A key counts only for what is nested in it, and the layout gives that.
        } else if is_in_phrase && senses.phase().is_some() && overrules(key, senses) {
        } else if let Some(phase) = senses.phase() {
            let is_remark = line[..at.start].ends_with(b" (")
                && last.is_number
                && after.trim_ascii_end() == b")";
            self.add(if is_remark { 0 } else { at.end }, Kind::Phase(phase));
        } else if !is_message && !after.starts_with(b"[")
            || self.is_no_label(line, &word, last, gap)
        {
        } else if let Some(aggregate) = senses.aggregate() {
            self.add(at.end, Kind::Aggregate(aggregate));
        } else {
            self.signs_of_settings += 3 * usize::from(senses.is(Sense::Dump));
            let opens_group = matches!(after, [b':' | b'[', ..]);
            self.add(at.end, if opens_group { Kind::Group(at) } else { Kind::Label(at) });
        }
        word
    }

    /// True for a word of the message that may differ between the lines of one series: a unit, a
    /// file, an id, a remark in parentheses, or the logger in `INFO:root:`.
    fn is_no_label(&self, line: &[u8], word: &LastWord, last: &LastWord, gap: &[u8]) -> bool {
        let (text, after) = (&line[word.at.clone()], &line[word.at.end..]);
        let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
        let is_remark = line[..word.at.start].iter().rfind(|byte| b"()".contains(byte))
            == Some(&b'(')
            && !after.starts_with(b"):");
        (word.senses.is_neutral() && !word.senses.is_qualifier())
            || is_counter(text)
            || has_text_value(text)
            || matches!(after, [b'=' | b'"' | b'\'', ..] | [b'|', b'=', ..])
            || (last.is_number
                && gap == b" "
                && !after.starts_with(b":")
                && (word.senses.is(Sense::Unit) || text.ends_with(b"s")))
            || text.iter().any(|byte| b"./".contains(byte))
            || digits > if text.iter().any(|byte| b"_-".contains(byte)) { 2 } else { 3 }
            || (gap == b":" && last.senses.is(Sense::LogLevel))
            || (is_remark && !self.brackets.is_empty())
    }

    /// The marks from `first` on have turned out to be the first words of a name.
    fn end_name(&mut self, first: usize) {
        for Mark { scope, kind } in self.marks.split_off(first) {
            if let Kind::Phase(phase) = kind {
                return self.add(scope.start, Kind::PhaseOfName(phase));
            }
        }
    }

    fn open_bracket(&mut self, line: &[u8], at: usize, last: &LastWord) {
        let gap = &line[last.at.end.min(at)..at];
        let is_after_word = !last.is_number
            && !last.at.is_empty()
            && gap.iter().all(|byte| b" :='\"".contains(byte));
        let enclosure = match (line[at], is_after_word) {
            (b'[', _) if gap.ends_with(b"@") => Some(Enclosure::Settings),
            (b'(' | b'{', true) => {
                let senses = Word::within(&line[last.at.clone()]);
                let is_result =
                    senses.is_any(&[Sense::Outcome, Sense::Measure]) || senses.phase().is_some();
                let is_call = gap.is_empty() && line[at] == b'(' && !is_result;
                senses
                    .is(Sense::Dump)
                    .then_some(Enclosure::Settings)
                    .or(is_call.then_some(Enclosure::Call))
            }
            _ => None,
        };
        if self.brackets.len() < MAX_MARKS {
            self.brackets.push(enclosure.map(|_| self.marks.len()));
        }
        enclosure.into_iter().for_each(|enclosure| self.add(at, Kind::Bracket(enclosure)));
    }

    fn add(&mut self, from: usize, kind: Kind) {
        self.marks.push(Mark { scope: from..usize::MAX, kind });
    }

    /// `text` is the part of `line` that begins with the rank.
    fn add_rank(&mut self, from: usize, line: &[u8], text: &[u8]) {
        let (digits, rest) = text.split_at(count_digits(text));
        let is_count = (1..=9).contains(&digits.len())
            && !matches!(rest, [b'.', b'0'..=b'9', ..] | [b'%' | b'A'..=b'Z' | b'a'..=b'z', ..]);
        // Of `rank=9 local_rank=1`, the first tells more.
        let is_first = !self.marks.iter().any(|mark| matches!(mark.kind, Kind::Rank(_)));
        if is_count && (is_first || from > 0) {
            self.add(from, Kind::Rank(line.len() - text.len()));
        }
    }

    /// Adds what the markers say to the place of the name at `at`. Gives the bracket that it is in.
    pub fn apply(&self, line: &[u8], at: usize, place: &mut Place) -> Option<Enclosure> {
        let (mut group, mut enclosure) = (None, None);
        let qualify = |place: &mut Place, word: &Range<usize>| {
            vocabulary::qualify(place, str::from_utf8(&line[word.clone()]).unwrap_or_default());
        };
        for mark in self.marks.iter().filter(|mark| mark.scope.contains(&at)) {
            match &mark.kind {
                Kind::Rank(at) => {
                    let digits = line[*at..].iter().take_while(|byte| byte.is_ascii_digit());
                    place.rank = Some(digits.fold(0, |sum, it| sum * 10 + u32::from(it - b'0')));
                }
                Kind::Phase(phase) => place.phase = Some(*phase),
                Kind::PhaseOfName(_) if vocabulary::phase_in(&place.metric).is_some() => {}
                Kind::PhaseOfName(phase) => place.phase = Some(*phase),
                Kind::Aggregate(aggregate) => place.aggregate = Some(*aggregate),
                Kind::Label(word) => qualify(place, word),
                Kind::Group(word) => group = Some(word),
                Kind::Bracket(own) => enclosure = enclosure.max(Some(*own)),
            }
        }
        group.into_iter().for_each(|word| qualify(place, word));
        enclosure
    }
}

/// True if the word `before` a phase makes it none, as in `test evaluation` or `after training`.
fn overrules(before: &[u8], phase: Word) -> bool {
    (Word::of(before).is(Sense::Test) && phase.is(Sense::Val)) || is_among(&["after"], before)
}

/// True if a word after `before` begins its line, a bracket or a log's message.
fn is_at_start(before: &[u8]) -> bool {
    matches!(before, [] | [.., b'[' | b'('] | [.., b'-', b' ']) || before.ends_with(b"INFO ")
}

/// The text of a value, if `text` is what follows the name of a number.
fn value_after(text: &[u8]) -> Option<&[u8]> {
    let gap = count_leading(text, |byte| b" \t=:'\"#".contains(byte));
    let value = skip_blanks(text[gap..].strip_prefix(b"[").unwrap_or(&text[gap..]));
    let is_value = number::begins(value)
        || !matches!(wrapped_number::read(value), Err(NoValue::Text | NoValue::Null));
    (is_value && gap > 0).then_some(value)
}
