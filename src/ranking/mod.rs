//! Compares runs. Nothing here does I/O or reads a clock.
//!
//! A [`Ranking`] takes the reports on some runs. It finds the `Criterion` to rank them by, the
//! parameters in which they differ, and the best one. Every form of `compare`'s output is drawn
//! from it, and so is the table of `status experiment/…`. A [`ThinnedSeries`] cuts a run's values
//! down to what a chart can show.

mod criterion;
mod runs;
#[cfg(test)]
mod tests;
mod thinned_series;

pub use criterion::{GoalSource, RankingChoices};
pub use runs::{RankedRun, Ranking};
pub use thinned_series::{CurvePoint, ThinnedSeries};
