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
mod shuffles;

use std::ops::Range;

use memchr::memmem;
use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};
use trialtap_core::series::{Aggregate, Cadence, Phase, Place};
use trialtap_core::spec::{Format, Reading};

use crate::byte_window::digit_runs;
use crate::bytes::{
    count_digits, count_leading, is_blank, mix, skip_blanks, split_last_letters, split_letters,
    wording,
};
use crate::layouts::parts::names::{is_counter, whole_name_start};
use crate::layouts::parts::steps::{Counters, StepUnit};
use crate::layouts::parts::times::log_prefix_length;
use crate::layouts::parts::{Find, FoundText, LineFinds};
use crate::lines::progress_bars::{KerasFrame, TqdmFrame, is_full_rich_bar};
use crate::lines::{LastLine, LineEnd, TextLine};
use crate::number::{self, NoValue};
use crate::observations::{CountedBy, Drawing, Intake, Observation, Report, Role, Value};
use crate::quote::quote;
use crate::vocabulary::{self, Sense, Word};
use bars::{KerasWatch, RichBarWatch};
use earlier_lines::EarlierLines;
use line_context::LineContext;
use markers::Markers;
use outline::Surroundings;
use roles::Company;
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
    markers: Markers,
    report: Report,
    state: ReporterState,
}

/// What a [`LineReporter`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReporterState {
    earlier: EarlierLines,
    guard: ShuffleGuard,
    rich_bar: RichBarWatch,
    keras: KerasWatch,
}

impl ReporterState {
    pub fn shuffle(&self) -> Option<&Shuffle> {
        self.guard.found.as_ref()
    }

    pub fn is_at_closing_frame(&self) -> bool {
        matches!(self.rich_bar, RichBarWatch::AtClosingFrame(_))
    }
}

/// What the lines above, and the line as a whole, say about each of its values.
struct LineFacts {
    around: Surroundings,
    cadence: Option<Cadence>,
    is_in_report: bool,
    counts: Option<u32>,
}

