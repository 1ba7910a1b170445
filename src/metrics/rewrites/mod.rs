//! Tells the new values of a rewritten file from those that it held before.
//!
//! A program may write its whole history again at each epoch, or only its latest state. So each version of the file
//! is compared with the one before, name by name, and the values that a name begins with in both are repeats.

mod departure;

use std::collections::BTreeMap;

use crc32c::{crc32c, crc32c_append};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::{Observation, Step};
use departure::Departure;

/// So many values of a version are remembered one by one. Later ones are compared only as a whole.
const REMEMBERED_VALUES: usize = 1 << 16;
/// So many of each name's first values are remembered in any case, and across a restart of the collector.
const SAVED_VALUES: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RewriteFilter {
    /// The values of each name that the version being read has repeated so far, or has yet to.
    earlier: BTreeMap<String, Series>,
    /// The names whose values have left the order of the earlier version.
    departed: BTreeMap<String, Departure>,
    current: BTreeMap<String, Series>,
    current_values: usize,
    has_new_values: bool,
    /// The earlier version had one value a name, and this one has had no more so far: a file of the latest state.
    is_snapshot: bool,
    /// A history has changed among values that are not remembered, so a new one may have been passed over.
    pub has_unseen_changes: bool,
    /// The unchanged values of a snapshot. They are new reports if the file turns out to have changed.
    unchanged: Vec<Held>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    count: usize,
    /// The checksum of each of the first values.
    #[serde(serialize_with = "only_saved")]
    remembered: Vec<u32>,
    checksum_of_all: u32,
}

/// An observation that waits until it is known whether it is a repeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Held {
    name: String,
    value: String,
    time: Timestamp,
    step: Option<Step>,
}

impl RewriteFilter {
    /// Passes an observation on, unless the earlier version had it.
    pub fn filter(&mut self, observation: &Observation, emit: &mut impl FnMut(&Observation)) {
        let (name, checksum) = (observation.name, crc32c(observation.value.as_bytes()));
        let series = match self.current.get_mut(name) {
            Some(series) => series,
            None => self.current.entry(name.to_owned()).or_default(),
        };
        series.add(checksum, self.current_values < REMEMBERED_VALUES);
        self.current_values += 1;
        if series.count > 1 {
            self.is_snapshot = false;
            self.unchanged.clear();
        }
        if let Some(earlier) = self.earlier.get(name) {
            let place = series.count - 1;
            let is_repeat = earlier.remembered.get(place).is_none_or(|known| *known == checksum);
            if !is_repeat {
                self.departed.insert(name.to_owned(), Departure::at(place, earlier));
                self.earlier.remove(name);
            } else {
                if series.count == earlier.count {
                    self.has_unseen_changes |= series.checksum_of_all != earlier.checksum_of_all;
                    self.earlier.remove(name);
                }
                return self.unchanged.extend(self.is_snapshot.then(|| Held::of(observation)));
            }
        }
        self.has_new_values = true;
        match self.departed.get_mut(name) {
            Some(departure) => {
                departure.filter(observation, checksum, emit);
                self.has_unseen_changes |= departure.is_blind();
            }
            None => emit(observation),
        }
    }

    pub fn has_new_values(&self) -> bool {
        self.has_new_values
    }

    /// All that the file holds for now has been read. Whatever is appended to a name that has departed is new.
    pub fn reach_end(&mut self, emit: &mut impl FnMut(&Observation)) {
        std::mem::take(&mut self.departed).into_values().for_each(|departure| departure.end(emit));
    }

    /// The version has been read to its end, and is not the same text as the one before.
    pub fn confirm_change(&mut self, emit: &mut impl FnMut(&Observation)) {
        self.unchanged.drain(..).for_each(|held| held.emit(emit));
    }

    /// The file is about to be read again from its start.
    pub fn next_version(&mut self) {
        // A version that ended among its repeats was caught half written, so the longer history stands for it.
        for (name, series) in std::mem::take(&mut self.current) {
            self.earlier.entry(name).or_insert(series);
        }
        self.is_snapshot = self.earlier.values().all(|series| series.count == 1);
        (self.has_new_values, self.current_values) = (false, 0);
        self.unchanged.clear();
    }
}

impl Series {
    fn add(&mut self, checksum: u32, has_room: bool) {
        let has_no_gap = self.remembered.len() == self.count;
        if has_no_gap && (has_room || self.count < SAVED_VALUES) {
            self.remembered.push(checksum);
        }
        self.count += 1;
        self.checksum_of_all = crc32c_append(self.checksum_of_all, &checksum.to_le_bytes());
    }
}

fn only_saved<S: Serializer>(checksums: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(checksums.iter().take(SAVED_VALUES))
}

impl Held {
    fn of(&Observation { name, value, time, step }: &Observation) -> Self {
        Self { name: name.to_owned(), value: value.to_owned(), time, step }
    }

    fn emit(&self, emit: &mut impl FnMut(&Observation)) {
        emit(&Observation {
            name: &self.name,
            value: &self.value,
            time: self.time,
            step: self.step,
        });
    }
}
