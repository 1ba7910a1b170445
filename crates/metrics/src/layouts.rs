//! The second stage: finds names and values. A layout is one way of printing a name with a value.
//!
//! | Layout | Shape |
//! | --- | --- |
//! | [`separated_pair`] | `loss=0.5`, `'loss': tensor(0.5)` |
//! | [`wrapped_pair`] | `loss:`, and `0.5` in the next line of a narrow column |
//! | [`spaced_pair`] | `val loss 1.88,` |
//! | [`number_first`] | `1.39 avg loss,` |
//! | [`nested_object`] | `{"val": {"loss": 0.5}}`, `{"name": "loss", "value": 0.5}` |
//! | [`header_and_rows`] | CSV, and tables whose columns blanks or bars part |
//! | [`boxed_pair`] | a name and a number in the two cells of a row |
//! | [`json_object`] | `{"loss": 0.5, "step": 3}` |
//! | [`filter_match`] | whatever a user's filters match |
//! | [`prometheus`] | `loss{split="val"} 0.5`, in the body of a scrape |
//! | [`tensorboard`] | a scalar in a record of an event file |
//!
//! All but the last two are layouts of a stream of text. Each implements [`Layout`], and a
//! [`LayoutSet`] runs those of one format. The last two have sources of their own, which call them
//! directly. [`parts`] has the pieces that layouts share. CONTRIBUTING.md says how to add one.

mod boxed_pair;
mod filter_match;
mod header_and_rows;
pub mod json_object;
mod nested_object;
mod number_first;
pub mod parts;
pub mod prometheus;
pub mod separated_pair;
mod set;
mod spaced_pair;
pub mod tensorboard;
mod wrapped_pair;

use crate::lines::TextLine;
use crate::observations::WantedNames;
use parts::LineFinds;
pub use set::{LayoutMemory, LayoutSet};

/// One way of printing a name with a value.
///
/// With a list of names, most lines are never looked at. A layout is shown each line that has a
/// listed name or one of its [`cues`](Self::cues), and every line while it
/// [`is_open`](Self::is_open). It may be shown other lines too, but never an empty one.
pub trait Layout {
    /// Adds the line's wanted names and their values to `finds`, in printed order.
    fn read_line(&mut self, line: &TextLine, names: &WantedNames, finds: &mut LineFinds);

    /// Texts other than the listed names that show that a line matters. All of the input is
    /// searched for them, so each should be rare, and at least four bytes long.
    fn cues(&self, _names: &WantedNames) -> Vec<String> {
        Vec::new()
    }

    /// True while the layout needs the next line whatever it holds, as after a table's header.
    fn is_open(&self) -> bool {
        false
    }
}

/// The last part of each listed name that is a path, such as `loss` of `val/loss`. A layout that
/// reads nested names finds only that part in the value's line.
pub fn last_parts_of_paths(names: &WantedNames) -> impl Iterator<Item = &str> {
    let last_parts = names.given().filter_map(|name| Some(name.rsplit_once(['.', '/'])?.1));
    last_parts.filter(|part| !part.is_empty())
}
