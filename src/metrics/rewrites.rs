//! Tells the new values of a rewritten file from those that it held before.
//!
//! A program may write its whole history again at each epoch, or only its latest state. So each version of the file
//! is compared with the one before, name by name, and the values that a name begins with in both are repeats.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Observation, Step};

/// So many of a name's first values are compared one by one, and the rest as a whole. That bounds the saved state.
const COMPARED_VALUES: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rewrites {
    /// The values of each name that the version being read has repeated so far, or has yet to.
    earlier: BTreeMap<String, Series>,
    current: BTreeMap<String, Series>,
    has_new_values: bool,
    /// The earlier version had one value a name, and this one has had no more so far: a file of the latest state.
    is_snapshot: bool,
    /// A history that began as the one before, and differed somewhere past the values that are compared one by one.
    pub has_unseen_changes: bool,
    /// The unchanged values of a snapshot. They are new reports if the file turns out to have changed.
    #[serde(skip)]
    unchanged: Vec<(String, String, Timestamp, Option<Step>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    count: usize,
    /// The checksum of the values up to each of the first ones.
    first_checksums: Vec<u32>,
    checksum: u32,
}

impl Rewrites {
    /// Passes an observation on, unless the earlier version had it at the same place.
    pub fn filter(&mut self, observation: &Observation, emit: &mut impl FnMut(&Observation)) {
        let Observation { name, value, time, step } = *observation;
        let series = match self.current.get_mut(name) {
            Some(series) => series,
            None => self.current.entry(name.to_owned()).or_default(),
        };
        series.add(value);
        if series.count > 1 {
            self.is_snapshot = false;
            self.unchanged.clear();
        }
        let Some(earlier) = self.earlier.get(name) else {
            self.has_new_values = true;
            return emit(observation);
        };
        let differs = earlier.first_checksums.get(series.count - 1).is_some_and(|known| *known != series.checksum);
        if differs || series.count == earlier.count {
            self.has_unseen_changes |= !differs && series.checksum != earlier.checksum;
            self.earlier.remove(name);
        }
        if differs {
            self.has_new_values = true;
            emit(observation);
        } else if self.is_snapshot {
            self.unchanged.push((name.to_owned(), value.to_owned(), time, step));
        }
    }

    pub fn has_new_values(&self) -> bool {
        self.has_new_values
    }

    /// The version has been read to its end, and is not the same text as the one before.
    pub fn confirm_change(&mut self, emit: &mut impl FnMut(&Observation)) {
        for (name, value, time, step) in self.unchanged.drain(..) {
            emit(&Observation { name: &name, value: &value, time, step });
        }
    }

    /// The file is about to be read again from its start.
    pub fn next_version(&mut self) {
        // A version that ended among its repeats was caught half written, so the longer history stands for it.
        for (name, series) in std::mem::take(&mut self.current) {
            self.earlier.entry(name).or_insert(series);
        }
        self.is_snapshot = self.earlier.values().all(|series| series.count == 1);
        self.has_new_values = false;
        self.unchanged.clear();
    }
}

impl Series {
    fn add(&mut self, value: &str) {
        self.count += 1;
        self.checksum = crc32c::crc32c_append(crc32c::crc32c_append(self.checksum, value.as_bytes()), b"\n");
        if self.first_checksums.len() < COMPARED_VALUES {
            self.first_checksums.push(self.checksum);
        }
    }
}
