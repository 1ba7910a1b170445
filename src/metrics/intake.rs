//! Where every format's values come together: gives them times, limits the names, and notes what was passed over.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Observation;
use super::context::Context;
use super::diagnosis::Diagnosis;
use super::number::Refusal;
use crate::finding::{Finding, FindingCode};
use crate::spec::{Format, MetricNames, Reading, StopRules};

/// Room for the longest texts that Katib's examples capture, many times over.
const MAX_VALUE_BYTES: usize = 8192;
const MAX_UNLISTED: usize = 64;

pub struct Intake {
    pub(super) reading: Reading,
    listed: IndexSet<String>,
    /// With no list, the stop rules' names. They match as listed ones do, and have a place however late they come.
    reserved: IndexSet<String>,
    pub(super) notes: Notes,
}

/// What an intake must remember across a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// In microseconds: the time for the next value that has none of its own.
    arrival: i64,
    /// With no list, the names taken so far.
    discovered: IndexSet<String>,
    /// How often each happened, and the first example.
    skips: BTreeMap<SkipReason, (u64, String)>,
    /// The first two series that each listed name has stood for.
    series: BTreeMap<String, (String, Option<String>)>,
    /// The first tags or series that no listed name stands for.
    #[serde(default)]
    unlisted: IndexSet<String>,
    objective_seen: bool,
    diagnosis: Diagnosis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SkipReason {
    NotFinite,
    Null,
    NotWhole,
    Cut,
    LongLine,
    LongValue,
    BadJson,
    ExtraName,
    BadRecord,
    LargeRecord,
    ExtraSeries,
    Hole,
    ChangedHistory,
}

impl SkipReason {
    fn what(self) -> &'static str {
        match self {
            Self::NotFinite => "values that are not finite",
            Self::Null => "values that are null, None or N/A",
            Self::NotWhole => "values that are not one plain number",
            Self::Cut => "values that may have lost their last digits",
            Self::LongLine => "lines over 1 MiB",
            Self::LongValue => "values with a name over 255 bytes or a text over 8 KiB",
            Self::BadJson => "lines that are not one whole JSON object",
            Self::ExtraName => "values past the limit of 256 names (list the metrics you want)",
            Self::BadRecord => "damaged or unfinished event records",
            Self::LargeRecord => "event records over 4 MiB",
            Self::ExtraSeries => {
                "values past the limit of 1,024 series (choose some by their labels)"
            }
            Self::Hole => "runs of NUL bytes whose data never came, each with the rest of its line",
            Self::ChangedHistory => {
                "rewrites of a history that was too long to find the new values in"
            }
        }
    }
}

impl Intake {
    pub fn new(reading: &Reading, notes: Notes) -> Self {
        Self {
            reading: reading.clone(),
            listed: reading.metrics().as_slice().iter().cloned().collect(),
            reserved: IndexSet::new(),
            notes,
        }
    }

    /// Keeps a place among the names found for the metric of each rule.
    pub(super) fn reserve(&mut self, rules: &StopRules) {
        self.reserved = rules.as_slice().iter().map(|rule| rule.name.clone()).collect();
        self.notes.discovered.extend(self.reserved.iter().cloned());
    }

    /// Tells the time at which the input that follows arrived. Times never go back, even when the clock does.
    pub fn set_time(&mut self, now: Timestamp) {
        self.notes.arrival = self.notes.arrival.max(now.as_microsecond());
    }

    /// The names that the user gave: the list, which holds those of the stop rules, or else those alone.
    pub(super) fn given(&self) -> &IndexSet<String> {
        if self.listed.is_empty() { &self.reserved } else { &self.listed }
    }

    pub(super) fn wants(&self, name: &str) -> bool {
        self.listed.is_empty() || self.listed.contains(name)
    }

    /// The names under which a value of `series` counts, for the formats in which a listed name can stand for several.
    pub(super) fn names_for(
        &mut self,
        series: &str,
        matches: impl Fn(&str) -> bool,
        quote: impl FnOnce() -> String,
    ) -> Vec<String> {
        let mut names: Vec<_> =
            self.given().iter().filter(|given| matches(given)).cloned().collect();
        for name in &names {
            self.note_series(name, series);
        }
        if self.listed.is_empty() && !names.iter().any(|name| name == series) {
            names.push(series.to_owned());
        }
        let unlisted = &mut self.notes.unlisted;
        if names.is_empty()
            && unlisted.len() < MAX_UNLISTED
            && series.len() <= MetricNames::MAX_BYTES
            && !unlisted.contains(series)
        {
            unlisted.insert(series.to_owned());
        }
        if let Some((diagnosis, reading)) = self.open_diagnosis() {
            diagnosis.seen += 1;
            if names.is_empty() {
                diagnosis.note_name(reading, series, quote, "");
            }
        }
        names
    }

    pub(super) fn unlisted(&self) -> impl Iterator<Item = &str> {
        self.notes.unlisted.iter().map(String::as_str)
    }

