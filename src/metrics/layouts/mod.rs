//! The second stage: finds names and values. A layout is one way of printing a name with a value.
//!
//! | Layout | Shape |
//! | --- | --- |
//! | [`separated_pair`] | `loss=0.5`, `'loss': tensor(0.5)` |
//! | [`json_object`] | `{"loss": 0.5, "step": 3}` |
//! | [`filter_match`] | whatever a user's filters match |
//! | [`prometheus`] | `loss{split="val"} 0.5`, in the body of a scrape |
//! | [`tensorboard`] | a scalar in a record of an event file |
//!
//! The first three are layouts of a stream of text. Each implements [`Layout`], and a [`LayoutSet`]
//! runs those of one format. The last two have sources of their own, which call them directly.
//! [`parts`] has the pieces that layouts are built from.
//!
//! # Adding a layout of text
//!
//! 1. Add a file here, named for the shape, with a type that implements [`Layout`]. `find` points
//!    at the next line that may have the shape. `read_line` gives each name and value of that line
//!    to a [`PairReporter`](parts::PairReporter), which sees to times, steps and cut values.
//! 2. Add the type to the list of its format in [`for_reading`].
//! 3. Add its cases to `metrics/tests/layouts.rs`, and its words to `log` in
//!    `metrics/tests/properties.rs`.
//!
//! A layout that remembers something from one line to the next must also have that saved in
//! [`TextReaderState`](super::TextReaderState), or the test of restarts will fail.

mod filter_match;
mod json_object;
mod layout;
pub mod parts;
pub mod prometheus;
mod separated_pair;
pub mod tensorboard;

use filter_match::FilterMatchLayout;
use json_object::JsonObjectLayout;
use layout::Layout;
pub use layout::LayoutSet;
use parts::PairSyntax;
use separated_pair::SeparatedPairLayout;

use crate::spec::{Format, Reading};

/// The layouts that read the text of this reading's source.
pub fn for_reading(reading: &Reading) -> LayoutSet {
    if !reading.filters().is_empty() {
        return LayoutSet::new(vec![Box::new(FilterMatchLayout::new(reading.filters()))]);
    }
    let layouts: Vec<Box<dyn Layout>> = match reading.format() {
        Format::Auto => vec![Box::new(SeparatedPairLayout::new(PairSyntax::Auto))],
        Format::Katib => vec![Box::new(SeparatedPairLayout::new(PairSyntax::Katib))],
        Format::Json => vec![Box::new(JsonObjectLayout)],
        // These sources give no stream of text.
        Format::Tensorboard | Format::Prometheus => Vec::new(),
    };
    LayoutSet::new(layouts)
}
