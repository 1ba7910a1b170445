//! Text in, observations out.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::encoding::Decoder;
use super::grammar::{Captures, NameFinder, Names, Object, Pair, Style};
use super::intake::{Intake, Notes, SkipReason};
use super::lines::{Lines, Piece, line_around, lines_with};
use super::near_miss::Examiner;
use super::number::Refusal;
use super::quoted::{Header, death_notice};
use super::repeats::Repeats;
use super::{LastLine, Observation, escapes, quote};
use crate::spec::{Format, Reading, StopRules};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Its results depend neither on how the bytes are split, nor on where its state is saved and restored.
pub struct TextReader {
    decoder: Decoder,
    lines: Lines,
    stripped: Vec<u8>,
    parser: Parser,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TextReaderState {
    decoder: Decoder,
    lines: Lines,
    #[serde(default)]
    header: Header,
    notes: Notes,
}

struct Parser {
    grammar: Grammar,
    listed: Option<NameFinder>,
    ruled: Vec<String>,
    /// Of the last line before the next block.
    header: Header,
    repeats: Repeats,
    examiner: Examiner,
    intake: Intake,
}

enum Grammar {
    Pairs(Style),
    Json,
    Filters(Captures),
}

/// What is worked out once for all the values of a line.
struct Line<'a> {
    range: Range<usize>,
    context: Context,
    /// A value that ends here or later may have lost its end, and `end` decides.
    doubtful_from: usize,
    end: LastLine<'a>,
    /// From here on the line quotes a command.
    quoted_from: usize,
}

impl TextReader {
    pub fn new(reading: &Reading, state: TextReaderState) -> Self {
        let grammar = match reading.format() {
            _ if !reading.filters().is_empty() => {
                Grammar::Filters(Captures::new(reading.filters()))
            }
            Format::Json => Grammar::Json,
            Format::Katib => Grammar::Pairs(Style::Katib),
            _ => Grammar::Pairs(Style::Auto),
        };
        let (listed, intake) =
            (NameFinder::new(reading.metrics()), Intake::new(reading, state.notes));
        let parser = Parser {
            grammar,
            listed,
            ruled: Vec::new(),
            header: state.header,
            repeats: Repeats::default(),
            examiner: Examiner::default(),
            intake,
        };
        Self { decoder: state.decoder, lines: state.lines, stripped: Vec::new(), parser }
    }

    /// Has the metric of each rule read as a listed one is, even with no list.
    pub fn reserve(&mut self, rules: &StopRules) {
        self.parser.intake.reserve(rules);
        // A name can't reach back into the line before.
        let names = rules
            .as_slice()
            .iter()
            .map(|rule| &rule.name)
            .filter(|name| !name.contains(char::is_control));
        self.parser.ruled = names.cloned().collect();
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Observation)) {
        let Self { decoder, lines, stripped, parser } = self;
        decoder.push(bytes, |text| lines.push(text, |piece| parser.take(piece, stripped, emit)));
    }

    /// Reads a last line that has no end, and gets ready for a new stream.
    pub fn finish(&mut self, last_line: LastLine, emit: &mut impl FnMut(&Observation)) {
        let Self { decoder, lines, stripped, parser } = self;
        lines.push(&decoder.finish(), |piece| parser.take(piece, stripped, emit));
        parser.read(escapes::strip(&lines.finish(), stripped), last_line, emit);
        parser.header = Header::None;
    }

    /// What has been pushed since the last line end.
    pub fn unfinished(&self) -> &[u8] {
        self.lines.unfinished()
    }

    pub fn next_attempt(&mut self) {
        (self.decoder, self.lines, self.parser.header) = Default::default();
        self.parser.intake.next_attempt();
    }

    pub fn state(&self) -> TextReaderState {
        TextReaderState {
            decoder: self.decoder.clone(),
            lines: self.lines.clone(),
            header: self.parser.header,
            notes: self.parser.intake.notes.clone(),
        }
    }

    pub fn intake(&self) -> &Intake {
        &self.parser.intake
    }

    pub fn intake_mut(&mut self) -> &mut Intake {
        &mut self.parser.intake
    }
}

impl Parser {
    fn take(&mut self, piece: Piece, stripped: &mut Vec<u8>, emit: &mut impl FnMut(&Observation)) {
        match piece {
            Piece::Block(block) => {
                self.read(escapes::strip(block, stripped), LastLine::Whole, emit)
            }
            Piece::Overlong(start) => {
                self.header = Header::None;
                self.intake
                    .skip(SkipReason::LongLine, || format!("a line from {}", quote(start, 0)));
            }
        }
    }

