//! Keeps out the values of lines whose words several writers have shuffled.
//!
//! Unbuffered Python writes each argument of a `print` apart. When two ranks do so at once,
//! `2 step 25 loss: ` and the `0` that begins another line make a loss that nobody printed. A pipe
//! names no writer, so the text is all there is to go by. Three rules do that:
//!
//! 1. A line that could hide another writer's pieces waits, the first time that its form comes.
//! 2. A shuffle is proven by a line that has all the words of another, and some of them again, or
//!    by two numbers that have run together.
//! 3. From then on, a line with those words counts only if no writer is in the middle of another,
//!    and if it and both its neighbours have a form that three tidy lines in a row have had.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::bytes::{count_digits, count_trailing, digit_runs, mix};
use crate::layouts::parts::LineFinds;
use crate::lines::{ByShape, TextLine};
use crate::observations::{Emit, Intake, Report, SkipReason};
use crate::quote::quote_text;

/// A line waits for so many lines, or so long, or until so many values wait.
const WAIT_LINES: usize = 512;
const WAIT_MICROSECONDS: i64 = 500_000;
const MAX_WAITING_VALUES: usize = 1024;
/// After a proof, so many lines wait for their next neighbour whatever their form.
const LINES_IN_DOUBT: u32 = 256;
/// A writer that seems to stay in the middle of a line for so long has died, or never began one.
const STALL_LINES: u32 = 2048;
const STALL_MICROSECONDS: i64 = 2_000_000;
const CONVINCING_RUN: u8 = 3;
const MAX_FORMS: usize = 64;
/// A new line is compared with so many whole ones, and so many that wait.
const MAX_COMPARED: usize = 8;
const MAX_COMPARED_BYTES: usize = 256;
/// Floats that are printed in full have at least so many decimals, and vary in length.
const FULL_DECIMALS: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShuffleGuard {
    pub found: Option<Shuffle>,
    /// One whole line of each of the latest shapes.
    whole_lines: VecDeque<Line>,
    usual_forms: VecDeque<u32>,
    /// The form of the last lines, and how many in a row have had it.
    run: (u32, u8),
    waiting: VecDeque<Line>,
    waiting_values: usize,
    lines_in_doubt: u32,
    /// The line that stopped waiting last was not whole.
    follows_piece: bool,
}

