//! How far a run has come, and when it will end, from the counters in its output.
//!
//! `counters` finds each `ShownCounter` in a line, such as `Epoch 3/10` or a bar. The
//! [`ProgressTracker`] follows them, and tells the one that spans the whole run from those that
//! count within an epoch.

mod counters;
mod tracker;

pub use tracker::ProgressTracker;
