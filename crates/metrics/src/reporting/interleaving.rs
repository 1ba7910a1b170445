//! Notices that several processes have mixed their lines, and keeps doubtful values out.
//!
//! Unbuffered programs write a line in pieces. When two do so at once, `2 step 25 loss: ` and the
//! `0` that begins another line make a loss that nobody printed. A pipe names no writer, so the
//! text is all there is to go by, and the proof of a mix often comes only in a later line.
//!
//! So a line that could be a mix is a *suspect*: one that begins with a bare number, as a table's
//! row does, or has its first word twice. The first suspect of each form waits, with all the values
//! after it, for half a second or 512 lines. No rule sees those values until then.
//!
//! If no proof comes, they pass. If it does, they are *doubtful*, as are the lines that follow. A
//! doubtful value passes only if its line and both neighbours are sound, and it has the digits that
//! its name's values usually have. [`sketch`] has the proofs, and [`habits`] knows what is sound and
//! usual.

mod facts;
mod habits;
mod sketch;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::lines::TextLine;
use crate::observations::{Intake, Observation, TimeAndStep, Value};
use crate::quote::quote_text;
pub use facts::ValueFacts;
use habits::PrintingHabits;
use sketch::{LineSketch, LineStart, RowFit, shape_of, start_of};

/// A suspect waits for proof for so many lines, or so long, or until so much text waits.
const WAIT_LINES: u64 = 512;
const WAIT_MICROSECONDS: i64 = 500_000;
const MAX_WAITING_BYTES: usize = 128 << 10;
/// What a waiting line or value is counted as, beside its text.
const OVERHEAD_BYTES: usize = 64;
/// A new line is compared with so many suspects, which bounds the time that it takes.
const MAX_COMPARED_SUSPECTS: usize = 4;
/// After a line that is not sound, so many lines with values are doubtful.
const DOUBTFUL_LINES: u32 = 256;

/// What is known of a stream whose lines were mixed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interleaving {
    first_mix: LineSketch,
    /// The later line that proved it, if that took one.
    proof: Option<String>,
    pub values_left_out: u64,
}

