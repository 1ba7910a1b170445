//! Keeps out the values of lines whose words several writers have shuffled.
//!
//! Unbuffered Python writes each argument of a `print` apart. When two ranks do so at once,
//! `2 step 25 loss: ` and the `0` that begins another line make a loss that nobody printed. A pipe
//! names no writer, so the text is all there is to go by. Three rules do that:
//!
//! 1. A line that could hide another writer's pieces waits, the first time that its form comes.
//! 2. A shuffle is proven by a line that has all the words of another, and some of them again, or
//!    by two numbers that have run together.
//! 3. From then on, a line with those words counts only if it and both its neighbours have a form
//!    that three lines in a row have had.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::byte_window::digit_runs;
use crate::bytes::{count_digits, count_trailing, mix};
use crate::layouts::parts::LineFinds;
use crate::observations::{Emit, Intake, Report, SkipReason};
use crate::quote::quote_text;

/// A line waits for so many lines, or so long, or until so many values wait.
const WAIT_LINES: usize = 512;
const WAIT_MICROSECONDS: i64 = 500_000;
const MAX_WAITING_VALUES: usize = 1024;
/// After a proof, so many lines wait for their next neighbour whatever their form.
const LINES_IN_DOUBT: u32 = 256;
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
    whole_lines: VecDeque<(u32, String)>,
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    /// The line with the surplus, and the one that proves it.
    lines: [String; 2],
    pub values_left_out: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    text: String,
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
    #[inline]
    pub fn needs_every_line(&self) -> bool {
        !self.waiting.is_empty() || self.lines_in_doubt > 0
    }

    /// Takes each line that is shown, before its values. A bar writes each frame at once, and so
    /// `is_safe`.
    #[inline]
    pub fn begin_line(&mut self, line: &[u8], finds: &LineFinds, is_safe: bool, now: i64) {
        let is_misfit = finds.skip == Some(SkipReason::BadRow);
        if !self.needs_every_line() && (is_safe || !(is_misfit || finds.may_have_report())) {
            return;
        }
        let text = if is_safe { b"~" } else { &line[..line.len().min(MAX_COMPARED_BYTES)] };
        let shape = text
            .iter()
            .filter(|byte| !byte.is_ascii_digit() && **byte != b'-')
            .fold(0, |sum, byte| mix(sum, *byte));
        let is_known = self.whole_lines.iter().any(|(known, _)| *known == shape);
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
        let is_suspect = !is_usual
            && !is_safe
            && (is_counted || is_misfit || (!is_known && repeats_first_word(text)));
        let text = String::from_utf8_lossy(text).into_owned();
        let line = Line {
            text,
            shape,
            form,
            is_misfit,
            hides_digits,
            is_suspect,
            is_concerned: false,
            arrival: now,
            reports: Vec::new(),
        };
        self.add(line, finds.may_have_report() || is_misfit);
    }

    fn add(&mut self, mut line: Line, has_name: bool) {
        self.lines_in_doubt = self.lines_in_doubt.saturating_sub(1);
        let suspects = self.waiting.iter().rev().filter(|it| it.is_suspect).take(MAX_COMPARED);
        let mut proofs =
            suspects.filter(|it| has_surplus(&it.text, &line.text, it.is_misfit || line.is_misfit));
        let mut wholes = self
            .whole_lines
            .iter()
            .filter(|(_, whole)| line.is_suspect && has_surplus(&line.text, whole, false));
        let proof = (proofs.next().map(|it| [&it.text, &line.text]))
            .or_else(|| wholes.next().map(|(_, whole)| [&line.text, whole]))
            .or_else(|| (has_name && is_plainly_two(&line.text)).then_some([&line.text; 2]));
        if let Some(lines) = proof.map(|lines| lines.map(String::clone)) {
            let found = self.found.get_or_insert(Shuffle { lines, values_left_out: 0 });
            for waiting in self.waiting.iter_mut().rev().take_while(|it| !it.is_concerned) {
                waiting.is_concerned = found.concerns(&waiting.text);
            }
            self.lines_in_doubt = LINES_IN_DOUBT;
        }
        line.is_concerned = self.found.as_ref().is_some_and(|found| found.concerns(&line.text));
        line.hides_digits &= self.lines_in_doubt > 0 || line.is_suspect;
        if line.is_concerned || self.found.is_none() {
            self.run =
                (line.form, if self.run.0 == line.form { self.run.1.saturating_add(1) } else { 1 });
            if self.run.1 == CONVINCING_RUN && has_name && !line.is_misfit {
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
        if !self.whole_lines.iter().any(|(known, _)| *known == line.shape) {
            self.whole_lines.truncate(MAX_COMPARED - 1);
            self.whole_lines.push_front((line.shape, line.text.clone()));
        }
        if !self.usual_forms.contains(&line.form) {
            self.usual_forms.truncate(MAX_FORMS - 1);
            self.usual_forms.push_front(line.form);
        }
    }

    /// Takes a value of the current line. It goes to the intake now, later or never.
    #[inline]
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
    #[inline]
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
            let passes = !line.is_concerned
                || !(self.follows_piece || has_bad_neighbour || line.hides_digits);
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
    pub fn quoted(&self) -> String {
        let [surplus, proof] = &self.lines;
        let proof = (proof != surplus).then(|| format!(" and {}", quote_text(proof)));
        quote_text(surplus) + &proof.unwrap_or_default()
    }

    /// True for a line with the shuffled lines' first word, or with nothing but their letters.
    fn concerns(&self, line: &str) -> bool {
        let is_theirs = |letter: char| self.lines.iter().any(|own| own.contains(letter));
        words(&self.lines[1]).next().is_some_and(|first| line.contains(first))
            || (line != "~" && words(line).flat_map(str::chars).all(is_theirs))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty() && *word != "e")
}

/// True for a line that begins with a bare count. The first thing that another writer prints can
/// then run into a value, and leave no word as a sign.
#[inline]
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
    !first.is_empty() && !text.contains("}, {") && text.matches(first).count() > 1
}

/// True for a line with `1.23451.3456`, with `rankrank` at its start, or with a count and then all of
/// its words twice. A version or a date has fewer digits between its points.
fn is_plainly_two(text: &str) -> bool {
    let is_two_numbers = |number: &str| match Vec::from_iter(number.split('.'))[..] {
        [first, middle, last] => !first.is_empty() && middle.len() > 2 && !last.is_empty(),
        _ => false,
    };
    let first = words(text).next().unwrap_or_default().as_bytes();
    let is_doubled =
        first.len() > 7 && first[0] >= b'a' && first[..first.len() / 2] == first[first.len() / 2..];
    let words = Vec::from_iter(words(text).filter(|_| opens_with_count(text.as_bytes())));
    let (first_half, second_half) = words.split_at(words.len() / 2);
    text.split(|c: char| !c.is_ascii_digit() && c != '.').any(is_two_numbers)
        || is_doubled
        || (!words.is_empty() && first_half == second_half)
}

/// True if `line` is `other` with more of the same words, or with a number too many. `has_misfit`
/// tells whether one of them is a row that doesn't fit its table.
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
        Some(0) if count == 0 => false,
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
