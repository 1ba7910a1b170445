//! The fifth stage: observations add up to series, and series meet stop rules.
//!
//! The [`Tally`] holds a `SeriesStats` for each name, and a `PendingRule` for each stop rule that
//! has not been met yet.

mod rule;
mod stats;
mod tally;

pub use tally::Tally;