    fn read(&mut self, block: &[u8], last_line: LastLine, emit: &mut impl FnMut(&Observation)) {
        let Self { grammar, listed, ruled, header, repeats, examiner, intake } = self;
        let end_of =
            |line: &Range<usize>| if line.end == block.len() { last_line } else { LastLine::Whole };
        match grammar {
            Grammar::Pairs(style) => {
                let (mut line, mut quoted) = (Line::new(block, 0..0, LastLine::Whole), false);
                for pair in
                    style.pairs(block, listed.as_ref().map_or(Names::AnyAnd(ruled), Names::Listed))
                {
                    if pair.span.start >= line.range.end {
                        let range = line_around(block, pair.span.start);
                        line = Line::new(block, range.clone(), end_of(&range));
                        quoted = header.quotes(block, range.start);
                        repeats.next_line();
                    }
                    if !quoted {
                        line.offer(block, &pair, intake, emit);
                        if pair.value.is_ok() {
                            repeats.note(block, &pair, intake);
                        }
                    }
                }
            }
            Grammar::Filters(captures) => {
                let find = |from| {
                    listed.as_ref().map_or(Some(from), |names| Some(names.find(block, from)?.start))
                };
                for range in
                    lines_with(block, find).filter(|line| !header.quotes(block, line.start))
                {
                    let end = end_of(&range);
                    // Go, too, matches a byte that isn't UTF-8 as U+FFFD.
                    let text = String::from_utf8_lossy(without_mark(&block[range]));
                    let mut line = None;
                    captures.pairs(&text, |pair| {
                        if str::from_utf8(pair.name).is_ok_and(|name| intake.wants(name)) {
                            let line = line.get_or_insert_with(|| {
                                Line::new(text.as_bytes(), 0..text.len(), end)
                            });
                            line.offer(text.as_bytes(), &pair, intake, emit);
                        }
                    });
                }
            }
            Grammar::Json => {
                for range in
                    lines_with(block, |from| Some(from + memchr::memchr(b'{', &block[from..])?))
                {
                    if !header.quotes(block, range.start) {
                        read_object(without_mark(&block[range]), intake, emit);
                    }
                }
            }
        }
        if let Some((diagnosis, reading)) = intake.open_diagnosis() {
            examiner.examine(block, *header, reading, diagnosis);
        }
        *header = header.after(block);
    }
}

fn read_object(line: &[u8], intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
    match Object::parse(line) {
        None => {}
        Some(Err(_)) => intake.skip(SkipReason::BadJson, || quote(line, 0)),
        Some(Ok(object)) => object.members(|name, value| match value.map(str::from_utf8) {
            _ if name.is_empty() || !intake.wants(name) => {}
            Ok(Ok(number)) => intake.accept(name, number, object.context, emit),
            Ok(Err(_)) => {}
            Err(refusal) => {
                intake.refuse(name, refusal, || {
                    quote(line, memchr::memmem::find(line, name.as_bytes()).unwrap_or(0))
                });
            }
        }),
    }
}

impl<'a> Line<'a> {
    fn new(block: &[u8], range: Range<usize>, mut end: LastLine<'a>) -> Self {
        let mut text = without_mark(&block[range.clone()]);
        let (mut doubtful_from, mut quoted_from) = (usize::MAX, usize::MAX);
        if is_clipped_bar(text) {
            end = LastLine::Cut;
        }
        if let Some(notice) = death_notice(text) {
            let start = range.end - text.len();
            (doubtful_from, quoted_from) = (start + notice.start, start + notice.end);
            (text, end) = (&text[..notice.start], LastLine::Cut);
        } else if !matches!(end, LastLine::Whole) {
            let doubtful =
                text.iter().rev().take_while(|byte| b"0123456789.,:eE+-_/".contains(byte)).count();
            doubtful_from = range.end - doubtful;
            if matches!(end, LastLine::Cut) {
                text = &text[..text.len() - doubtful];
            }
        }
        let object = text
            .trim_ascii_start()
            .starts_with(b"{\"")
            .then(|| Object::parse(text)?.ok())
            .flatten();
        let context = object.map_or_else(|| Context::of_text(text), |object| object.context);
        Self { range, context, doubtful_from, end, quoted_from }
    }

    #[inline]
    fn offer(
        &self,
        block: &[u8],
        pair: &Pair,
        intake: &mut Intake,
        emit: &mut impl FnMut(&Observation),
    ) {
        let Ok(name) = str::from_utf8(pair.name) else { return };
        if pair.span.start >= self.quoted_from {
            return;
        }
        let value = pair.value.and_then(|value| str::from_utf8(value).map_err(|_| Refusal::Text));
        let is_cut = |value| pair.span.end >= self.doubtful_from && self.end.doubts(name, value);
        match value.and_then(|value| if is_cut(value) { Err(Refusal::Cut) } else { Ok(value) }) {
            Ok(value) => intake.accept(name, value, self.context, emit),
            Err(refusal) => {
                intake.refuse(name, refusal, || {
                    quote(&block[self.range.clone()], pair.span.start - self.range.start)
                });
            }
        }
    }
}

/// tqdm cuts its line at the terminal's width, in the middle of a number if need be: `[00:01<00:09, loss=0.5`.
fn is_clipped_bar(line: &[u8]) -> bool {
    let Some(bracket) = memchr::memrchr2(b'[', b']', line) else { return false };
    let clock = line[bracket + 1..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit() || **byte == b':')
        .count();
    matches!(line[bracket..].split_at(1 + clock), ([b'[', .., b':', _, _], [b'<' | b',', ..]))
}

fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)
}