/// What is known of a stream whose lines were shuffled.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    /// The line with the surplus, and the one that proves it.
    lines: [String; 2],
    pub values_left_out: u64,
    /// The first word of the shuffled lines. It comes more often than their line ends while a
    /// writer is in the middle of one.
    opening: String,
    unended: usize,
    /// How many whole lines have come since a piece, and when last no line was unended.
    stall: (u32, i64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Line {
    text: String,
    /// One bit for each letter that it has.
    letters: u64,
    /// A checksum of the text without its digits. The form adds how many digits each value has.
    shape: u32,
    form: u32,
    is_misfit: bool,
    /// A foreign digit would not show in it.
    hides_digits: bool,
    is_suspect: bool,
    /// It has the words of the shuffled lines.
    is_concerned: bool,
    arrival: i64,
    reports: Vec<Report>,
}

impl ShuffleGuard {
    /// True while any line may be a proof, or a neighbour that matters.
    pub fn needs_every_line(&self) -> bool {
        !self.waiting.is_empty() || self.lines_in_doubt > 0
    }

    /// Takes each line that is shown, before its values. A bar writes each frame at once, and so
    /// `is_safe`. `known` keeps a checksum of each shape.
    pub fn begin_line(
        &mut self,
        (line, finds, is_safe): (&TextLine, &LineFinds, bool),
        known: &mut ByShape<u32>,
        now: i64,
    ) {
        let is_misfit = finds.skip == Some(SkipReason::BadRow);
        if !self.needs_every_line() && (is_safe || !(is_misfit || finds.may_have_report())) {
            return;
        }
        let (key, line) = (line.shape.filter(|_| !is_safe), line.bytes);
        let text = if is_safe { b"~" } else { &line[..line.len().min(MAX_COMPARED_BYTES)] };
        let marks = text.iter().filter(|byte| !byte.is_ascii_digit() && **byte != b'-');
        let shape = *known.get(key, || marks.fold(0, |sum, byte| mix(sum, *byte)));
        let is_known = self.whole_lines.iter().any(|whole| whole.shape == shape);
        let is_counted = opens_with_count(text);
        if is_known && !is_counted && self.found.is_none() && self.waiting.is_empty() {
            return;
        }
        let (mut form, mut hides_digits) = (shape, false);
        for value in finds.all.iter().filter_map(|find| finds.text(find.value.as_ref().ok()?, line))
        {
            let value = value.trim_start_matches('-').as_bytes();
            let (whole, last) = (count_digits(value), count_trailing(value, u8::is_ascii_digit));
            hides_digits |= is_counted && last >= FULL_DECIMALS;
            // A line's own count grows longer in the course of a run.
            if value.as_ptr() != line.as_ptr() {
                form = mix(form, (whole << 8 | last.min(FULL_DECIMALS)) as u32);
            }
        }
        let has_many_forms = self.usual_forms.len() == MAX_FORMS && self.found.is_none();
        let is_usual = self.usual_forms.contains(&form) || (has_many_forms && is_known);
        if is_usual && !self.needs_every_line() {
            return;
        }
        let is_odd = is_counted || is_misfit || (!is_known && repeats_first_word(text));
        let mut line = Line { shape, form, is_misfit, hides_digits, ..Line::default() };
        (line.text, line.letters) = (String::from_utf8_lossy(text).into_owned(), letters_of(text));
        (line.is_suspect, line.arrival) = (is_odd && !is_usual && !is_safe, now);
        self.add(line, finds.may_have_report() || is_misfit, is_known);
    }

    fn add(&mut self, mut line: Line, has_name: bool, is_known: bool) {
        self.lines_in_doubt = self.lines_in_doubt.saturating_sub(1);
        let suspects = self.waiting.iter().rev().filter(|it| it.is_suspect).take(MAX_COMPARED);
        let wholes = self.whole_lines.iter().filter(|_| line.is_suspect);
        let mut pairs = suspects.map(|it| [it, &line]).chain(wholes.map(|whole| [&line, whole]));
        let proof = (pairs.find(|[longer, other]| longer.has_surplus(other)))
            .or_else(|| (has_name && is_plainly_two(&line.text)).then_some([&line; 2]));
        if let Some(lines) = proof.map(|lines| lines.map(|it| it.text.clone())) {
            let found = self.found.get_or_insert_with(|| Shuffle::of(lines, line.arrival));
            for waiting in self.waiting.iter_mut().rev().take_while(|it| !it.is_concerned) {
                waiting.is_concerned = found.concerns(waiting);
            }
            self.lines_in_doubt = LINES_IN_DOUBT;
        }
        line.is_concerned = self.found.as_ref().is_some_and(|found| found.concerns(&line));
        line.hides_digits &= self.lines_in_doubt > 0 || line.is_suspect;
        if line.is_concerned || self.found.is_none() {
            let earlier = if self.run.0 == line.form { self.run.1 } else { 0 };
            self.run = (line.form, earlier.saturating_add(1));
            // Ranks in lockstep repeat one shuffle, but not from the first line on.
            let is_first = self.found.is_none() && self.waiting.len() < CONVINCING_RUN.into();
            let is_whole = || is_known || is_first || is_tidy(&line.text);
            if self.run.1 == CONVINCING_RUN && has_name && !line.is_misfit && is_whole() {
                self.learn(&line);
            }
        }
        if line.is_suspect || line.is_concerned || !self.waiting.is_empty() {
            line.is_suspect &= has_name;
            self.waiting.push_back(line);
        } else if has_name {
            self.learn(&line);
        }
    }

    fn learn(&mut self, line: &Line) {
        if !self.whole_lines.iter().any(|whole| whole.shape == line.shape) {
            self.whole_lines.truncate(MAX_COMPARED - 1);
            self.whole_lines.push_front(Line { reports: Vec::new(), ..line.clone() });
        }
        if !self.usual_forms.contains(&line.form) {
            self.usual_forms.truncate(MAX_FORMS - 1);
            self.usual_forms.push_front(line.form);
        }
    }

    /// Takes a value of the current line. It goes to the intake now, later or never.
    pub fn take(&mut self, report: &mut Report, intake: &mut Intake, emit: Emit) {
        let Some(line) = self.waiting.back_mut() else { return intake.take(report, emit) };
        intake.hold_back(report);
        line.reports.push(report.clone());
        self.waiting_values += 1;
        // One huge line must not fill the memory. Its further values then don't wait.
        if self.waiting_values > 2 * MAX_WAITING_VALUES {
            self.release(intake, emit, Some(i64::MAX));
        }
    }

    /// Passes on the lines that have waited for enough others, or for long enough by the time `now`.
    pub fn release(&mut self, intake: &mut Intake, emit: Emit, now: Option<i64>) {
        while let Some(first) = self.waiting.front()
            && (!(first.is_suspect || first.is_concerned)
                || self.waiting.len() > WAIT_LINES
                || self.waiting_values > MAX_WAITING_VALUES
                || now.is_some_and(|now| now.saturating_sub(first.arrival) >= WAIT_MICROSECONDS))
            && let Some(line) = self.waiting.pop_front()
        {
            let is_piece = |it: &Line| it.is_concerned && !self.usual_forms.contains(&it.form);
            let has_bad_neighbour =
                self.follows_piece || self.waiting.front().is_some_and(is_piece);
            self.follows_piece = is_piece(&line);
            let passes = self.found.as_mut().filter(|_| line.is_concerned).is_none_or(|found| {
                found.count(&line, self.follows_piece);
                found.unended == 0
                    && !(self.follows_piece || has_bad_neighbour || line.hides_digits)
            });
            if passes && !line.is_misfit && !line.reports.is_empty() {
                self.learn(&line);
            }
            self.waiting_values -= line.reports.len();
            for mut report in line.reports {
                // No mix of digits can make `nan` or `inf`, so those are never in doubt.
                match self.found.as_mut().filter(|_| !passes && report.not_finite.is_none()) {
                    Some(found) => found.values_left_out += 1,
                    None => intake.take(&mut report, emit),
                }
            }
        }
    }
}

impl Shuffle {
    fn of(lines: [String; 2], now: i64) -> Self {
        let opening = undoubled(words(&lines[0]).next().unwrap_or_default()).to_owned();
        Self { lines, opening, stall: (0, now), ..Self::default() }
    }

    /// Counts the lines that a line of the shuffled ones begins and ends.
    fn count(&mut self, line: &Line, is_piece: bool) {
        let openings = |text: &str| text.matches(&self.opening).count();
        if is_piece && !self.opening.is_empty() {
            let of_whole =
                openings(&self.lines[1]).min(openings(&self.lines[0]).div_ceil(2)).max(1);
            self.unended = (self.unended + openings(&line.text)).saturating_sub(of_whole);
        }
        self.stall.0 = if is_piece { 0 } else { self.stall.0 + 1 };
        let is_over =
            self.stall.0 > STALL_LINES || line.arrival - self.stall.1 > STALL_MICROSECONDS;
        if self.unended == 0 || (is_over && !is_piece) {
            (self.unended, self.stall) = (0, (0, line.arrival));
        }
    }

    pub fn quoted(&self) -> String {
        let [surplus, proof] = &self.lines;
        let proof = (proof != surplus).then(|| format!(" and {}", quote_text(proof)));
        quote_text(surplus) + &proof.unwrap_or_default()
    }

    /// True for a line with the shuffled lines' first word, or with nothing but their letters.
    fn concerns(&self, line: &Line) -> bool {
        let theirs = letters_of(self.lines[0].as_bytes());
        (!self.opening.is_empty() && line.text.contains(&self.opening))
            || (line.text != "~" && line.letters & !theirs == 0)
    }
}

/// The `e` of an exponent doesn't count.
fn letters_of(text: &[u8]) -> u64 {
    let letters = text.iter().filter(|byte| byte.is_ascii_alphabetic() && **byte != b'e');
    letters.fold(0, |bits, letter| bits | 1 << (letter % 64))
}

/// The `rank` of `rankrankrank`.
fn undoubled(word: &str) -> &str {
    let mut starts = (3..word.len()).filter_map(|length| word.get(..length));
    starts.find(|start| word.split(start).all(str::is_empty)).unwrap_or(word)
}

/// True if the gaps of a line are all alike, with none at its ends. A shuffle that has glued two of
/// a `print`'s arguments together has left their separator elsewhere.
fn is_tidy(text: &str) -> bool {
    let is_gap = |c: char| " \t,;".contains(c);
    let mut gaps = text.split(|c| !is_gap(c)).filter(|gap| !gap.is_empty());
    let first = gaps.next();
    text.trim_matches(is_gap) == text && gaps.all(|gap| Some(gap) == first)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty() && *word != "e")
}

