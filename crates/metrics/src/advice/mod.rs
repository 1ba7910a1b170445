//! The last stage: puts what went wrong into findings, with advice that has been tried.
//!
//! Advice is a result too. So each setting that a finding suggests has first been run, by the real
//! reader, on the user's own lines, and the finding shows the value that it read. The [`Adviser`]
//! knows where the user's settings are, and so whether to name a flag or an annotation.

mod adviser;
mod filter_writer;
mod missing_metrics;
mod mixed_input;
mod proposals;
mod trial_run;

pub use adviser::Adviser;
