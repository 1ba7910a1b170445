//! Keeps out the values of lines whose words several writers have shuffled.
//!
//! Unbuffered Python writes each argument of a `print` apart. When two ranks do so at once,
//! `2 step 25 loss: ` and the `0` that begins another line make a loss that nobody printed. A pipe
//! names no writer, so the text is all there is to go by. Three rules do that:
//!
//! 1. A line that could hide another writer's pieces waits, the first time that its form comes.
//! 2. A shuffle is proven by a line that has all the words of another, and some of them again, or
//!    by two numbers that have run together, as a digit too many in a fixed format shows.
//! 3. From then on, a line with those words counts only if no writer is in the middle of another,
//!    and if it and both its neighbours have a form that three tidy lines in a row have had.

use std::collections::VecDeque;
use std::mem::replace;

use serde::{Deserialize, Serialize};

use super::shuffle_signs::{
    has_surplus, is_plainly_two, is_tidy, letters_of, opening_of, opens_with_count, repeats_opening,
};
use crate::bytes::{count_digits, count_trailing, mix};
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
/// So many lines with one precision show a fixed format. Each with another takes off half as many.
const FIXED_LINES: usize = 128;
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
    /// The usual shape and decimals of lines that begin with a count, and how many speak for them.
    precision: ((u32, usize), usize),
    /// A value that stays the same, as `1.0` may, says nothing of its format.
    last_digit: u8,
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
    /// Those of its first fraction. A leading zero counts as one.
    decimals: usize,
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
        let (mut form, mut decimals, mut hides_digits, mut is_news) = (shape, 0, false, false);
        for value in finds.all.iter().filter_map(|find| finds.text(find.value.as_ref().ok()?, line))
        {
            let value = value.trim_start_matches('-').as_bytes();
            let (whole, last) = (count_digits(value), count_trailing(value, u8::is_ascii_digit));
            hides_digits |= is_counted && last >= FULL_DECIMALS;
            if decimals == 0 && value.contains(&b'.') {
                decimals = last.min(FULL_DECIMALS) + usize::from(whole > 1 && value[0] == b'0');
                is_news = replace(&mut self.last_digit, value[value.len() - 1]) != self.last_digit;
            }
            // A line's own count grows longer in the course of a run.
            if value.as_ptr() != line.as_ptr() {
                form = mix(form, (whole << 8 | last.min(FULL_DECIMALS)) as u32);
            }
        }
        self.precision = match self.precision {
            same if !is_counted || !is_news => same,
            (usual, lines) if usual == (shape, decimals) => (usual, WAIT_LINES.min(lines + 1)),
            (usual, lines) if lines > FIXED_LINES / 2 => (usual, lines - FIXED_LINES / 2),
            _ => ((shape, decimals), 0),
        };
        let has_many_forms = self.usual_forms.len() == MAX_FORMS && self.found.is_none();
        let is_usual = self.usual_forms.contains(&form) || (has_many_forms && is_known);
        if is_usual && !self.needs_every_line() {
            return;
        }
        let letters = letters_of(text);
        let is_in = |it: &Line| letters & !it.letters == 0 && opens_with_count(it.text.as_bytes());
        let may_be_piece = || repeats_opening(text) || self.whole_lines.iter().any(is_in);
        let is_odd = is_counted || is_misfit || (!is_known && may_be_piece());
        let mut line = Line { shape, form, decimals, is_misfit, hides_digits, ..Line::default() };
        (line.text, line.letters) = (String::from_utf8_lossy(text).into_owned(), letters);
        (line.is_suspect, line.arrival) = (is_odd && !is_usual && !is_safe, now);
        self.add(line, finds.may_have_report() || is_misfit, is_known);
    }

    fn add(&mut self, mut line: Line, has_name: bool, is_known: bool) {
        self.lines_in_doubt = self.lines_in_doubt.saturating_sub(1);
        let suspects = self.waiting.iter().rev().filter(|it| it.is_suspect).take(MAX_COMPARED);
        let wholes = self.whole_lines.iter().filter(|_| line.is_suspect);
        let mut pairs = suspects.map(|it| [it, &line]).chain(wholes.map(|whole| [&line, whole]));
        let proves = |[it, other]: &[&Line; 2]| {
            it.letters == other.letters
                && it.text.len() < MAX_COMPARED_BYTES
                && (it.shape != other.shape || !opens_with_count(other.text.as_bytes()))
                && has_surplus(&it.text, &other.text, it.is_misfit || other.is_misfit)
        };
        let proof = (pairs.find(proves))
            .or_else(|| (has_name && is_plainly_two(&line.text)).then_some([&line; 2]));
        if let Some(lines) = proof.map(|lines| lines.map(|it| it.text.clone())) {
            self.prove(lines, line.arrival);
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

    fn prove(&mut self, lines: [String; 2], now: i64) {
        let found = self.found.get_or_insert_with(|| Shuffle::of(lines, now));
        for waiting in self.waiting.iter_mut().rev().take_while(|it| !it.is_concerned) {
            waiting.is_concerned = found.concerns(waiting);
        }
        self.lines_in_doubt = LINES_IN_DOUBT;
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
        line.reports.push(Report { time: Some(intake.time_of(report)), ..report.clone() });
        self.waiting_values += 1;
        intake.state.has_held_back = true;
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
            && let Some(mut line) = self.waiting.pop_front()
        {
            let ((shape, decimals), lines) = self.precision;
            let is_longer = |it: &&Line| it.shape == shape && it.decimals > decimals;
            let next = self.waiting.iter().take(MAX_COMPARED).chain([&line]);
            let longer = next.filter(|it| it.is_suspect && !it.is_concerned).find(is_longer);
            if let Some(text) = longer.filter(|_| lines >= FIXED_LINES).map(|it| it.text.clone()) {
                self.prove([text.clone(), text], line.arrival);
                line.is_concerned = true;
            }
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
        let opening = opening_of(&lines[0]).to_owned();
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