/// True for a line that begins with a bare count. The first thing that another writer prints can
/// then run into a value, and leave no word as a sign.
fn opens_with_count(text: &[u8]) -> bool {
    matches!(
        (count_digits(text), &text[count_digits(text)..]),
        (1.., [b' ' | b'\t' | b',' | b';', ..] | [b':', b' ', ..])
    )
}

fn repeats_first_word(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let first = words(&text).next().unwrap_or_default();
    // The items of a list have the same words too.
    first.len() > 1 && !text.contains("}, {") && text.matches(undoubled(first)).count() > 1
}

/// True for a line with `1.23451.3456`, with `rankrank` at its start, or with a count and then all of
/// its words twice. A version or a date has fewer digits between its points.
fn is_plainly_two(text: &str) -> bool {
    let is_two_numbers = |number: &str| match Vec::from_iter(number.split('.'))[..] {
        [first, middle, last] => !first.is_empty() && middle.len() > 2 && !last.is_empty(),
        _ => false,
    };
    let first = words(text).next().unwrap_or_default();
    let is_doubled = (8..64).contains(&first.len()) && first >= "a" && undoubled(first) != first;
    let words = Vec::from_iter(words(text).filter(|_| opens_with_count(text.as_bytes())));
    let (first_half, second_half) = words.split_at(words.len() / 2);
    text.split(|c: char| !c.is_ascii_digit() && c != '.').any(is_two_numbers)
        || is_doubled
        || (!words.is_empty() && first_half == second_half)
}

