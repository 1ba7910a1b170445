//! The file `state`: all that a restarted collector needs to go on with an attempt.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::Finding;
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Outcome, RunOrigin};
use trialtap_metrics::{ProgressTracker, SilenceWatch, Tally};
use trialtap_rundir::{Attempt, Entry};

use super::input_signs::InputSigns;
use super::last_output::LastOutput;
use super::spool::SpoolPosition;
use crate::record::{RecordState, SeriesTable};
use crate::source::FeedState;

/// Version 1 had no record. `state_v1` brings it up to date.
pub const VERSION: u32 = 2;

/// It is saved in one piece, so the place in the input, the tally and the record always agree.
#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub version: u32,
    pub position: SpoolPosition,
    pub feed: FeedState,
    pub tally: Tally,
    /// Only for loading. The record's writer then takes it over, and `save` is given it back.
    #[serde(default, skip_serializing)]
    pub record: RecordState,
    pub last_output: LastOutput,
    /// The last output when a fail rule ended the command. What follows is only its answer to TERM.
    #[serde(default)]
    pub output_before_failure: Option<Vec<String>>,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    /// The findings about the attempt as a whole. The feed, the record and the sinks have others.
    pub findings: Vec<Finding>,
    /// The next attempt had begun to write to the source when this one was closed.
    pub overlaps_next: bool,
    /// The command ended well, and the attempt failed only because its result was not delivered.
    #[serde(default)]
    pub is_undelivered: bool,
    #[serde(default)]
    pub started: Option<Timestamp>,
    #[serde(default)]
    pub ended: Option<Timestamp>,
    #[serde(default)]
    pub silence: SilenceWatch,
    #[serde(default)]
    pub input_signs: InputSigns,
    #[serde(default)]
    pub progress: ProgressTracker,
    #[serde(default)]
    pub origin: Option<RunOrigin>,
}

impl SavedState {
    pub fn new(spec: &Spec) -> Self {
        Self {
            version: VERSION,
            position: SpoolPosition::default(),
            feed: FeedState::default(),
            tally: Tally::new(spec),
            record: RecordState::new(SeriesTable::new(spec.reading.metrics().as_slice())),
            last_output: LastOutput::default(),
            output_before_failure: None,
            outcome: Outcome::Running,
            exit_code: None,
            findings: Vec::new(),
            overlaps_next: false,
            is_undelivered: false,
            started: None,
            ended: None,
            silence: SilenceWatch::default(),
            input_signs: InputSigns::default(),
            progress: ProgressTracker::default(),
            origin: None,
        }
    }

    /// Gives the size of the file.
    pub fn save(&self, attempt: &Attempt, record: &RecordState) -> io::Result<u64> {
        #[derive(Serialize)]
        struct WithRecord<'a> {
            #[serde(flatten)]
            state: &'a SavedState,
            record: &'a RecordState,
        }
        attempt.replace_json(Entry::State, &WithRecord { state: self, record })
    }

    /// Gives none for an attempt that has no state yet, or one that this release can't read.
    pub fn load(attempt: &Attempt) -> Option<Self> {
        let state: Self = attempt.read_json(Entry::State).ok()??;
        (state.version <= VERSION).then_some(state)
    }
}
