//! The error for a command line that can't work.

/// Flags or arguments that can't work. The process exits 2, as for the errors that clap finds.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
