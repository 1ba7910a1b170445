//! The third stage: decides which of a line's finds are reports, and at which step.
//!
//! The [`LineReporter`] takes what the layouts found in a line. It leaves out what is no report: a
//! number that was cut off, a frame of an unfinished epoch, a value that a bar only shows again. It
//! gives the rest a time and a step, notices when one name stands for several series, and hands
//! them to the intake by way of the guard against [`interleaving`].
//!
//! Series are told apart by the word before the name ([`qualified_names`]), by a rank or a phase
//! ([`mixed_lines`]), or by the path that a layout gives: an outer key, a section or a row's label.

mod carried_step;
mod interleaving;
mod line_context;
mod mixed_lines;
mod name_history;
mod qualified_names;
mod rich_bar;
mod second_value;

use std::collections::BTreeMap;
use std::ops::Range;

use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};
use trialtap_core::spec::{MetricNames, Reading};

use crate::layouts::parts::{Find, FoundText, LineFinds};
use crate::lines::TextLine;
use crate::lines::progress_bars::{TqdmFrame, is_unfinished_epoch};
use crate::number::{self, NoValue};
use crate::observations::{Intake, NameMap, Observation, TimeAndStep, Value};
use crate::quote::{excerpt, quote};
use carried_step::CarriedSteps;
pub use interleaving::Interleaving;
use interleaving::{InterleavingGuard, ValueFacts};
use line_context::LineContext;
use mixed_lines::{LineMarkers, MarkedValue};
pub use mixed_lines::{MixKind, MixedLines};
use name_history::NameHistory;
use qualified_names::NamesInLine;
use rich_bar::RichBarWatch;
pub use second_value::SecondValue;
use second_value::has_second_value;

/// A history is kept for so many names. With no list, settings may take up many before the metrics.
const MAX_HISTORIES: usize = 4 * MetricNames::MAX_COUNT;

pub struct LineReporter {
    /// The setting `lines`.
    chosen_lines: Option<Regex>,
    /// The names on whose values a rule or a Trial's result depends.
    decisive_names: Vec<String>,
    markers: LineMarkers,
    names_in_line: NamesInLine,
    state: ReporterState,
}

/// What a [`LineReporter`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReporterState {
    steps: CarriedSteps,
    histories: NameMap<NameHistory>,
    guard: InterleavingGuard,
    rich_bar: RichBarWatch,
    /// The first mix of each kind.
    pub mixed_lines: BTreeMap<MixKind, MixedLines>,
    pub second_value: Option<SecondValue>,
    /// How often a bar has shown a rule's metric unchanged in a new epoch. That is no report, and
    /// yet the program may have found the same value again.
    repeats_at_new_step: u64,
}

impl ReporterState {
    pub fn interleaving(&self) -> Option<&Interleaving> {
        self.guard.found.as_ref()
    }

    /// How many values were left out that may have been true reports.
    pub fn doubtful_values(&self) -> u64 {
        self.interleaving().map_or(0, |mix| mix.values_left_out) + self.repeats_at_new_step
    }

    pub fn is_at_closing_frame(&self) -> bool {
        matches!(self.rich_bar, RichBarWatch::AtClosingFrame(_))
    }
}

impl LineReporter {
    pub fn new(reading: &Reading, decisive_names: Vec<String>, state: ReporterState) -> Self {
        let chosen_lines = reading.lines().map(|pattern| pattern.compile());
        Self {
            chosen_lines,
            decisive_names,
            markers: LineMarkers::default(),
            names_in_line: NamesInLine::default(),
            state,
        }
    }

    pub fn state(&self) -> &ReporterState {
        &self.state
    }

    #[inline]
    pub fn needs_every_line(&self) -> bool {
        self.state.guard.needs_every_line()
    }

    pub fn switch_stream(&mut self, is_stderr: bool) {
        self.state.steps.is_on_stderr = is_stderr;
    }

    /// Forgets the steps and the bars, since a file is about to be read from its start again.
    pub fn start_over(&mut self) {
        self.state.steps = CarriedSteps::default();
        self.state.histories.clear();
    }

    pub fn end_block(&mut self, block: &[u8]) {
        self.state.steps.end_block(block, |line| gives_step(self.chosen_lines.as_ref(), line));
    }

    /// The guard, which holds the values that wait for proof of a mix.
    pub fn guard(&mut self) -> &mut InterleavingGuard {
        &mut self.state.guard
    }

    /// `line` lies at `range` in `block`.
    pub fn report(
        &mut self,
        block: &[u8],
        range: Range<usize>,
        line: &TextLine,
        finds: &LineFinds,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let has_news = !finds.all.is_empty() || finds.skip.is_some() || finds.row_step.is_some();
        let is_chosen =
            has_news && self.chosen_lines.as_ref().is_none_or(|lines| lines.is_match(line.bytes));
        if let Some(reason) = finds.skip.filter(|_| is_chosen) {
            intake.skip(reason, || quote(line.bytes, 0));
        }
        if let Some(step) = finds.row_step.filter(|_| is_chosen) {
            self.state.steps.set_from_row(step, range.end);
        }
        let facts = ValueFacts { line: line.bytes, finds };
        if !facts.may_report() {
            self.state.guard.see_other_line(line);
            self.refuse_all(line, finds, is_chosen, intake);
        } else if is_unfinished_epoch(line) {
            self.state.guard.begin_safe_line(intake.now());
            if let Some((diagnosis, _)) = intake.open_diagnosis() {
                diagnosis.note_unfinished_epoch(|| quote(line.bytes, 0));
            }
        } else {
            let frame = line.signs.has_structure.then(|| TqdmFrame::find(line.bytes)).flatten();
            let mut shape = None;
            if frame.is_some() || line.is_redraw {
                self.state.guard.begin_safe_line(intake.now());
            } else {
                shape = Some(self.state.guard.begin_line(&facts, intake.now()));
            }
            if is_chosen && !finds.all.is_empty() {
                self.markers.find_in_shape(line.bytes, shape);
                self.report_finds(block, range, LineContext::new(line, finds, frame), intake, emit);
            }
        }
        self.state.guard.release_by_count(intake, emit);
    }

