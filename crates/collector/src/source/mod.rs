//! Sources: where a run's values are read from.
//!
//! A [`Feed`] turns any of them into observations: the command's output, `text_files`, a TensorBoard
//! `directory` or a Prometheus `endpoint`. Its [`FeedState`] is saved, so that a restarted
//! collector neither loses nor repeats a value. It opens no file itself: they come from its
//! [`Supply`], and are polled, which works on every kind of volume.

mod directory;
mod endpoint;
mod event_file;
mod feed;
mod file;
#[cfg(test)]
mod tests;
mod text_files;

pub use feed::{Feed, FeedState, Supply};