    /// Notes that a name stands for `series`, perhaps among others.
    pub(super) fn note_series(&mut self, name: &str, series: &str) {
        match self.notes.series.get_mut(name) {
            Some((first, second @ None)) if first != series => *second = Some(series.to_owned()),
            None if self.listed.contains(name) || self.notes.discovered.contains(name) => {
                self.notes.series.insert(name.to_owned(), (series.to_owned(), None));
            }
            _ => {}
        }
    }

    /// Takes a value of a wanted name.
    #[inline]
    pub(super) fn accept(
        &mut self,
        name: &str,
        value: &str,
        context: Context,
        emit: &mut impl FnMut(&Observation),
    ) {
        if name.len() > MetricNames::MAX_BYTES || value.len() > MAX_VALUE_BYTES {
            return self.skip(SkipReason::LongValue, || super::quote(name.as_bytes(), 0));
        }
        if self.listed.is_empty() && !self.discover(name, context) {
            return;
        }
        let notes = &mut self.notes;
        notes.objective_seen =
            notes.objective_seen || self.reading.metrics().objective().is_none_or(|it| it == name);
        let time = context.time.unwrap_or_else(|| {
            notes.arrival += 1;
            Timestamp::from_microsecond(notes.arrival - 1).unwrap_or(Timestamp::MAX)
        });
        emit(&Observation { name, value, time, step: context.step });
    }

    fn discover(&mut self, name: &str, context: Context) -> bool {
        let discovered = &mut self.notes.discovered;
        if name == "timestamp" && context.time.is_some() {
            false
        } else if discovered.contains(name)
            || discovered.len() < MetricNames::MAX_COUNT && discovered.insert(name.into())
        {
            true
        } else {
            self.skip(SkipReason::ExtraName, || super::quote(name.as_bytes(), 0));
            false
        }
    }

    /// Notes that a wanted name came without a value.
    pub(super) fn refuse(&mut self, name: &str, refusal: Refusal, quote: impl Fn() -> String) {
        match refusal {
            Refusal::NotFinite => self.skip(SkipReason::NotFinite, &quote),
            // With no list, only a name that has had a number: else every clock and address would count.
            Refusal::NotWhole if !self.listed.is_empty() || self.expects_number(name) => {
                self.skip(SkipReason::NotWhole, &quote)
            }
            Refusal::Cut => self.skip(SkipReason::Cut, &quote),
            Refusal::Null if self.expects_number(name) => self.skip(SkipReason::Null, &quote),
            Refusal::NotWhole | Refusal::Null | Refusal::Text => {}
        }
        if let Some((diagnosis, reading)) = self.open_diagnosis()
            && reading
                .metrics()
                .objective()
                .map_or(refusal == Refusal::NotFinite, |objective| objective == name)
        {
            diagnosis.note_refusal(refusal, quote);
        }
    }

    /// A dump of arguments is full of `None`, but comes before the first value.
    fn expects_number(&self, name: &str) -> bool {
        if self.listed.is_empty() {
            self.notes.objective_seen && self.notes.discovered.contains(name)
        } else {
            self.notes.objective_seen || self.reading.format() == Format::Json
        }
    }

    pub fn skip(&mut self, skip: SkipReason, example: impl FnOnce() -> String) {
        self.notes.skips.entry(skip).or_insert_with(|| (0, example())).0 += 1;
    }

    /// The diagnosis, for as long as the objective has no value.
    pub(super) fn open_diagnosis(&mut self) -> Option<(&mut Diagnosis, &Reading)> {
        (!self.notes.objective_seen).then_some((&mut self.notes.diagnosis, &self.reading))
    }

    pub(super) fn next_attempt(&mut self) {
        self.notes = Notes {
            arrival: self.notes.arrival,
            discovered: self.reserved.clone(),
            ..Notes::default()
        };
    }

    /// Why the objective has no value. A source that knows why it gave nothing passes that as `source_reason`.
    pub fn objective_missing(&self, source_reason: Option<String>) -> Finding {
        Finding::new(
            FindingCode::ObjectiveMissing,
            self.notes.diagnosis.explain(&self.reading, source_reason),
        )
    }

    /// Listed names whose values come from more than one series, such as those of training and of validation.
    pub fn mixed(&self) -> impl Iterator<Item = Finding> {
        self.notes.series.iter().filter_map(|(name, (first, second))| {
            let [name, first, second] =
                [name, first, second.as_ref()?].map(|text| super::quote(text.as_bytes(), 0));
            let message = format!(
                "{name} mixes several series, such as {first} and {second}: list one in full"
            );
            Some(Finding::new(FindingCode::SeriesMixed, message))
        })
    }

    pub fn skipped(&self) -> impl Iterator<Item = Finding> {
        self.notes.skips.iter().map(|(skip, (count, example))| {
            let first = if *count == 1 { "" } else { "the first " };
            Finding::new(
                FindingCode::InputSkipped,
                format!("skipped {}: {count}, {first}in {example}", skip.what()),
            )
        })
    }
}
