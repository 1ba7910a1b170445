//! The fifth stage: observations add up to series, and series meet rules.
//!
//! The [`Tally`] holds a `SeriesStats` for each name, the `NotFiniteReports` that tell a
//! divergence, and the `RuleVerdict`, which has a `PendingRule` for each rule that has not been met
//! yet. The [`SilenceWatch`] stands beside it, and judges the time in which nothing came.

mod not_finite;
mod rule;
mod silence;
mod stats;
mod tally;
mod verdict;

pub use silence::{InputLook, SilenceWatch};
pub use tally::Tally;
