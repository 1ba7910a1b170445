//! Judges the values of one name from where they differ from the file's earlier version.
//!
//! The file may have started afresh. Then all of its values are new, even those that it happened to
//! hold before. Or it may be the same history, with a new value at its front or in its middle. It
//! counts as the same history once half of the earlier values have come again.

use serde::{Deserialize, Serialize};

use super::ValueChecksums;
use crate::observations::{HeldObservation, Observation};

/// If this many values have come and the question is still open, the file has started afresh.
const MAX_HELD: usize = 4096;

/// A name whose values no longer come in the order of the earlier version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangedSeries {
    /// The checksums of the earlier values, sorted, each with how often it has yet to come again.
    awaited: Vec<(u32, usize)>,
    /// How many more repeats make it the same history.
    repeats_needed: usize,
    /// Not all of the earlier values are remembered.
    is_partial: bool,
    /// The values from the first possible repeat on, each with whether it may be a repeat. The new
    /// ones among them wait too, which keeps the order.
    held: Vec<(HeldObservation, bool)>,
}

impl ChangedSeries {
    /// The first `same_values` values were the same in both versions.
    pub(super) fn new(earlier: &ValueChecksums, same_values: usize) -> Self {
        let mut rest = earlier.remembered[same_values..].to_vec();
        rest.sort_unstable();
        let half = earlier.remembered.len().div_ceil(2).min(MAX_HELD / 2);
        Self {
            awaited: rest.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect(),
            repeats_needed: half.saturating_sub(same_values),
            is_partial: earlier.remembered.len() < earlier.count,
            held: Vec::new(),
        }
    }

    /// Emits the observation if it is new, drops it if it is a repeat, and else holds it.
    pub fn filter(
        &mut self,
        observation: &Observation,
        checksum: u32,
        emit: &mut impl FnMut(&Observation),
    ) {
        let is_repeat = self.take_awaited(checksum);
        if self.is_same_history() {
            if !is_repeat && !self.cannot_tell_new_values() {
                emit(observation);
            }
            return;
        }
        self.held.push((HeldObservation::of(observation), is_repeat));
        if is_repeat {
            self.repeats_needed -= 1;
        }
        if self.is_same_history() {
            self.held.retain(|(_, is_repeat)| !is_repeat);
            self.emit_held(emit);
        } else if self.held.len() == MAX_HELD {
            self.awaited.clear();
            self.emit_held(emit);
        } else if self.held.len() == 1 && !is_repeat {
            // No possible repeat comes before this value, so it need not wait.
            self.emit_held(emit);
        }
    }

    /// True in a history where a new value looks just like an earlier one that isn't remembered.
    pub fn cannot_tell_new_values(&self) -> bool {
        self.is_same_history() && self.is_partial
    }

    fn is_same_history(&self) -> bool {
        self.repeats_needed == 0
    }

    /// Emits the held values as new ones, as they are if the version ends with too few repeats.
    pub fn emit_held(&mut self, emit: &mut impl FnMut(&Observation)) {
        for (held, _) in self.held.drain(..) {
            emit(&held.as_observation());
        }
    }

    /// True if an earlier value with this checksum was still awaited. It then no longer is.
    fn take_awaited(&mut self, checksum: u32) -> bool {
        let Ok(index) = self.awaited.binary_search_by_key(&checksum, |(awaited, _)| *awaited)
        else {
            return false;
        };
        let (_, times) = &mut self.awaited[index];
        if *times == 0 {
            return false;
        }
        *times -= 1;
        true
    }
}
