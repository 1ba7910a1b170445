//! The third stage: makes a [`Report`] of each value that the layouts found in a line.
//!
//! The [`LineReporter`] adds what the text round a value says about it. Its place comes from the
//! line's [`markers`], its step from its own line or from [`earlier_lines`], and its role as a metric
//! or a setting from [`roles`] and the [`outline`] of the lines above. The report then goes to the
//! intake, by way of the guard against [`shuffles`].

mod bars;
mod earlier_lines;
mod line_context;
mod markers;
mod outline;
mod roles;
mod shuffle_signs;
mod shuffles;

use regex::bytes::regex;
use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};
use trialtap_core::series::Aggregate;
use trialtap_core::spec::{Format, Reading};

use crate::bytes::{count_leading, is_blank};
use crate::layouts::parts::names::{is_counter, statement_of};
use crate::layouts::parts::steps::{Counters, StepUnit};
use crate::layouts::parts::{Find, LineFinds};
use crate::lines::progress_bars::{KerasFrame, TqdmFrame, is_full_rich_bar};
use crate::lines::{ByShape, LastLine, LineEnd, TextLine};
use crate::number::NoValue;
use crate::observations::{CountedBy, Drawing, Emit, Intake, Report, Role, Value};
use crate::quote::quote;
use crate::vocabulary::{Sense, Word, is_measure};
use bars::{KerasWatch, RichBarWatch};
use earlier_lines::EarlierLines;
use line_context::LineContext;
pub use line_context::Wording;
use markers::{Enclosure, Markers};
use outline::Outline;
pub use shuffles::Shuffle;
use shuffles::ShuffleGuard;

/// A line with no count and so many signs of settings is a dump of them.
const SIGNS_OF_DUMP: usize = 3;
/// With so many signs, so is one that has a count.
const SIGNS_OF_LONG_DUMP: usize = 12;

pub struct LineReporter {
    /// The setting `lines`.
    chosen_lines: Option<Regex>,
    /// The format is `auto` and there is no filter, so any text may come.
    reads_any_text: bool,
    outlines: ByShape<Outline>,
    checksums: ByShape<u32>,
    report: Report,
    pub state: ReporterState,
}

/// What a [`LineReporter`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReporterState {
    pub(crate) earlier: EarlierLines,
    pub(crate) guard: ShuffleGuard,
    rich_bar: RichBarWatch,
    keras: KerasWatch,
    /// How many of the last reports of a listed `loss` were 0 beside a `grad_norm` that is not finite.
    pub zeroed_losses: u64,
}

impl ReporterState {
    pub fn shuffle(&self) -> Option<&Shuffle> {
        self.guard.found.as_ref()
    }

    pub fn is_at_closing_frame(&self) -> bool {
        matches!(self.rich_bar, RichBarWatch::AtClosingFrame(_))
    }
}

impl LineReporter {
    pub fn new(reading: &Reading, state: ReporterState) -> Self {
        Self {
            chosen_lines: reading.lines().map(|pattern| pattern.compile()),
            reads_any_text: reading.format() == Format::Auto && reading.filters().is_empty(),
            outlines: ByShape::default(),
            checksums: ByShape::default(),
            report: Report::default(),
            state,
        }
    }

    /// Forgets the earlier lines, since a file is about to be read from its start again.
    pub fn start_over(&mut self) {
        (self.state.earlier, self.state.keras) = Default::default();
    }

    pub fn end_block(&mut self, block: &[u8]) {
        let test = |line: &[u8]| gives_counts(self.chosen_lines.as_ref(), line);
        self.state.earlier.end_block(block, &test, &mut self.outlines);
    }

    pub fn report(
        &mut self,
        line: &TextLine,
        finds: &LineFinds,
        wordings: &mut ByShape<Wording>,
        intake: &mut Intake,
        emit: Emit,
    ) {
        let has_news = !finds.all.is_empty() || finds.skip.is_some() || finds.row.is_some();
        let is_chosen =
            has_news && self.chosen_lines.as_ref().is_none_or(|lines| lines.is_match(line.bytes));
        let frame = has_news.then(|| TqdmFrame::find(line.bytes)).flatten();
        if !line.bytes.is_empty() || line.is_printed_blank() {
            let is_drawn = frame.is_some() || line.is_redraw;
            self.state.guard.begin_line(
                (line, finds, is_drawn),
                &mut self.checksums,
                intake.state.arrival,
            );
        }
        if is_chosen {
            finds.skip.into_iter().for_each(|reason| intake.skip(reason, || quote(line.bytes, 0)));
            let mut context = LineContext::new(line, finds, frame, wordings);
            let is_report =
                self.count_line(&mut context, intake) && self.judge_line(&mut context, intake);
            let mut taken_to = 0;
            for find in finds.all.iter().filter(|_| is_report) {
                if (taken_to..context.trusted.command_from).contains(&find.span.start) {
                    taken_to = self.report_find(find, &context, intake, emit).unwrap_or(0);
                }
            }
        }
        self.state.guard.release(intake, emit, None);
    }

