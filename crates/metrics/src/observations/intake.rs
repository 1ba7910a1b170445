//! Where the values of every layout come together and become observations.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::{Finding, FindingCode, SkipReason};
use trialtap_core::provenance::Secrets;
use trialtap_core::spec::{Format, MetricNames, Reading};

use super::name_places::NamePlaces;
use super::wanted_names::WantedNames;
use super::{Observation, TimeAndStep, Value};
use crate::diagnosis::Diagnosis;
use crate::number::NoValue;
use crate::quote::quote_text;

/// Room for the longest texts that Katib's examples capture, many times over.
const MAX_VALUE_BYTES: usize = 8192;
/// So many series that no listed name stands for are kept, to suggest one for a missing metric.
const MAX_UNLISTED_SERIES: usize = 64;

/// Takes what layouts find. It gives each value a time, limits the names, and keeps what the
/// findings about the input are made of: what was skipped, and what came close.
pub struct Intake {
    reading: Reading,
    wanted: WantedNames,
    state: IntakeState,
    /// What is masked in the input before any layout sees it.
    secrets: Arc<Secrets>,
}

/// How often input was skipped for each reason, and the first example.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct SkipCounts(BTreeMap<SkipReason, (u64, String)>);

impl SkipCounts {
    fn add(&mut self, reason: SkipReason, example: impl FnOnce() -> String) {
        self.0.entry(reason).or_insert_with(|| (0, example())).0 += 1;
    }
}

/// What an [`Intake`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IntakeState {
    /// The time, in microseconds, for the next value that has none of its own.
    arrival: i64,
    places: NamePlaces,
    skips: SkipCounts,
    /// The first two series that each name has stood for.
    series: BTreeMap<String, (String, Option<String>)>,
    /// The first series that no listed name stands for.
    unlisted: IndexSet<String>,
    /// The objective has had a value. With no list, any name has.
    objective_seen: bool,
    diagnosis: Diagnosis,
}

