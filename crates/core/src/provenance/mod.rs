//! What ran: a command's words and its parameters, with secrets masked. Nothing here does I/O.
//!
//! The launcher masks the words and the output with its [`Secrets`] before it writes them anywhere.
//! [`CommandParameters`] then finds the parameters in those words, and looks into a shell's `-c`
//! `script` too. [`Parameters`] is what a run has in the end, from all of its sources.

mod command;
mod parameters;
mod script;
mod secret_forms;
mod secret_names;
mod secrets;
#[cfg(test)]
mod tests;

pub use command::CommandParameters;
pub use parameters::{Parameter, Parameters, is_number};
pub use script::{SHELLS, program_name};
pub use secrets::{Secrets, masked_command};
