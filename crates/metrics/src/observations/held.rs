//! An observation that is kept for later.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::observation::{Observation, Step, Value};

/// An observation that owns its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldObservation {
    name: String,
    value: Value<String>,
    time: Timestamp,
    step: Option<Step>,
}

impl HeldObservation {
    pub fn of(observation: &Observation) -> Self {
        Self {
            name: observation.name.to_owned(),
            value: observation.value.into_owned(),
            time: observation.time,
            step: observation.step,
        }
    }

    pub fn as_observation(&self) -> Observation<'_> {
        Observation {
            name: &self.name,
            value: self.value.as_deref(),
            time: self.time,
            step: self.step,
        }
    }
}
