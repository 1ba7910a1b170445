//! The reading of one attempt, saved as it goes so that a restart neither loses nor repeats a
//! value.

mod exceptions;
mod findings;
mod input_signs;
mod last_output;
mod origin;
mod reader;
mod rule_requests;
mod spool;
mod state;
mod state_v1;
mod what_ran;

pub use origin::pod_variable;
pub use reader::AttemptReader;