impl LineReporter {
    pub fn new(reading: &Reading, state: ReporterState) -> Self {
        Self {
            chosen_lines: reading.lines().map(|pattern| pattern.compile()),
            reads_any_text: reading.format() == Format::Auto && reading.filters().is_empty(),
            markers: Markers::default(),
            report: Report::default(),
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
        self.state.earlier.is_on_stderr = is_stderr;
    }

    /// Forgets the earlier lines, since a file is about to be read from its start again.
    pub fn start_over(&mut self) {
        (self.state.earlier, self.state.keras) = Default::default();
    }

    pub fn end_block(&mut self, block: &[u8]) {
        self.state.earlier.end_block(block, &|line| gives_counts(self.chosen_lines.as_ref(), line));
    }

    /// Emits the values that have waited long enough by the time `now`.
    pub fn release(&mut self, intake: &mut Intake, emit: &mut dyn FnMut(&Observation), now: i64) {
        self.state.guard.release(intake, emit, Some(now));
    }

    /// `line` lies at `range` in `block`.
    #[inline]
    pub fn report(
        &mut self,
        block: &[u8],
        range: Range<usize>,
        line: &TextLine,
        finds: &LineFinds,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) {
        let has_news = !finds.all.is_empty() || finds.skip.is_some() || finds.row.is_some();
        let is_chosen =
            has_news && self.chosen_lines.as_ref().is_none_or(|lines| lines.is_match(line.bytes));
        let frame =
            (has_news && line.signs.has_structure).then(|| TqdmFrame::find(line.bytes)).flatten();
        if !line.bytes.is_empty() || line.is_printed_blank() {
            self.state.guard.begin_line(
                line.bytes,
                finds,
                frame.is_some() || line.is_redraw,
                intake.now(),
            );
        }
        if is_chosen {
            finds.skip.into_iter().for_each(|reason| intake.skip(reason, || quote(line.bytes, 0)));
            let context = LineContext::new(line, finds, frame);
            if let Some(facts) = self.read_line(block, range, &context, intake) {
                let mut taken_to = 0;
                for find in &finds.all {
                    if find.span.start >= taken_to && find.span.start < context.trusted.command_from
                    {
                        taken_to = self.report_find(find, &context, &facts, intake, emit);
                    }
                }
            }
        }
        self.state.guard.release(intake, emit, None);
    }

    /// Fills in what all reports of the line share. `None` if its values are no reports.
    #[inline]
    fn read_line(
        &mut self,
        block: &[u8],
        range: Range<usize>,
        context: &LineContext,
        intake: &mut Intake,
    ) -> Option<LineFacts> {
        let Self { state, report, markers, .. } = self;
        let (line, finds, own) = (context.line, context.finds, context.own);
        let test = |line: &[u8]| gives_counts(self.chosen_lines.as_ref(), line);
        let (carried, epoch) = state.earlier.counts_before(block, range.start, &test);
        if finds.row.is_some() && own.finest.is_some() {
            state.earlier.take_row(own, range.end);
        } else if finds.row.is_none()
            && context.trusted.text.len() == range.len()
            && range.end < block.len()
        {
            state.earlier.take_line(block, range.clone(), context.named);
        }
        let carried =
            carried.filter(|_| own.finest.is_none() && intake.reading().format() != Format::Json);
        report.counted_by = carried.map_or(CountedBy::OwnLine, |carried| carried.counted_by);
        report.counters = Counters { batch: own.batch, ..carried.map_or(own, |it| it.counters) };
        match report.counters.finest {
            Some(finest) if finest.unit > StepUnit::Epoch => {
                report.counters.outer = report.counters.outer.or(epoch)
            }
            Some(_) => {}
            None => report.counted_by = CountedBy::EarlierLine,
        }

        let keras = KerasFrame::of(line);
        let pass = keras.as_ref().map(|frame| state.keras.pass_of(frame, report.counters.finest));
        if keras.is_some_and(|frame| !frame.is_finished) {
            if let Some((diagnosis, _)) = intake.open_diagnosis() {
                diagnosis.note_unfinished_epoch(|| quote(line.bytes, 0));
            }
            return None;
        }
        if finds.all.is_empty() || (self.reads_any_text && roles::is_quotation(line.bytes)) {
            return None;
        }
        let is_in_full_rich_bar = match carried {
            // `rich` wraps a bar's values into indented lines below it.
            Some(carried) if line.bytes.starts_with(b"    ") => carried.is_in_full_rich_bar,
            _ => line.signs.has_structure && is_full_rich_bar(line.bytes),
        };
        state.rich_bar.note_line(report.counters.finest.and_then(|it| it.at), is_in_full_rich_bar);

        // What a bar shows is no part of a line that was printed right after it.
        let after_bar = context
            .frame
            .as_ref()
            .map(|frame| frame.end)
            .filter(|end| finds.all[0].span.start > *end);
        let start = if finds.row.is_some() { line.bytes.len() } else { after_bar.unwrap_or(0) };
        markers.read(line.bytes, start, &context.named.0);
        let cadence = match (pass, &context.frame) {
            (Some((cadence, _)), _) => Some(cadence),
            (_, Some(_)) if after_bar.is_some() => Counters { batch: None, ..own }.cadence(),
            (_, Some(_)) if finds.row.is_none() => Some(Cadence::Step),
            _ => own.cadence(),
        };
        let is_counted =
            own.finest.is_some_and(|it| it.unit != StepUnit::Batch || it.total.is_some());
        let counts = context.named.1.map(|first| whole_numbers(&line.bytes[first..]));
        let mut facts =
            LineFacts { around: Surroundings::default(), cadence, is_in_report: true, counts };
        // A row with no count and one value may be of a table of settings.
        let is_plain_row = finds.row.is_some() && (is_counted || finds.all.len() > 1);
        if self.reads_any_text && !is_plain_row && context.frame.is_none() && pass.is_none() {
            let pairs = || {
                finds.all.iter().filter_map(|find| {
                    Some((context.text(&find.name)?, context.text(find.value.as_ref().ok()?)?))
                })
            };
            let is_only_count = !intake.wanted_names().has_list()
                && pairs().all(|(name, _)| is_counter(name.as_bytes()));
            facts.is_in_report =
                pairs().any(|(name, value)| value.contains('.') || roles::is_result(name, value));
            let mut signs = markers.signs_of_settings;
            if (!is_counted && own.batch.is_none()) || is_only_count {
                facts.around = state.earlier.surroundings(block, range);
                facts.is_in_report = pairs().any(|(name, value)| {
                    roles::is_result(name, value) || (value.contains('.') && intake.knows(name))
                });
                signs += pairs()
                    .filter(|(name, _)| {
                        !intake.knows(name) && Word::within(name.as_bytes()).is(Sense::Setting)
                    })
                    .count();
            }
            facts.around.is_among_settings |=
                signs >= if is_counted { SIGNS_OF_LONG_DUMP } else { SIGNS_OF_DUMP };
        }
        facts.around.heading.phase =
            facts.around.heading.phase.or(pass.and_then(|(_, phase)| phase));
        Some(facts).filter(|facts| !facts.around.is_code)
    }

    /// Gives the offset up to which the line has been taken.
    #[inline]
    fn report_find(
        &mut self,
        find: &Find,
        context: &LineContext,
        facts: &LineFacts,
        intake: &mut Intake,
        emit: &mut dyn FnMut(&Observation),
    ) -> usize {
        let (line, end) = (context.line.bytes, find.span.end);
        let Some(name) = context.text(&find.name) else { return 0 };
        let (report, wanted) = (&mut self.report, intake.wanted_names());
        if !wanted.has_list() && name == "timestamp" && context.time.is_some() {
            return 0;
        }
        let place = &mut report.place;
        name.clone_into(&mut place.metric);
        place.label.clear();
        (place.rank, place.phase, place.aggregate, place.cadence) =
            (None, None, None, facts.cadence);
        let at =
            if let FoundText::InLine(range) = &find.name { range.start } else { find.span.start };
        let enclosure = self.markers.apply(line, at, place);
        let words = match (&find.within, &find.name) {
            (Some(within), _) => context.text(within),
            (None, FoundText::InLine(_)) => {
                str::from_utf8(&line[qualifiers_start(line, at)..at]).ok()
            }
            (None, FoundText::Copied(_)) => None,
        };
        let heading = &facts.around.heading;
        for text in
            [&*heading.label, words.unwrap_or_default()].into_iter().filter(|text| !text.is_empty())
        {
            text.split([' ', '\n', '/', '.'])
                .filter(|word| !word.is_empty())
                .for_each(|word| vocabulary::qualify(place, word));
        }
        if heading.phase.is_some() && vocabulary::phase_in(name).is_none() {
            place.phase = place.phase.or(heading.phase);
        }
        if is_counter(name.as_bytes()) {
            *place = Place { metric: std::mem::take(&mut place.metric), ..Place::default() };
        }

        let is_among_settings = facts.around.is_among_settings;
        let value = match find.value.as_ref().map(|found| context.text(found)) {
            Ok(Some(text)) => Value::Printed(text),
            Err(NoValue::NotFinite(kind)) => Value::NotFinite(*kind),
            Err(NoValue::Text | NoValue::Null)
                if self.reads_any_text && (is_among_settings || enclosure.is_some()) =>
            {
                intake.note_setting(name, &String::from_utf8_lossy(text_value(&line[end..])));
                return 0;
            }
            other => {
                intake.refuse(name, other.err().copied().unwrap_or(NoValue::Text), || {
                    quote(line, find.span.start)
                });
                return 0;
            }
        };
        report.set_value(value);
        let time = context.time.filter(|it| it.has_zone || !intake.is_live).map(|it| it.time);
        report.time = time;
        if wanted.parts_series() && report.text.contains(',') {
            // A layout lets one comma through only as a decimal one, and several only between thousands.
            report.text = report
                .text
                .replace(',', if report.text.matches(',').count() > 1 { "" } else { "." });
        }
        let words_end = if let FoundText::InLine(name) = &find.name {
            line.len().min(name.end + 1)
        } else {
            at
        };
        let has_series = intake.knows(name);
        let is_known = has_series || wanted.is_given(name);
        report.statement = if has_series { 0 } else { statement_of(&line[..words_end]) };
        let company = Company {
            enclosure,
            is_among_settings,
            is_in_report: facts.is_in_report,
            is_spaced: find.is_spaced,
            after: line.get(end..).unwrap_or_default(),
        };
        report.role = if self.reads_any_text {
            roles::role_of(name, &report.text, is_known, company)
        } else {
            Role::Metric
        };

        // A cell is whole if another follows it, although the comma could pass for a decimal one.
        let is_before_cell = context.finds.row.is_some() && line.get(end) == Some(&b',');
        report.ending = match context.trusted.ending_at(end) {
            _ if is_before_cell || report.not_finite.is_some() => LastLine::Whole,
            LastLine::Whole if self.reads_any_text && context.trusted.is_overrun_at(end) => {
                LastLine::Overrun
            }
            ending => ending,
        };
        report.drawing = Drawing {
            in_bar: context
                .frame
                .as_ref()
                .filter(|frame| end <= frame.end)
                .map(|frame| frame.is_finished),
            covers_last_line: context.line.is_redraw,
            will_be_covered: context.line.end != LineEnd::Newline,
        };
        let is_at_step = facts.cadence == Some(Cadence::Step) && context.frame.is_none();
        report.counts = facts.counts.filter(|_| is_at_step);
        report.is_beside_training =
            is_at_step && has_series && self.reads_any_text && is_beside_training(name, line, at);
        let second = (self.reads_any_text && !name.ends_with(')'))
            .then(|| second_value(line, end, report))
            .flatten();
        let refusal = match report.not_finite {
            // `best_loss=inf` is where a program starts from.
            Some(kind)
                if report.role == Role::Metric
                    && !Word::within(name.as_bytes()).is(Sense::Best) =>
            {
                Some(NoValue::NotFinite(kind))
            }
            _ => (report.ending == LastLine::Cut).then_some(NoValue::Cut),
        };
        refusal
            .into_iter()
            .for_each(|reason| intake.refuse(name, reason, || quote(line, find.span.start)));
        if report.ending == LastLine::Cut {
            return 0;
        }
        self.state.guard.take(report, intake, emit);

        let Some((aggregate, range)) = second else { return 0 };
        name.clone_into(&mut report.place.metric);
        (report.place.aggregate, report.time) = (Some(aggregate), time);
        report.set_value(Value::Printed(str::from_utf8(&line[range.clone()]).unwrap_or_default()));
        // Whatever the first number has turned out to be, the second follows it.
        report.role = if intake.knows(name) { Role::Metric } else { report.role };
        if report.role == Role::Metric {
            self.state.guard.take(report, intake, emit);
        }
        range.end
    }
}

/// A checksum of the numbers in `text` that have no fraction.
#[inline]
fn whole_numbers(text: &[u8]) -> u32 {
    let numbers = digit_runs(text).map(|at| at..at + count_digits(&text[at..]));
    let whole = numbers.filter(|at| {
        !matches!(text[..at.start], [.., b'.' | b'-' | b'+']) && text.get(at.end) != Some(&b'.')
    });
    whole.flat_map(|at| &text[at]).fold(0, |sum, digit| mix(sum, *digit))
}

/// Where the words begin that qualify the name at `at`, as `val` does in `val loss` and `val/loss`.
#[inline]
fn qualifiers_start(line: &[u8], at: usize) -> usize {
    match line[..at] {
        [.., b'/' | b'.'] => at - 1 - split_last_letters(&line[..at - 1]).1.len(),
        _ => whole_name_start(line, at),
    }
}

/// A checksum of the words before a value, which stands for the `print` that wrote them.
fn statement_of(text: &[u8]) -> u32 {
    const MAX_READ_BYTES: usize = 200;
    let text = &text[log_prefix_length(text)..];
    wording(&text[..text.len().min(MAX_READ_BYTES)]).fold(0, mix)
}

/// The word, or the text in quotes, that `text` begins with.
fn text_value(text: &[u8]) -> &[u8] {
    match text {
        [quote @ (b'"' | b'\''), rest @ ..] => &rest[..count_leading(rest, |byte| byte != quote)],
        [b'[', ..] => &text[..text.len().min(count_leading(text, |byte| *byte != b']') + 1)],
        _ => &text[..count_leading(text, |byte| !is_blank(byte) && !b",)}".contains(byte))],
    }
}

/// True for a name of validation in a line of training, as NeMo's lines have the last `val_loss`.
#[inline]
fn is_beside_training(name: &str, line: &[u8], at: usize) -> bool {
    let has = |word: &[u8]| {
        [&line[..at], &line[(at + name.len()).min(line.len())..]]
            .iter()
            .any(|part| memmem::find(part, word).is_some())
    };
    matches!(name.as_bytes(), [b'v' | b'V' | b'e', ..])
        && vocabulary::phase_in(name) == Some(Phase::Val)
        && (has(b"rain") || has(b" loss"))
}

/// The average or the best in parentheses after a value that ends at `end`: `3.41 (3.52)`,
/// `0.7 (best: 0.9)`. With no word, and outside a batch's line, a far smaller number is a spread.
#[inline]
fn second_value(line: &[u8], end: usize, report: &Report) -> Option<(Aggregate, Range<usize>)> {
    let after = line.get(end..)?;
    let inside = skip_blanks(after.strip_prefix(b"%").unwrap_or(after).strip_prefix(b" (")?);
    let (word, rest) = split_letters(inside);
    let rest = &rest[count_leading(rest, |byte| b" :=".contains(byte))..];
    let number =
        number::read(rest).ok().filter(|number| number.contains(&b'.') && number[0] != b'+')?;
    let closes =
        rest[number.len()..].starts_with(if after.starts_with(b"%") { b"%)" } else { b")" });
    let (first, second) =
        (number::parse(&report.text), number::parse(str::from_utf8(number).ok()?)?);
    let is_like_first = first.is_some_and(|first| second.abs() * 4.0 >= first.abs());
    let is_in_batches = matches!(report.place.cadence, Some(Cadence::Step | Cadence::Batch));
    let unnamed = (word.is_empty() && (is_in_batches || is_like_first)).then_some(Aggregate::Avg);
    let start = line.len() - rest.len();
    Some((Word::of(word).aggregate().or(unnamed).filter(|_| closes)?, start..start + number.len()))
}

/// A heading such as `Epoch 3` counts even if `lines` leaves it out, unless it is another rank's.
fn gives_counts(chosen_lines: Option<&Regex>, line: &[u8]) -> bool {
    chosen_lines.is_none_or(|chosen| {
        let (mut markers, mut place) = (Markers::default(), Place::default());
        markers.read(line, 0, &Counters::default());
        markers.apply(line, line.len(), &mut place);
        place.rank.is_none() || chosen.is_match(line)
    })
}
