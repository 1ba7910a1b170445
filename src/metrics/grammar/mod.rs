//! The ways to find names and values in text.

mod captures;
mod json;
mod names;
mod pairs;

pub use captures::Captures;
pub use json::Object;
pub use names::NameFinder;
pub use pairs::{Names, Pair, Style};
