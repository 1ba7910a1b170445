//! The run directory's `state` file.

use serde::{Deserialize, Serialize};

use crate::collect::last_output::LastOutput;
use crate::collect::sink::Sinks;
use crate::collect::sink::katib::{Journal, Progress};
use crate::collect::source::FeedState;
use crate::collect::spool::Position;
use crate::finding::Finding;
use crate::metrics::{Observation, Tally};
use crate::rundir::{Attempt, Entry};
use crate::spec::Spec;
use crate::summary::Outcome;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct State {
    version: u32,
    pub position: Position,
    pub feed: FeedState,
    pub tally: Tally,
    pub last_output: LastOutput,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    /// The collector's own findings. The feed has others.
    pub findings: Vec<Finding>,
    /// The next attempt had begun to write to the source when this one was closed.
    pub overlaps_next: bool,
    pub journal: Journal,
    pub delivery: Progress,
}

impl State {
    pub fn new(spec: &Spec, feed: FeedState, findings: Vec<Finding>) -> Self {
        Self {
            version: VERSION,
            position: Position::default(),
            feed,
            tally: Tally::new(spec),
            last_output: LastOutput::default(),
            outcome: Outcome::Running,
            exit_code: None,
            findings,
            overlaps_next: false,
            journal: Journal::default(),
            delivery: Progress::default(),
        }
    }

    pub fn load(attempt: &Attempt) -> Option<Self> {
        attempt.read_json(Entry::State).ok()?.filter(|state: &Self| state.version == VERSION)
    }

    pub fn recorder(
        &mut self,
        spec: &Spec,
        sinks: &mut Sinks,
        observed: &mut bool,
    ) -> impl FnMut(&Observation) {
        move |observation| {
            *observed = true;
            self.tally.record(observation);
            match spec.trial {
                Some(_) => self.journal.record(spec.reading.metrics().as_slice(), observation),
                None => sinks.log.observation(observation),
            }
        }
    }
}
