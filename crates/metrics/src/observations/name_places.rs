//! With no list, decides which names get one of the limited places.
//!
//! A program may print hundreds of settings before its first metric. So the last places are kept
//! for names that come a second time, and the first value of each newcomer waits until then.

use serde::{Deserialize, Serialize};
use trialtap_core::spec::MetricNames;

use super::{HeldObservation, NameMap, NameSet, Observation};

/// So many places go to whichever names come first.
const OPEN_PLACES: usize = 192;
const MAX_WAITING: usize = 256;
/// A value that waits is part of the saved state, so a long text doesn't.
const MAX_WAITING_VALUE_BYTES: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NamePlaces {
    /// The names that have a place.
    discovered: NameSet,
    /// The only value of each name that has no place yet, the oldest first.
    waiting: NameMap<HeldObservation>,
    /// A waiting name has come again, so the settings are over.
    has_series_begun: bool,
}

impl NamePlaces {
    pub fn reserve(&mut self, names: &[String]) {
        self.discovered.extend(names.iter().cloned());
    }

    pub fn has(&self, name: &str) -> bool {
        self.discovered.contains(name)
    }

    /// Emits an observation now, later or never. `give_up` is told the name of each lost value.
    #[inline]
    pub fn admit(
        &mut self,
        observation: &Observation,
        emit: &mut dyn FnMut(&Observation),
        mut give_up: impl FnMut(&str),
    ) {
        let name = observation.name;
        if self.discovered.contains(name) {
            return emit(observation);
        }
        let first = self.waiting.shift_remove(name);
        self.has_series_begun |= first.is_some();
        let can_wait = observation.value.as_str().len() <= MAX_WAITING_VALUE_BYTES;
        if self.discovered.len() >= MetricNames::MAX_COUNT {
            first.iter().for_each(|_| give_up(name));
            give_up(name);
        } else if self.discovered.len() < OPEN_PLACES || self.has_series_begun || !can_wait {
            self.discovered.insert(name.to_owned());
            first.iter().for_each(|first| emit(&first.as_observation()));
            emit(observation);
        } else {
            if self.waiting.len() == MAX_WAITING
                && let Some((oldest, _)) = self.waiting.shift_remove_index(0)
            {
                give_up(&oldest);
            }
            self.waiting.insert(name.to_owned(), HeldObservation::of(observation));
        }
    }

    /// Gives the places that are left to the newest names that still wait, since results come last.
    pub fn settle(&mut self, emit: &mut dyn FnMut(&Observation), mut give_up: impl FnMut(&str)) {
        let free_places = MetricNames::MAX_COUNT.saturating_sub(self.discovered.len());
        let surplus = self.waiting.len().saturating_sub(free_places);
        for (index, (name, first)) in std::mem::take(&mut self.waiting).into_iter().enumerate() {
            if index < surplus {
                give_up(&name);
            } else {
                emit(&first.as_observation());
                self.discovered.insert(name);
            }
        }
    }
}
