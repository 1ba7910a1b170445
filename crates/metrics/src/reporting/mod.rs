//! The third stage: decides which of a line's finds are reports, and at which step.
//!
//! The [`LineReporter`] takes what the layouts found in a line. It leaves out what is no report: a
//! number that was cut off, a frame of an unfinished epoch, a value that a bar only shows again. It
//! gives the rest a time and a step, notices when one name stands for several series, and hands
//! them to the intake by way of the guard against [`interleaving`].

mod carried_step;
mod cut_values;
mod interleaving;
mod line_context;
mod mixed_lines;
mod name_history;
mod qualified_names;
mod reporter;
mod rich_bar;
mod second_value;

pub use interleaving::Interleaving;
pub use mixed_lines::{MixKind, MixedLines};
pub use reporter::{LineReporter, ReporterState};
pub use second_value::SecondValue;
