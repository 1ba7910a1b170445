//! Sources: where a run's values are read from.
//!
//! A [`Feed`] turns any of them into observations: the command's output, a `file`, a TensorBoard
//! `directory` or a Prometheus `endpoint`. Its [`FeedState`] is saved, so that a restarted
//! collector neither loses nor repeats a value. Sources are polled, which works on every kind of
//! volume and needs no inotify instance.

mod directory;
mod endpoint;
mod event_file;
mod feed;
mod file;
mod file_access;
#[cfg(test)]
mod tests;

pub use directory::is_event_file;
pub use feed::{Feed, FeedState};
