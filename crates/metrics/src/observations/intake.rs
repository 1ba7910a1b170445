//! Where the values of every layout come together and become observations.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode, SkipReason};
use trialtap_core::provenance::{Parameters, Secrets};
use trialtap_core::series::{Aggregate, Axis, Phase, Place};
use trialtap_core::spec::{Format, MetricNames, Reading};

use super::known_series::KnownSeries;
use super::newcomers::{MAX_KEPT_BYTES, Newcomers, OPEN_PLACES};
use super::report::{CountedBy, Report, Role};
use super::wanted_names::WantedNames;
use super::{Emit, Observation, Step, Value};
use crate::diagnosis::{Clue, Diagnosis};
use crate::layouts::parts::steps::{Count, StepUnit};
use crate::number::NoValue;
use crate::quote::quote_text;
use crate::vocabulary::{self, is_measure};

/// Room for the longest texts that Katib's examples capture, many times over.
const MAX_VALUE_BYTES: usize = 8192;
/// A value is compared with so many before it, since one rank may lag behind another.
const REMEMBERED_REPORTS: usize = 256;
/// So many names are said to be mixed.
const MAX_MIXED: usize = 3;

/// Takes what layouts find. It gives each value a series, a step and a time, and keeps what the
/// findings about the input are made of: what was skipped, and what came close.
pub struct Intake {
    pub reading: Reading,
    pub(crate) wanted: WantedNames,
    pub(crate) state: IntakeState,
    /// What is masked in the input before any layout sees it.
    pub secrets: Arc<Secrets>,
    /// The input arrives as it is written.
    pub is_live: bool,
}

/// What an [`Intake`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IntakeState {
    /// The time, in microseconds, for the next value that has none of its own.
    pub arrival: i64,
    pub newcomers: Newcomers,
    series: KnownSeries,
    /// Checksums of the latest values that had a count, each with its series and that count.
    recent: VecDeque<u32>,
    /// The latest counts that a value had in its own line, and the step that they came to.
    reached: ([Option<Count>; 2], Option<Step>),
    /// How often input was skipped for each reason, and the first example.
    skips: BTreeMap<SkipReason, (u64, String)>,
    /// The names whose series can't be told apart, each with what shows that.
    mixed: BTreeMap<String, String>,
    /// How often a rule's metric was shown unchanged at a new step. That is no report, and yet the
    /// program may have found the same value again.
    pub repeats_at_new_step: u64,
    /// The guard against shuffles has held a value back, so its name may be yet to be known.
    pub has_held_back: bool,
    /// The objective has had a value. With no list, any name has.
    pub objective_seen: bool,
    pub diagnosis: Diagnosis,
}

impl Intake {
    /// The metric of each rule is read as a listed one is, and has a place however late it comes.
    pub fn new(reading: &Reading, metrics_of_rules: &[String], state: IntakeState) -> Self {
        let wanted = WantedNames::new(reading, metrics_of_rules);
        Self { reading: reading.clone(), wanted, state, secrets: Arc::default(), is_live: false }
    }

    /// The pairs that were taken for settings, with secrets masked.
    pub fn settings(&self) -> &Parameters {
        &self.state.newcomers.settings
    }

    /// Sets the arrival time of the input that follows. It never goes back, as a clock may.
    pub fn set_time(&mut self, now: Timestamp) {
        self.state.arrival = self.state.arrival.max(now.as_microsecond());
    }

    /// A report's own time, or else one later than the last, so that their order survives sorting.
    pub(crate) fn time_of(&mut self, report: &Report) -> Timestamp {
        let arrival = Timestamp::from_microsecond(self.state.arrival).unwrap_or(Timestamp::MAX);
        self.state.arrival += i64::from(report.time.is_none());
        report.time.unwrap_or(arrival)
    }

