//! The [`Sink`] trait, and what passes between a sink and the collector.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trialtap_core::finding::{Destination, Finding};
use trialtap_core::spec::Spec;
use trialtap_core::summary::Summary;
use trialtap_rundir::Attempt;

use crate::log::Log;
use crate::record::{Block, RecordEnd, SeriesTable};

/// A destination for the values of one attempt.
///
/// # What a sink can count on
///
/// - It has a thread of its own, and may block for as long as it likes. Reading, stop rules and
///   other sinks go on. It should still put a timeout on its calls, to be able to name the cause.
/// - It gets the record in order. After an [`Obstacle`], the same call is made again.
/// - Its position and its [`saved_state`](Sink::saved_state) are saved together, and a restarted
///   collector opens it from there. So it gets each value *at least once*, always with the same
///   time and step: what it took just before a kill may come again. A sink that must not store a
///   value twice has to make a repeat harmless, or ask its destination what it has.
/// - In a pod, a sink that is over 6 MiB of record behind may get the thinned rows in place of
///   all. [`Batch::has_gaps`] tells it so.
///
/// # The end of an attempt
///
/// A *required* sink decides the outcome: a good result that it has not stored by the time the
/// launcher stops waiting is a failure. It is told the outcome first. The others are told after
/// that, and are waited for only while they advance. One is given up on, with a finding, when no
/// call of its has succeeded for 2 s, or when it keeps the next attempt waiting for that long. A
/// call that is under way may take as long as the sink's [`patience`](Sink::patience).
pub trait Sink: Send {
    fn is_required(&self) -> bool {
        false
    }

    fn interest(&self) -> Interest {
        Interest::Values
    }

    /// How long one call may take before the destination counts as hanging.
    fn patience(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// A sentence on what a user can do about values that this sink was not able to deliver.
    fn remedy(&self) -> Option<&'static str> {
        None
    }

    /// Takes the next part of the record.
    fn write(&mut self, batch: &Batch) -> Result<(), Obstacle>;

    /// Takes the latest summary. It may be the same as last time. A sink that returns a duration is
    /// called again after that long, even if nothing changes. Zero says that `send_due` has work.
    fn show(&mut self, _update: &Update) -> Option<Duration> {
        None
    }

    /// For a sink that only gathers in `write` and `show`: makes its next call that is due, and
    /// gives true if there was one. It is asked before each batch, until it gives false. Each call
    /// then counts as progress, and the sink's state is saved after it.
    fn send_due(&mut self) -> Result<bool, Obstacle> {
        Ok(false)
    }

    /// Is told the outcome after each batch, once that is known while the sink is still behind. In
    /// a pod, a sink that is far behind may be killed before it gets to `finish`.
    fn foresee(&mut self, _ending: &AttemptEnd) {}

    /// Is told the outcome, after the last batch. It is called until it returns
    /// [`Delivery::Complete`], and its state is saved after every call. So a sink can note what it
    /// is about to send in one call, and send it in the next.
    fn finish(&mut self, _ending: &AttemptEnd) -> Result<Delivery, Obstacle> {
        Ok(Delivery::Complete)
    }

    /// The position of the first entry that the sink has taken and still holds in memory, to send
    /// with later ones. After a restart it gets the record from there.
    fn held_from(&self) -> Option<u64> {
        None
    }

    /// What the sink needs, beside its position, to go on after a restart.
    fn saved_state(&self) -> Value {
        Value::Null
    }

    /// Whether anything has gone to the destination since this was last asked. While nothing has,
    /// a restart would repeat nothing, so the position need not be saved after each batch.
    fn take_has_sent(&mut self) -> bool {
        true
    }

    /// What the user should know if the sink got no further than it is now.
    fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// A line in the list of sinks.
#[derive(Clone, Copy)]
pub struct SinkKind {
    /// Names the cursor's file, so it never changes.
    pub name: &'static str,
    pub destination: Destination,
    /// Makes the sink from its saved state, which is null at first. Gives none if the settings
    /// don't ask for it. This runs on the reading thread, so it must not block.
    pub open: fn(&SinkSetup, Value) -> Option<Box<dyn Sink>>,
}

/// What a sink is made from.
pub struct SinkSetup<'a> {
    pub spec: &'a Spec,
    pub attempt: &'a Attempt,
    /// How the attempt stands when the sink is opened.
    pub summary: &'a Summary,
    pub log: &'a Log,
}

/// Which part of the record a sink's `write` is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interest {
    Values,
    /// The record then holds the command's output too.
    Output,
    /// `write` is never called. The sink reads the record by itself, once it knows the outcome.
    OnlyTheEnd,
}

/// A part of the record.
pub struct Batch {
    pub block: Block,
    /// Entries before or within the block are missing, since the sink fell too far behind.
    pub has_gaps: bool,
}

/// How the attempt stands.
#[derive(Clone)]
pub struct Update {
    pub summary: Arc<Summary>,
    /// The collector's own troubles so far. The list only grows.
    pub notes: Vec<String>,
    /// It marks an ending, so it should be passed on at once. It comes after all values before it.
    pub is_urgent: bool,
}

/// An attempt whose record is complete.
pub struct AttemptEnd {
    /// Its outcome is final, except that a required sink can still turn it into a failure.
    pub summary: Arc<Summary>,
    pub record_end: RecordEnd,
    pub series: SeriesTable,
}

/// How far a sink has come with the end of an attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    #[default]
    Unfinished,
    /// The destination has the result. The calls that are left can't make the run fail.
    Stored,
    Complete,
}

/// Why a call failed.
#[derive(Debug)]
pub struct Obstacle {
    /// Names the destination and the cause, as in "Katib's DB manager at …: Connection refused".
    pub cause: String,
    pub retry_after: Duration,
}
