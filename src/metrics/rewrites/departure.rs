//! The values of one name, from where they differ from the earlier version of their file.
//!
//! The file may have started afresh, and then all of them are new, even those that it happened to have before. Or it
//! is the same history with a new value at its front or in its middle. It counts as that once half of the earlier
//! values have come again.

use serde::{Deserialize, Serialize};

use super::{Held, Series};
use crate::metrics::Observation;

/// Past this many values that wait for the verdict, the file has started afresh.
const MAX_HELD: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Departure {
    /// The checksums of the earlier values that have yet to come again, in order, each with how often.
    awaited: Vec<(u32, usize)>,
    /// How many more repeats make it the same history.
    repeats_needed: usize,
    /// Not all of the earlier values are remembered.
    is_partial: bool,
    /// The values since the first that may be a repeat, and whether each may be. Holding all keeps their order.
    held: Vec<(Held, bool)>,
}

impl Departure {
    /// The values before `place` were the same in both versions.
    pub fn at(place: usize, earlier: &Series) -> Self {
        let mut rest = earlier.remembered[place..].to_vec();
        rest.sort_unstable();
        Self {
            awaited: rest.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect(),
            repeats_needed: earlier
                .remembered
                .len()
                .div_ceil(2)
                .min(MAX_HELD / 2)
                .saturating_sub(place),
            is_partial: earlier.remembered.len() < earlier.count,
            held: Vec::new(),
        }
    }

    pub fn filter(
        &mut self,
        observation: &Observation,
        checksum: u32,
        emit: &mut impl FnMut(&Observation),
    ) {
        let is_repeat = self.take_awaited(checksum);
        if self.repeats_needed == 0 {
            if !is_repeat && !self.is_blind() {
                emit(observation);
            }
            return;
        }
        self.held.push((Held::of(observation), is_repeat));
        self.repeats_needed -= usize::from(is_repeat);
        if self.repeats_needed == 0 {
            self.held
                .drain(..)
                .filter(|(_, is_repeat)| !is_repeat)
                .for_each(|(held, _)| held.emit(emit));
        } else if self.held.len() == MAX_HELD {
            self.awaited.clear();
            self.release(emit);
        } else if self.held.len() == 1 && !is_repeat {
            self.release(emit);
        }
    }

    /// Whether it is the same history, in which a new value can't be told from one that is not remembered.
    pub fn is_blind(&self) -> bool {
        self.repeats_needed == 0 && self.is_partial
    }

    /// Too few of the earlier values have come again, so those that are still held are new.
    pub fn end(mut self, emit: &mut impl FnMut(&Observation)) {
        self.release(emit);
    }

    fn release(&mut self, emit: &mut impl FnMut(&Observation)) {
        self.held.drain(..).for_each(|(held, _)| held.emit(emit));
    }

    fn take_awaited(&mut self, checksum: u32) -> bool {
        let Ok(index) = self.awaited.binary_search_by_key(&checksum, |(awaited, _)| *awaited)
        else {
            return false;
        };
        let times = &mut self.awaited[index].1;
        let is_awaited = *times > 0;
        *times -= usize::from(is_awaited);
        is_awaited
    }
}
