//! Notices that several processes have mixed their lines, and keeps doubtful values out.
//!
//! Unbuffered programs write a line in pieces. When two do so at once, `2 step 25 loss: ` and the
//! `0` that begins another line make a loss that nobody printed. A pipe names no writer, so the
//! text is all there is to go by, and the proof of a mix often comes only in a later line.
//!
//! So a line that could be a mix is a *suspect*, and it waits, with all the values after it. If no
//! proof comes, they pass. If it does, they are *doubtful*, as are the lines that follow. A
//! doubtful value passes only if it and its neighbours look as most of its name's values do.

mod sketch;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::metrics::lines::TextLine;
use crate::metrics::observations::{Intake, NameMap, Observation, TimeAndStep};
use crate::metrics::quote::quote;
use crate::spec::MetricNames;
use sketch::{LineSketch, LineStart, digit_layout, may_restart, mix};

/// A suspect waits for proof for so many lines, or so long, or until so much text waits.
const WAIT_LINES: u64 = 512;
const WAIT_MICROSECONDS: i64 = 500_000;
const MAX_WAITING_BYTES: usize = 128 << 10;
/// What a waiting value is counted as, beside its text.
const VALUE_OVERHEAD_BYTES: usize = 64;
/// After a proof, so many lines with values are doubtful.
const DOUBTFUL_LINES: u32 = 256;
/// So many of the last forms are remembered, of all lines and of each name's values.
const RECENT_LINE_FORMS: usize = 8;
const RECENT_VALUE_FORMS: usize = 32;
/// A longer line is outlined only if it may be a suspect.
const SHORT_LINE_BYTES: usize = 256;

