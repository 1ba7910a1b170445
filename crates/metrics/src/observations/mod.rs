//! The fourth stage: what the layouts found becomes observations.
//!
//! Every layout hands its finds to the [`Intake`]. The intake knows the [`WantedNames`], emits an
//! [`Observation`] for each value that it accepts, and counts the rest by [`SkipReason`]. For a
//! file that is written anew, a [`RewriteFilter`] then drops the observations that came before.

mod held;
mod intake;
mod json_row;
mod name_places;
mod names;
mod observation;
mod rewrites;
mod wanted_names;

pub use held::HeldObservation;
pub use intake::{Intake, IntakeState};
pub use json_row::JsonRowWriter;
pub use names::NameMap;
pub use observation::{Observation, Step, TimeAndStep, Value};
pub use rewrites::RewriteFilter;
pub use trialtap_core::finding::SkipReason;
pub use wanted_names::{NameFinder, WantedNames};
