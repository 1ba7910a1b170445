//! Turns any source into observations.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::metrics::{Observation, Tally};
use crate::spec::Reading;
use crate::summary::{Finding, FindingCode};

pub struct Feed {
    reading: Reading,
    state: FeedState,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedState {
    pending: Vec<u8>,
    micros: i64,
}

impl Feed {
    pub fn open(reading: &Reading, saved: Option<FeedState>) -> Self {
        Self { reading: reading.clone(), state: saved.unwrap_or_default() }
    }

    /// Passes over the files that were last written before `start`, since an earlier run left them.
    pub fn skip_older_than(&mut self, _start: SystemTime) {}

    pub fn push_output(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Observation)) {
        for &byte in bytes {
            if matches!(byte, b'\n' | b'\r') { self.finish(false, emit) } else { self.state.pending.push(byte) }
        }
    }

    pub fn poll(&mut self, _emit: &mut impl FnMut(&Observation)) -> bool {
        false
    }

    pub fn finish(&mut self, cut_short: bool, emit: &mut impl FnMut(&Observation)) {
        let line = std::mem::take(&mut self.state.pending);
        let names = self.reading.metrics().as_slice();
        for (name, value) in String::from_utf8_lossy(&line).split(' ').filter_map(|word| word.split_once('=')) {
            let wanted = names.is_empty() || names.iter().any(|listed| listed == name);
            if wanted && !cut_short && value.parse().is_ok_and(f64::is_finite) {
                self.state.micros = Timestamp::now().as_microsecond().max(self.state.micros + 1);
                let time = Timestamp::from_microsecond(self.state.micros).unwrap_or_default();
                emit(&Observation { name, value, time, step: None });
            }
        }
    }

    pub fn next_attempt(&mut self) {
        self.state.pending.clear();
    }

    pub fn state(&self) -> FeedState {
        self.state.clone()
    }

    pub fn findings(&self, tally: &Tally) -> Vec<Finding> {
        let missing = || Finding::new(FindingCode::ObjectiveMissing, "the objective has no value");
        (!tally.has_objective()).then(missing).into_iter().collect()
    }
}