    /// Gives the reports of the line their counts. False if the line has no values that count.
    fn count_line(&mut self, context: &mut LineContext, intake: &mut Intake) -> bool {
        let (state, report, line) = (&mut self.state, &mut self.report, context.line.bytes);
        let test = |line: &[u8]| gives_counts(self.chosen_lines.as_ref(), line);
        let (carried, epoch) = state.earlier.counts_before(context, &test);
        let carried = carried.filter(|_| intake.reading.format() != Format::Json);
        report.counters =
            Counters { batch: context.own.batch, ..carried.map_or(context.own, |it| it.counters) };
        let finest = report.counters.finest;
        context.repeats_epoch = epoch.is_some() && epoch == context.own.finest;
        let own = if finest.is_some() { CountedBy::OwnLine } else { CountedBy::EarlierLine };
        report.counted_by = carried.map_or(own, |carried| carried.counted_by);
        if finest.is_some_and(|finest| finest.unit > StepUnit::Epoch) {
            report.counters.outer = report.counters.outer.or(epoch);
        }

        if let Some(frame) = KerasFrame::of(context.line) {
            (context.cadence, context.around.heading.phase) = state.keras.pass_of(&frame, finest);
            if !frame.is_finished {
                intake.state.diagnosis.note_unfinished_epoch(line);
                return false;
            }
        }
        let is_in_full_rich_bar = match carried {
            _ if context.finds.all.is_empty() => return false,
            // `rich` wraps a bar's values into indented lines below it.
            Some(carried) if line.starts_with(b"    ") => carried.is_in_full_rich_bar,
            _ => is_full_rich_bar(line),
        };
        state.rich_bar.note_line(finest.and_then(|it| it.at), is_in_full_rich_bar);
        true
    }

    /// Reads what the line's words and the lines above say of its values. False if it only quotes.
    fn judge_line(&mut self, context: &mut LineContext, intake: &Intake) -> bool {
        let (line, finds, own) = (context.line.bytes, context.finds, context.own);
        self.report.moment = context.moment();

        let is_counted =
            own.finest.is_some_and(|it| it.unit != StepUnit::Batch || it.total.is_some());
        // A row with no count and one value may be of a table of settings.
        let is_plain = finds.row.is_some() && (is_counted || finds.all.len() > 1);
        if is_plain || (context.frame.is_some() && finds.row.is_none()) {
            return true;
        }
        let is_new = |name: &str| !intake.knows(name);
        let has_new_name = self.reads_any_text && context.pairs().any(|(name, _)| is_new(name));
        let is_only_count = || {
            !intake.wanted.has_list()
                && context.pairs().all(|(name, _)| is_counter(name.as_bytes()))
        };
        let is_placed = (is_counted || own.batch.is_some()) && !(has_new_name && is_only_count());
        if !is_placed || context.repeats_epoch || line.starts_with(b"  ") {
            let around = self.state.earlier.surroundings(context.line, &mut self.outlines);
            if around.is_code || (around.is_in_python_block && self.reads_any_text) {
                return false;
            } else if self.reads_any_text
                && (!is_placed || (context.repeats_epoch && around.is_again))
            {
                context.around = around;
            }
        }
        let mut signs = context.markers.signs_of_settings;
        if has_new_name {
            let is_result = |(name, value): (&str, &str)| {
                roles::is_result(name, value)
                    || (value.contains('.') && (is_placed || !is_new(name)))
            };
            let is_chosen =
                |name: &str| is_new(name) && Word::within(name.as_bytes()).is(Sense::Setting);
            let has_result = context.pairs().any(is_result);
            context.is_report = has_result;
            signs += context.pairs().filter(|(name, _)| !is_placed && is_chosen(name)).count();
        }
        context.around.is_among_settings |=
            signs >= if is_counted { SIGNS_OF_LONG_DUMP } else { SIGNS_OF_DUMP };
        let is_quotation = self.reads_any_text && roles::is_quotation(line);
        !is_quotation && !line.starts_with(b"trialtap-launch: ")
    }

