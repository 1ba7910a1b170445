//! Keeps the clues to why a metric has no value.
//!
//! While the objective has none, the intake and the [`NearMissSearch`] add each [`Clue`] that they
//! come across to the [`Diagnosis`], which keeps the strongest and puts it into words. The search
//! also keeps [`SampleLines`] for each listed name, on which `advice` then tries its settings.

mod clues;
pub mod likeness;
mod near_miss;
pub mod nearby_number;
mod samples;

pub use clues::{Clue, Diagnosis};
pub use near_miss::NearMissSearch;
pub use samples::SampleLines;