/// What is known of a stream whose lines were mixed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interleaving {
    /// The first line that showed it.
    pub quoted: String,
    pub values_left_out: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InterleavingGuard {
    pub found: Option<Interleaving>,
    waiting: VecDeque<WaitingLine>,
    waiting_bytes: usize,
    /// How many lines the guard has been shown.
    lines: u64,
    doubtful_lines_left: u32,
    last_sketch: Option<LineSketch>,
    line_forms: VecDeque<u32>,
    /// Kept only for values that wait.
    value_forms: NameMap<VecDeque<u32>>,
    /// The last line that stopped waiting was unusual.
    follows_unusual_line: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct WaitingLine {
    sketch: Option<LineSketch>,
    /// The line itself, if it is a suspect.
    quoted: Option<String>,
    is_doubtful: bool,
    /// The count of lines, and the time in microseconds, at which it came.
    number: u64,
    arrival: i64,
    values: Vec<WaitingValue>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct WaitingValue {
    name: String,
    value: String,
    time_and_step: TimeAndStep,
    /// A checksum of the line's shape and the value's digits.
    form: u32,
}

/// What the layouts know about a line with values.
pub struct ValueFacts<'a, F: Fn() -> bool> {
    pub last_value: &'a str,
    pub has_number_after_value: bool,
    pub repeats_name: F,
}

impl InterleavingGuard {
    /// True while every line may hold the proof that a suspect waits for.
    #[inline]
    pub fn needs_every_line(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// True while the lines can't be trusted to say which series they are of.
    pub fn is_doubting(&self) -> bool {
        self.doubtful_lines_left > 0
    }

    /// Takes a line with no value.
    #[inline]
    pub fn see_other_line(&mut self, line: &TextLine) {
        if self.needs_every_line() && (!line.bytes.is_empty() || line.is_printed_blank()) {
            self.lines += 1;
            self.look_for_proof(&LineSketch::of(line.bytes), line.bytes);
        }
    }

    /// Takes a line that can't be a mix, before its values. A bar writes each frame at once, and a
    /// row that was mixed no longer fits its header.
    pub fn begin_safe_line(&mut self, now: i64) {
        self.lines += 1;
        if self.needs_every_line() {
            self.begin_waiting(None, None, false, now);
        }
    }

    /// Takes a line with values, before those values.
    #[inline]
    pub fn begin_line(&mut self, line: &[u8], facts: ValueFacts<impl Fn() -> bool>, now: i64) {
        let is_calm = !self.needs_every_line() && !self.is_doubting();
        if is_calm
            && line.len() > SHORT_LINE_BYTES
            && LineStart::of(line) != LineStart::Count
            && !may_restart(line)
        {
            self.last_sketch = None;
            return self.begin_safe_line(now);
        }
        self.lines += 1;
        let mut sketch = LineSketch::of(line);
        sketch.repeats_name = sketch.restarts && (facts.repeats_name)();
        sketch.has_number_after_value = facts.has_number_after_value;
        self.look_for_proof(&sketch, line);
        self.last_sketch = Some(sketch);

        let form = match sketch.start {
            LineStart::Count => Some(mix(sketch.shape, digit_layout(facts.last_value))),
            LineStart::OneBlank | LineStart::Other => sketch.restarts.then_some(sketch.shape),
        };
        // A form that has come before is the program's own, or else proof is on its way.
        let new_form = form.filter(|form| !self.line_forms.contains(form));
        if let Some(form) = new_form {
            push_recent(&mut self.line_forms, form, RECENT_LINE_FORMS);
        }
        let is_doubtful = self.is_doubting();
        self.doubtful_lines_left = self.doubtful_lines_left.saturating_sub(1);
        if new_form.is_some() || is_doubtful || self.needs_every_line() {
            self.begin_waiting(Some(sketch), new_form.map(|_| quote(line, 0)), is_doubtful, now);
        }
    }

    /// Takes a value of the current line. It goes to the intake now, later or never.
    #[inline]
    pub fn take(
        &mut self,
        name: &str,
        value: &str,
        mut time_and_step: TimeAndStep,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let Some(line) = self.waiting.back_mut() else {
            return intake.accept(name, value, time_and_step, emit);
        };
        time_and_step.time.get_or_insert_with(|| intake.next_arrival_time());
        let form = mix(line.sketch.map_or(0, |sketch| sketch.shape), digit_layout(value));
        if let Some(forms) = self.value_forms.get_mut(name) {
            push_recent(forms, form, RECENT_VALUE_FORMS);
        } else if self.value_forms.len() < MetricNames::MAX_COUNT
            && name.len() <= MetricNames::MAX_BYTES
        {
            self.value_forms.insert(name.to_owned(), VecDeque::from([form]));
        }
        let waiting =
            WaitingValue { name: name.to_owned(), value: value.to_owned(), time_and_step, form };
        self.waiting_bytes += waiting.bytes();
        line.values.push(waiting);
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

    /// As `release_by_count`, by the time. All the input that has come by `now` must have been read.
    pub fn release_by_time(
        &mut self,
        now: i64,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        self.release(intake, emit, |_, line| now - line.arrival >= WAIT_MICROSECONDS);
    }

    pub fn release_all(&mut self, intake: &mut Intake, emit: &mut dyn FnMut(&Observation)) {
        self.release(intake, emit, |_, _| true);
    }

    fn begin_waiting(
        &mut self,
        sketch: Option<LineSketch>,
        quoted: Option<String>,
        is_doubtful: bool,
        arrival: i64,
    ) {
        let number = self.lines;
        self.waiting.push_back(WaitingLine {
            sketch,
            quoted,
            is_doubtful,
            number,
            arrival,
            values: Vec::new(),
        });
    }

    /// Compares a new line with the suspects, and with the last line that had values.
    #[inline]
    fn look_for_proof(&mut self, sketch: &LineSketch, line: &[u8]) {
        let is_mix = |earlier: &LineSketch| {
            earlier.has_surplus_over(sketch) || earlier.is_completed_by(sketch)
        };
        let suspects = self
            .waiting
            .iter()
            .filter_map(|line| Some((line.sketch.as_ref()?, line.quoted.as_ref()?)));
        let proven_suspect = suspects.into_iter().find(|(suspect, _)| is_mix(suspect));
        let last = self.last_sketch.as_ref();
        let is_proof = proven_suspect.is_some()
            || sketch.is_glued
            || last.is_some_and(|last| sketch.has_surplus_over(last) || is_mix(last));
        if !is_proof {
            return;
        }
        self.found.get_or_insert_with(|| {
            let quoted =
                proven_suspect.map_or_else(|| quote(line, 0), |(_, quoted)| quoted.clone());
            Interleaving { quoted, values_left_out: 0 }
        });
        self.doubtful_lines_left = DOUBTFUL_LINES;
        for line in &mut self.waiting {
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
            && ((first.quoted.is_none() && !first.is_doubtful) || has_waited(self, first))
            && let Some(line) = self.waiting.pop_front()
        {
            let is_usual = !line.is_doubtful || self.is_usual(&line);
            let passes = !line.is_doubtful
                || (is_usual
                    && !self.follows_unusual_line
                    && self.waiting.front().is_none_or(|next| self.is_usual(next)));
            self.follows_unusual_line = !is_usual;
            for waiting in line.values {
                self.waiting_bytes -= waiting.bytes();
                if passes {
                    intake.accept(&waiting.name, &waiting.value, waiting.time_and_step, emit);
                } else if let Some(found) = &mut self.found {
                    found.values_left_out += 1;
                }
            }
        }
    }

    /// True if the line has a value, and each has the form of a quarter of its name's values.
    fn is_usual(&self, line: &WaitingLine) -> bool {
        /// A form that has come less often may be that of a mix, so its line must look sound too.
        const WELL_KNOWN_COUNT: usize = 3;
        let Some(sketch) = &line.sketch else { return true };
        let is_usual_value = |waiting: &WaitingValue| {
            let Some(forms) = self.value_forms.get(&waiting.name) else { return false };
            let count = forms.iter().filter(|form| **form == waiting.form).count();
            let looks_sound = !sketch.restarts && !sketch.has_number_after_value;
            count * 4 >= forms.len() && (count >= WELL_KNOWN_COUNT || looks_sound)
        };
        let has_fraction = || line.values.iter().any(|waiting| waiting.value.contains('.'));
        let is_well_known = |waiting: &WaitingValue| {
            self.value_forms
                .get(&waiting.name)
                .is_some_and(|forms| forms.len() == RECENT_VALUE_FORMS)
        };
        // Ranks and steps are counts, so a count is the likeliest thing to land in a value's place.
        !sketch.is_glued
            && !(sketch.repeats_name && sketch.has_only_repeated_words)
            && line.values.iter().all(is_usual_value)
            && (has_fraction() || line.values.first().is_some_and(is_well_known))
    }
}

impl WaitingValue {
    fn bytes(&self) -> usize {
        self.name.len() + self.value.len() + VALUE_OVERHEAD_BYTES
    }
}

fn push_recent(recent: &mut VecDeque<u32>, form: u32, limit: usize) {
    if recent.len() == limit {
        recent.pop_front();
    }
    recent.push_back(form);
}
