//! Decides which names are metrics, and which are settings.
//!
//! A setting is printed once, before training. A metric says by its name or its line what it is, or
//! else comes again with a new value. So the first value of any other name waits until that is known.

use serde::{Deserialize, Serialize};
use trialtap_core::provenance::Parameters;
use trialtap_core::spec::MetricNames;

use super::NameMap;
use super::report::{CountedBy, Report, Role};
use crate::vocabulary::is_measure;

const MAX_WAITING: usize = MetricNames::MAX_COUNT;
/// So many places go to whichever names come first, and the others to the newest.
pub const OPEN_PLACES: usize = 192;
/// A setting comes at most once for each rank, so a value that comes more often is a metric.
const MAX_REPEATS: u32 = 64;
const MAX_SETTINGS: usize = 512;
/// What is kept here is part of the saved state, so a longer text is not.
pub const MAX_KEPT_BYTES: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Newcomers {
    /// The oldest first.
    waiting: NameMap<Waiting>,
    pub has_training_begun: bool,
    pub settings: Parameters,
    /// How many names have lost their wait to later ones, and the first of them.
    crowded_out: Option<(u64, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Waiting {
    report: Report,
    /// How often the same value has come again.
    repeats: u32,
    precedes_training: bool,
}

impl Newcomers {
    /// Takes a report with its time, under a name that has no series. Gives the reports that count
    /// now, in order.
    pub fn admit(&mut self, report: &Report, role: Role) -> Vec<Report> {
        let name = &report.place.metric;
        let is_late_fraction = self.has_training_begun && report.text.contains('.');
        if role == Role::Setting || (role == Role::AmongSettings && !is_late_fraction) {
            self.note_setting(name, &report.text);
            return Vec::new();
        }
        let first = self.waiting.get_mut(name);
        let is_same_statement = first.as_ref().is_some_and(|it| {
            it.report.statement == report.statement && it.report.place.phase == report.place.phase
        });
        if let Some(first) =
            first.filter(|it| it.report.text == report.text && role != Role::Metric)
        {
            // A rate that stays the same from step to step is a metric all the same.
            let is_steady =
                is_late_fraction && role == Role::Lone && first.report.counters != report.counters;
            let is_constant = role == Role::Lone && first.repeats >= MAX_REPEATS;
            if !(is_same_statement && (is_steady || is_constant)) {
                first.repeats += u32::from(is_same_statement && role == Role::Lone);
                return Vec::new();
            }
        }
        let mut admitted = Vec::new();
        if let Some(first) = self.waiting.shift_remove(name) {
            // A result's name waits only if it stands among settings.
            let is_replaced = report.counted_by == CountedBy::OwnLine || is_measure(name);
            admitted = self.resolve(first, is_same_statement, is_replaced);
        }
        if role == Role::Metric || !admitted.is_empty() {
            admitted.push(report.clone());
            return admitted;
        }
        if self.waiting.len() == MAX_WAITING
            && let Some((name, oldest)) = self.waiting.shift_remove_index(OPEN_PLACES)
            && oldest.report.role == Role::Lone
        {
            self.note_setting(&name, &oldest.report.text);
            self.crowded_out.get_or_insert((0, name)).0 += 1;
        }
        let (report, precedes_training) =
            (Report { role, ..report.clone() }, !self.has_training_begun);
        self.waiting.insert(name.clone(), Waiting { report, repeats: 0, precedes_training });
        admitted
    }

    /// No name will come again. Gives the results among those that wait, and the names that were
    /// crowded out if they may have been results.
    pub fn settle(&mut self) -> (Vec<Report>, Option<(u64, String)>) {
        let waiting = std::mem::take(&mut self.waiting).into_values();
        let results = waiting.flat_map(|it| self.resolve(it, false, false)).collect();
        (results, self.crowded_out.take().filter(|_| !self.has_training_begun))
    }

    pub fn note_setting(&mut self, name: &str, value: &str) {
        let fits = name.len().max(value.len()) <= MAX_KEPT_BYTES;
        if fits && self.settings.iter().size_hint().0 < MAX_SETTINGS {
            self.settings.set(name.trim_start_matches('-'), value);
        }
    }

    /// Gives the reports of a name that stops waiting, unless it was a setting. `is_replaced` tells
    /// whether a report of training's has had the name since.
    fn resolve(
        &mut self,
        waiting: Waiting,
        has_come_again: bool,
        is_replaced: bool,
    ) -> Vec<Report> {
        let Waiting { report, repeats, precedes_training } = waiting;
        let is_before_results = precedes_training && (self.has_training_begun || is_replaced);
        if has_come_again || (report.role == Role::Lone && !is_before_results) {
            // The repeats have the time at which they are admitted.
            let repeat = Report { time: None, ..report.clone() };
            return [vec![report], vec![repeat; repeats as usize]].concat();
        } else if report.role != Role::Spaced {
            self.note_setting(&report.place.metric, &report.text);
        }
        Vec::new()
    }
}
