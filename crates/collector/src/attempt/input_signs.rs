//! The signs that a command has printed, or that its values were lost on the way to the tally.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::spec::Spec;
use trialtap_rundir::{Attempt, Entry};

use crate::source::Feed;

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
    pub fn of(spec: &Spec, attempt: &Attempt, feed: &Feed, spool_bytes_read: u64) -> Self {
        // Only a rule on one metric needs this mark, so other runs save the call.
        let needs_drops = spec.fail.on_silence().iter().any(|rule| rule.metric.is_some());
        Self {
            spool_bytes_read,
            printed_at: attempt.marked_at(Entry::Printed),
            dropped_at: needs_drops.then(|| attempt.marked_at(Entry::Dropped)).flatten(),
            doubtful_values: feed.doubtful_values(),
        }
    }

    /// When the command last printed, if it has printed since the signs were `earlier`.
    pub fn output_since(self, earlier: Self, now: Timestamp) -> Option<Timestamp> {
        let has_printed = self.printed_at != earlier.printed_at
            || self.spool_bytes_read != earlier.spool_bytes_read;
        // The launcher of an earlier release sets no mark.
        has_printed.then(|| self.printed_at.unwrap_or(now))
    }

    /// Whether values may have been lost since the signs were `earlier`.
    pub fn shows_loss_since(self, earlier: Self) -> bool {
        self.dropped_at != earlier.dropped_at || self.doubtful_values != earlier.doubtful_values
    }
}