impl Intake {
    /// The metric of each rule is read as a listed one is, and has a place however late it comes.
    pub fn new(reading: &Reading, metrics_of_rules: &[String], mut state: IntakeState) -> Self {
        let wanted = WantedNames::new(reading.metrics(), metrics_of_rules);
        state.places.reserve(metrics_of_rules);
        Self { reading: reading.clone(), wanted, state, secrets: Arc::default() }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn state(&self) -> &IntakeState {
        &self.state
    }

    pub fn wanted_names(&self) -> &WantedNames {
        &self.wanted
    }

    pub fn secrets(&self) -> &Arc<Secrets> {
        &self.secrets
    }

    pub fn set_secrets(&mut self, secrets: Arc<Secrets>) {
        self.secrets = secrets;
    }

    /// The arrival time of the current input, in microseconds.
    pub fn now(&self) -> i64 {
        self.state.arrival
    }

    /// Sets the arrival time of the input that follows. It never goes back, as a clock may.
    pub fn set_time(&mut self, now: Timestamp) {
        self.state.arrival = self.state.arrival.max(now.as_microsecond());
    }

    /// Takes a value of a wanted name, and emits it unless it is over a limit.
    #[inline]
    pub fn accept(
        &mut self,
        name: &str,
        value: Value<&str>,
        printed: TimeAndStep,
        emit: &mut dyn FnMut(&Observation),
    ) {
        if name.len() > MetricNames::MAX_BYTES || value.as_str().len() > MAX_VALUE_BYTES {
            return self.skip(SkipReason::LongValue, || quote_text(name));
        }
        if !self.wanted.has_list() && name == "timestamp" && printed.time.is_some() {
            return;
        }
        if !self.state.objective_seen && value.printed().is_some() {
            let objective = self.reading.metrics().objective();
            self.state.objective_seen = objective.is_none_or(|objective| objective == name);
        }
        let time = printed.time.unwrap_or_else(|| self.next_arrival_time());
        let observation = Observation { name, value, time, step: printed.step };
        if self.wanted.has_list() {
            return emit(&observation);
        }
        let IntakeState { places, skips, .. } = &mut self.state;
        places.admit(&observation, emit, |name| {
            skips.add(SkipReason::ExtraName, || quote_text(name))
        });
    }

    /// The input has ended, so no name will come again.
    pub fn finish(&mut self, emit: &mut dyn FnMut(&Observation)) {
        let IntakeState { places, skips, .. } = &mut self.state;
        places.settle(emit, |name| skips.add(SkipReason::ExtraName, || quote_text(name)));
    }

    /// Each value gets a later time than the one before, so that their order survives sorting.
    pub fn next_arrival_time(&mut self) -> Timestamp {
        let time = Timestamp::from_microsecond(self.state.arrival).unwrap_or(Timestamp::MAX);
        self.state.arrival += 1;
        time
    }

    /// Notes that a wanted name came with something that is no value. `quote` shows the place.
    /// `has_had_value` also counts the values that the guard against interleaving still holds.
    pub fn refuse(
        &mut self,
        has_had_value: bool,
        name: &str,
        reason: NoValue,
        quote: impl Fn() -> String,
    ) {
        let expects_number = has_had_value || self.expects_number(name);
        match reason {
            NoValue::NotFinite(_) => self.skip(SkipReason::NotFinite, &quote),
            NoValue::Cut => self.skip(SkipReason::Cut, &quote),
            NoValue::Comma => self.skip(SkipReason::Comma, &quote),
            // With no list, every clock and address would count if the name didn't matter.
            NoValue::NotWhole if self.wanted.has_list() || expects_number => {
                self.skip(SkipReason::NotWhole, &quote)
            }
            NoValue::Null if expects_number => self.skip(SkipReason::Null, &quote),
            NoValue::NotWhole | NoValue::Null | NoValue::Text => {}
        }
        if let Some((diagnosis, reading)) = self.open_diagnosis() {
            let is_clue = match reading.metrics().objective() {
                Some(objective) => objective == name,
                None => matches!(reason, NoValue::NotFinite(_) | NoValue::Comma),
            };
            if is_clue {
                diagnosis.note_no_value(reason, quote);
            }
        }
    }

    /// True if anything but a number under this name is worth a finding. In a log that holds only
    /// once values have begun: a dump of arguments, which is full of `None`, comes before them.
    fn expects_number(&self, name: &str) -> bool {
        if !self.wanted.has_list() {
            return self.state.objective_seen && self.state.places.has(name);
        }
        match self.reading.format() {
            Format::Json | Format::Csv => true,
            Format::Auto | Format::Katib | Format::Tensorboard | Format::Prometheus => {
                self.state.objective_seen
            }
        }
    }

    /// Counts a piece of input as skipped. `example` is called only for the first of each reason.
    pub fn skip(&mut self, reason: SkipReason, example: impl FnOnce() -> String) {
        self.state.skips.add(reason, example);
    }

    /// Keeps the line of a listed name's first value, so that advice can be tried on it.
    pub fn note_first_line(&mut self, name: &str, line: impl FnOnce() -> String) {
        self.state.diagnosis.samples.note_value_line(&self.reading, name, line);
    }

    /// The names under which a value of `series` is collected, for layouts in which one name can
    /// stand for several series. `matches` tells whether a name of the user's stands for this one.
    pub fn names_for(
        &mut self,
        series: &str,
        matches: impl Fn(&str) -> bool,
        quote: impl FnOnce() -> String,
    ) -> Vec<String> {
        let matching = self.wanted.given().filter(|given| matches(given));
        let mut names: Vec<_> = matching.map(str::to_owned).collect();
        for name in &names {
            self.note_series(name, series);
        }
        if !self.wanted.has_list() && !names.iter().any(|name| name == series) {
            names.push(series.to_owned());
        }
        if names.is_empty() {
            self.note_unlisted(series);
        }
        if let Some((diagnosis, reading)) = self.open_diagnosis() {
            diagnosis.seen += 1;
            if names.is_empty() {
                diagnosis.note_other_name(reading, series, quote);
            }
        }
        names
    }

    fn note_unlisted(&mut self, series: &str) {
        let unlisted = &mut self.state.unlisted;
        let fits = unlisted.len() < MAX_UNLISTED_SERIES && series.len() <= MetricNames::MAX_BYTES;
        if fits && !unlisted.contains(series) {
            unlisted.insert(series.to_owned());
        }
    }

    /// The first series that no listed name stands for.
    pub fn unlisted_series(&self) -> impl Iterator<Item = &str> {
        self.state.unlisted.iter().map(String::as_str)
    }

    /// Notes that `name` stands for `series`, perhaps among others.
    pub fn note_series(&mut self, name: &str, series: &str) {
        match self.state.series.get_mut(name) {
            Some((first, second @ None)) if first != series => *second = Some(series.to_owned()),
            Some(_) => {}
            None => {
                let has_room = self.state.series.len() < MetricNames::MAX_COUNT;
                if self.wanted.is_given(name) || (has_room && name.len() <= MetricNames::MAX_BYTES)
                {
                    self.state.series.insert(name.to_owned(), (series.to_owned(), None));
                }
            }
        }
    }

    /// True if `name` is known to stand for several series.
    pub fn is_mixed(&self, name: &str) -> bool {
        matches!(self.state.series.get(name), Some((_, Some(_))))
    }

    pub fn diagnosis(&self) -> &Diagnosis {
        &self.state.diagnosis
    }

    /// As `open_diagnosis`, but also for the other listed names. True if the objective has a value.
    pub fn diagnosis_mut(&mut self) -> (&mut Diagnosis, &Reading, bool) {
        (&mut self.state.diagnosis, &self.reading, self.state.objective_seen)
    }

    /// The diagnosis to add clues to, for as long as the objective has no value.
    pub fn open_diagnosis(&mut self) -> Option<(&mut Diagnosis, &Reading)> {
        (!self.state.objective_seen).then_some((&mut self.state.diagnosis, &self.reading))
    }

    /// A finding for each name whose values come from several series, such as those of training
    /// and of validation.
    pub fn mixed(&self) -> impl Iterator<Item = Finding> {
        self.state.series.iter().filter_map(|(name, (first, second))| {
            let second = second.as_ref()?;
            let advice = match (first == name, second == name) {
                (true, _) => format!("list {} too, or in its place", quote_text(second)),
                (_, true) => format!("list {} too, or in its place", quote_text(first)),
                _ => "list one in full".to_owned(),
            };
            let [name, first, second] = [name, first, second].map(|text| quote_text(text));
            let message =
                format!("{name} mixes several series, such as {first} and {second}: {advice}");
            Some(Finding::new(FindingCode::SeriesMixed, message))
        })
    }

    /// A finding for each reason for which input was skipped.
    pub fn skipped(&self) -> impl Iterator<Item = Finding> {
        let skips = self.state.skips.0.iter();
        skips.map(|(reason, (count, example))| Finding::skipped(*reason, *count, example))
    }
}
