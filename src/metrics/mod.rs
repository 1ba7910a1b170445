//! Bytes in, observations and summaries out. Nothing here does I/O or reads a clock.

mod observation;
mod tally;

pub use observation::{Observation, Step};
pub use tally::Tally;