    /// Gives the offset up to which the line has been taken, if that is beyond the find.
    fn report_find(
        &mut self,
        find: &Find,
        context: &LineContext,
        intake: &mut Intake,
        emit: Emit,
    ) -> Option<usize> {
        let (line, end, report) = (context.line.bytes, find.span.end, &mut self.report);
        let (name, quoted) = (context.text(&find.name)?, || quote(line, find.span.start));
        if name == "timestamp" && context.time.is_some() && !intake.wanted.has_list() {
            return None;
        }
        name.clone_into(&mut report.place.metric);
        let enclosure = context.locate(find, &mut report.place);
        let is_among_settings =
            self.reads_any_text && (context.around.is_among_settings || enclosure.is_some());
        match &find.value {
            Ok(found) => report.set_value(Value::Printed(context.text(found)?)),
            Err(NoValue::NotFinite(kind)) => report.set_value(Value::NotFinite(*kind)),
            Err(NoValue::Text | NoValue::Null) if is_among_settings => {
                let value = str::from_utf8(text_value(&line[end..])).ok()?;
                intake.state.newcomers.note_setting(name, value);
                return None;
            }
            Err(reason) => {
                intake.refuse(name, *reason, quoted);
                return None;
            }
        }
        if intake.wanted.parts_series && report.text.as_bytes().contains(&b',') {
            // A layout lets one comma through only as a decimal one, and several only between thousands.
            let mark = if report.text.matches(',').count() > 1 { "" } else { "." };
            report.text = report.text.replace(',', mark);
        }

        if name == "loss" && intake.wanted.has_list() {
            let is_zeroed = matches!(&*report.text, "0" | "0.0")
                && regex!(r"(?-u)grad_norm\W+(?:nan|inf)").is_match(line);
            self.state.zeroed_losses = if is_zeroed { self.state.zeroed_losses + 1 } else { 0 };
        }
        let has_series = intake.knows(name);
        let is_known = has_series || intake.wanted.is_given(name);
        let words_end = line.len().min(find.name_range().end + 1);
        report.statement = if has_series { 0 } else { statement_of(&line[..words_end]) };
        let is_first_zero = self.reads_any_text
            && !has_series
            && report.text == "0.0"
            && report.counters.finest.is_none()
            && is_measure(name);
        report.role = match (is_known, is_among_settings) {
            (_, true) if enclosure == Some(Enclosure::Settings) => Role::Setting,
            (true, true) => Role::Lone,
            // A zero before any count may be where a program starts from.
            _ if is_first_zero => Role::Lone,
            (false, _) if self.reads_any_text => {
                roles::role_of(name, &report.text, find, context, is_among_settings)
            }
            _ => Role::Metric,
        };
        // A cell is whole if another follows it, although the comma could pass for a decimal one.
        let is_before_cell = context.finds.row.is_some() && line.get(end) == Some(&b',');
        report.ending = match is_before_cell || report.not_finite.is_some() {
            true => LastLine::Whole,
            false => context.trusted.ending_at(end, self.reads_any_text),
        };
        if report.ending == LastLine::Cut {
            intake.refuse(name, NoValue::Cut, quoted);
            return None;
        }
        // `best_loss=inf` is where a program starts from.
        let is_news =
            |_: &_| report.role == Role::Metric && !Word::within(name.as_bytes()).is(Sense::Best);
        if let Some(kind) = report.not_finite.filter(is_news) {
            intake.refuse(name, NoValue::NotFinite(kind), quoted);
        }
        let frame = context.frame.as_ref().filter(|frame| end <= frame.end);
        report.drawing = Drawing {
            in_bar: frame.map(|frame| frame.is_finished),
            covers_last_line: context.line.is_redraw,
            will_be_covered: context.line.end != LineEnd::Newline,
        };
        let may_be_stale = context.own_step().is_some() && self.reads_any_text;
        report.is_beside_training =
            may_be_stale && context.is_beside_training(name, find.name_range());
        // In `time (data): 0.8 (0.1)`, the second number has a name of its own.
        let has_plain_name = self.reads_any_text && !name.ends_with(')');
        let second = context.second_value(&report.text, end, || intake.has_average(name));
        let second = second.filter(|_| has_plain_name);
        report.is_beside_average = matches!(second, Some((Aggregate::Avg, _)));
        // In `Averaged stats: loss: 0.6 (0.8)`, the word is about the second number.
        report.place.aggregate.take_if(|own| second.as_ref().is_some_and(|(it, _)| it == own));
        let time = context.time.filter(|it| it.has_zone || !intake.is_live).map(|it| it.time);
        report.time = time;
        self.state.guard.take(report, intake, emit);

        let (aggregate, second) = second?;
        name.clone_into(&mut report.place.metric);
        (report.place.aggregate, report.time) = (Some(aggregate), time);
        report.set_value(Value::Printed(str::from_utf8(&line[second.clone()]).ok()?));
        if report.role == Role::Metric || intake.knows(name) {
            self.state.guard.take(report, intake, emit);
        }
        Some(second.end)
    }
}

/// The word, the list or the text in quotes that `text` begins with.
fn text_value(text: &[u8]) -> &[u8] {
    match text {
        [quote @ (b'"' | b'\''), rest @ ..] => &rest[..count_leading(rest, |byte| byte != quote)],
        [b'[', ..] => text.split_inclusive(|byte| *byte == b']').next().unwrap_or(text),
        _ => &text[..count_leading(text, |byte| !is_blank(byte) && !b",)}".contains(byte))],
    }
}

/// A heading such as `Epoch 3` counts even if `lines` leaves it out, unless it is another rank's.
fn gives_counts(chosen_lines: Option<&Regex>, line: &[u8]) -> bool {
    chosen_lines.is_none_or(|it| it.is_match(line) || Markers::place_at_end_of(line).rank.is_none())
}
