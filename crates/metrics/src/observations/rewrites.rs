//! Tells the new values of a rewritten file from those that it held before.
//!
//! A program may write its whole history again at each epoch, or only a snapshot of its latest
//! values. So each version of the file is compared with the one before, name by name. The values
//! that a name begins with in both are repeats. From the first difference on, a [`ChangedSeries`]
//! decides.

mod changed_series;

use std::collections::BTreeMap;

use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize, Serializer};

use super::{HeldObservation, Observation, Step};
use changed_series::ChangedSeries;

/// So many values of a version are remembered one by one. Later ones are compared only as a whole.
const REMEMBERED_VALUES: usize = 1 << 16;

/// Passes on only those observations of a file that its earlier version didn't have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RewriteFilter {
    /// The earlier version's values, for each name that has so far only repeated some of them.
    earlier: BTreeMap<String, ValueChecksums>,
    /// The names whose values have left the order of the earlier version.
    changed: BTreeMap<String, ChangedSeries>,
    /// The values of the version that is being read.
    current: BTreeMap<String, ValueChecksums>,
    /// How many values that version has had under all names.
    current_values: usize,
    has_new_values: bool,
    /// The earlier version had one value for each name, and so far this one has no more.
    is_snapshot: bool,
    /// A history has changed among values that aren't remembered, so a new one may be missing.
    has_unseen_changes: bool,
    /// The unchanged values of a snapshot. They are new reports if the file turns out to differ.
    unchanged: Vec<HeldObservation>,
}

impl RewriteFilter {
    /// Emits an observation, now or later, unless the earlier version had it.
    pub fn filter(&mut self, observation: &Observation, emit: &mut impl FnMut(&Observation)) {
        let name = observation.name;
        let checksum = crc32c(observation.value.as_str().as_bytes());
        // `entry` would copy the name for every value.
        let current = match self.current.get_mut(name) {
            Some(current) => current,
            None => self.current.entry(name.to_owned()).or_default(),
        };
        current.last_step = observation.step;
        current.add(checksum, self.current_values < REMEMBERED_VALUES);
        self.current_values += 1;
        if current.count > 1 {
            self.is_snapshot = false;
            self.unchanged.clear();
        }

        if let Some(earlier) = self.earlier.get(name) {
            let index = current.count - 1;
            let is_repeat = earlier.remembered.get(index).is_none_or(|known| *known == checksum);
            if is_repeat {
                // A history that so far has one row looks like a snapshot, but keeps its step.
                let is_same_report =
                    observation.step.is_some() && observation.step == earlier.last_step;
                if current.count == earlier.count {
                    self.has_unseen_changes |= current.checksum_of_all != earlier.checksum_of_all;
                    self.earlier.remove(name);
                }
                if self.is_snapshot && !is_same_report {
                    self.unchanged.push(HeldObservation::of(observation));
                }
                return;
            }
            self.changed.insert(name.to_owned(), ChangedSeries::new(earlier, index));
            self.earlier.remove(name);
        }

        self.has_new_values = true;
        match self.changed.get_mut(name) {
            Some(changed) => {
                changed.filter(observation, checksum, emit);
                self.has_unseen_changes |= changed.cannot_tell_new_values();
            }
            None => emit(observation),
        }
    }

    /// True if this version differs from the earlier one in a value.
    pub fn has_new_values(&self) -> bool {
        self.has_new_values
    }

    /// True if a new value may have been dropped since the last call.
    pub fn take_unseen_changes(&mut self) -> bool {
        std::mem::take(&mut self.has_unseen_changes)
    }

    /// All that the file holds for now has been read. Whatever is appended to a changed series
    /// after this is new.
    pub fn reach_end(&mut self, emit: &mut impl FnMut(&Observation)) {
        for mut changed in std::mem::take(&mut self.changed).into_values() {
            changed.emit_held(emit);
        }
    }

    /// The version has been read to its end, and its text differs from the one before. So the
    /// unchanged values of a snapshot have been reported anew.
    pub fn confirm_change(&mut self, emit: &mut impl FnMut(&Observation)) {
        for held in self.unchanged.drain(..) {
            emit(&held.as_observation());
        }
    }

    /// The file is about to be read again from its start.
    pub fn next_version(&mut self) {
        // A version that ended among its repeats was caught half written. The longer history of
        // the version before it then stays the one to compare with.
        for (name, values) in std::mem::take(&mut self.current) {
            self.earlier.entry(name).or_insert(values);
        }
        self.is_snapshot = self.earlier.values().all(|values| values.count == 1);
        self.has_new_values = false;
        self.current_values = 0;
        self.unchanged.clear();
    }
}

/// So many of each name's first values are always remembered, even across a restart.
const SAVED_VALUES: usize = 32;

/// The values of one name, as checksums.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ValueChecksums {
    /// How many values the name has had.
    count: usize,
    /// The checksum of each of the first values.
    #[serde(serialize_with = "only_saved_values")]
    remembered: Vec<u32>,
    /// Covers the values beyond the remembered ones too.
    checksum_of_all: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_step: Option<Step>,
}

impl ValueChecksums {
    /// `has_room` tells whether the file as a whole is within its limit of remembered values.
    fn add(&mut self, checksum: u32, has_room: bool) {
        let has_no_gap = self.remembered.len() == self.count;
        if has_no_gap && (has_room || self.count < SAVED_VALUES) {
            self.remembered.push(checksum);
        }
        self.count += 1;
        self.checksum_of_all = crc32c_append(self.checksum_of_all, &checksum.to_le_bytes());
    }
}

fn only_saved_values<S: Serializer>(checksums: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(checksums.iter().take(SAVED_VALUES))
}
