//! The last stage: explains why a metric has no value.
//!
//! While the objective has none, the intake and the [`NearMissSearch`] add each [`Clue`] that they
//! come across to the [`Diagnosis`], which keeps the strongest and puts it into words. The other
//! metrics are explained at the end, by [`missing_metric_findings`].

mod clues;
mod likeness;
mod missing_metrics;
mod near_miss;

pub use clues::{Clue, Diagnosis};
pub use missing_metrics::missing_metric_findings;
pub use near_miss::NearMissSearch;