impl Interleaving {
    pub fn quoted(&self) -> String {
        let mix = quote_text(&self.first_mix.text);
        match &self.proof {
            Some(proof) => format!("{mix} and {}", quote_text(proof)),
            None => mix,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InterleavingGuard {
    pub found: Option<Interleaving>,
    habits: PrintingHabits,
    waiting: VecDeque<WaitingLine>,
    waiting_bytes: usize,
    /// How many lines the guard has been shown.
    lines: u64,
    doubtful_lines_left: u32,
    /// The last line that stopped waiting was not sound, or a piece of a line followed it.
    follows_unsound_line: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct WaitingLine {
    /// `None` for a line that can't be a mix, and waits only to keep the order.
    sketch: Option<LineSketch>,
    is_suspect: bool,
    is_doubtful: bool,
    /// As far as was known when it came.
    seemed_sound: bool,
    /// The next line has no value, and nothing but some of this line's words.
    precedes_piece: bool,
    /// The count of lines, and the time in microseconds, at which it came.
    number: u64,
    arrival: i64,
    values: Vec<(String, Value<String>, TimeAndStep)>,
    bytes: usize,
}

impl InterleavingGuard {
    /// True while any line may hold the proof that a suspect waits for.
    #[inline]
    pub fn needs_every_line(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// True while the lines can't be trusted to say which series they are of.
    pub fn is_doubting(&self) -> bool {
        self.doubtful_lines_left > 0
    }

    /// Takes a line with no wanted name.
    #[inline]
    pub fn see_other_line(&mut self, line: &TextLine) {
        if !self.needs_every_line() || (line.bytes.is_empty() && !line.is_printed_blank()) {
            return;
        }
        self.lines += 1;
        let sketch = LineSketch::of(line.bytes);
        self.look_for_proof(&sketch);
        self.habits.note_line(&sketch, false);
        let is_piece_of =
            |line: &WaitingLine| line.sketch.as_ref().is_some_and(|whole| sketch.is_made_of(whole));
        if !line.bytes.is_empty()
            && self.found.is_some()
            && self.waiting.back().is_some_and(is_piece_of)
        {
            self.begin_doubting();
            if let Some(previous) = self.waiting.back_mut() {
                previous.precedes_piece |= previous.number + 1 == self.lines;
            }
        }
    }

    /// Takes a line that can't be a mix, before its values. A bar writes each frame at once.
    pub fn begin_safe_line(&mut self, now: i64) {
        self.lines += 1;
        if self.needs_every_line() {
            self.wait(None, now);
        }
    }

    /// Takes a line with a wanted name, before its values. Gives the checksum of its words.
    #[inline]
    pub fn begin_line(&mut self, facts: &ValueFacts, now: i64) -> u32 {
        self.lines += 1;
        let shape = shape_of(facts.line);
        let is_routine = self.found.is_none()
            && self.waiting.is_empty()
            && self.habits.is_known(shape)
            && (start_of(facts.line) != LineStart::Count
                || self.habits.is_recent_form(shape, facts.digits()));
        if !is_routine {
            self.examine(facts, now);
        }
        shape
    }

    fn examine(&mut self, facts: &ValueFacts, now: i64) {
        let mut sketch = LineSketch::of(facts.line);
        sketch.has_number_after_value = facts.has_number_after_value();
        sketch.row = facts.row_fit();
        let is_known = self.habits.is_known(sketch.shape);
        if !is_known && sketch.row.is_none() {
            sketch.repeats_name = facts.repeats_name();
            sketch.look_for_restart();
        }
        self.look_for_proof(&sketch);

        let mut seemed_sound = true;
        if let Some(found) = &self.found {
            self.habits.note_line(&sketch, facts.finds.has_value());
            seemed_sound = self.habits.is_sound(&sketch, &found.first_mix);
        }
        if !seemed_sound {
            self.begin_doubting();
        }
        let can_hide_digits = sketch.start == LineStart::Count || self.found.is_some();
        let is_suspect = (can_hide_digits || sketch.restarts)
            && self.habits.is_new_form(sketch.shape, facts.digits());
        if is_suspect && sketch.row == Some(RowFit::Fits) && self.whole_rows().next().is_some() {
            sketch.row = Some(RowFit::IsUnusual);
        }
        let is_doubtful = self.is_doubting();
        self.doubtful_lines_left = self.doubtful_lines_left.saturating_sub(1);
        if is_suspect || is_doubtful || self.needs_every_line() {
            let waiting = self.wait(Some(sketch), now);
            (waiting.is_suspect, waiting.is_doubtful, waiting.seemed_sound) =
                (is_suspect, is_doubtful, seemed_sound);
        } else if !is_known {
            self.habits.learn(&sketch);
        }
    }

    /// Takes a value of the current line. It goes to the intake now, later or never.
    #[inline]
    pub fn take(
        &mut self,
        name: &str,
        value: Value<&str>,
        mut time_and_step: TimeAndStep,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let Some(line) = self.waiting.back_mut() else {
            return intake.accept(name, value, time_and_step, emit);
        };
        time_and_step.time.get_or_insert_with(|| intake.next_arrival_time());
        if let (Some(sketch), Value::Printed(text)) = (&line.sketch, value) {
            self.habits.note_value(name, text, sketch, line.seemed_sound);
        }
        line.values.push((name.to_owned(), value.into_owned(), time_and_step));
        let bytes = name.len() + value.as_str().len() + OVERHEAD_BYTES;
        line.bytes += bytes;
        self.waiting_bytes += bytes;
        // One huge line must not fill the memory. Its further values then don't wait.
        if self.waiting_bytes > 2 * MAX_WAITING_BYTES {
            self.release_all(intake, emit);
        }
    }

    /// Passes on the lines that need not wait any longer, by the count of lines after them.
    #[inline]
    pub fn release_by_count(&mut self, intake: &mut Intake, emit: &mut dyn FnMut(&Observation)) {
        self.release(intake, emit, |guard, line| {
            guard.lines - line.number >= WAIT_LINES || guard.waiting_bytes > MAX_WAITING_BYTES
        });
    }

    /// As `release_by_count`, by the intake's time. All input up to then must have been read.
    pub fn release_by_time(&mut self, intake: &mut Intake, emit: &mut dyn FnMut(&Observation)) {
        let now = intake.now();
        self.release(intake, emit, |_, line| now - line.arrival >= WAIT_MICROSECONDS);
    }

    pub fn release_all(&mut self, intake: &mut Intake, emit: &mut dyn FnMut(&Observation)) {
        self.release(intake, emit, |_, _| true);
    }

    fn wait(&mut self, sketch: Option<LineSketch>, arrival: i64) -> &mut WaitingLine {
        let bytes = sketch.as_ref().map_or(0, |sketch| sketch.text.len()) + OVERHEAD_BYTES;
        self.waiting_bytes += bytes;
        self.waiting.push_back_mut(WaitingLine {
            sketch,
            is_suspect: false,
            is_doubtful: false,
            seemed_sound: true,
            precedes_piece: false,
            number: self.lines,
            arrival,
            values: Vec::new(),
            bytes,
        })
    }

    /// The earlier rows that have fitted their header.
    fn whole_rows(&self) -> impl Iterator<Item = &LineSketch> {
        let waiting = self.waiting.iter().filter_map(|line| line.sketch.as_ref());
        self.habits
            .known_lines()
            .chain(waiting)
            .filter(|line| line.row.is_some_and(|fit| fit != RowFit::Misfit))
    }

    /// Compares a new line with the suspects, and with the lines that are known to be whole.
    fn look_for_proof(&mut self, new: &LineSketch) {
        if self.found.is_some() {
            return;
        }
        let suspects = self.waiting.iter().rev().filter(|line| line.is_suspect);
        let mut suspects =
            suspects.filter_map(|line| line.sketch.as_ref()).take(MAX_COMPARED_SUSPECTS);
        let is_proven =
            |earlier: &&LineSketch| earlier.has_surplus_over(new) || earlier.is_completed_by(new);
        // In a table of dates or versions, numbers with two points are the program's own.
        let signs = |fit| new.joined_numbers() + usize::from(fit == RowFit::Misfit);
        let is_joined_row = new.row.is_some_and(|fit| signs(fit) >= 2)
            && self.whole_rows().next().is_some_and(|row| row.joined_numbers() == 0);
        let is_mix_itself = is_joined_row
            || new.is_glued
            || self.habits.known_lines().any(|known| new.has_surplus_over(known));
        let proven = suspects.find(is_proven).or(is_mix_itself.then_some(new));
        if let Some(first_mix) = proven.cloned() {
            let has_own_proof = first_mix.restarts || first_mix == *new;
            let proof = (!has_own_proof).then(|| new.text.clone());
            self.found = Some(Interleaving { first_mix, proof, values_left_out: 0 });
            self.begin_doubting();
        }
    }

    fn begin_doubting(&mut self) {
        self.doubtful_lines_left = DOUBTFUL_LINES;
        let unmarked = self.waiting.iter_mut().rev().take_while(|line| !line.is_doubtful);
        for line in unmarked {
            line.is_doubtful = line.sketch.is_some();
        }
    }

    #[inline]
    fn release(
        &mut self,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
        has_waited: impl Fn(&Self, &WaitingLine) -> bool,
    ) {
        while let Some(first) = self.waiting.front()
            && (!(first.is_suspect || first.is_doubtful) || has_waited(self, first))
            && let Some(line) = self.waiting.pop_front()
        {
            self.waiting_bytes -= line.bytes;
            let passes = self.passes(&line);
            for (name, value, time_and_step) in line.values {
                // No mix of digits can make `nan` or `inf`, so those are never in doubt.
                if passes || matches!(value, Value::NotFinite(_)) {
                    intake.accept(&name, value.as_deref(), time_and_step, emit);
                } else if let Some(found) = &mut self.found {
                    found.values_left_out += 1;
                }
            }
        }
    }

    /// Judges the line that has just stopped waiting.
    fn passes(&mut self, line: &WaitingLine) -> bool {
        let follows_unsound_line = std::mem::take(&mut self.follows_unsound_line);
        let Some(sketch) = &line.sketch else { return true };
        let has_stray_count =
            line.printed_values().any(|(name, value)| self.habits.is_stray_count(name, value));
        if has_stray_count && self.found.is_some() {
            self.follows_unsound_line = line.is_doubtful;
            return false;
        }
        let Some(found) = self.found.as_ref().filter(|_| line.is_doubtful) else {
            self.habits.learn(sketch);
            return true;
        };
        let is_sound = |sketch: &LineSketch| {
            self.habits.is_sound(sketch, &found.first_mix) && *sketch != found.first_mix
        };
        self.follows_unsound_line = !is_sound(sketch) || line.precedes_piece;
        let next = self.waiting.front().and_then(|next| next.sketch.as_ref());
        !follows_unsound_line
            && !self.follows_unsound_line
            && next.is_none_or(is_sound)
            && line.printed_values().all(|(name, value)| self.habits.is_usual(name, value, sketch))
    }
}

impl WaitingLine {
    fn printed_values(&self) -> impl Iterator<Item = (&str, &str)> {
        let values = self.values.iter();
        values.filter_map(|(name, value, _)| Some((name.as_str(), value.as_deref().printed()?)))
    }
}