    /// Takes the finds of a line in which none has a value.
    fn refuse_all(&self, line: &TextLine, finds: &LineFinds, is_chosen: bool, intake: &mut Intake) {
        for find in finds.all.iter().filter(|_| is_chosen) {
            if let (Some(name), Err(reason)) = (finds.text(&find.name, line.bytes), &find.value) {
                self.refuse(name, *reason, line.bytes, find, intake);
            }
        }
    }

    fn refuse(&self, name: &str, reason: NoValue, line: &[u8], find: &Find, intake: &mut Intake) {
        let has_had_value = self.state.histories.contains_key(name);
        intake.refuse(has_had_value, name, reason, || quote(line, find.span.start));
    }

    /// Reports the finds of the line at `range` in `block`.
    fn report_finds(
        &mut self,
        block: &[u8],
        range: Range<usize>,
        mut context: LineContext,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        if context.lacks_step() {
            let counts = |line: &[u8]| gives_step(self.chosen_lines.as_ref(), line);
            context.carried = self.state.steps.before(block, range.start, counts);
            if context.was_searched() {
                self.state.steps.pass_over(block, range);
            }
        }
        self.state.rich_bar.note_line(context.step(), context.is_in_full_rich_bar());
        self.names_in_line.next_line();
        for find in &context.finds.all {
            self.report_find(find, &context, intake, emit);
        }
    }

    #[inline]
    fn report_find(
        &mut self,
        find: &Find,
        context: &LineContext,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let line = context.line.bytes;
        let Some(name) = context.text(&find.name) else { return };
        if find.span.start >= context.trusted.command_from {
            return;
        }
        let value = match context.whole_value(name, find) {
            Ok(text) => Value::Printed(text),
            Err(NoValue::NotFinite(kind)) => Value::NotFinite(kind),
            Err(reason) => return self.refuse(name, reason, line, find, intake),
        };

        let ReporterState { histories, guard, mixed_lines, second_value, .. } = &mut self.state;
        let mut unkept_history = NameHistory::default();
        let has_room = histories.len() < MAX_HISTORIES && name.len() <= MetricNames::MAX_BYTES;
        let history = match histories.get_mut(name) {
            Some(history) => history,
            None if has_room && value.printed().is_some() => {
                intake.note_first_line(name, || excerpt(line, find.span.start));
                let is_given = intake.wanted_names().is_given(name);
                histories.entry(name.to_owned()).or_insert_with(|| NameHistory::new(is_given))
            }
            None => &mut unkept_history,
        };
        history.precedes_steps |= context.own.step.is_none() && context.carried.is_none();
        let carried =
            context.carried.filter(|carried| carried.is_heading || !history.precedes_steps);
        let step = context.own.step.or(carried.map(|carried| carried.step));
        let frame = context.frame.as_ref().filter(|frame| find.span.end <= frame.end);
        let is_at_new_step = history.was_in_bar_before(step);
        if history.is_redrawn(value.as_str(), step, context.line, frame) {
            if is_at_new_step && self.decisive_names.iter().any(|decisive| decisive == name) {
                self.state.repeats_at_new_step += 1;
            }
            return;
        }
        let time_and_step = TimeAndStep { step, ..context.own };
        if let Value::NotFinite(kind) = value {
            intake.refuse(false, name, NoValue::NotFinite(kind), || quote(line, find.span.start));
            return guard.take(name, value, time_and_step, intake, emit);
        }
        // A count that nobody asked for is most likely a setting, such as `Trainable params: 10`.
        let is_setting = number::is_only_digits(value.as_str().as_bytes()) && !history.is_given;
        let are_words_sound = !guard.is_doubting() && !is_setting;
        guard.take(name, value, time_and_step, intake, emit);

        if let Some(series) = find.series.as_ref().and_then(|series| context.text(series)) {
            intake.note_series(name, series);
        } else if are_words_sound && let FoundText::InLine(at) = &find.name {
            self.names_in_line.note(
                line,
                name,
                at.clone(),
                find.span.end,
                &mut history.qualifiers,
                intake,
            );
            let is_new = |kind| {
                !mixed_lines.contains_key(&kind)
                    && (kind == MixKind::Ranks || !intake.is_mixed(name))
            };
            let value_in_line =
                MarkedValue { line, name, at: at.start, is_given: history.is_given };
            if let Some((kind, mix)) =
                self.markers.compare(value_in_line, &mut history.markers, is_new)
            {
                mixed_lines.insert(kind, mix);
            }
            if second_value.is_none()
                && has_second_value(&line[find.span.end..])
                && self.decisive_names.iter().any(|decisive| decisive == name)
            {
                *second_value = Some(SecondValue {
                    name: name.to_owned(),
                    first: value.to_string(),
                    line: excerpt(line, at.start),
                });
            }
        }
    }
}

/// A heading such as `Epoch 3` counts even if `lines` leaves it out, unless it is another rank's.
fn gives_step(chosen_lines: Option<&Regex>, line: &[u8]) -> bool {
    chosen_lines.is_none_or(|chosen| {
        let mut markers = LineMarkers::default();
        markers.find(line);
        !markers.has_rank() || chosen.is_match(line)
    })
}
