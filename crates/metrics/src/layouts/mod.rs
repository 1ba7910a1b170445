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
//! All but the last two are layouts of a stream of text. Each implements
//! [`Layout`](layout::Layout), and a [`LayoutSet`] runs those of one format. The last two have
//! sources of their own, which call them directly. [`parts`] has the pieces that layouts are built
//! from. CONTRIBUTING.md says how to add one.

mod boxed_pair;
mod filter_match;
mod header_and_rows;
mod json_object;
mod layout;
mod nested_object;
mod number_first;
pub mod parts;
pub mod prometheus;
mod separated_pair;
mod set;
mod spaced_pair;
pub mod tensorboard;
mod wrapped_pair;

pub use set::{LayoutSet, SavedLayouts};
