//! Where the values of every layout come together and become observations.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::names::NameSet;
use super::observation::{Observation, TimeAndStep};
use super::skip_reason::SkipReason;
use super::wanted_names::WantedNames;
use crate::finding::{Finding, FindingCode};
use crate::metrics::diagnosis::Diagnosis;
use crate::metrics::number::NoValue;
use crate::metrics::quote::quote_text;
use crate::spec::{Format, MetricNames, Reading, StopRules};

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
}

/// What an [`Intake`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IntakeState {
    /// The time, in microseconds, for the next value that has none of its own.
    arrival: i64,
    /// With no list, the names that have a place within the limit.
    discovered: NameSet,
    /// How often input was skipped for each reason, and the first example.
    skips: BTreeMap<SkipReason, (u64, String)>,
    /// The first two series that each name has stood for.
    series: BTreeMap<String, (String, Option<String>)>,
    /// The first series that no listed name stands for.
    #[serde(default)]
    unlisted: IndexSet<String>,
    /// The objective has had a value. With no list, any name has.
    objective_seen: bool,
    diagnosis: Diagnosis,
}

impl Intake {
    pub fn new(reading: &Reading, state: IntakeState) -> Self {
        Self { reading: reading.clone(), wanted: WantedNames::new(reading.metrics()), state }
    }

    pub fn state(&self) -> &IntakeState {
        &self.state
    }

    pub fn wanted_names(&self) -> &WantedNames {
        &self.wanted
    }

    /// Keeps a place within the limit on names for the metric of each rule, however late it comes.
    pub fn reserve(&mut self, rules: &StopRules) {
        self.wanted.set_rules(rules);
        self.state.discovered.extend(self.wanted.of_rules().iter().cloned());
    }

    /// Forgets all but the time, since the command starts again.
    pub fn next_attempt(&mut self) {
        self.state = IntakeState {
            arrival: self.state.arrival,
            discovered: self.wanted.of_rules().clone(),
            ..IntakeState::default()
        };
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
        value: &str,
        printed: TimeAndStep,
        emit: &mut dyn FnMut(&Observation),
    ) {
        if name.len() > MetricNames::MAX_BYTES || value.len() > MAX_VALUE_BYTES {
            return self.skip(SkipReason::LongValue, || quote_text(name));
        }
        if !self.wanted.has_list() {
            if name == "timestamp" && printed.time.is_some() {
                return;
            }
            if !self.find_place_for(name) {
                return self.skip(SkipReason::ExtraName, || quote_text(name));
            }
        }
        if !self.state.objective_seen {
            let objective = self.reading.metrics().objective();
            self.state.objective_seen = objective.is_none_or(|objective| objective == name);
        }
        let time = printed.time.unwrap_or_else(|| self.next_arrival_time());
        emit(&Observation { name, value, time, step: printed.step });
    }

    /// False if the name is new and the limit on names has been reached.
    fn find_place_for(&mut self, name: &str) -> bool {
        let discovered = &mut self.state.discovered;
        discovered.contains(name)
            || (discovered.len() < MetricNames::MAX_COUNT && discovered.insert(name.to_owned()))
    }

    /// Each value gets a later time than the one before, so that their order survives sorting.
    fn next_arrival_time(&mut self) -> Timestamp {
        let time = Timestamp::from_microsecond(self.state.arrival).unwrap_or(Timestamp::MAX);
        self.state.arrival += 1;
        time
    }

    /// Notes that a wanted name came with something that is no value. `quote` shows the place.
    pub fn refuse(&mut self, name: &str, reason: NoValue, quote: impl Fn() -> String) {
        match reason {
            NoValue::NotFinite => self.skip(SkipReason::NotFinite, &quote),
            NoValue::Cut => self.skip(SkipReason::Cut, &quote),
            // With no list, every clock and address would count if the name didn't matter.
            NoValue::NotWhole if self.wanted.has_list() || self.expects_number(name) => {
                self.skip(SkipReason::NotWhole, &quote)
            }
            NoValue::Null if self.expects_number(name) => self.skip(SkipReason::Null, &quote),
            NoValue::NotWhole | NoValue::Null | NoValue::Text => {}
        }
        if let Some((diagnosis, reading)) = self.open_diagnosis() {
            let is_clue = match reading.metrics().objective() {
                Some(objective) => objective == name,
                None => reason == NoValue::NotFinite,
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
            return self.state.objective_seen && self.state.discovered.contains(name);
        }
        match self.reading.format() {
            Format::Json => true,
            Format::Auto | Format::Katib | Format::Tensorboard | Format::Prometheus => {
                self.state.objective_seen
            }
        }
    }

    /// Counts a piece of input as skipped. `example` is called only for the first of each reason.
    pub fn skip(&mut self, reason: SkipReason, example: impl FnOnce() -> String) {
        let (count, _) = self.state.skips.entry(reason).or_insert_with(|| (0, example()));
        *count += 1;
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
                diagnosis.note_other_name(reading, series, quote, "");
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
                if self.wanted.is_listed(name) || self.state.discovered.contains(name) {
                    self.state.series.insert(name.to_owned(), (series.to_owned(), None));
                }
            }
        }
    }

    /// The diagnosis to add clues to, for as long as the objective has no value.
    pub fn open_diagnosis(&mut self) -> Option<(&mut Diagnosis, &Reading)> {
        (!self.state.objective_seen).then_some((&mut self.state.diagnosis, &self.reading))
    }

    /// Says why the objective has no value. A source that knows why it gave nothing at all passes
    /// that as `source_reason`.
    pub fn objective_missing(&self, source_reason: Option<String>) -> Finding {
        let message = self.state.diagnosis.explain(&self.reading, source_reason);
        Finding::new(FindingCode::ObjectiveMissing, message)
    }

    /// A finding for each name whose values come from several series, such as those of training
    /// and of validation.
    pub fn mixed(&self) -> impl Iterator<Item = Finding> {
        self.state.series.iter().filter_map(|(name, (first, second))| {
            let second = second.as_ref()?;
            let message = format!(
                "{} mixes several series, such as {} and {}: list one in full",
                quote_text(name),
                quote_text(first),
                quote_text(second),
            );
            Some(Finding::new(FindingCode::SeriesMixed, message))
        })
    }

    /// A finding for each reason for which input was skipped.
    pub fn skipped(&self) -> impl Iterator<Item = Finding> {
        self.state.skips.iter().map(|(reason, (count, example))| {
            let first = if *count == 1 { "" } else { "the first " };
            let message = format!("skipped {}: {count}, {first}in {example}", reason.describe());
            Finding::new(FindingCode::InputSkipped, message)
        })
    }
}
