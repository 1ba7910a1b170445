//! Tells that one command has trained several models, as a loop over seeds does.
//!
//! The steps of a series then go back to their start. So do steps that are counted within each
//! epoch, and those of a second stage. But only for a new model does the value go back too.

use serde::{Deserialize, Serialize};

/// Ranks that print without their number may be this many steps apart.
const MAX_LAG: u64 = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    /// The step and the value of the series' first report, and of its latest.
    first_and_latest: Option<[(f64, f64); 2]>,
    /// How often the step has risen since it was last at its start, and how often before that.
    rises: u64,
    earlier_rises: u64,
    /// How often it has gone back to its start, and how often the value has too.
    count: u64,
    with_value: u64,
}

impl Restarts {
    pub fn note(&mut self, step: f64, value: f64) {
        let [first, latest] = self.first_and_latest.get_or_insert([(step, value); 2]);
        if step > latest.0 {
            self.rises += 1;
        } else if step < latest.0 && step <= first.0 {
            self.earlier_rises = self.earlier_rises.max(std::mem::take(&mut self.rises));
            self.count += 1;
            self.with_value += u64::from((value - latest.1) / (first.1 - latest.1) > 1.0 / 3.0);
        }
        *latest = (step, value);
    }

    pub fn has_any(&self) -> bool {
        self.count > 0
    }

    /// How many trainings there have been, if there were several.
    pub fn trainings(&self) -> Option<u64> {
        let is_lag = self.earlier_rises <= MAX_LAG && self.rises > 2 * self.earlier_rises;
        let has_gone_on = self.rises > 0 || self.count > 1;
        (self.with_value > 0 && self.with_value * 2 >= self.count && has_gone_on && !is_lag)
            .then_some(self.count + 1)
    }
}
