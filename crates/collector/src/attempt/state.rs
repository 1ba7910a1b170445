//! The file `state`: all that a restarted collector needs to go on with an attempt.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::finding::Finding;
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Outcome, RunOrigin};
use trialtap_metrics::{DumpReader, ProgressTracker, SilenceWatch, Tally};
use trialtap_rundir::{Attempt, Entry};

use super::diagnosis::Explained;
use super::last_error::LastError;
use super::spool::SpoolPosition;
use crate::record::RecordState;
use crate::source::{SourceReader, SourceState};

/// A collector resumes only from a state of its own version.
const VERSION: u32 = 6;

/// It is saved in one piece, so the place in the input, the tally and the record always agree.
#[derive(Serialize, Deserialize)]
struct StateFile<Reader, Record> {
    version: u32,
    reader: Reader,
    record: Record,
}

#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub position: SpoolPosition,
    pub source: SourceState,
    pub tally: Tally,
    pub last_error: LastError,
    pub dumps: DumpReader,
    /// Set when the command is told to end, or else once it has failed.
    pub explained: Option<Explained>,
    /// A rule has asked for stacks, so they count even if values still came.
    pub has_asked_for_stacks: bool,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    /// The findings about the attempt as a whole. The source, the record and the sinks have others.
    pub findings: Vec<Finding>,
    /// The next attempt had begun to write to the source when this one was closed.
    pub overlaps_next: bool,
    /// The command ended well, and the attempt failed only because its result was not delivered.
    pub is_undelivered: bool,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub silence: SilenceWatch,
    pub input_signs: InputSigns,
    pub progress: ProgressTracker,
    pub origin: Option<RunOrigin>,
}

impl SavedState {
    pub fn new(spec: &Spec) -> Self {
        Self {
            position: SpoolPosition::default(),
            source: SourceState::default(),
            tally: Tally::new(spec),
            last_error: LastError::default(),
            dumps: DumpReader::default(),
            explained: None,
            has_asked_for_stacks: false,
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
        attempt.replace_json(Entry::State, &StateFile { version: VERSION, reader: self, record })
    }

    /// Gives none for an attempt that has no state yet, or one that this release can't read.
    pub fn load(attempt: &Attempt) -> Option<(Self, RecordState)> {
        let StateFile { version, reader, record } = attempt.read_json(Entry::State).ok()??;
        (version == VERSION).then_some((reader, record))
    }
}

/// The signs that a command has printed, or that its values were lost on the way to the tally.
/// A change in any of these is such a sign. They are saved, so that a restarted collector notices
/// what has happened in its absence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InputSigns {
    spool_bytes_read: u64,
    printed_at: Option<Timestamp>,
    dropped_at: Option<Timestamp>,
    doubtful_values: u64,
}

impl InputSigns {
    /// The signs as they are now.
    pub fn of(
        spec: &Spec,
        attempt: &Attempt,
        source: &SourceReader,
        spool_bytes_read: u64,
    ) -> Self {
        // Only a rule on one metric needs this mark, so other runs save the call.
        let needs_drops = spec.fail.on_silence().iter().any(|rule| rule.metric.is_some());
        Self {
            spool_bytes_read,
            printed_at: attempt.marked_at(Entry::Printed),
            dropped_at: needs_drops.then(|| attempt.marked_at(Entry::Dropped)).flatten(),
            doubtful_values: source.doubtful_values(),
        }
    }

    /// When the command last printed, if it has printed since the signs were `earlier`.
    pub fn output_since(self, earlier: Self, now: Timestamp) -> Option<Timestamp> {
        let has_printed = self.printed_at != earlier.printed_at
            || self.spool_bytes_read != earlier.spool_bytes_read;
        // On a full disk the launcher may have no mark to set.
        has_printed.then(|| self.printed_at.unwrap_or(now))
    }

    /// Whether values may have been lost since the signs were `earlier`.
    pub fn shows_loss_since(self, earlier: Self) -> bool {
        self.dropped_at != earlier.dropped_at || self.doubtful_values != earlier.doubtful_values
    }
}