    /// True if this name has a series.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.state.series.by_metric.contains_key(name)
    }

    pub(crate) fn has_average(&self, metric: &str) -> bool {
        let mut all = self.state.series.by_metric.get(metric).into_iter().flatten();
        all.any(|it| it.place.aggregate == Some(Aggregate::Avg))
    }

    /// Forgets the steps, since a file is about to be read from its start again.
    pub(crate) fn start_over(&mut self) {
        let all = self.state.series.by_metric.values_mut().flatten();
        all.for_each(|series| series.course.start_over());
        self.state.recent.clear();
    }

    /// Takes a report of a wanted name. It is emitted now, later or never.
    pub(crate) fn take(&mut self, report: &mut Report, emit: Emit) {
        let name = &report.place.metric;
        if name.len() > MetricNames::MAX_BYTES || report.text.len() > MAX_VALUE_BYTES {
            return self.skip(SkipReason::LongValue, || quote_text(name));
        }
        if !self.wanted.give_listed_name(&mut report.place) {
            return;
        }
        let metrics = &self.state.series.by_metric;
        let metric = metrics.get_index_of(&report.place.metric);
        if metric.is_some() && report.role != Role::Setting {
            return self.add_to_series(metric, report, emit);
        }
        // Where settings can't be told by their lines, the last places are for names that come twice.
        let is_crowded = !self.wanted.has_list() && metrics.len() >= OPEN_PLACES;
        let can_wait =
            report.text.len() <= MAX_KEPT_BYTES && !self.wanted.is_given(&report.place.metric);
        let is_unsure = is_crowded && can_wait && report.counters.finest.is_none();
        let role = if is_unsure && report.role == Role::Metric { Role::Lone } else { report.role };
        report.time = Some(self.time_of(report));
        for report in self.state.newcomers.admit(report, role) {
            self.add_to_series(None, &report, emit);
        }
    }

    /// The input has ended, so no name will come again.
    pub fn finish(&mut self, emit: Emit) {
        let (results, crowded_out) = self.state.newcomers.settle();
        if let Some((count, first)) = crowded_out {
            self.state.skips.entry(SkipReason::ExtraName).or_insert((0, quote_text(&first))).0 +=
                count;
        }
        for report in results {
            self.add_to_series(None, &report, emit);
        }
    }

    fn add_to_series(&mut self, metric: Option<usize>, report: &Report, emit: Emit) {
        let shown = || quote_text(&format!("{}={}", report.place.metric, report.text));
        let time = self.time_of(report);
        let IntakeState { ref mut recent, ref mut reached, ref mut mixed, .. } = self.state;
        let series = match self.state.series.series_at(metric, &report.place, &self.wanted) {
            Ok(series) if series.course.may_be_cut(report) => {
                return self.refuse(&report.place.metric, NoValue::Cut, shown);
            }
            Ok(series) => series,
            Err(reason) => return self.skip(reason, || quote_text(&report.place.metric)),
        };
        let is_first = series.course.latest.is_empty();
        if is_first && let Some(unit) = StepUnit::named(series.name.as_bytes()) {
            // `update: 0.198` is how long one took, and that differs between places.
            series.is_counter = Count::read(unit, report.text.as_bytes()).is_some();
        }
        let is_counted = report.counted_by == CountedBy::OwnLine;
        let counts = [report.counters.finest, report.counters.outer];
        if is_counted && report.drawing.in_bar.is_none() && self.wanted.parts_series {
            let counts = counts.map(|it| Some(it?.at?.to_f64().to_bits()));
            let key = (&series.name, &report.text, counts, report.counters.batch);
            let key = FixedState::default().hash_one(key) as u32;
            let (older, newer) = recent.as_slices();
            if !series.course.is_past(report) && (newer.contains(&key) || older.contains(&key)) {
                return;
            }
            recent.truncate(REMEMBERED_REPORTS - 1);
            recent.push_front(key);
        }
        let mut step = series.course.step_of(report, series.place.is_evaluation());
        match (series.course.axis(), is_counted) {
            (Axis::Step, true) => *reached = (counts, step),
            (Axis::Step, false) if reached.0 == counts => step = step.and(reached.1).or(step),
            (Axis::Step | Axis::Epoch, _) => {}
        }
        if let Some(is_at_new_step) = series.course.repeats(report, step) {
            let is_decisive = is_at_new_step && self.wanted.of_rules.contains(&series.place.metric);
            self.state.repeats_at_new_step += u64::from(is_decisive);
            return;
        }
        let is_result = || self.wanted.is_given(&series.place.metric) || is_measure(&series.name);
        let is_doubtful = series.course.clashes > 1 || !series.place.is_beside(&report.place);
        let is_new = || mixed.len() < MAX_MIXED && !mixed.contains_key(&series.name);
        if is_doubtful && !series.is_counter && is_new() && is_result() {
            let why = why_mixed(&series.place, &report.place, self.wanted.parts_series);
            mixed.extend(why.map(|why| (series.name.clone(), why.to_owned())));
        }
        let is_of_training = (step.is_some() || !is_first) && report.text.contains('.');
        self.state.newcomers.has_training_begun |= is_of_training;
        let (axis, pass) = (series.course.axis(), series.course.pass_of(report, &series.place));
        let place = (self.wanted.parts_series && !series.is_counter).then_some(&series.place);
        let (name, value) = (&series.name, report.value());
        emit(&Observation { name, value, time, step, place, axis, pass });

        if report.not_finite.is_none() && (is_first || !self.state.objective_seen) {
            let is_own = |name: &str| name == series.place.metric || name == series.name;
            self.state.objective_seen |= self.reading.metrics().objective().is_none_or(is_own);
            self.state.diagnosis.samples.note_value(&self.reading, is_own);
        }
    }

    /// Takes a value from a source that names its series, for the places of [`Self::places_for`].
    pub fn accept(
        &mut self,
        places: Vec<Place>,
        value: Result<&str, NoValue>,
        (time, step): (Option<Timestamp>, Option<Step>),
        quote: impl Fn() -> String,
        emit: Emit,
    ) {
        for place in places {
            let mut report = Report { place, time, ..Report::default() };
            report.counters.finest =
                step.map(|at| Count { unit: StepUnit::Step, at: Some(at), total: None });
            if let Err(reason) = value {
                self.refuse(&report.place.metric, reason, &quote);
            }
            match value {
                Ok(text) => report.set_value(Value::Printed(text)),
                Err(NoValue::NotFinite(kind)) => report.set_value(Value::NotFinite(kind)),
                Err(_) => continue,
            }
            self.take(&mut report, emit);
        }
    }

    /// Notes that a wanted name came with something that is no value. `quote` shows the place.
    pub fn refuse(&mut self, name: &str, reason: NoValue, quote: impl Fn() -> String) {
        // With no list, every clock and address would count if the name didn't matter.
        let has_list = self.wanted.has_list();
        let matters = || self.wanted.is_written(name) || (!has_list && is_measure(name));
        // A dump of arguments, which is full of `None`, comes before the first value.
        let has_begun = match (has_list, self.reading.format()) {
            (true, Format::Json | Format::Csv) => true,
            (true, _) => self.state.objective_seen,
            (false, _) => self.knows(name) || self.state.has_held_back,
        };
        let is_awaited = has_begun || has_list;
        let skip = match reason {
            NoValue::NotFinite(_) => matters().then_some(SkipReason::NotFinite),
            NoValue::Cut => (is_awaited || matters()).then_some(SkipReason::Cut),
            NoValue::Comma => matters().then_some(SkipReason::Comma),
            NoValue::NotWhole => (is_awaited && matters()).then_some(SkipReason::NotWhole),
            NoValue::Null => (has_begun && matters()).then_some(SkipReason::Null),
            NoValue::Text => None,
        };
        skip.into_iter().for_each(|skip| self.skip(skip, &quote));
        let is_telling = matches!(reason, NoValue::NotFinite(_) | NoValue::Comma);
        if self.reading.metrics().objective().map_or(is_telling, |objective| objective == name) {
            self.state.diagnosis.note_no_value(reason, quote);
        }
    }

    /// Counts a piece of input as skipped. `example` is called only for the first of each reason.
    pub fn skip(&mut self, reason: SkipReason, example: impl FnOnce() -> String) {
        self.state.skips.entry(reason).or_insert_with(|| (0, example())).0 += 1;
        if let SkipReason::LongLine | SkipReason::LongHeader = reason {
            self.state.diagnosis.note(Clue::BadNumber, || format!("{reason} were skipped"));
        }
    }

    /// The places under which a value of `series` is collected, for sources in which one name can
    /// stand for several series. For a name of the user's that stands for this one, `qualifiers`
    /// gives the words that the name leaves open.
    pub fn places_for(
        &mut self,
        series: &str,
        qualifiers: impl Fn(&str) -> Option<Vec<String>>,
        quote: impl Fn() -> String,
    ) -> Vec<Place> {
        let place_of = |name: &str, words: Vec<String>| {
            let mut place = Place { metric: name.to_owned(), ..Place::default() };
            words.iter().for_each(|word| vocabulary::label(&mut place, word));
            place
        };
        let given = self.wanted.given().filter_map(|name| Some(place_of(name, qualifiers(name)?)));
        let mut places: Vec<_> = given.collect();
        // `val/loss` may stand for a series both as it is written and by the series' place.
        let mut names = HashSet::new();
        places.retain_mut(|it| self.wanted.give_listed_name(it) && names.insert(it.metric.clone()));
        if !self.wanted.has_list() && !places.iter().any(|place| place.metric == series) {
            places.push(place_of(series, Vec::new()));
        }
        self.state.diagnosis.seen += 1;
        if places.is_empty() {
            let objective =
                self.reading.metrics().objective().filter(|_| !self.state.objective_seen);
            self.state.diagnosis.note_other_name(objective, series, quote);
        }
        places
    }

    /// True until a line that isn't empty, a scalar or a sample has come.
    pub fn has_seen_nothing(&self) -> bool {
        self.state.diagnosis.seen == 0
    }

    /// A finding for each name that has the values of several series.
    pub fn mixed(&self) -> impl Iterator<Item = Finding> {
        let message =
            |(name, why): (&String, _)| format!("{} mixes several series: {why}", quote_text(name));
        self.state.mixed.iter().map(move |it| Finding::new(FindingCode::SeriesMixed, message(it)))
    }

    /// A finding for each reason for which input was skipped.
    pub fn skipped(&self) -> impl Iterator<Item = Finding> {
        let skips = self.state.skips.iter();
        skips.map(|(reason, (count, example))| Finding::skipped(*reason, *count, example))
    }
}

/// The cause and the fix, for a value at `other` that has gone to the series at `own`.
fn why_mixed(own: &Place, other: &Place, parts_series: bool) -> Option<&'static str> {
    let marks = |it: &Place| (it.rank, it.phase.unwrap_or(Phase::Train), it.aggregate);
    Some(if own.is_beside(other) {
        "it has several values at one step or in one line, as from several ranks or phases; \
         print the rank or the phase before each, as `[rank 0]` or `val`"
    } else if parts_series {
        "its lines have too many different labels; set `lines` to read only some"
    } else if marks(own) != marks(other) {
        "it comes in several phases or ranks, which the format `katib` and filters don't keep \
         apart; do without those, list a longer name, or set `lines` to read only some"
    } else {
        return None;
    })
}