impl Line {
    /// True if it is `other` with more of the same words, or with a number too many.
    fn has_surplus(&self, other: &Self) -> bool {
        self.letters == other.letters
            && (self.shape != other.shape || !opens_with_count(other.text.as_bytes()))
            && self.text.len() < MAX_COMPARED_BYTES
            && has_surplus(&self.text, &other.text, self.is_misfit || other.is_misfit)
    }
}

/// `has_misfit` tells whether one of the lines is a row that doesn't fit its table.
fn has_surplus(line: &str, other: &str, has_misfit: bool) -> bool {
    let mut rest = words(line).collect::<String>();
    let mut own_words: Vec<_> = words(other).collect();
    let letters = |words: &[&str]| words.iter().map(|word| word.len()).sum::<usize>();
    let (surplus, has_all) =
        (rest.len().checked_sub(letters(&own_words)), own_words.iter().all(|it| rest.contains(it)));
    own_words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    own_words.iter().for_each(|word| rest = rest.replace(word, ""));
    let is_mark = |c: &char| c.is_ascii_punctuation() && !"-.".contains(*c);
    if !has_all
        || !rest.is_empty()
        || !line.chars().filter(is_mark).all(|mark| other.contains(mark))
    {
        return false;
    }
    let numbers = |text: &str| {
        digit_runs(text.as_bytes()).filter(|at| !text[..*at].ends_with(['.', '-'])).count()
    };
    let cells = |text: &str| {
        text.split([',', ';', '\t'])
            .map(|cell| cell.split_whitespace().count().max(1))
            .sum::<usize>()
    };
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let (count, lacks_count) = (count_digits(line.as_bytes()), !opens_with_count(other.as_bytes()));
    // The count that `other` lacks has run into a number of `line`.
    let has_its_count = lacks_count
        && line.len() - count > other.len()
        && without_digits(line) == without_digits(other);
    match surplus {
        Some(0) if !opens_with_count(line.as_bytes()) => false,
        Some(0) if own_words.is_empty() => {
            has_its_count
                || (has_misfit
                    && other.trim_end_matches('.').contains('.')
                    && cells(line) > cells(other) + 1)
        }
        Some(0) => has_its_count || numbers(line) > numbers(other) + usize::from(lacks_count),
        // Two whole reports in one line have twice the words and twice the numbers.
        Some(surplus) => {
            numbers(line) * letters(&own_words) != numbers(other) * (letters(&own_words) + surplus)
        }
        None => false,
    }
}
